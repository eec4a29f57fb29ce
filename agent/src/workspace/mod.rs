//! The files and processes that an agent's tools reach. Every write and command passes the gate, as
//! a hooked harness's does.

mod commands;
mod keeper;
mod rules;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use mflow_client::Launcher;
use mflow_client::worktree::Worktree;
use mflow_harness::Environment;
use mflow_harness::intercept::Gate;
use mflow_protocol::{Agent, Code, Error, Place, Result, limits};
use tokio_util::task::TaskTracker;

use crate::{Secrets, Stop, permissions};
pub use commands::{Keepers, Ran};
pub use keeper::{Kept, describe};
pub use rules::Reach;

pub struct Workspace {
    pub agent: Agent,
    pub worktree: Worktree,
    /// Relative paths start here.
    pub folder: PathBuf,
    pub home: Option<PathBuf>,
    pub environment: Arc<Environment>,
    pub secrets: Secrets,
    /// Folders outside the worktree that commands may write.
    pub also_writable: Vec<PathBuf>,
    pub launcher: Launcher,
    pub stop: Stop,
    /// Those of [`Self::blocking`], which the end of the turn waits for.
    pub threads: TaskTracker,
    /// The commands' temporary folder, once one has needed it.
    pub scratch: OnceLock<tempfile::TempDir>,
}

impl Workspace {
    pub fn gate(&self) -> Gate<'_> {
        Gate {
            agent: &self.agent,
            cwd: &self.folder,
            project: Some(&self.worktree.top),
            home: self.home.as_deref(),
            launcher: &self.launcher,
            wait: limits::PARKING,
            parsed: None,
        }
    }

    /// Runs `work` on a thread. A stop returns at once, and leaves the thread to finish.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T> {
        self.stop.check()?;
        let own = Arc::clone(self);
        let joined =
            self.stop.unless_stopped(self.threads.spawn_blocking(move || work(&own))).await?;
        joined.map_err(|panic| Error::new(Code::Internal, panic.to_string()))
    }

    /// The same for work that only waits.
    pub async fn in_background<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T> {
        self.stop.check()?;
        let joined = self.stop.unless_stopped(self.threads.spawn(work)).await?;
        joined.map_err(|panic| Error::new(Code::Internal, panic.to_string()))
    }

    /// The real path of `name`, if file tools may read it.
    pub fn readable(&self, name: &Path) -> Result<PathBuf> {
        permissions::readable(&self.worktree, &self.folder, name)
    }

    /// With its worktree gone, an agent could only spend its budget and report work that it didn't do.
    pub(crate) fn check_present(&self) -> Result<()> {
        if self.worktree.top.is_dir() {
            return Ok(());
        }
        let cause = format!("the worktree {} is gone", self.worktree.root());
        Err(Error::unavailable(cause).hint("make it again, then resume with `mflow session send`"))
    }

    pub fn writable(&self, name: &Path) -> Result<Place> {
        permissions::writable(&self.worktree, &self.folder, name)
    }
}

/// The guard's words end with their own next step.
pub(crate) fn refused_by_guard(refusal: &mflow_protocol::Refusal) -> Error {
    Error::refused(mflow_client::wording::refusal(refusal)).hint("")
}

/// Adds what the coordinator has to tell the agent to a tool's output.
pub(crate) fn with_notes(mut output: String, notes: impl IntoIterator<Item = String>) -> String {
    output.extend(notes.into_iter().map(|note| format!("\n\nmflow: {note}")));
    output
}
