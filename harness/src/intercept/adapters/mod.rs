//! Each harness's payloads and answers.

mod claude;
mod codex;
mod copilot;
mod cursor;
mod gemini;
mod opencode;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use mflow_client::wording;
use mflow_protocol::text::to_path as path;
use mflow_protocol::{Agent, Error, Intent, Milestone, Replacement, Result, Seen, Verdict};
use mflow_text::patch;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Action, Ending, Surroundings, ToolCall};
use crate::Harness;

#[derive(Debug, PartialEq)]
pub struct Hook {
    pub harness: Harness,
    /// The harness's name for the event.
    pub name: String,
    pub agent: Agent,
    pub cwd: PathBuf,
    pub event: Event,
}

#[derive(Debug, PartialEq)]
pub enum Event {
    Before(ToolCall),
    After(ToolCall, Ending),
    Reached(Milestone),
    /// Nothing that mflow acts on.
    Other,
}

/// The fields of the harnesses that run commands as hooks. Most have Claude Code's names.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Payload<'a> {
    hook_event_name: Option<String>,
    session_id: Option<String>,
    agent_id: Option<String>,
    cwd: Option<String>,
    #[serde(alias = "toolName")]
    tool_name: Option<String>,
    tool_use_id: Option<String>,
    #[serde(alias = "toolArgs")]
    tool_input: Value,
    /// Left unparsed, since it can hold whole files and only a little of it is needed.
    #[serde(borrow, alias = "tool_output", alias = "tool_result", alias = "toolResult")]
    tool_response: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    duration_ms: Option<f64>,
    source: Option<String>,
    reason: Option<String>,
    timestamp: Value,

    cursor_version: Option<String>,
    conversation_id: Option<String>,
    workspace_roots: Vec<String>,
    #[serde(rename = "sessionId")]
    copilot_session: Option<String>,
}

fn malformed(what: impl std::fmt::Display) -> Error {
    Error::usage(format!("malformed hook payload: {what}"))
        .hint("a hook takes its harness's JSON on stdin; run `mflow doctor`")
}

pub fn read(named: Harness, json: &str, surroundings: &Surroundings) -> Result<Hook> {
    if !json.trim_start().starts_with('{') {
        return Err(malformed("it is not a JSON object"));
    }
    if matches!(named, Harness::OpenCode | Harness::MendCode) {
        return opencode::read(
            named,
            &serde_json::from_str(json).map_err(malformed)?,
            surroundings,
        );
    }
    let payload: Payload<'_> = serde_json::from_str(json).map_err(malformed)?;
    // Cursor and Copilot CLI also run the hooks in Claude Code's settings.
    let harness = match named {
        Harness::Claude if payload.cursor_version.is_some() => Harness::Cursor,
        Harness::Claude
            if payload.copilot_session.is_some()
                || (!payload.timestamp.is_null() && payload.tool_use_id.is_none()) =>
        {
            Harness::Copilot
        }
        named => named,
    };
    let session = payload
        .conversation_id
        .as_ref()
        .or(payload.session_id.as_ref())
        .or(payload.copilot_session.as_ref());
    let session = session.ok_or_else(|| malformed("it has no `session_id`"))?;
    let agent = agent(harness, [session].into_iter().chain(&payload.agent_id))?;
    let folder =
        payload.cwd.iter().chain(&payload.workspace_roots).find(|folder| !folder.is_empty());
    let cwd = folder
        .map_or_else(|| surroundings.cwd.clone(), |folder| surroundings.cwd.join(path(folder)));
    let name = payload.hook_event_name.clone().unwrap_or_default();
    if name.is_empty() && harness != Harness::Copilot {
        return Err(malformed("it has no `hook_event_name`"));
    }
    let (agent, event) = match harness {
        Harness::Codex => (codex::abilities(agent), codex::event(&name, &payload)),
        Harness::Gemini => (gemini::abilities(agent), gemini::event(&name, &payload, &cwd)),
        Harness::Cursor => {
            (Agent { shared_identity: true, ..agent }, cursor::event(&name, &payload))
        }
        Harness::Copilot => {
            (Agent { shared_identity: true, ..agent }, copilot::event(&name, &payload))
        }
        _ => (claude::abilities(agent, surroundings), claude::event(&name, &payload)),
    };
    Ok(Hook { harness, name, agent, cwd, event: event? })
}

/// A verdict in words.
#[derive(Default)]
pub struct Message {
    text: String,
    is_refusal: bool,
}

impl From<Verdict> for Message {
    fn from(Verdict { refusal, notes }: Verdict) -> Self {
        let notes = notes.iter().map(|note| format!("mflow: {note}"));
        let parts: Vec<_> = refusal.iter().map(wording::refusal).chain(notes).collect();
        Self { text: parts.join("\n\n"), is_refusal: refusal.is_some() }
    }
}

pub fn answer(hook: &Hook, message: &Message) -> String {
    let (message, is_refusal) = (&message.text, message.is_refusal);
    let answer = match hook.harness {
        // Cursor has been seen to take silence for a refusal.
        Harness::Cursor if message.is_empty() => json!({}),
        _ if message.is_empty() => return String::new(),
        Harness::Cursor if is_refusal => json!({ "permission": "deny", "agent_message": message }),
        Harness::Cursor => json!({ "additional_context": message }),
        Harness::Copilot if is_refusal => {
            json!({ "permissionDecision": "deny", "permissionDecisionReason": message })
        }
        Harness::Copilot => json!({ "additionalContext": message }),
        Harness::Gemini | Harness::OpenCode | Harness::MendCode if is_refusal => {
            json!({ "decision": "deny", "reason": message })
        }
        Harness::OpenCode | Harness::MendCode => json!({ "context": message }),
        _ if is_refusal => json!({ "hookSpecificOutput": {
            "hookEventName": hook.name, "permissionDecision": "deny", "permissionDecisionReason": message,
        }}),
        _ => {
            json!({ "hookSpecificOutput": { "hookEventName": hook.name, "additionalContext": message } })
        }
    };
    format!("{answer}\n")
}

/// `lineage` is the session, then each subagent down to the caller.
fn agent<'a>(harness: Harness, lineage: impl Iterator<Item = &'a String>) -> Result<Agent> {
    let lineage: Vec<_> = lineage.map(String::as_str).collect();
    let id = format!("{}:{}", harness.name(), lineage.join("/")).parse().map_err(malformed)?;
    Ok(Agent { may_run_twice: true, ..Agent::new(id) })
}

impl<'a> Payload<'a> {
    fn tool(&self) -> Result<&str> {
        self.tool_name.as_deref().ok_or_else(|| malformed("it has no `tool_name`"))
    }

    fn input(&self) -> Input<'_> {
        Input(&self.tool_input)
    }

    /// The part of the tool's response that `T` names. One that can't be read says nothing.
    fn response<T: Deserialize<'a> + Default>(&self) -> T {
        self.tool_response.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
    }

    /// The event of a tool that mflow acts on. Without an id from the harness, the input is the id.
    fn tool_event(&self, action: Option<Action>, ending: Option<Ending>) -> Result<Event> {
        let id = self.tool_use_id.clone().unwrap_or_else(|| {
            let mut input = self.tool_input.clone();
            input.sort_all_objects();
            blake3::hash(input.to_string().as_bytes()).to_hex()[..16].to_owned()
        });
        let input = &self.tool_input;
        let is_background =
            ["run_in_background", "is_background", "detach"].iter().any(|flag| input[flag] == true)
                || input["mode"] == "async";
        let ending = ending.map(|it| Ending { leaves_job: it.leaves_job || is_background, ..it });
        Ok(tool_event(id, self.tool()?, action, ending))
    }
}

fn tool_event(id: String, tool: &str, action: Option<Action>, ending: Option<Ending>) -> Event {
    let Some(call) = action.map(|action| ToolCall { id, tool: tool.to_owned(), action }) else {
        return Event::Other;
    };
    match ending {
        Some(ending) => Event::After(call, ending),
        None => Event::Before(call),
    }
}

/// A tool's arguments.
#[derive(Clone, Copy)]
struct Input<'a>(&'a Value);

impl Input<'_> {
    fn optional(self, name: &str) -> Option<String> {
        self.0.get(name)?.as_str().map(str::to_owned)
    }

    fn text(self, name: &str) -> Result<String> {
        self.optional(name)
            .ok_or_else(|| malformed(format_args!("the tool's input has no `{name}`")))
    }

    fn number(self, name: &str) -> Option<u64> {
        self.0.get(name).and_then(|value| value.as_u64().or_else(|| value.as_str()?.parse().ok()))
    }

    fn file(self, name: &str, intent: Intent) -> Result<Action> {
        Ok(Action::Files(vec![(path(&self.text(name)?), intent)]))
    }

    fn replacement(self, [old, new, all]: [&str; 3]) -> Result<Replacement> {
        Ok(Replacement { old: self.text(old)?, new: self.text(new)?, all: self.0[all] == true })
    }

    /// With no old text, harnesses write the new text as the whole file.
    fn edit(self, names: [&str; 3]) -> Result<Intent> {
        let replacement = self.replacement(names)?;
        Ok(if replacement.old.is_empty() {
            Intent::Replace(Some(replacement.new))
        } else {
            Intent::Edit(vec![replacement])
        })
    }

    fn edits(self, names: [&str; 3]) -> Result<Intent> {
        let edits = self.0["edits"].as_array().into_iter().flatten();
        edits.map(|edit| Input(edit).replacement(names)).collect::<Result<_>>().map(Intent::Edit)
    }

    fn shell(self, folder: &str) -> Result<Action> {
        Ok(Action::Shell {
            command: self.text("command")?,
            folder: self.optional(folder).as_deref().map(path),
        })
    }
}

/// A harness may accept a patch that mflow can't read, so then each file that it names is taken to
/// be rewritten.
fn patch_action(text: &str) -> Action {
    let Ok(files) = patch::parse(text) else {
        let markers =
            text.lines().filter_map(|line| line.trim().strip_prefix("*** ")?.split_once(": "));
        return Action::Files(
            markers.map(|(_, name)| (path(name.trim()), Intent::Replace(None))).collect(),
        );
    };
    Action::Files(
        files
            .iter()
            .flat_map(|file| file.intents())
            .map(|(name, intent)| (path(name), intent))
            .collect(),
    )
}

/// What a read showed. Where the harness says that it cut something, the text itself must prove it.
fn seen_in(shown: &str, uncut: Seen) -> Seen {
    const MARKS: [&str; 2] = ["truncated", "too large"];
    if MARKS.iter().any(|mark| shown.contains(mark)) {
        Seen::Output(shown.to_owned())
    } else {
        uncut
    }
}

/// A tool of mflow's MCP server, which each harness names with its own prefix.
fn mcp_action(tool: &str, prefix: &str) -> Option<Action> {
    tool.strip_prefix(prefix)
        .filter(|tool| crate::mcp::ACTING_TOOLS.contains(tool))
        .map(|tool| Action::Mcp(tool.to_owned()))
}

/// The events that Claude Code and Codex have in common, besides those of tools.
fn milestone(name: &str) -> Event {
    Event::Reached(match name {
        "SessionStart" | "SubagentStart" => Milestone::Started,
        "PostToolBatch" => Milestone::BatchEnded,
        "UserPromptSubmit" => Milestone::TurnBegan,
        "Stop" | "StopFailure" | "Interrupt" => Milestone::TurnEnded,
        "SessionEnd" | "SubagentStop" => Milestone::Ended,
        _ => return Event::Other,
    })
}
