//! What is examined after a test has exited with success.

use serde::{Deserialize, Serialize};

use crate::device::{Device, Facts};
use crate::suggest;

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

/// Sets the keys of `compare` where the test's device has certain facts.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToleranceEntry {
    #[serde(default, skip_serializing_if = "Facts::is_empty")]
    pub when: Facts,
    pub atol: Option<f64>,
    pub rtol: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_empty: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub void_dtype: Option<VoidDtype>,
}

/// The keys of `compare` as they apply to one run of a test.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tolerance {
    pub atol: f64,
    pub rtol: f64,
    pub allow_empty: bool,
    pub void_dtype: Option<VoidDtype>,
}

impl Tolerance {
    /// Starts from the defaults of `numpy.testing.assert_allclose`. Later entries win.
    pub fn on(entries: &[ToleranceEntry], devices: &[&Device]) -> Tolerance {
        let applying = entries.iter().filter(|entry| entry.when.hold_on(devices));
        let defaults = Tolerance { atol: 0.0, rtol: 1e-7, allow_empty: false, void_dtype: None };
        applying.fold(defaults, |so_far, entry| Tolerance {
            atol: entry.atol.unwrap_or(so_far.atol),
            rtol: entry.rtol.unwrap_or(so_far.rtol),
            allow_empty: entry.allow_empty.unwrap_or(so_far.allow_empty),
            void_dtype: entry.void_dtype.or(so_far.void_dtype),
        })
    }
}

/// A float type of `ml_dtypes`. numpy saves an array of one as raw bytes, without the type's name.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "&str")]
pub enum VoidDtype {
    Bfloat16,
    E3m4,
    E4m3,
    E4m3b11fnuz,
    E4m3fn,
    E4m3fnuz,
    E5m2,
    E5m2fnuz,
    E5m3fnu,
    E8m0fnu,
}

impl VoidDtype {
    /// In the order of the variants.
    const NAMES: [(VoidDtype, &str); 10] = [
        (VoidDtype::Bfloat16, "bfloat16"),
        (VoidDtype::E3m4, "float8_e3m4"),
        (VoidDtype::E4m3, "float8_e4m3"),
        (VoidDtype::E4m3b11fnuz, "float8_e4m3b11fnuz"),
        (VoidDtype::E4m3fn, "float8_e4m3fn"),
        (VoidDtype::E4m3fnuz, "float8_e4m3fnuz"),
        (VoidDtype::E5m2, "float8_e5m2"),
        (VoidDtype::E5m2fnuz, "float8_e5m2fnuz"),
        (VoidDtype::E5m3fnu, "float8_e5m3fnu"),
        (VoidDtype::E8m0fnu, "float8_e8m0fnu"),
    ];

    pub fn name(self) -> &'static str {
        VoidDtype::NAMES[self as usize].1
    }

    /// In bytes.
    pub fn size(self) -> usize {
        if self == VoidDtype::Bfloat16 { 2 } else { 1 }
    }
}

impl From<VoidDtype> for &str {
    fn from(dtype: VoidDtype) -> Self {
        dtype.name()
    }
}

impl TryFrom<String> for VoidDtype {
    type Error = anyhow::Error;

    fn try_from(name: String) -> anyhow::Result<VoidDtype> {
        let found = VoidDtype::NAMES.iter().find(|(_, known)| *known == name).map(|(dtype, _)| *dtype);
        found.ok_or_else(|| suggest::unknown("void_dtype", &name, VoidDtype::NAMES.map(|(_, known)| known)))
    }
}
