//! The coordinator of one repository: its lease table, guard and journal, and the daemon that runs them.
//!
//! Nothing here knows a harness or a model. A request says what its caller can do.

pub mod config;
pub mod daemon;
pub mod engine;
mod machine;
pub mod room;
pub mod store;
pub mod table;
