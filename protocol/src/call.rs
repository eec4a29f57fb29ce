//! A tool call as the coordinator sees it: what it will touch, and how it ended.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Hunk, Place, Replacement, Root, Shell};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// Unique among the agent's open calls. A repeat joins the first.
    pub id: String,
    /// The tool's name, for the journal.
    pub tool: String,
    /// The worktree that the agent works in.
    pub root: Root,
    pub targets: Vec<Target>,
    pub shell: Option<Shell>,
    /// The words of each mflow command that the call will run as this agent.
    pub announces: Vec<Vec<String>>,
    /// The call runs a subagent until it ends.
    pub delegates: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub place: Place,
    pub intent: Intent,
}

/// What a call does to one file. Text is in the encoding of [`crate::text::encode`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intent {
    Read(Lines),
    /// Writes the whole file, with this content if it is known.
    Replace(Option<String>),
    Edit(Vec<Replacement>),
    Patch(Vec<Hunk>),
    /// Changes whatever is there, like `>>` or `sed -i`.
    Amend,
    Delete,
    /// Takes the file elsewhere, content and all.
    MoveAway,
}

impl Intent {
    pub fn writes(&self) -> bool {
        !matches!(self, Self::Read(_))
    }
}

/// Lines `first..=last`, counted from 1. `last` may lie past the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lines {
    pub first: u64,
    pub last: u64,
}

impl Lines {
    pub const ALL: Self = Self { first: 1, last: u32::MAX as u64 };

    pub fn window(first: Option<u64>, count: Option<u64>) -> Self {
        let first = first.unwrap_or(1).max(1);
        Self {
            first,
            last: count.map_or(Self::ALL.last, |count| (first - 1).saturating_add(count)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallEnd {
    pub id: String,
    pub outcome: Outcome,
    pub seen: Seen,
    /// How long the tool ran, without the time that it spent at a permission prompt.
    pub ran_for: Option<Duration>,
    /// What the call wrote, where that turned out not to be what it had named.
    pub actual: Vec<Target>,
    /// Its command goes on in the background.
    pub leaves_job: bool,
    /// Its command is known to have exited with 0.
    pub has_succeeded: bool,
}

impl CallEnd {
    pub fn new(id: String, outcome: Outcome) -> Self {
        Self {
            id,
            outcome,
            seen: Seen::AsAsked,
            ran_for: None,
            actual: Vec::new(),
            leaves_job: false,
            has_succeeded: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The tool ran, and the agent was told so. For a shell, whatever its exit status.
    Done,
    Failed,
    /// The harness moved on without saying.
    Unknown,
}

/// What the model was shown of the files that a call read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Seen {
    AsAsked,
    Lines(Lines),
    /// Whatever of them is in this output.
    Output(String),
    Nothing,
}

/// A point in an agent's life that closes calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Milestone {
    Started,
    /// Every call that it made so far has finished, after-tool hooks included.
    BatchEnded,
    TurnBegan,
    TurnEnded,
    /// Its session ended, and with it those of its subagents.
    Ended,
}

impl Milestone {
    pub fn is_between_turns(self) -> bool {
        matches!(self, Self::TurnBegan | Self::TurnEnded)
    }
}
