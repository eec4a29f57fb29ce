//! GitHub Copilot CLI. Experimental: written from its documentation.

use mflow_protocol::{Intent, Lines, Milestone, Outcome, Result, Seen};
use serde_json::Value;

use super::{Event, Input, Payload, claude, patch_action, seen_in};
use crate::intercept::{Action, Ending};

/// Its own payloads don't name their event, so their fields must tell.
pub fn event(name: &str, payload: &Payload<'_>) -> Result<Event> {
    if payload.tool_name.is_none() {
        return Ok(match name {
            _ if payload.reason.is_some() => Event::Reached(Milestone::Ended),
            _ if payload.source.is_some() => Event::Reached(Milestone::Started),
            "UserPromptSubmit" => Event::Reached(Milestone::TurnBegan),
            "" | "Stop" => Event::Reached(Milestone::TurnEnded),
            _ => Event::Other,
        });
    }
    // Its arguments may come as JSON inside a string.
    let parsed = payload.tool_input.as_str().and_then(|text| serde_json::from_str(text).ok());
    let call = Payload {
        tool_name: payload.tool_name.clone(),
        tool_input: parsed.unwrap_or_else(|| payload.tool_input.clone()),
        ..Payload::default()
    };
    let action = action(payload.tool()?, call.input())?;

    let result: Value = payload.response();
    let field = |names: [&str; 2]| names.into_iter().find_map(|name| result[name].as_str());
    let ending = match field(["resultType", "result_type"]) {
        _ if payload.error.is_some() => Some(Ending::new(Outcome::Failed, Seen::Nothing)),
        _ if payload.tool_response.is_none() => None,
        // Viewing a large file succeeds too, and shows only a notice.
        Some("success") | None => {
            let shown = field(["textResultForLlm", "text_result_for_llm"]).unwrap_or_default();
            let is_shell = matches!(action, Some(Action::Shell { .. }));
            let seen = if is_shell {
                Seen::Output(shown.to_owned())
            } else {
                seen_in(shown, Seen::AsAsked)
            };
            Some(Ending::new(Outcome::Done, seen))
        }
        Some(_) => Some(Ending::new(Outcome::Failed, Seen::Nothing)),
    };
    call.tool_event(action, ending)
}

/// Under Claude Code's event names its tools have Claude Code's names, and their own arguments.
fn action(tool: &str, input: Input<'_>) -> Result<Option<Action>> {
    let patch = input
        .0
        .as_str()
        .map(str::to_owned)
        .or_else(|| input.optional("input"))
        .or_else(|| input.optional("patch"));
    Ok(Some(match (tool, patch) {
        _ if input.optional("file_path").is_some() => return claude::action(tool, input),
        ("apply_patch" | "edit" | "Edit", Some(patch)) => patch_action(&patch),
        ("view" | "Read", _) => {
            let range = &input.0["view_range"];
            let lines = Lines::window(range[0].as_u64(), None);
            input.file(
                "path",
                Intent::Read(Lines { last: range[1].as_u64().unwrap_or(lines.last), ..lines }),
            )?
        }
        ("create" | "Write", _) => {
            input.file("path", Intent::Replace(input.optional("file_text")))?
        }
        ("edit" | "Edit", _) => {
            input.file("path", input.edit(["old_str", "new_str", "replace_all"])?)?
        }
        ("bash" | "Bash", _) => input.shell("cwd")?,
        ("task" | "Task" | "Agent", _) => Action::Delegate,
        _ => return Ok(None),
    }))
}
