//! Finds git's own folders without running it, since every hook must.

use std::fs;
use std::path::{Path, PathBuf};

use crate::files::{path_of, resolve};

fn path_in(bytes: &[u8]) -> PathBuf {
    path_of(bytes.trim_ascii()).into()
}

/// The folder that a `.git` file, as a linked worktree has, points to.
fn linked_git_dir(top: &Path) -> Option<PathBuf> {
    Some(top.join(path_in(fs::read(top.join(".git")).ok()?.strip_prefix(b"gitdir:")?)))
}

/// The folder that all of a repository's worktrees share. `None` if `top` is no worktree's top.
pub fn common_dir(top: &Path) -> Option<PathBuf> {
    let dot_git = top.join(".git");
    if dot_git.symlink_metadata().ok()?.is_dir() {
        return Some(dot_git);
    }
    let own = linked_git_dir(top).or(dot_git.is_dir().then_some(dot_git))?;
    Some(resolve(
        &fs::read(own.join("commondir")).map_or(own.clone(), |common| own.join(path_in(&common))),
    ))
}

/// The folder that only this worktree uses.
pub fn git_dir(top: &Path) -> PathBuf {
    linked_git_dir(top).unwrap_or_else(|| top.join(".git"))
}

/// The tops of the linked worktrees that git lists in `common`, whether or not they still exist.
pub fn linked_worktrees(common: &Path) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(common.join("worktrees")).into_iter().flatten().flatten().filter_map(|entry| {
        let dot_git = entry.path().join(path_in(&fs::read(entry.path().join("gitdir")).ok()?));
        Some(resolve(dot_git.parent()?))
    })
}
