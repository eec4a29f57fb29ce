//! `mflow supervisor`: runs the turns that are handed to it, and leaves when it has none.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use mflow_coordinator::client::{Launcher, frame, open_lock};
use mflow_coordinator::os;
use mflow_coordinator::socket::{Endpoint, Socket};
use mflow_coordinator::worktree::Worktree;
use mflow_protocol::{Error, Result, limits};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;

use super::control::Control;
use super::{Live, Setup, Supervisor};
use crate::Environment;
use crate::session::Session;

const ENDPOINT: Endpoint = Endpoint { socket: "supervisor.socket", address: "supervisor.address" };

/// Only what can't be stored. The turn itself is in the store, which a confined command can't write.
#[derive(Serialize, Deserialize)]
struct Handover {
    session: String,
    environment: Environment,
}

impl Control {
    /// Gives an open turn to the supervisor, which is started if need be. If that fails, so does the turn.
    pub fn hand_over(&self, session: &Session, environment: &Environment) -> Result<()> {
        const MOST_ATTEMPTS: usize = 10;
        let request =
            frame(&Handover { session: session.id.clone(), environment: environment.clone() });
        let attempt = |_| {
            let reach = || ENDPOINT.reach(&self.worktree.state, |path| UnixStream::connect(path));
            match self.launcher.start("supervisor", "supervisor-start.lock", &self.worktree, reach)
            {
                Ok(stream) => exchange(stream, &request),
                Err(error) => Some(Err(error)),
            }
        };
        // One that was just leaving hangs up, and the next attempt starts another.
        let handed = (0..MOST_ATTEMPTS)
            .find_map(attempt)
            .unwrap_or_else(|| Err(Error::unavailable("the supervisor doesn't answer")));
        handed.or_else(|error| {
            self.store
                .update(&session.id, |db, session| db.close_turn(session, Some(error.clone())))?;
            Err(error)
        })
    }
}

fn exchange(mut stream: UnixStream, request: &[u8]) -> Option<Result<()>> {
    stream
        .set_read_timeout(Some(limits::PATIENCE))
        .and_then(|()| stream.write_all(request))
        .ok()?;
    serde_json::from_str(&BufReader::new(stream).lines().next()?.ok()?).ok()
}

/// `ready` is called once clients can connect.
pub fn run(
    worktree: Worktree,
    launcher: Launcher,
    temp: &Path,
    ready: impl FnOnce(),
) -> Result<()> {
    const IDLE_EXIT: Duration = Duration::from_secs(5);
    let mut lock = open_lock(&worktree.state, "supervisor.lock")?;
    let _only_one = lock.write().map_err(|error| {
        Error::unavailable(format!("can't lock the supervisor's file: {error}"))
    })?;
    let supervisor = Supervisor::start(worktree, launcher, limits::RUNNING_SESSIONS)?;
    supervisor.block_on(async {
        let socket = Socket::bind(ENDPOINT, &supervisor.worktree.state, temp)?;
        ready();
        let mut turns = JoinSet::new();
        loop {
            tokio::select! {
                Ok((stream, _)) = socket.listener.accept() => drop(turns.spawn(serve(Arc::clone(&supervisor), stream))),
                Some(_) = turns.join_next() => {}
                () = tokio::time::sleep(IDLE_EXIT), if turns.is_empty() => break,
                _ = supervisor.stop.wait() => break,
            }
        }
        drop(socket);
        while turns.join_next().await.is_some() {}
        Ok(())
    })?
}

async fn serve(supervisor: Arc<Supervisor>, mut stream: tokio::net::UnixStream) {
    let (mut line, mut reader) = (
        String::new(),
        tokio::io::BufReader::new((&mut stream).take(limits::CONFIG_BYTES.most as u64)),
    );
    let _ = tokio::time::timeout(limits::PATIENCE, reader.read_line(&mut line)).await;
    let Ok(handover) = serde_json::from_str(&line) else { return };
    let live = adopt(&supervisor, handover);
    // If the sender is gone, the turn is still wanted.
    let _ = stream.write_all(&frame(&live.as_ref().map(drop))).await;
    drop(stream);
    if let Ok(Some(live)) = live {
        // How it ended is in its log.
        let _ = live.conduct(live.converse()).await;
    }
}

/// `None` if this process has the turn already.
fn adopt(
    supervisor: &Arc<Supervisor>,
    Handover { session, environment }: Handover,
) -> Result<Option<Arc<Live>>> {
    let adopted = supervisor.store.update(&session, |_, session| {
        let snapshot = session.clone();
        let is_queued = session.state == crate::session::State::Queued;
        let Some(turn) =
            session.turn.as_mut().filter(|turn| is_queued && turn.runner != os::own_process())
        else {
            return Ok(None);
        };
        let setup = Setup::new(&snapshot, turn.settings.clone(), environment.into())?;
        turn.runner = os::own_process();
        Ok(Some((session.clone(), setup)))
    })?;
    Ok(adopted
        .map(|(session, setup)| supervisor.attend(session, setup, supervisor.terms(Arc::new(())))))
}
