//! The flags of `rulegen run --remote`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use super::{Blame, Result, fail};
use crate::event::Code;
use crate::exec::Setup;
use crate::remote::{Address, Remote};

#[derive(clap::Args)]
#[command(next_help_heading = "Remote execution")]
pub struct FleetFlags {
    /// Run the tests on a fleet: grpc://HOST:PORT or grpcs://HOST:PORT
    #[arg(long, value_name = "URL")]
    pub remote: Option<String>,
    /// The server's instance
    #[arg(
        long = "remote_instance_name",
        alias = "remote-instance-name",
        value_name = "NAME",
        requires = "remote"
    )]
    instance: Option<String>,
    /// A header for every call
    #[arg(long = "remote_header", alias = "remote-header", value_name = "NAME=VALUE", requires = "remote")]
    headers: Vec<String>,
    /// Tests in flight for each pool
    #[arg(long = "remote_jobs", alias = "remote-jobs", value_name = "N", default_value = "20")]
    pub in_flight: NonZeroUsize,
    /// How long a test waits while no worker of its pool runs anything of this run
    #[arg(
        long = "remote_queue_timeout",
        alias = "remote-queue-timeout",
        value_name = "SECONDS",
        default_value = "300"
    )]
    queue_timeout: u64,
    /// Trust only the authorities in this PEM file [default: those of the system]
    #[arg(long = "tls_certificate", alias = "tls-certificate", value_name = "FILE", requires = "remote")]
    authority: Option<PathBuf>,
    /// The client's certificate, as PEM
    #[arg(long = "tls_client_certificate", alias = "tls-client-certificate", value_name = "FILE", requires_all = ["remote", "key"])]
    certificate: Option<PathBuf>,
    /// Its key, as PEM
    #[arg(long = "tls_client_key", alias = "tls-client-key", value_name = "FILE", requires = "certificate")]
    key: Option<PathBuf>,
}

impl FleetFlags {
    pub fn connect(&self, setup: &Setup) -> Result<Option<Remote>> {
        let Some(url) = &self.remote else { return Ok(None) };
        let mut address = Address::new(url, &self.headers).blame(Code::Usage)?;
        if !url.starts_with("grpcs") && (self.authority.is_some() || self.certificate.is_some()) {
            return fail(Code::Usage, "certificates need grpcs://");
        }
        address.instance = self.instance.clone().unwrap_or_default();
        (address.authority, address.identity) =
            (self.authority.clone(), self.certificate.clone().zip(self.key.clone()));
        Remote::connect(&address, Duration::from_secs(self.queue_timeout), setup)
            .map(Some)
            .blame(Code::Machine)
    }

    /// Those that a report may show.
    pub fn flags(&self) -> impl Iterator<Item = (&'static str, String)> {
        [("remote", &self.remote), ("remote_instance_name", &self.instance)]
            .into_iter()
            .filter_map(|(flag, value)| Some((flag, value.clone()?)))
    }
}
