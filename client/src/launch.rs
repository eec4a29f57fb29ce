//! Starts a coordinator on demand, and only one.

use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Instant;

use mflow_platform::files::failed;
use mflow_protocol::{Code, Error, Result};

use super::connection::{Connection, silent};
use crate::worktree::{StateDir, Worktree, inactive};

/// How to run `mflow coordinator` or `mflow supervisor`, which prints one JSON line: `null` when ready, or its error.
#[derive(Clone, Debug)]
pub struct Launcher {
    /// Called only if a coordinator must be started, which few hooks have to do.
    pub program: fn() -> PathBuf,
    pub environment: fn() -> Vec<(OsString, OsString)>,
}

/// The coordinator and the supervisor outlive whoever starts them, so they get none of their keys.
fn variables_to_pass_on() -> Vec<(OsString, OsString)> {
    const NEEDED: [&str; 8] = [
        "PATH",
        "HOME",
        "TMPDIR",
        "XDG_CONFIG_HOME",
        "XDG_STATE_HOME",
        "SSL_CERT_FILE",
        "SSL_CERT_DIR",
        "MFLOW_LOG",
    ];
    let is_needed = |name: &str| {
        NEEDED.contains(&name)
            || name.starts_with("GIT_CONFIG")
            || name.to_ascii_uppercase().ends_with("_PROXY")
    };
    std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_needed)).collect()
}

impl Launcher {
    /// What it starts gets those of this process's variables that it needs.
    pub const fn of(program: fn() -> PathBuf) -> Self {
        Self { program, environment: variables_to_pass_on }
    }

    pub(super) fn connect(&self, worktree: &Worktree, deadline: Instant) -> Result<Connection> {
        if !worktree.state.is_active() {
            return Err(inactive(worktree));
        }
        if let Some(connection) = Connection::open(&worktree.state, deadline) {
            return Ok(connection);
        }
        let (launcher, worktree) = (self.clone(), worktree.clone());
        until(deadline, move || {
            let reach = || Connection::open(&worktree.state, deadline);
            launcher.start("coordinator", "start.lock", &worktree, reach)
        })
    }

    /// Racing clients queue at `lock`, and all but the first find `verb` running when their turn comes.
    pub fn start<T>(
        &self,
        verb: &str,
        lock: &str,
        worktree: &Worktree,
        reach: impl Fn() -> Option<T>,
    ) -> Result<T> {
        const MOST_STARTS: usize = 10;
        let mut queue = open_lock(&worktree.state, lock)?;
        let _turn = queue
            .write()
            .map_err(|error| failed(Code::Unavailable, "lock", worktree.state.path(), &error))?;
        for _ in 0..MOST_STARTS {
            match reach() {
                Some(connection) => return Ok(connection),
                None => self.spawn(verb, worktree)?,
            }
        }
        Err(Error::unavailable(format!("the {verb} stops as soon as it is started")))
    }

    fn spawn(&self, verb: &str, worktree: &Worktree) -> Result<()> {
        let program = (self.program)();
        let mut command = Command::new(&program);
        command
            .arg(verb)
            .arg("-C")
            .arg(&worktree.top)
            .current_dir("/")
            .env_clear()
            .envs((self.environment)());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child =
            command.spawn().map_err(|error| failed(Code::Unavailable, "run", &program, &error))?;
        let report =
            child.stdout.take().and_then(|stdout| BufReader::new(stdout).lines().next()?.ok());
        // A client that outlives the coordinator must not be left with a zombie.
        std::thread::spawn(move || child.wait());
        report
            .and_then(|line| serde_json::from_str::<Option<Error>>(&line).ok()?)
            .map_or(Ok(()), Err)
    }
}

pub fn open_lock(state: &StateDir, name: &str) -> Result<fd_lock::RwLock<File>> {
    let path = state.file(name);
    let file = OpenOptions::new().create(true).append(true).open(&path);
    file.map(fd_lock::RwLock::new).map_err(|error| {
        let hint = "check that folder's permissions; from a sandboxed shell, use mflow's MCP tools instead";
        failed(Code::Unavailable, "open", &path, &error).hint(hint)
    })
}

/// Waits until no coordinator holds the store.
pub(super) fn await_exit(state: &StateDir, deadline: Instant) -> Result<()> {
    let (mut lock, state) = (open_lock(state, crate::worktree::COORDINATOR_LOCK)?, state.clone());
    // A client that is following events starts the next coordinator at once, which is as good.
    let mut queue = open_lock(&state, "start.lock")?;
    until(deadline, move || {
        let _turn = queue.write();
        if Connection::open(&state, deadline).is_none() {
            drop(lock.write());
        }
        Ok(())
    })
}

/// File locks and pipes have no time-outs, so `work` waits for them on a thread of its own.
fn until<T: Send + 'static>(
    deadline: Instant,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = mpsc::sync_channel(1);
    std::thread::spawn(move || sender.send(work()));
    receiver
        .recv_timeout(deadline.saturating_duration_since(Instant::now()))
        .map_err(|_| silent())?
}
