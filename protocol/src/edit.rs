//! The ways in which a tool says how a file is to change.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replacement {
    pub old: String,
    pub new: String,
    pub all: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hunk {
    /// Lines to find, in order, before looking for the hunk: the text after each `@@`.
    pub after: Vec<String>,
    /// The index of the line at which a unified diff expects the hunk.
    pub at: Option<usize>,
    pub at_end: bool,
    /// Whether the file ends with a line break afterwards, if the hunk says.
    pub final_newline: Option<bool>,
    pub lines: Vec<HunkLine>,
}

/// A line without its line end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HunkLine {
    Keep(String),
    Remove(String),
    Add(String),
}
