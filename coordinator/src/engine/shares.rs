//! Separates one agent's uncommitted work from everyone else's, for a commit.

use std::collections::HashSet;

use mflow_protocol::{Change, ChangeId, ChangeKind, Result, Selection, Share, limits, text};

use super::{Engine, Revision, wording};
use crate::store::{File, Filter};
use crate::text::{Content, is_same_but_for_layout, merge};

/// A change, with its two versions.
struct Step {
    change: Change,
    before: Content,
    after: Content,
    is_chosen: bool,
}

impl Step {
    fn is_formatting(&self) -> bool {
        self.change.kind != ChangeKind::Edit && is_same_but_for_layout(&self.before, &self.after)
    }
}

impl Engine {
    /// With `together`, a file in which the work can't be separated is taken as it is.
    pub(super) fn shares(
        &mut self,
        selection: &Selection,
        head: Option<&str>,
        together: bool,
    ) -> Result<Vec<Share>> {
        let filter = self.filter(selection)?;
        let touched = self.store.changed_paths(&filter)?;
        let mut shares = Vec::new();
        for path in
            self.host.uncommitted(&selection.root, Some(&touched)).into_iter().map(|file| file.path)
        {
            let file = File { tree: filter.tree, path };
            let current = self.observe(&file)?.content;
            let chosen = Filter {
                file: Some(file.path.clone()),
                limit: Some(limits::TRACED_CHANGES),
                ..filter.clone()
            };
            let chosen = self.store.changes(&chosen)?;
            let source = match chosen.iter().find(|change| change.before.is_none()) {
                Some(arrival) => self.store.other_end_of_move(file.tree, arrival)?,
                None => None,
            };
            let mut at_head = |path| {
                head.map_or(Content::ABSENT, |head| {
                    self.host.committed(&selection.root, path, Revision::Commit(head))
                })
            };
            let committed = at_head(&file.path);
            // Whoever moved a file brings along what is committed under its old name.
            let moved = source.as_ref().filter(|_| current.exists() && !committed.exists());
            let base = moved.map_or_else(|| committed.clone(), |source| at_head(&source.path));
            let chosen = chosen.iter().map(|change| change.id).collect();
            let share = match self.share(&file, &base, &current, &chosen)? {
                Ok(share) => share,
                Err(_) if together => current.clone(),
                Err(others) => return Err(wording::entangled(&file.path, &others)),
            };
            if share != committed {
                let content = share.bytes().filter(|_| share.exists()).map(text::encode);
                shares.push(Share { path: file.path, whole: share == current, content });
            }
        }
        Ok(shares)
    }

    /// `committed` with the chosen changes, or else the others' changes that those build on.
    fn share(
        &self,
        file: &File,
        committed: &Content,
        current: &Content,
        chosen: &HashSet<ChangeId>,
    ) -> Result<Result<Content, Vec<Change>>> {
        let difference = self.attribute(file, committed, current, limits::TRACED_CHANGES)?;
        let by_lines = difference.only(|change| chosen.contains(&change.id));
        let present: HashSet<_> = difference.changes().iter().map(|change| change.id).collect();
        let Some(oldest) = present
            .iter()
            .min()
            .filter(|_| !present.is_subset(chosen) && !present.is_disjoint(chosen))
        else {
            return Ok(Ok(by_lines));
        };
        let mut steps = Vec::new();
        for change in
            self.store.changes(&Filter::applied(file, ChangeId(oldest.0 - 1)))?.into_iter().rev()
        {
            let (before, after) =
                (self.store.content(change.before)?, self.store.content(change.after)?);
            let step = Step { is_chosen: chosen.contains(&change.id), change, before, after };
            // The rest came and went, like a stash.
            if present.contains(&step.change.id)
                || step.is_formatting()
                || (step.change.kind == ChangeKind::Edit && !step.change.settled)
            {
                steps.push(step);
            }
        }
        if !are_entangled(&steps) {
            return Ok(Ok(by_lines));
        }
        // Lines alone would leave out what the others have since rewritten, so the changes are replayed.
        let mut share = committed.clone();
        for (index, step) in steps.iter().enumerate().filter(|(_, step)| step.is_chosen) {
            let Some(merged) = merge(&step.before, &share, &step.after).clean() else {
                return Ok(Err(steps[..index]
                    .iter()
                    .filter(|other| !other.is_chosen)
                    .map(|other| other.change.clone())
                    .collect()));
            };
            share = merged;
        }
        Ok(Ok(share))
    }
}

/// Whether one side changed lines that the other had added, or a file that it had made.
fn are_entangled(steps: &[Step]) -> bool {
    let mut added: [HashSet<&[u8]>; 2] = Default::default();
    let mut has_created = [false; 2];
    steps.iter().filter(|step| !step.is_formatting()).any(|step| {
        let (side, other) = (usize::from(step.is_chosen), usize::from(!step.is_chosen));
        let (before, after) = (step.before.line_set(), step.after.line_set());
        added[side].extend(after.difference(&before));
        has_created[side] |= !step.before.exists();
        has_created[other] || before.difference(&after).any(|line| added[other].contains(line))
    })
}
