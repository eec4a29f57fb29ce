//! The coordinator's process: a thin loop around the engine.

mod connection;
mod link;
mod workers;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use file_rotate::compression::Compression;
use file_rotate::suffix::AppendCount;
use file_rotate::{ContentLimit, FileRotate};
use mflow_client::holder;
use mflow_client::worktree::{COORDINATOR, COORDINATOR_LOCK, COORDINATOR_LOG, StateDir, Worktree};
use mflow_platform::files::{Stamp, changed_at, failed, inode};
use mflow_platform::os::{self, Process, Signal};
use mflow_platform::socket::{AsyncStream, Listener};
use mflow_protocol::{Code, Error, Reply, Request, Result, Root, Timestamp, limits};
use mflow_relay::frames::ToRelay;
use tokio::sync::{Notify, mpsc};

use crate::config::Config;
use crate::engine::{Client, Engine, Settings};
use crate::machine::{Clock, Machine, QUIET, Shared};
use crate::room::{Health, Member, Membership, Outgoing};
use crate::store::Store;
use connection::Outbox;
use link::LinkInput;
use workers::{Finished, Workers};

const STORE: &str = "store.sqlite";

pub struct Options {
    pub worktree: Worktree,
    /// This program's file. When it is replaced, the coordinator makes way for the new one.
    pub program: PathBuf,
    /// Where the socket goes if the state folder's path is too long for it.
    pub temp: PathBuf,
    pub log_level: tracing::Level,
}

enum Input {
    Joined(Client, Outbox),
    Request(Client, Box<Request>),
    Malformed(Client, Error),
    Left(Client),
    Exited(Process),
    Finished(Box<Finished>),
    Link(Box<LinkInput>),
    /// A newer mflow has called.
    Superseded,
}

/// Serves until it is stopped, idle or superseded. `ready` is called once clients can connect.
pub fn run(options: &Options, ready: impl FnOnce()) -> Result<()> {
    holder::COORDINATOR.serve_alone(&options.worktree.state, ready, |ready| serve(options, ready))
}

fn serve(options: &Options, ready: impl FnOnce()) -> Result<()> {
    let state = &options.worktree.state;
    if !state.is_active() {
        return Err(mflow_client::worktree::inactive(&options.worktree));
    }
    start_logging(&state.file(COORDINATOR_LOG), options.log_level);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime
        .map_err(|error| Error::unavailable(format!("can't start the coordinator: {error}")))?;
    let served = runtime.block_on(async {
        let daemon = match Daemon::start(options) {
            Err(error) if error.code == Code::Corrupt => {
                set_store_aside(state, &error).and_then(|()| Daemon::start(options))
            }
            started => started,
        }?;
        let socket = Listener::bind(COORDINATOR, state.path(), &options.temp)?;
        ready();
        tracing::info!(pid = std::process::id(), "serving");
        daemon.serve(socket).await
    });
    // The store is closed only once the workers have let go of it, but one may be hashing a large file.
    runtime.shutdown_timeout(Duration::from_secs(1));
    match &served {
        Err(error) if error.code == Code::Corrupt => set_store_aside(state, error)?,
        Err(error) => tracing::error!(%error, "stopping"),
        Ok(()) => {}
    }
    served
}

/// For the whole process. One earlier file is kept.
pub fn start_logging(path: &Path, level: tracing::Level) {
    let file = FileRotate::new(
        path,
        AppendCount::new(1),
        ContentLimit::BytesSurpassed(limits::LOG_BYTES),
        Compression::None,
        None,
    );
    let subscriber = tracing_subscriber::fmt()
        .with_writer(Mutex::new(file))
        .with_max_level(level)
        .log_internal_errors(false);
    if subscriber.try_init().is_ok() {
        std::panic::set_hook(Box::new(|panic| tracing::error!(%panic, "a defect in mflow")));
    }
}

fn set_store_aside(state: &StateDir, why: &Error) -> Result<()> {
    let aside = format!("store-{}.corrupt", os::now().0);
    tracing::error!(%why, aside, "setting the store aside");
    // The log of a database is found by its name, so it goes first and keeps its suffix.
    for suffix in ["-wal", ""] {
        let path = state.file(&format!("{STORE}{suffix}"));
        if path.exists() {
            std::fs::rename(&path, state.file(&format!("{aside}{suffix}")))
                .map_err(|error| failed(Code::Storage, "set aside", &path, &error))?;
        }
    }
    Ok(())
}

struct Daemon<'a> {
    options: &'a Options,
    /// Before the engine, whose connection to the store should be the last to close.
    workers: Workers,
    engine: Engine,
    clock: Clock,
    /// The latest time at which the engine should next be handed the time.
    expected_by: Timestamp,
    clients: HashMap<u64, Outbox>,
    next_client: u64,
    inputs: mpsc::Receiver<Input>,
    sender: mpsc::Sender<Input>,
    news: Arc<Notify>,
    /// The way to the relay, while there is a connection.
    relay: Option<mpsc::Sender<ToRelay>>,
    surroundings: Surroundings,
    is_stopping: bool,
}

/// The program's file and the lock's inode. If either changes, this coordinator is the wrong one.
type Surroundings = (Option<Stamp>, Option<u64>);

fn surroundings(options: &Options) -> Surroundings {
    (Stamp::of(&options.program), inode(&options.worktree.state.file(COORDINATOR_LOCK)))
}

fn was_set_aside_lately(store: &Path) -> bool {
    store.metadata().is_ok_and(|it| os::now().since(changed_at(&it)) < limits::AGENT_SILENCE)
}

impl<'a> Daemon<'a> {
    fn start(options: &'a Options) -> Result<Self> {
        const QUEUED_INPUTS: usize = 1024;
        let Worktree { state, top, .. } = &options.worktree;
        let (sender, inputs) = mpsc::channel(QUEUED_INPUTS);
        let (news, exits) = (Arc::new(Notify::new()), sender.clone());
        let config = Config::load(top)
            .inspect_err(|error| tracing::warn!(%error, "using the default settings"));
        let settings = Settings {
            main: Root::new(options.worktree.main()),
            retention: config.unwrap_or_default().retention(),
            seed: rand::random(),
            has_forgotten: state.set_aside_stores().iter().any(|store| was_set_aside_lately(store)),
        };
        let store = Store::open(&state.file(STORE))?;
        let clock = Clock::start();
        let shared = Shared::new(clock.clone(), Arc::clone(&news));
        let mut workers = Workers::new(state.file(STORE), shared.clone(), sender.clone());
        let machine = Machine::new(&state.file("watch"), shared, move |process| {
            drop(exits.blocking_send(Input::Exited(process)))
        });

        let mut engine = Engine::resume(store, Box::new(machine), settings, clock.now())?;
        if let Some(membership) = Membership::load(state)? {
            engine.join_room(Member::new(
                membership.identity(state),
                membership.keys.clone(),
                rand::random(),
            ))?;
            membership.sync.iter().for_each(|branch| engine.sync_branch(branch.clone()));
            tokio::spawn(link::run(
                membership.accesses()?,
                membership.starts_relay.then(|| options.program.clone()),
                sender.clone(),
            ));
        }
        engine.commit()?;
        workers.start(engine.take_jobs())?;
        let surroundings = surroundings(options);
        Ok(Self {
            options,
            workers,
            engine,
            expected_by: clock.now(),
            clock,
            clients: HashMap::new(),
            next_client: 0,
            inputs,
            sender,
            news,
            relay: None,
            surroundings,
            is_stopping: false,
        })
    }

    async fn serve(mut self, socket: Listener) -> Result<()> {
        let served = self.serve_until_stopped(socket).await;
        self.leave_room().await;
        // After a crash or a corrupt store, clients try again with the next coordinator. A store
        // that can't be written would only fail them again, so they are told.
        if let Err(error) = &served
            && error.code == Code::Storage
        {
            self.clients.values().for_each(|outbox| outbox.send(&Reply::Failed(error.clone())));
        }
        served
    }

    async fn serve_until_stopped(&mut self, socket: Listener) -> Result<()> {
        const BATCH: usize = 256;
        /// How long a change that nobody waits to hear of may wait for a commit to share.
        const UNHEARD: Duration = Duration::from_millis(5);
        let mut terminate = os::Signals::catch(&[Signal::TERM])?;
        let mut check_socket = os::Signals::catch(&[holder::CHECK_SOCKET])?;
        holder::COORDINATOR.record(&self.options.worktree.state)?;
        let mut timer = std::pin::pin!(tokio::time::sleep(limits::IDLE_EXIT));
        let (mut work_at, mut last_input): (Option<Instant>, _) = (None, Instant::now());
        let mut batch = Vec::new();
        loop {
            let mut commit_at = None;
            tokio::select! {
                biased;
                () = terminate.next() => self.stop("it was sent SIGTERM"),
                () = check_socket.next() => if socket.is_gone() {
                    self.stop("its socket is gone");
                },
                () = &mut timer => {
                    if work_at.is_some_and(|due| due <= Instant::now()) {
                        work_at = self.work()?.then(Instant::now);
                    }
                    let now = self.now();
                    self.engine.handle_timeout(now)?;
                    if last_input.elapsed() >= limits::IDLE_EXIT {
                        last_input = Instant::now();
                        if self.clients.is_empty() && self.engine.is_idle() {
                            self.stop("it is idle");
                        }
                    }
                    timer.as_mut().reset((last_input + limits::IDLE_EXIT).into());
                }
                () = self.news.notified() => {
                    work_at.get_or_insert_with(|| Instant::now() + QUIET);
                }
                accepted = socket.accept() => match accepted {
                    Ok(stream) => self.accept(stream),
                    Err(error) => {
                        tracing::warn!(%error, "can't accept a client");
                        tokio::time::sleep(QUIET).await;
                    }
                },
                _ = self.inputs.recv_many(&mut batch, BATCH) => {
                    last_input = Instant::now();
                    batch.drain(..).try_for_each(|input| self.take(input))?;
                    commit_at = (!self.engine.is_awaited()).then(|| last_input + UNHEARD);
                }
            }
            self.send_to_relay();
            if self.is_stopping {
                // Whoever hears of the stop must not reach this coordinator, and take it for the next.
                drop(socket);
                return self.commit();
            } else if commit_at.is_none() {
                self.commit()?;
            }
            if self.engine.can_work_now() {
                work_at = Some(Instant::now());
            } else if self.engine.has_work() {
                work_at.get_or_insert_with(|| Instant::now() + QUIET);
            }
            // A timer that comes early costs less than moving it on with every request.
            let (now, deadline) = (self.now(), self.engine.next_deadline());
            self.expected_by = deadline.map_or(Timestamp(u64::MAX), |deadline| deadline.max(now));
            let deadline = deadline
                .map(|deadline| Instant::now() + deadline.since(now).min(limits::IDLE_EXIT));
            if let Some(next) = deadline
                .into_iter()
                .chain(work_at)
                .chain(commit_at)
                .min()
                .filter(|next| *next + Duration::from_millis(1) < timer.deadline().into_std())
            {
                timer.as_mut().reset(next.into());
            }
        }
    }

    /// One slice of the work that no request waits for. Says whether more can be done at once.
    fn work(&mut self) -> Result<bool> {
        self.check_surroundings();
        let now = self.now();
        let has_more = !self.is_stopping && self.engine.work(now)?;
        if !self.engine.has_work() {
            self.workers.rest();
        }
        Ok(has_more)
    }

    /// The time, for the engine, which also hears if a slow disk or a paused machine has held it up.
    fn now(&mut self) -> Timestamp {
        const STALL: Duration = Duration::from_secs(1);
        let now = self.clock.now();
        let delay = now.since(std::mem::replace(&mut self.expected_by, now));
        if delay > STALL {
            tracing::warn!(?delay, "the coordinator was held up");
            self.engine.make_up_for_stall(now);
        }
        now
    }

    /// Everything that came in together shares one commit.
    fn commit(&mut self) -> Result<()> {
        for (client, reply) in self.engine.commit()? {
            self.clients.get(&client.id).into_iter().for_each(|outbox| outbox.send(&reply));
        }
        if self.is_stopping { Ok(()) } else { self.workers.start(self.engine.take_jobs()) }
    }

    fn send_to_relay(&mut self) {
        while let Some(outgoing) = self.engine.member().and_then(Member::poll_outgoing) {
            match outgoing {
                Outgoing::Frame(frame) => {
                    drop(self.relay.take_if(|relay| relay.try_send(frame).is_err()))
                }
                Outgoing::Hangup => self.relay = None,
            }
        }
    }

    async fn leave_room(&mut self) {
        const FAREWELL: Duration = Duration::from_millis(200);
        let now = self.clock.now();
        self.engine.member().into_iter().for_each(|member| member.leave(now));
        self.send_to_relay();
        if self.relay.take().is_some() {
            let is_sent = |input: &Input| matches!(input, Input::Link(link) if matches!(**link, LinkInput::Down(..)));
            let _ = tokio::time::timeout(FAREWELL, async {
                while self.inputs.recv().await.is_some_and(|input| !is_sent(&input)) {}
            })
            .await;
        }
    }

    fn take_from_link(&mut self, now: Timestamp, input: LinkInput) -> Result<()> {
        // What was meant for the last connection must not go out on the next.
        if !matches!(input, LinkInput::Frame(_)) {
            self.send_to_relay();
        }
        self.engine.with_member(now, |member| match input {
            LinkInput::Joined(joined, relay) => {
                self.relay = Some(relay);
                member.joined(now, joined);
            }
            LinkInput::Frame(frame) => member.receive(now, frame),
            LinkInput::Down(error, resume_at) => {
                // A member that hung up knows better why.
                if self.relay.take().is_some() || !matches!(member.health(now), Health::Down(known) if known.code == Code::Upgrade) {
                    member.disconnected(error);
                }
                let _ = resume_at.send(member.replica.cursor);
            }
        })
    }

    fn stop(&mut self, why: &str) {
        tracing::info!(why, "stopping");
        self.is_stopping = true;
    }

    fn check_surroundings(&mut self) {
        if surroundings(self.options) != self.surroundings {
            self.stop("its program was replaced, or its repository moved");
        }
    }

    fn accept(&mut self, stream: AsyncStream) {
        self.check_surroundings();
        self.next_client += 1;
        let room = limits::CONNECTIONS.check(self.clients.len() + 1);
        tokio::spawn(connection::serve(stream, self.next_client, room, self.sender.clone()));
    }

    fn take(&mut self, input: Input) -> Result<()> {
        let now = self.now();
        match input {
            Input::Joined(client, outbox) => drop(self.clients.insert(client.id, outbox)),
            Input::Request(client, request) => {
                let _span =
                    tracing::info_span!("request", client = client.id, pid = client.pid).entered();
                tracing::debug!("received");
                if *request == Request::Stop {
                    self.stop("it was asked to");
                }
                self.engine.handle(now, client, *request)?;
            }
            Input::Malformed(client, error) => {
                tracing::warn!(client = client.id, %error, "closing its connection");
                self.clients
                    .get(&client.id)
                    .into_iter()
                    .for_each(|outbox| outbox.send(&Reply::Failed(error.clone())));
            }
            Input::Left(client) => {
                self.clients.remove(&client.id);
                self.engine.disconnected(now, client)?;
            }
            Input::Exited(process) => self.engine.process_exited(now, process)?,
            Input::Finished(job) => self.engine.finish_job(now, self.workers.finish(*job)?)?,
            Input::Link(input) => self.take_from_link(now, *input)?,
            Input::Superseded => self.stop("a newer mflow called"),
        }
        Ok(())
    }
}
