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

/// Other tables are left alone, since a teammate's mflow may be newer.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Config {
    journal: Journal,
    pub sync: Suggestion,
}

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
    parse_toml(path, &read_settings(path)?.unwrap_or_default())
}

/// Keys may be in any letter case.
pub fn parse_toml<T: DeserializeOwned>(path: &Path, source: &str) -> Result<T> {
    let parsed = DeTable::parse(source).and_then(|mut table| {
        fold_keys(table.get_mut());
        T::deserialize(toml::de::Deserializer::from(table))
    });
    parsed.map_err(|error| toml_error(path, source, error.span(), error.message()))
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
