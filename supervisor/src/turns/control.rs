//! What any process can do to a session, whichever one runs it.

use std::time::{Duration, Instant};

use mflow_client::worktree::Worktree;
use mflow_client::{Client, Launcher};
use mflow_harness::Environment;
use mflow_platform::os;
use mflow_protocol::{
    Change, ChangeId, Code, Error, EventId, Happening, Request, Result, Selection, SessionEvent,
    limits,
};

use super::{Follower, Setup};
use crate::session::{Answer, Approval, Record, Session, Settings, State, Store};

pub struct Control {
    pub store: std::sync::Arc<Store>,
    pub worktree: Worktree,
    pub launcher: Launcher,
}

impl Control {
    /// Starts nothing.
    pub fn open(worktree: Worktree, launcher: Launcher) -> Result<Self> {
        Ok(Self { store: Store::open(&worktree.state)?.into(), worktree, launcher })
    }

    pub fn client(&self) -> Client {
        Client::new(self.worktree.clone(), self.launcher.clone())
    }

    pub fn post(&self, what: Happening) -> Result<()> {
        self.client().ask::<EventId>(&Request::Post(vec![what])).map(drop)
    }

    /// Refuses a turn that couldn't start.
    pub fn checked_setup(
        &self,
        session: &Session,
        prompt: &str,
        environment: Environment,
    ) -> Result<Setup> {
        check_prompt(prompt)?;
        Setup::checked(session, Settings::default(), environment.into(), &(self.launcher.program)())
    }

    /// What the session's last `calls` that are not undone have changed.
    pub fn last_changes(&self, session: &Session, calls: usize) -> Result<Vec<ChangeId>> {
        let selection = Selection {
            agent: Some(self.store.session(&session.id)?.author()),
            ..Selection::all(session.worktree.clone())
        };
        let mut changes: Vec<Change> = self.client().ask(&Request::Log(selection))?;
        changes.retain(|change| !change.settled);
        let by_call = changes.chunk_by(|a, b| a.call.is_some() && a.call == b.call);
        Ok(by_call.take(calls).flatten().map(|change| change.id).collect())
    }

    /// Returns once the session's processes are gone and its leases are free.
    pub fn cancel(&self, name: &str) -> Result<Session> {
        let id = self.ask_to_cancel(name)?.id;
        let session = self.follow(&id, None, Some(limits::PATIENCE), |_| {})?;
        let Some(runner) = session.turn.as_ref().filter(|it| it.is_cancelling).map(|it| it.runner)
        else {
            return Ok(session);
        };
        let how = match os::is_running(runner) {
            true => format!("end it with `kill -9 {}`", runner.pid),
            false => "end it in the container that it runs in".to_owned(),
        };
        let cause =
            format!("{id} is still {}: the process that runs it doesn't stop", session.state);
        Err(Error::new(Code::Timeout, cause)
            .hint(format!("{how}; `mflow session send` then resumes each of its sessions")))
    }

    pub fn ask_to_cancel(&self, name: &str) -> Result<Session> {
        let session = self.store.update(&self.store.session(name)?.id, |db, session| {
            if session.state == State::WaitingForInput {
                db.close_turn(session, Some(mflow_agent::cancelled()))?;
            }
            session.turn.iter_mut().for_each(|turn| turn.is_cancelling = true);
            Ok(session.clone())
        })?;
        if session.turn.is_some() {
            self.post(session.happening(SessionEvent::Cancelling, None))?;
        }
        Ok(session)
    }

    pub fn answer(&self, name: Option<&str>, answer: Answer) -> Result<Approval> {
        let (approval, session) = self.store.answer(name, answer)?;
        self.post(session.happening(SessionEvent::Answered, None)).map(|()| approval)
    }

    /// Waits until the session has no turn under way, or `patience` runs out. With `after`, it shows
    /// the records of the session and its subagents from there on.
    pub fn follow(
        &self,
        name: &str,
        mut after: Option<u64>,
        patience: Option<Duration>,
        mut show: impl FnMut(&Record),
    ) -> Result<Session> {
        let deadline = patience.and_then(|patience| Instant::now().checked_add(patience));
        let mut follower: Option<Follower> = None;
        loop {
            let session = self.store.session(name)?;
            for record in after
                .map(|after| self.store.family_records(&session, after))
                .transpose()?
                .unwrap_or_default()
            {
                show(&record);
                after = Some(record.position);
            }
            let Some(turn) = session
                .turn
                .as_ref()
                .filter(|_| deadline.is_none_or(|deadline| Instant::now() < deadline))
            else {
                return Ok(session);
            };
            // It is looked at again once the follower is there, so that nothing falls in between.
            let Some(follower) = &mut follower else {
                follower = Some(Follower::new(self.client())?);
                continue;
            };
            // A runner that dies before its first call has no agent whose end would be an event.
            let has_no_agent = session.state == State::Queued || turn.is_cancelling;
            let soon = has_no_agent.then(|| Instant::now() + Duration::from_secs(1));
            let is_about_it = |event: &mflow_protocol::Event| {
                event.what.agent().is_some_and(|agent| session.agent.covers(agent))
            };
            while let events @ [_, ..] = &follower.next(deadline.into_iter().chain(soon).min())?[..]
            {
                if events.iter().any(is_about_it) {
                    break;
                }
            }
        }
    }
}

pub fn check_prompt(prompt: &str) -> Result<()> {
    limits::PROMPT_BYTES.check(prompt.len())?;
    match prompt.trim().is_empty() {
        true => Err(Error::usage("the prompt is empty").hint("say what the agent should do")),
        false => Ok(()),
    }
}
