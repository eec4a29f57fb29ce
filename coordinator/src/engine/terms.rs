//! Agents that work for another: a task's subagents, and the harness that runs it.

use mflow_protocol::{Agent, AgentId, AgentTerms, Error, LeaseId, Reply, Result, Root};

use super::{Client, Engine};
use crate::agents::Terms;
use crate::store::File;

impl Engine {
    pub(super) fn set_terms(
        &mut self,
        client: Client,
        agent: &Agent,
        root: &Root,
        AgentTerms { claims, read_only, pid }: AgentTerms,
    ) -> Result<Reply> {
        let tree = Some(self.note_alive(client, agent, root)?);
        let process = pid.and_then(|pid| self.host.process(pid)).map(|info| info.process);
        self.agents.set_terms(&agent.id, Terms { claims, read_only, process, tree });
        Ok(Reply::Done)
    }

    /// The agent that runs a process above the client's.
    pub(super) fn starter_above(&mut self, client: Client) -> Option<AgentId> {
        let starters = self
            .agents
            .iter()
            .filter_map(|state| Some((state.terms.as_ref()?.process?, state.agent.id.clone())));
        let starters: Vec<_> = starters.collect();
        starters.first()?;
        self.lineage(client).find_map(|info| {
            starters.iter().find(|(process, _)| *process == info.process).map(|(_, id)| id.clone())
        })
    }

    /// The leases that the agent's requests are made under.
    pub(super) fn enclosing_leases(&self, agent: &AgentId) -> Vec<LeaseId> {
        // A call that is running an mflow command must not stop that command.
        let announcing = self.calls.of(agent).filter(|(_, call)| !call.announces.is_empty());
        let claims = self.agents.terms_over(agent).flat_map(|terms| &terms.claims);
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
        let starter = self.starter_above(client);
        if let Some(starter) = &starter {
            self.agents.check_may_write(starter)?;
            let tree = self.agents.get(starter).and_then(|state| state.terms.as_ref()?.tree);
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
        let is_barred = starter.is_some() || (is_patch && self.agents.is_live(agent));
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
}
