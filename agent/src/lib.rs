//! The built-in agent: a model, its tools, and what those may do.
//!
//! It knows nothing of swarms, loops or front ends. Whoever runs it supplies a [`Host`].

pub mod budget;
mod clip;
pub mod conversation;
mod ids;
pub mod models;
pub mod permissions;
pub mod provider;
mod respond;
mod secrets;
mod stop;
pub mod tools;
mod turn;
pub mod workspace;

pub use clip::Clip;
pub use ids::new_id;
pub use respond::{compact, respond, suggest_title};
pub use secrets::Secrets;
pub use stop::{Stop, cancelled};
pub use turn::{AgentTurn, Host};
