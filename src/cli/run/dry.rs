//! `rulegen run --dry-run`

use std::io::Write;

use crate::cli::{Result, print};
use crate::device::{Decision, Machine};
use crate::event::Code;
use crate::plan::{ActionId, Plan, Ruling};
use crate::spec::Promises;
use crate::{judge, report};

/// Its exit code is that of a run in which every test that can run passes.
pub fn dry_run(
    plan: &Plan,
    tests: &[ActionId],
    machine: &Machine,
    promises: &Promises,
    run_excluded: bool,
) -> Result {
    let ruling = |id: &ActionId| {
        Some((&plan.actions[*id].label, plan.ruling(plan.actions[*id].test()?, machine, run_excluded)))
    };
    let rulings: Vec<_> = tests.iter().filter_map(ruling).collect();
    let count = |is_so: fn(&Ruling) -> bool| rulings.iter().filter(|(_, ruling)| is_so(ruling)).count();
    let (runnable, missing) = (
        count(|ruling| matches!(ruling, Ruling::Decided(Decision::Run(_)))),
        judge::missing_devices(promises, machine),
    );
    print(|out| {
        rulings.iter().try_for_each(|(label, ruling)| {
            out.write_all(report::dry_run_line(label, ruling, machine).as_bytes())
        })?;
        missing.iter().try_for_each(|problem| writeln!(out, "{problem}"))?;
        writeln!(out, "{runnable} of {} would run.", rulings.len())
    })?;
    Ok(match runnable {
        _ if !missing.is_empty()
            || count(|ruling| matches!(ruling, Ruling::Decided(Decision::Broken(_)))) > 0 =>
        {
            Code::Machine
        }
        _ if count(|ruling| matches!(ruling, Ruling::Undeclared(_))) > 0 => Code::TestsFailed,
        0 => Code::NothingRan,
        _ => Code::Success,
    })
}
