//! A run that a command makes for its own ends, with no device and no verdict.

use std::path::Path;

use super::devices::Devices;
use super::{Blame, Result};
use crate::event::{Code, Event, Record};
use crate::exec::Setup;
use crate::plan::{ActionId, Plan};
use crate::run::{self, History, Options, Run, RunFolder};

pub struct Chore {
    pub folder: RunFolder,
    pub options: Options,
}

impl Chore {
    pub fn new(root: &Path, plan: &Plan) -> Result<Chore> {
        let folder =
            run::make_output_folder(root).and_then(|output| RunFolder::new(&output)).blame(Code::Machine)?;
        let setup = Setup::new(root, &folder.path, &plan.setting);
        let options = Options { setup, logs: folder.path.join("logs"), ..Options::default() };
        Ok(Chore { folder, options })
    }

    pub fn run(&self, plan: &Plan, actions: &[ActionId], report: &mut dyn FnMut(&Event)) -> Result<Record> {
        let prober = Devices::default().prober(&self.options.setup.root, &plan.setting.drivers)?;
        let (machine, history) = (Default::default(), History::default());
        let run = Run {
            plan,
            prober: &prober,
            machine: &machine,
            options: &self.options,
            history: &history,
            remote: None,
        };
        run::execute(&run, actions, report).blame(Code::Machine)
    }
}
