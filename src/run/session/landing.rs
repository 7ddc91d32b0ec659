//! Judges a job that has ended, checks its devices if it failed, and decides what follows.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{Flight, Item, Session, Settlement};
use crate::event::{Attempt, Ending, Event, Interference, Retirement};
use crate::plan::{ActionId, Program, ProgramKind, Test};
use crate::process::Exit;
use crate::run::tally::Task;
use crate::spec::{Stage, Status};
use crate::{file, judge};

impl Session<'_> {
    pub(super) fn land(&mut self, mut flight: Flight, ending: Ending) -> Result<()> {
        match ending.interference {
            Some(Interference::ChangedSharedCopy) if self.stopped.is_none() => {
                return self.repeat(flight, ending);
            }
            // The file may be a genrule's output, which must not be cached as it is now.
            Some(Interference::ChangedOriginal) => {
                self.attempted.retain(|(id, _)| self.run.plan.actions[*id].genrule().is_none())
            }
            _ => {}
        }
        let attempt = match flight.checking.take() {
            Some((attempt, device)) => {
                self.checked(device, ending)?;
                attempt
            }
            None => self.judged(&flight, ending)?,
        };
        // A neighbour could make a sound device fail its check, so the last to leave does that.
        for &device in flight.grant.devices() {
            if self.suspects.contains_key(&device) && self.scheduler.tenants(device) == 1 {
                let (keys, facts) = (self.resources.keys[device].clone(), &self.run.machine.devices[device]);
                let check = flight
                    .needs
                    .as_deref()
                    .and_then(|needs| self.jobs.health_check(needs, facts, keys, &flight.stem));
                if let Some(job) = check.filter(|_| self.stopped.is_none()) {
                    return self.pool.submit(
                        None,
                        job,
                        Flight { checking: Some((attempt, device)), ..flight },
                    );
                }
                self.clear(device);
            }
        }
        let crowded = self.was_crowded(&flight, &attempt);
        let Flight { item, grant, neighbours, .. } = flight;
        (self.report)(&Event::Ended { ticket: grant.ticket });
        match item {
            Item::SetUp(id) => self.set_up_ended(id, grant, attempt),
            Item::TearDown(id) => {
                self.release(&grant);
                self.teardown_ended(id, attempt);
            }
            Item::Task(task) => {
                self.release(&grant);
                if let Some((task, attempt)) = self.after_checks(task, attempt) {
                    self.conclude(task, attempt, if crowded { &neighbours } else { &[] });
                }
            }
        }
        Ok(())
    }

    /// Discards a job that may have read what another wrote, and queues it again with copies of its own.
    fn repeat(&mut self, Flight { item, grant, stem, .. }: Flight, ending: Ending) -> Result<()> {
        let id = item.action(&self.fixtures);
        let reason =
            format!("{}, so it runs again with copies of its own", ending.exit.err().unwrap_or_default());
        (self.report)(&Event::Ended { ticket: grant.ticket });
        let label = &self.action(id).label;
        (self.report)(&Event::Repeated { label, reason: &reason });
        self.own_copies.insert(id);
        ["log", "xml", "outputs"]
            .iter()
            .try_for_each(|ending| file::remove(&stem.with_added_extension(ending)))?;
        ending
            .server
            .and_then(rustix::process::Pid::from_raw)
            .into_iter()
            .for_each(|server| self.pool.dismiss(server));
        for &device in grant.devices() {
            // If a neighbour has failed on it, the next job to leave it makes the health check.
            if self.scheduler.tenants(device) == 1 {
                self.scheduler.set_closed(device, false);
            }
        }
        self.release(&grant);
        match item {
            Item::Task(task) if task.stage == Stage::Check => self.enqueue(task),
            Item::Task(mut task) => {
                self.leave_fresh_fixtures(&mut task);
                self.restart(task)
            }
            Item::SetUp(instance) => {
                self.remove_folders_of(instance);
                self.requeue_set_up(instance)
            }
            Item::TearDown(_) => unreachable!("a teardown shares no copy"),
        }
        Ok(())
    }

    fn judged(&mut self, flight: &Flight, ending: Ending) -> Result<Attempt> {
        let Flight { item, grant, places, .. } = flight;
        let id = item.action(&self.fixtures);
        let (task, test) =
            (if let Item::Task(task) = item { Some(task) } else { None }, self.action(id).test());
        let stage = task.map_or(Stage::Test, |task| task.stage);
        // A set-up can skip its tests as a test skips itself. A compile step, a check or a teardown cannot.
        let step = Program::new(ProgramKind::Command, String::new());
        let program = match item {
            Item::SetUp(_) => Some(&step),
            _ if stage == Stage::Check => {
                task.and_then(|task| task.checking.as_ref()?.steps.last()).map(|check| &check.program)
            }
            _ => test.filter(|_| stage == Stage::Test).map(|test| &test.program),
        };
        let names_cases = stage == Stage::Test && test.is_some_and(Test::names_gtest_cases);
        let (status, reason) = match (self.judge.judge(program, names_cases, &ending), self.stopped) {
            ((Status::Cancelled, _), Some(reason)) => (Status::Cancelled, reason.to_owned()),
            ((Status::Error, _), Some(reason)) if ending.exit.is_err() => {
                (Status::Cancelled, reason.to_owned())
            }
            ((status, reason), _) if stage == Stage::Compile && !status.is_pass() => {
                (status, format!("compile: {reason}"))
            }
            ((Status::Skipped, reason), _) if stage == Stage::Check => {
                (Status::Error, format!("checked nothing: {reason}"))
            }
            (judged, _) => judged,
        };
        let failure =
            status.is_failure().then(|| judge::failure_of(program.unwrap_or(&step), &ending)).flatten();
        if let Item::SetUp(instance) = item {
            *self.fixtures.server_of(*instance) = ending.server.and_then(rustix::process::Pid::from_raw);
            if ending.remote.as_ref().is_some_and(|remote| remote.lingers) {
                self.fixtures.note_lingering(*instance);
            }
        }
        let Ending { exit, duration_s, log, xml, outputs, remote, .. } = ending;
        let [shard, run, attempt] =
            task.map_or([0; 3], |task| [task.shard, task.run, task.attempts]).map(|at| at + 1);
        let devices = places.iter().map(|at| self.resources.names[*at].clone()).collect();
        let facts_from =
            self.deciding_devices(item, places).iter().map(|device| device.name.clone()).collect();
        let now = std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64);
        let attempt = Attempt {
            span: Some([now.saturating_sub((duration_s * 1e3) as u64), now]),
            cached: remote.as_ref().is_some_and(|remote| remote.cached),
            worker: remote.map(|remote| remote.worker),
            checks_failed: false,
            missing_message: None,
            facts_from,
            shard,
            run,
            attempt,
            stage,
            status,
            reason,
            failure,
            duration_s,
            devices,
            log,
            outputs,
            xml,
        };

        let is_suspect = status.is_failure() && !self.was_crowded(flight, &attempt);
        for &device in grant.devices() {
            if exit == Ok(Exit::Unkillable) {
                self.retire(device, id, format!("the test {}", Exit::Unkillable))?;
            } else if is_suspect {
                self.suspects.entry(device).or_insert(id);
                self.scheduler.set_closed(device, true);
            }
        }
        Ok(attempt)
    }

    fn apply_expectations(&mut self, id: ActionId, attempt: &mut Attempt) {
        let Some(expect) = self.action(id).test().and_then(|test| test.expect.as_ref()) else { return };
        let devices = self.facts_of(attempt);
        match expect
            .excluded
            .iter()
            .find(|exclusion| self.run.options.run_excluded && exclusion.applies(&devices))
        {
            // `--run-excluded` only asks whether it passes by now.
            Some(exclusion) => {
                self.open_mut(id).tally.mark_excluded();
                if attempt.status.is_failure() && attempt.failure.is_some() {
                    (attempt.status, attempt.reason) =
                        (Status::Xfailed, format!("still fails; {}", exclusion.wording()));
                }
            }
            None => judge::expect(attempt, &expect.known_failing, &devices),
        }
    }

    fn was_crowded(&self, flight: &Flight, attempt: &Attempt) -> bool {
        !flight.neighbours.is_empty()
            && attempt.status == Status::Failed
            && attempt.log.as_deref().is_some_and(judge::ran_out_of_memory)
    }

    fn checked(&mut self, device: usize, ending: Ending) -> Result<()> {
        if let Some(after) =
            self.clear(device).filter(|_| self.stopped.is_none() && ending.exit != Ok(Exit::Code(0)))
        {
            let how = ending.exit.map_or_else(|error| format!("failed: {error}"), |exit| exit.to_string());
            let said = judge::last_words(ending.log.as_deref());
            self.retire(device, after, format!("its health check {how}{said}"))?;
        }
        Ok(())
    }

    /// Ends the suspicion on a device, and says whose failure had raised it.
    fn clear(&mut self, device: usize) -> Option<ActionId> {
        self.scheduler.set_closed(device, false);
        self.suspects.remove(&device)
    }

    fn retire(&mut self, device: usize, after: ActionId, reason: String) -> Result<()> {
        if self.scheduler.retire(device) {
            let after = self.action(after).label.clone();
            let retirement = Retirement { device: self.resources.names[device].clone(), after, reason };
            self.resources.publish(device, &retirement)?;
            (self.report)(&Event::Retired(&retirement));
            self.record.retired.push(retirement);
        }
        Ok(())
    }

    /// Moves a task on to its next stage or attempt, or settles it. `crowd` are the actions beside
    /// which it ran out of memory.
    fn conclude(&mut self, mut task: Task, mut attempt: Attempt, crowd: &[ActionId]) {
        let action = self.action(task.action);
        if crowd.is_empty() {
            self.apply_expectations(task.action, &mut attempt);
        }
        if task.stage == Stage::Compile && matches!(attempt.status, Status::Passed | Status::Xpassed) {
            task.stale_entry =
                (attempt.status == Status::Xpassed).then(|| format!("compile: {}", attempt.reason));
            task.compile_s = attempt.duration_s;
            return self.enqueue(Task { stage: Stage::Test, ..task });
        }
        attempt.duration_s += std::mem::take(&mut task.compile_s);
        if let Some(reason) =
            task.stale_entry.take().filter(|_| attempt.status.is_pass() || attempt.status == Status::Xfailed)
        {
            (attempt.status, attempt.reason) = (Status::Xpassed, reason);
        }
        if action.test().is_some_and(|test| test.compile.is_some()) && !attempt.status.is_trouble() {
            let _ = file::remove(&self.jobs.compiled_folder(action, &task));
        }
        task.attempts += 1;
        if !crowd.is_empty() {
            let others: BTreeSet<&str> = crowd.iter().map(|id| self.action(*id).label.as_str()).collect();
            task.crowded_by = Some(others.into_iter().take(3).collect::<Vec<_>>().join(", "));
        }
        // The attempt that was crowded out is not counted against the test.
        let allowed = self.open[&task.action].tally.most_attempts + u32::from(task.crowded_by.is_some());
        let retried = attempt.status.is_failure() && task.attempts < allowed && self.stopped.is_none();
        if retried {
            (self.report)(&Event::Retried { label: &action.label, attempt: &attempt });
        }
        let ending = Settlement {
            log: attempt.log.clone(),
            ..Settlement::new(attempt.status, attempt.reason.clone())
        };
        let drivers = action.needs().map(|needs| needs.usable_drivers());
        let devices = if attempt.devices.is_empty() { Vec::new() } else { self.facts_of(&attempt) };
        self.open_mut(task.action).tally.add_attempt(attempt, &devices, &drivers.unwrap_or_default());
        if retried {
            self.leave_fresh_fixtures(&mut task);
            self.restart(task);
        } else {
            self.settle(task, ending);
        }
    }
}
