//! After a reset, an amend or a rebase, HEAD may lack an early change and have a later one, so no
//! point in the file's history tells what is uncommitted. This goes by the lines.

use std::collections::BTreeSet;

use mflow_protocol::{Change, ChangeId, ChangeKind, FileHistory, Result};
use mflow_text::{Content, merge, words};

use super::uncommitted::find;
use super::{Load, Pending};

/// Those of `pending` that a later change of git's took out of the file for good, with their commit.
pub fn dropped(
    history: &FileHistory,
    pending: &[Pending],
    load: Load<'_>,
) -> Result<Vec<ChangeId>> {
    let is_git = |change: &&Change| change.kind == ChangeKind::Git;
    let (Some(last), Some(latest)) = (history.changes.last(), history.changes.iter().rfind(is_git))
    else {
        return Ok(Vec::new());
    };
    let mut found = Vec::new();
    for Pending { change, .. } in pending.iter().filter(|it| it.reverses.is_none()) {
        if change.kind == ChangeKind::Git || change.id > latest.id {
            continue;
        }
        let (without, with) = (load(change.before)?.with_lf(), load(change.after)?.with_lf());
        let is_missing = |version| Ok(lacks(&load(version)?.with_lf(), &with, &without));
        if !is_missing(last.after)? {
            continue;
        }
        // If it came back after git took it out, someone else has taken it out since.
        let later = history.changes.iter().rev().take_while(|it| it.id > change.id);
        for rewrite in later.filter(|it| is_git(it) || !it.reversal.is_empty()) {
            if !is_missing(rewrite.after)? {
                break;
            } else if !is_missing(rewrite.before)? {
                found.extend(is_git(&rewrite).then_some(change.id));
                break;
            }
        }
    }
    Ok(found)
}

/// Whether it is a change of git's, or takes one back. Earlier work may come and go with either.
pub fn follows_git(history: &FileHistory, pending: &Pending) -> bool {
    let reversed = pending.reverses.and_then(|id| find(&history.changes, id));
    reversed.into_iter().chain([&pending.change]).any(|it| it.kind == ChangeKind::Git)
}

/// The changes beside `pending` that the file has and `committed` lacks, newest first.
pub fn reopened<'a>(
    history: &'a FileHistory,
    pending: &[Pending],
    committed: &Content,
    load: Load<'_>,
) -> Result<Vec<&'a Change>> {
    const MOST_EXAMINED: usize = 64;
    let versions =
        |change: &Change| Ok((load(change.before)?.with_lf(), load(change.after)?.with_lf()));
    let pending_ids: BTreeSet<_> = pending.iter().map(|it| it.change.id).collect();
    let is_candidate = |change: &&Change| {
        change.kind != ChangeKind::Git
            && !change.settled
            && change.reversal.is_empty()
            && !pending_ids.contains(&change.id)
    };
    let candidates: Vec<_> =
        history.changes.iter().rev().filter(is_candidate).take(MOST_EXAMINED).collect();
    let Some(last) = history.changes.last().filter(|_| !candidates.is_empty()) else {
        return Ok(Vec::new());
    };
    let (committed, mut file) = (committed.with_lf(), load(last.after)?.with_lf());
    for Pending { change, .. } in pending.iter().rev().filter(|it| !follows_git(history, it)) {
        let (before, after) = versions(change)?;
        file = merge(&after, &file, &before).content;
    }
    let mut found = Vec::new();
    for change in candidates {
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

/// Whether `version` has none of what `with` has gained over `without`.
fn lacks(version: &Content, with: &Content, without: &Content) -> bool {
    let [has, all, fewer] = [version, with, without].map(Content::line_counts);
    let is_added =
        |line: &&&[u8]| all.get(**line) > fewer.get(**line) && words(line).next().is_some();
    let mut added = all.keys().filter(is_added).peekable();
    match added.peek() {
        Some(_) => added.all(|line| has.get(line) <= fewer.get(line)),
        None => merge(with, version, without).equals(version),
    }
}
