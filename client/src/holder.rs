//! The process that holds the coordinator's lock, for when its socket is no way to reach it.

use mflow_platform::files::{failed, replace};
use mflow_platform::os::{self, Process, Signal};
use mflow_protocol::{Code, Result};

use crate::codec::frame;
use crate::launch::open_lock;
use crate::worktree::{COORDINATOR_LOCK, StateDir};

const FILE: &str = "coordinator.pid";
/// A coordinator that gets this leaves if its socket is gone, and otherwise goes on.
pub const CHECK_SOCKET: Signal = Signal::USR1;

/// For a coordinator that has the lock, and handles [`CHECK_SOCKET`].
pub fn record(state: &StateDir) -> Result<()> {
    let path = state.file(FILE);
    replace(&path, &frame(&os::own_process()), None)
        .map_err(|error| failed(Code::Storage, "write", &path, &error))
}

/// `None` also for one in another container, whose pid means nothing here.
pub fn find(state: &StateDir) -> Option<Process> {
    let process = serde_json::from_slice(&std::fs::read(state.file(FILE)).ok()?).ok()?;
    let is_held = open_lock(state, COORDINATOR_LOCK).ok()?.try_write().is_err();
    (is_held && os::is_running(process)).then_some(process)
}

/// Ends it, by force if need be, and says whether there was one. Its store outlasts that.
pub(crate) fn end(state: &StateDir) -> bool {
    const GRACE: std::time::Duration = std::time::Duration::from_secs(2);
    find(state).is_some_and(|process| {
        [Signal::TERM, Signal::KILL].into_iter().any(|signal| {
            os::signal(process, signal);
            os::await_exit(process, Some(GRACE))
        })
    })
}
