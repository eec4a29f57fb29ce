//! Everything that outlives the coordinator, in one SQLite database.
//!
//! Writes gather in one transaction until [`Store::commit`], which comes before any reply.

mod allowance;
mod blobs;
mod carried;
mod changes;
mod checkpoints;
mod deletions;
mod events;
mod files;
mod losses;
mod moves;
mod prune;
mod receipts;
mod retention;
mod state;
mod stored;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::Path;

use mflow_platform::sqlite::{Formats, corrupt, failure, unreadable};
use mflow_protocol::{ChangeId, Code, Error, EventId, Hash, RepoPath, Result, Version};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, Params, Row};
use serde::de::DeserializeOwned;

use allowance::Allowance;
pub use blobs::Packed;
pub use changes::{Author, Filter, Located, NewChange};
pub use checkpoints::Checkpoint;
pub use deletions::Deletion;
pub use files::{Head, Known, Refusal, View, Warned};
pub use prune::{Pruner, Pruning};
pub use retention::Retention;
pub use state::Saved;
pub use stored::Records;

const FORMATS: Formats = Formats {
    name: "the store",
    steps: &[include_str!("formats/1.sql"), include_str!("formats/2.sql")],
    failure,
};

/// A file of one worktree.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    /// Content that a worker has compressed, for `keep`.
    packed: HashMap<Hash, Vec<u8>>,
    allowance: Cell<Allowance>,
    checkpoints: checkpoints::Checkpoints,
}

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        Self::prepare(connect(path)?)
    }

    pub fn in_memory() -> Result<Self> {
        Self::prepare(Connection::open_in_memory().map_err(failure)?)
    }

    /// For a worker in the process that has the store open. It sees what has been committed.
    pub fn open_to_read(path: &Path) -> Result<Self> {
        let db = connect(path)?;
        db.pragma_update(None, "query_only", true).map_err(failure)?;
        Self::new(db)
    }

    fn prepare(db: Connection) -> Result<Self> {
        // A commit reaches the OS at once, which is what outlives a killed process. Like the
        // agents' own writes, it is not forced to the disk.
        FORMATS.upgrade(&db, "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")?;
        Self::new(db)
    }

    fn new(db: Connection) -> Result<Self> {
        db.set_prepared_statement_cache_capacity(64);
        // Otherwise a statement with a bound limit is parsed and planned again at each use.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true).map_err(failure)?;
        // The OS caches the file too, so 512 KiB here is plenty.
        db.pragma_update(None, "cache_size", -512).map_err(failure)?;
        let compressor = zstd::bulk::Compressor::new(blobs::LEVEL).expect("zstd has this level");
        let mut store = Self {
            db,
            compressor,
            decompressor: RefCell::default(),
            last_change: ChangeId(0),
            last_event: EventId(0),
            kept_bytes: 0,
            packed: HashMap::new(),
            allowance: Cell::default(),
            checkpoints: Default::default(),
        };
        store.roll_back()?;
        Ok(store)
    }

    pub fn commit(&mut self) -> Result<()> {
        if self.db.is_autocommit() {
            return Ok(());
        }
        self.checkpoints.commits += 1;
        self.run("COMMIT", []).map(drop)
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
        let spend = |row| self.spend(allowance::ROW_BYTES).and(Result::map_err(row, failure));
        statement.query_map(params, read).map_err(failure)?.map(spend).collect()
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

/// One process uses the store. With this VFS its connections share memory, and take no file locks after the first.
fn connect(path: &Path) -> Result<Connection> {
    Connection::open_with_flags_and_vfs(path, OpenFlags::default(), "unix-excl").map_err(failure)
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

/// Whether an error means that the store failed, not just one request.
pub fn is_fatal(error: &Error) -> bool {
    matches!(error.code, Code::Storage | Code::Corrupt)
}
