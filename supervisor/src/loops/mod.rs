//! Loops: durable objectives that wake on a trigger and run as sessions.

mod audit;
mod lifecycle;
mod record;
mod run;
mod runner;
pub mod service;
mod spec;
mod store;
mod stored;
mod templates;
mod tool;
mod trigger;

use mflow_protocol::{Error, Happening, Result, WorkFacts};

use crate::session::Store;
use crate::turns::control::Control;
pub use lifecycle::{Loop, Occasion, Phase, RunResult, Running};
pub use runner::{News, Runner, is_daemon_running};
pub use spec::{Draft, Spec, Term};
pub use store::Run;
pub use templates::{TEMPLATES, Template};
pub(crate) use tool::DraftLoop;
pub use trigger::Trigger;

impl Loop {
    /// That it has entered its present state.
    pub fn happening(&self) -> Happening {
        let session = self.running.as_ref().map(|running| running.session.clone());
        let facts = WorkFacts { name: self.name.clone(), session, reason: self.reason.clone() };
        Happening::Loop(self.state.event(), facts)
    }
}

impl Store {
    /// As it really stands: a run whose process has died is closed first.
    pub fn checked_loop(&self, it: Loop) -> Result<Loop> {
        Ok(record::close_if_abandoned(self, &it)?.map_or(it, |(closed, _)| closed))
    }

    pub fn find_loop(&self, name: &str) -> Result<Loop> {
        self.checked_loop(self.read(|db| db.find_loop(name))?)
    }

    /// Every loop as it really stands, and an error for each corrupt record.
    pub fn checked_loops(&self) -> Result<(Vec<Loop>, Vec<Error>)> {
        let (mut loops, mut corrupt) = (Vec::new(), Vec::new());
        for it in self.loops()? {
            match it {
                Ok(it) => loops.push(self.checked_loop(it)?),
                Err(error) => corrupt.push(error),
            }
        }
        Ok((loops, corrupt))
    }
}

impl Control {
    /// Changes a loop, and wakes the daemons.
    pub fn change_loop<T>(
        &self,
        name: &str,
        change: impl FnOnce(&mut Loop) -> Result<T>,
    ) -> Result<(Loop, T)> {
        let (it, done) =
            self.store.update_loop(&self.store.find_loop(name)?.id, |_, it| change(it))?;
        if self.worktree.state.is_active() {
            self.post(it.happening())?;
        }
        Ok((it, done))
    }

    /// Returns once its run, if it has one, has ended.
    pub fn stop_loop(&self, name: &str) -> Result<Loop> {
        let (it, session) = self.change_loop(name, |it| {
            let session = it.running.as_ref().map(|running| running.session.clone());
            it.stop();
            Ok(session)
        })?;
        // A run that has no session yet sees the loop's state once it has.
        if let Some(session) = session.filter(|session| self.store.session(session).is_ok()) {
            self.cancel(&session)?;
        }
        self.await_loop(&it.id, |it| it.running.is_none())
    }

    fn await_loop(&self, id: &str, is_reached: impl Fn(&Loop) -> bool) -> Result<Loop> {
        let (deadline, mut follower) =
            (std::time::Instant::now() + mflow_protocol::limits::PATIENCE, None);
        loop {
            let it = self.store.find_loop(id)?;
            match &mut follower {
                _ if is_reached(&it) || std::time::Instant::now() >= deadline => return Ok(it),
                None => follower = Some(crate::turns::Follower::new(self.client())?),
                Some(follower) => drop(follower.next(Some(deadline))?),
            }
        }
    }
}
