//! The clock, processes and signals: what differs between Linux and macOS.

mod own;
mod processes;
mod signals;

use std::time::{SystemTime, UNIX_EPOCH};

use mflow_protocol::Timestamp;
pub use rustix::process::Signal;

pub use own::*;
pub use processes::*;
pub use signals::*;

pub const IS_MACOS: bool = cfg!(target_os = "macos");

/// inotify watches one folder at a time, and FSEvents a whole tree.
pub const WATCHES_SINGLE_FOLDERS: bool = cfg!(target_os = "linux");

/// The room for a path in a socket's address, on the system that has less.
pub const SOCKET_PATH_BYTES: usize = 103;

pub fn now() -> Timestamp {
    Timestamp(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}
