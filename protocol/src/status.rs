//! What a coordinator reports about itself.

use serde::{Deserialize, Serialize};

use crate::{AgentId, LeaseInfo, RepoPath, Root, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub pid: u32,
    pub agents: Vec<AgentInfo>,
    /// Up to a page of them, waiters first.
    pub leases: Vec<LeaseInfo>,
    pub lease_count: usize,
    pub harnesses: Vec<HarnessActivity>,
    pub room: Option<RoomStatus>,
    pub journal_bytes: u64,
    /// Buried versions that nobody has restored.
    pub unresolved_losses: u64,
    /// What weakens protection now, such as a full disk.
    pub problems: Vec<crate::Error>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentInfo {
    pub id: AgentId,
    pub name: String,
    pub pid: Option<u32>,
    /// The session of mflow's that runs it.
    #[serde(rename = "sponsor")]
    pub starter: Option<AgentId>,
    pub began: Timestamp,
    pub last_seen: Timestamp,
    pub edits: u64,
    /// The tools of its open calls.
    pub running: Vec<String>,
    /// The worktrees that it has worked in, during a turn that hasn't ended.
    pub working_in: Vec<Root>,
}

/// What has been seen of one harness in one worktree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HarnessActivity {
    pub harness: String,
    pub root: Root,
    pub last_hook: Timestamp,
    /// When it last ran a call that had been refused.
    pub last_violation: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RoomState {
    Connecting,
    /// The relay has just started, and new locks wait a few seconds.
    Settling,
    Connected,
    Offline,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RoomStatus {
    pub state: RoomState,
    pub problem: Option<crate::Error>,
    /// This member too.
    pub peers: Vec<PeerInfo>,
    /// How far this member has read the room's log.
    pub position: u64,
    pub sync: Option<SyncStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SyncStatus {
    pub branch: String,
    /// Why, if it is.
    pub paused: Option<String>,
    /// How many files are yet to be sent or received.
    pub waiting: usize,
    pub conflicts: Vec<RepoPath>,
    /// They hold what git put there, and not the room's version.
    pub changed_by_git: Vec<RepoPath>,
    /// Each with the reason.
    pub left_out: std::collections::BTreeMap<RepoPath, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PeerInfo {
    pub name: String,
    pub person: String,
    pub machine: String,
    pub is_self: bool,
    pub leases: usize,
    /// Those that hold or await a lease.
    pub agents: Vec<AgentId>,
}

/// Another checkout's change that this one doesn't have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Overlap {
    pub path: RepoPath,
    pub checkout: String,
    pub agent: Option<AgentId>,
    pub branch: Option<String>,
    pub time: Timestamp,
    pub is_changed_here: bool,
    pub conflicts: bool,
    /// For a synced file in conflict, the room's version in the journal.
    pub kept: Option<crate::ChangeId>,
}
