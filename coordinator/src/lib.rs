//! The coordinator of one repository: its lease table, guard and journal, and the daemon that runs them.
//!
//! Nothing here knows a harness or a model. A request says what its caller can do.

mod agents;
mod calls;
pub mod config;
pub mod daemon;
pub mod engine;
mod guard;
pub mod host;
mod journal;
mod leases;
mod machine;
pub mod room;
mod sources;
pub mod store;
pub mod table;
mod trees;
mod wording;
