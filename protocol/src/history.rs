//! What `commit` and `undo` ask of the journal, and tell it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{AgentId, Change, ChangeId, RepoPath, Reversal, Version, hex_version};

/// What to do with unsure changes that the selected agent may have made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unsure {
    Take,
    Leave,
}

impl std::str::FromStr for Unsure {
    type Err = crate::Error;

    fn from_str(word: &str) -> crate::Result<Self> {
        match word {
            "take" => Ok(Self::Take),
            "leave" => Ok(Self::Leave),
            _ => Err(crate::Error::usage("say `take` or `leave`")),
        }
    }
}

/// What a selection covers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selected {
    /// The selected agent and its subagents. Empty if the selection names none.
    pub agents: Vec<AgentId>,
    /// With the unsure changes that one of `agents` may have made.
    pub changes: BTreeSet<ChangeId>,
    /// The files of those changes, and the other names that they have had.
    pub files: Vec<FileHistory>,
    pub moves: Vec<Move>,
    /// Those of `changes` that a running command is still in the middle of.
    pub unfinished: Vec<Change>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileHistory {
    pub path: RepoPath,
    /// Oldest first.
    pub changes: Vec<Change>,
    /// Oldest first.
    pub receipts: Vec<Receipt>,
}

/// A deletion and a creation that together renamed a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub from: Change,
    pub to: Change,
}

/// Which changes a file's blob holds, as `mflow commit` made it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// Its mode and id. Absent where the commit has no such file.
    pub object: Option<String>,
    /// The file's last change when the commit was made.
    pub at: ChangeId,
    /// The blob has what the file had after this change,
    pub through: ChangeId,
    /// and these too, or not.
    pub except: Reversal,
    /// For a file that was renamed, the name and the blob under which it went on.
    pub moved_to: Option<(RepoPath, Option<String>)>,
}

/// What an undo makes of one file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revert {
    pub path: RepoPath,
    /// The file's last change when this was worked out. After another, it is worked out again.
    pub at: ChangeId,
    #[serde(with = "hex_version")]
    pub version: Version,
    /// The bytes of `version`, unless the journal has them.
    pub content: Option<String>,
    pub mode: Option<u32>,
    /// The changes that are taken back.
    pub changes: Vec<ChangeId>,
}
