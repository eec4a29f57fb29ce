//! The fixtures were captured from the real harnesses. Cursor's and Copilot's payloads follow their docs.

use mflow_client::Launcher;
use mflow_protocol::{Lines, Outcome, Seen};

use super::*;

fn hook(harness: &str, json: &str) -> Hook {
    let launcher = Launcher { program: PathBuf::new, environment: Vec::new };
    let surroundings = Surroundings {
        cwd: "/".into(),
        home: None,
        claude_project: None,
        claude_pid: None,
        launcher,
    };
    read(harness.parse().unwrap(), json, &surroundings).unwrap()
}

fn captured(name: &str) -> Hook {
    let json =
        std::fs::read_to_string(format!("{}/fixtures/{name}.json", env!("CARGO_MANIFEST_DIR")))
            .unwrap();
    hook(name.split('/').next().unwrap(), &json)
}

fn call(hook: Hook) -> ToolCall {
    let (Event::Before(call) | Event::After(call, _)) = hook.event else {
        panic!("not a call: {hook:?}")
    };
    call
}

fn files(hook: Hook) -> Vec<(String, Intent)> {
    let Action::Files(files) = call(hook).action else { panic!("not about files") };
    files.into_iter().map(|(path, intent)| (path.display().to_string(), intent)).collect()
}

fn ending(hook: Hook) -> Ending {
    let Event::After(_, ending) = hook.event else { panic!("not an end: {hook:?}") };
    ending
}

fn two_to_mine() -> Intent {
    Intent::Edit(vec![Replacement { old: "two".into(), new: "MINE".into(), all: false }])
}

#[test]
fn claude_codes_tools_become_intents() {
    assert_eq!(
        files(captured("claude/PreToolUse-Edit")),
        [("/project/a.txt".into(), two_to_mine())]
    );
    assert_eq!(
        files(captured("claude/PreToolUse-NotebookEdit")),
        [("/project/n.ipynb".into(), Intent::Replace(None))]
    );
    assert_eq!(
        captured("claude/PreToolUse-Write-subagent").agent.id.short(),
        "claude:9a611953/a62a361e"
    );
    assert_eq!(captured("claude/PreToolUse-Agent").event, Event::Other);
}

#[test]
fn a_read_counts_for_the_lines_that_were_shown() {
    assert_eq!(ending(captured("claude/PostToolUse-Read")).seen, Seen::AsAsked);
    assert_eq!(ending(captured("opencode/tool.execute.after-read")).seen, Seen::AsAsked);
    assert_eq!(
        ending(captured("codex/PostToolUse-Bash")).seen,
        Seen::Output("one\ntwo\nthree\n".into())
    );
    assert!(
        matches!(ending(captured("claude/PostToolUse-Bash")).seen, Seen::Output(output) if output.contains("CLAUDE_PID"))
    );

    let cut_short = |harness, event, tool, response| {
        let payload = json!({
            "session_id": "s",
            "hook_event_name": event,
            "tool_name": tool,
            "tool_input": { "file_path": "/f" },
            "tool_response": response,
        });
        assert_eq!(
            ending(hook(harness, &payload.to_string())).seen,
            Seen::Lines(Lines { first: 1, last: 2000 })
        );
    };
    cut_short(
        "claude",
        "PostToolUse",
        "Read",
        json!({ "file": { "startLine": 1, "numLines": 2000, "totalLines": 2500 } }),
    );
    cut_short(
        "gemini",
        "AfterTool",
        "read_file",
        json!({ "llmContent": "\nIMPORTANT\nStatus: Showing lines 1-2000 of 2500 total lines.\n" }),
    );
}

#[test]
fn failures_are_recognised() {
    for name in [
        "claude/PostToolUseFailure-Edit",
        "claude/PostToolUseFailure-Bash",
        "gemini/AfterTool-replace-error",
        "opencode/event.message.part.updated-write",
    ] {
        assert_eq!(ending(captured(name)).outcome, Outcome::Failed, "{name}");
    }
}

#[test]
fn ends_of_batches_turns_and_sessions_are_recognised() {
    let milestones = [
        ("claude/PostToolBatch", Milestone::BatchEnded),
        ("claude/Stop-subagents-running", Milestone::TurnEnded),
        ("claude/SubagentStop", Milestone::Ended),
        ("claude/SessionEnd", Milestone::Ended),
        ("codex/Interrupt", Milestone::TurnEnded),
        ("opencode/event.session.idle", Milestone::TurnEnded),
    ];
    for (name, milestone) in milestones {
        assert_eq!(captured(name).event, Event::Reached(milestone), "{name}");
    }
}

#[test]
fn a_patch_names_every_file_and_is_seen_once() {
    let expected = [
        ("/project/abs.txt", Intent::Replace(Some("x\n".into()))),
        ("del.txt", Intent::Delete),
        ("mv.txt", Intent::MoveAway),
        ("moved.txt", Intent::Replace(None)),
    ];
    assert_eq!(
        files(captured("codex/PreToolUse-apply_patch-multifile")),
        expected.map(|(path, intent)| (path.to_owned(), intent))
    );
    assert_eq!(files(captured("opencode/tool.execute.before-apply_patch")).len(), 2);
    assert_eq!(captured("codex/PreToolUse-Bash-heredoc").event, Event::Other);
    assert_eq!(
        patch_action("*** Update File: a\nnonsense"),
        Action::Files(vec![("a".into(), Intent::Replace(None))])
    );
}

#[test]
fn geminis_calls_get_ids_and_their_real_paths() {
    assert_eq!(
        call(captured("gemini/BeforeTool-write_file")).id,
        call(captured("gemini/AfterTool-write_file")).id
    );
    assert_eq!(
        ending(captured("gemini/AfterTool-replace-bare-name")).written,
        Some("/project/sub/deep.txt".into())
    );
    assert_eq!(call(captured("gemini/BeforeTool-invoke_agent")).action, Action::Delegate);
}

#[test]
fn a_response_cut_in_the_middle_of_a_character_still_ends_its_call() {
    let payload = r#"{"session_id":"s","hook_event_name":"PostToolUse","tool_name":"Bash",
        "tool_input":{"command":"ls"},"tool_response":{"stdout":"\ud83d"}}"#;
    assert_eq!(ending(hook("claude", payload)).outcome, Outcome::Done);
}

#[test]
fn cursor_and_copilot_are_recognised_behind_claude_codes_settings() {
    let refusal = Message { text: "no".into(), is_refusal: true };
    let cursor = json!({
        "hook_event_name": "preToolUse",
        "cursor_version": "2",
        "conversation_id": "c",
        "tool_name": "Delete",
        "tool_input": { "file_path": "/f" },
    });
    let cursor = hook("claude", &cursor.to_string());
    assert_eq!(
        (cursor.agent.id.as_str(), answer(&cursor, &Message::default()).as_str()),
        ("cursor:c", "{}\n")
    );
    assert_eq!(answer(&cursor, &refusal), "{\"permission\":\"deny\",\"agent_message\":\"no\"}\n");

    let input = json!({ "path": "/f", "old_str": "two", "new_str": "MINE" });
    let own = json!({
        "sessionId": "c",
        "timestamp": 1,
        "cwd": "/",
        "toolName": "edit",
        "toolArgs": input.to_string(),
    });
    let borrowed = json!({
        "hook_event_name": "PreToolUse",
        "session_id": "c",
        "timestamp": "now",
        "tool_name": "Edit",
        "tool_input": input,
    });
    let [own, borrowed] =
        [hook("copilot", &own.to_string()), hook("claude", &borrowed.to_string())];
    assert!(
        own.agent == borrowed.agent
            && answer(&borrowed, &refusal).starts_with("{\"permissionDecision\":\"deny\"")
    );
    let [own, borrowed] = [own, borrowed].map(call);
    assert_eq!(
        (own.id, own.action),
        (borrowed.id, Action::Files(vec![("/f".into(), two_to_mine())]))
    );
}
