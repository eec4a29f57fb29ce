//! The journal's records, and ways to select them.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{AgentId, Hunk, Intent, Place, Replacement, RepoPath, Root, Timestamp};

pub use blake3::Hash;

/// A file's content, by hash; `None` where there is no file.
pub type Version = Option<Hash>;

/// A change's position in the journal.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ChangeId(pub u64);

impl fmt::Display for ChangeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// A write that passed the guard.
    Edit,
    /// Made by a command or after-tool hook that is understood to write this file in this way.
    Shell,
    /// Made outside the guard. Its author is unsure, until someone assigns it.
    External,
    /// What git only moved about, as in a checkout, a stash or its pop. It is nobody's edit.
    Git,
    Repair,
    Undo,
    Restore,
    /// Never in the file: the content of a refused write.
    Refused,
    /// No longer in the file: lines that were overwritten unseen.
    Buried,
}

impl ChangeKind {
    /// Whether the file really went from `before` to `after`.
    pub fn is_applied(self) -> bool {
        !matches!(self, Self::Refused | Self::Buried)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Edit => "edit",
            Self::Shell => "shell",
            Self::External => "external",
            Self::Git => "git",
            Self::Repair => "repair",
            Self::Undo => "undo",
            Self::Restore => "restore",
            Self::Refused => "refused",
            Self::Buried => "buried",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub id: ChangeId,
    pub time: Timestamp,
    pub path: RepoPath,
    pub kind: ChangeKind,
    /// Absent where the author is unsure.
    pub agent: Option<AgentId>,
    /// For an unsure change, the agents that may have made it. A person always may have.
    #[serde(default)]
    pub candidates: Vec<AgentId>,
    /// For a restore, whose work it brings back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<AgentId>,
    pub call: Option<String>,
    pub tool: Option<String>,
    #[serde(with = "hex_version")]
    pub before: Version,
    #[serde(with = "hex_version")]
    pub after: Version,
    /// Permission bits, where they are known.
    #[serde(default)]
    pub mode_before: Option<u32>,
    #[serde(default)]
    pub mode_after: Option<u32>,
    /// The commit that was checked out.
    #[serde(default)]
    pub head: Option<String>,
    #[serde(default, skip_serializing_if = "Reversal::is_empty")]
    pub reversal: Reversal,
    /// Undone, or for a refused or buried version, restored.
    pub settled: bool,
}

impl Change {
    pub fn is_unsure(&self) -> bool {
        self.kind == ChangeKind::External && self.agent.is_none()
    }

    /// The agent whose work it is.
    pub fn worker(&self) -> Option<&AgentId> {
        match self.kind {
            ChangeKind::Git => None,
            ChangeKind::Restore => self.owner.as_ref(),
            _ => self.agent.as_ref(),
        }
    }

    /// What undoing it amounts to.
    pub fn inverse(&self) -> Reversal {
        match self.reversal.is_empty() {
            true => Reversal { undoes: vec![self.id], redoes: Vec::new() },
            false => Reversal {
                undoes: self.reversal.redoes.clone(),
                redoes: self.reversal.undoes.clone(),
            },
        }
    }
}

/// The earlier changes that an undo, a stash or the like takes out of a file, and puts back.
/// A change that has one adds nothing of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reversal {
    pub undoes: Vec<ChangeId>,
    pub redoes: Vec<ChangeId>,
}

impl Reversal {
    pub fn is_empty(&self) -> bool {
        self.undoes.is_empty() && self.redoes.is_empty()
    }

    /// How much more often each change is redone than undone.
    pub fn count(reversals: impl IntoIterator<Item = Self>) -> BTreeMap<ChangeId, i64> {
        let mut net = BTreeMap::new();
        for Self { undoes, redoes } in reversals {
            undoes.into_iter().for_each(|id| *net.entry(id).or_default() -= 1);
            redoes.into_iter().for_each(|id| *net.entry(id).or_default() += 1);
        }
        net
    }
}

/// One after another. A change that is undone and then redone is in neither list.
impl FromIterator<Reversal> for Reversal {
    fn from_iter<I: IntoIterator<Item = Self>>(reversals: I) -> Self {
        let net = Self::count(reversals);
        let with_sign = |sign| {
            net.iter().filter(|(_, count)| count.signum() == sign).map(|(id, _)| *id).collect()
        };
        Self { undoes: with_sign(-1), redoes: with_sign(1) }
    }
}

/// Part of one worktree's journal. All of the conditions apply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    pub root: Root,
    /// An id, a short name or an unambiguous prefix; with its subagents.
    pub agent: Option<String>,
    /// Files or folders.
    pub paths: Vec<RepoPath>,
    pub changes: Vec<ChangeId>,
    pub last: Option<usize>,
    /// Only the latest turn that changed anything.
    pub turn: bool,
    /// Only refused and buried versions.
    pub kept: bool,
    /// Only what is older, for paging.
    pub before: Option<ChangeId>,
    /// If the journal is slow to catch up, what it has so far will do.
    pub so_far: bool,
}

impl Selection {
    /// Whether it picks changes by where they stand in the journal, and so also committed ones.
    pub fn is_by_position(&self) -> bool {
        self.last.is_some() || !self.changes.is_empty()
    }

    pub fn all(root: Root) -> Self {
        Self {
            root,
            agent: None,
            paths: Vec::new(),
            changes: Vec::new(),
            last: None,
            turn: false,
            kept: false,
            before: None,
            so_far: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileDiff {
    #[serde(flatten)]
    pub change: Change,
    /// A unified diff, with its file header.
    pub diff: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlameLine {
    pub line: usize,
    pub text: String,
    /// Absent for a line that is older than the journal.
    pub change: Option<ChangeId>,
    pub agent: Option<AgentId>,
    pub candidates: Vec<AgentId>,
}

/// One file of a patch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FilePatch<P = Place> {
    Add {
        path: P,
        content: String,
        executable: Option<bool>,
        must_be_new: bool,
    },
    Update {
        path: P,
        move_to: Option<P>,
        hunks: Vec<Hunk>,
        executable: Option<bool>,
    },
    Edit {
        path: P,
        replacements: Vec<Replacement>,
    },
    /// The hunks, if there are any, must account for all of the file.
    Delete {
        path: P,
        hunks: Vec<Hunk>,
    },
}

impl<P> FilePatch<P> {
    /// Every path that it touches, both ends of a move included.
    pub fn paths(&self) -> impl Iterator<Item = &P> {
        let (path, destination) = match self {
            Self::Add { path, .. } | Self::Edit { path, .. } | Self::Delete { path, .. } => {
                (path, None)
            }
            Self::Update { path, move_to, .. } => (path, move_to.as_ref()),
        };
        std::iter::once(path).chain(destination)
    }

    pub fn try_map<Q, E>(self, mut map: impl FnMut(P) -> Result<Q, E>) -> Result<FilePatch<Q>, E> {
        Ok(match self {
            Self::Add { path, content, executable, must_be_new } => {
                FilePatch::Add { path: map(path)?, content, executable, must_be_new }
            }
            Self::Edit { path, replacements } => FilePatch::Edit { path: map(path)?, replacements },
            Self::Delete { path, hunks } => FilePatch::Delete { path: map(path)?, hunks },
            Self::Update { path, move_to, hunks, executable } => FilePatch::Update {
                path: map(path)?,
                move_to: move_to.map(map).transpose()?,
                hunks,
                executable,
            },
        })
    }

    /// What it does to each of its paths.
    pub fn intents(&self) -> Vec<(&P, Intent)> {
        match self {
            Self::Add { path, content, .. } => vec![(path, Intent::Replace(Some(content.clone())))],
            Self::Edit { path, replacements } => vec![(path, Intent::Edit(replacements.clone()))],
            Self::Delete { path, .. } => vec![(path, Intent::Delete)],
            Self::Update { path, move_to: None, hunks, .. } => {
                vec![(path, Intent::Patch(hunks.clone()))]
            }
            Self::Update { path, move_to: Some(destination), .. } => {
                vec![(path, Intent::MoveAway), (destination, Intent::Replace(None))]
            }
        }
    }
}

/// What a patch, undo or restore did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applied {
    pub changes: Vec<Change>,
    pub notes: Vec<String>,
}

/// Serializes a [`Version`] as hexadecimal text.
pub mod hex_version {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    use super::{Hash, Version};

    pub fn serialize<S: Serializer>(version: &Version, serializer: S) -> Result<S::Ok, S::Error> {
        version.map(|hash| hash.to_string()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Version, D::Error> {
        let hex = Option::<String>::deserialize(deserializer)?;
        hex.map(Hash::from_hex).transpose().map_err(de::Error::custom)
    }
}
