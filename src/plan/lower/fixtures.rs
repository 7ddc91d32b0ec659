//! Makes one action of a fixture for each distinct value of what it depends on.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustc_hash::FxHashMap;

use super::{Lowering, blame};
use crate::device::Needs;
use crate::graph::{Attr, Target, TargetId};
use crate::plan::files::check_available;
use crate::plan::program::program_at;
use crate::plan::{ActionId, Fixture, Text, Work, fixture_variable};

/// The fixture, its flags, and the fixtures that it uses.
pub type Key = (TargetId, Vec<String>, Vec<ActionId>);

impl<'a> Lowering<'a> {
    /// All the fixtures that `user` needs on behalf of `test`, each after those that it uses.
    /// `found` has those that this test has got already.
    pub fn fixtures_of(
        &mut self,
        user: &Target,
        test: &Target,
        found: &mut FxHashMap<TargetId, ActionId>,
    ) -> Result<Vec<ActionId>> {
        let mut all = Vec::new();
        for label in user.labels(Attr::Fixtures) {
            let target = self.graph.linked(label);
            let id = found.get(&target).copied().map_or_else(|| self.fixture(target, test, found), Ok)?;
            found.insert(target, id);
            for used in self.plan.actions[id].fixtures().iter().chain([&id]) {
                if !all.contains(used) {
                    all.push(*used);
                }
            }
        }
        let mut variables = vec![fixture_variable("out"), fixture_variable("env")];
        for label in all.iter().map(|id| &self.plan.actions[*id].label) {
            let variable = fixture_variable(label.name());
            if variables.contains(&variable) {
                bail!("the fixture {label} needs another name: {variable} is taken");
            }
            variables.push(variable);
        }
        Ok(all)
    }

    fn fixture(
        &mut self,
        id: TargetId,
        test: &Target,
        found: &mut FxHashMap<TargetId, ActionId>,
    ) -> Result<ActionId> {
        let fixture = &self.graph[id];
        let flag = |axis: &Arc<str>| {
            let variable = match &**axis {
                "backend" => "BACKEND",
                "src" => "SRC",
                _ => "PARAM",
            };
            let value = self.maker.expander(test, &[]).of_test(variable, axis);
            Ok(format!(
                "--{axis}={}",
                value.with_context(|| format!("in the params of the fixture {}", fixture.label))?
            ))
        };
        let flags = fixture.texts(Attr::Axes).iter().map(flag).collect::<Result<_>>()?;
        let key = (id, flags, self.fixtures_of(fixture, test, found)?);
        if let Some(known) = self.known.fixtures.get(&key) {
            return Ok(*known);
        }
        let work = self.work_of(fixture, test, &key).map_err(|error| blame(fixture, error))?;
        let action = self.with_inputs(fixture, work)?;
        self.plan.actions.push(action);
        self.known.fixtures.insert(key, self.plan.actions.len() - 1);
        Ok(self.plan.actions.len() - 1)
    }

    fn work_of(&mut self, fixture: &'a Target, test: &Target, (_, flags, uses): &Key) -> Result<Work> {
        check_available(fixture)?;
        let cache = fixture.is(Attr::Cache);
        let mut used = uses.iter().map(|id| &self.plan.actions[*id]);
        if let Some(fresh) = used.find(|used| cache && used.fixture().is_some_and(|used| !used.cache)) {
            bail!("it is shared between tests, so {}, which it uses, needs cache = True too", fresh.label);
        }
        let mut setup = self.test(fixture, uses.clone())?;
        setup.args = flags.iter().cloned().map(Text::Plain).chain(setup.args.iter().cloned()).collect();
        let per_backend = fixture.texts(Attr::Axes).iter().any(|axis| &**axis == "backend");
        setup.backend = test.backend().filter(|_| per_backend).map(Arc::from);
        setup.needs = Some(Arc::new(match (fixture.needs.as_deref(), test.needs.as_deref()) {
            (Some(own), Some(of_test)) if per_backend && own.drivers.is_empty() => {
                let count = if of_test.count == 0 { 0 } else { own.count };
                Needs { drivers: of_test.drivers.clone(), count, hardware: of_test.hardware, ..own.clone() }
            }
            (Some(own), _) => own.clone(),
            // It holds no lease, so it must see no device.
            (None, _) => Needs::no_device(),
        }));
        let teardown =
            fixture.labels(Attr::Teardown).first().map(|label| program_at(self.graph, fixture, label));
        Ok(Work::Fixture(Box::new(Fixture { setup, teardown: teardown.transpose()?, cache })))
    }
}
