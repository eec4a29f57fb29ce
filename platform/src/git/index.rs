//! What git's index says of files.

use std::path::PathBuf;

use bstr::ByteSlice;
use mflow_protocol::{RepoPath, Result};

use super::{Git, TreeEntry, entries, path_of};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub skips_worktree: bool,
    pub is_assumed_unchanged: bool,
    /// The entry is one side of a conflict.
    pub is_unmerged: bool,
}

impl Marks {
    /// From the letter that `git ls-files -v` prints.
    fn of(tag: u8) -> Self {
        Self {
            skips_worktree: tag.eq_ignore_ascii_case(&b'S'),
            is_assumed_unchanged: tag.is_ascii_lowercase(),
            is_unmerged: tag.eq_ignore_ascii_case(&b'M'),
        }
    }
}

/// How a file differs from the last commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Uncommitted {
    pub path: RepoPath,
    pub staged: bool,
    pub untracked: bool,
}

impl Git {
    pub fn staged(&self, path: &RepoPath) -> Option<TreeEntry> {
        let listing = self.run(
            ["ls-files", "-z", "--stage", "--"]
                .map(PathBuf::from)
                .into_iter()
                .chain([path.to_path()]),
        );
        entries(&listing.ok()?, 1).into_iter().find(|entry| entry.path == *path)
    }

    /// Every entry of the index, and whether git has been told not to look at its file.
    pub fn index(&self) -> Result<Vec<(TreeEntry, Marks)>> {
        let listing = self.run(["ls-files", "-z", "--stage", "-v"])?;
        let parse = |record: &[u8]| {
            let [tag, b' ', rest @ ..] = record else { return None };
            Some((entries(rest, 1).pop()?, Marks::of(*tag)))
        };
        Ok(listing.split_str("\0").filter_map(parse).collect())
    }

    /// The same without the entries' objects, which in a large tree are most of its memory.
    pub fn tracked(&self) -> Result<Vec<(RepoPath, Marks)>> {
        let parse = |record: &[u8]| {
            let [tag, b' ', path @ ..] = record else { return None };
            Some((path_of(path)?, Marks::of(*tag)))
        };
        Ok(self.run(["ls-files", "-z", "-v"])?.split_str("\0").filter_map(parse).collect())
    }

    /// The files in which the index differs from `commit`. `options` are those of `git diff-index`.
    pub fn staged_since(&self, commit: &str, options: &[&str]) -> Result<Vec<RepoPath>> {
        let words = ["diff-index", "--cached", "--no-renames", "--name-only", "-z"];
        self.paths([&words, options, &[commit, "--"]].concat())
    }

    /// Those of `paths` that differ from the last commit; all such files for `None`.
    pub fn uncommitted(&self, paths: Option<&[RepoPath]>) -> Result<Vec<Uncommitted>> {
        /// Naming few paths spares git a walk; matching many costs it more than one.
        const FEW: usize = 200;
        if paths.is_some_and(<[RepoPath]>::is_empty) {
            return Ok(Vec::new());
        }
        let args = [
            "status",
            "--porcelain",
            "-z",
            "--untracked-files=all",
            "--no-renames",
            "--ignore-submodules",
            "--",
        ];
        let named = paths
            .filter(|paths| paths.len() <= FEW)
            .unwrap_or_default()
            .iter()
            .map(RepoPath::to_path);
        let listing = self.run(args.map(PathBuf::from).into_iter().chain(named))?;
        let wanted = paths.map(|paths| paths.iter().collect::<std::collections::HashSet<_>>());
        let parse = |line: &[u8]| {
            let [index, _, b' ', path @ ..] = line else { return None };
            let path = path_of(path)
                .filter(|path| wanted.as_ref().is_none_or(|wanted| wanted.contains(path)))?;
            Some(Uncommitted {
                path,
                staged: !matches!(index, b' ' | b'?'),
                untracked: *index == b'?',
            })
        };
        Ok(listing.split_str("\0").filter_map(parse).collect())
    }
}
