//! What a session's log holds, with the names that `--json` gives it.

use mflow_agent::budget::Usage;
use mflow_agent::conversation::{Ending, Event, Part};
use mflow_protocol::{Error, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Answer, State};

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

impl From<Event> for Entry {
    fn from(event: Event) -> Self {
        match event {
            Event::Message { text } => Self::Message { text },
            Event::Reply { parts, model, usage } => Self::Reply { parts, model, usage },
            Event::ToolStarted { call, tool, subject } => Self::ToolStarted { call, tool, subject },
            Event::ToolFinished { call, tool, ending, output } => {
                Self::ToolFinished { call, tool, ending, output }
            }
            Event::Compacted { summary } => Self::Compacted { summary },
            Event::Used { usage } => Self::Used { usage },
        }
    }
}

impl Entry {
    /// `None` for what the built-in agent has no use for.
    pub fn into_agents(self) -> Option<Event> {
        Some(match self {
            Self::Message { text } => Event::Message { text },
            Self::Reply { parts, model, usage } => Event::Reply { parts, model, usage },
            Self::ToolStarted { call, tool, subject } => Event::ToolStarted { call, tool, subject },
            Self::ToolFinished { call, tool, ending, output } => {
                Event::ToolFinished { call, tool, ending, output }
            }
            Self::Compacted { summary } => Event::Compacted { summary },
            Self::Used { usage } => Event::Used { usage },
            _ => return None,
        })
    }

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
