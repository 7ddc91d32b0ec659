//! The tags that say what may run beside a test.

use std::sync::Arc;

use anyhow::{Context, Result};

const MEGABYTE: f64 = (1 << 20) as f64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Conduct {
    /// `exclusive`: nothing else runs meanwhile.
    pub exclusive: bool,
    /// `cpu:N` or `resources:cpu:N`: job slots and threads.
    pub cpus: Option<usize>,
    /// `resources:memory:N`: bytes of the machine's memory.
    pub memory: u64,
    /// `resource_group:NAME`: named locks.
    pub groups: Vec<String>,
    /// `external` or `no-cache`.
    pub never_cached: bool,
}

impl Conduct {
    pub fn of(tags: &[Arc<str>]) -> Result<Conduct> {
        let mut conduct = Conduct::default();
        for tag in tags {
            if let Some(slots) = tag.strip_prefix("cpu:") {
                let slots = slots.parse().ok().filter(|slots| *slots > 0);
                conduct.cpus = Some(slots.with_context(|| {
                    format!("tag \"{tag}\": a positive whole number must follow \"cpu:\"")
                })?);
            } else if let Some(cpus) = amount(tag, "resources:cpu:")? {
                conduct.cpus = Some(cpus.ceil() as usize).filter(|cpus| *cpus > 0);
            } else if let Some(megabytes) = amount(tag, "resources:memory:")? {
                conduct.memory = (megabytes * MEGABYTE) as u64;
            } else if let Some(group) = tag.strip_prefix("resource_group:") {
                conduct.groups.push(group.to_owned());
            }
            conduct.exclusive |= matches!(&**tag, "exclusive" | "exclusive-if-local");
            conduct.never_cached |= matches!(&**tag, "external" | "no-cache");
        }
        conduct.groups.sort();
        conduct.groups.dedup();
        Ok(conduct)
    }

    pub fn slots(&self) -> usize {
        self.cpus.unwrap_or(1)
    }
}

/// As in Bazel, an amount can be a fraction.
fn amount(tag: &str, prefix: &str) -> Result<Option<f64>> {
    let parse = |text: &str| {
        let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
        number.with_context(|| format!("tag \"{tag}\": a number with no unit must follow \"{prefix}\""))
    };
    tag.strip_prefix(prefix).map(parse).transpose()
}
