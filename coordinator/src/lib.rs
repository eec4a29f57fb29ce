//! The coordinator of one repository: its lease table, guard and journal, the daemon that runs
//! them, and the client that reaches it.
//!
//! Nothing here knows a harness or a model. A request says what its caller can do.

pub mod client;
pub mod config;
pub mod daemon;
pub mod engine;
pub mod files;
pub mod git;
pub mod history;
mod machine;
pub mod os;
pub mod patch;
pub mod record;
pub mod room;
pub mod socket;
pub mod store;
pub mod table;
pub mod text;
pub mod worktree;
