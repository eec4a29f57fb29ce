//! Who is asking.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, limits, text};

/// A holder of leases and author of edits: `HARNESS:SESSION[/SUBAGENT]`, or any chosen name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct AgentId(Arc<str>);

impl AgentId {
    /// The author of what a person has said is theirs.
    pub fn person() -> Self {
        Self("person".into())
    }

    /// Whether it is a person, or the shell that one is typing in.
    pub fn is_person(&self) -> bool {
        *self == Self::person() || self.harness() == Some("shell")
    }

    /// The same agent in the `number`th process that runs its conversation.
    pub fn in_process(&self, number: u32) -> Self {
        let (session, subagents) = self.0.split_at(self.0.find('/').unwrap_or(self.0.len()));
        Self(format!("{session}~{number}{subagents}").into())
    }

    /// The agent that it is a subagent of, at the top, or else itself.
    pub fn session(&self) -> Self {
        self.with_parents().last().unwrap_or_else(|| self.clone())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn harness(&self) -> Option<&str> {
        self.0.split_once(':').map(|(harness, _)| harness)
    }

    /// Whether `other` is this agent or one of its subagents.
    pub fn covers(&self, other: &Self) -> bool {
        other.0.strip_prefix(&*self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// This agent, then each that it is a subagent of.
    pub fn with_parents(&self) -> impl Iterator<Item = Self> {
        let parents = self.0.rmatch_indices('/').map(|(at, _)| Self(self.0[..at].into()));
        std::iter::once(self.clone()).chain(parents)
    }

    /// The id with each long generated part cut to eight characters.
    pub fn short(&self) -> String {
        let Some((harness, rest)) = self.0.split_once(':') else { return self.0.to_string() };
        let parts: Vec<_> = rest
            .split('/')
            .map(|part| {
                let (name, process) = part.split_at(part.find('~').unwrap_or(part.len()));
                format!("{}{process}", shorten(name))
            })
            .collect();
        format!("{harness}:{}", parts.join("/"))
    }
}

fn shorten(part: &str) -> &str {
    let is_generated =
        part.len() > 16 && part.is_ascii() && part.contains(|c: char| c.is_numeric());
    if !is_generated {
        return part;
    }
    // Ids that start with the time (UUIDv7, `ses_…`) begin alike, so their ends tell them apart.
    let starts_with_time = &part[13..15] == "-7" || part.contains('_');
    if starts_with_time { &part[part.len() - 8..] } else { &part[..8] }
}

impl TryFrom<String> for AgentId {
    type Error = Error;

    fn try_from(id: String) -> Result<Self> {
        limits::NAME_BYTES.check(id.len())?;
        if id.trim().is_empty() {
            return Err(Error::usage("an agent's name can't be empty"));
        }
        Ok(Self(id.into()))
    }
}

impl std::str::FromStr for AgentId {
    type Err = Error;

    fn from_str(id: &str) -> Result<Self> {
        id.to_owned().try_into()
    }
}

impl fmt::Display for AgentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&text::one_line(&self.short()))
    }
}

/// An agent that makes tool calls, and what its harness can do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agent {
    pub id: AgentId,
    /// The process whose exit ends the agent's session; by default, the one that ran the hook.
    pub pid: Option<u32>,
    /// Its edits run one at a time, so the next one closes the last.
    pub serial_edits: bool,
    /// Its subagents' calls carry its own id.
    pub shared_identity: bool,
    /// A note can reach the model before a tool runs, not only after.
    pub hears_before: bool,
    /// Other programs, such as a formatter, are known to run after its edits.
    pub after_hooks: bool,
    /// Its edit tools run a formatter themselves.
    pub formats_edits: bool,
    /// Nothing keeps two processes from resuming its conversation at once.
    #[serde(default)]
    pub may_run_twice: bool,
}

impl Agent {
    pub fn new(id: AgentId) -> Self {
        Self {
            id,
            pid: None,
            serial_edits: false,
            shared_identity: false,
            hears_before: false,
            after_hooks: false,
            formats_edits: false,
            may_run_twice: false,
        }
    }
}

/// Who runs a command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Caller {
    /// An id, a short name, or a new name.
    Named(AgentId),
    /// The agent whose open call announced these words, or else the calling shell.
    Process {
        words: Vec<String>,
        /// The client's parent, for a coordinator that can't see the client's process.
        parent: u32,
    },
}
