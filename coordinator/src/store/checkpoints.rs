//! Has a worker copy SQLite's log into the database, since that means waiting for the disk.
//!
//! The log starts over only once all of it is copied, which never happens under constant writes.
//! So when it is long, the writes that can wait do, and the store's own connection copies the little
//! that is left. That connection also steps in if the log grows too long all the same.

use mflow_protocol::Result;

use super::{Retention, Store};

#[derive(Default)]
pub struct Checkpoints {
    /// What the log may grow by before a worker is asked. Zero for a store in memory.
    bytes: u64,
    /// The count of kept bytes and of written rows at the last one, and the commits since.
    kept_bytes: u64,
    rows: u64,
    pub(super) commits: u64,
    /// The pages in the log after the last one, and how many count as long.
    pages: u64,
    many_pages: u64,
    running: Option<Checkpoint>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Checkpoint {
    Usual,
    /// Writes that nobody waits for should stop until it has ended.
    Closing,
}

impl Store {
    /// The log counts towards the journal's size too.
    pub fn fit_log_to(&mut self, retention: Retention) -> Result<()> {
        let longest = (retention.bytes / 16).min(32 << 20);
        let pages = (longest / self.number("PRAGMA page_size", [])?).max(1);
        self.number(&format!("PRAGMA wal_autocheckpoint = {pages}"), [])?;
        self.number(&format!("PRAGMA journal_size_limit = {longest}"), [])?;
        let is_on_disk = self.db.path().is_some_and(|path| !path.is_empty());
        self.checkpoints.bytes = if is_on_disk { (longest / 4).min(4 << 20) } else { 0 };
        self.checkpoints.many_pages = pages / 4;
        Ok(())
    }

    /// Returns the one that is due, if any. [`Store::end_checkpoint`] must follow it.
    pub fn begin_checkpoint(&mut self) -> Option<Checkpoint> {
        /// About what each adds to the log, besides content.
        const COMMIT_BYTES: u64 = 16 * 1024;
        const ROW_BYTES: u64 = 1024;
        let (state, rows) = (&mut self.checkpoints, self.db.total_changes());
        let grown = (self.kept_bytes - state.kept_bytes)
            + (rows - state.rows) * ROW_BYTES
            + state.commits * COMMIT_BYTES;
        if state.running.is_some() || state.bytes == 0 || grown < state.bytes {
            return None;
        }
        (state.kept_bytes, state.rows, state.commits) = (self.kept_bytes, rows, 0);
        let is_long = state.pages > state.many_pages;
        state.running = Some(if is_long { Checkpoint::Closing } else { Checkpoint::Usual });
        state.running
    }

    /// It holds up no other connection. Returns how many pages the log has.
    pub fn checkpoint(&self) -> Result<u64> {
        // The count is negative if another connection is at it.
        let pages = self.row("PRAGMA wal_checkpoint(PASSIVE)", [], |row| row.get::<_, i64>(1))?;
        Ok(pages.and_then(|pages| pages.try_into().ok()).unwrap_or(0))
    }

    /// `pages` is what the worker's [`Store::checkpoint`] returned. Nothing may be waiting for a commit.
    pub fn end_checkpoint(&mut self, pages: u64) -> Result<()> {
        let is_closing = self.checkpoints.running.take() == Some(Checkpoint::Closing);
        self.checkpoints.pages = if is_closing { 0 } else { pages };
        if is_closing { self.checkpoint().map(drop) } else { Ok(()) }
    }
}
