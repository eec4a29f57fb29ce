//! What the coordinator knows of its own health.

use mflow_protocol::{AgentInfo, Result, Status};

use super::Engine;
use crate::agents::AgentState;

impl Engine {
    pub(super) fn status(&mut self) -> Result<Status> {
        let describe = |state: &AgentState| AgentInfo {
            id: state.agent.id.clone(),
            name: state.agent.id.short(),
            pid: state.process.map(|process| process.pid),
            starter: state.starter.clone(),
            began: state.began,
            last_seen: state.last_seen,
            edits: state.edits,
            running: self
                .calls
                .of(&state.agent.id)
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
        Ok(Status {
            pid: std::process::id(),
            agents: self.agents.iter().map(describe).collect(),
            leases,
            lease_count: self.leases.count(),
            harnesses: self.agents.harnesses(self.trees.roots()),
            room: self.room_status(),
            journal_bytes: self.store.size()?,
            unresolved_losses: self.store.unresolved_losses()?,
            problems: self.host.problems().into_iter().chain(self.journal_problem()).collect(),
        })
    }
}
