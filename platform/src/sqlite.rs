//! What every SQLite store needs: ordered migrations, errors with a next step, and JSON columns.

use mflow_protocol::{Code, Error, Result};
use rusqlite::{Connection, ErrorCode, Row};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The formats that one kind of store has had.
pub struct Formats {
    /// What an error calls the store.
    pub name: &'static str,
    /// Each takes a store from the format before it to its own. None may change once it is released.
    pub steps: &'static [&'static str],
    pub failure: fn(rusqlite::Error) -> Error,
}

impl Formats {
    /// The steps that `db` has still to take. It fails for a store from a later release.
    pub fn missing(&self, db: &Connection) -> Result<&'static [&'static str]> {
        let format: usize =
            db.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(self.failure)?;
        self.steps.get(format..).ok_or_else(|| {
            let (name, latest) = (self.name, self.steps.len());
            let message =
                format!("{name} has format {format}, and this mflow reads up to {latest}");
            Error::new(Code::Upgrade, message)
        })
    }

    /// Sets the `pragmas`, then takes all missing steps or none. Nobody else may be doing the same.
    pub fn upgrade(&self, db: &Connection, pragmas: &str) -> Result<()> {
        let steps = self.missing(db)?.concat();
        db.execute_batch(pragmas).map_err(self.failure)?;
        if steps.is_empty() {
            return Ok(());
        }
        let latest = self.steps.len();
        db.execute_batch(&format!("BEGIN; {steps} PRAGMA user_version = {latest}; COMMIT"))
            .map_err(self.failure)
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

pub fn corrupt(cause: &dyn std::fmt::Display) -> Error {
    Error::new(Code::Corrupt, format!("mflow's store is corrupt: {cause}"))
}

pub fn unreadable(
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

#[cfg(test)]
mod tests {
    use super::*;

    fn upgrade(db: &Connection, steps: &'static [&'static str]) -> Result<()> {
        Formats { name: "the store", steps, failure }.upgrade(db, "")
    }

    #[test]
    fn a_store_takes_only_the_steps_that_it_lacks_and_a_later_one_is_left_alone() {
        const STEPS: [&str; 2] =
            ["CREATE TABLE t (a); INSERT INTO t VALUES (1);", "ALTER TABLE t ADD b DEFAULT 2;"];
        let db = Connection::open_in_memory().unwrap();
        for steps in [&STEPS[..1], &STEPS[..], &STEPS[..]] {
            upgrade(&db, steps).unwrap();
        }
        assert_eq!(db.query_row("SELECT sum(a + b) FROM t", [], |row| row.get(0)), Ok(3));
        assert_eq!(upgrade(&db, &STEPS[..1]).unwrap_err().code, Code::Upgrade);
    }

    #[test]
    fn a_migration_that_fails_leaves_the_earlier_format_whole() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Connection::open(folder.path().join("store")).unwrap();
        upgrade(&open(), &["CREATE TABLE t (a);"]).unwrap();
        upgrade(&open(), &["", "DROP TABLE t;", "nonsense;"]).unwrap_err();
        upgrade(&open(), &[""]).unwrap();
        open().execute("INSERT INTO t VALUES (1)", []).unwrap();
    }
}
