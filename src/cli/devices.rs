//! The flags that say which devices there are.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Blame, Result, fail};
use crate::event::Code;
use crate::probe::{self, Prober};
use crate::spec::Drivers;

const PROBE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Devices")]
pub struct Devices {
    /// Read the devices from an inventory, and probe no driver
    #[arg(long = "devices", value_name = "FILE", env = "RULEGEN_DEVICES_FILE", value_parser = |path: &str| anyhow::Ok(PathBuf::from(path)))]
    pub file: Option<PathBuf>,
    /// Use at most N devices of each driver; a negative N means all
    #[arg(long = "device-limit", value_name = "N", env = "RULEGEN_DEVICE_LIMIT", allow_hyphen_values = true, value_parser = parse_limit)]
    pub limit: Option<i64>,
}

/// An empty variable is one that is not set.
fn parse_limit(text: &str) -> std::result::Result<i64, std::num::ParseIntError> {
    if text.is_empty() { Ok(-1) } else { text.parse() }
}

impl Devices {
    pub fn path(&self) -> Option<&Path> {
        self.file.as_deref().filter(|path| !path.as_os_str().is_empty())
    }

    pub fn prober(&self, root: &Path, drivers: &Drivers) -> Result<Prober> {
        let deadline = match std::env::var("RULEGEN_PROBE_TIMEOUT").ok().filter(|text| !text.is_empty()) {
            None => PROBE_TIMEOUT,
            Some(text) => match text.parse().ok().filter(|seconds| (0.001..1e6).contains(seconds)) {
                Some(seconds) => Duration::from_secs_f64(seconds),
                None => {
                    return fail(
                        Code::Usage,
                        format!("RULEGEN_PROBE_TIMEOUT is {text:?}, not a number of seconds"),
                    );
                }
            },
        };
        Ok(Prober {
            root: root.to_owned(),
            drivers: drivers.clone(),
            inventory: self
                .path()
                .map(|path| probe::read_inventory(path, drivers))
                .transpose()
                .blame(Code::Usage)?,
            limit: self.limit.and_then(|limit| limit.try_into().ok()),
            deadline,
            shared: None,
        })
    }
}
