//! Each harness's tools, as its model calls them.

use std::path::PathBuf;

use mflow_harness::Harness::{self, Claude, Codex, Gemini};
use serde_json::json;

use crate::model::Turn;

pub struct Tools<'a> {
    pub harness: Harness,
    pub turn: &'a mut Turn,
    pub top: PathBuf,
}

fn signed(sign: char, text: &str) -> String {
    text.lines().map(|line| format!("{sign}{line}\n")).collect()
}

/// Whether a write's result says that it was made.
pub fn succeeded(result: &str) -> bool {
    let signs = [
        "has been updated",
        "created successfully",
        "Success. Updated",
        "Successfully ",
        "Wrote file successfully",
        "Edit applied successfully",
    ];
    signs.iter().any(|sign| result.contains(sign))
}

/// Each returns all that the model is told.
impl Tools<'_> {
    pub fn read(&mut self, path: &str) -> String {
        match self.harness {
            Claude => self.turn.call("Read", json!({ "file_path": self.top.join(path) })),
            Codex => self.shell(&format!("cat {path}")),
            Gemini => self.turn.call("read_file", json!({ "file_path": path })),
            _ => self.turn.call("read", json!({ "filePath": path })),
        }
    }

    pub fn write(&mut self, path: &str, content: &str) -> String {
        match self.harness {
            Claude => self
                .turn
                .call("Write", json!({ "file_path": self.top.join(path), "content": content })),
            Codex => self.patch(&format!("*** Add File: {path}\n{}", signed('+', content))),
            Gemini => {
                self.turn.call("write_file", json!({ "file_path": path, "content": content }))
            }
            _ => self.turn.call("write", json!({ "filePath": path, "content": content })),
        }
    }

    /// `old` and `new` are whole lines.
    pub fn edit(&mut self, path: &str, old: &str, new: &str) -> String {
        match self.harness {
            Claude => self.turn.call("Edit", json!({ "file_path": self.top.join(path), "old_string": old, "new_string": new })),
            Codex => self.patch(&format!("*** Update File: {path}\n@@\n{}{}", signed('-', old), signed('+', new))),
            Gemini => self.turn.call("replace", json!({ "file_path": path, "instruction": "edit", "old_string": old, "new_string": new })),
            _ => self.turn.call("edit", json!({ "filePath": path, "oldString": old, "newString": new })),
        }
    }

    fn patch(&mut self, body: &str) -> String {
        self.turn.call("apply_patch", json!(format!("*** Begin Patch\n{body}*** End Patch\n")))
    }

    pub fn shell(&mut self, command: &str) -> String {
        match self.harness {
            Claude => self.turn.call("Bash", json!({ "command": command })),
            Codex => self.turn.call("exec_command", json!({ "cmd": command, "login": false })),
            Gemini => self.turn.call("run_shell_command", json!({ "command": command })),
            _ => self.turn.call("bash", json!({ "command": command, "description": "run" })),
        }
    }

    /// A tool of mflow's MCP server.
    pub fn mcp(&mut self, tool: &str, input: serde_json::Value) -> String {
        let prefix = match self.harness {
            Claude => "mcp__mflow__",
            Codex => "mcp__mflow.",
            Gemini => "mcp_mflow_",
            _ => "mflow_",
        };
        self.turn.call(&format!("{prefix}{tool}"), input)
    }
}
