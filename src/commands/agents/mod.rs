//! The commands that run and steer agents.

mod loops;
mod models;
mod overview;
mod permissions;
mod session;
mod swarm;
mod transcript;
mod turn;
mod worktree;

use mflow_protocol::Result;

use crate::args::AgentCommand;
use crate::context::Context;
use crate::output::Output;
pub use models::connect_provider;
pub use overview::Overview;
pub use permissions::isolation;
pub use session::as_json as session_json;
pub use transcript::describe;
pub use turn::{checked_setup, new_session};

pub fn run(context: &Context, command: AgentCommand, out: &mut Output) -> Result<u8> {
    match command {
        AgentCommand::Run { prompt, worktree, flags } => {
            turn::run(&context.clone().in_worktree(worktree.as_deref())?, &prompt, &flags, out)
        }
        AgentCommand::Loops(command) => loops::run(context, command, out),
        AgentCommand::Swarm(flags) => swarm::run(context, &flags, out),
        AgentCommand::Worktree(command) => worktree::run(context, command, out),
        AgentCommand::Session(command) => session::run(context, command, out),
        AgentCommand::Approve { id, deny, reason, lasting } => {
            permissions::approve(context, id.as_deref(), deny.then_some(reason), lasting, out)
        }
        AgentCommand::Permissions { command } => permissions::run(context, command, out),
        AgentCommand::Models { provider: None } => models::list(context, out),
        AgentCommand::Models { provider: Some(name) } => models::ask(context, &name, out),
        AgentCommand::Cache { command } => models::cache(context, command, out),
        AgentCommand::Supervisor => Ok(super::background::supervisor(context)),
    }
}
