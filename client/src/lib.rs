//! Finds a repository's coordinator and talks to it, starting it if need be. [`Client`] blocks, so
//! that a hook needs no runtime.
//!
//! The merging of `commit` and `undo` is done here too, so that no hook waits for it.

#[cfg(feature = "tokio")]
mod asynchronous;
mod codec;
mod commands;
mod connection;
pub mod history;
mod hold;
pub mod holder;
mod launch;
mod patch;
pub mod record;
mod requests;
pub mod wording;
pub mod worktree;

#[cfg(feature = "tokio")]
pub use asynchronous::AsyncClient;
pub use codec::frame;
pub use commands::{Choice, Commit, CommitRequest, FileStat, Preview};
pub use launch::{Launcher, open_lock};
pub use patch::place_patch;
pub use requests::{Client, new_id};
