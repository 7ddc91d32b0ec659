//! Attempts jobs on a fleet, through the Remote Execution API.
//!
//! The run's one thread hands jobs over and polls for their endings. All else happens on a runtime
//! of this module's own.

mod blobs;
mod connection;
mod download;
mod merkle;
mod operation;

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use tokio::runtime::Runtime;
use tokio::sync::watch;

use crate::event::{Ending, Remoteness};
use crate::exec::{self, Job, Packer, Setup};
use crate::process::Exit;
use blobs::Store;
use connection::Connection;
use merkle::Digests;
use operation::{Executor, Setback};

pub use connection::Address;

/// How often an action is sent, if its worker dies or the server loses its files.
const MOST_TRIES: usize = 4;

/// A job's number, and its ending.
type Ended = (usize, Ending);

pub struct Remote {
    /// Only `drop` takes it.
    runtime: Option<Runtime>,
    client: Arc<Client>,
    endings: (mpsc::Sender<Ended>, mpsc::Receiver<Ended>),
    /// Has a byte for each of those.
    bell: (PipeReader, Arc<PipeWriter>),
}

struct Client {
    connection: Arc<Connection>,
    store: Store,
    digests: Digests,
    packer: Packer,
    executor: Executor,
    scratch: PathBuf,
    stream: bool,
}

/// Cancels its job when it is told to, or dropped.
pub struct Tether(watch::Sender<bool>);

impl Tether {
    pub fn cancel(&self) {
        self.0.send_replace(true);
    }
}

impl Remote {
    /// Fails unless the server is there and can execute.
    pub fn connect(address: &Address, queue_timeout: Duration, setup: &Setup) -> Result<Remote> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .max_blocking_threads(16)
            .enable_all()
            .build()?;
        let connection = Arc::new(runtime.block_on(Connection::open(address))?);
        let client = Client {
            store: Store::new(connection.clone()),
            executor: Executor::new(connection.clone(), queue_timeout),
            connection,
            digests: Digests::default(),
            packer: Packer::new(setup.clone()),
            scratch: setup.scratch.clone(),
            stream: setup.stream,
        };
        let (heard, rung) = std::io::pipe()?;
        Ok(Remote {
            runtime: Some(runtime),
            client: Arc::new(client),
            endings: mpsc::channel(),
            bell: (heard, Arc::new(rung)),
        })
    }

    /// The job has a voyage, and its file sets.
    pub fn submit(&self, number: usize, job: Job) -> Tether {
        let (tether, cancelled) = watch::channel(false);
        let (client, endings, bell) = (self.client.clone(), self.endings.0.clone(), self.bell.1.clone());
        self.runtime.as_ref().expect("it has not been dropped").spawn(async move {
            let ended = tokio::spawn(client.clone().attempt(number, Arc::new(job), cancelled)).await;
            let ended = ended.map_err(anyhow::Error::from).and_then(|ended| ended);
            let ending =
                ended.unwrap_or_else(|error| Ending::lost(client.connection.scrub(&format!("{error:#}"))));
            let _ = endings.send((number, ending));
            let _ = (&*bell).write_all(b".");
        });
        Tether(tether)
    }

    /// Blocks unless this is readable.
    pub fn endings(&self) -> Vec<Ended> {
        let rung = (&self.bell.0).read(&mut [0; 256]).unwrap_or(0);
        self.endings.1.try_iter().take(rung).collect()
    }

    /// Why the server was given up during the run, if it was.
    pub fn loss(&self) -> Option<String> {
        self.client.connection.loss()
    }
}

impl AsFd for Remote {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.0.as_fd()
    }
}

impl Drop for Remote {
    /// A large file may still be being hashed.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Client {
    async fn attempt(
        self: Arc<Self>,
        number: usize,
        job: Arc<Job>,
        mut cancelled: watch::Receiver<bool>,
    ) -> Result<Ending> {
        let voyage = job.voyage.as_deref().context("the job is not remote")?;
        let stopped = || Ending { exit: Ok(Exit::Cancelled), ..Ending::lost(String::new()) };
        let (client, packed) = (self.clone(), job.clone());
        let packing = tokio::task::spawn_blocking(move || {
            let voyage = packed.voyage.as_deref().context("the job is not remote")?;
            client.digests.action(&client.packer.pack(&packed, voyage)?, &packed, voyage)
        });
        let Some(action) = unless(&mut cancelled, packing).await else { return Ok(stopped()) };
        let (action, folder) = (action??, self.scratch.join(format!("remote{number}")));
        let mut last = anyhow!("it was not tried");
        for tries in 0..MOST_TRIES {
            let Some(sent) = unless(&mut cancelled, self.store.upload(&action.blobs, tries > 0)).await else {
                return Ok(stopped());
            };
            sent?;
            let may_reuse = voyage.cache.is_some() && tries == 0;
            let response =
                match self.executor.execute(&action, &voyage.properties, may_reuse, &mut cancelled).await {
                    Ok(response) => response,
                    Err(Setback::Cancelled) => return Ok(stopped()),
                    Err(Setback::Final(error)) => return Err(error),
                    Err(Setback::Passing(error)) => {
                        last = error;
                        continue;
                    }
                };
            let result = response.result.unwrap_or_default();
            let about = result.execution_metadata.clone().unwrap_or_default();
            let Some(fetched) = unless(&mut cancelled, download::result(&self.store, &result, &folder)).await
            else {
                return Ok(stopped());
            };
            let remote = Remoteness {
                worker: self.connection.scrub(&about.worker),
                cached: response.cached_result,
                lingers: false,
            };
            let ending = fetched.and_then(|()| exec::unpack(&job, voyage, &folder, remote));
            let _ = crate::file::remove(&folder);
            match ending {
                Ok(ending) => {
                    if let Some(mut log) = ending
                        .log
                        .as_ref()
                        .filter(|_| self.stream)
                        .and_then(|log| std::fs::File::open(log).ok())
                    {
                        let _ = std::io::copy(&mut log, &mut std::io::stdout());
                    }
                    return Ok(Ending { duration_s: duration_s(&about), ..ending });
                }
                Err(error) => last = error,
            }
        }
        Err(last.context(format!("it got no result in {MOST_TRIES} tries")))
    }
}

/// `None` if the job is cancelled first.
async fn unless<T>(cancelled: &mut watch::Receiver<bool>, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        _ = cancelled.wait_for(|cancelled| *cancelled) => None,
        done = work => Some(done),
    }
}

fn duration_s(about: &api::ExecutedActionMetadata) -> f64 {
    let times = about.execution_start_timestamp.zip(about.execution_completed_timestamp);
    times
        .map_or(0.0, |(start, end)| {
            end.seconds as f64 - start.seconds as f64 + (f64::from(end.nanos) - f64::from(start.nanos)) / 1e9
        })
        .max(0.0)
}
