//! The name of a run-time driver.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

pub const CPU_DRIVERS: [&str; 8] =
    ["cpu", "llvm", "vmla", "vmvx", "local-task", "local-sync", "tf", "tflite"];

/// A driver under its one canonical name: `rocm` is `hip`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Driver(Cow<'static, str>);

impl Driver {
    pub const CUDA: Driver = Driver(Cow::Borrowed("cuda"));
    pub const HIP: Driver = Driver(Cow::Borrowed("hip"));
    pub const VULKAN: Driver = Driver(Cow::Borrowed("vulkan"));
    pub const GPU: [Driver; 3] = [Driver::CUDA, Driver::HIP, Driver::VULKAN];

    pub fn new(name: &str) -> Driver {
        Driver::from(name.to_owned())
    }

    /// Every spelling of every built-in driver.
    pub fn built_in() -> impl Iterator<Item = &'static str> {
        ["cuda", "hip", "rocm", "vulkan"].into_iter().chain(CPU_DRIVERS)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_cpu(&self) -> bool {
        CPU_DRIVERS.contains(&self.as_str())
    }

    pub fn is_gpu(&self) -> bool {
        Driver::GPU.contains(self)
    }

    /// The `driver=` tags that ask for this driver.
    pub fn tags(&self) -> Vec<String> {
        let alias = (*self == Driver::HIP).then_some("rocm");
        [self.as_str()].into_iter().chain(alias).map(|name| format!("driver={name}")).collect()
    }
}

impl From<String> for Driver {
    fn from(name: String) -> Driver {
        if name == "rocm" { Driver::HIP } else { Driver(name.into()) }
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
