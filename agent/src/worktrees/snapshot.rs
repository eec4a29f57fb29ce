//! A worktree's whole state as git objects, made without changing any of it.

use mflow_coordinator::files::failed;
use mflow_coordinator::git::{Git, listing};
use mflow_protocol::{Code, Error, RepoPath, Result, text};
use serde::{Deserialize, Serialize};

use super::submodules;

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

/// Untracked links that stand in for ignored folders.
pub fn stand_ins(git: &Git) -> Result<Vec<RepoPath>> {
    git.stand_ins(&git.paths(["ls-files", "-z", "--others", "--exclude-standard"])?)
}

impl Snapshot {
    pub fn take(git: &Git, message: &str) -> Result<Self> {
        let (head, index) = (git.word(["rev-parse", "--verify", "HEAD"], &[])?, git.path("index")?);
        let unwritable = |error| failed(Code::Storage, "copy", &index, &error);
        let folder = tempfile::tempdir_in(index.parent().unwrap_or(&index)).map_err(unwritable)?;
        let own = git.with_index_copy(&folder.path().join("index"))?;
        let staged = own.word(["write-tree"], &[]).ok();
        let links = stand_ins(git)?;
        own.run(["add", "--all"])?;
        if !links.is_empty() {
            own.feed(["update-index", "--force-remove", "-z", "--stdin"], &listing(&links))?;
        }
        let tree = own.word(["write-tree"], &[])?;
        let commit = if tree == tree_of(git, &head)? {
            head.clone()
        } else {
            git.commit_tree(&tree, &[&head], message.as_bytes())?
        };
        Ok(Self { head, staged, commit })
    }

    /// A commit records only where another repository stands, and none of its work.
    pub fn check_no_repository(&self, git: &Git, main: &std::path::Path) -> Result<()> {
        let (top, mut entries) = (git.top(), git.tree(&self.commit, ".".as_ref(), true));
        let known = submodules::filled(top);
        entries.retain(|it| {
            let path = it.path.to_path();
            it.is_submodule() && top.join(&path).join(".git").exists() && !known.contains(&path)
        });
        let mut paths = submodules::with_work(top, main)?;
        paths.extend(entries.into_iter().map(|entry| entry.path));
        if paths.is_empty() { Ok(()) } else { Err(holds_repositories(&paths)) }
    }
}

pub fn holds_repositories(paths: &[impl std::fmt::Display]) -> Error {
    Error::refused(format!(
        "it holds other repositories, whose work mflow can't save: {}",
        text::some_of(paths)
    ))
    .hint("commit and land or push that work, or move it out")
}
