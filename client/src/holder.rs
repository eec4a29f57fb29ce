//! The process that holds the coordinator's or the supervisor's lock, for when its socket is no way to reach it.

use mflow_platform::files::{failed, replace};
use mflow_platform::os::{self, Process, Signal};
use mflow_protocol::{Code, Result};

use crate::codec::frame;
use crate::launch::open_lock;
use crate::worktree::{COORDINATOR_LOCK, StateDir};

/// One that gets this checks that its socket is still there.
pub const CHECK_SOCKET: Signal = Signal::USR1;

/// The names of two files in the state folder.
pub struct Holder {
    pub lock: &'static str,
    pub record: &'static str,
}

pub const COORDINATOR: Holder = Holder { lock: COORDINATOR_LOCK, record: "coordinator.pid" };

impl Holder {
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

    /// For a process that was started because none answered. A cleaner may have deleted the socket.
    pub fn ask_to_check_socket(&self, state: &StateDir) {
        if let Some(process) = self.find(state) {
            os::signal(process, CHECK_SOCKET);
        }
    }

    /// Ends it, by force if need be, and says whether there was one. Its store outlasts that.
    pub(crate) fn end(&self, state: &StateDir) -> bool {
        const GRACE: std::time::Duration = std::time::Duration::from_secs(2);
        self.find(state).is_some_and(|process| {
            [Signal::TERM, Signal::KILL].into_iter().any(|signal| {
                os::signal(process, signal);
                os::await_exit(process, Some(GRACE))
            })
        })
    }
}
