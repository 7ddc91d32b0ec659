//! The tags that say what may run beside a test.

use std::sync::Arc;

use anyhow::{Context, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Conduct {
    /// `exclusive`: nothing else runs meanwhile.
    pub exclusive: bool,
    /// `cpu:N`: job slots.
    pub slots: usize,
    /// `resource_group:NAME`: named locks.
    pub groups: Vec<String>,
    /// `external` or `no-cache`.
    pub never_cached: bool,
}

impl Conduct {
    pub fn of(tags: &[Arc<str>]) -> Result<Conduct> {
        let mut conduct = Conduct { slots: 1, ..Conduct::default() };
        for tag in tags {
            if let Some(slots) = tag.strip_prefix("cpu:") {
                let slots = slots.parse().ok().filter(|slots| *slots > 0);
                conduct.slots = slots.with_context(|| {
                    format!("tag \"{tag}\": a positive whole number must follow \"cpu:\"")
                })?;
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
}
