//! Reads the settings files that people write, with errors that name the line.

use std::path::Path;
use std::{fs, io};

use mflow_protocol::{Code, Error, Result, limits, text};
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::files::{failed, read_bounded, shown};

/// A settings file's text, or `None` if there is no such file.
pub fn read_settings(path: &Path) -> Result<Option<String>> {
    let unreadable = |error: io::Error| failed(Code::Config, "read", path, &error);
    let bytes = match fs::File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => read_bounded(file.map_err(unreadable)?, limits::CONFIG_BYTES, unreadable),
    };
    let bytes = bytes.map_err(|error| match error.code {
        Code::Limit => Error::config(format!("{} is {error}", shown(path))).hint(error.hint),
        _ => error,
    })?;
    let not_text = |_| {
        Error::new(Code::Config, format!("{} is not UTF-8 text", shown(path)))
            .hint("save it as UTF-8")
    };
    String::from_utf8(bytes).map(Some).map_err(not_text)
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
