//! What the coordinator knows of its own health.

use mflow_protocol::{
    AgentId, AgentInfo, EventData, EventKind, HarnessActivity, Result, Status, Timestamp,
};
use serde::{Deserialize, Serialize};

use super::Engine;
use super::agents::AgentState;
use super::calls::CallKey;

/// What has been seen of one harness in one worktree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    last_hook: Timestamp,
    last_violation: Option<Timestamp>,
}

impl Engine {
    pub(super) fn note_activity(&mut self, agent: &AgentId, tree: u32) {
        let Some(harness) = agent.harness() else { return };
        let key = (harness.to_owned(), tree);
        match self.activity.get_mut_unsaved(&key) {
            // The time is saved about once a minute.
            Some(activity) if activity.last_hook.0 / 60_000 == self.now.0 / 60_000 => {
                activity.last_hook = self.now
            }
            known => {
                let last_violation = known.and_then(|activity| activity.last_violation);
                self.activity.insert(key, Activity { last_hook: self.now, last_violation });
            }
        }
    }

    /// A refused call ran all the same.
    pub(super) fn note_violation(&mut self, key: &CallKey) -> Result<()> {
        let open = &self.calls[key];
        if let Some(activity) =
            self.activity.get_mut(&(key.agent.harness().unwrap_or_default().to_owned(), open.tree))
        {
            activity.last_violation = Some(self.now);
        }
        let data = EventData {
            agent: Some(key.agent.clone()),
            paths: open.writes().map(|target| target.file.path.as_str().to_owned()).collect(),
            reason: Some(format!("{} ran although it was refused", open.tool)),
            ..EventData::default()
        };
        self.emit(EventKind::EditViolation, data)
    }

    pub(super) fn status(&mut self) -> Result<Status> {
        let describe = |state: &AgentState| AgentInfo {
            id: state.agent.id.clone(),
            name: state.agent.id.short(),
            pid: state.process.map(|process| process.pid),
            sponsor: state.sponsor.clone(),
            began: state.began,
            last_seen: state.last_seen,
            edits: state.edits,
            running: self
                .calls_of(&state.agent.id)
                .filter(|(_, open)| !open.refused)
                .map(|(_, open)| open.tool.clone())
                .collect(),
            working_in: state
                .working_in
                .iter()
                .map(|tree| self.trees.root(*tree).clone())
                .collect(),
        };
        let mut leases = self.list_leases(None);
        leases.sort_by_key(|lease| (lease.token, lease.since));
        let harnesses = self.activity.iter().map(|((harness, tree), activity)| HarnessActivity {
            harness: harness.clone(),
            root: self.trees.root(*tree).clone(),
            last_hook: activity.last_hook,
            last_violation: activity.last_violation,
        });
        Ok(Status {
            pid: std::process::id(),
            agents: self.agents.values().map(describe).collect(),
            leases,
            lease_count: self.leases.len(),
            harnesses: harnesses.collect(),
            room: self.room_status(),
            journal_bytes: self.store.size()?,
            unresolved_losses: self.store.unresolved_losses()?,
            problems: self.host.problems().into_iter().chain(self.journal_problem()).collect(),
        })
    }
}
