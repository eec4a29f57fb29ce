//! Reasons about a file's journaled changes: which are uncommitted, whose lines are whose, what a
//! write has dropped, and what comes of applying or reverting some of them.
//!
//! It keeps no state. The coordinator uses it for the guard, and a client for `commit` and `undo`,
//! so that their merges never hold up a hook.

mod anchor;
mod blame;
mod loss;
mod mending;
mod names;
mod renames;
mod replay;
mod rewritten;
mod steps;
mod uncommitted;

use mflow_protocol::{Result, Version};
use mflow_text::Content;

pub use blame::Blame;
pub use loss::{Loss, Write, find_loss};
pub use names::{name, name_or, names, names_of};
pub use renames::{has_move, join_renamed};
pub use replay::{Conflict, Form, Replay, State, Target};
pub use steps::{Purpose, Step, is_only_layout, steps};
pub use uncommitted::{Pending, Uncommitted};

/// Fetches a version's bytes.
pub type Load<'a> = &'a dyn Fn(Version) -> Result<Content>;

pub fn is_executable(mode: Option<u32>) -> bool {
    mode.is_some_and(|mode| mode & 0o100 != 0)
}

/// The mode of a file that has `mode`, or is new. Whoever may read an executable may run it.
pub fn with_executable(mode: Option<u32>, is_executable: bool) -> u32 {
    let mode = mode.unwrap_or(0o644);
    if is_executable { mode | ((mode & 0o444) >> 2) } else { mode & !0o111 }
}
