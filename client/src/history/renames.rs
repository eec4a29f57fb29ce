//! Joins the two histories of a file whose new name is in git already.

use std::collections::{BTreeMap, BTreeSet};

use mflow_platform::git::Reader;
use mflow_protocol::{ChangeId, FileHistory, Move, RepoPath, Result};

/// Whether `commit` has the move, of a file that has since become `last_name`.
/// For a file that git never had, that goes by its folder's.
pub fn has_move(
    git: &mut Reader,
    commit: Option<&str>,
    Move { from, to }: &Move,
    last_name: &RepoPath,
) -> Result<bool> {
    let Some(commit) = commit else { return Ok(false) };
    if git.entry(commit, &from.path)?.is_some() {
        return Ok(false);
    } else if git.file(Some(commit), &to.path)?.is_some()
        || git.file(Some(commit), last_name)?.is_some()
    {
        return Ok(true);
    }
    let folder = |path: &RepoPath| path.as_str().rsplit_once('/')?.0.parse::<RepoPath>().ok();
    let (Some(old), Some(new), None) = (folder(&from.path), folder(&to.path), from.worker()) else {
        return Ok(false);
    };
    Ok(git.entry(commit, &old)?.is_none() && git.entry(commit, &new)?.is_some())
}

/// To the work before it, such a rename is like any other change to the same file. So that work goes
/// under the new name, and the move is dropped.
pub fn join_renamed(
    files: &mut BTreeMap<RepoPath, FileHistory>,
    moves: &mut Vec<Move>,
    mut is_in_git: impl FnMut(&Move, &RepoPath) -> bool,
) {
    moves.sort_by_key(|it| it.to.id);
    // By the id of each move's arrival.
    let (mut last_names, mut onward) = (BTreeMap::new(), BTreeMap::<_, RepoPath>::new());
    for Move { from, to } in moves.iter().rev() {
        let last_name = onward.remove(&to.path).unwrap_or_else(|| to.path.clone());
        onward.insert(from.path.clone(), last_name.clone());
        last_names.insert(to.id, last_name);
    }
    let mut unjoined = BTreeSet::<ChangeId>::new();
    moves.retain(|moved @ Move { from, to }| {
        let changes = |path| files.get(path).map_or(&[][..], |it| &it.changes[..]);
        let (old, new) = (changes(&from.path), changes(&to.path));
        let are_consecutive = old.last().is_some_and(|it| it.id == from.id)
            && new.first().is_some_and(|it| it.id == to.id)
            && old
                .iter()
                .all(|it| (it.id == from.id || it.id < to.id) && !unjoined.contains(&it.id));
        // `mflow commit` keeps its own record of a move that it has committed.
        let mut receipts = files.get(&from.path).into_iter().flat_map(|it| &it.receipts);
        if !are_consecutive
            || receipts.any(|it| it.moved_to.is_some())
            || !is_in_git(moved, &last_names[&to.id])
        {
            unjoined.extend([from.id, to.id]);
            return true;
        }
        let mut earlier = files.remove(&from.path).map(|it| it.changes).unwrap_or_default();
        earlier.pop();
        earlier.iter_mut().for_each(|change| change.path.clone_from(&to.path));
        if let Some(history) = files.get_mut(&to.path) {
            let first = &mut history.changes[0];
            (first.before, first.mode_before) = (from.before, from.mode_before);
            first.reversal.clone_from(&from.reversal);
            history.changes.splice(..0, earlier);
        }
        false
    });
}
