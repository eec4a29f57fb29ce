//! Finds the uncommitted work that a change drops, and the losses that it brings back.

use std::collections::HashSet;

use mflow_client::history::{self, Loss, Pending, Write};
use mflow_protocol::{Change, ChangeId, ChangeKind, FileHistory, Result, limits};
use mflow_text::{Content, merge};

use super::Transition;
use crate::host::Revision;
use crate::sources::{AfterReset, Sources};
use crate::store::{Author, File};
use crate::wording;

/// A loss, with all that it takes to tell of it.
pub struct LossReport {
    pub loss: Loss,
    /// What would put it back.
    pub diff: String,
    /// That conflicts with the file as it is.
    pub overlaps: bool,
}

impl LossReport {
    /// `current` is the file after the loss.
    pub fn new(
        sources: &mut Sources<'_>,
        file: &File,
        loss: &Loss,
        current: &Content,
    ) -> Result<Self> {
        sources.contents.to_pack.extend([loss.from.clone(), loss.to.clone()]);
        Ok(Self {
            loss: with_earlier_authors(sources, file, loss)?,
            diff: wording::diff(&loss.from, &loss.to),
            overlaps: !merge(&loss.from, current, &loss.to).conflicts.is_empty(),
        })
    }

    /// For a change that is about to be journaled.
    pub(super) fn find(
        sources: &mut Sources<'_>,
        file: &File,
        author: &Author,
        step: &Transition,
        is_contested: bool,
    ) -> Result<Option<Self>> {
        let loss = find_loss(sources, file, author, step, is_contested)?;
        loss.map(|loss| Self::new(sources, file, &loss, &step.after)).transpose()
    }
}

/// The uncommitted work that a change drops without its author having seen it.
fn find_loss(
    sources: &mut Sources<'_>,
    file: &File,
    author: &Author,
    step: &Transition,
    is_contested: bool,
) -> Result<Option<Loss>> {
    let Transition { before, after, .. } = step;
    let writer = author.agent.as_ref();
    let seen =
        writer.map(|writer| sources.view(writer, file)).transpose()?.and_then(|view| view.base);
    if !before.exists() || before == after || seen == Some(before.into()) {
        return Ok(None);
    }
    let seen = sources.content(seen.and_then(|seen| seen.version))?;
    let (candidates, kind) = (&author.candidates[..], author.kind);
    let write = Write { writer, candidates, kind, seen: &seen, before, after, is_contested };
    let history = sources.store.history(file, ChangeId(0), limits::CHANGES_CHECKED_FOR_LOSS)?;
    let is_moved = !after.exists() && sources.store.has_just_arrived(file, before, sources.now)?;
    let (files, root) = sources.files(file.tree);
    if is_moved || !files.is_worktree(root) {
        return Ok(None);
    }
    // What `git reset --hard` drops with a commit is meant to go, and git still has it.
    let after_reset =
        if kind == ChangeKind::Git { AfterReset::Committed } else { AfterReset::Uncommitted };
    if history.changes.iter().any(|change| write.threatens(change)) {
        let pending = sources.pending_lately(file, &history, after_reset)?;
        let loss = history::find_loss(&write, &history, &pending, &|it| sources.store.content(it))?;
        if loss.is_some() {
            return Ok(loss);
        }
    }
    // Git's own changes to a renamed file are followed elsewhere.
    if kind != ChangeKind::Git && history.changes.iter().any(|change| change.before.is_none()) {
        return find_loss_across_moves(sources, file, &write, history);
    }
    Ok(None)
}

/// The same for work that was done under an earlier name of the file.
fn find_loss_across_moves(
    sources: &mut Sources<'_>,
    file: &File,
    write: &Write<'_>,
    own: FileHistory,
) -> Result<Option<Loss>> {
    let changes = sources.lineage_of(file, ChangeId(0), limits::CHANGES_CHECKED_FOR_LOSS)?;
    if !changes.iter().any(|it| it.path != file.path && write.threatens(it)) {
        return Ok(None);
    }
    let lineage = FileHistory { changes, ..own };
    let mut pending = Vec::new();
    if let Some(head) = sources.head(file.tree)
        && sources.committed(file, Revision::Commit(&head))?.exists()
    {
        pending = sources.pending_lately(file, &lineage, AfterReset::Uncommitted)?;
    } else {
        pending.extend(sources.uncommitted_changes(file)?.iter().rev().map(Pending::plain));
    }
    pending.retain(|it| it.change.path != file.path);
    history::find_loss(write, &lineage, &pending, &|version| sources.store.content(version))
}

/// Lines that came with a move are lost to those who wrote them, and not only to the mover.
fn with_earlier_authors(sources: &Sources<'_>, file: &File, loss: &Loss) -> Result<Loss> {
    let (mut loss, has) = (loss.clone(), loss.from.line_set());
    let gone: HashSet<_> =
        loss.to.lines().into_iter().filter(|it| !has.contains(it)).map(<[u8]>::to_vec).collect();
    let lineage = sources.lineage_of(file, ChangeId(0), limits::CHANGES_CHECKED_FOR_LOSS)?;
    for change in lineage.into_iter().filter(|it| it.path != file.path) {
        let (before, after) =
            (sources.store.content(change.before)?, sources.store.content(change.after)?);
        let had = before.line_set();
        if after.lines().into_iter().any(|line| gone.contains(line) && !had.contains(line)) {
            loss.victims.extend(change.worker().filter(|it| !it.is_person()).cloned().map(Some));
            loss.candidates.extend(change.candidates);
        }
    }
    Ok(loss)
}

/// The open losses whose lines `change` has in the file. They were gone only for a moment, or had moved.
pub fn returned_losses(
    sources: &Sources<'_>,
    file: &File,
    change: &Change,
) -> Result<Vec<ChangeId>> {
    let (store, mut returned) = (sources.store, Vec::new());
    let mut losses = store.open_losses(file)?;
    if change.before.is_none()
        && let Some(moved) = store.move_of(file.tree, change)?
    {
        losses.extend(store.open_losses(&File { tree: file.tree, path: moved.from.path })?);
    }
    for loss in losses.into_iter().filter(|loss| loss.id < change.id) {
        let [from, to, current] =
            [loss.before, loss.after, change.after].map(|it| store.content(it));
        let (from, to, current) = (from?.with_lf(), to?.with_lf(), current?.with_lf());
        returned.extend(merge(&from, &current, &to).equals(&current).then_some(loss.id));
    }
    Ok(returned)
}
