//! An agent that calls the real hook with Claude Code's payloads, and runs its tools itself.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

use crate::{Run, Running, Scratch};

#[derive(Clone)]
pub struct Agent {
    scratch: Scratch,
    session: String,
    subagent: Option<String>,
    pid: Option<u32>,
}

/// What the model would be told.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    pub refusal: Option<String>,
    pub notes: String,
    pub output: String,
}

impl Answer {
    #[track_caller]
    fn of(run: Run) -> Self {
        let run = run.ok();
        let said = run.json().pop().unwrap_or_default()["hookSpecificOutput"].take();
        assert!(
            said["permissionDecision"].is_null() || said["permissionDecision"] == "deny",
            "{run:#?}"
        );
        let text = |name: &str| said[name].as_str().map(str::to_owned);
        Self {
            refusal: text("permissionDecisionReason"),
            notes: text("additionalContext").unwrap_or_default(),
            output: String::new(),
        }
    }

    /// It went through, and mflow said nothing.
    #[track_caller]
    pub fn silent(self) -> Self {
        assert!(self.refusal.is_none() && self.notes.is_empty(), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn passed(self) -> Self {
        assert!(self.refusal.is_none(), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn noted(self, text: &str) -> Self {
        assert!(
            self.refusal.is_none() && self.notes.contains(text),
            "no note of {text:?} in {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn refused(self, text: &str) -> Self {
        assert!(
            self.refusal.as_ref().is_some_and(|refusal| refusal.contains(text)),
            "no refusal with {text:?} in {self:#?}"
        );
        self
    }
}

/// A tool call, whose steps a test can take one at a time.
pub struct Call {
    agent: Agent,
    fields: Value,
}

impl Call {
    pub fn payload(&self, event: &str, response: Value) -> Value {
        let mut payload = self.agent.payload(event);
        payload.as_object_mut().unwrap().extend(self.fields.as_object().unwrap().clone());
        payload["tool_response"] = response;
        payload
    }

    /// Starts the before-hook, which may wait.
    pub fn start(&self) -> impl FnOnce() -> Answer + use<> {
        let hook = self.agent.start_hook(&self.payload("PreToolUse", Value::Null));
        || Answer::of(hook.finish())
    }

    pub fn before(&self) -> Answer {
        self.start()()
    }

    /// Does what the tool does, and returns its response.
    pub fn run(&self) -> Value {
        let (scratch, input) = (&self.agent.scratch, &self.fields["tool_input"]);
        let text = |name: &str| input[name].as_str().unwrap();
        match self.fields["tool_name"].as_str().unwrap() {
            "Write" => scratch.write(text("file_path"), text("content")),
            "Edit" => scratch.write(
                text("file_path"),
                scratch.read(text("file_path")).replacen(text("old_string"), text("new_string"), 1),
            ),
            "Bash" => {
                let run = scratch.sh(text("command"));
                return json!({ "stdout": run.stdout + &run.stderr });
            }
            _ => {
                return json!({ "stdout": String::from_utf8_lossy(&std::fs::read(text("file_path")).unwrap_or_default()) });
            }
        }
        json!({})
    }

    pub fn after(&self, response: Value) -> Answer {
        self.end_with("PostToolUse", response)
    }

    pub fn end_with(&self, event: &str, response: Value) -> Answer {
        let output = response["stdout"].as_str().unwrap_or_default().to_owned();
        Answer {
            output,
            ..Answer::of(self.agent.start_hook(&self.payload(event, response)).finish())
        }
    }

    /// Runs the tool and its after-hook.
    pub fn finish(&self) -> Answer {
        self.after(self.run())
    }

    pub fn make(&self) -> Answer {
        let before = self.before();
        if before.refusal.is_some() {
            return before;
        }
        let after = self.finish();
        Answer { notes: before.notes + &after.notes, ..after }
    }
}

impl Agent {
    pub(crate) fn new(scratch: Scratch, session: &str) -> Self {
        Self { scratch, session: session.to_owned(), subagent: None, pid: None }
    }

    #[must_use]
    pub fn subagent(&self, id: &str) -> Self {
        Self { subagent: Some(id.to_owned()), ..self.clone() }
    }

    /// An agent whose harness is the process `pid`.
    #[must_use]
    pub fn in_process(self, pid: u32) -> Self {
        Self { pid: Some(pid), ..self }
    }

    fn payload(&self, event: &str) -> Value {
        json!({ "hook_event_name": event, "session_id": self.session, "agent_id": self.subagent, "cwd": self.scratch.top })
    }

    fn start_hook(&self, payload: &Value) -> Running {
        let mut command = self.scratch.hook();
        command.envs(self.pid.map(|pid| ("CLAUDE_PID", pid.to_string())));
        Running::start(&mut command, payload.to_string().as_bytes())
    }

    /// An event that is not about one tool, like `Stop`.
    pub fn event(&self, name: &str) -> &Self {
        Answer::of(self.start_hook(&self.payload(name)).finish()).silent();
        self
    }

    pub fn call(&self, tool: &str, mut input: Value) -> Call {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        if let Some(path) = input["file_path"].as_str() {
            input["file_path"] = json!(self.scratch.top.join(path));
        }
        let id = format!("toolu_{}_{}", std::process::id(), CALLS.fetch_add(1, Ordering::Relaxed));
        Call {
            agent: self.clone(),
            fields: json!({ "tool_name": tool, "tool_input": input, "tool_use_id": id }),
        }
    }

    pub fn reading(&self, path: &str) -> Call {
        self.call("Read", json!({ "file_path": path }))
    }

    pub fn writing(&self, path: &str, content: &str) -> Call {
        self.call("Write", json!({ "file_path": path, "content": content }))
    }

    pub fn editing(&self, path: &str, old: &str, new: &str) -> Call {
        self.call("Edit", json!({ "file_path": path, "old_string": old, "new_string": new }))
    }

    pub fn running(&self, command: &str) -> Call {
        self.call("Bash", json!({ "command": command }))
    }

    pub fn read(&self, path: &str) -> Answer {
        self.reading(path).make()
    }

    pub fn write(&self, path: &str, content: &str) -> Answer {
        self.writing(path, content).make()
    }

    pub fn edit(&self, path: &str, old: &str, new: &str) -> Answer {
        self.editing(path, old, new).make()
    }

    pub fn bash(&self, command: &str) -> Answer {
        self.running(command).make()
    }
}
