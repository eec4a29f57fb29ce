//! OpenCode and its fork MendCode, through the plugin in `agent/plugin`.

use mflow_protocol::{Agent, Intent, Lines, Milestone, Outcome, Result, Seen};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Event, Hook, Input, agent, malformed, mcp_action, patch_action, path, seen_in, tool_event,
};
use crate::Harness;
use crate::intercept::{Action, Ending, Surroundings};

/// The arguments of one of OpenCode's plugin hooks, and what the plugin adds.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Payload {
    input: Value,
    output: Value,
    event: Value,
    directory: Option<String>,
    /// The sessions above this one, from the top.
    parents: Vec<String>,
}

pub fn read(harness: Harness, payload: &Payload, surroundings: &Surroundings) -> Result<Hook> {
    let Payload { input, output, event, directory, parents } = payload;
    let properties = &event["properties"];
    let session = input["sessionID"]
        .as_str()
        .or(properties["sessionID"].as_str())
        .unwrap_or_default()
        .to_owned();
    let name = event["type"].as_str().unwrap_or_default().to_owned();
    let part = &properties["part"];
    let event = match name.as_str() {
        "" if session.is_empty() => return Err(malformed("it has no `sessionID`")),
        _ if session.is_empty() => Event::Other,
        "" if input["tool"].is_null() => Event::Other,
        "" if input["args"].is_null() => call(input, &output["args"], None)?,
        "" => {
            let has_succeeded = output["metadata"]["exit"] == 0;
            let ending =
                Ending { has_succeeded, ..Ending::new(Outcome::Done, seen(input, output)) };
            call(input, &input["args"], Some(ending))?
        }
        // A call may fail for the very reason that its arguments make no sense.
        "message.part.updated" if part["state"]["status"] == "error" => {
            call(part, &part["state"]["input"], Some(Ending::new(Outcome::Failed, Seen::Nothing)))
                .unwrap_or(Event::Other)
        }
        "session.created" => Event::Reached(Milestone::Started),
        "session.idle" if parents.is_empty() => Event::Reached(Milestone::TurnEnded),
        "session.idle" | "session.deleted" => Event::Reached(Milestone::Ended),
        _ => Event::Other,
    };
    Ok(Hook {
        harness,
        name,
        agent: Agent { formats_edits: true, ..agent(harness, parents.iter().chain([&session]))? },
        cwd: directory
            .as_ref()
            .map_or_else(|| surroundings.cwd.clone(), |folder| surroundings.cwd.join(path(folder))),
        event,
    })
}

fn call(call: &Value, args: &Value, ending: Option<Ending>) -> Result<Event> {
    const EDIT: [&str; 3] = ["oldString", "newString", "replaceAll"];
    let (tool, input) = (Input(call).text("tool")?, Input(args));
    let action: Option<Action> = match tool.as_str() {
        "read" => Some(input.file(
            "filePath",
            Intent::Read(Lines::window(input.number("offset"), input.number("limit"))),
        )?),
        "write" => Some(input.file("filePath", Intent::Replace(input.optional("content")))?),
        "edit" => Some(input.file("filePath", input.edit(EDIT)?)?),
        "multiedit" => Some(input.file("filePath", input.edits(EDIT)?)?),
        "apply_patch" => Some(patch_action(&input.text("patchText")?)),
        "bash" => Some(input.shell("workdir")?),
        tool => mcp_action(tool, "mflow_"),
    };
    Ok(tool_event(Input(call).text("callID")?, &tool, action, ending))
}

fn seen(input: &Value, output: &Value) -> Seen {
    let display = &output["metadata"]["display"];
    let shown = output["output"].as_str().unwrap_or_default();
    match (display["lineStart"].as_u64(), display["lineEnd"].as_u64()) {
        _ if input["tool"] == "bash" || shown.contains("(line truncated to ") => {
            Seen::Output(shown.to_owned())
        }
        (Some(first), Some(last)) if first > 1 || display["totalLines"] != last => {
            Seen::Lines(Lines { first, last })
        }
        (Some(_), Some(_)) => Seen::AsAsked,
        // MendCode says only that it has cut something.
        _ if output["metadata"]["truncated"] == true => Seen::Output(shown.to_owned()),
        _ => seen_in(shown, Seen::AsAsked),
    }
}
