//! What the end-to-end tests and the benchmarks share. Everything here panics when it fails.

mod agent;
pub mod disk;
mod etcd;
pub mod lab;
pub mod model;
mod relay;
mod run;
mod scratch;
mod seeds;
mod studio;
mod team;
mod terminal;
pub mod tools;

pub use agent::{Agent, Answer, Call};
pub use etcd::EtcdNode;
pub use relay::{Relay, append_to_a_room};
pub use run::{Run, Running, await_exit, signal};
pub use rustix::process::Signal;
pub use scratch::Scratch;
pub use seeds::seeds;
pub use studio::{KEY, Studio};
pub use team::Team;
pub use terminal::Terminal;
