//! The channel to a server, what that server can do, and the retries of a call.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use prost::Message;
use tonic::metadata::{AsciiMetadataKey, AsciiMetadataValue, MetadataMap, MetadataValue};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request, Status};

use super::api::{self, capabilities_client::CapabilitiesClient, digest_function};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A server that takes this long to say what it can do has gone.
const SILENCE: Duration = Duration::from_secs(30);

/// For a call, or for the next message of a stream of bytes.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(120);

/// gRPC servers take 4 MiB unless they are told otherwise.
const LARGEST_BATCH: usize = (4 << 20) - (64 << 10);

/// Together, the waits between these come to about 20 seconds.
const MOST_CALLS: u32 = 10;

/// It has no `Debug`, since the headers are secret.
#[derive(Default)]
pub struct Address {
    url: String,
    headers: MetadataMap,
    pub instance: String,
    pub authority: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

pub struct Connection {
    pub channel: Channel,
    pub instance: String,
    pub largest_batch: usize,
    url: String,
    headers: MetadataMap,
    loss: OnceLock<String>,
}

impl Address {
    /// No error holds any part of its input, which may have a secret in the wrong place.
    pub fn new(url: &str, headers: &[String]) -> Result<Address> {
        let host = url
            .strip_prefix("grpc://")
            .or(url.strip_prefix("grpcs://"))
            .map(|host| host.trim_end_matches('/'));
        let is_host = |host: &str| {
            !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:[]".contains(c))
        };
        ensure!(host.is_some_and(is_host), "--remote takes grpc://HOST:PORT or grpcs://HOST:PORT");
        let mut address = Address { url: url.trim_end_matches('/').to_owned(), ..Address::default() };
        for header in headers {
            let parsed = header.split_once('=').and_then(|(name, value)| {
                name.parse::<AsciiMetadataKey>()
                    .ok()
                    .zip(value.parse::<AsciiMetadataValue>().ok().filter(|_| value.is_ascii()))
            });
            let (name, mut value) = parsed.context("--remote_header takes NAME=VALUE, in printable ASCII")?;
            value.set_sensitive(true);
            address.headers.append(name, value);
        }
        Ok(address)
    }

    fn endpoint(&self) -> Result<Endpoint> {
        let endpoint = Endpoint::from_shared(self.url.replacen("grpc", "http", 1))?;
        let endpoint = endpoint
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(Some(Duration::from_secs(20)))
            .tcp_keepalive_interval(Some(Duration::from_secs(5)));
        if !self.url.starts_with("grpcs") {
            return Ok(endpoint);
        }
        let read = |path: &PathBuf| crate::file::read_text(path);
        let mut tls = match &self.authority {
            Some(path) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(path)?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some((certificate, key)) = &self.identity {
            tls = tls.identity(Identity::from_pem(read(certificate)?, read(key)?));
        }
        Ok(endpoint.tls_config(tls)?)
    }
}

impl Connection {
    pub async fn open(address: &Address) -> Result<Connection> {
        let about = || format!("cannot use the server at {}", address.url);
        let mut headers = address.headers.clone();
        let tool =
            api::ToolDetails { tool_name: "rulegen".into(), tool_version: env!("CARGO_PKG_VERSION").into() };
        let metadata = api::RequestMetadata {
            tool_details: Some(tool),
            tool_invocation_id: uuid::Uuid::new_v4().to_string(),
            ..Default::default()
        };
        headers.insert_bin(
            "build.bazel.remote.execution.v2.requestmetadata-bin",
            MetadataValue::from_bytes(&metadata.encode_to_vec()),
        );
        let mut connection = Connection {
            channel: address.endpoint().with_context(about)?.connect_lazy(),
            instance: address.instance.clone(),
            largest_batch: LARGEST_BATCH,
            url: address.url.clone(),
            headers,
            loss: OnceLock::new(),
        };
        let limit = connection
            .greet()
            .await
            .map_err(|error| anyhow!("{}: {}", about(), connection.scrub(&format!("{error:#}"))))?;
        connection.largest_batch = limit.map_or(LARGEST_BATCH, |limit| limit.min(LARGEST_BATCH));
        Ok(connection)
    }

    /// Returns the server's limit for a batch, if it has one.
    async fn greet(&self) -> Result<Option<usize>> {
        let answer = tokio::time::timeout(CONNECT_TIMEOUT, self.capabilities()).await;
        let can = answer.context("it does not answer")?.map_err(|status| anyhow!(wording(&status)))?;
        let Some(execution) = can.execution_capabilities.filter(|execution| execution.exec_enabled) else {
            bail!("it is only a cache, or does not execute for the instance {:?}", self.instance);
        };
        let sha256 = digest_function::Value::Sha256 as i32;
        ensure!(
            execution.digest_function == sha256 || execution.digest_functions.contains(&sha256),
            "it does not take SHA-256"
        );
        ensure!(
            can.low_api_version.is_none_or(|version| version.major <= 2),
            "it does not speak version 2 of the API"
        );
        let limit = can.cache_capabilities.map_or(0, |cache| cache.max_batch_total_size_bytes);
        Ok(usize::try_from(limit).ok().filter(|limit| *limit > 0))
    }

    pub fn request<T>(&self, message: T) -> Request<T> {
        Request::from_parts(self.headers.clone(), Default::default(), message)
    }

    /// Makes a call until it succeeds, or fails in a way that will not pass.
    pub async fn retried<T, F: Future<Output = Result<T, Status>>>(
        &self,
        call: impl Fn() -> F,
    ) -> Result<T, Status> {
        let mut failures = 0;
        loop {
            if let Some(loss) = self.loss() {
                return Err(Status::unavailable(loss));
            }
            match self.watched(call()).await {
                Ok(answer) => return Ok(answer),
                Err(status) => self.back_off(status, &mut failures).await?,
            }
        }
    }

    /// A call may rightly be silent for hours, so meanwhile the server is asked whether it is still there.
    pub async fn watched<T>(&self, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        let silence = async {
            loop {
                tokio::time::sleep(SILENCE / 3).await;
                if tokio::time::timeout(SILENCE, self.capabilities()).await.is_err() {
                    break self.loss.get_or_init(|| format!("the server at {} has fallen silent", self.url));
                }
            }
        };
        tokio::select! {
            answer = call => answer,
            loss = silence => Err(Status::unavailable(loss)),
        }
    }

    async fn capabilities(&self) -> Result<api::ServerCapabilities, Status> {
        let request = self.request(api::GetCapabilitiesRequest { instance_name: self.instance.clone() });
        Ok(CapabilitiesClient::new(self.channel.clone()).get_capabilities(request).await?.into_inner())
    }

    /// Waits before the next call, or else gives `status` back.
    pub async fn back_off(&self, status: Status, failures: &mut u32) -> Result<(), Status> {
        *failures += 1;
        // Only a failure of the connection itself has a source.
        let is_unreachable =
            status.code() == Code::Unavailable || std::error::Error::source(&status).is_some();
        if *failures >= MOST_CALLS && is_unreachable {
            self.loss.get_or_init(|| {
                self.scrub(&format!("the server at {} has gone: {}", self.url, wording(&status)))
            });
        }
        if *failures >= MOST_CALLS || !may_pass(status.code()) || self.loss.get().is_some() {
            return Err(status);
        }
        let wait = Duration::from_millis(50 << *failures).min(Duration::from_secs(5));
        tokio::time::sleep(wait.mul_f64(0.75 + fastrand::f64() / 2.0)).await;
        Ok(())
    }

    pub fn loss(&self) -> Option<String> {
        self.loss.get().cloned()
    }

    /// A server may quote a header, or the token in it.
    pub fn scrub(&self, text: &str) -> String {
        let headers = self.headers.clone().into_headers();
        let values =
            headers.values().filter(|value| value.is_sensitive()).filter_map(|value| value.to_str().ok());
        let secrets = values
            .flat_map(|value| [value].into_iter().chain(value.rsplit(' ').next()))
            .filter(|secret| secret.len() > 3);
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[header]"))
    }
}

pub fn may_pass(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        Unavailable | Unknown | Internal | Aborted | Cancelled | DeadlineExceeded | ResourceExhausted
    )
}

/// A status, with the first cause of a failed connection.
pub fn wording(status: &Status) -> String {
    let cause = std::iter::successors(std::error::Error::source(status), |error| error.source()).last();
    cause.map_or_else(|| format!("{:?}: {}", status.code(), status.message()), ToString::to_string)
}

pub async fn in_time<T>(call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    tokio::time::timeout(CALL_TIMEOUT, call)
        .await
        .unwrap_or_else(|_| Err(Status::unavailable("it does not answer")))
}
