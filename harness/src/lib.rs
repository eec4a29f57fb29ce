//! Where a harness meets mflow: its hooks' payloads, the shell commands in them, and its settings.
//!
//! Every tool call starts this code as a new process, so it links no runtime, no SQLite and no TLS.

mod environment;
pub mod install;
pub mod intercept;
mod kind;
pub mod mcp;
pub mod program;
pub mod shell;

pub use environment::Environment;
pub use kind::Harness;
