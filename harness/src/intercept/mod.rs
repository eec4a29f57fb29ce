//! Puts every harness's tool calls through one gate.
//!
//! An adapter translates a payload to a [`ToolCall`] and a verdict back. No rule of the guard is here.

mod adapters;
mod gate;
mod tool_call;

use std::path::{Path, PathBuf};
use std::process::Command;

use mflow_client::Launcher;
use mflow_client::worktree::Worktree;
use mflow_protocol::{Error, Milestone, Verdict, limits, text};

use crate::Harness;
pub use gate::Gate;
pub use tool_call::{Action, Ending, ToolCall};

/// What a hook's process knows besides its payload. None of it says who the agent is.
pub struct Surroundings {
    pub cwd: PathBuf,
    pub home: Option<PathBuf>,
    /// Claude Code's project folder and process, from the variables that it sets.
    pub claude_project: Option<PathBuf>,
    pub claude_pid: Option<u32>,
    pub launcher: Launcher,
}

/// What the hook's process prints and exits with.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Answer {
    pub stdout: String,
    pub stderr: String,
    pub status: u8,
}

impl Answer {
    /// Harnesses take exit status 2 as a refusal. It may have been a write, so that is the safe side.
    pub fn unreadable(error: &Error, surroundings: &Surroundings) -> Self {
        match Worktree::active_around(&surroundings.cwd) {
            Some(_) => Self {
                stdout: String::new(),
                stderr: format!("mflow: {error}; {}\n", error.hint),
                status: 2,
            },
            None => Self::default(),
        }
    }
}

/// Handles one hook. It never answers "allow", which would skip the harness's own permission prompt.
pub fn hook(named: Harness, payload: &[u8], surroundings: &Surroundings) -> Answer {
    let payload = text::encode(payload);
    let mut hook = match adapters::read(named, payload.trim_start_matches('\u{FEFF}'), surroundings)
    {
        Ok(hook) => hook,
        Err(error) => return Answer::unreadable(&error, surroundings),
    };
    if matches!(hook.event, adapters::Event::Reached(it) if it == Milestone::Started || it.is_between_turns())
    {
        let top = Worktree::active_around(&hook.cwd).map(|worktree| worktree.top);
        hook.agent.after_hooks = top.is_some_and(|top| {
            crate::install::has_other_after_hooks(hook.harness, &top, surroundings.home.as_deref())
        });
    }
    let project =
        surroundings.claude_project.as_deref().filter(|_| hook.harness == Harness::Claude);
    let gate = Gate {
        agent: &hook.agent,
        cwd: &hook.cwd,
        project,
        home: surroundings.home.as_deref(),
        launcher: &surroundings.launcher,
        wait: limits::HOOK_WAIT,
        parsed: None,
    };
    let (verdict, trouble) = match &hook.event {
        adapters::Event::Before(call) => gate.before(call),
        adapters::Event::After(call, ending) => gate.after(call, ending),
        adapters::Event::Reached(milestone) => (Verdict::default(), gate.reached(*milestone).err()),
        adapters::Event::Other => (Verdict::default(), None),
    };
    if let adapters::Event::After(ToolCall { action: Action::Shell { command, .. }, .. }, _) =
        &hook.event
        && command.contains("git")
        && command.contains(" clean ")
    {
        restore_hooks(&hook.cwd, &surroundings.launcher);
    }
    let stderr =
        trouble.map(|error| format!("mflow: {error}; {}\n", error.hint)).unwrap_or_default();
    Answer { stdout: adapters::answer(&hook, &verdict.into()), stderr, status: 0 }
}

/// `git clean -x` deletes the harnesses' settings along with every other ignored file.
fn restore_hooks(cwd: &Path, launcher: &Launcher) {
    if Worktree::active_around(cwd).is_some() {
        // If this fails, `status` reports the hooks as missing.
        let _ = Command::new((launcher.program)()).arg("hook-worktrees").current_dir(cwd).output();
    }
}
