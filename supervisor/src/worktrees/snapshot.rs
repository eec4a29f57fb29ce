//! A worktree's whole state as git objects, made without changing any of it.

use mflow_platform::files::failed;
use mflow_platform::git::{Git, git_dir, listing};
use mflow_protocol::{Code, Error, RepoPath, Result, text};
use serde::Serialize;
use tempfile::TempDir;

use super::submodules;

#[derive(Clone, Debug, Serialize)]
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

/// The copy lasts as long as its folder.
fn with_own_index(git: &Git) -> Result<(Git, TempDir)> {
    let index = git.path("index")?;
    let folder = tempfile::tempdir_in(index.parent().unwrap_or(&index))
        .map_err(|error| failed(Code::Storage, "copy", &index, &error))?;
    Ok((git.with_index_copy(&folder.path().join("index"))?, folder))
}

/// `head` itself, if the index has nothing more.
fn commit_index(git: &Git, head: &str, message: &str) -> Result<String> {
    let tree = git.word(["write-tree"], &[])?;
    if tree == tree_of(git, head)? {
        return Ok(head.to_owned());
    }
    git.commit_tree(&tree, &[head], message.as_bytes())
}

impl Snapshot {
    pub fn take(git: &Git, message: &str) -> Result<Self> {
        let head = git.word(["rev-parse", "--verify", "HEAD"], &[])?;
        let (own, _folder) = with_own_index(git)?;
        let staged = own.word(["write-tree"], &[]).ok();
        let links = stand_ins(git)?;
        // Git refuses new files outside a sparse checkout's cone. Before 2.34, it lacks the option.
        let is_sparse = git_dir(git.top()).join("info/sparse-checkout").exists();
        own.run(["add", "--all"].into_iter().chain(is_sparse.then_some("--sparse")))?;
        if !links.is_empty() {
            own.feed(["update-index", "--force-remove", "-z", "--stdin"], &listing(&links))?;
        }
        Ok(Self { commit: commit_index(&own, &head, message)?, head, staged })
    }

    /// The same, with `paths` as the commit `source` has them.
    pub fn with_files_of(
        &self,
        git: &Git,
        source: &str,
        paths: &[RepoPath],
        message: &str,
    ) -> Result<Self> {
        let (own, _folder) = with_own_index(git)?;
        own.run(["read-tree", &self.commit])?;
        let words = ["reset", "--quiet", "--pathspec-file-nul", "--pathspec-from-file=-", source];
        own.feed(words, &listing(paths))?;
        Ok(Self { commit: commit_index(&own, &self.head, message)?, ..self.clone() })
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
