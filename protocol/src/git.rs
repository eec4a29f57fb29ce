//! What a git command does to uncommitted work.

use serde::{Deserialize, Serialize};

use crate::{Place, Root};

/// A git command that uses the index or the stash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GitUse {
    pub root: Root,
    /// As it is named in a refusal: `git reset --hard`.
    pub name: String,
    pub sweep: Option<Sweep>,
    /// It runs the repository's commit hooks.
    pub runs_hooks: bool,
    pub makes_stash: bool,
    /// The stash that it applies or drops; `*` for all of them.
    pub takes_stash: Option<String>,
    #[serde(default)]
    pub imports: Vec<Import>,
}

/// How a git command brings a commit's work into files, and leaves it uncommitted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Import {
    /// Makes the files of its sweep as this revision has them.
    Files(String),
    /// Applies the difference between two revisions.
    Difference { from: String, to: String },
    /// Applies what this revision has gained since it parted from HEAD.
    Branch(String),
}

/// The uncommitted work that a git command takes with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sweep {
    pub effect: SweepEffect,
    pub places: Vec<Place>,
    pub except: Vec<Place>,
    pub tracked: bool,
    pub untracked: bool,
    /// It takes what is staged, wherever that is.
    pub staged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SweepEffect {
    Discard,
    Hide,
    Commit,
}
