//! Cursor. Experimental: written from its documentation.

use mflow_protocol::{Intent, Milestone, Outcome, Result, Seen};
use serde_json::Value;

use super::{Event, Payload, claude, seen_in};
use crate::intercept::{Action, Ending};

pub fn event(name: &str, payload: &Payload<'_>) -> Result<Event> {
    let ending = match name.to_ascii_lowercase().as_str() {
        "pretooluse" => None,
        "posttooluse" => Some(Ending::new(Outcome::Done, seen(payload))),
        "posttoolusefailure" => Some(Ending::new(Outcome::Failed, Seen::Nothing)),
        "sessionstart" => return Ok(Event::Reached(Milestone::Started)),
        "stop" => return Ok(Event::Reached(Milestone::TurnEnded)),
        "sessionend" => return Ok(Event::Reached(Milestone::Ended)),
        _ => return Ok(Event::Other),
    };
    let input = payload.input();
    let action = match payload.tool()? {
        "Shell" => Some(input.shell("working_directory")?),
        "Delete" => Some(input.file("file_path", Intent::Delete)?),
        "Task" => Some(Action::Delegate),
        "Write" if input.optional("old_string").is_some() => claude::action("Edit", input)?,
        tool => claude::action(tool, input)?,
    };
    payload.tool_event(action, ending)
}

/// Its `tool_output` is JSON inside a string.
fn seen(payload: &Payload<'_>) -> Seen {
    let output: String = payload.response();
    if payload.tool() != Ok("Shell") {
        return seen_in(&output, Seen::AsAsked);
    }
    let fields: Value = serde_json::from_str(&output).unwrap_or_default();
    Seen::Output(
        fields["stdout"]
            .as_str()
            .or(fields["output"].as_str())
            .map_or(output.clone(), str::to_owned),
    )
}
