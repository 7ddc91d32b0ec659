//! Lowers a test's checks, and its comparison with a reference.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Lowering;
use crate::device::Facts;
use crate::graph::Attr;
use crate::plan::expand::Expander;
use crate::plan::files::outputs_of;
use crate::plan::program::program_at;
use crate::plan::{Comparison, Invocation, Judging};
use crate::spec::{Examination, ToleranceEntry};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Command {
    src: String,
    args: Vec<String>,
}

impl Lowering<'_> {
    pub fn judging(&mut self, expander: &Expander) -> Result<Option<Box<Judging>>> {
        let Expander { graph, target, .. } = *expander;
        if target.get(Attr::Checks).or(target.get(Attr::Reference)).is_none() {
            return Ok(None);
        }
        let mut judging = Judging::default();
        for mut entry in
            serde_json::from_str::<Vec<Map<String, Value>>>(target.text(Attr::Checks).unwrap_or("[]"))?
        {
            let when: Facts =
                entry.remove("when").map(serde_json::from_value).transpose()?.unwrap_or_default();
            if let Some(command) = entry.remove("command") {
                let Command { src, args } = serde_json::from_value(command).context("in check.command")?;
                let args = args.iter().map(|word| expander.word(word)).collect::<Result<_>>()?;
                judging.commands.push((
                    when,
                    Invocation { program: program_at(graph, target, &expander.declared(&src)?)?, args },
                ));
                continue;
            }
            let mut examination = serde_json::from_value(entry.into()).context("in a check")?;
            if let Examination::Sqlite { rules, .. } = &mut examination {
                let files = rules
                    .iter()
                    .map(|label| outputs_of(graph, &expander.declared(label)?))
                    .collect::<Result<Vec<_>>>()?;
                *rules = files.concat().iter().map(|file| file.path().to_owned()).collect();
                ensure!(!rules.is_empty(), "check.sqlite needs a rules file");
            }
            judging.examinations.push((when, examination));
        }
        if let [reference] = target.labels(Attr::Reference) {
            // Through a value, so that an error gives no line and column of text that the user never wrote.
            let entries: Value = serde_json::from_str(target.text(Attr::Compare).unwrap_or("[]"))?;
            let tolerances: Vec<ToleranceEntry> = serde_json::from_value(entries).context("in compare")?;
            let mut numbers = tolerances.iter().flat_map(|entry| [entry.atol, entry.rtol]).flatten();
            ensure!(numbers.all(|number| number >= 0.0), "in compare: a tolerance cannot be negative");
            let (known, reference) = (self.plan.actions.len(), self.action(graph.linked(reference))?);
            // Until it turns out to be selected itself.
            self.plan.actions[reference].helper |= reference >= known;
            ensure!(
                self.plan.actions[reference].test().is_some_and(|own| own.reference().is_none()),
                "its reference must be a test that has none"
            );
            judging.comparison = Some(Comparison { reference, tolerances });
        }
        Ok(Some(Box::new(judging)))
    }
}
