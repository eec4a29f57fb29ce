//! Logs in a file, which one relay has to itself.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use mflow_platform::sqlite::Formats;
use mflow_protocol::{Code, Error, Result, Timestamp};
use rusqlite::{Connection, OptionalExtension, params};

use super::{RoomRecord, Store};
use crate::frames::{Cursor, RoomId, RoomKey};

const FORMATS: Formats =
    Formats { name: "the relay's store", steps: &[include_str!("formats/1.sql")], failure };

/// A room's number, from its id as the first parameter.
macro_rules! room {
    ($before:literal, $after:literal) => {
        concat!($before, " (SELECT id FROM rooms WHERE name = ?1) ", $after)
    };
}

pub struct Sqlite {
    db: Mutex<Connection>,
    opened: Instant,
}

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
        db.busy_timeout(Duration::from_secs(2)).map_err(failure)?;
        db.pragma_update(None, "locking_mode", "EXCLUSIVE").map_err(failure)?;
        // Nothing is forced to the disk: members cope with a log that has lost its end.
        let pragmas =
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON";
        FORMATS.upgrade(&db, pragmas)?;
        Ok(Self { db: db.into(), opened: Instant::now() })
    }

    fn db(&self) -> Db<'_> {
        Db(self.db.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

struct Db<'a>(MutexGuard<'a, Connection>);

impl Db<'_> {
    fn head(&self, room: &RoomId) -> Result<Cursor> {
        let last = room!(
            "SELECT position, chain, x'' FROM entries WHERE room =",
            "ORDER BY position DESC LIMIT 1"
        );
        Ok(self.row(last, [room], read_entry)?.map(|(cursor, _)| cursor).unwrap_or_default())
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

#[async_trait]
impl Store for Sqlite {
    async fn steady_for(&self) -> Result<Duration> {
        Ok(self.opened.elapsed())
    }

    async fn room(&self, room: &RoomId) -> Result<Option<RoomRecord>> {
        let db = self.db();
        let Some(key) =
            db.row("SELECT key FROM rooms WHERE name = ?1", [room], |row| row.get(0))?
        else {
            return Ok(None);
        };
        let bytes = db.row(
            room!("SELECT coalesce(sum(length(sealed)), 0) FROM entries WHERE room =", ""),
            [room],
            |row| row.get(0),
        )?;
        Ok(Some(RoomRecord { key, head: db.head(room)?, bytes: bytes.unwrap_or(0), trimmed: 0 }))
    }

    async fn room_count(&self) -> Result<usize> {
        let db = self.db();
        Ok(db.row("SELECT count(*) FROM rooms", [], |row| row.get(0))?.unwrap_or(0))
    }

    async fn touch(&self, room: &RoomId, key: &RoomKey, now: Timestamp) -> Result<()> {
        let db = self.db();
        db.run(
            "INSERT INTO rooms (name, key, used) VALUES (?1, ?2, ?3) \
            ON CONFLICT (name) DO UPDATE SET used = ?3",
            params![room, key, now.0],
        )
    }

    async fn forget_unused(&self, since: Timestamp) -> Result<()> {
        let db = self.db();
        db.run("DELETE FROM rooms WHERE used < ?1", [since.0])
    }

    async fn append(
        &self,
        room: &RoomId,
        after: &RoomRecord,
        entries: &[(Cursor, Bytes)],
    ) -> Result<usize> {
        let db = self.db();
        if db.head(room)? != after.head {
            return Ok(0);
        }
        let insert = room!("INSERT INTO entries VALUES (", ", ?2, ?3, ?4)");
        db.transaction(|| {
            entries.iter().try_for_each(|(at, sealed)| {
                db.run(insert, params![room, at.position, at.chain, &sealed[..]])
            })
        })?;
        Ok(entries.len())
    }

    async fn read(
        &self,
        room: &RoomId,
        position: u64,
        bytes: usize,
    ) -> Result<Vec<(Cursor, Bytes)>> {
        let db = self.db();
        let sql = room!(
            "SELECT position, chain, sealed FROM entries WHERE room =",
            "AND position > ?2 ORDER BY position"
        );
        let mut statement = db.0.prepare_cached(sql).map_err(failure)?;
        let mut read = 0;
        let rows = statement.query_map(params![room, position], read_entry).map_err(failure)?;
        let has_room = |entry: &rusqlite::Result<(Cursor, Bytes)>| {
            let before = read;
            read += entry.as_ref().map_or(0, |(_, sealed)| sealed.len() + size_of::<Cursor>());
            before < bytes
        };
        rows.take_while(has_room).collect::<Result<_, _>>().map_err(failure)
    }

    async fn cursor(&self, room: &RoomId, position: u64) -> Result<Option<Cursor>> {
        let db = self.db();
        let sql =
            room!("SELECT position, chain, sealed FROM entries WHERE room =", "AND position = ?2");
        Ok(db
            .row(sql, params![room, i64::try_from(position).unwrap_or(0)], read_entry)?
            .map(|(cursor, _)| cursor))
    }

    async fn snapshot(&self, room: &RoomId) -> Result<Option<(Cursor, Bytes)>> {
        let db = self.db();
        db.row(
            room!("SELECT position, chain, sealed FROM snapshots WHERE room =", ""),
            [room],
            read_entry,
        )
    }

    async fn set_snapshot(
        &self,
        room: &RoomId,
        at: Cursor,
        sealed: &[u8],
        keep_from: u64,
    ) -> Result<()> {
        let db = self.db();
        let upsert = room!(
            "INSERT INTO snapshots VALUES (",
            ", ?2, ?3, ?4) ON CONFLICT DO UPDATE SET position = ?2, chain = ?3, sealed = ?4 WHERE position < ?2"
        );
        db.transaction(|| {
            db.run(upsert, params![room, at.position, at.chain, sealed])?;
            db.run(
                room!("DELETE FROM entries WHERE room =", "AND position < ?2"),
                params![room, keep_from],
            )
        })
    }
}
