//! The history that clients can follow.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};

use crate::{AgentId, Ask, ChangeId, Error, LeaseId, LeaseKind, RepoPath, Timestamp, Token};

/// An event's position in the history, written `evt_N`. `evt_0` is before the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EventId(pub u64);

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "evt_{}", self.0)
    }
}

impl FromStr for EventId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let number = text.strip_prefix("evt_").unwrap_or(text).parse();
        number.map(Self).map_err(|_| Error::usage("not the id of a kept event, such as evt_42"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub id: EventId,
    pub time: Timestamp,
    pub what: Happening,
}

/// Declares each family of events: its kinds with their public names, and the type of its facts.
macro_rules! happenings {
    ($($(#[$doc:meta])* $family:ident($kinds:ident, $facts:ty) { $($kind:ident = $name:literal,)* })*) => {
        $(
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
            pub enum $kinds {
                $($kind,)*
            }

            impl $kinds {
                pub fn name(self) -> &'static str {
                    match self {
                        $(Self::$kind => $name,)*
                    }
                }
            }
        )*

        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Happening {
            $($(#[$doc])* $family($kinds, $facts),)*
        }

        impl Happening {
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$family(kind, _) => kind.name(),)*
                }
            }

            /// As scripts get them in `data`, and as they are stored.
            pub fn facts(&self) -> impl Serialize {
                #[derive(Serialize)]
                #[serde(untagged)]
                enum Facts<'a> {
                    $($family(&'a $facts),)*
                }
                match self {
                    $(Self::$family(_, facts) => Facts::$family(facts),)*
                }
            }

            /// The inverse of `name` and `facts`. Absent if this mflow doesn't know the event.
            pub fn read<'de>(name: &str, facts: impl Deserializer<'de>) -> Option<Self> {
                match name {
                    $($($name => Some(Self::$family($kinds::$kind, <$facts>::deserialize(facts).ok()?)),)*)*
                    _ => None,
                }
            }
        }
    };
}

happenings! {
    Lock(LockEvent, LockFacts) {
        Waiting = "lock.waiting",
        Granted = "lock.granted",
        Refused = "lock.refused",
        Released = "lock.released",
        Expired = "lock.expired",
        Timeout = "lock.timeout",
        Deadlock = "lock.deadlock",
        Cancelled = "lock.cancelled",
        Lost = "lock.lost",
    }
    Edit(EditEvent, EditFacts) {
        Applied = "edit.applied",
        Refused = "edit.refused",
        Repaired = "edit.repaired",
        External = "edit.external",
        Lost = "edit.lost",
        Violation = "edit.violation",
        Overlap = "edit.overlap",
    }
    Sync(SyncEvent, SyncFacts) {
        Conflict = "sync.conflict",
    }
    /// Another member of the room came or went.
    Peer(PeerEvent, PeerFacts) {
        Joined = "peer.joined",
        Left = "peer.left",
    }
    /// This member did.
    Link(LinkEvent, LinkFacts) {
        Connected = "room.connected",
        Disconnected = "room.disconnected",
    }
    /// An agent of any harness came or went.
    Agent(AgentEvent, AgentFacts) {
        Started = "session.started",
        Ended = "session.ended",
    }
    /// About one of mflow's own sessions.
    Session(SessionEvent, SessionFacts) {
        Queued = "session.queued",
        Running = "session.running",
        Retrying = "session.retrying",
        WaitingForInput = "session.waiting_for_input",
        WaitingForApproval = "session.waiting_for_approval",
        WaitingForLock = "session.waiting_for_lock",
        WaitingForSubagent = "session.waiting_for_subagent",
        Completed = "session.completed",
        Failed = "session.failed",
        Cancelled = "session.cancelled",
        Idle = "session.idle",
        Progress = "session.progress",
        Cancelling = "session.cancelling",
        Answered = "session.answered",
    }
    Task(TaskEvent, WorkFacts) {
        Started = "task.started",
        Completed = "task.completed",
        Failed = "task.failed",
        Skipped = "task.skipped",
        Cancelled = "task.cancelled",
    }
    Worktree(WorktreeEvent, WorktreeFacts) {
        Landed = "worktree.landed",
    }
    Loop(LoopEvent, WorkFacts) {
        Drafted = "loop.drafted",
        Sleeping = "loop.sleeping",
        Working = "loop.working",
        NeedsInput = "loop.needs_input",
        Blocked = "loop.blocked",
        Paused = "loop.paused",
        Completed = "loop.completed",
        Failed = "loop.failed",
        Stopped = "loop.stopped",
    }
}

impl Happening {
    /// The agent that it is about.
    pub fn agent(&self) -> Option<&AgentId> {
        match self {
            Self::Edit(_, facts) => facts.agent.as_ref(),
            Self::Lock(_, LockFacts { agent, .. })
            | Self::Agent(_, AgentFacts { agent, .. })
            | Self::Session(_, SessionFacts { agent, .. })
            | Self::Worktree(_, WorktreeFacts { agent, .. }) => Some(agent),
            _ => None,
        }
    }

    /// Which of mflow's own sessions it is about.
    pub fn session(&self) -> Option<&str> {
        match self {
            Self::Session(_, SessionFacts { session, .. })
            | Self::Worktree(_, WorktreeFacts { session, .. }) => Some(session),
            Self::Task(_, facts) | Self::Loop(_, facts) => facts.session.as_deref(),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LockFacts {
    pub agent: AgentId,
    /// As they are shown: paths, patterns, and things like git's index.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    /// Of a request that gave up, those of `paths` that are files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<RepoPath>,
    /// Who is in its way.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<AgentId>,
    /// Absent if it was refused before it could wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<LeaseId>,
    pub kind: LeaseKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Token>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waited_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// It was granted while the room couldn't confirm it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unconfirmed: bool,
}

impl LockFacts {
    pub fn of(ask: &Ask) -> Self {
        Self {
            agent: ask.holder.clone(),
            paths: ask.labels(),
            files: Vec::new(),
            others: Vec::new(),
            lease: None,
            kind: ask.kind,
            token: None,
            waited_ms: None,
            reason: None,
            unconfirmed: false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct EditFacts {
    /// Absent for a person, or when the author is unsure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    /// The other side of a refusal or a loss, or the possible authors of an unsure change.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<AgentId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<ChangeId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The checkout whose change it overlaps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SyncFacts {
    pub paths: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerFacts {
    pub peer: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkFacts {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentFacts {
    pub agent: AgentId,
    /// The agent whose process started it, if one did.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<AgentId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionFacts {
    pub agent: AgentId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub session: String,
}

/// About a swarm's task, or a loop.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkFacts {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorktreeFacts {
    pub agent: AgentId,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    pub session: String,
    pub name: String,
}
