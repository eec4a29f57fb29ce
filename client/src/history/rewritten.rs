//! After a reset, an amend or a rebase, HEAD may lack an early change and have a later one, so no
//! point in the file's history tells what is uncommitted. This goes by the lines.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap, HashSet};

use mflow_protocol::{Change, ChangeId, ChangeKind, FileHistory, Result};
use mflow_text::{Content, merge, words};

use super::steps::may_be_layout;
use super::uncommitted::find;
use super::{Blame, Load, Pending};

/// The lines that formatters have made of each change's own. A commit may have them in that form.
pub struct Formatted<'a> {
    changes: &'a [Change],
    load: Load<'a>,
    /// Found only when needed, since that follows the whole history.
    lines: OnceCell<Result<HashMap<ChangeId, HashSet<Vec<u8>>>>>,
}

impl<'a> Formatted<'a> {
    pub fn of(history: &'a FileHistory, load: Load<'a>) -> Self {
        Self { changes: &history.changes, load, lines: OnceCell::new() }
    }

    fn find_lines(&self) -> Result<HashMap<ChangeId, HashSet<Vec<u8>>>> {
        let (mut blame, mut found) = (Blame::before(self.changes, self.load)?, HashMap::new());
        let last = self.changes.iter().rposition(may_be_layout).map_or(0, |at| at + 1);
        for change in &self.changes[..last] {
            blame.follow(change, self.load)?;
            if !may_be_layout(change) {
                continue;
            }
            let [before, after] = [change.before, change.after].map(self.load);
            let (before, after) = (before?.with_lf(), after?.with_lf());
            let had = before.line_set();
            for (line, owner) in after.lines().into_iter().zip(&blame.owners) {
                if let Some(owner) = owner.filter(|it| *it < change.id && !had.contains(line))
                    && words(line).next().is_some()
                {
                    found.entry(owner).or_insert_with(HashSet::new).insert(line.to_vec());
                }
            }
        }
        Ok(found)
    }

    /// Whether `version` has none of what change `id` adds to `without`, as written or as formatted.
    fn lacks(
        &self,
        version: &Content,
        id: ChangeId,
        [without, with]: [&Content; 2],
    ) -> Result<bool> {
        if !lacks(version, with, without) {
            return Ok(false);
        }
        let all = self.lines.get_or_init(|| self.find_lines()).as_ref().map_err(Clone::clone)?;
        let Some(lines) = all.get(&id) else { return Ok(true) };
        let (has, fewer) = (version.line_counts(), without.line_counts());
        Ok(lines.iter().all(|line| has.get(&line[..]) <= fewer.get(&line[..])))
    }
}

/// Those of `pending` that a later change of git's took out of the file for good, with their commit.
pub fn dropped(
    history: &FileHistory,
    pending: &[Pending],
    formatted: &Formatted<'_>,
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
        let is_missing =
            |version| formatted.lacks(&load(version)?.with_lf(), change.id, [&without, &with]);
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
    formatted: &Formatted<'_>,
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
            && formatted.lacks(&committed, change.id, [&without, &file])?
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
