//! Agents that work for another: a task's subagents, and the harness that runs it.

use mflow_protocol::{Agent, AgentId, Charge, Error, LeaseId, Reply, Result, Root};
use serde::{Deserialize, Serialize};

use super::{Client, Engine, Process};

/// A [`Charge`], with its process verified.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terms {
    claims: Vec<LeaseId>,
    read_only: bool,
    process: Option<Process>,
}

impl Engine {
    pub(super) fn take_charge(
        &mut self,
        client: Client,
        agent: &Agent,
        root: &Root,
        Charge { claims, read_only, pid }: Charge,
    ) -> Result<Reply> {
        self.greet(client, agent, root)?;
        let process = pid.and_then(|pid| self.host.process(pid)).map(|info| info.process);
        if let Some(state) = self.agents.get_mut(&agent.id) {
            state.terms = Some(Terms { claims, read_only, process });
        }
        Ok(Reply::Done)
    }

    /// The agent that is in charge of a process above the client's.
    pub(super) fn sponsor_above(&mut self, client: Client) -> Option<AgentId> {
        let in_charge = self
            .agents
            .values()
            .filter_map(|state| Some((state.terms.as_ref()?.process?, state.agent.id.clone())));
        let in_charge: Vec<_> = in_charge.collect();
        in_charge.first()?;
        self.lineage(client).find_map(|info| {
            in_charge.iter().find(|(process, _)| *process == info.process).map(|(_, id)| id.clone())
        })
    }

    /// The terms of the agent, of those that it is a subagent of, and of their sponsors.
    fn terms_over(&self, agent: &AgentId) -> impl Iterator<Item = &Terms> {
        let own = agent.with_parents().filter_map(|id| self.agents.get(&id));
        let sponsors = |state: &super::AgentState| self.agents.get(state.sponsor.as_ref()?);
        own.flat_map(move |state| [Some(state), sponsors(state)])
            .filter_map(|state| state?.terms.as_ref())
    }

    /// The leases that the agent's requests are made under.
    pub(super) fn enclosing_leases(&self, agent: &AgentId) -> Vec<LeaseId> {
        // A call that is running an mflow command must not stop that command.
        let announcing = self.calls_of(agent).filter(|(_, call)| !call.announces.is_empty());
        let claims = self.terms_over(agent).flat_map(|terms| &terms.claims);
        announcing.filter_map(|(_, call)| call.lease).chain(claims.copied()).collect()
    }

    pub(super) fn check_may_write(&self, agent: &AgentId) -> Result<()> {
        match self.terms_over(agent).any(|terms| terms.read_only) {
            true => Err(Error::refused("this session is read-only")
                .hint("report what you would change, and leave the files as they are")),
            false => Ok(()),
        }
    }
}
