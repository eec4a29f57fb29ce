//! The small JSON files that mflow keeps for itself, each with the number of its format.

use std::path::Path;

use mflow_platform::files::shown;
use mflow_platform::settings::{read_settings, syntax_error};
use mflow_protocol::{Code, Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Record<T> {
    #[serde(default)]
    format: u32,
    #[serde(flatten)]
    fields: T,
}

#[derive(Deserialize)]
struct AnyFields {}

/// `None` if there is no such file. `remedy` is the hint for a damaged one.
pub fn read<T: DeserializeOwned>(path: &Path, remedy: &str) -> Result<Option<T>> {
    let Some(text) = read_settings(path)? else { return Ok(None) };
    // The parser's own message could quote a secret.
    let damaged =
        |error: serde_json::Error| syntax_error(path, error.line(), "it is damaged").hint(remedy);
    let Record { format, fields: AnyFields {} } = serde_json::from_str(&text).map_err(damaged)?;
    if format > FORMAT {
        let message =
            format!("{} has format {format}, and this mflow reads up to {FORMAT}", shown(path));
        return Err(Error::new(Code::Upgrade, message));
    }
    serde_json::from_str(&text).map(Some).map_err(damaged)
}

pub fn to_text(fields: &impl Serialize) -> String {
    serde_json::to_string_pretty(&Record { format: FORMAT, fields })
        .expect("records have string keys only")
}
