//! A session while this process runs it.

use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;
use mflow_agent::Stop;
use mflow_agent::budget::Budget;
use mflow_agent::provider::Delta;
use mflow_agent::workspace::Workspace;
use mflow_protocol::text::headline;
use mflow_protocol::{Agent, Result, SessionEvent, limits};
use tokio::sync::Notify;

use super::claims::Claims;
use super::status::Status;
use super::{Listener, Setup, Supervisor, Ticket, TurnOptions, drivers};
use crate::session::{Db, Entry, Record, Session};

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
    pub(super) logging_status: Mutex<()>,
    pub(super) claims: Arc<Claims>,
    pub(super) answered: Notify,
    /// What ends the top session's turn, if that leaves to ask.
    pub(super) leave: Option<Stop>,
    pub(super) listener: Arc<dyn Listener>,
    pub(super) stays: bool,
}

impl Live {
    /// For a session whose turn is open, with this process as its runner.
    pub(super) fn new(
        supervisor: &Arc<Supervisor>,
        session: Session,
        setup: Setup,
        terms: TurnOptions,
    ) -> Arc<Self> {
        let agent = Agent {
            pid: Some(std::process::id()),
            hears_before: true,
            ..Agent::new(session.agent.clone())
        };
        let stop = terms.stop.child();
        let (claims, leave) = match &terms.parent {
            Some(parent) => (Arc::clone(&parent.claims), parent.leave.clone()),
            None => (Claims::new(agent.clone(), &setup), terms.leaves_to_ask.then(|| stop.clone())),
        };
        let workspace = Workspace {
            agent,
            worktree: setup.worktree.clone(),
            folder: setup.folder.clone(),
            home: setup.environment.home(),
            environment: Arc::clone(&setup.environment),
            secrets: setup.secrets.clone(),
            also_writable: setup.config.permissions.writable.clone(),
            launcher: supervisor.launcher.clone(),
            stop: stop.clone(),
            threads: Default::default(),
            scratch: Default::default(),
        };
        let live = Arc::new(Self {
            supervisor: Arc::clone(supervisor),
            budget: Budget::new(setup.limits, terms.budget),
            stop,
            workspace: workspace.into(),
            ticket: terms.ticket,
            status: Mutex::default(),
            logging_status: Mutex::default(),
            claims,
            leave,
            answered: Notify::new(),
            listener: terms.listener,
            stays: terms.stays,
            session,
            setup,
        });
        supervisor.lives.insert(live.session.agent.clone(), Arc::downgrade(&live));
        live
    }

    /// Has the session's driver answer its latest message.
    pub fn respond(self: &Arc<Self>) -> BoxFuture<'_, Result<()>> {
        match self.setup.driver().harness() {
            Some(harness) => Box::pin(drivers::respond(harness, self)),
            None => Box::pin(self.respond_builtin()),
        }
    }

    /// A whole turn of a session that a person or a script addresses.
    pub async fn converse(self: Arc<Self>) -> Result<()> {
        self.respond().await?;
        if self.setup.driver().harness().is_none() {
            // The work is done, and the first line of the prompt serves as a title too.
            let _ = self.give_title().await;
        }
        Ok(())
    }

    pub(super) fn may_ask(&self) -> bool {
        self.session.turn.as_ref().is_some_and(|turn| turn.may_ask)
    }

    pub async fn say(self: &Arc<Self>, text: &str) -> Result<()> {
        limits::PROMPT_BYTES.check(text.len())?;
        self.log(Entry::Message { text: text.to_owned() }).await
    }

    pub async fn notice(self: &Arc<Self>, text: impl Into<String>) -> Result<()> {
        self.log(Entry::Notice { text: text.into() }).await
    }

    pub async fn log(self: &Arc<Self>, entry: Entry) -> Result<()> {
        let live = Arc::clone(self);
        self.supervisor.write(move |_| live.log_now(entry)).await
    }

    /// For a thread that may wait for the store.
    pub(super) fn log_now(&self, entry: Entry) -> Result<()> {
        let entry = self.setup.secrets.scrub(entry);
        let record =
            self.supervisor.store.update(&self.session.id, |db, it| db.append(it, entry))?;
        self.publish(&record);
        Ok(())
    }

    /// Changes the session as it is stored.
    pub(super) async fn update<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Db<'_>, &mut Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let id = self.session.id.clone();
        self.supervisor.write(move |store| store.update(&id, change)).await
    }

    pub(super) fn publish(&self, record: &Record) {
        self.listener.record(&self.session, record);
        match &record.entry {
            Entry::State { state, detail, error } => {
                self.announce(
                    state.event(),
                    detail.clone().or_else(|| Some(error.as_ref()?.message.clone())),
                );
            }
            _ => self.announce(SessionEvent::Progress, None),
        }
    }

    pub(super) fn announce(&self, kind: SessionEvent, reason: Option<String>) {
        self.supervisor.bus.post(self.session.happening(kind, reason.as_deref().map(headline)));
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
