//! A run that a command makes for its own ends, with no verdict. Only its genrules get devices.

use std::path::Path;

use super::devices::Devices;
use super::{Blame, Result, fail};
use crate::device::{Decision, Machine};
use crate::event::{Code, Event, Record};
use crate::exec::Setup;
use crate::plan::{ActionId, Plan};
use crate::probe::Prober;
use crate::run::{self, History, Options, Run, RunFolder};

pub struct Chore {
    pub folder: RunFolder,
    pub options: Options,
    prober: Prober,
    machine: Machine,
}

impl Chore {
    pub fn new(root: &Path, plan: &Plan, devices: &Devices) -> Result<Chore> {
        let prober = devices.prober(root, &plan.setting.drivers)?;
        let genrules = plan.actions.iter().filter(|action| action.genrule().is_some());
        let needs: Vec<_> = genrules.filter_map(|action| Some((&action.label, action.needs()?))).collect();
        let machine = prober.survey(needs.iter().flat_map(|(_, needs)| needs.drivers_to_probe()).collect());
        for (label, needs) in needs {
            if let Decision::Skip(why) | Decision::Broken(why) = machine.decide(needs) {
                return fail(Code::Machine, format!("the genrule {label} cannot run here: {why}"));
            }
        }
        let folder =
            run::make_output_folder(root).and_then(|output| RunFolder::new(&output)).blame(Code::Machine)?;
        let setup = Setup::new(root, &folder.path, &plan.setting);
        let options = Options { setup, logs: folder.path.join("logs"), ..Options::default() };
        Ok(Chore { folder, options, prober, machine })
    }

    pub fn run(&self, plan: &Plan, actions: &[ActionId], report: &mut dyn FnMut(&Event)) -> Result<Record> {
        let run = Run {
            plan,
            prober: &self.prober,
            machine: &self.machine,
            options: &self.options,
            history: &History::default(),
            remote: None,
        };
        run::execute(&run, actions, report).blame(Code::Machine)
    }
}
