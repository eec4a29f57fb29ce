//! What a shell command is understood to do. A change is the command's only if it fits.

use serde::{Deserialize, Serialize};

use crate::{GitUse, Hunk, Place};

/// What a shell command does beyond its targets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shell {
    /// It runs something that is not understood, and so could write any file.
    pub is_opaque: bool,
    /// It has git put other versions of files in the worktree.
    pub checks_out: bool,
    /// In the order in which the command makes them.
    pub writes: Vec<Writing>,
    pub git: Vec<GitUse>,
    /// For the least certain of its outputs.
    pub condition: Condition,
}

/// When a part of a command runs. Output that was never written can't explain a change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    #[default]
    Always,
    /// It has run if the command as a whole succeeds.
    Success,
    Unknown,
}

/// One part of a command, and the files that it writes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Writing<P = Place> {
    /// A file or a folder.
    pub place: P,
    /// If there are any, only the files whose names end in one of these.
    pub endings: Vec<String>,
    pub way: Way<P>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Way<P = Place> {
    Sets(String),
    Appends(String),
    /// Writes or appends a program's output. If it `streams`, that is all that the command does.
    Outputs {
        appends: bool,
        streams: bool,
    },
    /// Runs this script over the file, as `sed -i` does.
    Edits {
        script: String,
        dialect: Dialect,
    },
    Patches(Vec<Hunk>),
    /// Makes it a copy of this file, or of its counterpart in this folder.
    Copies(P),
    Removes,
    /// Makes it empty, if it doesn't exist.
    Touches,
    /// Makes it a symbolic link to this.
    Links(String),
    ChangesMode,
    /// Changes its layout, and perhaps which things it imports.
    Formats {
        fixes_imports: bool,
    },
    /// Adds, removes or updates these dependencies in a manifest; with none, any.
    Requires(Vec<String>),
    /// Rewrites a lock file.
    Locks,
    /// Changes it in a way that can't be told from anyone else's.
    Unknown,
}

impl<P> Way<P> {
    /// `None` if `locate` doesn't find the source of a copy.
    pub fn located<Q>(self, locate: impl FnOnce(P) -> Option<Q>) -> Option<Way<Q>> {
        Some(match self {
            Self::Copies(source) => Way::Copies(locate(source)?),
            Self::Sets(text) => Way::Sets(text),
            Self::Appends(text) => Way::Appends(text),
            Self::Outputs { appends, streams } => Way::Outputs { appends, streams },
            Self::Edits { script, dialect } => Way::Edits { script, dialect },
            Self::Patches(hunks) => Way::Patches(hunks),
            Self::Removes => Way::Removes,
            Self::Touches => Way::Touches,
            Self::Links(target) => Way::Links(target),
            Self::ChangesMode => Way::ChangesMode,
            Self::Formats { fixes_imports } => Way::Formats { fixes_imports },
            Self::Requires(names) => Way::Requires(names),
            Self::Locks => Way::Locks,
            Self::Unknown => Way::Unknown,
        })
    }
}

/// Whose regular expressions a script has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    Basic,
    Extended,
    Perl,
}
