//! Everything that outlives the coordinator, in one SQLite database.
//!
//! Writes gather in one transaction until [`Store::commit`], which comes before any reply.

mod blobs;
mod changes;
mod events;
mod files;
mod moves;
mod prune;
mod receipts;
mod state;

use std::cell::RefCell;
use std::path::Path;

use mflow_platform::sqlite::{Formats, corrupt, failure, unreadable};
use mflow_protocol::{ChangeId, EventId, Hash, RepoPath, Result, Version};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, Params, Row};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use changes::{Author, Filter, Located, NewChange};
pub use files::{Head, Known, Refusal, View, Warned};
pub use prune::{Pruning, Retention};
pub use state::Saved;

const FORMATS: Formats = Formats {
    name: "the store",
    steps: &[include_str!("formats/1.sql"), include_str!("formats/2.sql")],
    failure,
};

/// A file of one worktree.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct File {
    pub tree: u32,
    pub path: RepoPath,
}

pub struct Store {
    db: Connection,
    compressor: zstd::bulk::Compressor<'static>,
    decompressor: RefCell<zstd::bulk::Decompressor<'static>>,
    last_change: ChangeId,
    last_event: EventId,
    /// Bytes of content kept since it was opened.
    kept_bytes: u64,
}

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        Self::prepare(Connection::open(path).map_err(failure)?)
    }

    pub fn in_memory() -> Result<Self> {
        Self::prepare(Connection::open_in_memory().map_err(failure)?)
    }

    fn prepare(db: Connection) -> Result<Self> {
        db.set_prepared_statement_cache_capacity(64);
        // Otherwise a statement with a bound limit is parsed and planned again at each use.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true).map_err(failure)?;
        // One process uses the store, so SQLite can skip its file locks and shared memory, if it
        // is told before it first reads.
        db.pragma_update(None, "locking_mode", "EXCLUSIVE").map_err(failure)?;
        // The OS caches the file too, so 512 KiB here is plenty.
        db.pragma_update(None, "cache_size", -512).map_err(failure)?;
        // A commit reaches the OS at once, which is what outlives a killed process. Like the
        // agents' own writes, it is not forced to the disk.
        FORMATS.upgrade(&db, "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")?;
        let compressor = zstd::bulk::Compressor::new(1).expect("1 is a valid zstd level");
        let mut store = Self {
            db,
            compressor,
            decompressor: RefCell::default(),
            last_change: ChangeId(0),
            last_event: EventId(0),
            kept_bytes: 0,
        };
        store.roll_back()?;
        Ok(store)
    }

    pub fn commit(&mut self) -> Result<()> {
        if self.db.is_autocommit() { Ok(()) } else { self.run("COMMIT", []).map(drop) }
    }

    /// Forgets everything since the last commit, as a crash would.
    pub fn roll_back(&mut self) -> Result<()> {
        if !self.db.is_autocommit() {
            self.run("ROLLBACK", [])?;
        }
        self.last_change = ChangeId(self.number("SELECT max(id) FROM changes", [])?);
        self.last_event = EventId(self.number("SELECT max(id) FROM events", [])?);
        Ok(())
    }

    /// The bytes that hold data, which is what pruning lowers.
    pub fn size(&self) -> Result<u64> {
        let pragma = |name| self.number(&format!("PRAGMA {name}"), []);
        Ok((pragma("page_count")? - pragma("freelist_count")?) * pragma("page_size")?)
    }

    fn write(&self, sql: &str, params: impl Params) -> Result<usize> {
        if self.db.is_autocommit() {
            self.run("BEGIN", [])?;
        }
        self.run(sql, params)
    }

    fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.db
            .prepare_cached(sql)
            .and_then(|mut statement| statement.execute(params))
            .map_err(failure)
    }

    fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let mut statement = self.db.prepare_cached(sql).map_err(failure)?;
        statement.query_map(params, read).and_then(Iterator::collect).map_err(failure)
    }

    fn row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.rows(sql, params, read)?.pop())
    }

    /// Zero where there is no row, or NULL.
    fn number(&self, sql: &str, params: impl Params) -> Result<u64> {
        Ok(self.row(sql, params, |row| row.get::<_, Option<u64>>(0))?.flatten().unwrap_or(0))
    }
}

/// Reads a path, a name or a unit variant from its text, or `None` from NULL.
fn named_at<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    let text: Option<String> = row.get(column)?;
    serde_json::from_value(text.into()).map_err(|error| unreadable(column, error))
}

fn version_at(row: &Row<'_>, column: usize) -> rusqlite::Result<Version> {
    Ok(row.get::<_, Option<[u8; 32]>>(column)?.map(Hash::from_bytes))
}

fn to_blob(version: Version) -> Option<[u8; 32]> {
    version.map(Into::into)
}

/// The bounds between which everything below `folder` sorts.
fn below(folder: &str) -> (String, String) {
    match folder {
        "" => (String::new(), char::MAX.to_string()),
        _ => (format!("{folder}/"), format!("{folder}0")),
    }
}
