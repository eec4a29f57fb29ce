//! Recognises a change that was only the first half of a write.
//!
//! `generate > file` empties the file first, and may fill it much later. Taken for a version, that
//! state would have every line deleted and written anew, and no merge across it could be right.

use std::time::Duration;

use mflow_protocol::{Change, FileHistory, Result};
use mflow_text::Content;

use super::Inquiry;
use super::ways::continues;
use crate::host::Revision;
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
        /// Between emptying a file and filling it, where the watcher can't tell that it stayed open.
        const LONGEST_PAUSE: Duration = Duration::from_secs(600);
        let Some(last) = history.changes.last().filter(|_| !self.case.is_being_repaired) else {
            return Ok(None);
        };
        let may_be = step.before.exists()
            && continues(&step.before, &step.after)
            // A write that ends where it began is journaled as taking its first half back.
            && last.before != step.after.version()
            && !last.settled
            && history.receipts.iter().all(|receipt| receipt.at < last.id);
        let is_emptied = step.before.bytes() == Some(&[]);
        let is_same_call = last.call == author.call
            && self.case.writers.commands.keys().any(|key| Some(&key.id) == last.call.as_ref());
        // What a command is known to have written doesn't become unsure with what it adds later.
        let is_as_sure = (last.kind, &last.agent) == (author.kind, &author.agent);
        let is_half = match (last.is_unsure() && author.is_unsure(), is_same_call) {
            _ if !may_be => false,
            (true, _) if self.case.is_same_write => true,
            (true, _) => {
                (is_same_call || self.sources.now.since(last.time) < LONGEST_PAUSE)
                    && (is_emptied || brings_back_end(&self.sources.content(last.before)?, step))
            }
            (false, true) if is_emptied || (is_as_sure && self.case.is_same_write) => true,
            (false, true) => {
                is_as_sure && !continues(&self.sources.content(last.before)?, &step.before)
            }
            (false, false) => false,
        };
        // Once a commit has it, it is a version like any other.
        let file = &self.case.file;
        let is_committed = is_half
            && last.head != self.sources.head(file.tree)
            && self.sources.committed(file, Revision::HEAD)? == step.before;
        Ok((is_half && !is_committed).then(|| last.clone()))
    }
}

/// Whether most of what `step` appends was in the `earlier` version, and had been cut off.
fn brings_back_end(earlier: &Content, step: &Transition) -> bool {
    let (had, half) = (earlier.line_set(), step.before.line_set());
    let mut added = step.after.lines();
    added.retain(|line| !half.contains(line));
    2 * added.iter().filter(|line| had.contains(*line)).count() > added.len()
}
