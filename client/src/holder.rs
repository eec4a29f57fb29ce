//! The one process that holds the coordinator's or the supervisor's lock: becoming it, finding it and ending it.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use mflow_platform::files::{failed, replace};
use mflow_platform::os::{self, Process, Signal};
use mflow_platform::socket::Endpoint;
use mflow_protocol::{Code, Error, Result, limits};

use crate::codec::frame;
use crate::launch::open_lock;
use crate::worktree::{self, COORDINATOR_LOCK, StateDir};

/// One that gets this checks that its socket is still there.
pub const CHECK_SOCKET: Signal = Signal::USR1;

pub struct Holder {
    /// The names of two files in the state folder.
    pub lock: &'static str,
    pub record: &'static str,
    pub endpoint: Endpoint,
    /// The error for one that has the lock and doesn't answer.
    pub silent: fn(&StateDir) -> Error,
}

pub const COORDINATOR: Holder = Holder {
    lock: COORDINATOR_LOCK,
    record: "coordinator.pid",
    endpoint: worktree::COORDINATOR,
    silent: |_| crate::connection::silent(),
};

impl Holder {
    /// Runs `serve` with the lock, and hands it `ready`. If another process serves already, it only calls `ready`.
    ///
    /// It never blocks on the lock: its launcher would wait for it, and every other client for that launcher.
    pub fn serve_alone<R: FnOnce()>(
        &self,
        state: &StateDir,
        ready: R,
        serve: impl FnOnce(R) -> Result<()>,
    ) -> Result<()> {
        const PAUSE: Duration = Duration::from_millis(10);
        let (mut lock, began) = (open_lock(state, self.lock)?, Instant::now());
        loop {
            match lock.try_write() {
                Ok(_held) => return serve(ready),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(failed(Code::Unavailable, "lock", state.path(), &error)),
            }
            if self.endpoint.connect(state.path(), limits::PATIENCE).is_some() {
                ready();
                return Ok(());
            } else if began.elapsed() > limits::PATIENCE {
                return Err((self.silent)(state));
            }
            // The holder is starting or leaving, or a cleaner has deleted its socket.
            if let Some(process) = self.find(state) {
                os::signal(process, CHECK_SOCKET);
            }
            std::thread::sleep(PAUSE);
        }
    }

    /// For a process that has the lock, and handles [`CHECK_SOCKET`].
    pub fn record(&self, state: &StateDir) -> Result<()> {
        let path = state.file(self.record);
        replace(&path, &frame(&os::own_process()), None)
            .map_err(|error| failed(Code::Storage, "write", &path, &error))
    }

    pub fn exists(&self, state: &StateDir) -> bool {
        state.file(self.lock).exists()
            && open_lock(state, self.lock).is_ok_and(|lock| lock.try_read().is_err())
    }

    /// `None` also for one in another container, whose pid means nothing here.
    pub fn find(&self, state: &StateDir) -> Option<Process> {
        let process = serde_json::from_slice(&std::fs::read(state.file(self.record)).ok()?).ok()?;
        (self.exists(state) && os::is_running(process)).then_some(process)
    }

    /// Ends it, by force if need be, and says whether there was one. Its store outlasts that.
    pub(crate) fn end(&self, state: &StateDir) -> bool {
        const GRACE: Duration = Duration::from_secs(2);
        self.find(state).is_some_and(|process| {
            [Signal::TERM, Signal::KILL].into_iter().any(|signal| {
                os::signal(process, signal);
                os::await_exit(process, Some(GRACE))
            })
        })
    }
}
