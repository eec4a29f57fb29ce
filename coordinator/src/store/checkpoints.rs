//! Has a worker copy SQLite's log into the database, since that means waiting for the disk.
//!
//! The store's own connection still does it if the log grows too long, as under constant writes.

use mflow_protocol::Result;

use super::{Retention, Store};

#[derive(Default)]
pub struct Checkpoints {
    /// What the log may grow to before a worker is asked. Zero for a store in memory.
    bytes: u64,
    /// The count of kept bytes at the last one, and the commits since.
    kept_bytes: u64,
    pub(super) commits: u64,
    is_running: bool,
}

impl Store {
    /// The log counts towards the journal's size too.
    pub fn fit_log_to(&mut self, retention: Retention) -> Result<()> {
        let longest = retention.bytes / 16;
        let pages = longest.min(32 << 20) / self.number("PRAGMA page_size", [])?;
        self.number(&format!("PRAGMA wal_autocheckpoint = {}", pages.max(1)), [])?;
        self.number(&format!("PRAGMA journal_size_limit = {}", longest.min(8 << 20)), [])?;
        let is_on_disk = self.db.path().is_some_and(|path| !path.is_empty());
        self.checkpoints.bytes = if is_on_disk { (longest / 4).min(4 << 20) } else { 0 };
        Ok(())
    }

    /// Says whether one is due. If so, [`Store::end_checkpoint`] must follow it.
    pub fn begin_checkpoint(&mut self) -> bool {
        /// About what a commit adds to the log, besides content.
        const COMMIT_BYTES: u64 = 16 * 1024;
        let Checkpoints { bytes, kept_bytes, commits, is_running } = self.checkpoints;
        let grown = self.kept_bytes - kept_bytes + commits * COMMIT_BYTES;
        let is_due = !is_running && bytes > 0 && grown >= bytes;
        if is_due {
            self.checkpoints =
                Checkpoints { bytes, kept_bytes: self.kept_bytes, commits: 0, is_running: true };
        }
        is_due
    }

    /// On a worker's connection. It holds up no reader or writer.
    pub fn checkpoint(&self) -> Result<()> {
        self.rows("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(())).map(drop)
    }

    pub fn end_checkpoint(&mut self) {
        self.checkpoints.is_running = false;
    }
}
