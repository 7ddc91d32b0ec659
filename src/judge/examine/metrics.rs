//! Asks `amd-smi` which metrics the machine's GPUs report, for the `requires` key of ROCm's rules files.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::process::{self, Exit};
use crate::suggest;

const DEADLINE: Duration = Duration::from_secs(30);

// The arguments of amd-smi, without `--json`.
const USAGE: &str = "metric -u";
const TEMPERATURE: &str = "metric -t";
const POWER: &str = "metric -p";
const CLOCK: &str = "metric -c";

/// Each metric's name, the arguments that show it, its section of the answer, and its readings in that section.
const METRICS: [(&str, &str, &str, &[&str]); 18] = [
    ("busy", USAGE, "usage", &["gfx_activity", "umc_activity", "mm_activity"]),
    ("gfx_activity", USAGE, "usage", &["gfx_activity"]),
    ("umc_activity", USAGE, "usage", &["umc_activity"]),
    ("mm_activity", USAGE, "usage", &["mm_activity"]),
    ("vcn_activity", USAGE, "usage", &["vcn_activity", "vcn_busy"]),
    ("vcn_busy", USAGE, "usage", &["vcn_busy"]),
    ("jpeg_activity", USAGE, "usage", &["jpeg_activity", "jpeg_busy"]),
    ("jpeg_busy", USAGE, "usage", &["jpeg_busy"]),
    ("temp", TEMPERATURE, "temperature", &["hotspot", "edge"]),
    ("hotspot_temperature", TEMPERATURE, "temperature", &["hotspot"]),
    ("edge_temperature", TEMPERATURE, "temperature", &["edge"]),
    ("power", POWER, "power", &["socket_power", "average_socket_power"]),
    ("current_socket_power", POWER, "power", &["socket_power", "average_socket_power"]),
    ("gfx_clock", CLOCK, "gfx_0", &["clk"]),
    ("mem_clock", CLOCK, "mem_0", &["clk"]),
    ("mem_usage", "metric -m", "mem_usage", &["total_vram", "used_vram"]),
    (
        "pcie",
        "metric -P",
        "pcie",
        &["width", "speed", "bandwidth", "current_bandwidth_sent", "current_bandwidth_received"],
    ),
    ("xgmi", "xgmi", "link_metrics", &["bit_rate", "max_bandwidth", "read", "write"]),
];

pub enum Support {
    /// On at least one GPU.
    Present,
    /// amd-smi says so of every GPU.
    Absent,
    /// With the reason.
    Unknown(String),
}

/// amd-smi runs only when a rule needs it, and once for each set of arguments.
#[derive(Default)]
pub struct Metrics {
    answers: RefCell<BTreeMap<&'static str, Result<Value, String>>>,
}

impl Metrics {
    pub fn support(&self, name: &str) -> Support {
        let Some(&(_, args, section, keys)) = METRICS.iter().find(|(known, ..)| *known == name) else {
            let hint = suggest::hint(name, METRICS.map(|(known, ..)| known));
            return Support::Unknown(format!("rulegen knows no such metric{hint}"));
        };
        let mut answers = self.answers.borrow_mut();
        let answer = match answers.entry(args).or_insert_with(|| ask(args)) {
            Ok(answer) => answer,
            Err(why) => return Support::Unknown(format!("`amd-smi {args} --json` {why}")),
        };
        let by_gpu: Vec<Option<bool>> =
            values_of(section, answer).iter().map(|section| reports(section, keys)).collect();
        if by_gpu.contains(&Some(true)) {
            Support::Present
        } else if by_gpu.is_empty() || by_gpu.contains(&None) {
            Support::Unknown(format!("`amd-smi {args} --json` does not mention it"))
        } else {
            Support::Absent
        }
    }
}

fn ask(args: &str) -> Result<Value, String> {
    let mut command = Command::new("amd-smi");
    command.args(args.split(' ')).arg("--json");
    let answer = process::ask(command, DEADLINE).map_err(|error| format!("cannot run: {error}"))?;
    match answer.exit {
        Exit::Code(0) => {
            serde_json::from_slice(&answer.stdout).map_err(|error| format!("prints no JSON: {error}"))
        }
        Exit::TimedOut => Err(format!("takes more than {} s", DEADLINE.as_secs())),
        _ => Err("fails".to_owned()),
    }
}

/// Whether one GPU's section has a value for one of the readings. `None` if it names none of them.
fn reports(section: &Value, keys: &[&str]) -> Option<bool> {
    // A link over PCIe has a bit rate too, but is no XGMI link.
    let is_pcie_link = section["link_type"].as_str().is_some_and(|kind| kind.eq_ignore_ascii_case("pcie"));
    if section == "N/A" || is_pcie_link {
        return Some(false);
    }
    let readings: Vec<&Value> = keys.iter().flat_map(|key| values_of(key, section)).collect();
    (!readings.is_empty()).then(|| readings.into_iter().any(has_value))
}

fn has_value(reading: &Value) -> bool {
    match reading {
        Value::Null => false,
        Value::String(text) => text.trim() != "N/A",
        Value::Array(engines) => engines.iter().any(has_value),
        Value::Object(parts) => parts.iter().any(|(key, part)| key != "unit" && has_value(part)),
        Value::Bool(_) | Value::Number(_) => true,
    }
}

/// The values of `key` at any depth, since versions of amd-smi wrap their lists of GPUs differently.
fn values_of<'a>(key: &str, json: &'a Value) -> Vec<&'a Value> {
    match json {
        Value::Object(map) if map.contains_key(key) => vec![&map[key]],
        Value::Object(map) => map.values().flat_map(|inner| values_of(key, inner)).collect(),
        Value::Array(items) => items.iter().flat_map(|inner| values_of(key, inner)).collect(),
        _ => Vec::new(),
    }
}
