//! A scripted agent that calls the real hook command, as Claude Code would.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Barrier;
use std::time::Duration;

use mflow_protocol::{Error, Result};
use serde_json::{Value, json};

use crate::context::program;

pub const FILES: [&str; 2] = ["routes.txt", "schema.txt"];

pub struct Agent<'a> {
    top: &'a Path,
    name: String,
    number: usize,
    calls: u32,
}

fn pause(milliseconds: std::ops::Range<u64>) {
    std::thread::sleep(Duration::from_millis(rand::random_range(milliseconds)));
}

fn broken(error: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("a scripted agent failed: {error}"))
}

impl<'a> Agent<'a> {
    pub fn new(top: &'a Path, number: u8) -> Self {
        Self { top, name: format!("agent-{number}"), number: number.into(), calls: 0 }
    }

    /// All agents make their first read before any writes, so that they are sure to collide.
    pub fn work(mut self, edits: usize, start: &Barrier) -> Result<Vec<String>> {
        const MOST_ATTEMPTS: usize = 100;
        let mut start = Some(start);
        let mut written = Vec::new();
        for edit in 1..=edits {
            let file = self.top.join(FILES[(self.number / 4 + edit) % FILES.len()]);
            let line = format!("{} added line {edit}\n", self.name);
            for _ in 0..MOST_ATTEMPTS {
                let read = self
                    .call("Read", json!({ "file_path": file }), || std::fs::read_to_string(&file));
                start.take().map(Barrier::wait);
                let Some(content) = read?.map(|seen| seen + &line) else { continue };
                pause(30..120);
                let write = || {
                    pause(5..15);
                    std::fs::write(&file, &content)
                };
                if self
                    .call("Write", json!({ "file_path": file, "content": content }), write)?
                    .is_some()
                {
                    written.push(line);
                    break;
                }
            }
        }
        Ok(written)
    }

    /// `None` if the call was refused.
    fn call<T>(
        &mut self,
        tool: &str,
        input: Value,
        run: impl FnOnce() -> std::io::Result<T>,
    ) -> Result<Option<T>> {
        self.calls += 1;
        if self.hook("PreToolUse", tool, &input)?["hookSpecificOutput"]["permissionDecision"]
            == "deny"
        {
            return Ok(None);
        }
        let result = run().map_err(broken)?;
        self.hook("PostToolUse", tool, &input).map(|_| Some(result))
    }

    fn hook(&self, event: &str, tool: &str, input: &Value) -> Result<Value> {
        let payload = json!({
            "hook_event_name": event, "session_id": self.name, "cwd": self.top,
            "tool_name": tool, "tool_input": input, "tool_use_id": self.calls.to_string(),
        });
        let mut command = Command::new(program());
        command
            .args(["hook", "claude"])
            .current_dir(self.top)
            .env_remove("CLAUDE_PROJECT_DIR")
            .env_remove("CLAUDE_PID");
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(broken)?;
        child
            .stdin
            .take()
            .map(|mut stdin| stdin.write_all(payload.to_string().as_bytes()))
            .transpose()
            .map_err(broken)?;
        Ok(serde_json::from_slice(&child.wait_with_output().map_err(broken)?.stdout)
            .unwrap_or_default())
    }
}
