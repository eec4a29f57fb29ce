//! Where a relay keeps its rooms' logs.

use std::path::Path;

use bytes::Bytes;
use mflow_protocol::{Code, Error, Result, Timestamp};
use rusqlite::{Connection, OptionalExtension, params};

use crate::frames::{Cursor, RoomId, RoomKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoomRecord {
    pub key: RoomKey,
    pub head: Cursor,
    /// The size of the entries that are kept.
    pub bytes: u64,
}

pub trait Store: Send {
    fn room(&mut self, room: &RoomId) -> Result<Option<RoomRecord>>;
    fn room_count(&mut self) -> Result<usize>;
    /// Creates the room if need be, and notes that it is in use.
    fn touch(&mut self, room: &RoomId, key: &RoomKey, now: Timestamp) -> Result<()>;
    fn forget_unused(&mut self, since: Timestamp) -> Result<()>;

    /// All or nothing. Each entry comes with the cursor after it.
    fn append(&mut self, room: &RoomId, entries: &[(Cursor, Bytes)]) -> Result<()>;
    /// The kept entries after `position`, in order, up to about `bytes` of them.
    fn read(&mut self, room: &RoomId, position: u64, bytes: usize) -> Result<Vec<(Cursor, Bytes)>>;
    /// The cursor after the entry at `position`, if that is kept.
    fn cursor(&mut self, room: &RoomId, position: u64) -> Result<Option<Cursor>>;

    fn snapshot(&mut self, room: &RoomId) -> Result<Option<(Cursor, Bytes)>>;
    /// Keeps it if it is the latest, and drops the entries before `keep_from`.
    fn set_snapshot(
        &mut self,
        room: &RoomId,
        at: Cursor,
        sealed: &[u8],
        keep_from: u64,
    ) -> Result<()>;
}

const FORMAT: u32 = 1;
const SCHEMA: &str = "
    CREATE TABLE rooms (id INTEGER PRIMARY KEY, name BLOB NOT NULL UNIQUE, key BLOB NOT NULL, used INTEGER NOT NULL);
    CREATE TABLE entries (
        room INTEGER NOT NULL REFERENCES rooms ON DELETE CASCADE, position INTEGER NOT NULL,
        chain BLOB NOT NULL, sealed BLOB NOT NULL, PRIMARY KEY (room, position)
    ) WITHOUT ROWID;
    CREATE TABLE snapshots (
        room INTEGER PRIMARY KEY REFERENCES rooms ON DELETE CASCADE, position INTEGER NOT NULL,
        chain BLOB NOT NULL, sealed BLOB NOT NULL
    );";

/// A room's number, from its id as the first parameter.
macro_rules! room {
    ($before:literal, $after:literal) => {
        concat!($before, " (SELECT id FROM rooms WHERE name = ?1) ", $after)
    };
}

pub struct Sqlite(Connection);

fn failure(error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(rusqlite::ErrorCode::DatabaseBusy) => {
            Error::unavailable("another relay is using this store")
                .hint("choose another folder with --store")
        }
        _ => Error::new(Code::Storage, format!("the relay's store failed: {error}"))
            .hint("check its folder's free space; it is safe to start with an empty one"),
    }
}

fn read_entry(row: &rusqlite::Row<'_>) -> rusqlite::Result<(Cursor, Bytes)> {
    Ok((Cursor { position: row.get(0)?, chain: row.get(1)? }, row.get::<_, Vec<u8>>(2)?.into()))
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<Self> {
        let db = Connection::open(path).map_err(failure)?;
        db.busy_timeout(std::time::Duration::from_secs(2)).map_err(failure)?;
        db.pragma_update(None, "locking_mode", "EXCLUSIVE").map_err(failure)?;
        let format: u32 =
            db.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failure)?;
        if format > FORMAT {
            return Err(Error::new(
                Code::Upgrade,
                format!(
                    "the relay's store has format {format}, and this mflow reads up to {FORMAT}"
                ),
            ));
        }
        // Nothing is forced to the disk: members cope with a log that has lost its end.
        db.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON",
        )
        .map_err(failure)?;
        if format == 0 {
            db.execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT"))
                .map_err(failure)?;
        }
        Ok(Self(db))
    }

    fn run(&self, sql: &str, params: impl rusqlite::Params) -> Result<()> {
        self.0
            .prepare_cached(sql)
            .and_then(|mut statement| statement.execute(params))
            .map(drop)
            .map_err(failure)
    }

    fn row<T>(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
        read: impl FnOnce(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        self.0
            .prepare_cached(sql)
            .and_then(|mut statement| statement.query_row(params, read).optional())
            .map_err(failure)
    }

    fn transaction(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.run("BEGIN", [])?;
        // A failure may have ended the transaction already.
        work().and_then(|()| self.run("COMMIT", [])).inspect_err(|_| drop(self.run("ROLLBACK", [])))
    }
}

impl Store for Sqlite {
    fn room(&mut self, room: &RoomId) -> Result<Option<RoomRecord>> {
        let Some(key) =
            self.row("SELECT key FROM rooms WHERE name = ?1", [room], |row| row.get(0))?
        else {
            return Ok(None);
        };
        let last = room!(
            "SELECT position, chain, sealed FROM entries WHERE room =",
            "ORDER BY position DESC LIMIT 1"
        );
        let head =
            self.row(last, [room], read_entry)?.map(|(cursor, _)| cursor).unwrap_or_default();
        let bytes = self.row(
            room!("SELECT coalesce(sum(length(sealed)), 0) FROM entries WHERE room =", ""),
            [room],
            |row| row.get(0),
        )?;
        Ok(Some(RoomRecord { key, head, bytes: bytes.unwrap_or(0) }))
    }

    fn room_count(&mut self) -> Result<usize> {
        Ok(self.row("SELECT count(*) FROM rooms", [], |row| row.get(0))?.unwrap_or(0))
    }

    fn touch(&mut self, room: &RoomId, key: &RoomKey, now: Timestamp) -> Result<()> {
        self.run("INSERT INTO rooms (name, key, used) VALUES (?1, ?2, ?3) ON CONFLICT (name) DO UPDATE SET used = ?3", params![room, key, now.0])
    }

    fn forget_unused(&mut self, since: Timestamp) -> Result<()> {
        self.run("DELETE FROM rooms WHERE used < ?1", [since.0])
    }

    fn append(&mut self, room: &RoomId, entries: &[(Cursor, Bytes)]) -> Result<()> {
        let insert = room!("INSERT INTO entries VALUES (", ", ?2, ?3, ?4)");
        self.transaction(|| {
            entries.iter().try_for_each(|(at, sealed)| {
                self.run(insert, params![room, at.position, at.chain, &sealed[..]])
            })
        })
    }

    fn read(&mut self, room: &RoomId, position: u64, bytes: usize) -> Result<Vec<(Cursor, Bytes)>> {
        let sql = room!(
            "SELECT position, chain, sealed FROM entries WHERE room =",
            "AND position > ?2 ORDER BY position"
        );
        let mut statement = self.0.prepare_cached(sql).map_err(failure)?;
        let mut read = 0;
        let rows = statement.query_map(params![room, position], read_entry).map_err(failure)?;
        let has_room = |entry: &rusqlite::Result<(Cursor, Bytes)>| {
            let before = read;
            read += entry.as_ref().map_or(0, |(_, sealed)| sealed.len() + size_of::<Cursor>());
            before < bytes
        };
        rows.take_while(has_room).collect::<Result<_, _>>().map_err(failure)
    }

    fn cursor(&mut self, room: &RoomId, position: u64) -> Result<Option<Cursor>> {
        let sql =
            room!("SELECT position, chain, sealed FROM entries WHERE room =", "AND position = ?2");
        Ok(self
            .row(sql, params![room, i64::try_from(position).unwrap_or(0)], read_entry)?
            .map(|(cursor, _)| cursor))
    }

    fn snapshot(&mut self, room: &RoomId) -> Result<Option<(Cursor, Bytes)>> {
        self.row(
            room!("SELECT position, chain, sealed FROM snapshots WHERE room =", ""),
            [room],
            read_entry,
        )
    }

    fn set_snapshot(
        &mut self,
        room: &RoomId,
        at: Cursor,
        sealed: &[u8],
        keep_from: u64,
    ) -> Result<()> {
        let upsert = room!(
            "INSERT INTO snapshots VALUES (",
            ", ?2, ?3, ?4) ON CONFLICT DO UPDATE SET position = ?2, chain = ?3, sealed = ?4 WHERE position < ?2"
        );
        self.transaction(|| {
            self.run(upsert, params![room, at.position, at.chain, sealed])?;
            self.run(
                room!("DELETE FROM entries WHERE room =", "AND position < ?2"),
                params![room, keep_from],
            )
        })
    }
}
