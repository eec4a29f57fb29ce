//! Whatever else the supervisor keeps, as JSON under a kind and a key.

use mflow_platform::stored::{Codec, Stored};
use mflow_protocol::{Code, Error, Result, text};

use super::Records;
use super::store::Db;

fn parse<T: Stored<Records>>(kind: &str, key: &str, json: &str) -> Result<T> {
    Records::read(json).map_err(|error| {
        Error::new(
            Code::Corrupt,
            format!("the record of {kind} `{}` is corrupt: {error}", text::one_line(key)),
        )
    })
}

impl Db<'_> {
    pub fn document<T: Stored<Records>>(&self, kind: &str, key: &str) -> Result<Option<T>> {
        let sql = "SELECT json FROM documents WHERE kind = ? AND key = ?";
        let json: Option<String> = self.rows(sql, [kind, key], |row| row.get(0))?.pop();
        json.map(|json| parse(kind, key, &json)).transpose()
    }

    /// In the order of their keys. One that is corrupt doesn't hide the others.
    pub fn documents<T: Stored<Records>>(&self, kind: &str) -> Result<Vec<(String, Result<T>)>> {
        self.rows("SELECT key, json FROM documents WHERE kind = ? ORDER BY key", [kind], |row| {
            let key: String = row.get(0)?;
            let document = parse(kind, &key, row.get_ref(1)?.as_str().unwrap_or_default());
            Ok((key, document))
        })
    }

    pub fn put(&self, kind: &str, key: &str, document: &impl Stored<Records>) -> Result<()> {
        self.run(
            "INSERT OR REPLACE INTO documents VALUES (?, ?, ?)",
            (kind, key, Records::write(document)),
        )
        .map(drop)
    }

    /// With no key, all of that kind.
    pub fn forget(&self, kind: &str, key: Option<&str>) -> Result<()> {
        match key {
            Some(key) => self.run("DELETE FROM documents WHERE kind = ? AND key = ?", [kind, key]),
            None => self.run("DELETE FROM documents WHERE kind = ?", [kind]),
        }
        .map(drop)
    }
}
