//! Where agents meet the coordinator: harnesses' hooks, the built-in agent, and the supervisor.
//!
//! Nothing here changes a worktree's file except through the coordinator, or by running a program.

pub mod board;
pub mod config;
pub mod loops;
pub mod mcp;
pub mod models;
mod names;
pub mod permissions;
pub mod runtime;
pub mod sandbox;
mod secrets;
pub mod session;
pub mod supervisor;
pub mod swarm;
pub mod worktrees;

pub use secrets::Secrets;
