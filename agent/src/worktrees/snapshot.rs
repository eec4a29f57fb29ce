//! A worktree's whole state as git objects, made without changing any of it.

use mflow_coordinator::files::failed;
use mflow_coordinator::git::Git;
use mflow_protocol::{Code, Error, Result, text};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub head: String,
    /// The index's tree, unless it has conflicts.
    pub staged: Option<String>,
    /// `head`, or a commit on it with all that is uncommitted.
    pub commit: String,
}

pub fn tree_of(git: &Git, commit: &str) -> Result<String> {
    git.word(["rev-parse", &format!("{commit}^{{tree}}")], &[])
}

impl Snapshot {
    pub fn take(git: &Git, message: &str) -> Result<Self> {
        let (head, index) = (git.word(["rev-parse", "--verify", "HEAD"], &[])?, git.path("index")?);
        let unwritable = |error| failed(Code::Storage, "copy", &index, &error);
        let folder = tempfile::tempdir_in(index.parent().unwrap_or(&index)).map_err(unwritable)?;
        let own = git.with_index_copy(&folder.path().join("index"))?;
        let staged = own.word(["write-tree"], &[]).ok();
        own.run(["add", "--all"])?;
        let tree = own.word(["write-tree"], &[])?;
        let commit = if tree == tree_of(git, &head)? {
            head.clone()
        } else {
            git.commit_tree(&tree, &[&head], message.as_bytes())?
        };
        Ok(Self { head, staged, commit })
    }

    /// A commit records only where another repository stands, and none of its work.
    pub fn check_no_repository(&self, git: &Git, top: &std::path::Path) -> Result<()> {
        let entries = git.tree(&self.commit, ".".as_ref(), true);
        let nested = entries.iter().filter(|entry| {
            entry.mode == "160000" && top.join(entry.path.to_path()).join(".git").exists()
        });
        match nested.map(|entry| &entry.path).collect::<Vec<_>>()[..] {
            [] => Ok(()),
            ref paths => Err(holds_repositories(paths)),
        }
    }
}

pub fn holds_repositories(paths: &[impl std::fmt::Display]) -> Error {
    Error::refused(format!(
        "it holds other repositories, whose work mflow can't save: {}",
        text::some_of(paths)
    ))
    .hint("move them out, or run `git submodule deinit --all` there")
}
