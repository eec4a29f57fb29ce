//! `.mflow/config.toml`. It may be committed, so nothing in it can switch anything on.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};

use mflow_protocol::{Code, Error, Result, limits, text};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::files::{read_settings, shown};
use crate::store::Retention;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Config {
    journal: Journal,
    pub sync: Suggestion,
}

/// Its tables and their keys. Others are no error, since a teammate's mflow may be newer.
const KEYS: [(&str, &[&str]); 4] = [
    ("journal", &["max_mib", "max_days"]),
    ("sync", &["room", "signaling"]),
    ("permissions", &["profile", "mode"]),
    ("budget", &["max_steps", "max_time", "max_tokens", "max_cost"]),
];

/// The room that the team uses. Nobody joins it until they activate, with its secret.
#[derive(Debug, Default, Deserialize)]
pub struct Suggestion {
    pub room: Option<String>,
    pub signaling: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Journal {
    max_mib: Option<NonZeroU64>,
    max_days: Option<NonZeroU32>,
}

impl Config {
    pub fn load(top: &Path) -> Result<Self> {
        read_toml(&Self::path(top))
    }

    /// The settings that have no effect, most likely because they are misspelt.
    pub fn unknown_keys(top: &Path) -> Option<Error> {
        let (path, mut unknown) = (Self::path(top), Vec::new());
        for (name, value) in read_toml::<toml::Table>(&path).ok()? {
            match KEYS.iter().find(|(table, _)| *table == name).zip(value.as_table()) {
                Some(((_, known), table)) => {
                    let keys = table.keys().filter(|key| !known.contains(&key.as_str()));
                    unknown.extend(keys.map(|key| format!("{name}.{key}")));
                }
                None => unknown.push(name),
            }
        }
        let names = text::some_of(unknown.iter().map(|name| format!("`{}`", text::one_line(name))));
        (!unknown.is_empty()).then(|| {
            Error::config(format!("{} sets {names}, which this mflow doesn't know", shown(&path)))
                .hint("check the spelling; its tables are [journal], [sync], [permissions] and [budget]")
        })
    }

    pub fn path(top: &Path) -> PathBuf {
        top.join(".mflow/config.toml")
    }

    pub fn retention(&self) -> Retention {
        let Journal { max_mib, max_days } = self.journal;
        Retention::new(
            max_mib.map_or(limits::JOURNAL_MIB, Into::into),
            max_days.map_or(limits::JOURNAL_DAYS, Into::into),
        )
    }
}

/// A missing file reads as an empty one.
pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse_toml(path, &read_toml_source(path)?.unwrap_or_default())
}

/// With LF, since a CR in a string of several lines would reach a shell as part of a word.
pub fn read_toml_source(path: &Path) -> Result<Option<String>> {
    Ok(read_settings(path)?.map(|source| source.replace("\r\n", "\n")))
}

/// Keys may be in any letter case.
pub fn parse_toml<T: DeserializeOwned>(path: &Path, source: &str) -> Result<T> {
    let parsed = DeTable::parse(source).and_then(|mut table| {
        fold_keys(table.get_mut());
        T::deserialize(toml::de::Deserializer::from(table))
    });
    parsed.map_err(|error| {
        let message = match error.message().rsplit_once(", expected ") {
            Some(("invalid type: map", "a sequence")) => {
                "write this table's name as [[name]]".into()
            }
            Some((found, "a sequence")) => format!("{found}, expected a list, as in [\"…\"]"),
            Some((found, "f64")) => format!("{found}, expected a number"),
            _ => error.message().to_owned(),
        };
        toml_error(path, source, error.span(), &message)
    })
}

fn fold_keys(table: &mut DeTable<'_>) {
    for (key, value) in std::mem::take(table) {
        let is_path = key.get_ref().starts_with('/');
        let folded = Spanned::new(key.span(), key.get_ref().to_ascii_lowercase().into());
        let key = if is_path { key } else { folded };
        match (table.get_mut(&key).map(Spanned::get_mut), value.get_ref().clone()) {
            (Some(DeValue::Table(earlier)), DeValue::Table(more)) => earlier.extend(more),
            (Some(DeValue::Array(earlier)), DeValue::Array(more)) => {
                more.into_iter().for_each(|item| earlier.push(item));
                earlier.sort_by_key(|item| item.span().start);
            }
            _ => drop(table.insert(key, value)),
        }
    }
    for (_, value) in table.iter_mut() {
        match value.get_mut() {
            DeValue::Table(inner) => fold_keys(inner),
            DeValue::Array(items) => {
                for item in items.iter_mut() {
                    if let DeValue::Table(inner) = item.get_mut() {
                        fold_keys(inner);
                    }
                }
            }
            _ => {}
        }
    }
}

pub fn toml_error(
    path: &Path,
    source: &str,
    span: Option<std::ops::Range<usize>>,
    message: &str,
) -> Error {
    let before = source.as_bytes().iter().take(span.map_or(0, |span| span.start));
    syntax_error(path, before.filter(|byte| **byte == b'\n').count() + 1, message)
}

pub fn syntax_error(path: &Path, line: usize, message: &str) -> Error {
    Error::new(
        Code::Config,
        format!("{}, line {line}: {}", shown(path), text::one_line(message.trim())),
    )
    .hint("correct that line; the file was not changed")
}
