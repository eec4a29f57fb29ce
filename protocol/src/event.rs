//! The history that clients can follow.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{AgentId, ChangeId, Error, LeaseId, LeaseKind, RepoPath, Timestamp, Token};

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
    pub kind: EventKind,
    pub data: EventData,
}

macro_rules! event_kinds {
    ($($kind:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum EventKind {
            $(#[serde(rename = $name)] $kind,)*
        }

        impl EventKind {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }
    };
}

event_kinds! {
    LockWaiting = "lock.waiting",
    LockGranted = "lock.granted",
    LockRefused = "lock.refused",
    LockReleased = "lock.released",
    LockExpired = "lock.expired",
    LockTimeout = "lock.timeout",
    LockDeadlock = "lock.deadlock",
    LockCancelled = "lock.cancelled",
    LockLost = "lock.lost",
    EditApplied = "edit.applied",
    EditRefused = "edit.refused",
    EditRepaired = "edit.repaired",
    EditExternal = "edit.external",
    EditLost = "edit.lost",
    EditViolation = "edit.violation",
    EditOverlap = "edit.overlap",
    SyncConflict = "sync.conflict",
    PeerJoined = "peer.joined",
    PeerLeft = "peer.left",
    RoomConnected = "room.connected",
    RoomDisconnected = "room.disconnected",
    SessionStarted = "session.started",
    SessionEnded = "session.ended",
    SessionQueued = "session.queued",
    SessionRunning = "session.running",
    SessionRetrying = "session.retrying",
    SessionWaitingForInput = "session.waiting_for_input",
    SessionWaitingForApproval = "session.waiting_for_approval",
    SessionWaitingForLock = "session.waiting_for_lock",
    SessionWaitingForSubagent = "session.waiting_for_subagent",
    SessionCompleted = "session.completed",
    SessionFailed = "session.failed",
    SessionCancelled = "session.cancelled",
    SessionIdle = "session.idle",
    SessionProgress = "session.progress",
    SessionCancelling = "session.cancelling",
    SessionAnswered = "session.answered",
    TaskStarted = "task.started",
    TaskCompleted = "task.completed",
    TaskFailed = "task.failed",
    TaskSkipped = "task.skipped",
    TaskCancelled = "task.cancelled",
    WorktreeLanded = "worktree.landed",
    LoopDrafted = "loop.drafted",
    LoopSleeping = "loop.sleeping",
    LoopWorking = "loop.working",
    LoopNeedsInput = "loop.needs_input",
    LoopBlocked = "loop.blocked",
    LoopPaused = "loop.paused",
    LoopCompleted = "loop.completed",
    LoopFailed = "loop.failed",
    LoopStopped = "loop.stopped",
}

/// An event's facts. Each kind fills the fields that apply to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EventData {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    /// Of a call that gave up waiting, those of `paths` that are files, and not something like git's index.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<RepoPath>,
    /// Whom the agent waits for, was refused over, or lost its lines to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<AgentId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<LeaseId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<LeaseKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Token>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waited_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change: Option<ChangeId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Another member of the room, or another worktree.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
    /// One of mflow's own sessions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// That of a task, a worktree or a loop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// It was granted without the room's word.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unconfirmed: bool,
}
