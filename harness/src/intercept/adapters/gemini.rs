//! Gemini CLI. It has no ids for calls or subagents, and guesses at paths.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use mflow_protocol::{Agent, Intent, Lines, Milestone, Outcome, Result, Seen};
use serde_json::Value;

use super::{Event, Payload, mcp_action, path};
use crate::intercept::{Action, Ending};

pub fn abilities(agent: Agent) -> Agent {
    Agent { serial_edits: true, shared_identity: true, ..agent }
}

pub fn event(name: &str, payload: &Payload<'_>, cwd: &Path) -> Result<Event> {
    let ending = match name {
        "BeforeTool" => None,
        "AfterTool" => Some(ending(payload.tool()?, &payload.response())),
        "SessionStart" => return Ok(Event::Reached(Milestone::Started)),
        "BeforeAgent" => return Ok(Event::Reached(Milestone::TurnBegan)),
        "AfterAgent" => return Ok(Event::Reached(Milestone::TurnEnded)),
        "SessionEnd" => return Ok(Event::Reached(Milestone::Ended)),
        _ => return Ok(Event::Other),
    };
    let input = payload.input();
    let file = |intent: Intent| {
        let named = without_mention(cwd, &input.text("file_path")?);
        let guessed = matches!(intent, Intent::Edit(_)).then(|| guess(cwd, &named)).flatten();
        Ok(Some(Action::Files(vec![(guessed.unwrap_or(named), intent)])))
    };
    let action = match payload.tool()? {
        "read_file" => {
            let lines = Lines::window(input.number("start_line"), None);
            file(Intent::Read(Lines {
                last: input.number("end_line").unwrap_or(lines.last),
                ..lines
            }))
        }
        "write_file" => file(Intent::Replace(input.optional("content"))),
        "replace" => file(input.edit(["old_string", "new_string", "allow_multiple"])?),
        "run_shell_command" => input.shell("dir_path").map(Some),
        "invoke_agent" => Ok(Some(Action::Delegate)),
        tool => Ok(mcp_action(tool, "mcp_mflow_")),
    };
    payload.tool_event(action?, ending)
}

fn ending(tool: &str, response: &Value) -> Ending {
    let shown = response["llmContent"].as_str().unwrap_or_default();
    let window = || {
        let status =
            shown.lines().take(4).find_map(|line| line.strip_prefix("Status: Showing lines "))?;
        let (first, last) = status.split(' ').next()?.split_once('-')?;
        Some(Seen::Lines(Lines { first: first.parse().ok()?, last: last.parse().ok()? }))
    };
    let seen = match tool {
        "run_shell_command" => Seen::Output(shown.replacen("Output: ", "", 1)),
        _ if shown.contains("... [truncated]") => Seen::Output(shown.to_owned()),
        _ => window().unwrap_or(Seen::AsAsked),
    };
    let outcome = if response["error"].is_null() { Outcome::Done } else { Outcome::Failed };
    let written =
        response["returnDisplay"]["filePath"].as_str().filter(|_| tool == "replace").map(path);
    Ending { written, ..Ending::new(outcome, seen) }
}

/// It drops the `@` of a mention, unless there is a file of that name.
fn without_mention(cwd: &Path, name: &str) -> PathBuf {
    let is_literal = || cwd.join(path(name.split('/').next().unwrap_or(name))).exists();
    path(
        name.strip_prefix('@')
            .filter(|_| !is_literal())
            .map_or(name, |rest| rest.trim_start_matches('/')),
    )
}

/// For a relative path that doesn't exist, `replace` takes the one file that ends so among the
/// nearest folders. If this guess is wrong, the after-hook still learns the real path.
fn guess(cwd: &Path, named: &Path) -> Option<PathBuf> {
    /// It looks in 50, but skips ignored ones.
    const FOLDERS: usize = 200;
    if named.is_absolute() || cwd.join(named).exists() {
        return None;
    }
    let (mut queue, mut found) = (VecDeque::from([cwd.to_owned()]), Vec::new());
    for _ in 0..FOLDERS {
        let Some(folder) = queue.pop_front() else { break };
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                found.extend(Some(entry.path()).filter(|path| path.ends_with(named)));
            } else if entry.file_name() != ".git" && entry.file_name() != "node_modules" {
                queue.push_back(entry.path());
            }
        }
    }
    found.pop().filter(|_| found.is_empty())
}
