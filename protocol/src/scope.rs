//! What a lease covers.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Glob, Key, RepoPath, Result, Root};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    File,
    Folder,
    Glob,
}

/// A file, folder or glob of a worktree, as a client names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub root: Root,
    pub path: RepoPath,
    pub shape: Shape,
}

impl Place {
    pub fn scope(&self) -> Result<Scope> {
        Ok(match self.shape {
            Shape::File => Scope::File(self.path.key()),
            Shape::Folder => Scope::Folder(self.path.key()),
            Shape::Glob => Scope::Glob(Glob::new(self.path.as_str())?),
        })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.path, if self.shape == Shape::Folder { "/" } else { "" })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    File(Key),
    /// The folder and everything below it.
    Folder(Key),
    Glob(Glob),
}

impl Scope {
    /// Whether some path could match both.
    pub fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Glob(a), Self::Glob(b)) => a.overlaps(b),
            (Self::Glob(glob), Self::File(key)) | (Self::File(key), Self::Glob(glob)) => {
                glob.overlaps_path(key, false)
            }
            (Self::Glob(glob), Self::Folder(key)) | (Self::Folder(key), Self::Glob(glob)) => {
                glob.overlaps_path(key, true)
            }
            // A "file" with a path below it is a folder that didn't exist when it was named.
            (Self::File(a) | Self::Folder(a), Self::File(b) | Self::Folder(b)) => {
                a.is_within(b) || b.is_within(a)
            }
        }
    }

    /// The leading names that every covered path has. Of two scopes that overlap, one's anchor
    /// starts with the other's.
    pub fn anchor(&self) -> Vec<&str> {
        match self {
            Self::File(key) | Self::Folder(key) => key.names().collect(),
            Self::Glob(glob) => glob.anchor().collect(),
        }
    }
}
