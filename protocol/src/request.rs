//! The local socket's frames: one JSON value a line.
//!
//! A client sends a [`Greeting`], then requests, and gets one reply to each but `Drop`. A request
//! that is still waiting is cancelled by the next. Every request may be repeated, so a client whose
//! connection breaks reconnects and sends it again. Waits are durations, since the two sides' clocks may differ.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Agent, AgentId, AgentTerms, Applied, BlameLine, Call, CallEnd, Caller, Change, ChangeId, Error,
    Event, EventId, FileDiff, FilePatch, Happening, LeaseId, LeaseInfo, LockRequest, Milestone,
    Overlap, Place, Receipt, RepoPath, Revert, Root, Selected, Selection, Status, Token, Verdict,
    Version, hex_version,
};

/// The first frame. Its form never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Greeting {
    /// The version of the frames that follow.
    pub mflow: u32,
    /// A coordinator makes way for a newer client's.
    pub release: [u32; 3],
    /// The client's own idea of its pid; it differs from the socket's across pid namespaces.
    pub pid: u32,
}

impl Greeting {
    pub const VERSION: u32 = 2;

    pub fn new(pid: u32) -> Self {
        let parts = [
            env!("CARGO_PKG_VERSION_MAJOR"),
            env!("CARGO_PKG_VERSION_MINOR"),
            env!("CARGO_PKG_VERSION_PATCH"),
        ];
        Self { mflow: Self::VERSION, release: parts.map(|part| part.parse().unwrap_or(0)), pid }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// A tool is about to run. Waits for its lease for at most `wait`.
    Begin {
        agent: Agent,
        call: Call,
        wait: Duration,
    },
    End {
        agent: Agent,
        root: Root,
        end: CallEnd,
    },
    Reached {
        agent: Agent,
        root: Root,
        milestone: Milestone,
    },
    /// Replaces the agent's earlier terms.
    SetTerms {
        agent: Agent,
        root: Root,
        terms: AgentTerms,
    },

    Lock(LockRequest),
    Renew {
        id: LeaseId,
        token: Token,
        duration: Duration,
    },
    Release {
        id: LeaseId,
        token: Token,
    },
    /// A release that gets no reply.
    Drop {
        id: LeaseId,
        token: Token,
    },
    /// Answered, with the cause as an error, when the lease ends.
    Watch {
        id: LeaseId,
        token: Token,
    },
    /// With no places, frees all of the caller's locks and claims.
    Unlock {
        caller: Caller,
        places: Vec<Place>,
        force: bool,
    },
    /// Takes one lease from whoever holds it, here or in the room.
    Revoke {
        id: LeaseId,
        token: Token,
        caller: Caller,
    },
    /// A page of leases, in the order of their ids.
    Locks {
        after: Option<LeaseId>,
    },
    Identify(Caller),

    /// A page of events. With `wait`, not answered until there is one.
    Events {
        after: EventId,
        wait: bool,
    },
    /// Adds the supervisor's events to the history. Answered with the history's position.
    Post(Vec<Happening>),
    Status,
    /// Answered once the worktree is watched and the journal has every change so far.
    CatchUp(Root),
    /// The status, once the room is connected or has failed.
    AwaitRoom,
    Overlaps(Root),
    Sync(SyncCommand),
    Stop,

    /// A page of the selected changes, newest first.
    Log(Selection),
    Diff(Selection),
    /// The content that a change left, or that a refused write had.
    Show(ChangeId),
    Blame(Place),
    /// What others changed in the files that the caller has read.
    Unseen {
        caller: Caller,
        root: Root,
    },
    /// The selected changes, with the history of their files: all of it, or only from those on.
    Select {
        selection: Selection,
        with_earlier: bool,
        caller: Option<AgentId>,
    },
    /// The bytes of the first of these, and of as many more as fit in a few MiB.
    Contents(Vec<Wanted>),
    /// Says whose changes are. With no agent, the caller's.
    Assign {
        caller: Caller,
        changes: Vec<ChangeId>,
        agent: Option<String>,
    },
    /// The hooks of this agent's commit have just run on these files.
    HooksRan {
        root: Root,
        agent: AgentId,
        paths: Vec<RepoPath>,
    },
    /// What a commit holds of each file.
    Committed {
        root: Root,
        receipts: Vec<(RepoPath, Receipt)>,
    },

    /// `id` names the attempt, so that repeating it writes nothing twice.
    Rewrite {
        id: LeaseId,
        caller: Caller,
        inside: Vec<LeaseId>,
        rewrite: Rewrite,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wanted(#[serde(with = "hex_version")] pub Version);

impl Request {
    /// How long it may wait for a lease.
    pub fn wait(&self) -> Duration {
        match self {
            Self::Begin { wait, .. }
            | Self::Lock(LockRequest { wait: Some(wait), .. })
            | Self::Rewrite { rewrite: Rewrite::Tool { wait, .. }, .. } => *wait,
            Self::Rewrite { .. } => crate::limits::HOOK_WAIT,
            _ => Duration::ZERO,
        }
    }

    /// The same request, for a client that has already waited for `elapsed`.
    #[must_use]
    pub fn after(mut self, elapsed: Duration) -> Self {
        if let Self::Begin { wait, .. }
        | Self::Lock(LockRequest { wait: Some(wait), .. })
        | Self::Rewrite { rewrite: Rewrite::Tool { wait, .. }, .. } = &mut self
        {
            *wait = wait.saturating_sub(elapsed);
        }
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SyncCommand {
    Pause,
    Resume,
    Resolve(RepoPath, Side),
}

/// Of a conflict: this checkout's, or the room's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Ours,
    Theirs,
}

/// A change to files that the coordinator makes itself, all or nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rewrite {
    Patch(Vec<FilePatch>),
    /// A write by a tool of the built-in agent, which waits for its lease for at most `wait`.
    Tool {
        tool: String,
        patch: Vec<FilePatch>,
        wait: Duration,
    },
    Undo {
        root: Root,
        files: Vec<Revert>,
    },
    Restore {
        change: ChangeId,
        force: bool,
    },
    /// Has a buried version no longer count as a loss. No file changes.
    Dismiss(ChangeId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    Failed(Error),
    Verdict(Verdict),
    Lease(LeaseInfo),
    Leases(Vec<LeaseInfo>),
    Agent(AgentId),
    Events(Vec<Event>),
    Position(EventId),
    Status(Box<Status>),
    Changes(Vec<Change>),
    Diffs(Vec<FileDiff>),
    Text(String),
    Blame(Vec<BlameLine>),
    Selected(Selected),
    /// `None` for a version whose bytes the journal lacks.
    Contents(Vec<Option<String>>),
    Applied(Applied),
    Overlaps(Vec<Overlap>),
}

/// What a successful reply can carry.
pub trait FromReply: Sized {
    fn from_reply(reply: Reply) -> Option<Self>;
}

impl FromReply for () {
    fn from_reply(reply: Reply) -> Option<Self> {
        (reply == Reply::Done).then_some(())
    }
}

macro_rules! replies {
    ($($variant:ident($carried:ty),)*) => {$(
        impl FromReply for $carried {
            fn from_reply(reply: Reply) -> Option<Self> {
                if let Reply::$variant(carried) = reply { Some(carried) } else { None }
            }
        }
    )*};
}

replies! {
    Verdict(Verdict),
    Lease(LeaseInfo),
    Leases(Vec<LeaseInfo>),
    Agent(AgentId),
    Events(Vec<Event>),
    Position(EventId),
    Status(Box<Status>),
    Changes(Vec<Change>),
    Diffs(Vec<FileDiff>),
    Text(String),
    Blame(Vec<BlameLine>),
    Selected(Selected),
    Contents(Vec<Option<String>>),
    Applied(Applied),
    Overlaps(Vec<Overlap>),
}
