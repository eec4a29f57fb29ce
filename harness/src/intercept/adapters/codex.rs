//! Codex. It reads through the shell, and says nothing of a patch that fails.

use mflow_protocol::{Agent, Outcome, Result, Seen};

use super::{Event, Payload, mcp_action, milestone, patch_action};
use crate::intercept::{Action, Ending};

/// The next patch closes one that failed.
pub fn abilities(agent: Agent) -> Agent {
    Agent { serial_edits: true, hears_before: true, ..agent }
}

pub fn event(name: &str, payload: &Payload<'_>) -> Result<Event> {
    let ending = match name {
        "PreToolUse" => None,
        "PostToolUse" => Some(Ending::new(Outcome::Done, Seen::Output(payload.response()))),
        "SubagentStop" if payload.agent_id.is_none() => return Ok(Event::Other),
        _ => return Ok(milestone(name)),
    };
    let input = payload.input();
    let action = match payload.tool()? {
        "apply_patch" => Some(patch_action(&input.text("command")?)),
        "Bash" => Some(input.shell("workdir")?).filter(|shell| !becomes_patch(shell)),
        tool => mcp_action(tool, "mcp__mflow__"),
    };
    payload.tool_event(action, ending)
}

/// Codex turns `[cd DIR &&] apply_patch <<EOF` into a patch call, which has hooks of its own.
fn becomes_patch(shell: &Action) -> bool {
    let Action::Shell { command, .. } = shell else { return false };
    let Some((head, document)) = command.trim().split_once("<<") else { return false };
    let program = if head.starts_with("cd ") {
        head.split_once("&&").map_or(head, |(_, rest)| rest)
    } else {
        head
    };
    let end = document.lines().next().unwrap_or_default().trim_matches([' ', '-', '\'', '"']);
    matches!(program.trim(), "apply_patch" | "applypatch") && document.lines().last() == Some(end)
}
