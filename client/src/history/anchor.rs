//! Finds the point in a file's history that a commit has reached.
//!
//! Commits are made, amended and taken back behind mflow's back, so this goes by the blob that the
//! commit has, and never by a mark on a change.

use mflow_platform::git::{Committed, Conversion, Reader};
use mflow_protocol::{
    Change, ChangeId, ChangeKind, FileHistory, Receipt, Result, Reversal, Version,
};

use super::{Load, is_executable};

/// The commit has what the file had after change `through`, with the exceptions.
#[derive(Clone, Debug, Default)]
pub struct Anchor {
    pub through: ChangeId,
    pub except: Reversal,
}

impl From<&Receipt> for Anchor {
    fn from(receipt: &Receipt) -> Self {
        Self { through: receipt.through, except: receipt.except.clone() }
    }
}

/// A position is a number of changes: 0 is before the first.
pub struct Search<'a> {
    pub history: &'a FileHistory,
    pub git: &'a mut Reader,
    pub load: Load<'a>,
}

impl Search<'_> {
    /// The file at a position, and its mode.
    pub fn state(&self, position: usize) -> (Version, Option<u32>) {
        let changes = &self.history.changes;
        match position.checked_sub(1) {
            Some(last) => (changes[last].after, changes[last].mode_after),
            None => (changes[0].before, changes[0].mode_before),
        }
    }

    /// The blob that the commit has of the file.
    pub fn blob_in(&mut self, commit: Option<&str>) -> Result<Option<String>> {
        Ok(Committed::name(self.git.file(commit, &self.history.path)?.as_ref()))
    }

    /// The positions at which git would have called the file unchanged.
    pub fn positions_of(&mut self, committed: &Committed) -> Result<Vec<usize>> {
        /// Each costs a run of the filter.
        const MOST_FILTERED: usize = 256;
        let trusts_modes = self.git.settings()?.trusts_modes;
        let file = committed.entry.as_ref().filter(|entry| entry.is_file() && trusts_modes);
        let has_mode = |position: &usize| {
            file.is_none_or(|file| file.is_executable() == is_executable(self.state(*position).1))
        };
        let possible: Vec<_> = (0..=self.history.changes.len()).filter(has_mode).collect();
        let is_checkout = |position: &usize| self.state(*position).0 == committed.content.version();
        let mut found: Vec<_> = possible.iter().copied().filter(is_checkout).collect();
        let later = found.last().map_or(0, |last| last + 1);
        let tried = match committed.conversion {
            Conversion::LineEnds { .. } => usize::MAX,
            Conversion::Filter | Conversion::Lfs if found.is_empty() => MOST_FILTERED,
            _ => 0,
        };
        for position in possible.into_iter().rev().take_while(|at| *at >= later).take(tried) {
            if self.git.is_stored_as(&(self.load)(self.state(position).0)?, committed)? {
                found.push(position);
            }
        }
        found.sort_unstable();
        Ok(found)
    }

    /// The anchor, if the commit's blob is one that the file has been, or that mflow made.
    pub fn exact(
        &mut self,
        commit: Option<&str>,
        committed: &Committed,
        positions: &[usize],
    ) -> Result<Option<Anchor>> {
        let (changes, blob) = (&self.history.changes, Committed::name(committed.entry.as_ref()));
        let mut receipt = self.history.receipts.iter().rfind(|receipt| receipt.object == blob);
        // A file that is gone says nothing of what has been committed under its new name since.
        if let Some((path, blob)) = receipt.and_then(|receipt| receipt.moved_to.as_ref())
            && Committed::name(self.git.file(commit, path)?.as_ref()) != *blob
        {
            receipt = None;
        }
        if positions.is_empty() {
            return Ok(receipt.map(Anchor::from));
        }
        let arrival = self.arrival(commit, blob.as_deref(), positions.len() > 1)?;
        let made_elsewhere = arrival.checked_sub(1).map_or(ChangeId(0), |last| changes[last].id);
        // Whatever came before git put this very blob in the file is gone, or on another branch.
        let is_checkout = |at: &&usize| **at > 0 && changes[**at - 1].kind == ChangeKind::Git;
        let checkout = positions.iter().rfind(is_checkout);
        let since = checkout.map_or(made_elsewhere, |at| made_elsewhere.max(self.id_at(*at)));
        if let Some(receipt) = receipt.filter(|receipt| receipt.at >= since) {
            return Ok(Some(receipt.into()));
        }
        // A write with no hook is journaled late, perhaps after the commit that has it.
        let may_be_late = |position: &&usize| {
            **position > arrival
                && !matches!(changes[**position - 1].kind, ChangeKind::Edit | ChangeKind::Undo)
        };
        // No commit has a state that was taken back before HEAD moved, however alike the two are.
        let is_passing = |at: &usize| {
            let pair = at.checked_sub(1).and_then(|last| changes.get(last..=*at));
            pair.is_some_and(|it| it[0].settled && it[0].head == it[1].head && *at != arrival)
        };
        let lasting: Vec<_> = positions.iter().copied().filter(|at| !is_passing(at)).collect();
        let positions = if lasting.is_empty() && receipt.is_none() { positions } else { &lasting };
        let position = (positions.iter().find(|position| **position == arrival))
            .or_else(|| positions.iter().find(may_be_late))
            .or_else(|| positions.iter().rfind(|position| **position < arrival));
        let at = |position: &usize| Anchor {
            through: self.id_at(*position),
            except: Reversal::default(),
        };
        Ok(position.max(checkout).map(at).or(receipt.map(Anchor::from)))
    }

    pub fn id_at(&self, position: usize) -> ChangeId {
        let changes = &self.history.changes;
        position.checked_sub(1).map_or(ChangeId(changes[0].id.0 - 1), |last| changes[last].id)
    }

    /// The position from which on every change was made with `blob` checked out. If the file has
    /// been the same twice, a commit in between that was reverted again counts too.
    fn arrival(
        &mut self,
        commit: Option<&str>,
        blob: Option<&str>,
        is_thorough: bool,
    ) -> Result<usize> {
        let changes = &self.history.changes;
        let mut arrival = changes.len();
        for run in changes.chunk_by(|a, b| a.head == b.head).rev() {
            let head = run[0].head.as_deref();
            if head != commit && (head.is_none() || self.blob_in(head)?.as_deref() != blob) {
                break;
            }
            arrival -= run.len();
        }
        let is_earlier = |change: &Change| match change.head.as_deref().zip(commit) {
            Some((head, commit)) if is_thorough && head != commit => {
                self.git.is_changed_between(head, commit, &self.history.path).unwrap_or(true)
            }
            _ => false,
        };
        Ok(arrival + changes[arrival..].partition_point(is_earlier))
    }
}
