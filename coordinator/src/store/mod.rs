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

use mflow_protocol::{ChangeId, Code, Error, EventId, Hash, RepoPath, Result, Version};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, Params, Row};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use changes::{Author, Filter, Located, NewChange};
pub use files::{Head, Known, Refusal, View, Warned};
pub use prune::{Pruning, Retention};
pub use state::Saved;

/// Each takes a store from the format before it to its own. None may change once it is released.
const FORMATS: [&str; 2] = [include_str!("formats/1.sql"), include_str!("formats/2.sql")];
const FORMAT: usize = FORMATS.len();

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
        let format: usize =
            db.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failure)?;
        if format > FORMAT {
            let message =
                format!("the store has format {format}, and this mflow reads up to {FORMAT}");
            return Err(Error::new(Code::Upgrade, message));
        }
        // A commit reaches the OS at once, which is what outlives a killed process. Like the
        // agents' own writes, it is not forced to the disk.
        db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
            .map_err(failure)?;
        if format < FORMAT {
            let steps = FORMATS[format..].concat();
            db.execute_batch(&format!("BEGIN; {steps} PRAGMA user_version = {FORMAT}; COMMIT"))
                .map_err(failure)?;
        }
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

pub fn failure(error: rusqlite::Error) -> Error {
    let is_unreadable = matches!(
        error,
        rusqlite::Error::FromSqlConversionFailure(..) | rusqlite::Error::InvalidColumnType(..)
    );
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => corrupt(&error),
        _ if is_unreadable => corrupt(&error),
        // A caller's number that SQLite can't hold is no fault of the store.
        None if matches!(error, rusqlite::Error::ToSqlConversionFailure(_)) => {
            Error::usage("that number is too large")
        }
        Some(ErrorCode::DiskFull) => {
            Error::new(Code::Storage, "the disk that holds mflow's store is full")
                .hint("free some space")
        }
        _ => Error::new(Code::Storage, format!("mflow's store can't be used: {error}"))
            .hint("check the free space and permissions of the folder that `mflow doctor` names"),
    }
}

fn corrupt(cause: &dyn std::fmt::Display) -> Error {
    Error::new(Code::Corrupt, format!("mflow's store is corrupt: {cause}"))
}

fn unreadable(
    column: usize,
    cause: impl std::error::Error + Send + Sync + 'static,
) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Text, cause.into())
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("stored types have string keys only")
}

pub fn json_at<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?).map_err(|error| unreadable(column, error))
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
