//! Plans, repairs and origins as the store keeps them.

use std::collections::BTreeSet;

use mflow_platform::stored;
use mflow_protocol::{AgentId, ChangeId, LeaseId, RepoPath, Reversal, Timestamp};

use super::overlaps::Origin;
use super::repair::{Parties, PendingRepair};
use super::write::{Finished, Plan, Step};
use crate::store::{Author, File, Known, Records};

stored! {
    Records;

    struct Plan {
        author: Author,
        steps: Vec<Step>,
        settles: Vec<ChangeId>,
        notes: Vec<(AgentId, String)>,
    }
    struct Step {
        file: File,
        before: Known,
        after: Known,
        old_mode: Option<u32>,
        mode: Option<u32>,
        #[serde(default)]
        reversal: Reversal,
    }
    struct Finished {
        time: Timestamp,
        // Format 1 has whole changes instead, for requests that no client of today can repeat.
        #[serde(default, rename = "ids")]
        changes: Vec<ChangeId>,
        #[serde(default)]
        conflicts: Vec<RepoPath>,
    }
    struct PendingRepair { intended: Known, parties: Parties, lease: LeaseId }
    struct Parties {
        victims: BTreeSet<Option<AgentId>>,
        #[serde(default)]
        candidates: BTreeSet<AgentId>,
        writer: Option<AgentId>,
    }
    struct Origin { version: Known, agent: Option<AgentId>, time: Timestamp, needs_review: bool }
}
