//! Finds work that was committed, and is uncommitted again because a reset took its commit back.
//!
//! Where a rebase or a checkout has rewritten the file in between, HEAD's blob marks no point in
//! the file's history that lies before that work. So this goes by the lines.

use mflow_protocol::{Change, ChangeId, ChangeKind, FileHistory, Result};
use mflow_text::{Content, merge, words};

use super::{Load, Pending};

/// The changes up to `through` that the file has and `committed` lacks, newest first.
pub fn reopened<'a>(
    history: &'a FileHistory,
    through: ChangeId,
    pending: &[Pending],
    committed: &Content,
    load: Load<'_>,
) -> Result<Vec<&'a Change>> {
    const MOST_EXAMINED: usize = 64;
    let versions =
        |change: &Change| Ok((load(change.before)?.with_lf(), load(change.after)?.with_lf()));
    let Some(last) = history.changes.last() else { return Ok(Vec::new()) };
    let (committed, mut file) = (committed.with_lf(), load(last.after)?.with_lf());
    for Pending { change, .. } in
        pending.iter().rev().filter(|it| it.change.kind != ChangeKind::Git)
    {
        let (before, after) = versions(change)?;
        file = merge(&after, &file, &before).content;
    }
    let is_candidate = |change: &&Change| {
        change.id <= through
            && change.kind != ChangeKind::Git
            && !change.settled
            && change.reversal.is_empty()
            && pending.iter().all(|it| it.change.id != change.id)
    };
    let mut found = Vec::new();
    for change in history.changes.iter().rev().filter(is_candidate).take(MOST_EXAMINED) {
        if file == committed {
            break;
        }
        let (before, after) = versions(change)?;
        if let Some(without) = merge(&after, &file, &before).clean().filter(|it| *it != file)
            && !merge(&before, &committed, &after).equals(&committed)
            && lacks(&committed, &file, &without)
        {
            found.push(change);
            file = without;
        }
    }
    Ok(found)
}

/// Whether `committed` has none of what `with` has gained over `without`.
fn lacks(committed: &Content, with: &Content, without: &Content) -> bool {
    let [has, all, fewer] = [committed, with, without].map(Content::line_counts);
    let is_added =
        |line: &&&[u8]| all.get(**line) > fewer.get(**line) && words(line).next().is_some();
    let mut added = all.keys().filter(is_added).peekable();
    match added.peek() {
        Some(_) => added.all(|line| has.get(line) <= fewer.get(line)),
        None => merge(with, committed, without).equals(committed),
    }
}
