//! Rebases commits among git's objects, with no worktree involved. It needs git 2.38.

use bstr::ByteSlice;
use mflow_platform::git::{Git, paths_in};
use mflow_protocol::{RepoPath, Result};

use super::snapshot::tree_of;

pub enum Rebased {
    Commit(String),
    /// The tree has conflict markers in these files.
    Conflict {
        tree: String,
        paths: Vec<RepoPath>,
    },
}

pub fn contains(git: &Git, tip: &str, commit: &str) -> bool {
    git.run(["merge-base", "--is-ancestor", commit, tip]).is_ok()
}

/// The merged tree, and the files that conflict.
fn merge(git: &Git, ours: &str, theirs: &str) -> Result<(String, Option<Vec<RepoPath>>)> {
    let words = ["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", ours, theirs];
    let (output, is_clean) = git.ask(words)?;
    let (tree, paths) = output.split_once_str("\0").unwrap_or((&output, b""));
    Ok((tree.to_str_lossy().into_owned(), (!is_clean).then(|| paths_in(paths))))
}

/// Commits keep their authors and messages. Where they can't be replayed one by one to the same
/// result as a merge, they become one.
pub fn rebase(git: &Git, tip: &str, onto: &str) -> Result<Rebased> {
    if contains(git, tip, onto) {
        return Ok(Rebased::Commit(tip.to_owned()));
    }
    rebase_from(git, tip, onto, None)
}

/// The commit of `target` that `tip` started from, if an amend, a rebase or a reset has since taken
/// it off that branch. Git's log of the branch tells.
pub fn dropped_start(git: &Git, tip: &str, target: &str) -> Option<String> {
    let start = git.word(["merge-base", "--fork-point", target, tip], &[]).ok()?;
    (!contains(git, target, &start)).then_some(start)
}

/// Whether `tip` has all that the commits up to `other` do, as after they were reworded or squashed.
pub fn has_work_of(git: &Git, tip: &str, other: &str) -> Result<bool> {
    let unmatched =
        ["rev-list", "--cherry-pick", "--right-only", "--no-merges", &format!("{tip}...{other}")];
    Ok(git.run(unmatched)?.is_empty() || merge(git, tip, other)? == (tree_of(git, tip)?, None))
}

/// With `start`, only the commits after it.
pub fn rebase_from(git: &Git, tip: &str, onto: &str, start: Option<&str>) -> Result<Rebased> {
    let ours = match start {
        Some(start) => git.commit_tree(&tree_of(git, onto)?, &[start], b"base")?,
        None => onto.to_owned(),
    };
    let tree = match merge(git, &ours, tip)? {
        (tree, Some(paths)) => return Ok(Rebased::Conflict { tree, paths }),
        (tree, None) if tree == tree_of(git, onto)? => return Ok(Rebased::Commit(onto.to_owned())),
        (tree, None) => tree,
    };
    let range = format!("{}..{tip}", start.unwrap_or(onto));
    match replay(git, &range, onto)? {
        Some(commit) if tree_of(git, &commit)? == tree => Ok(Rebased::Commit(commit)),
        _ => {
            let messages = git.run([
                "log",
                "--reverse",
                "--no-merges",
                "--no-show-signature",
                "--format=%B",
                &range,
            ])?;
            git.commit_tree(&tree, &[onto], messages.trim()).map(Rebased::Commit)
        }
    }
}

fn replay(git: &Git, range: &str, onto: &str) -> Result<Option<String>> {
    let mut head = onto.to_owned();
    for line in
        git.word(["rev-list", "--reverse", "--topo-order", "--parents", range], &[])?.lines()
    {
        let [commit, parent] = line.split(' ').collect::<Vec<_>>()[..] else { return Ok(None) };
        // Merged with a sibling that has our tree, the commit brings only its own change.
        let ours = tree_of(git, &head)?;
        let (tree, None) = merge(git, &git.commit_tree(&ours, &[parent], b"base")?, commit)? else {
            return Ok(None);
        };
        if tree != ours {
            let facts = git.run([
                "log",
                "-1",
                "--no-show-signature",
                "--date=raw",
                "--format=%an%x00%ae%x00%ad%x00%B",
                commit,
            ])?;
            let [name, email, date, message] = facts.splitn_str(4, "\0").collect::<Vec<_>>()[..]
            else {
                return Ok(None);
            };
            head = git.as_author(name, email, date).commit_tree(
                &tree,
                &[&head],
                &[message.trim_end(), b"\n"].concat(),
            )?;
        }
    }
    Ok(Some(head))
}
