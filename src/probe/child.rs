//! Both ends of the conversation with a probe's child process.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};

use super::{Prober, cuda, hip, vulkan};
use crate::device::{CALLER_MASKS, Driver, Finding, Inventory};
use crate::process::{self, Exit};

/// The hidden subcommand that calls [`answer`].
pub const CHILD_COMMAND: &str = "ask-driver";

/// Drivers print too, so the answer is the line that starts with this.
const PREFIX: &str = "rulegen-finding:";

/// Calls a built-in driver in this process, and prints what it found. With `check`, that is the
/// one device to be checked, and the exit code says whether it works.
pub fn answer(driver: &Driver, check: Option<&str>) -> ! {
    // cudarc panics when a symbol is missing. That is a finding, and needs no backtrace.
    std::panic::set_hook(Box::new(|_| {}));
    let ask = || match driver.as_str() {
        "cuda" => cuda::find(check.is_some()),
        "hip" => hip::find(check.is_some()),
        "vulkan" => vulkan::find(check),
        _ => Err(anyhow!("{driver} has no built-in probe")),
    };
    let finding = match std::panic::catch_unwind(ask) {
        Ok(Ok(finding)) => finding,
        Ok(Err(error)) => Finding::Broken(format!("{error:#}")),
        Err(panic) => Finding::Broken(panic.downcast_ref::<String>().cloned().unwrap_or_default()),
    };
    let (said, code) = match (check, finding) {
        (None, finding) => (format!("{PREFIX}{}", serde_json::json!(finding)), 0),
        (Some(_), Finding::Devices(_)) => (String::new(), 0),
        (Some(_), Finding::Absent(reason) | Finding::Broken(reason)) => (reason, 1),
    };
    println!("\n{said}");
    // SAFETY: ends the process, without the exit handlers in which a driver could still hang or talk.
    unsafe { libc::_exit(code) }
}

pub fn ask_built_in(driver: &Driver, deadline: Duration) -> Finding {
    let mut command = process::own_command(CHILD_COMMAND);
    command.arg(driver.as_str());
    if *driver == Driver::HIP {
        // HIP does not say which entries of its masks it used, so rulegen applies them itself.
        for mask in CALLER_MASKS {
            command.env_remove(mask);
        }
    }
    settle(stdout_of(command, "the probe", deadline).and_then(|stdout| {
        let line = stdout.lines().find_map(|line| line.strip_prefix(PREFIX));
        Ok(serde_json::from_str(line.context("the probe ended without an answer")?)?)
    }))
}

pub fn ask_declared(prober: &Prober, driver: &Driver, argv: &[String]) -> Finding {
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]).current_dir(&prober.root);
    let what = format!("the probe {}", argv[0]);
    settle(stdout_of(command, &what, prober.deadline).and_then(|stdout| {
        let read = || serde_json::from_str::<Inventory>(&stdout)?.checked(&prober.drivers.names());
        let devices = read().with_context(|| format!("{what} printed no valid inventory"))?.devices;
        if let Some(device) = devices.iter().find(|device| !device.drivers.contains_key(driver)) {
            bail!("{what} lists \"{}\" without \"{driver}\" among its drivers", device.name);
        }
        Ok(match devices.is_empty() {
            true => Finding::Absent(format!("{what} lists no device")),
            false => Finding::Devices(devices),
        })
    }))
}

fn settle(finding: Result<Finding>) -> Finding {
    finding.unwrap_or_else(|error| Finding::Broken(format!("{error:#}")))
}

fn stdout_of(command: Command, what: &str, deadline: Duration) -> Result<String> {
    let answer = process::ask(command, deadline).with_context(|| format!("cannot run {what}"))?;
    let stderr = String::from_utf8_lossy(&answer.stderr);
    let last_words = stderr.trim().lines().last().map(|line| format!(": {line}"));
    match answer.exit {
        Exit::Code(0) => Ok(String::from_utf8_lossy(&answer.stdout).into_owned()),
        Exit::TimedOut => {
            bail!("{what} timed out after {} s (RULEGEN_PROBE_TIMEOUT sets that)", deadline.as_secs_f64())
        }
        exit => bail!("{what} {exit}{}", last_words.unwrap_or_default()),
    }
}
