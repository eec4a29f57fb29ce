//! Whether a call may run, and why not, as facts. `mflow_client::wording` puts them in words.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{AgentId, Change, ChangeId, Error, RepoPath, SweepEffect};

/// The answer to a call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub refusal: Option<Refusal>,
    /// Written for a model.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    NoLease(Error),
    /// The guard's first few objections, and the other files that it has any to.
    Guard {
        objections: Vec<Objection>,
        more: Vec<RepoPath>,
    },
    /// The coordinator could not be asked.
    Unguarded(Error),
}

impl Refusal {
    pub const MOST_EXPLAINED: usize = 4;

    /// `None` if there are no objections.
    pub fn by_guard(mut objections: Vec<Objection>) -> Option<Self> {
        let rest = objections.split_off(objections.len().min(Self::MOST_EXPLAINED));
        let mut more = Vec::new();
        for objection in rest {
            match objection {
                Objection::TooLarge { path, .. } | Objection::Overlap { path, .. } => {
                    more.push(path)
                }
                Objection::Stale(file) => more.push(file.path),
                of_git => objections.push(of_git),
            }
        }
        (!objections.is_empty()).then_some(Self::Guard { objections, more })
    }
}

/// What the guard has against one file or git command of a call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Objection {
    TooLarge {
        path: RepoPath,
        limit: Error,
    },
    Stale(Box<StaleFile>),
    /// The write would conflict with these.
    Overlap {
        path: RepoPath,
        changes: Vec<UnmergedChange>,
    },
    /// A git command of `agent` would take others' uncommitted work.
    Sweep {
        command: String,
        effect: SweepEffect,
        agent: AgentId,
        others: Authors,
        /// The first few that were found.
        paths: BTreeSet<RepoPath>,
    },
    ForeignStash {
        command: String,
        owner: AgentId,
    },
}

/// A file that holds something which its writer has not seen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StaleFile {
    pub path: RepoPath,
    pub others: Authors,
    pub has_read: bool,
    pub unseen: Option<Excerpt>,
    /// The journal has what was to be written, under this number.
    pub kept: Option<ChangeId>,
    pub is_reserved: bool,
    pub next: NextStep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NextStep {
    IncludeTheirChanges,
    MatchCurrentText,
    Read,
    Repeat,
    KeepOrRepeat,
}

/// Another checkout's change to a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnmergedChange {
    pub checkout: String,
    pub branch: Option<String>,
    pub agent: Option<AgentId>,
    pub diff: Excerpt,
}

/// As much of a diff as a model is shown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Excerpt {
    Diff {
        start: String,
        more_lines: usize,
    },
    Deleted,
    /// The file is not text, or its bytes are unknown.
    Unavailable,
}

impl Excerpt {
    pub fn of(diff: &str) -> Self {
        let (start, rest) =
            diff.split_at(diff.floor_char_boundary(crate::limits::SHOWN_DIFF_BYTES));
        Self::Diff { start: start.to_owned(), more_lines: rest.lines().count() }
    }
}

/// Who made some changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Authors {
    /// `None` stands for the unsure ones.
    pub agents: BTreeSet<Option<AgentId>>,
    /// Whose those may be.
    pub candidates: BTreeSet<AgentId>,
}

impl Authors {
    pub fn of(changes: &[Change]) -> Self {
        Self {
            agents: changes.iter().map(|change| change.agent.clone()).collect(),
            candidates: changes.iter().flat_map(|change| change.candidates.clone()).collect(),
        }
    }

    pub fn known(&self) -> Vec<AgentId> {
        self.agents.iter().flatten().cloned().collect()
    }
}
