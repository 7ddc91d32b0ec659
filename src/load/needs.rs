//! Reads what a test needs of devices from its tags, `devices`, `device_memory` and `requires`.

use std::sync::{Arc, LazyLock};

use anyhow::{Context as _, Result, bail};
use rustc_hash::FxHashMap;
use serde_json::Value as Json;

use crate::device::{Driver, FEATURE_ALIASES, Fact, Needs};
use crate::graph::{Attr, Kind, Target};
use crate::spec::{Conduct, Settings, texts};
use crate::{probe, suggest};

/// The tests of a suite state the same things, in attribute values that are shared.
#[derive(Default)]
pub struct NeedsReader(FxHashMap<Statement, Option<Arc<Needs>>>);

/// The addresses of those values, and `devices`.
type Statement = ([usize; 5], Option<u32>);

impl NeedsReader {
    pub fn read(&mut self, test: &Target, settings: &Settings) -> Result<Option<Arc<Needs>>> {
        if !test.kind.is_test() && test.kind != Kind::Fixture {
            return Ok(None);
        }
        let address = |attr| test.text(attr).map_or(0, |text| text.as_ptr() as usize);
        let [backend, memory, requires] = [Attr::Backend, Attr::DeviceMemory, Attr::Requires].map(address);
        let key = (
            [
                test.tags().as_ptr() as usize,
                test.texts(Attr::BuiltFor).as_ptr() as usize,
                backend,
                memory,
                requires,
            ],
            test.int(Attr::Devices),
        );
        if let Some(needs) = self.0.get(&key) {
            return Ok(needs.clone());
        }
        Conduct::of(test.tags())?;
        let needs = needs_of(test, settings)?.map(Arc::new);
        self.0.insert(key, needs.clone());
        Ok(needs)
    }
}

fn needs_of(test: &Target, settings: &Settings) -> Result<Option<Needs>> {
    let mut needs = Needs::default();
    if let Some(backend) = test.text(Attr::Backend) {
        let backend = settings.backend(backend)?;
        needs.count = backend.devices;
        needs.drivers.insert(Driver::new(&backend.driver));
    }
    match test.int(Attr::Devices) {
        Some(0) => bail!("\"devices\" must be at least 1; a test on a CPU driver gets none anyway"),
        count => needs.count = needs.count.max(count.unwrap_or(0) as usize),
    }
    needs.memory = test.text(Attr::DeviceMemory).map(str::parse).transpose().context("device_memory")?;
    if test.get(Attr::BuiltFor).is_some() {
        let archs: Vec<String> = test.texts(Attr::BuiltFor).iter().map(|arch| arch.to_string()).collect();
        anyhow::ensure!(!archs.is_empty(), "\"built_for\" is an empty list, which no device can match");
        let built_in = needs.drivers.iter().all(|driver| driver.is_gpu() || driver.is_cpu());
        archs.iter().filter(|_| built_in).try_for_each(|arch| Fact::Arch.check(arch)).context("built_for")?;
        needs.facts.require(Fact::Arch, archs);
    }
    let tags = || test.tags().iter().map(|tag| &**tag);
    let names = settings.drivers.names();
    if let Some(requires) = test.text(Attr::Requires) {
        let drivers = needs.clone().with_tags(tags(), &names)?.unwrap_or_default().drivers;
        let reader = Requires { drivers: drivers.into_iter().collect(), names: &names };
        reader.add(&mut needs, &serde_json::from_str(requires)?, None).context("requires")?;
    }
    needs.with_tags(tags(), &names)
}

struct Requires<'a> {
    /// The test's own drivers.
    drivers: Vec<Driver>,
    names: &'a [&'a str],
}

impl Requires<'_> {
    /// Under a driver's name stands what applies only to the tests on that driver.
    fn add(&self, needs: &mut Needs, requires: &Json, under: Option<&Driver>) -> Result<()> {
        let Json::Object(requires) = requires else { bail!("expected a dict, got {requires}") };
        // A declared driver has vendors, architectures and features of its own.
        let is_built_in = |driver: &Driver| driver.is_gpu() || driver.is_cpu();
        let strict = under.map_or(self.drivers.iter().all(Driver::is_gpu), is_built_in);
        for (key, value) in requires {
            let values = texts(value);
            if let Some(fact) = Fact::MATCHABLE.into_iter().find(|fact| fact.key() == key) {
                values.iter().filter(|_| strict).try_for_each(|value| fact.check(value))?;
                if values.is_empty() {
                    bail!("\"{key}\" is an empty list, which no device can match");
                }
                needs.facts.require(fact, values);
            } else if key == "features" {
                for feature in values {
                    check_feature(&feature).or_else(|error| if strict { Err(error) } else { Ok(()) })?;
                    needs.facts.require(Fact::Feature, vec![feature]);
                }
            } else if key == "software" && *value == Json::Bool(false) {
                needs.hardware = true;
            } else if key == "software" {
                bail!("\"software\" can only be False, which asks for a hardware GPU");
            } else if under.is_none() && self.names.contains(&key.as_str()) {
                if self.drivers.is_empty() {
                    bail!("\"{key}\" applies to a test on that driver, and this test names none");
                }
                let driver = Driver::new(key);
                let mut unused = Needs::default();
                let needs = if self.drivers.contains(&driver) { &mut *needs } else { &mut unused };
                self.add(needs, value, Some(&driver)).with_context(|| format!("\"{key}\""))?;
            } else {
                let keys = Fact::MATCHABLE.map(Fact::key).into_iter().chain(["features", "software"]);
                let drivers = self.names.iter().filter(|name| under.is_none() && !Driver::new(name).is_cpu());
                return Err(suggest::unknown("key", key, keys.chain(drivers.copied())));
            }
        }
        Ok(())
    }
}

/// An inventory can list features of any name, so only a near miss of Vulkan's is refused.
fn check_feature(name: &str) -> Result<()> {
    static KNOWN: LazyLock<Vec<String>> = LazyLock::new(|| {
        [probe::feature_names(), FEATURE_ALIASES.map(|(alias, _)| alias.to_owned()).to_vec()].concat()
    });
    let plain = name.replace('_', "");
    match suggest::nearest(&plain, &*KNOWN) {
        Some(near)
            if !near.eq_ignore_ascii_case(&plain) && !name.starts_with("VK_") && !name.starts_with("bf") =>
        {
            bail!("unknown feature \"{name}\"; did you mean \"{near}\"?")
        }
        _ => Ok(()),
    }
}
