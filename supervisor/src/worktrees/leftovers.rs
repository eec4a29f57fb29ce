//! The files that changed while a landing's checks ran. A check may have written them, or a person,
//! so a later landing takes them only after a decision.

use std::collections::BTreeMap;

use mflow_platform::git::{Committed, Git, Reader, listing};
use mflow_protocol::{Error, RepoPath, Result, text};
use serde::Serialize;

use super::snapshot::Snapshot;

#[derive(Clone, Debug, Serialize)]
pub struct Leftovers {
    /// The commit that was checked.
    pub checked: String,
    /// Each file's mode and blob after the checks. A deleted file has none.
    pub(super) files: BTreeMap<RepoPath, Option<String>>,
}

impl Leftovers {
    /// `None` if the worktree still is as `checked` has it.
    pub fn find(git: &Git, checked: &str) -> Result<Option<Self>> {
        let (now, mut reader) = (Snapshot::take(git, "After checks")?, Reader::new(git.clone()));
        let mut files = BTreeMap::new();
        for path in git.changed_between(checked, &now.commit) {
            let entry = reader.file(Some(&now.commit), &path)?;
            files.insert(path, Committed::name(entry.as_ref()));
        }
        Ok((!files.is_empty()).then(|| Self { checked: checked.to_owned(), files }))
    }

    /// Those that nobody has edited or committed since. With `also_rewritten`, a new file counts
    /// whatever it holds by now, since running the check by hand writes it again.
    pub fn still_in(
        &self,
        git: &Git,
        now: &Snapshot,
        also_rewritten: bool,
    ) -> Result<Vec<RepoPath>> {
        let (mut reader, mut paths) = (Reader::new(git.clone()), Vec::new());
        for (path, left) in &self.files {
            let mut blob_in = |commit: &str| {
                reader.file(Some(commit), path).map(|entry| Committed::name(entry.as_ref()))
            };
            let (found, committed) = (blob_in(&now.commit)?, blob_in(&now.head)?);
            if found != committed && (found == *left || (also_rewritten && committed.is_none())) {
                paths.push(path.clone());
            }
        }
        Ok(paths)
    }
}

pub fn undecided(name: &str, paths: &[RepoPath]) -> Error {
    Error::refused(format!(
        "these files in {name} changed while a check ran, and may be its output: {}",
        text::some_of(paths)
    ))
    .hint("nothing has landed; add `--unsure take` to land them too, or `--unsure leave`")
}

/// Makes these files, on disk and in the index, as HEAD has them.
pub fn discard(git: &Git, paths: &[RepoPath]) -> Result<()> {
    let listed = listing(paths);
    // `restore` deletes only those new files that the index has.
    git.feed(["update-index", "--add", "--remove", "--replace", "-z", "--stdin"], &listed)?;
    let words =
        ["restore", "--staged", "--worktree", "--pathspec-file-nul", "--pathspec-from-file=-"];
    git.feed(words, &listed).map(drop)
}
