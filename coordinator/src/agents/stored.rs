//! Agents as the store keeps them.

use std::collections::BTreeSet;

use mflow_platform::os::Process;
use mflow_platform::stored;
use mflow_protocol::{Agent, AgentId, ChangeId, LeaseId, Timestamp};

use super::activity::Activity;
use super::{AgentState, LastEdit, Note, Terms};
use crate::store::{File, Records};

stored! {
    Records;

    struct AgentState {
        agent: Agent,
        process: Option<Process>,
        began: Timestamp,
        began_at: ChangeId,
        turn: ChangeId,
        last_seen: Timestamp,
        edits: u64,
        is_forgotten: bool,
        notes: Vec<Note>,
        #[serde(rename = "trail")]
        last_edit: Option<LastEdit>,
        shells: Vec<(Timestamp, Timestamp)>,
        delegated: Vec<(ChangeId, Option<ChangeId>)>,
        terms: Option<Terms>,
        #[serde(rename = "sponsor")]
        starter: Option<AgentId>,
        #[serde(default)]
        working_in: BTreeSet<u32>,
    }
    struct Agent {
        id: AgentId,
        pid: Option<u32>,
        serial_edits: bool,
        shared_identity: bool,
        hears_before: bool,
        after_hooks: bool,
        formats_edits: bool,
        #[serde(default)]
        may_run_twice: bool,
    }
    struct LastEdit { files: Vec<File>, call: String, after: ChangeId, until: Timestamp }
    struct Terms {
        claims: Vec<LeaseId>,
        read_only: bool,
        process: Option<Process>,
        #[serde(default)]
        tree: Option<u32>,
    }
    #[derive(Default)]
    #[serde(default)]
    struct Note {
        text: String,
        loss: Option<ChangeId>,
        undone: Vec<ChangeId>,
        redone: Vec<ChangeId>,
        shown: Option<File>,
    }
    struct Activity { last_hook: Timestamp, last_violation: Option<Timestamp> }
}
