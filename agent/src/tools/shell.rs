//! The `shell` tool, and how far each command may reach.

use std::sync::Arc;
use std::time::Duration;

use mflow_harness::shell::Effects;
use mflow_protocol::time::format_duration;
use mflow_protocol::{Code, Error, Result, limits};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Effect, Tool};
use crate::AgentTurn;
use crate::permissions::{Action, Deed, Profile, Ruling};
use crate::provider::ToolSpec;
use crate::workspace::{Ran, Reach};

pub struct Shell;

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// For bash
    command: String,
    /// 120000 by default
    timeout_ms: Option<u64>,
    /// It needs the network, even localhost; the user is asked
    network: Option<bool>,
    /// It changes git's branches, tags or settings; the user is asked
    git: Option<bool>,
}

impl Tool for Shell {
    type Arguments = Arguments;
    const NAME: &str = "shell";
    const DESCRIPTION: &str =
        "Runs a command in the working folder, in a sandbox. Nothing that it starts outlives it.";
    const EFFECT: Effect = Effect::Acts;

    fn offer(&self, turn: &AgentTurn, mut spec: ToolSpec) -> Option<ToolSpec> {
        if turn.policy.profile == Profile::ReadOnly {
            spec.description = "Runs a command that only looks, such as ls, cat or git log.".into();
        }
        if !turn.policy.may_write() {
            let properties = spec.schema["properties"].as_object_mut()?;
            properties.retain(|name, _| !["network", "git"].contains(&name.as_str()));
        }
        Some(spec)
    }

    async fn run(&self, turn: &AgentTurn, arguments: Arguments) -> Result<String> {
        run(turn, arguments).await
    }
}

async fn run(turn: &AgentTurn, shell: Arguments) -> Result<String> {
    let workspace = &turn.workspace;
    let effects = workspace.analyse(&shell.command).await?;
    let reach = permit(turn, &shell, &effects).await?;
    let time = shell
        .timeout_ms
        .filter(|time| *time > 0)
        .map_or(limits::SHELL_TIME, Duration::from_millis)
        .min(limits::LONGEST_SHELL_TIME);
    let Ran { output, status } =
        workspace.run(Arc::clone(&turn.host) as _, &shell.command, reach, Some(time)).await?;
    let ending = match status {
        Some(0) if output.is_empty() => {
            return Ok("It printed nothing, and exited with 0.".to_owned());
        }
        Some(0) => return Ok(output),
        Some(status) => format!("It exited with {status}."),
        None => format!("It timed out, and was ended after {}.", format_duration(time)),
    };
    Err(Error::new(Code::Incomplete, format!("{}\n{ending}", output.trim_end()).trim_start())
        .hint(""))
}

/// How far the command may reach. `None` where nothing can confine it.
async fn permit(turn: &AgentTurn, shell: &Arguments, effects: &Effects) -> Result<Option<Reach>> {
    let (workspace, policy) = (&turn.workspace, turn.policy);
    let writes: Vec<_> = effects.files.iter().filter(|(_, intent)| intent.writes()).collect();
    let network = shell.network == Some(true) && !turn.has_network;
    let git = shell.git == Some(true)
        || !effects.git.is_empty()
        || effects.announces.iter().flatten().any(|word| word == "commit");
    let only_looks = !(effects.may_write
        || git
        || shell.network == Some(true)
        || !writes.is_empty()
        || effects.has_side_effects);
    for (path, _) in writes.iter().filter(|(path, _)| path.starts_with(&workspace.worktree.top)) {
        if policy.may_write() {
            workspace.writable(path)?;
        }
    }
    let is_confined = workspace.isolation().confined;
    if !is_confined && !policy.may_write() {
        return Err(Error::refused(format!(
            "commands can't be confined on this machine, so {} runs none",
            policy.ceiling()
        ))
        .hint("use `read`, `grep` and `glob`"));
    }
    // Where it would be allowed anyway, a mistake about what it does must not make it fail.
    if only_looks && is_confined && policy.rule(Deed::Command) != Ruling::Allow {
        return Ok(Some(Reach::Look));
    }
    turn.permit(Action::Run { command: shell.command.clone(), git, network }, String::new())
        .await?;
    let reach = match policy.profile {
        Profile::WorkspaceDev if policy.may_write() => {
            Reach::Develop { git, network: network || turn.has_network }
        }
        _ => Reach::Verify,
    };
    Ok(is_confined.then_some(reach))
}
