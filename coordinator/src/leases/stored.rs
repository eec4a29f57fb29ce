//! Leases as the store keeps them.

use std::time::Duration;

use mflow_platform::stored;
use mflow_protocol::{
    AgentId, Ask, Glob, Key, LeaseId, LeaseKind, Region, Scope, Timestamp, Token,
};

use super::{Lease, Purpose};
use crate::calls::CallKey;
use crate::store::{File, Records};

stored! {
    Records;
    values Glob, Key, LeaseKind;

    struct Lease {
        ask: Ask,
        token: Option<Token>,
        since: Timestamp,
        deadline: Timestamp,
        duration: Duration,
        reason: Option<String>,
        purpose: Purpose,
        is_local: bool,
        waits: bool,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        hides_changes_in: Vec<u32>,
    }
    enum Purpose { Named, Call(CallKey), Reservation, Repair(File), Rewrite }
    struct Ask {
        id: LeaseId,
        holder: AgentId,
        kind: LeaseKind,
        shared: bool,
        priority: u8,
        regions: Vec<Region>,
        reads: Vec<Region>,
        inside: Vec<LeaseId>,
    }
    struct Region { space: u32, scope: Scope, label: String }
    enum Scope { File(Key), Folder(Key), Glob(Glob) }
}
