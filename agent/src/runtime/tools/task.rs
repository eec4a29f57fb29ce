//! The `task` tool.

use std::sync::Arc;

use mflow_protocol::{Code, Error, Result, limits};

use super::Clip;
use super::specs::Task;
use crate::supervisor::Live;

pub async fn delegate(parent: &Arc<Live>, task: Task) -> Result<String> {
    limits::SUBAGENT_DEPTH.check(parent.session.depth() + 1)?;
    parent.budget.check()?;
    let child = parent.subagent(task.description, task.read_only == Some(true))?;
    let work = async {
        child.say(&task.prompt)?;
        child.respond().await
    };
    let done = parent.while_delegating(child.conduct(work)).await?;
    let report = parent.supervisor.store.summary(&child.session, 0)?.text;
    let report = Clip::of(&report, limits::TOOL_OUTPUT_BYTES);
    match done {
        Ok(()) => Ok(report),
        Err(error) => Err(Error::new(
            Code::Incomplete,
            format!("The subagent stopped: {error}.\n{report}").trim_end(),
        )
        .hint("")),
    }
}
