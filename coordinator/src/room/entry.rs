//! What members write in the log, before it is sealed.

use mflow_protocol::{AgentId, Ask, LeaseId, RepoPath, Timestamp, limits};
use serde::{Deserialize, Serialize};

use super::{Delivery, Unmerged};

/// The version of everything that replicas must agree on: these types, the lease table's
/// behaviour, and the limits. It comes first in every entry.
pub const RULES: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MemberId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub member: MemberId,
    pub person: String,
    pub machine: String,
}

impl Identity {
    /// As in `ana@laptop#3f2a`. The number tells two checkouts on one machine apart.
    pub fn name(&self) -> String {
        let part = |text: &str| {
            text[..text.floor_char_boundary(32)]
                .replace(|c: char| c.is_whitespace() || c.is_control() || "/:@#".contains(c), "-")
        };
        format!("{}@{}#{:04x}", part(&self.person), part(&self.machine), self.member.0 >> 48)
    }

    /// One of its agents, as the room knows it.
    pub fn holder(&self, agent: &AgentId) -> AgentId {
        let name = format!("{} {}", self.name(), agent.as_str());
        name[..name.floor_char_boundary(limits::NAME_BYTES.most)]
            .parse()
            .expect("it is neither empty nor too long")
    }
}

/// What its sender had seen of the log, and made of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    pub position: u64,
    pub chain: [u8; 8],
    pub digest: [u8; 8],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RoomEntry {
    pub member: MemberId,
    /// Random for each of the member's connections, whose entries are numbered from 0.
    pub start: u64,
    pub number: u64,
    pub seen: Seen,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Want {
    pub ask: Ask,
    pub waits: bool,
    pub reason: Option<String>,
    /// By its sender's clock, for messages only. Its sender ends it.
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Body {
    /// Starts a connection, and voids what is still under way from the member's earlier ones.
    Hello {
        person: String,
        machine: String,
        time: Timestamp,
    },
    Heartbeat,
    Leave,
    /// Void if that member has spoken since `last`.
    Evict {
        member: MemberId,
        last: u64,
    },
    /// For a known lease, renews it, and frees the regions that it no longer names.
    Want(Box<Want>),
    Release(LeaseId),
    /// Asks a lease's own member to end it.
    Revoke(LeaseId),
    /// A file's unmerged change in one of the member's worktrees, or that there is none any more.
    Changed {
        tree: u32,
        path: RepoPath,
        change: Option<Box<Unmerged>>,
    },
    Files(Box<Delivery>),
}
