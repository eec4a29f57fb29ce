//! Requests for leases, and leases as they are listed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{AgentId, Caller, GitUse, Place, Scope, Timestamp};

/// Chosen at random by whoever asks, so that asking twice is harmless. Written in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct LeaseId(pub u64);

impl TryFrom<String> for LeaseId {
    type Error = std::num::ParseIntError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&hex, 16).map(Self)
    }
}

impl From<LeaseId> for String {
    fn from(id: LeaseId) -> Self {
        format!("{:016x}", id.0)
    }
}

/// Rises with every grant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Token(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeaseKind {
    /// Belongs to one tool call.
    Edit,
    /// Keeps a file for an agent that was refused twice.
    Reservation,
    Lock,
    Claim,
    /// The lock of `mflow lock -- COMMAND`, which also excludes its holder's other commands.
    Command,
}

impl LeaseKind {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Edit => "edit",
            Self::Reservation => "reservation",
            Self::Lock | Self::Command => "lock",
            Self::Claim => "claim",
        }
    }
}

/// A scope in one space. Each worktree is a space, and spaces never overlap.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    pub space: u32,
    pub scope: Scope,
    /// The scope as people know it.
    pub label: String,
}

impl Region {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.space == other.space && self.scope.overlaps(&other.scope)
    }
}

/// A request to the lease table, for all of its regions or none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    pub id: LeaseId,
    pub holder: AgentId,
    pub kind: LeaseKind,
    pub shared: bool,
    pub priority: u8,
    pub regions: Vec<Region>,
    /// Regions that must be free of others' edits at the grant, and are not held.
    pub reads: Vec<Region>,
    /// The leases of the commands that this request comes from.
    pub inside: Vec<LeaseId>,
}

impl Ask {
    pub fn new(id: LeaseId, holder: AgentId, kind: LeaseKind, regions: Vec<Region>) -> Self {
        let (reads, inside) = (Vec::new(), Vec::new());
        Self { id, holder, kind, shared: false, priority: 0, regions, reads, inside }
    }

    pub fn labels(&self) -> Vec<String> {
        let regions = if self.regions.is_empty() { &self.reads } else { &self.regions };
        regions.iter().map(|region| region.label.clone()).collect()
    }
}

/// A lock or claim that is asked for by name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockRequest {
    pub id: LeaseId,
    pub caller: Caller,
    pub kind: LeaseKind,
    pub places: Vec<Place>,
    pub duration: Duration,
    /// How long to wait for it, if at all.
    pub wait: Option<Duration>,
    pub priority: u8,
    pub shared: bool,
    pub reason: Option<String>,
    /// The locks of the enclosing `mflow lock -- COMMAND`s.
    pub inside: Vec<LeaseId>,
    /// Also takes what this git command would, for as long as the connection lasts.
    pub git: Option<GitUse>,
    /// Also takes its turn in the queue of this name, which stands for no file.
    pub queue: Option<String>,
    /// The room is not asked.
    pub local: bool,
}

impl LockRequest {
    /// An exclusive request that doesn't wait.
    pub fn new(
        id: LeaseId,
        caller: Caller,
        kind: LeaseKind,
        places: Vec<Place>,
        duration: Duration,
    ) -> Self {
        Self {
            id,
            caller,
            kind,
            places,
            duration,
            wait: None,
            priority: 0,
            shared: false,
            reason: None,
            inside: Vec::new(),
            git: None,
            queue: None,
            local: false,
        }
    }
}

/// A lease that is held or awaited.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LeaseInfo {
    pub id: LeaseId,
    pub holder: AgentId,
    pub kind: LeaseKind,
    pub shared: bool,
    pub priority: u8,
    pub paths: Vec<String>,
    pub reason: Option<String>,
    /// Absent while it waits.
    pub token: Option<Token>,
    pub since: Timestamp,
    /// When the lease expires or the wait times out.
    pub expires_at: Timestamp,
    /// The time until then, which holds even if the clock has been set back.
    pub left_ms: u64,
    pub waiting_for: Vec<AgentId>,
    /// Rises with every grant in the room, where `token` does so on this machine.
    pub room_token: Option<Token>,
    /// The room doesn't vouch for it now.
    pub unconfirmed: bool,
}

impl LeaseInfo {
    pub fn left(&self) -> Duration {
        Duration::from_millis(self.left_ms)
    }
}

/// What holds for an agent, its subagents, and the agents of a harness that it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentTerms {
    /// Its claims, which admit their edits and can't end while they wait.
    pub claims: Vec<LeaseId>,
    pub read_only: bool,
    /// The process that the harness runs under.
    pub pid: Option<u32>,
}
