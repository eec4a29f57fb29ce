//! Whether the process that runs a turn, a swarm, a loop or a landing is still there.
//!
//! Each holds a lock on a file of its own until it ends. A pid would prove nothing in another container.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use mflow_client::open_lock;
use mflow_client::worktree::StateDir;
use mflow_platform::files::{changed_at, create_private_folder, failed};
use mflow_platform::os::{self, Process};
use mflow_protocol::{Code, Result};

const FOLDER: &str = "runners";

pub struct Runners(StateDir);

fn name(Process { pid, started }: Process) -> String {
    format!("{FOLDER}/{pid}-{started}")
}

fn is_locked(file: File) -> bool {
    fd_lock::RwLock::new(file).try_read().is_err()
}

impl Runners {
    pub fn new(state: &StateDir) -> Self {
        Self(state.clone())
    }

    /// This process, which from now on others can see to be alive.
    pub fn enlist(&self) -> Result<Process> {
        let (own, folder) = (os::own_process(), self.0.file(FOLDER));
        if File::open(self.0.file(&name(own))).is_ok_and(is_locked) {
            return Ok(own);
        }
        create_private_folder(&folder)
            .map_err(|error| failed(Code::Storage, "make", &folder, &error))?;
        // Only the end of the process frees it.
        let lock = Box::leak(Box::new(open_lock(&self.0, &name(own))?));
        std::mem::forget(lock.try_write());
        sweep(folder);
        Ok(own)
    }

    pub fn is_alive(&self, runner: Process) -> bool {
        // A record that is older than its runner's file has only the pid to go by.
        File::open(self.0.file(&name(runner))).map_or_else(|_| os::is_running(runner), is_locked)
    }
}

/// Deletes the files of runners that have ended. A new one may be about to lock its own.
fn sweep(folder: PathBuf) {
    const SETTLED: Duration = Duration::from_secs(60);
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_old = entry.metadata().is_ok_and(|it| os::now().since(changed_at(&it)) > SETTLED);
        if is_old && File::open(entry.path()).is_ok_and(|file| !is_locked(file)) {
            // Another runner may have been quicker.
            let _ = std::fs::remove_file(entry.path());
        }
    }
}
