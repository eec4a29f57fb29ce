//! One file's history: its changes, and which of them mflow's commits hold.

use mflow_platform::stored::Codec;
use mflow_protocol::{ChangeId, FileHistory, Receipt, Result, Version};
use rusqlite::params;

use super::{File, Filter, Records, Store, to_blob};

impl Store {
    /// With the latest `most` changes that came after `after`.
    pub fn history(&self, file: &File, after: ChangeId, most: usize) -> Result<FileHistory> {
        let mut changes =
            self.changes(&Filter { limit: Some(most), ..Filter::applied(file, after) })?;
        changes.reverse();
        let sql = "SELECT receipt FROM receipts WHERE tree = ?1 AND path = ?2 ORDER BY id";
        let receipts = self.rows(sql, params![file.tree, file.path.as_str()], |row| {
            Records::read_column(row, 0)
        })?;
        Ok(FileHistory { path: file.path.clone(), changes, receipts })
    }

    /// Whether one of the file's last few changes began from `version`. Quick enough for every edit.
    pub fn was_lately(&self, file: &File, version: Version) -> Result<bool> {
        let sql = "SELECT 1 FROM
            (SELECT before FROM changes WHERE tree = ?1 AND path = ?2 ORDER BY id DESC LIMIT 8)
            WHERE before = ?3";
        Ok(self.number(sql, params![file.tree, file.path.as_str(), to_blob(version)])? == 1)
    }

    pub fn add_receipt(&self, file: &File, receipt: &Receipt) -> Result<()> {
        /// Earlier ones matter only once HEAD is set back.
        const KEPT: u32 = 16;
        let (tree, path) = (file.tree, file.path.as_str());
        self.write(
            "INSERT INTO receipts VALUES (NULL, ?1, ?2, ?3)",
            params![tree, path, Records::write(receipt)],
        )?;
        self.write(
            "DELETE FROM receipts WHERE id IN
             (SELECT id FROM receipts WHERE tree = ?1 AND path = ?2 ORDER BY id DESC LIMIT -1 OFFSET ?3)",
            params![tree, path, KEPT],
        )
        .map(drop)
    }
}
