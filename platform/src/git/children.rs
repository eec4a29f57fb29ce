//! Lets one thread end the git processes that another is waiting for.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::process::{Pid, Signal, kill_process_group};

#[derive(Default)]
struct State {
    groups: BTreeSet<u32>,
    are_ended: bool,
}

/// The running processes of each [`super::Git`] that was given a clone of this.
#[derive(Clone, Default)]
pub struct Children(Arc<Mutex<State>>);

/// Keeps a process on the list until it is dropped.
pub(super) struct Listed(Children, u32);

impl Children {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Kills them with their filters. From then on, no other starts.
    pub fn end(&self) {
        let mut state = self.state();
        state.are_ended = true;
        for group in state.groups.iter().filter_map(|group| Pid::from_raw(group.cast_signed())) {
            // It may have just finished.
            let _ = kill_process_group(group, Signal::KILL);
        }
    }

    pub fn are_ended(&self) -> bool {
        self.state().are_ended
    }

    pub(super) fn spawn(&self, command: &mut Command) -> io::Result<(Child, Listed)> {
        let mut state = self.state();
        if state.are_ended {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let child = command.process_group(0).spawn()?;
        let listed = Listed(self.clone(), child.id());
        state.groups.insert(child.id());
        Ok((child, listed))
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.0.state().groups.remove(&self.1);
    }
}
