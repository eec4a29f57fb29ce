//! `mflow supervisor`: runs the turns and loops that are handed to it, and leaves when it has none.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use mflow_client::holder::{CHECK_SOCKET, Holder};
use mflow_client::worktree::{StateDir, Worktree};
use mflow_client::{Launcher, frame};
use mflow_harness::Environment;

use mflow_platform::os::Signals;
use mflow_platform::socket::{AsyncStream, Endpoint, Listener, Stream};
use mflow_protocol::{Error, Result, limits};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;

use crate::loops::Runner;
use crate::session::{Session, Store};
use crate::turns::control::Control;
use crate::turns::{Live, Opening, Setup};

const ENDPOINT: Endpoint = Endpoint { socket: "supervisor.socket", address: "supervisor.address" };

const HOLDER: Holder =
    Holder { lock: "supervisor.lock", record: "supervisor.pid", endpoint: ENDPOINT, silent };

const LOG: &str = "supervisor.log";

/// Only what can't be stored. A confined command can reach this socket but can't write the store,
/// so the store must have the work, and the hash of the environment that is meant for it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Handover {
    Turn(String, Environment),
    Loop(String, Environment),
    NoLoops,
}

impl Control {
    /// Has the supervisor's own process run the turn.
    pub fn send_in_background(
        &self,
        session: &Session,
        setup: &Setup,
        prompt: &str,
        may_ask: bool,
    ) -> Result<Session> {
        self.client().status()?;
        let opening = Opening::Now { is_new: false, prompt: Some(prompt.to_owned()), may_ask };
        let session = opening.open(&self.store, session.clone(), setup)?;
        self.hand_over(&session, &setup.environment).map(|()| session)
    }

    /// Gives an open turn to the supervisor, which is started if need be. If that fails, so does the turn.
    pub fn hand_over(&self, session: &Session, environment: &Environment) -> Result<()> {
        self.store.update(&session.id, |_, session| {
            session.turn.iter_mut().for_each(|turn| turn.environment = Some(environment.digest()));
            Ok(())
        })?;
        self.tell_supervisor(&Handover::Turn(session.id.clone(), environment.clone())).or_else(
            |error| {
                self.store.update(&session.id, |db, session| {
                    db.close_turn(session, Some(error.clone()))
                })?;
                Err(error)
            },
        )
    }

    pub fn hand_over_loop(&self, id: &str, environment: &Environment) -> Result<()> {
        self.store.update_loop(id, |_, it| Ok(it.environment.replace(environment.digest())))?;
        self.tell_supervisor(&Handover::Loop(id.to_owned(), environment.clone()))
    }

    /// Runs that are under way go on to their end.
    pub fn take_back_loops(&self) -> Result<()> {
        self.reach_supervisor()
            .and_then(|stream| self.exchange(stream, &Handover::NoLoops))
            .unwrap_or(Ok(()))
    }

    fn reach_supervisor(&self) -> Option<Stream> {
        ENDPOINT.connect(self.worktree.state.path(), limits::PATIENCE)
    }

    fn tell_supervisor(&self, handover: &Handover) -> Result<()> {
        const MOST_ATTEMPTS: usize = 10;
        let attempt = |_| match self.launcher.start(
            "supervisor",
            "supervisor-start.lock",
            &self.worktree,
            || self.reach_supervisor(),
        ) {
            Ok(stream) => self.exchange(stream, handover),
            Err(error) => Some(Err(error)),
        };
        // One that was just leaving hangs up, and the next attempt starts another.
        (0..MOST_ATTEMPTS).find_map(attempt).unwrap_or_else(|| Err(silent(&self.worktree.state)))
    }

    /// `None` if it hung up.
    fn exchange(&self, mut stream: Stream, handover: &Handover) -> Option<Result<()>> {
        stream
            .set_read_timeout(Some(limits::PATIENCE))
            .and_then(|()| stream.write_all(&frame(handover)))
            .ok()?;
        match BufReader::new(stream).lines().next()? {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Some(Err(silent(&self.worktree.state)))
            }
            line => serde_json::from_str(&line.ok()?).ok(),
        }
    }
}

fn silent(state: &StateDir) -> Error {
    let how = match HOLDER.find(state) {
        Some(process) => format!("end it with `kill -9 {}`", process.pid),
        None => "end the process `mflow supervisor`, which may be in another container".to_owned(),
    };
    Error::unavailable("the supervisor doesn't answer")
        .hint(format!("{how}; `mflow session send` then resumes each of its sessions"))
}

/// `ready` is called once clients can connect.
pub fn run(
    worktree: Worktree,
    launcher: Launcher,
    temp: &Path,
    log_level: tracing::Level,
    ready: impl FnOnce(),
) -> Result<()> {
    HOLDER.serve_alone(&worktree.state.clone(), ready, |ready| {
        mflow_coordinator::daemon::start_logging(&worktree.state.file(LOG), log_level);
        supervise(worktree, launcher, temp, ready)
    })
}

fn supervise(
    worktree: Worktree,
    launcher: Launcher,
    temp: &Path,
    ready: impl FnOnce(),
) -> Result<()> {
    // The worktree that it was started from may be removed while it runs.
    let main = Some(Worktree::at(worktree.main()))
        .filter(|main| main.state == worktree.state)
        .unwrap_or(worktree);
    let supervisor = crate::start(main, launcher, limits::RUNNING_SESSIONS)?;
    let loops = Arc::new(Runner::for_handed_loops(Arc::clone(&supervisor)));
    supervisor.block_on(async {
        let (state, checks) = (&supervisor.worktree.state, Signals::catch(&[CHECK_SOCKET])?);
        HOLDER.record(state)?;
        let socket = Listener::bind(ENDPOINT, state.path(), temp)?;
        ready();
        tracing::info!(pid = std::process::id(), "serving");
        tokio::join!(accept(&loops, socket, checks, temp), loops.serve(true)).1
    })?
}

async fn accept(loops: &Arc<Runner>, mut socket: Listener, mut checks: Signals, temp: &Path) {
    const IDLE_EXIT: Duration = Duration::from_secs(5);
    let (supervisor, mut turns) = (&loops.supervisor, JoinSet::new());
    loop {
        let changed = supervisor.loops_changed.notified();
        tokio::select! {
            Ok(stream) = socket.accept() => drop(turns.spawn(serve(Arc::clone(loops), stream))),
            Some(_) = turns.join_next() => {}
            () = changed => {}
            () = checks.next() => if socket.is_gone() {
                match Listener::bind(ENDPOINT, supervisor.worktree.state.path(), temp) {
                    Ok(new) => socket = new,
                    Err(error) => tracing::error!(%error, "its socket is gone"),
                }
            },
            () = tokio::time::sleep(IDLE_EXIT), if turns.is_empty() && loops.is_idle() => {
                supervisor.stop.because(mflow_agent::cancelled());
            }
            _ = supervisor.stop.wait() => break,
        }
        if supervisor.stop.cause().is_some() {
            break;
        }
    }
    drop(socket);
    tracing::info!(turns = turns.len(), "stopping");
    while turns.join_next().await.is_some() {}
}

async fn serve(loops: Arc<Runner>, mut stream: AsyncStream) {
    let mut line = String::new();
    let mut reader =
        tokio::io::BufReader::new((&mut stream).take(limits::CONFIG_BYTES.most as u64));
    let _ = tokio::time::timeout(limits::PATIENCE, reader.read_line(&mut line)).await;
    let supervisor = &loops.supervisor;
    let adopted = match serde_json::from_str(&line) {
        Ok(Handover::Turn(id, environment)) => {
            supervisor.write(move |store| adopt(store, &id, environment)).await
        }
        Ok(Handover::Loop(id, environment)) => loops.take_over(&id, environment).map(|()| None),
        Ok(Handover::NoLoops) => loops.give_back().map(|()| None),
        Err(_) => return,
    };
    // If the sender is gone, the turn is still wanted.
    let _ = stream.write_all(&frame(&adopted.as_ref().map(drop))).await;
    drop(stream);
    let Ok(Some((session, setup))) = adopted else { return };
    let terms = supervisor.terms(Arc::new(()));

    if let Err(error) =
        supervisor.run_turn(session, setup, Opening::HandedOver, terms, Live::converse).await
    {
        tracing::error!(%error, "a turn that was handed over can't be run");
    }
}

/// `None` if the turn is not there for the taking, as when this process has it already.
fn adopt(store: &Store, id: &str, environment: Environment) -> Result<Option<(Session, Setup)>> {
    let runner = store.runners.enlist()?;
    store.update(id, |_, session| {
        let snapshot = session.clone();
        let Some(turn) =
            session.turn.as_mut().filter(|turn| turn.environment == Some(environment.digest()))
        else {
            return Ok(None);
        };
        let setup = Setup::new(&snapshot, turn.settings.clone(), environment.into())?;
        (turn.runner, turn.environment) = (runner, None);
        Ok(Some((session.clone(), setup)))
    })
}
