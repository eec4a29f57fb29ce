//! `.mflow/config.toml`. It may be committed, so nothing in it can switch anything on.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};

use mflow_platform::files::shown;
use mflow_platform::settings::read_toml;
use mflow_protocol::{Error, Result, limits, text};
use serde::Deserialize;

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
