//! Joins the two histories of a file that a pull or a checkout has renamed.

use std::collections::BTreeMap;

use mflow_protocol::{Change, ChangeId, ChangeKind, FileHistory, Move, RepoPath};

/// To the work before it, such a rename is like any other change of git's to the same file. So that
/// work goes under the new name, and the move is dropped. One whose half is `named` stays.
pub fn join_renamed_by_git(
    files: &mut BTreeMap<RepoPath, FileHistory>,
    moves: &mut Vec<Move>,
    named: &[ChangeId],
) {
    moves.sort_by_key(|it| it.to.id);
    moves.retain(|Move { from, to }| {
        let is_gits = |half: &Change| half.kind == ChangeKind::Git && !named.contains(&half.id);
        let changes = |path| files.get(path).map_or(&[][..], |it| &it.changes[..]);
        let (old, new) = (changes(&from.path), changes(&to.path));
        let are_consecutive = old.last().is_some_and(|it| it.id == from.id)
            && new.first().is_some_and(|it| it.id == to.id)
            && old.iter().all(|it| it.id == from.id || it.id < to.id);
        // A file that someone created or moved has a story of its own.
        let is_plain = old.iter().all(|it| it.before.is_some() || it.kind == ChangeKind::Git);
        if !(is_gits(from) && is_gits(to) && are_consecutive && is_plain) {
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
