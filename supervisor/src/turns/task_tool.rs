//! The `task` tool.

use std::sync::Arc;

use mflow_agent::provider::ToolSpec;
use mflow_agent::tools::{Effect, Tool};
use mflow_agent::{AgentTurn, Clip};
use mflow_protocol::{Code, Error, Result, limits};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Live;

pub struct Delegate(pub Arc<Live>);

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// All that it needs to know; it sees nothing of this conversation
    prompt: String,
    /// A few words
    description: Option<String>,
    /// It may only look
    read_only: Option<bool>,
}

impl Tool for Delegate {
    type Arguments = Arguments;
    const NAME: &str = "task";
    const DESCRIPTION: &str = "Has a subagent do a piece of work in this worktree, and returns its \
        report. Several in one reply run in parallel. They spend your budget.";
    const EFFECT: Effect = Effect::Delegates;

    fn offer(&self, _: &AgentTurn, spec: ToolSpec) -> Option<ToolSpec> {
        (self.0.session.depth() < limits::SUBAGENT_DEPTH.most).then_some(spec)
    }

    async fn run(&self, _: &AgentTurn, arguments: Arguments) -> Result<String> {
        delegate(&self.0, arguments).await
    }
}

async fn delegate(parent: &Arc<Live>, task: Arguments) -> Result<String> {
    limits::SUBAGENT_DEPTH.check(parent.session.depth() + 1)?;
    parent.budget.check()?;
    let is_read_only = task.read_only == Some(true);
    let (done, summary) = parent.run_subagent(task.description, is_read_only, task.prompt).await?;
    let report = Clip::of(&summary.text, limits::TOOL_OUTPUT_BYTES);
    match done {
        Ok(()) => Ok(report),
        Err(error) => Err(Error::new(
            Code::Incomplete,
            format!("The subagent stopped: {error}.\n{report}").trim_end(),
        )
        .hint("")),
    }
}
