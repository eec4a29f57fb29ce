//! Runs sessions, swarms, loops and worktrees: in the process of a front end, or in one of its own.
//!
//! Processes share the sessions' database, and wake each other through the coordinator's events.
//! Nothing here prints.

pub mod board;
pub mod config;
pub mod daemon;
mod delivery;
pub mod loops;
mod runners;
pub mod scheduler;
pub mod session;
mod start;
pub mod swarm;
pub mod turns;
pub mod worktrees;

pub use start::start;
