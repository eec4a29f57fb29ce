//! Recognises a change that was only the first half of a write.
//!
//! `generate > file` empties the file first, and may fill it much later. Taken for a version, that
//! state would have every line deleted and written anew, and no merge across it could be right.

use std::time::Duration;

use mflow_protocol::{Change, ChangeKind, FileHistory, Result};
use mflow_text::Content;

use super::ways::continues;
use super::{Case, Inquiry};
use crate::host::{GitActivity, Revision};
use crate::journal::Transition;
use crate::store::Author;

impl Inquiry<'_, '_> {
    /// The file's last change, if `step` by `author` goes on with the write that it caught in the middle.
    pub(super) fn first_half(
        &mut self,
        history: &FileHistory,
        step: &Transition,
        author: &Author,
    ) -> Result<Option<Change>> {
        let may_be = |last: &&Change| {
            !self.case.is_being_repaired
                // A write that ends where it began is journaled as taking its first half back.
                && last.before != step.after.version()
                && !last.settled
                && history.receipts.iter().all(|receipt| receipt.at < last.id)
        };
        let Some(last) = history.changes.last().filter(may_be) else { return Ok(None) };
        let is_half = continues(&step.before, &step.after)
            && (self.is_replaced_by_git(last, step, author)?
                || (step.before.exists() && self.is_same_writers(last, step, author)?));
        // Once a commit has it, it is a version like any other.
        let file = &self.case.file;
        let is_committed = is_half
            && last.head != self.sources.head(file.tree)
            && self.sources.committed(file, Revision::HEAD)? == step.before;
        Ok((is_half && !is_committed).then(|| last.clone()))
    }

    /// Git deletes a file before it writes it anew, so for a moment it is gone, and then empty.
    fn is_replaced_by_git(
        &mut self,
        last: &Change,
        step: &Transition,
        author: &Author,
    ) -> Result<bool> {
        const SOON: Duration = Duration::from_secs(2);
        let Case { file, found, is_same_write, .. } = self.case;
        let may_be = last.is_unsure()
            && (author.is_unsure() || author.kind == ChangeKind::Git)
            && (*is_same_write || step.before.bytes() == Some(&[]))
            && found.changed_at.is_some_and(|at| at.since(last.time) < SOON);
        let (files, root) = self.sources.files(file.tree);
        let has_git_run =
            |it: GitActivity| it.locked_index_at.is_some() || it.wrote_index_at >= last.time;
        Ok(may_be
            && has_git_run(files.git_activity(root))
            && self.sources.store.move_of(file.tree, last)?.is_none())
    }

    fn is_same_writers(&self, last: &Change, step: &Transition, author: &Author) -> Result<bool> {
        /// Between emptying a file and filling it, where the watcher can't tell that it stayed open.
        const LONGEST_PAUSE: Duration = Duration::from_secs(600);
        let Case { writers, is_same_write, .. } = self.case;
        let is_emptied = step.before.bytes() == Some(&[]);
        let is_same_call = last.call == author.call
            && writers.commands.keys().any(|key| Some(&key.id) == last.call.as_ref());
        let earlier = || self.sources.content(last.before);
        if last.is_unsure() && author.is_unsure() {
            let is_soon = is_same_call || self.sources.now.since(last.time) < LONGEST_PAUSE;
            return Ok(
                *is_same_write || (is_soon && (is_emptied || brings_back_end(&earlier()?, step)))
            );
        }
        // What a command is known to have written doesn't become unsure with what it adds later.
        let is_as_sure = (last.kind, &last.agent) == (author.kind, &author.agent);
        Ok(is_same_call
            && (is_emptied
                || (is_as_sure && (*is_same_write || !continues(&earlier()?, &step.before)))))
    }
}

/// Whether most of what `step` appends was in the `earlier` version, and had been cut off.
fn brings_back_end(earlier: &Content, step: &Transition) -> bool {
    let (had, half) = (earlier.line_set(), step.before.line_set());
    let mut added = step.after.lines();
    added.retain(|line| !half.contains(line));
    2 * added.iter().filter(|line| had.contains(*line)).count() > added.len()
}
