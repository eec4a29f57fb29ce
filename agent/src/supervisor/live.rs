//! A session while this process runs it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use mflow_harness::Environment;
use mflow_harness::intercept::Gate;
use mflow_platform::os;
use mflow_platform::sandbox::Isolation;
use mflow_protocol::{Agent, Code, Error, EventData, EventKind, Milestone, Result, limits};
use tokio::process::{ChildStderr, ChildStdout};
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;

use super::claims::Claims;
use super::status::Status;
use super::{Budget, Limits, Listener, Setup, Stop, Supervisor, Ticket, cancelled, drivers};
use crate::permissions::Profile;
use crate::runtime::provider::Delta;
use crate::sandbox::Kept;
use crate::session::{Entry, Record, Session, Settings, State, headline};

/// What a session runs under.
pub struct Terms {
    pub listener: Arc<dyn Listener>,
    pub ticket: Arc<Ticket>,
    /// One that it shares with others, on top of its own limits.
    pub budget: Option<Arc<Budget>>,
    pub stop: Stop,
    /// A request for approval ends the turn, which nobody is there to answer, and a later one goes on.
    pub leaves_to_ask: bool,
    /// Its agent, and what that has claimed, outlast a turn that ends well.
    pub stays: bool,
}

pub struct Live {
    pub supervisor: Arc<Supervisor>,
    /// As it was when the turn began.
    pub session: Session,
    pub setup: Setup,
    pub budget: Arc<Budget>,
    pub stop: Stop,
    pub(super) agent: Agent,
    pub(super) ticket: Arc<Ticket>,
    pub(super) status: Mutex<Status>,
    pub(super) claims: Arc<Claims>,
    pub(super) answered: Notify,
    /// What ends the top session's turn, if that leaves to ask.
    pub(super) leave: Option<Stop>,
    listener: Arc<dyn Listener>,
    home: Option<PathBuf>,
    scratch: OnceLock<tempfile::TempDir>,
    threads: TaskTracker,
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
    pub fn attend(self: &Arc<Self>, session: Session, setup: Setup, terms: Terms) -> Arc<Live> {
        let agent = own_agent(&session);
        let stop = terms.stop.child();
        let leave = terms.leaves_to_ask.then(|| stop.clone());
        self.attend_under(
            Claims::new(agent, &setup),
            leave,
            session,
            setup,
            Terms { stop, ..terms },
        )
    }

    fn attend_under(
        self: &Arc<Self>,
        claims: Arc<Claims>,
        leave: Option<Stop>,
        session: Session,
        setup: Setup,
        terms: Terms,
    ) -> Arc<Live> {
        let live = Arc::new(Live {
            supervisor: Arc::clone(self),
            budget: Budget::new(setup.limits, terms.budget),
            stop: terms.stop.child(),
            agent: own_agent(&session),
            ticket: terms.ticket,
            status: Mutex::default(),
            claims,
            leave,
            answered: Notify::new(),
            listener: terms.listener,
            home: setup.environment.home(),
            scratch: OnceLock::new(),
            threads: TaskTracker::new(),
            stays: terms.stays,
            session,
            setup,
        });
        self.lives.insert(live.agent.id.clone(), Arc::downgrade(&live));
        live
    }
}

fn own_agent(session: &Session) -> Agent {
    Agent { pid: Some(std::process::id()), hears_before: true, ..Agent::new(session.agent.clone()) }
}

impl Live {
    /// Runs `work`, which must end soon after a stop, and then closes the turn with its outcome.
    pub async fn conduct<T>(self: &Arc<Self>, work: impl Future<Output = Result<T>>) -> Result<T> {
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
            live.gate().reached(Milestone::TurnBegan).and_then(|()| live.take_charge(None))
        })
        .await?
    }

    /// Its processes are gone by now, so its leases can go.
    async fn end(self: &Arc<Self>, error: Option<Error>) -> Result<()> {
        const RETRY: Duration = Duration::from_millis(100);
        self.threads.close();
        self.close_status();
        // Ending the agent also ends the waits of its threads, but one may be just about to begin.
        let mut is_last = false;
        let stays = self.stays && error.is_none() && self.threads.is_empty();
        let milestone = if stays { Milestone::TurnEnded } else { Milestone::Ended };
        while !is_last {
            is_last = self.threads.is_empty();
            let live = Arc::clone(self);
            let _ = tokio::task::spawn_blocking(move || live.gate().reached(milestone)).await;
            let _ = tokio::time::timeout(RETRY, self.threads.wait()).await;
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
    pub async fn respond(self: &Arc<Self>) -> Result<()> {
        match self.setup.driver().harness() {
            Some(harness) => drivers::respond(harness, self).await,
            None => crate::runtime::respond(self).await,
        }
    }

    /// A whole turn of a session that a person or a script addresses.
    pub async fn converse(self: &Arc<Self>) -> Result<()> {
        self.respond().await?;
        if self.setup.driver().harness().is_none() {
            // The work is done, and the first line of the prompt serves as a title too.
            let _ = crate::runtime::entitle(self).await;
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
        Ok(self.supervisor.attend_under(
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

    pub fn check_not_stopped(&self) -> Result<()> {
        self.stop.cause().map_or(Ok(()), Err)
    }

    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            cause = self.stop.wait() => Err(cause),
            done = work => Ok(done),
        }
    }

    pub async fn await_slot(&self) -> Result<()> {
        self.unless_stopped(self.ticket.admitted()).await.map(drop)
    }

    /// After a stop the thread is left to itself, until the end of the turn waits for it.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T> {
        self.check_not_stopped()?;
        let live = Arc::clone(self);
        let joined = self.unless_stopped(self.threads.spawn_blocking(move || work(&live))).await?;
        joined.map_err(|panic| Error::new(Code::Internal, panic.to_string()))
    }

    pub fn gate(&self) -> Gate<'_> {
        Gate {
            agent: &self.agent,
            cwd: &self.setup.folder,
            project: Some(&self.setup.worktree.top),
            home: self.home.as_deref(),
            launcher: &self.supervisor.launcher,
            wait: limits::PARKING,
        }
    }

    /// A keeper that is on record before it has its order, so that it is found if this process dies.
    pub fn spawn(
        &self,
        folder: &Path,
        environment: &Environment,
    ) -> Result<(Kept, ChildStdout, ChildStderr)> {
        let spawned = Kept::spawn(self.supervisor.program(), folder, environment)?;
        self.supervisor.store.update(&self.session.id, |_, session| {
            if let Some(turn) = &mut session.turn {
                turn.keepers.retain(|keeper| os::is_running(*keeper));
                turn.keepers.extend(spawned.0.pid().and_then(os::process).map(|info| info.process));
            }
            Ok(())
        })?;
        Ok(spawned)
    }

    pub fn isolation(&self) -> Isolation {
        Isolation::here(&self.supervisor.program())
    }

    /// The temporary folder of this turn's commands.
    pub fn scratch(&self) -> std::io::Result<PathBuf> {
        if self.scratch.get().is_none() {
            let parent = self.setup.environment.folder("TMPDIR").unwrap_or_else(|| "/tmp".into());
            let _ = self.scratch.set(tempfile::Builder::new().prefix("mflow-").tempdir_in(parent)?);
        }
        Ok(self.scratch.wait().path().to_owned())
    }
}
