//! Claude Code.

use std::time::Duration;

use mflow_protocol::{Agent, Intent, Lines, Outcome, Result, Seen};
use serde::Deserialize;

use super::{Event, Input, Payload, mcp_action, milestone};
use crate::intercept::{Action, Ending, Surroundings};

const EDIT: [&str; 3] = ["old_string", "new_string", "replace_all"];

pub fn abilities(agent: Agent, surroundings: &Surroundings) -> Agent {
    Agent { pid: surroundings.claude_pid, serial_edits: true, hears_before: true, ..agent }
}

pub fn event(name: &str, payload: &Payload<'_>) -> Result<Event> {
    let ending = match name {
        "PreToolUse" => None,
        "PostToolUse" => Some(ending(payload)),
        // A command that exits with an error is reported here, with its output as the error.
        "PostToolUseFailure" => {
            let output = payload.error.and_then(|error| serde_json::from_str(error.get()).ok());
            Some(Ending::new(Outcome::Failed, Seen::Output(output.unwrap_or_default())))
        }
        "PermissionDenied" => Some(Ending::new(Outcome::Unknown, Seen::Nothing)),
        // Without its id, a subagent's end would end the whole session.
        "SubagentStop" if payload.agent_id.is_none() => return Ok(Event::Other),
        _ => return Ok(milestone(name)),
    };
    let ran_for =
        payload.duration_ms.and_then(|millis| Duration::try_from_secs_f64(millis / 1000.0).ok());
    payload.tool_event(
        action(payload.tool()?, payload.input())?,
        ending.map(|ending| Ending { ran_for, ..ending }),
    )
}

pub fn action(tool: &str, input: Input<'_>) -> Result<Option<Action>> {
    Ok(Some(match tool {
        "Read" => input.file(
            "file_path",
            Intent::Read(Lines::window(input.number("offset"), input.number("limit"))),
        )?,
        "Write" => input.file("file_path", Intent::Replace(input.optional("content")))?,
        "Edit" => input.file("file_path", input.edit(EDIT)?)?,
        "MultiEdit" => input.file("file_path", input.edits(EDIT)?)?,
        // It replaces a cell whatever that holds, and writes the notebook anew.
        "NotebookEdit" => input.file("notebook_path", Intent::Replace(None))?,
        "Bash" => input.shell("cwd")?,
        _ => return Ok(mcp_action(tool, "mcp__mflow__")),
    }))
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    file: Option<Window>,
    stdout: Option<String>,
    /// Set where the model is shown only the start of the output, and where to find the rest.
    persisted_output_path: Option<String>,
    /// Also set for a command that was moved to the background because it took long.
    background_task_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Window {
    start_line: Option<u64>,
    num_lines: Option<u64>,
    total_lines: Option<u64>,
}

fn ending(payload: &Payload<'_>) -> Ending {
    let is_bash = payload.tool() == Ok("Bash");
    if !is_bash && payload.tool() != Ok("Read") {
        return Ending::new(Outcome::Done, Seen::Nothing);
    }
    let Response { file, stdout, persisted_output_path, background_task_id } = payload.response();
    let seen = match file {
        // A long file is cut short even when all of it was asked for.
        Some(Window { start_line, num_lines: Some(count), total_lines })
            if total_lines != Some(count) =>
        {
            Seen::Lines(Lines::window(start_line, Some(count)))
        }
        _ if is_bash => {
            Seen::Output(stdout.filter(|_| persisted_output_path.is_none()).unwrap_or_default())
        }
        _ => Seen::AsAsked,
    };
    let leaves_job = background_task_id.is_some();
    Ending { leaves_job, has_succeeded: is_bash && !leaves_job, ..Ending::new(Outcome::Done, seen) }
}
