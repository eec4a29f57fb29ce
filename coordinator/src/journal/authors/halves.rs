//! Recognises a change that was only the first half of a write.
//!
//! `generate > file` empties the file first, and may fill it much later. Taken for a version, that
//! state would have every line deleted and written anew, and no merge across it could be right.

use std::time::Duration;

use mflow_protocol::{Change, FileHistory, Result};

use super::Inquiry;
use super::ways::continues;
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
        const LONGEST_WRITE: Duration = Duration::from_secs(600);
        /// Programs write their output in multiples of this.
        const BUFFER_BYTES: usize = 4096;
        let Some(last) = history.changes.last().filter(|_| !self.case.is_being_repaired) else {
            return Ok(None);
        };
        let size = step.before.bytes().map_or(0, <[u8]>::len);
        let is_command =
            self.case.writers.commands.keys().any(|key| Some(&key.id) == last.call.as_ref());
        // What a command is known to have written doesn't become unsure with what it adds later.
        let is_as_sure = (last.kind, &last.agent) == (author.kind, &author.agent);
        let is_same_call = is_command && last.call == author.call && (is_as_sure || size == 0);
        let is_same_stranger = last.is_unsure()
            && author.is_unsure()
            && size.is_multiple_of(BUFFER_BYTES)
            && self.sources.now.since(last.time) < LONGEST_WRITE;
        let may_be = (is_same_call || is_same_stranger)
            && step.before.exists()
            && continues(&step.before, &step.after)
            // A write that ends where it began is journaled as taking its first half back.
            && last.before != step.after.version()
            && !last.settled
            && last.head == self.sources.head(self.case.file.tree)
            && history.receipts.iter().all(|receipt| receipt.at < last.id);
        let was_cut =
            may_be && (size == 0 || !continues(&self.sources.content(last.before)?, &step.before));
        Ok(was_cut.then(|| last.clone()))
    }
}
