//! Paths inside a worktree, and the keys under which they are leased.

use std::fmt;
use std::path::{Path, PathBuf};

use icu_casemap::CaseMapper;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use crate::{Error, Result, limits, text};

/// The resolved, absolute path of a worktree.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Root(String);

impl Root {
    pub fn new(path: &Path) -> Self {
        Self(text::from_path(path))
    }

    pub fn to_path(&self) -> PathBuf {
        text::to_path(&self.0)
    }
}

impl fmt::Display for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::one_line(&self.0))
    }
}

/// Whoever writes these can run commands later, or widen a permission.
pub const SETTINGS: [&str; 13] = [
    ".git",
    ".mflow",
    ".claude",
    ".codex",
    ".cursor",
    ".gemini",
    ".mendcode",
    ".opencode",
    ".mcp.json",
    "opencode.json",
    "opencode.jsonc",
    ".github/hooks",
    ".worktreeinclude",
];

/// A name on disk, relative to its worktree and unable to leave it. Empty for the worktree itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RepoPath(String);

impl RepoPath {
    pub fn from_relative(path: &Path) -> Result<Self> {
        text::from_path(path).try_into()
    }

    /// In the encoding of [`text::encode`].
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn to_path(&self) -> PathBuf {
        text::to_path(&self.0)
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether this is `folder` or lies below it.
    pub fn is_within(&self, folder: &Self) -> bool {
        is_within(&self.0, &folder.0)
    }

    /// Whether it is one of the [`SETTINGS`], or lies in one, in any folder and letter case.
    pub fn is_setting(&self) -> bool {
        let folded = format!("/{}/", fold(&self.0));
        SETTINGS.iter().any(|setting| folded.contains(&format!("/{setting}/")))
    }

    pub fn key(&self) -> Key {
        Key(fold(&self.0))
    }
}

impl TryFrom<String> for RepoPath {
    type Error = Error;

    fn try_from(path: String) -> Result<Self> {
        limits::PATH_BYTES.check(text::decode(&path).len())?;
        // Escapes may stand only for bytes that need them, or one could smuggle in a `/` or a `.`.
        let is_canonical = path.is_ascii() || text::encode(&text::decode(&path)) == path;
        let is_name = |name: &str| !matches!(name, "" | "." | "..") && !name.contains('\0');
        if path.is_empty() || (is_canonical && path.split('/').all(is_name)) {
            Ok(Self(path))
        } else {
            Err(Error::usage(format!(
                "`{}` is not a path inside a worktree",
                text::one_line(&path)
            )))
        }
    }
}

impl std::str::FromStr for RepoPath {
    type Err = Error;

    fn from_str(path: &str) -> Result<Self> {
        path.to_owned().try_into()
    }
}

impl fmt::Display for RepoPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&text::one_line(if self.is_root() { "." } else { &self.0 }))
    }
}

/// A path in NFC and folded case: the same for every spelling that any file system treats alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(String);

impl Key {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.split_terminator('/')
    }

    pub(crate) fn is_within(&self, folder: &Self) -> bool {
        is_within(&self.0, &folder.0)
    }
}

fn is_within(path: &str, folder: &str) -> bool {
    folder.is_empty()
        || path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub(crate) fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    CaseMapper::new().fold_string(&text.nfd().collect::<String>()).nfc().collect()
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;
    use std::os::unix::ffi::OsStringExt;

    use super::*;

    fn key(path: &str) -> Key {
        path.parse::<RepoPath>().unwrap().key()
    }

    #[test]
    fn every_spelling_of_a_name_has_one_key() {
        assert_eq!(key("caf\u{e9}/A.rs"), key("CAFE\u{301}/a.RS"));
        assert_eq!(key("Straße"), key("STRASSE"));
        assert_ne!(key("cafe"), key("café"));
    }

    #[test]
    fn names_that_are_not_utf8_stay_apart_and_intact() {
        let path = |bytes: &[u8]| PathBuf::from(OsString::from_vec(bytes.to_vec()));
        let one = RepoPath::from_relative(&path(b"a\xff")).unwrap();
        let other = RepoPath::from_relative(&path(b"a\xfe")).unwrap();
        assert_ne!(one.key(), other.key());
        assert_eq!(one.to_path(), path(b"a\xff"));
    }

    #[test]
    fn a_path_from_the_wire_cannot_leave_the_worktree() {
        for path in ["../x", "/etc", "a//b", "a/./b", "a/", "a\0", "\u{10FE2E}\u{10FE2E}/x"] {
            assert!(serde_json::from_value::<RepoPath>(path.into()).is_err(), "{path:?}");
        }
    }
}
