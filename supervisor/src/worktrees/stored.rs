//! Worktrees as the store keeps them.

use std::collections::BTreeMap;

use mflow_platform::os::Process;
use mflow_platform::stored;
use mflow_protocol::{RepoPath, Root, Timestamp};

use super::leftovers::Leftovers;
use super::snapshot::Snapshot;
use super::{Managed, Underway};
use crate::session::Records;

stored! {
    Records;

    #[serde(rename_all = "camelCase")]
    struct Managed {
        name: String,
        path: Root,
        own_branch: Option<String>,
        target: String,
        created: Timestamp,
        is_ready: bool,
        included: BTreeMap<RepoPath, String>,
        conflicted: Vec<RepoPath>,
        landing: Option<Underway>,
        leftovers: Option<Leftovers>,
    }
    struct Underway { runner: Process, before: Snapshot, rebased: String }
    struct Snapshot { head: String, staged: Option<String>, commit: String }
    struct Leftovers { checked: String, files: BTreeMap<RepoPath, Option<String>> }
}
