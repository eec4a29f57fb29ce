//! What a session's log holds. This is a stored format.

use mflow_protocol::{Error, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Answer, State, Usage, headline};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", content = "data")]
pub enum Entry {
    /// From the user, a parent, or the supervisor.
    #[serde(rename = "message.user")]
    Message { text: String },
    /// One step of the model.
    #[serde(rename = "message.assistant")]
    Reply { parts: Vec<Part>, model: Option<String>, usage: Usage },
    #[serde(rename = "tool.started")]
    ToolStarted { call: String, tool: String, subject: String },
    #[serde(rename = "tool.finished")]
    ToolFinished { call: String, tool: String, ending: Ending, output: String },
    /// Files that the journal puts down to this session.
    #[serde(rename = "files.changed")]
    Changed { paths: Vec<String>, change: Option<mflow_protocol::ChangeId> },
    #[serde(rename = "approval.requested")]
    Asked { id: String, action: String, preview: String },
    #[serde(rename = "approval.answered")]
    Answered { id: String, answer: Answer },
    /// The model now sees `summary` in place of all that came before.
    #[serde(rename = "session.compacted")]
    Compacted { summary: String },
    /// What was used outside a reply.
    #[serde(rename = "session.usage")]
    Used { usage: Usage },
    #[serde(rename = "session.notice")]
    Notice { text: String },
    #[serde(rename = "session.state")]
    State { state: State, detail: Option<String>, error: Option<Error> },
}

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

impl Entry {
    /// Its event's name and data, as scripts get them.
    pub fn event(&self) -> (String, Value) {
        let mut tagged = serde_json::json!(self);
        let mut data = tagged["data"].take();
        if let Self::Reply { parts, .. } = self {
            data["text"] = Part::text_of(parts).into();
        }
        match self {
            Self::State { state, .. } => (state.event().name().to_owned(), data),
            _ => (tagged["event"].as_str().unwrap_or_default().to_owned(), data),
        }
    }

    pub fn usage(&self) -> Option<Usage> {
        match self {
            Self::Reply { usage, .. } | Self::Used { usage } => Some(*usage),
            _ => None,
        }
    }

    /// What `session search` looks through.
    pub(super) fn searchable(&self) -> Option<String> {
        match self {
            Self::Message { text } => Some(text.clone()),
            Self::Reply { parts, .. } => Some(Part::text_of(parts)).filter(|text| !text.is_empty()),
            Self::ToolStarted { subject, .. } => Some(subject.clone()),
            _ => None,
        }
    }
}

/// An entry in its place.
#[derive(Clone, Debug, Serialize)]
pub struct Record {
    /// Rises across all sessions.
    pub position: u64,
    pub session: String,
    pub time: Timestamp,
    #[serde(flatten)]
    pub entry: Entry,
}

impl Record {
    pub fn id(&self) -> String {
        format!("evt_s{}", self.position)
    }

    /// The position in an id, or a bare number.
    pub fn position_in(id: &str) -> Result<u64, Error> {
        let number = id.trim().trim_start_matches("evt_s").parse();
        number.map_err(|_| Error::usage("not the id of a session's event, such as evt_s42"))
    }
}
