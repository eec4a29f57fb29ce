//! Where agents meet the coordinator: harnesses' hooks, their installation, and the MCP server.
//!
//! Nothing here changes a worktree's file except through the coordinator.

mod harness;
pub mod install;
pub mod intercept;
pub mod mcp;

pub use harness::Harness;
