//! What goes into which file, for each harness.

use std::path::Path;

use mflow_protocol::limits;
use serde_json::{Value, json};

use super::document::{self, Addition};
use crate::Harness;

const PLUGIN: &str = include_str!("../../plugin/mflow.js");

#[derive(Clone, Copy)]
pub enum UserFile {
    Home(&'static str),
    Codex(&'static str),
}

pub struct Recipe {
    /// Relative to the worktree.
    pub project: &'static str,
    /// Used instead if git tracks the project's file.
    pub user: Option<UserFile>,
    /// Used as well, because the harness misses the project's file when it starts in a subfolder.
    pub needs_user: bool,
    pub addition: Addition,
}

/// The names of its programs, and its folder in the user's home.
pub fn traces(harness: Harness) -> (&'static [&'static str], &'static str) {
    match harness {
        Harness::Claude => (&["claude"], ".claude"),
        Harness::Codex => (&["codex"], ".codex"),
        Harness::Gemini => (&["gemini"], ".gemini"),
        Harness::OpenCode => (&["opencode"], ".config/opencode"),
        Harness::MendCode => (&["mendcode"], ".config/mendcode"),
        Harness::Cursor => (&["cursor-agent", "cursor"], ".cursor"),
        Harness::Copilot => (&["copilot"], ".copilot"),
    }
}

/// The one with the hooks comes first. They run the words of `hook`, with the harness's name.
pub fn recipes(harness: Harness, program: &str, hook: &[&str]) -> Vec<Recipe> {
    let words = [hook, &[harness.name()]].concat();
    let command = shlex::try_join(words.iter().copied()).unwrap_or_default();
    let seconds = limits::HARNESS_TIMEOUT.as_secs();
    let server = || Addition::McpServer(json!({ "command": program, "args": ["mcp"] }));
    let recipe = |project, user, addition| Recipe { project, user, needs_user: false, addition };
    let plugin = |project| {
        let source = PLUGIN
            .replace(r#"PROGRAM = "mflow""#, &format!("PROGRAM = {}", json!(program)))
            .replace(r#"HOOK = ["mflow-hook", "opencode"]"#, &format!("HOOK = {}", json!(words)));
        vec![recipe(project, None, Addition::File(source))]
    };
    match harness {
        Harness::Claude => {
            // With `args` the hook is run directly, which saves starting a shell.
            let hook = json!({ "type": "command", "command": words[0], "args": words[1..], "timeout": seconds });
            let (writers, others) =
                ("Write|Edit|MultiEdit|NotebookEdit", "Read|Bash|mcp__mflow__.*");
            let mut strict = hook.clone();
            strict["onFailure"] = "block".into();
            let mut hooks = groups(
                &hook,
                Some(&format!("^({writers}|{others})$")),
                "PostToolUse PostToolUseFailure PermissionDenied",
            );
            hooks.extend(groups(&strict, Some(writers), "PreToolUse"));
            hooks.extend(groups(&hook, Some(&format!("^({others})$")), "PreToolUse"));
            hooks.extend(groups(&hook, None, "PostToolBatch UserPromptSubmit Stop SubagentStart SubagentStop SessionStart SessionEnd"));
            vec![
                recipe(".claude/settings.local.json", None, Addition::Hooks(hooks)),
                recipe(".mcp.json", None, server()),
            ]
        }
        Harness::Codex => {
            let hook = json!({ "type": "command", "command": command, "timeout": seconds });
            let mut hooks = groups(
                &hook,
                Some("^(apply_patch|Bash|mcp__mflow__.*)$"),
                "PreToolUse PostToolUse",
            );
            hooks.extend(groups(
                &hook,
                None,
                "UserPromptSubmit Stop SubagentStart SubagentStop SessionStart",
            ));
            // Codex allows these two no more than a moment.
            hooks.extend(groups(
                &json!({ "type": "command", "command": command, "timeout": 1 }),
                None,
                "Interrupt SessionEnd",
            ));
            vec![
                recipe(
                    ".codex/hooks.json",
                    Some(UserFile::Codex("hooks.json")),
                    Addition::Hooks(hooks),
                ),
                recipe(
                    ".codex/config.toml",
                    Some(UserFile::Codex("config.toml")),
                    Addition::TomlMcpServer(program.to_owned()),
                ),
            ]
        }
        Harness::Gemini => {
            let hook = json!({ "type": "command", "name": "mflow", "command": command, "timeout": seconds * 1000 });
            let tools =
                "^(read_file|write_file|replace|run_shell_command|invoke_agent|mcp_mflow_.*)$";
            let mut hooks = groups(&hook, Some(tools), "BeforeTool AfterTool");
            hooks.extend(groups(&hook, None, "BeforeAgent AfterAgent SessionStart SessionEnd"));
            let (project, user) =
                (".gemini/settings.json", Some(UserFile::Home(".gemini/settings.json")));
            vec![
                Recipe { project, user, needs_user: true, addition: Addition::Hooks(hooks) },
                recipe(project, user, server()),
            ]
        }
        Harness::OpenCode => plugin(".opencode/plugins/mflow.js"),
        Harness::MendCode => plugin(".mendcode/plugins/mflow.js"),
        Harness::Cursor => {
            let hooks = flat(
                &json!({ "command": command, "timeout": seconds }),
                "preToolUse postToolUse postToolUseFailure stop sessionStart sessionEnd",
            );
            vec![recipe(
                ".cursor/hooks.json",
                Some(UserFile::Home(".cursor/hooks.json")),
                Addition::VersionedHooks(hooks),
            )]
        }
        Harness::Copilot => {
            let hook = json!({ "type": "command", "bash": command, "timeoutSec": seconds });
            let hooks = flat(
                &hook,
                "preToolUse postToolUse postToolUseFailure agentStop sessionStart sessionEnd",
            );
            vec![recipe(".github/hooks/mflow.json", None, Addition::VersionedHooks(hooks))]
        }
    }
}

fn flat(entry: &Value, events: &str) -> Vec<(String, Value)> {
    events.split(' ').map(|event| (event.to_owned(), entry.clone())).collect()
}

fn groups(hook: &Value, matcher: Option<&str>, events: &str) -> Vec<(String, Value)> {
    flat(
        &matcher.map_or_else(
            || json!({ "hooks": [hook] }),
            |matcher| json!({ "matcher": matcher, "hooks": [hook] }),
        ),
        events,
    )
}

/// Whether the harness runs another hook, such as a formatter, after its tools.
pub fn has_other_after_hooks(harness: Harness, top: &Path, home: Option<&Path>) -> bool {
    let (files, events): (&[&str], &[&str]) = match harness {
        Harness::Claude => {
            (&[".claude/settings.json", ".claude/settings.local.json"], &["PostToolUse"])
        }
        Harness::Codex => (&[".codex/hooks.json"], &["PostToolUse"]),
        Harness::Gemini => (&[".gemini/settings.json"], &["AfterTool"]),
        Harness::Cursor => (&[".cursor/hooks.json"], &["postToolUse", "afterFileEdit"]),
        Harness::OpenCode | Harness::MendCode | Harness::Copilot => return false,
    };
    let paths = [top]
        .into_iter()
        .chain(home)
        .flat_map(|folder| files.iter().map(move |file| folder.join(file)));
    paths.filter_map(|path| document::read_json(&path)).any(|settings| {
        let entries =
            events.iter().filter_map(|event| settings["hooks"][event].as_array()).flatten();
        entries
            .flat_map(document::handlers)
            .any(|handler| document::mflow_program(handler).is_none())
    })
}
