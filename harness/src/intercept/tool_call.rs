//! A tool call, whichever harness made it.

use std::path::PathBuf;
use std::time::Duration;

use mflow_protocol::{Intent, Outcome, Seen};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolCall {
    pub id: String,
    pub tool: String,
    pub action: Action,
}

/// Paths may be relative to the call's working folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Files(Vec<(PathBuf, Intent)>),
    Shell {
        command: String,
        folder: Option<PathBuf>,
    },
    /// A tool of mflow's MCP server.
    Mcp(String),
    /// Runs a subagent that has no identity of its own.
    Delegate,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub outcome: Outcome,
    pub seen: Seen,
    pub ran_for: Option<Duration>,
    /// The file that the tool wrote, where it may have chosen another than it was given.
    pub written: Option<PathBuf>,
    /// The harness lets the command go on in the background.
    pub leaves_job: bool,
    /// The harness says that the command exited with 0. Not all of them tell.
    pub has_succeeded: bool,
}

impl Ending {
    pub fn new(outcome: Outcome, seen: Seen) -> Self {
        Self {
            outcome,
            seen,
            ran_for: None,
            written: None,
            leaves_job: false,
            has_succeeded: false,
        }
    }
}
