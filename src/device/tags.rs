//! Reads a test's needs from the hardware tags that Bazel projects use.

use anyhow::{Context, Result, bail};

use super::{Driver, Fact, Needs, arch};
use crate::suggest;

const VENDORS: [&str; 3] = ["nvidia", "amd", "intel"];
const APIS: [&str; 4] = ["cuda", "rocm", "hip", "vulkan"];

impl Needs {
    /// Adds what `tags` ask to what attributes have asked. `None` means that neither asks anything.
    pub fn with_tags<'a>(
        mut self,
        tags: impl IntoIterator<Item = &'a str>,
        drivers: &[&str],
    ) -> Result<Option<Needs>> {
        let mut several = false;
        for tag in tags {
            if let Some(name) = tag.strip_prefix("driver=") {
                if !drivers.contains(&name) {
                    return Err(suggest::unknown("driver", name, drivers));
                }
                self.drivers.insert(Driver::new(name));
            } else if let Some(count) = tag.strip_prefix("resources:gpu:") {
                let count = parse_count(tag, count)?;
                self.hardware |= count > 0;
                self.count = self.count.max(count);
            } else if matches!(tag, "multi_gpu" | "multiaccelerator" | "requires-multiple-devices") {
                several = true;
            } else {
                self.add_gpu_tag(tag)?;
            }
        }
        let on_cpu = self.drivers.iter().find(|driver| driver.is_cpu()).cloned();
        self.drivers.retain(|driver| !driver.is_cpu());
        if let Some(driver) = on_cpu.filter(|_| self.drivers.is_empty()) {
            return Ok(Some(Needs::devices(driver, 0)));
        }
        if self == Needs::default() {
            return Ok(None);
        }
        if self.drivers.contains(&Driver::CUDA) && self.drivers.contains(&Driver::HIP) {
            bail!("the tags ask for a device with both cuda and hip, and there is no such device");
        }
        self.hardware |= self.drivers.is_empty();
        self.count = self.count.max(if several { 2 } else { 1 });
        Ok(Some(self))
    }

    /// `gpu`, `requires-gpu` and `requires-gpu-KIND`, the last two with an optional `:COUNT`.
    fn add_gpu_tag(&mut self, tag: &str) -> Result<()> {
        let (name, count) = tag.split_once(':').unwrap_or((tag, "1"));
        match name.strip_prefix("requires-gpu-") {
            Some(kind) => self.add_kind(kind).with_context(|| format!("tag \"{tag}\""))?,
            None if name == "requires-gpu" || tag == "gpu" => {}
            None => return Ok(()),
        }
        self.hardware = true;
        self.count = self.count.max(parse_count(tag, count)?);
        Ok(())
    }

    fn add_kind(&mut self, kind: &str) -> Result<()> {
        if VENDORS.contains(&kind) {
            self.facts.require(Fact::Vendor, vec![kind.to_owned()]);
        } else if APIS.contains(&kind) {
            self.drivers.insert(Driver::new(kind));
        } else {
            let arch = match (kind.strip_prefix("sm"), kind.strip_suffix("-only")) {
                (Some(_), Some(exact)) => format!("sm_{}", &exact[2..]),
                (Some(number), None) => format!(">=sm_{number}"),
                (None, _) => kind.to_owned(),
            };
            if Fact::Arch.check(&arch).is_err() {
                let families = arch::FAMILIES.map(|(name, _)| name);
                let known = [&VENDORS[..], &APIS, &["sm80", "sm80-only", "gfx942"], &families];
                return Err(suggest::unknown("kind of GPU", kind, known.concat()));
            }
            self.facts.require(Fact::Arch, vec![arch]);
        }
        Ok(())
    }
}

fn parse_count(tag: &str, count: &str) -> Result<usize> {
    count.parse().ok().with_context(|| format!("tag \"{tag}\": \"{count}\" is not a device count"))
}
