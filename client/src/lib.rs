//! Finds a repository's coordinator and talks to it, starting it if need be. It blocks, so that a
//! hook needs no runtime.
//!
//! The merging of `commit` and `undo` is done here too, so that no hook waits for it.

mod commands;
mod connection;
pub mod history;
mod hold;
pub mod holder;
mod launch;
mod patch;
pub mod record;
mod requests;
pub mod worktree;

pub use commands::{Choice, Commit, CommitRequest, FileStat, Preview};
pub use connection::frame;
pub use launch::{Launcher, open_lock};
pub use patch::place_patch;
pub use requests::{Client, new_id};
