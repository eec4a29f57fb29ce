//! A running session's state: what it is doing itself, and what the coordinator says it waits for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, MutexGuard, PoisonError};

use mflow_agent::cancelled;
use mflow_protocol::{
    AgentEvent, AgentId, EditEvent, EditFacts, Event, Happening, LeaseId, LeaseKind, LockEvent,
    LockFacts, RepoPath, Result, SessionEvent, text,
};

use super::Live;
use crate::session::{Entry, State};

#[derive(Default)]
pub struct Status {
    phase: Option<(State, Option<String>)>,
    lock_waits: BTreeMap<LeaseId, String>,
    subagents: usize,
    logged: Option<(State, Option<String>)>,
    is_closed: bool,
    /// Files that it gave up waiting for, and has not written since.
    pub denied: BTreeSet<RepoPath>,
    pub was_deadlocked: bool,
    /// The agent of the harness that it runs.
    pub harness_agent: Option<AgentId>,
}

impl Status {
    fn hear(&mut self, what: &Happening) {
        match what {
            Happening::Lock(kind, facts) => self.hear_of_lock(*kind, facts),
            Happening::Edit(EditEvent::Applied, facts) => {
                self.denied.retain(|file| facts.paths.iter().all(|path| path != file.as_str()));
            }
            Happening::Agent(AgentEvent::Started, facts) if !facts.others.is_empty() => {
                self.harness_agent = facts.agent.with_parents().last();
            }
            _ => {}
        }
    }

    fn hear_of_lock(&mut self, kind: LockEvent, facts: &LockFacts) {
        let gave_up = matches!(kind, LockEvent::Refused | LockEvent::Timeout | LockEvent::Deadlock);
        if gave_up && facts.kind == LeaseKind::Edit {
            self.denied.extend(facts.files.iter().cloned());
            self.was_deadlocked |= kind == LockEvent::Deadlock;
        }
        let Some(lease) = facts.lease else { return };
        if kind == LockEvent::Waiting {
            let (paths, holders) = (text::some_of(&facts.paths), text::some_of(&facts.others));
            self.lock_waits.insert(lease, format!("{paths}, held by {holders}"));
        } else {
            self.lock_waits.remove(&lease);
        }
    }

    fn current(&self) -> Option<(State, Option<String>)> {
        match self.lock_waits.values().next() {
            _ if self.is_closed => None,
            Some(wait) => Some((State::WaitingForLock, Some(wait.clone()))),
            None if self.subagents > 0 => Some((State::WaitingForSubagent, None)),
            None => self.phase.clone(),
        }
    }
}

impl Live {
    pub(super) fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Logs the state if it changes, and holds a slot only while that is one of work.
    fn change_status_now(&self, change: impl FnOnce(&mut Status)) -> Result<()> {
        // Held until it is logged, so that states are logged in order. The status itself is free sooner.
        let _in_order = self.logging_status.lock().unwrap_or_else(PoisonError::into_inner);
        let mut status = self.status();
        change(&mut status);
        let Some((state, detail)) =
            status.current().filter(|current| Some(current) != status.logged.as_ref())
        else {
            return Ok(());
        };
        status.logged = Some((state, detail.clone()));
        drop(status);
        self.ticket.set_waiting(!matches!(state, State::Running | State::Retrying));
        self.log_now(Entry::State { state, detail, error: None })
    }

    async fn change_status(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Status) + Send + 'static,
    ) -> Result<()> {
        let live = Arc::clone(self);
        self.supervisor.write(move |_| live.change_status_now(change)).await
    }

    pub async fn enter(self: &Arc<Self>, state: State, detail: Option<String>) -> Result<()> {
        let phase = Some((state, detail));
        if self.status().phase == phase {
            return Ok(());
        }
        self.change_status(|status| status.phase = phase).await
    }

    /// No state is logged after this.
    pub(super) async fn close_status(self: &Arc<Self>) -> Result<()> {
        self.change_status(|status| status.is_closed = true).await
    }

    /// Whether that is what it was doing when its turn ended.
    pub fn was_waiting_for_lock(&self) -> bool {
        matches!(self.status().logged, Some((State::WaitingForLock, _)))
    }

    /// `work` runs to its end even if the log can't be written.
    pub async fn while_delegating<T>(self: &Arc<Self>, work: impl Future<Output = T>) -> Result<T> {
        let began = self.change_status(|status| status.subagents += 1).await;
        let done = work.await;
        self.change_status(|status| status.subagents -= 1).await.and(began).map(|()| done)
    }

    /// An event about this session's agent, or one of its harness's.
    pub(super) fn hear(&self, event: &Event) {
        let heard = self.change_status_now(|status| status.hear(&event.what));
        let mut logged = Ok(());
        match &event.what {
            Happening::Edit(EditEvent::Applied, EditFacts { paths, change, .. }) => {
                logged = self.log_now(Entry::Changed { paths: paths.clone(), change: *change });
            }
            Happening::Session(SessionEvent::Cancelling, _) if self.is_asked_to_cancel() => {
                self.stop.because(cancelled())
            }
            Happening::Session(SessionEvent::Answered, _) => self.answered.notify_waiters(),
            _ => {}
        }
        if let Err(error) = heard.and(logged) {
            self.stop.because(error);
        }
    }

    /// The event may be about an earlier turn, so the store decides.
    pub(super) fn is_asked_to_cancel(&self) -> bool {
        let session = self.supervisor.store.session(&self.session.id);
        session.is_ok_and(|session| session.turn.is_some_and(|turn| turn.is_cancelling))
    }
}
