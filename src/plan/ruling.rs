//! Whether a test runs on this machine, and on which of its devices it may.

use super::text::ARCH;
use super::{Plan, Test};
use crate::device::{Decision, Device, Driver, Machine, Needs};
use crate::spec::{Obstacle, Stage};

pub enum Ruling {
    Excluded(String),
    Decided(Decision),
    /// Its devices are here, and rulegen has not been told how to run it.
    Undeclared(String),
}

impl Plan {
    fn reference_of(&self, test: &Test) -> Option<&Test> {
        self.actions[test.reference()?].test()
    }

    fn set_ups<'a>(&'a self, test: &'a Test) -> impl Iterator<Item = &'a Test> {
        test.fixtures.iter().filter_map(|id| Some(&self.actions[*id].fixture()?.setup))
    }

    /// The needs of the test's reference and fixtures, and then its own.
    fn all_needs<'a>(&'a self, test: &'a Test) -> impl Iterator<Item = &'a Needs> {
        let reference = self.reference_of(test);
        let tests = move || reference.into_iter().chain([test]);
        tests().flat_map(|test| self.set_ups(test)).chain(tests()).filter_map(Test::device_needs)
    }

    /// The drivers that must be asked before this test can be placed.
    pub fn drivers_to_probe(&self, test: &Test) -> Vec<Driver> {
        let mut drivers: Vec<Driver> = self.all_needs(test).flat_map(Needs::drivers_to_probe).collect();
        drivers.extend(test.genrule_drivers());
        if let Some(needs) = test.device_needs() {
            drivers.extend(test.conditions().flat_map(|facts| needs.informants(facts)));
            if needs.drivers.contains(&Driver::VULKAN) && test.uses_arch() {
                drivers.extend([Driver::CUDA, Driver::HIP]);
            }
        }
        drivers.extend(
            self.reference_of(test).into_iter().flat_map(|reference| self.drivers_to_probe(reference)),
        );
        drivers
    }

    pub fn ruling(&self, test: &Test, machine: &Machine, run_excluded: bool) -> Ruling {
        match (self.by_devices(test, machine, run_excluded), test.obstacle.as_deref()) {
            (Ruling::Decided(_), Some(Obstacle::Incompatible(why))) => {
                Ruling::Decided(Decision::Skip(why.clone()))
            }
            (Ruling::Decided(Decision::Run(_)), Some(Obstacle::Undeclared(why))) => {
                Ruling::Undeclared(why.clone())
            }
            (Ruling::Decided(Decision::Run(_)), _) if !test.hermetic && test.is_remote(machine) => Ruling::Undeclared(
                "hermetic = False needs the checkout, which a remote worker does not have; tag it no-remote".into(),
            ),
            (ruling, _) => ruling,
        }
    }

    fn by_devices(&self, test: &Test, machine: &Machine, run_excluded: bool) -> Ruling {
        let exclusions = test.expect.iter().filter(|_| !run_excluded).flat_map(|expect| &expect.excluded);
        if let Some(exclusion) = exclusions.clone().find(|exclusion| exclusion.is_unconditional()) {
            return Ruling::Excluded(exclusion.wording());
        }
        match self.reference_of(test).map(|reference| self.ruling(reference, machine, run_excluded)) {
            None | Some(Ruling::Decided(Decision::Run(_))) => {}
            Some(Ruling::Excluded(why) | Ruling::Decided(Decision::Skip(why))) => {
                return Ruling::Decided(Decision::Skip(format!("its reference is skipped: {why}")));
            }
            Some(broken) => return broken,
        }
        let mut candidates = Vec::new();
        let steps = self.set_ups(test).chain([test]).filter_map(|step| Some((step, step.device_needs()?)));
        for (step, needs) in steps {
            match decide(step, needs, machine, test.is_remote(machine)) {
                Ruling::Decided(Decision::Run(found)) => candidates = found,
                refusal => return refusal,
            }
        }
        for needs in &test.genrule_needs {
            match machine.decide_at(needs, false) {
                Decision::Run(_) => {}
                Decision::Skip(why) => return Ruling::Decided(Decision::Skip(format!("its genrule {why}"))),
                broken => return Ruling::Decided(broken),
            }
        }
        let count = test.needs.as_ref().map_or(0, |needs| needs.count);
        if count == 0 {
            return Ruling::Decided(Decision::Run(Vec::new()));
        }
        let excluding =
            |at: &usize| exclusions.clone().find(|exclusion| exclusion.applies(&[&machine.devices[*at]]));
        let first = candidates.iter().find_map(excluding);
        candidates.retain(|at| excluding(at).is_none());
        machine.keep_enough(&mut candidates, count);
        if let Some(exclusion) = first.filter(|_| candidates.len() < count) {
            return Ruling::Excluded(exclusion.wording());
        }
        Ruling::Decided(if compiles_for_its_device(test) {
            of_one_kind(candidates, count, machine)
        } else {
            Decision::Run(candidates)
        })
    }

    /// The tags by which Bazel can leave out this test, if this machine would skip it.
    pub fn tags_to_avoid(&self, test: &Test, machine: &Machine) -> Vec<String> {
        let is_skipped = matches!(
            self.ruling(test, machine, false),
            Ruling::Excluded(_) | Ruling::Decided(Decision::Skip(_))
        );
        if !is_skipped || test.is_always_excluded() {
            return Vec::new();
        }
        let drivers = self.all_needs(test).flat_map(|needs| &needs.drivers);
        let is_absent = |driver: &&Driver| {
            matches!(machine.decide(&Needs::devices(Driver::clone(driver), 1)), Decision::Skip(_))
        };
        let of_drivers = drivers
            .filter(is_absent)
            .flat_map(Driver::tags)
            .filter(|tag| test.tags.iter().any(|own| **own == **tag));
        Some(of_drivers.collect::<Vec<_>>())
            .filter(|tags| !tags.is_empty())
            .unwrap_or_else(|| self.needs_tag(test).into_iter().collect())
    }

    /// A tag by which Bazel can leave out the tests that need what this one does, unless the
    /// `driver=` tag is enough for that.
    pub fn needs_tag(&self, test: &Test) -> Option<String> {
        let needs: Vec<&Needs> = self.all_needs(test).collect();
        let exclusions = test.expect.iter().flat_map(|expect| &expect.excluded);
        let exclusions = exclusions.chain(
            self.reference_of(test)
                .into_iter()
                .flat_map(|own| &own.expect)
                .flat_map(|expect| &expect.excluded),
        );
        let conditions: Vec<_> = exclusions.map(|exclusion| (&exclusion.when, &exclusion.unless)).collect();
        let is_tagged =
            |driver: &Driver| driver.tags().iter().any(|tag| test.tags.iter().any(|own| **own == **tag));
        let is_simple = |needs: &&Needs| {
            needs.drivers.iter().any(|d| **needs == Needs::devices(d.clone(), 1) && is_tagged(d))
        };
        if test.is_always_excluded() || (conditions.is_empty() && needs.iter().all(is_simple)) {
            return None;
        }
        let hash = blake3::hash(&serde_json::to_vec(&(needs, conditions)).ok()?);
        Some(format!("rulegen-needs-{}", &hash.to_hex()[..8]))
    }
}

impl Test {
    /// Its needs, unless they only hide the devices from it.
    pub fn device_needs(&self) -> Option<&Needs> {
        self.needs.as_deref().filter(|needs| needs.count > 0)
    }

    /// Genrules run on this machine, also under `--remote`.
    pub fn genrule_drivers(&self) -> impl Iterator<Item = Driver> {
        self.genrule_needs.iter().flat_map(|needs| needs.drivers_to_probe())
    }

    pub fn is_remote(&self, machine: &Machine) -> bool {
        machine.has_fleet && !self.local
    }

    fn uses_arch(&self) -> bool {
        let compile = self.compile.iter().flat_map(|compile| &compile.args);
        self.args.iter().chain(self.env.values()).chain(compile).any(|word| word.uses(ARCH))
    }
}

/// Nobody can probe a fleet, so what is not known of a pool must not pass for a fact that does not match.
fn decide(step: &Test, needs: &Needs, machine: &Machine, on_the_fleet: bool) -> Ruling {
    let mut decision = machine.decide_at(needs, on_the_fleet);
    if !on_the_fleet {
        return Ruling::Decided(decision);
    }
    let doubt = |at: usize| {
        let device = &machine.devices[at];
        let lacks_arch = device.site > 0 && needs.sees(device) && device.arch.is_none() && step.uses_arch();
        machine
            .doubt(at, needs, step.conditions())
            .or(lacks_arch.then_some("arch"))
            .map(|what| (what, &device.name))
    };
    if let Decision::Run(found) = &mut decision {
        found.retain(|at| doubt(*at).is_none());
    }
    match (0..machine.devices.len()).find_map(doubt) {
        Some((what, pool)) if !matches!(&decision, Decision::Run(found) if !found.is_empty()) => {
            Ruling::Undeclared(format!(
                "it depends on the {what} of {pool}, which is not known; state it with remote_pool() in WORKSPACE"
            ))
        }
        _ => Ruling::Decided(decision),
    }
}

fn compiles_for_its_device(test: &Test) -> bool {
    let mut known = test.expect.iter().flat_map(|expect| &expect.known_failing);
    test.compile.as_ref().is_some_and(|compile| compile.args.iter().any(|word| word.uses(ARCH)))
        || test.overrides.iter().any(|entry| !entry.compile.is_empty())
        || known.any(|entry| entry.stage == Stage::Compile && !entry.when.is_empty())
}

/// The compile step comes before a device is given, so every device that could be must be alike.
fn of_one_kind(candidates: Vec<usize>, count: usize, machine: &Machine) -> Decision {
    let kind = |at: usize| {
        let Device { vendor, arch, categories, driver_version, .. } = &machine.devices[at];
        (vendor, arch, categories, driver_version)
    };
    let like =
        |first: &usize| candidates.iter().copied().filter(|at| kind(*at) == kind(*first)).collect::<Vec<_>>();
    match candidates.iter().rev().map(like).max_by_key(Vec::len) {
        Some(alike) if alike.len() >= count => Decision::Run(alike),
        _ => Decision::Skip(format!("is compiled for its device, so it needs {count} that are alike")),
    }
}
