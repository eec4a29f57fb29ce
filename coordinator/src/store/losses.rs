//! The buried versions among the journal's rows, and what has become of them.

use mflow_protocol::{Change, ChangeId, Result};
use rusqlite::params;

use super::changes::{COLUMNS, read_change};
use super::{File, Store};

/// Stands where a restored loss has the call that restored it.
const DISMISSED: &str = "dismissed";

impl Store {
    pub fn unresolved_losses(&self) -> Result<u64> {
        self.number("SELECT count(*) FROM changes WHERE kind = 'buried' AND settled_by IS NULL", [])
    }

    pub fn has_unresolved_losses(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM changes WHERE kind = 'buried' AND settled_by IS NULL LIMIT 1";
        Ok(self.number(sql, [])? == 1)
    }

    /// The latest few unresolved losses in `file`.
    pub fn open_losses(&self, file: &File) -> Result<Vec<Change>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM changes INDEXED BY open_losses
             WHERE tree = ?1 AND path = ?2 AND kind = 'buried' AND settled_by IS NULL ORDER BY id DESC LIMIT 4"
        );
        self.rows(&sql, params![file.tree, file.path.as_str()], read_change)
    }

    /// Someone says that the loss was meant.
    pub fn dismiss(&self, id: ChangeId) -> Result<()> {
        self.settle(id, DISMISSED)
    }

    pub fn is_dismissed(&self, id: ChangeId) -> Result<bool> {
        let sql = "SELECT 1 FROM changes WHERE id = ?1 AND kind = 'buried' AND settled_by = ?2";
        Ok(self.number(sql, params![id.0, DISMISSED])? == 1)
    }
}
