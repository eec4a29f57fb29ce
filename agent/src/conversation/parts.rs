//! What a model's reply is made of. Sessions store these as they are, so their serde form is fixed.

use mflow_protocol::text::headline;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Text(String),
    Reasoning(String),
    /// A provider's proof of, or encrypted form of, reasoning.
    Signature(String),
    /// A block that only its provider understands.
    Opaque(Value),
    Call(Call),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: String,
    pub tool: String,
    pub input: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signatures: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Done,
    Failed,
    /// By a permission or the guard.
    Refused,
    Interrupted,
}

impl Call {
    /// What it is about, in a line.
    pub fn subject(&self) -> String {
        const TELLING: [&str; 7] =
            ["file_path", "filePath", "command", "pattern", "description", "prompt", "name"];
        let patched = self.input["patch"].as_str().and_then(|patch| {
            patch.lines().find_map(|line| line.split_once(" File: ").or(line.split_once("+++ b/")))
        });
        let named = TELLING.iter().find_map(|name| self.input[name].as_str());
        headline(named.or(patched.map(|(_, path)| path)).unwrap_or_default())
    }
}

impl Part {
    pub fn text_of(parts: &[Self]) -> String {
        let texts = parts.iter().filter_map(|part| match part {
            Self::Text(text) => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    pub fn calls_of(parts: &[Self]) -> impl Iterator<Item = &Call> {
        parts.iter().filter_map(|part| match part {
            Self::Call(call) => Some(call),
            _ => None,
        })
    }
}
