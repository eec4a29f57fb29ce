//! `.mflow/config.toml`. It may be committed, so nothing in it can switch anything on.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::Path;

use mflow_protocol::{Code, Error, Result, limits, text};
use serde::Deserialize;

use crate::files::{read_settings, shown};
use crate::store::Retention;

/// Other tables are left alone, since a teammate's mflow may be newer.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Config {
    #[serde(alias = "Journal", alias = "JOURNAL")]
    journal: Journal,
    #[serde(alias = "Sync", alias = "SYNC")]
    pub sync: Suggestion,
}

/// The room that the team uses. Nobody joins it until they activate, with its secret.
#[derive(Debug, Default, Deserialize)]
pub struct Suggestion {
    #[serde(alias = "Room", alias = "ROOM")]
    pub room: Option<String>,
    #[serde(alias = "Signaling", alias = "SIGNALING")]
    pub signaling: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Journal {
    #[serde(alias = "Max_Mib", alias = "max_MiB", alias = "MAX_MIB")]
    max_mib: Option<NonZeroU64>,
    #[serde(alias = "Max_Days", alias = "MAX_DAYS")]
    max_days: Option<NonZeroU32>,
}

impl Config {
    pub fn load(top: &Path) -> Result<Self> {
        let path = top.join(".mflow/config.toml");
        let source = read_settings(&path)?.unwrap_or_default();
        toml::from_str(&source)
            .map_err(|error| toml_error(&path, &source, error.span(), error.message()))
    }

    pub fn retention(&self) -> Retention {
        let Journal { max_mib, max_days } = self.journal;
        Retention::new(
            max_mib.map_or(limits::JOURNAL_MIB, Into::into),
            max_days.map_or(limits::JOURNAL_DAYS, Into::into),
        )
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
