//! The life of a turn: its slot, budget, approvals and waits, whichever agent or harness does the work.

mod builtin;
mod bus;
mod checks;
mod claims;
pub mod control;
mod drivers;
mod live;
mod permit;
mod setup;
mod slots;
mod status;
mod task_tool;
mod turn;
mod writer;

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use dashmap::DashMap;
use mflow_agent::provider::{Delta, Provider, Wire};
use mflow_agent::tools::Registry;
use mflow_agent::{Stop, cancelled};
use mflow_client::worktree::Worktree;
use mflow_client::{AsyncClient, Client, Launcher};
use mflow_platform::os::{self, Signal};
use mflow_protocol::{AgentEvent, AgentId, Code, Error, Event, Happening, Result, SessionEvent};

use crate::session::{Record, Session, Store};
use bus::Bus;
pub use bus::Follower;
pub use checks::Setback;
pub use live::Live;
pub use setup::Setup;
pub use slots::{Slots, Ticket};
pub use task_tool::Delegate;
pub use turn::{Ended, Opening, TurnOptions};
use writer::StoreWriter;

/// What a front end is shown while a session runs. It may be called from any thread.
pub trait Listener: Send + Sync {
    /// The records with which a turn was opened, if a prompt is among them.
    fn opened(&self, _records: &[Record]) {}
    fn record(&self, _session: &Session, _record: &Record) {}
    fn delta(&self, _session: &Session, _delta: Delta<'_>) {}
}

impl Listener for () {}

pub struct Supervisor {
    pub store: Arc<Store>,
    pub worktree: Worktree,
    pub slots: Slots,
    /// Stops every session of this process.
    pub stop: Stop,
    provider: Arc<dyn Provider>,
    tools_of: fn(&Arc<Live>) -> Registry,
    pub(crate) loops_changed: tokio::sync::Notify,
    launcher: Launcher,
    bus: Bus,
    writer: StoreWriter,
    /// By their own agent, and by those of the harnesses that they run.
    lives: DashMap<AgentId, Weak<Live>>,
}

impl Supervisor {
    pub(crate) fn new(
        worktree: Worktree,
        launcher: Launcher,
        slots: usize,
        tools_of: fn(&Arc<Live>) -> Registry,
    ) -> Result<Arc<Self>> {
        let client = || Client::new(worktree.clone(), launcher.clone());
        let (poster, follower) = (client(), Follower::new(client())?);
        let store = Store::open(&worktree.state)?.into();
        os::allow_many_files();
        Ok(Arc::new_cyclic(|own: &Weak<Self>| {
            let own = own.clone();
            let bus = Bus::start(poster, follower, move |heard| match (own.upgrade(), heard) {
                (Some(own), Ok(event)) => own.hear(event),
                (Some(own), Err(error)) => own.stop.because(error.clone()),
                (None, _) => {}
            });
            let (slots, provider) = (Slots::new(slots), Arc::new(Wire::default()));
            Self {
                store,
                worktree,
                slots,
                stop: Stop::default(),
                provider,
                tools_of,
                loops_changed: Default::default(),
                launcher,
                bus,
                writer: StoreWriter::start(),
                lives: DashMap::new(),
            }
        }))
    }

    pub fn client(&self) -> Client {
        Client::new(self.worktree.clone(), self.launcher.clone())
    }

    pub fn async_client(&self) -> AsyncClient {
        AsyncClient::new(self.worktree.clone(), self.launcher.clone())
    }

    /// For every write to the store from a task.
    pub async fn write<T: Send + 'static>(
        &self,
        write: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = Arc::clone(&self.store);
        self.writer.run(move || write(&store)).await
    }

    pub fn program(&self) -> PathBuf {
        (self.launcher.program)()
    }

    pub fn post(&self, what: Happening) {
        self.bus.post(what);
    }

    /// Waits until what was posted is in the history, and the sessions have heard all of that.
    pub async fn settle(&self) {
        self.bus.settle().await;
    }

    fn live_of(&self, agent: &AgentId) -> Option<Arc<Live>> {
        agent.with_parents().find_map(|id| self.lives.get(&id)?.upgrade())
    }

    fn hear(&self, event: &Event) {
        let may_concern_a_loop = match &event.what {
            // An agent that ends may be the run of a daemon that has died.
            Happening::Agent(AgentEvent::Ended, facts) => facts.agent.harness() == Some("mflow"),
            Happening::Session(SessionEvent::Answered, _) | Happening::Loop(..) => true,
            _ => false,
        };
        if may_concern_a_loop {
            self.loops_changed.notify_waiters();
        }
        let Some(agent) = event.what.agent() else { return };
        if let Happening::Agent(AgentEvent::Started, facts) = &event.what
            && let [starter] = &facts.others[..]
            && let Some(live) = self.live_of(starter)
        {
            self.lives.insert(agent.clone(), Arc::downgrade(&live));
        }
        if let Some(live) = self.live_of(agent) {
            live.hear(event);
        }
    }

    /// Runs `work` to its end. A signal stops every session, which `work` then sees.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        block_on(async {
            let mut signals = os::Signals::catch(&[Signal::INT, Signal::TERM, Signal::HUP])?;
            let mut work = std::pin::pin!(work);
            tokio::select! {
                done = &mut work => return Ok(done),
                () = signals.next() => {}
            }
            self.stop.because(cancelled());
            Ok(work.await)
        })?
    }
}

/// Blocking work that no stop may leave half done.
pub async fn to_the_end<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|panic| Error::new(Code::Internal, panic.to_string()))?
}

/// Sessions mostly wait, so one thread runs them all. Each tool's wait for a lease takes a blocking one.
pub fn runtime() -> Result<tokio::runtime::Runtime> {
    const BLOCKING_THREADS: usize = 4096;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(BLOCKING_THREADS)
        .build();
    runtime.map_err(|error| Error::unavailable(format!("can't start a runtime: {error}")))
}

pub fn block_on<T>(work: impl Future<Output = T>) -> Result<T> {
    let runtime = runtime()?;
    let done = runtime.block_on(work);
    runtime.shutdown_background();
    Ok(done)
}
