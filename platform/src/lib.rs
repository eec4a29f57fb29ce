//! All that mflow asks of the operating system, of git and of SQLite. Nothing here knows mflow's
//! rules, and no other crate uses an operating system's own API.

pub mod files;
pub mod git;
pub mod os;
pub mod sandbox;
pub mod settings;
pub mod socket;
#[cfg(feature = "sqlite")]
pub mod sqlite;
#[cfg(feature = "sqlite")]
pub mod stored;
