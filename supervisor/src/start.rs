//! Puts a supervisor together.

use std::sync::Arc;

use mflow_agent::tools::Registry;
use mflow_client::Launcher;
use mflow_client::worktree::Worktree;
use mflow_protocol::Result;

use crate::loops::DraftLoop;
use crate::turns::{Delegate, Live, Supervisor};

/// At most `slots` of its sessions work at once.
pub fn start(worktree: Worktree, launcher: Launcher, slots: usize) -> Result<Arc<Supervisor>> {
    Supervisor::new(worktree, launcher, slots, tools_of)
}

/// All of the built-in agent's tools.
fn tools_of(live: &Arc<Live>) -> Registry {
    Registry::builtin().with(Delegate(Arc::clone(live))).with(DraftLoop(Arc::clone(live)))
}
