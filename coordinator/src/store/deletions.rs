//! The small steps by which the journal is pruned. Each checks that it still holds, since it was found a while ago.

use mflow_protocol::{Change, ChangeId, Result, Timestamp};
use rusqlite::params;

use super::allowance::ROW_BYTES;
use super::{File, Filter, Store, to_blob};

/// How many rows one step takes.
pub(super) const ROWS: usize = 64;

pub enum Deletion {
    /// All but the last of a run of changes to one file. That one then stands for the whole run.
    Run(File, Vec<ChangeId>),
    Version {
        hash: [u8; 32],
        bytes: usize,
        unused_since: Timestamp,
    },
    /// `keys` is a JSON list, and the statement's only parameter.
    Rows {
        sql: String,
        keys: String,
    },
}

impl Deletion {
    /// In bytes of content that would take as long to delete.
    pub fn cost(&self) -> usize {
        match self {
            Self::Version { bytes, .. } => bytes + 8 * ROW_BYTES,
            Self::Run(..) | Self::Rows { .. } => 4 * ROWS * ROW_BYTES,
        }
    }
}

/// Whether nothing would tell the two apart, were they one change.
pub(super) fn are_alike(a: &Change, b: &Change, committed: ChangeId) -> bool {
    let is_plain = |it: &Change| it.id > committed && it.reversal.is_empty() && !it.settled;
    is_plain(a)
        && is_plain(b)
        && (a.kind, &a.agent, &a.candidates, &a.head) == (b.kind, &b.agent, &b.candidates, &b.head)
}

impl Store {
    pub fn delete(&self, deletion: Deletion) -> Result<()> {
        match deletion {
            Deletion::Run(file, ids) => self.join_run(&file, ids),
            Deletion::Version { hash, unused_since, .. } => {
                const UNUSED: &str = "FROM versions WHERE hash = ?1 AND used < ?2";
                let values = params![hash, unused_since.0];
                self.write(
                    &format!("DELETE FROM blobs WHERE id = (SELECT blob {UNUSED})"),
                    values,
                )?;
                self.write(&format!("DELETE {UNUSED}"), values).map(drop)
            }
            Deletion::Rows { sql, keys } => self.write(&sql, [keys]).map(drop),
        }
    }

    /// The change up to which mflow's last commit of the file knew its history.
    pub(super) fn committed_through(&self, file: &File) -> Result<ChangeId> {
        let receipts = self.history(file, ChangeId(0), 0)?.receipts;
        Ok(receipts.last().map_or(ChangeId(0), |receipt| receipt.at))
    }

    fn join_run(&self, file: &File, ids: Vec<ChangeId>) -> Result<()> {
        let (count, committed) = (ids.len(), self.committed_through(file)?);
        let run = self.changes(&Filter { tree: file.tree, ids, ..Filter::default() })?;
        let holds = run.len() == count && run.is_sorted_by(|a, b| are_alike(a, b, committed));
        // They come newest first.
        let (true, [last, .., first]) = (holds, &run[..]) else { return Ok(()) };
        for change in &run[1..] {
            self.write("DELETE FROM changes WHERE id = ?1", [change.id.0])?;
        }
        let sql = "UPDATE changes SET before = ?2, mode_before = ?3 WHERE id = ?1";
        self.write(sql, params![last.id.0, to_blob(first.before), first.mode_before]).map(drop)
    }
}
