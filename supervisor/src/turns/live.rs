//! A session while this process runs it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use mflow_agent::budget::{Budget, Limits};
use mflow_agent::permissions::Profile;
use mflow_agent::provider::Delta;
use mflow_agent::workspace::Workspace;
use mflow_agent::{Stop, cancelled};
use mflow_platform::os;
use mflow_protocol::text::headline;
use mflow_protocol::{Agent, Error, EventData, EventKind, Milestone, Result, limits};
use tokio::sync::Notify;

use super::claims::Claims;
use super::status::Status;
use super::{Listener, Setup, Supervisor, Ticket, drivers};
use crate::session::{Entry, Record, Session, Settings, State};

/// What a session runs under.
pub struct Terms {
    pub listener: Arc<dyn Listener>,
    pub ticket: Arc<Ticket>,
    /// One that it shares with others, on top of its own limits.
    pub budget: Option<Arc<Budget>>,
    pub stop: Stop,
    /// A request for approval ends the turn, which nobody is there to answer, and a later one goes on.
    pub leaves_to_ask: bool,
    /// Keep the agent and its claims after a successful turn.
    pub stays: bool,
}

pub struct Live {
    pub supervisor: Arc<Supervisor>,
    /// As it was when the turn began.
    pub session: Session,
    pub setup: Setup,
    pub budget: Arc<Budget>,
    pub stop: Stop,
    pub workspace: Arc<Workspace>,
    pub(super) ticket: Arc<Ticket>,
    pub(super) status: Mutex<Status>,
    pub(super) claims: Arc<Claims>,
    pub(super) answered: Notify,
    /// What ends the top session's turn, if that leaves to ask.
    pub(super) leave: Option<Stop>,
    listener: Arc<dyn Listener>,
    stays: bool,
}

impl Supervisor {
    pub fn terms(&self, listener: Arc<dyn Listener>) -> Terms {
        Terms {
            listener,
            ticket: self.slots.ticket(0).into(),
            budget: None,
            stop: self.stop.clone(),
            leaves_to_ask: false,
            stays: false,
        }
    }

    /// Takes up a session whose turn is open, with this process as its runner.
    pub fn take_session(
        self: &Arc<Self>,
        session: Session,
        setup: Setup,
        terms: Terms,
    ) -> Arc<Live> {
        let agent = own_agent(&session);
        let stop = terms.stop.child();
        let leave = terms.leaves_to_ask.then(|| stop.clone());
        self.take_session_under(
            Claims::new(agent, &setup),
            leave,
            session,
            setup,
            Terms { stop, ..terms },
        )
    }

    fn take_session_under(
        self: &Arc<Self>,
        claims: Arc<Claims>,
        leave: Option<Stop>,
        session: Session,
        setup: Setup,
        terms: Terms,
    ) -> Arc<Live> {
        let stop = terms.stop.child();
        let workspace = Workspace {
            agent: own_agent(&session),
            worktree: setup.worktree.clone(),
            folder: setup.folder.clone(),
            home: setup.environment.home(),
            environment: Arc::clone(&setup.environment),
            secrets: setup.secrets.clone(),
            also_writable: setup.config.permissions.writable.clone(),
            launcher: self.launcher.clone(),
            stop: stop.clone(),
            threads: Default::default(),
            scratch: Default::default(),
        };
        let live = Arc::new(Live {
            supervisor: Arc::clone(self),
            budget: Budget::new(setup.limits, terms.budget),
            stop,
            workspace: workspace.into(),
            ticket: terms.ticket,
            status: Mutex::default(),
            claims,
            leave,
            answered: Notify::new(),
            listener: terms.listener,
            stays: terms.stays,
            session,
            setup,
        });
        self.lives.insert(live.session.agent.clone(), Arc::downgrade(&live));
        live
    }
}

fn own_agent(session: &Session) -> Agent {
    Agent { pid: Some(std::process::id()), hears_before: true, ..Agent::new(session.agent.clone()) }
}

impl Live {
    /// Runs `work`, which must end soon after a stop, and then closes the turn with its outcome.
    pub async fn run_turn<T>(self: &Arc<Self>, work: impl Future<Output = Result<T>>) -> Result<T> {
        let timed = async {
            self.begin().await?;
            self.stop.within(self.setup.limits.max_time, work).await
        };
        let done = timed.await.map_err(|mut error| {
            self.setup.secrets.redact(&mut error.message);
            error
        });
        self.end(done.as_ref().err().cloned()).await.and(done)
    }

    async fn begin(self: &Arc<Self>) -> Result<()> {
        self.announce(EventKind::SessionQueued, None);
        // A cancellation may have been asked for before this process was listening.
        if self.is_asked_to_cancel() {
            self.stop.because(cancelled());
        }
        self.await_slot().await?;
        self.enter(State::Running, None)?;
        self.blocking(|live| {
            live.workspace
                .gate()
                .reached(Milestone::TurnBegan)
                .and_then(|()| live.take_charge(None))
        })
        .await?
    }

    /// Its processes are gone by now, so its leases can go.
    async fn end(self: &Arc<Self>, error: Option<Error>) -> Result<()> {
        const RETRY: Duration = Duration::from_millis(100);
        self.workspace.threads.close();
        self.close_status();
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
        let records = supervisor
            .store
            .update(&self.session.id, |db, session| db.close_turn(session, error))?;
        records.iter().for_each(|record| self.publish(record));
        supervisor.bus.settle().await;
        Ok(())
    }

    /// Has the session's driver answer its latest message.
    pub fn respond(self: &Arc<Self>) -> BoxFuture<'_, Result<()>> {
        match self.setup.driver().harness() {
            Some(harness) => Box::pin(drivers::respond(harness, self)),
            None => Box::pin(self.respond_builtin()),
        }
    }

    /// A whole turn of a session that a person or a script addresses.
    pub async fn converse(self: &Arc<Self>) -> Result<()> {
        self.respond().await?;
        if self.setup.driver().harness().is_none() {
            // The work is done, and the first line of the prompt serves as a title too.
            let _ = self.give_title().await;
        }
        Ok(())
    }

    pub fn subagent(&self, title: Option<String>, is_read_only: bool) -> Result<Arc<Self>> {
        let mut setup = self.setup.clone();
        setup.limits = Limits::default();
        setup.policy.profile = if is_read_only { Profile::ReadOnly } else { setup.policy.profile };
        let settings = Settings {
            profile: Some(setup.policy.profile),
            mode: Some(setup.policy.mode),
            ..setup.settings.clone()
        };
        let (store, mut child) =
            (&self.supervisor.store, self.session.subagent(settings.clone(), os::now()));
        child.title = title.as_deref().map(headline);
        store.create(&child)?;
        let terms = Terms {
            listener: Arc::clone(&self.listener),
            ticket: self.supervisor.slots.ticket(u64::MAX).into(),
            budget: Some(Arc::clone(&self.budget)),
            stop: self.stop.clone(),
            leaves_to_ask: false,
            stays: false,
        };
        let child = store.open_turn(&child.id, settings, self.may_ask())?;
        Ok(self.supervisor.take_session_under(
            Arc::clone(&self.claims),
            self.leave.clone(),
            child,
            setup,
            terms,
        ))
    }

    pub(super) fn may_ask(&self) -> bool {
        self.session.turn.as_ref().is_some_and(|turn| turn.may_ask)
    }

    pub fn say(&self, text: &str) -> Result<()> {
        limits::PROMPT_BYTES.check(text.len())?;
        self.log(Entry::Message { text: text.to_owned() })
    }

    pub fn notice(&self, text: impl Into<String>) -> Result<()> {
        self.log(Entry::Notice { text: text.into() })
    }

    pub fn log(&self, entry: Entry) -> Result<()> {
        let entry = self.setup.secrets.scrub(entry);
        let record = self
            .supervisor
            .store
            .update(&self.session.id, |db, session| db.append(session, entry))?;
        self.publish(&record);
        Ok(())
    }

    fn publish(&self, record: &Record) {
        self.listener.record(&self.session, record);
        match &record.entry {
            Entry::State { state, detail, error } => {
                self.announce(
                    state.event(),
                    detail.clone().or_else(|| Some(error.as_ref()?.message.clone())),
                );
            }
            _ => self.announce(EventKind::SessionProgress, None),
        }
    }

    fn announce(&self, kind: EventKind, reason: Option<String>) {
        self.supervisor.bus.post(
            kind,
            EventData { reason: reason.as_deref().map(headline), ..self.session.event_data() },
        );
    }

    pub fn show(&self, delta: Delta<'_>) {
        if !matches!(delta, Delta::Text("") | Delta::Reasoning("")) {
            self.listener.delta(&self.session, delta);
        }
    }

    pub async fn await_slot(&self) -> Result<()> {
        self.stop.unless_stopped(self.ticket.admitted()).await.map(drop)
    }

    /// See [`Workspace::blocking`].
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T> {
        let live = Arc::clone(self);
        self.workspace.blocking(move |_| work(&live)).await
    }
}
