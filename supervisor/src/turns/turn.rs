//! The one way in which a turn is run, for every front end, swarm, loop and subagent.

use std::sync::Arc;
use std::time::Duration;

use mflow_agent::budget::{Budget, Limits};
use mflow_agent::permissions::Profile;
use mflow_agent::{Stop, cancelled};
use mflow_platform::os;
use mflow_protocol::text::headline;
use mflow_protocol::{Error, Milestone, Result, SessionEvent};
use tracing::Instrument;

use super::{Listener, Live, Setup, Supervisor, Ticket};
use crate::session::{Entry, Session, Settings, State, Store, Summary};

/// How a turn comes to be open.
pub enum Opening {
    /// The session is stored first if it `is_new`.
    Now { is_new: bool, prompt: Option<String>, may_ask: bool },
    /// Another process opened it, and has made this one its runner.
    HandedOver,
}

impl Opening {
    pub(crate) fn open(self, store: &Store, session: Session, setup: &Setup) -> Result<Session> {
        let Self::Now { is_new, prompt, may_ask } = self else { return Ok(session) };
        if is_new {
            store.create(&session)?;
        }
        let message = prompt.map(|text| setup.secrets.scrub(Entry::Message { text }));
        store.open_turn(&session.id, setup.settings.clone(), may_ask, message)
    }
}

/// What a session runs under.
pub struct TurnOptions {
    pub listener: Arc<dyn Listener>,
    pub ticket: Arc<Ticket>,
    /// One that it shares with others, on top of its own limits.
    pub budget: Option<Arc<Budget>>,
    pub stop: Stop,
    /// A request for approval ends the turn, which nobody is there to answer, and a later one goes on.
    pub leaves_to_ask: bool,
    /// Keep the agent and its claims after a successful turn.
    pub stays: bool,
    /// The session whose subagent it is.
    pub parent: Option<Arc<Live>>,
}

pub struct Ended<T> {
    pub outcome: Result<T>,
    pub was_waiting_for_lock: bool,
}

impl Supervisor {
    pub fn terms(&self, listener: Arc<dyn Listener>) -> TurnOptions {
        self.terms_with(listener, self.slots.ticket(0).into())
    }

    pub fn terms_with(&self, listener: Arc<dyn Listener>, ticket: Arc<Ticket>) -> TurnOptions {
        TurnOptions {
            listener,
            ticket,
            budget: None,
            stop: self.stop.clone(),
            leaves_to_ask: false,
            stays: false,
            parent: None,
        }
    }

    /// Opens a turn, runs `work`, which must end soon after a stop, and closes the turn with its outcome.
    /// It fails only if the turn can't be opened.
    pub async fn run_turn<T, Work: Future<Output = Result<T>>>(
        self: &Arc<Self>,
        session: Session,
        setup: Setup,
        opening: Opening,
        terms: TurnOptions,
        work: impl FnOnce(Arc<Live>) -> Work,
    ) -> Result<Ended<T>> {
        let span = tracing::info_span!("turn", session = %session.id);
        let has_prompt = matches!(opening, Opening::Now { prompt: Some(_), .. });
        let open = move |store: &Store| Ok((opening.open(store, session, &setup)?, setup));
        let (session, setup) = self.write(open).await?;
        if has_prompt {
            terms.listener.opened(&self.store.records(&session.id, session.turn_start)?);
        }
        let live = Live::new(self, session, setup, terms);
        let run = async {
            tracing::info!(harness = %live.setup.driver(), "began");
            let mut outcome = match live.begin().await {
                Ok(()) => {
                    live.stop.within(live.setup.limits.max_time, work(Arc::clone(&live))).await
                }
                Err(error) => Err(error),
            };
            if let Err(error) = &mut outcome {
                live.setup.secrets.redact(&mut error.message);
            }
            let outcome = live.end(outcome.as_ref().err().cloned()).await.and(outcome);
            tracing::info!(error = outcome.as_ref().err().map(|it| headline(&it.message)), "ended");
            outcome
        };
        Ok(Ended {
            outcome: run.instrument(span).await,
            was_waiting_for_lock: live.was_waiting_for_lock(),
        })
    }
}

impl Live {
    async fn begin(self: &Arc<Self>) -> Result<()> {
        self.announce(SessionEvent::Queued, None);
        // A cancellation may have been asked for before this process was listening.
        if self.is_asked_to_cancel() {
            self.stop.because(cancelled());
        }
        self.await_slot().await?;
        self.enter(State::Running, None).await?;
        self.workspace.blocking(|it| it.gate().reached(Milestone::TurnBegan)).await??;
        self.set_terms(None).await
    }

    /// Its processes are gone by now, so its leases can go.
    async fn end(self: &Arc<Self>, error: Option<Error>) -> Result<()> {
        const RETRY: Duration = Duration::from_millis(100);
        self.workspace.threads.close();
        self.close_status().await?;
        // Ending the agent also ends the waits of its threads, but one may be just about to begin.
        let mut is_last = false;
        let stays = self.stays && error.is_none() && self.workspace.threads.is_empty();
        let milestone = if stays { Milestone::TurnEnded } else { Milestone::Ended };
        while !is_last {
            is_last = self.workspace.threads.is_empty();
            let live = Arc::clone(self);
            let _ =
                tokio::task::spawn_blocking(move || live.workspace.gate().reached(milestone)).await;
            let _ = tokio::time::timeout(RETRY, self.workspace.threads.wait()).await;
        }
        let supervisor = &self.supervisor;
        supervisor.bus.settle().await;
        supervisor
            .lives
            .retain(|_, live| live.strong_count() > 0 && !std::ptr::eq(live.as_ptr(), &**self));
        let records = self.update(|db, session| db.close_turn(session, error)).await?;
        records.iter().for_each(|record| self.publish(record));
        supervisor.bus.settle().await;
        Ok(())
    }

    /// Has a subagent answer `prompt`, and returns how that ended and what it did.
    pub async fn run_subagent(
        self: &Arc<Self>,
        title: Option<String>,
        is_read_only: bool,
        prompt: String,
    ) -> Result<(Result<()>, Summary)> {
        let mut setup = self.setup.clone();
        setup.limits = Limits::default();
        setup.policy.profile = if is_read_only { Profile::ReadOnly } else { setup.policy.profile };
        setup.settings = Settings {
            profile: Some(setup.policy.profile),
            mode: Some(setup.policy.mode),
            ..setup.settings
        };
        let mut child = self.session.subagent(setup.settings.clone(), os::now());
        child.title = title.as_deref().map(headline);
        let supervisor = &self.supervisor;
        let terms = TurnOptions {
            budget: Some(Arc::clone(&self.budget)),
            stop: self.stop.clone(),
            parent: Some(Arc::clone(self)),
            ..supervisor
                .terms_with(Arc::clone(&self.listener), supervisor.slots.ticket(u64::MAX).into())
        };
        let opening = Opening::Now { is_new: true, prompt: None, may_ask: self.may_ask() };
        let turn =
            supervisor.run_turn(child.clone(), setup, opening, terms, move |live| async move {
                live.say(&prompt).await?;
                live.respond().await
            });
        let ended = self.while_delegating(turn).await??;
        Ok((ended.outcome, supervisor.store.summary(&child, 0)?))
    }
}
