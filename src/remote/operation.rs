//! Has one action executed, and follows it through dropped streams until it ends or waits too long.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use bazel_remote_apis::google::longrunning::operations_client::OperationsClient;
use bazel_remote_apis::google::longrunning::{CancelOperationRequest, Operation, operation};
use prost::Message;
use tokio::sync::watch;
use tonic::{Code, Status};

use super::api::execution_client::ExecutionClient;
use super::api::{self, execution_stage};
use super::blobs::status_of;
use super::connection::{Connection, may_pass, wording};
use super::merkle::Action;
use super::unless;

/// How long a cancelled job waits for the server to name its operation, and then to cancel that.
const FAREWELL: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(250);

/// A worker that is silent for this long after an action's timeout has died.
const OVERDUE: Duration = Duration::from_secs(120);

type Properties = BTreeMap<String, String>;

pub enum Setback {
    Cancelled,
    /// Another try may go well.
    Passing(anyhow::Error),
    Final(anyhow::Error),
}

pub struct Executor {
    connection: Arc<Connection>,
    queue_timeout: Duration,
    queues: Mutex<BTreeMap<Properties, Queue>>,
}

/// To wait behind the run's own tests is not to be without a worker.
#[derive(Clone, Copy)]
struct Queue {
    last_served: Instant,
    /// Once one action has waited in vain, the others need not.
    is_dead: bool,
}

#[derive(Default)]
struct Progress {
    name: Option<String>,
    executing_since: Option<Instant>,
}

impl Executor {
    pub fn new(connection: Arc<Connection>, queue_timeout: Duration) -> Executor {
        Executor { connection, queue_timeout, queues: Mutex::default() }
    }

    fn queue<T>(&self, properties: &Properties, change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut queues = self.queues.lock().expect("it is held for one lookup");
        change(
            queues.entry(properties.clone()).or_insert(Queue { last_served: Instant::now(), is_dead: false }),
        )
    }

    /// The same worker may be the one for those who ask for more, or for less.
    fn note_service(&self, served: &Properties) {
        let is_within =
            |a: &Properties, b: &Properties| a.iter().all(|(key, value)| b.get(key) == Some(value));
        for (asked, queue) in self.queues.lock().expect("it is held for one pass").iter_mut() {
            if is_within(asked, served) || is_within(served, asked) {
                *queue = Queue { last_served: Instant::now(), is_dead: queue.is_dead && asked != served };
            }
        }
    }

    pub async fn execute(
        &self,
        action: &Action,
        properties: &Properties,
        may_reuse: bool,
        cancelled: &mut watch::Receiver<bool>,
    ) -> Result<api::ExecuteResponse, Setback> {
        let listed: Vec<String> = properties.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let listed = if listed.is_empty() { "any properties".to_owned() } else { listed.join(", ") };
        let unserved = || {
            Setback::Final(anyhow!(
                "no worker with {listed} took it within the queue timeout of {} s",
                self.queue_timeout.as_secs()
            ))
        };
        if self.queue(properties, |queue| queue.is_dead) {
            return Err(unserved());
        }
        let (progress, mut seen) = watch::channel(Progress::default());
        let mut following =
            std::pin::pin!(self.connection.watched(self.follow(action, may_reuse, &progress)));
        let mut waiting_since = Instant::now();
        let setback = loop {
            let Some(ended) = unless(cancelled, tokio::time::timeout(TICK, &mut following)).await else {
                let named = async { drop(seen.wait_for(|progress| progress.name.is_some()).await) };
                let _ = tokio::time::timeout(FAREWELL, async {
                    tokio::select!(_ = &mut following => (), () = named => ())
                })
                .await;
                break Setback::Cancelled;
            };
            let executing_since = progress.borrow().executing_since;
            let has_run = matches!(&ended, Ok(Ok(response)) if !response.cached_result);
            if executing_since.is_some() || has_run {
                waiting_since = Instant::now();
                self.note_service(properties);
            }
            let starves = |queue: &mut Queue| {
                queue.is_dead |= queue.last_served.max(waiting_since).elapsed() > self.queue_timeout;
                queue.is_dead
            };
            match ended {
                Ok(Ok(response)) => return Ok(response),
                Ok(Err(status)) => {
                    let error =
                        anyhow!("the server did not run it on a worker with {listed}: {}", wording(&status));
                    // A missing blob is a failed precondition.
                    let passes = may_pass(status.code())
                        || matches!(status.code(), Code::FailedPrecondition | Code::NotFound);
                    break if passes && self.connection.loss().is_none() {
                        Setback::Passing(error)
                    } else {
                        Setback::Final(error)
                    };
                }
                Err(_) if executing_since.is_some_and(|since| since.elapsed() > action.timeout + OVERDUE) => {
                    break Setback::Passing(anyhow!("its worker has fallen silent"));
                }
                Err(_) if self.queue(properties, starves) => break unserved(),
                Err(_) => {}
            }
        };
        let name = progress.borrow().name.clone();
        if let Some(name) = name {
            let mut client = OperationsClient::new(self.connection.channel.clone());
            let _ = tokio::time::timeout(
                FAREWELL,
                client.cancel_operation(self.connection.request(CancelOperationRequest { name })),
            )
            .await;
        }
        Err(setback)
    }

    async fn follow(
        &self,
        action: &Action,
        may_reuse: bool,
        progress: &watch::Sender<Progress>,
    ) -> Result<api::ExecuteResponse, Status> {
        let request = api::ExecuteRequest {
            instance_name: self.connection.instance.clone(),
            action_digest: Some(action.digest.clone()),
            skip_cache_lookup: !may_reuse,
            ..Default::default()
        };
        let (mut client, mut failures) = (ExecutionClient::new(self.connection.channel.clone()), 0);
        loop {
            let name = progress.borrow().name.clone();
            let updates = match name {
                Some(name) => {
                    client.wait_execution(self.connection.request(api::WaitExecutionRequest { name })).await
                }
                None => client.execute(self.connection.request(request.clone())).await,
            };
            let dropped = match updates.map(tonic::Response::into_inner) {
                Err(status) => status,
                Ok(mut updates) => loop {
                    match updates.message().await {
                        Ok(Some(update)) if update.done => {
                            progress.send_modify(|progress| progress.name = None);
                            return response_of(update);
                        }
                        Ok(Some(update)) => {
                            failures = 0;
                            progress.send_modify(|progress| progress.note(update));
                        }
                        Ok(None) => break Status::unavailable("the stream ended early"),
                        Err(status) => break status,
                    }
                },
            };
            self.connection.back_off(dropped, &mut failures).await?;
        }
    }
}

impl Progress {
    fn note(&mut self, update: Operation) {
        self.name = Some(update.name);
        let about = update.metadata.and_then(|any| api::ExecuteOperationMetadata::decode(&*any.value).ok());
        let is_executing = about.is_some_and(|about| about.stage() == execution_stage::Value::Executing);
        self.executing_since = is_executing.then(|| self.executing_since.unwrap_or_else(Instant::now));
    }
}

fn response_of(done: Operation) -> Result<api::ExecuteResponse, Status> {
    let response = match done.result {
        Some(operation::Result::Response(any)) => {
            api::ExecuteResponse::decode(&*any.value).map_err(|error| Status::internal(error.to_string()))?
        }
        Some(operation::Result::Error(status)) => {
            api::ExecuteResponse { status: Some(status), ..Default::default() }
        }
        None => api::ExecuteResponse::default(),
    };
    status_of(response.status.clone())?;
    response.result.is_some().then_some(response).ok_or_else(|| Status::internal("its answer has no result"))
}
