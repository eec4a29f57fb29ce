//! The records of sessions and of their logs. Loops, swarms and worktrees declare theirs.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use mflow_agent::budget::{Dollars, Limits, Span, Usage};
use mflow_agent::conversation::{Call, Ending, Part};
use mflow_agent::models::Effort;
use mflow_agent::permissions::{Mode, Profile};
use mflow_platform::os::Process;
use mflow_platform::stored;
use mflow_platform::stored::Codec;
use mflow_protocol::{AgentId, ChangeId, Code, Error, Root, Timestamp};
use serde_json::Value;

use super::{Answer, Approval, Driver, Entry, Lasting, Session, Settings, State, Summary, Turn};

pub struct Records;

impl Codec for Records {}

stored! {
    Records;
    values Dollars, Driver, Effort, Lasting, Mode, NonZeroU64, Profile, Span, State, Value;

    #[serde(rename_all = "camelCase")]
    struct Session {
        id: String,
        agent: AgentId,
        parent: Option<String>,
        title: Option<String>,
        state: State,
        detail: Option<String>,
        error: Option<Error>,
        worktree: Root,
        folder: Root,
        settings: Settings,
        native: Option<String>,
        native_usage: Usage,
        usage: Usage,
        created: Timestamp,
        updated: Timestamp,
        archived: bool,
        turn_start: u64,
        turn: Option<Turn>,
    }
    #[serde(rename_all = "camelCase")]
    struct Turn {
        runner: Process,
        settings: Settings,
        may_ask: bool,
        is_cancelling: bool,
        environment: Option<String>,
        keepers: Vec<Process>,
    }
    struct Settings {
        harness: Option<Driver>,
        model: Option<String>,
        effort: Option<Effort>,
        profile: Option<Profile>,
        mode: Option<Mode>,
        limits: Limits,
        goal: Option<String>,
        criteria: Vec<String>,
    }
    struct Limits {
        max_steps: Option<NonZeroU64>,
        max_time: Option<Span>,
        max_tokens: Option<NonZeroU64>,
        max_cost: Option<Dollars>,
    }
    #[serde(rename_all = "camelCase")]
    struct Usage {
        steps: u64,
        input_tokens: u64,
        output_tokens: u64,
        cache_read_tokens: u64,
        cache_write_tokens: u64,
        cost: Option<f64>,
    }
    struct Process { pid: u32, started: u64 }
    struct Error { code: Code, message: String, hint: String }
    #[serde(rename_all = "camelCase")]
    struct Summary {
        text: String,
        tools: BTreeMap<String, usize>,
        failed: usize,
        refused: usize,
        files: BTreeSet<String>,
        usage: Usage,
        duration_ms: u64,
        waited_ms: u64,
    }
    struct Approval {
        id: String,
        session: String,
        action: String,
        preview: String,
        time: Timestamp,
        answer: Option<Answer>,
    }
    enum Answer { Allow(Lasting), Deny(Option<String>) }

    #[serde(tag = "event", content = "data")]
    enum Entry {
        #[serde(rename = "message.user")]
        Message { text: String },
        #[serde(rename = "message.assistant")]
        Reply { parts: Vec<Part>, model: Option<String>, usage: Usage },
        #[serde(rename = "tool.started")]
        ToolStarted { call: String, tool: String, subject: String },
        #[serde(rename = "tool.finished")]
        ToolFinished { call: String, tool: String, ending: Ending, output: String },
        #[serde(rename = "files.changed")]
        Changed { paths: Vec<String>, change: Option<ChangeId> },
        #[serde(rename = "approval.requested")]
        Asked { id: String, action: String, preview: String },
        #[serde(rename = "approval.answered")]
        Answered { id: String, answer: Answer },
        #[serde(rename = "session.compacted")]
        Compacted { summary: String },
        #[serde(rename = "session.usage")]
        Used { usage: Usage },
        #[serde(rename = "session.notice")]
        Notice { text: String },
        #[serde(rename = "session.state")]
        State { state: State, detail: Option<String>, error: Option<Error> },
    }
    enum Part { Text(String), Reasoning(String), Signature(String), Opaque(Value), Call(Call) }
    struct Call {
        id: String,
        tool: String,
        input: Value,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        signatures: Option<Vec<String>>,
    }
    enum Ending { Done, Failed, Refused, Interrupted }
}
