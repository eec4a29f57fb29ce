//! Turns the chosen changes to a file into the steps that a commit applies, or an undo reverts.
//!
//! Two kinds of change are not steps as they stand. Formatting goes with the lines that it formats,
//! and a repair with the write that it mends.

use std::collections::BTreeMap;
use std::ops::Range;

use mflow_protocol::{Change, ChangeId, ChangeKind, Move, Result, Reversal};
use mflow_text::layout::{Leeway, is_reformatted, reformatted};
use mflow_text::{Content, Hunk, hunks, merge};

use super::uncommitted::find;
use super::{Blame, Load, Pending, Uncommitted, is_executable};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Commit,
    Undo,
    /// An undo of changes that were picked one by one. Each is taken whole.
    UndoByPosition,
}

#[derive(Clone)]
pub struct Step {
    /// With the versions that the step goes between.
    pub change: Change,
    /// What it leads to, where that is no version of the journal's.
    pub after: Option<Content>,
    /// The changes that it has all of. It has a part of others only if this is empty.
    pub whole: Vec<Pending>,
    /// It only changes layout, so it can be left out if it doesn't apply.
    pub is_layout: bool,
}

impl Step {
    pub fn versions(&self, load: Load<'_>) -> Result<(Content, Content)> {
        let after = self.after.clone().map_or_else(|| load(self.change.after), Ok)?;
        Ok((load(self.change.before)?, after))
    }

    pub fn effect(&self) -> Reversal {
        self.whole.iter().map(Pending::effect).collect()
    }
}

/// `None` for a change that is never formatting: a file tool's, or a return to an earlier version.
fn leeway(change: &Change) -> Option<Leeway> {
    match change.kind {
        _ if !change.reversal.is_empty() => None,
        ChangeKind::Shell => Some(Leeway::Formatter),
        _ => change.is_unsure().then_some(Leeway::Anyone),
    }
}

pub(super) fn may_be_layout(change: &Change) -> bool {
    leeway(change).is_some()
}

pub(super) fn layout_of(change: &Change, before: &Content, after: &Content) -> Vec<Hunk> {
    leeway(change).map_or_else(Vec::new, |leeway| reformatted(&change.path, before, after, leeway))
}

pub fn is_only_layout(change: &Change, load: Load<'_>) -> Result<bool> {
    let same_mode = is_executable(change.mode_before) == is_executable(change.mode_after);
    let Some(leeway) = leeway(change).filter(|_| same_mode) else { return Ok(false) };
    Ok(is_reformatted(&change.path, &load(change.before)?, &load(change.after)?, leeway))
}

/// Oldest first.
pub fn steps(
    file: &Uncommitted<'_>,
    moves: &[Move],
    is_chosen: impl Fn(&Change) -> bool,
    purpose: Purpose,
    load: Load<'_>,
) -> Result<Vec<Step>> {
    let Uncommitted { history, pending, mixed, .. } = file;
    let committed = mixed.as_ref().filter(|it| it.exists()).map(Content::lines);
    let Some(first) = pending.iter().find(|it| is_chosen(&it.change)) else {
        return Ok(Vec::new());
    };
    let mut all = Vec::new();
    for it in pending {
        let is_repair = matches!(it.change.kind, ChangeKind::Repair | ChangeKind::Restore);
        if !(is_repair && purpose != Purpose::UndoByPosition && mend(&mut all, it, load)?) {
            all.push(Step {
                change: Change {
                    after: it.rest.as_ref().map_or(it.change.after, Content::version),
                    ..it.change.clone()
                },
                after: it.rest.clone(),
                whole: vec![it.clone()],
                is_layout: false,
            });
        }
    }

    let chosen: BTreeMap<_, _> =
        all.iter().map(|it| (it.change.id, is_chosen(&it.change))).collect();
    // Whoever renames a file doesn't write its lines.
    let is_author =
        |id: &ChangeId| chosen.contains_key(id) && moves.iter().all(|it| it.to.id != *id);
    let oldest = pending[0].change.id;
    let changes = &history.changes[history.changes.partition_point(|it| it.id < oldest)..];
    let (mut blame, mut followed, mut steps) = (None, 0, Vec::new());
    for step in all.into_iter().filter(|step| step.change.id >= first.change.id) {
        let is_own = chosen[&step.change.id];
        let is_as_it_stands = leeway(&step.change).is_none()
            || step.after.is_some()
            || (is_own && purpose == Purpose::UndoByPosition);
        let (before, after) = match is_as_it_stands {
            true => (Content::ABSENT, Content::ABSENT),
            false => step.versions(load)?,
        };
        let stretches = layout_of(&step.change, &before, &after);
        if stretches.is_empty() {
            steps.extend(is_own.then_some(step));
            continue;
        }
        let blame = match &mut blame {
            Some(blame) => blame,
            None => blame.insert(Blame::before(changes, load)?),
        };
        while let Some(change) = changes.get(followed).filter(|it| it.id < step.change.id) {
            blame.follow(change, load)?;
            followed += 1;
        }
        let is_layout = is_only_layout(&step.change, load)?;
        let (old, new, mut taken, mut left) =
            (before.lines(), after.lines(), Vec::new(), Vec::new());
        let mut is_all_taken = true;
        for stretch in stretches {
            let owners = owners_of(&stretch, &blame.owners).filter(is_author);
            let mut owners: Vec<_> = owners.collect();
            let is_spent =
                |head: &Vec<_>| went_with_its_lines(&stretch, [&old, &new], head, purpose);
            if owners.is_empty() && committed.as_ref().is_some_and(is_spent) {
                left.push(stretch);
                continue;
            }
            // Among other edits, a blank line is more likely a person's than a formatter's.
            let is_spacing = !is_layout
                && is_blank(&old[stretch.before.clone()])
                && is_blank(&new[stretch.after.clone()]);
            if step.change.is_unsure()
                && (is_spacing || is_return(&stretch, &after, &owners, changes, load)?)
            {
                owners.clear();
            }
            let is_taken = match purpose {
                _ if owners.is_empty() => is_own,
                Purpose::Commit => owners.iter().all(|id| chosen[id]),
                // The chosen lines can't be taken out until they are as they were written.
                Purpose::Undo | Purpose::UndoByPosition => owners.iter().any(|id| chosen[id]),
            };
            is_all_taken &= is_taken;
            if is_taken { &mut taken } else { &mut left }.push(stretch);
        }
        let part = match is_own {
            true => splice(&after, &before, left.iter().map(|it| (&it.after, &it.before))),
            false => splice(&before, &after, taken.iter().map(|it| (&it.before, &it.after))),
        };
        let is_whole = (is_own && !is_layout) || (is_layout && is_all_taken);
        if part != before || (is_whole && (!is_layout || purpose == Purpose::Commit)) {
            let mode_after = if is_own { step.change.mode_after } else { step.change.mode_before };
            steps.push(Step {
                change: Change { mode_after, after: part.version(), ..step.change },
                after: Some(part),
                whole: if is_whole { step.whole } else { Vec::new() },
                is_layout: is_layout || !is_own,
            });
        }
    }
    Ok(steps)
}

/// Whether a stretch of formatting was committed together with the lines that it formats.
fn went_with_its_lines(
    stretch: &Hunk,
    [old, new]: [&[&[u8]]; 2],
    committed: &[&[u8]],
    purpose: Purpose,
) -> bool {
    let has = |lines: &[&[u8]], range: &Range<usize>| {
        // Where lines are only added or removed, those around them tell.
        let margin = usize::from(range.is_empty());
        let block = &lines[range.start.saturating_sub(margin)..lines.len().min(range.end + margin)];
        let block = Content::new(block.concat()).with_lf();
        let block = block.lines();
        block.is_empty() || committed.windows(block.len()).any(|window| window == block)
    };
    // A commit can't format lines that HEAD has changed since.
    !has(old, &stretch.before) && (purpose == Purpose::Commit || has(new, &stretch.after))
}

fn is_blank(lines: &[&[u8]]) -> bool {
    lines.iter().all(|line| line.trim_ascii().is_empty())
}

/// The changes that wrote a stretch's lines or, where it only adds some, those around it.
fn owners_of<'a>(
    stretch: &Hunk,
    owners: &'a [Option<ChangeId>],
) -> impl Iterator<Item = ChangeId> + use<'a> {
    let lines = match &stretch.before {
        lines if lines.is_empty() => lines.start.saturating_sub(1)..lines.end + 1,
        lines => lines.clone(),
    };
    lines.filter_map(|line| *owners.get(line)?)
}

/// Whether the stretch only brings back the lines that one of its `owners` replaced.
fn is_return(
    stretch: &Hunk,
    after: &Content,
    owners: &[ChangeId],
    changes: &[Change],
    load: Load<'_>,
) -> Result<bool> {
    let lines = after.lines();
    let new: Vec<_> =
        lines[stretch.after.clone()].iter().filter(|it| !it.trim_ascii().is_empty()).collect();
    let Some(owner) = owners.first().and_then(|id| find(changes, *id)) else { return Ok(false) };
    let (earlier, written) = (load(owner.before)?, load(owner.after)?);
    let (had, has) = (earlier.line_counts(), written.line_counts());
    Ok(!new.is_empty() && new.iter().all(|line| had.get(**line) > has.get(**line)))
}

/// `into`, with each first range of its lines replaced by the second of `from`'s.
pub(super) fn splice<'a>(
    into: &Content,
    from: &Content,
    ranges: impl Iterator<Item = (&'a Range<usize>, &'a Range<usize>)>,
) -> Content {
    let (into, from, mut lines, mut at) = (into.lines(), from.lines(), Vec::<&[u8]>::new(), 0);
    for (replaced, with) in ranges {
        lines.extend(&into[at..replaced.start]);
        lines.extend(&from[with.clone()]);
        at = replaced.end;
    }
    lines.extend(&into[at..]);
    Content::new(lines.concat())
}

/// Makes a repair part of the write whose damage it undoes, and says whether there is one. Alone,
/// that write would take out of a commit the lines that it never meant to touch.
fn mend(steps: &mut [Step], repair: &Pending, load: Load<'_>) -> Result<bool> {
    const REACH: usize = 16;
    let (damaged, mended) = (load(repair.change.before)?, load(repair.change.after)?);
    let size = |from: &Content, to: &Content| -> usize {
        hunks(&from.lines(), &to.lines()).iter().map(|it| it.before.len() + it.after.len()).sum()
    };
    let is_others = |step: &&mut Step| {
        step.change.worker().is_none() || step.change.worker() != repair.change.worker()
    };
    for step in steps.iter_mut().rev().take(REACH).filter(is_others) {
        let (before, after) = step.versions(load)?;
        let whole = merge(&damaged, &after, &mended).clean();
        if let Some(whole) = whole.filter(|whole| size(&before, whole) < size(&before, &after)) {
            (step.change.after, step.after) = (whole.version(), Some(whole));
            step.whole.push(repair.clone());
            return Ok(true);
        }
    }
    Ok(false)
}
