//! What is examined after a test has exited with success.

use serde::{Deserialize, Serialize};

use crate::device::{Device, Facts};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Examination {
    Output {
        matches: Vec<String>,
        forbids: Vec<String>,
    },
    /// `rules` are paths in the workspace.
    Sqlite {
        file: String,
        rules: Vec<String>,
    },
    Trace(TraceCheck),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TraceCheck {
    pub file: String,
    pub categories: Vec<String>,
    pub labels: Vec<String>,
    /// These two are empty, or as long as `labels`.
    pub counts: Vec<u64>,
    pub depths: Vec<usize>,
    pub counter_names: Vec<String>,
}

/// Sets tolerances where the test's device has certain facts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToleranceEntry {
    #[serde(default, skip_serializing_if = "Facts::is_empty")]
    pub when: Facts,
    pub atol: Option<f64>,
    pub rtol: Option<f64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tolerance {
    pub atol: f64,
    pub rtol: f64,
}

impl Tolerance {
    /// Starts from the defaults of `numpy.testing.assert_allclose`. Later entries win.
    pub fn on(entries: &[ToleranceEntry], devices: &[&Device]) -> Tolerance {
        let applying = entries.iter().filter(|entry| entry.when.hold_on(devices));
        applying.fold(Tolerance { atol: 0.0, rtol: 1e-7 }, |so_far, entry| Tolerance {
            atol: entry.atol.unwrap_or(so_far.atol),
            rtol: entry.rtol.unwrap_or(so_far.rtol),
        })
    }
}
