//! Agents that work for another: a task's subagents, and the harness that runs it.

use mflow_platform::os::Process;
use mflow_protocol::{Agent, AgentId, Charge, Error, LeaseId, Reply, Result, Root};
use serde::{Deserialize, Serialize};

use super::{Client, Engine};
use crate::store::File;

/// A [`Charge`], with its process verified.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terms {
    claims: Vec<LeaseId>,
    read_only: bool,
    process: Option<Process>,
    /// The worktree that it works in.
    #[serde(default)]
    tree: Option<u32>,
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
        let tree = Some(self.tree(root));
        if let Some(state) = self.agents.get_mut(&agent.id) {
            state.terms = Some(Terms { claims, read_only, process, tree });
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

    /// Keeps mflow from writing for a caller what that caller's sandbox keeps it from writing itself.
    /// Such a caller is known by its process, since it can give any name.
    pub(super) fn check_reach(
        &mut self,
        client: Client,
        agent: &AgentId,
        files: &[File],
        is_patch: bool,
    ) -> Result<()> {
        let sponsor = self.sponsor_above(client);
        if let Some(sponsor) = &sponsor {
            self.check_may_write(sponsor)?;
            let tree = self.agents[sponsor].terms.as_ref().and_then(|terms| terms.tree);
            if let Some(file) = files.iter().find(|file| tree.is_some_and(|tree| tree != file.tree))
            {
                return Err(Error::refused(format!(
                    "{} is outside this session's worktree",
                    file.path
                ))
                .hint("nothing was written; work in your own"));
            }
        }
        // A hooked agent may take back its own edit of a setting, which its harness has allowed.
        let is_barred = sponsor.is_some() || (is_patch && self.agents.contains_key(agent));
        match files
            .iter()
            .find(|file| is_barred && self.host.is_setting(self.trees.root(file.tree), &file.path))
        {
            Some(file) => {
                Err(Error::refused(format!("{} belongs to git, mflow or a harness", file.path))
                    .hint("nothing was written; leave it to the user, and say what you needed"))
            }
            None => Ok(()),
        }
    }

    pub(super) fn check_may_write(&self, agent: &AgentId) -> Result<()> {
        match self.terms_over(agent).any(|terms| terms.read_only) {
            true => Err(Error::refused("this session is read-only")
                .hint("report what you would change, and leave the files as they are")),
            false => Ok(()),
        }
    }
}
