//! Live agents: their sessions and turns.

use std::collections::BTreeSet;

use mflow_platform::os::Process;
use mflow_protocol::{
    Agent, AgentId, ChangeId, EventData, EventKind, LeaseKind, Milestone, Outcome, Reply, Result,
    Root, Timestamp, limits,
};
use serde::{Deserialize, Serialize};

use super::charges::Terms;
use super::notes::Note;
use super::{Client, Engine, Freshness};
use crate::store::File;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentState {
    pub agent: Agent,
    pub process: Option<Process>,
    pub began: Timestamp,
    /// The journal's position when it began, and when its turn did.
    pub began_at: ChangeId,
    pub turn: ChangeId,
    pub last_seen: Timestamp,
    pub edits: u64,
    /// It may have read files of which the store knows nothing.
    pub is_forgotten: bool,
    pub notes: Vec<Note>,
    pub trail: Option<Trail>,
    /// When its latest shell commands ran.
    pub shells: Vec<(Timestamp, Timestamp)>,
    /// The stretches of the journal during which subagents ran under its identity.
    pub delegated: Vec<(ChangeId, Option<ChangeId>)>,
    pub terms: Option<Terms>,
    /// The agent that runs its harness.
    pub sponsor: Option<AgentId>,
    /// The worktrees that it has worked in, during a turn that hasn't ended.
    #[serde(default)]
    pub working_in: BTreeSet<u32>,
}

/// The files of an agent's last edit, which its after-tool hooks may still be changing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trail {
    pub files: Vec<File>,
    pub call: String,
    pub after: ChangeId,
    pub until: Timestamp,
}

impl Engine {
    pub(super) fn resume_agents(&mut self) -> Result<()> {
        let processes: Vec<_> = self.agents.values().filter_map(|state| state.process).collect();
        for process in processes.into_iter().chain(self.job_processes()) {
            match self.host.process(process.pid) {
                Some(info) if info.process == process => self.host.watch_process(process),
                _ => self.end_agents_of(process)?,
            }
        }
        Ok(())
    }

    /// Notes that `agent` is alive and working in `root`.
    pub(super) fn greet(&mut self, client: Client, agent: &Agent, root: &Root) -> Result<()> {
        let tree = self.tree(root);
        self.note_activity(&agent.id, tree);
        if let Some(state) = self.agents.get_mut_unsaved(&agent.id) {
            state.last_seen = self.now;
            // A session that is resumed in another process names that one.
            if agent.pid.is_none() || agent.pid == state.agent.pid {
                return Ok(());
            }
        } else {
            self.introduce(client, agent)?;
        }
        let process = self.harness_process(client, agent.pid);
        if let Some(state) = self.agents.get_mut(&agent.id) {
            (state.agent.pid, state.process) = (agent.pid, process);
        }
        process.into_iter().for_each(|process| self.host.watch_process(process));
        Ok(())
    }

    /// Two processes that resume one conversation have seen different things, and so are two agents.
    pub(super) fn tell_apart(&mut self, client: Client, agent: Agent, is_starting: bool) -> Agent {
        let session = agent.id.session();
        let first =
            self.agents.get(&session).and_then(|state| Some((state.agent.pid, state.process?)));
        let is_new =
            is_starting || first.is_some_and(|(pid, _)| agent.pid.is_some() && agent.pid != pid);
        let next = self.agents.range(session.in_process(0)..).next();
        let has_others =
            next.is_some_and(|(id, _)| id.as_str().starts_with(&format!("{}~", session.as_str())));
        let process = (agent.may_run_twice && (is_new || has_others))
            .then(|| self.harness_process(client, agent.pid));
        let Some(process) = process.flatten() else { return agent };
        let is_taken = first.is_some_and(|(_, first)| {
            is_new
                && first != process
                && self.host.process(first.pid).is_some_and(|it| it.process == first)
        });
        match is_taken || self.agents.contains_key(&session.in_process(process.pid)) {
            true => Agent { id: agent.id.in_process(process.pid), ..agent },
            false => agent,
        }
    }

    pub(super) fn note_working_in(&mut self, agent: &AgentId, tree: u32) {
        if self.agents.get(agent).is_some_and(|state| !state.working_in.contains(&tree)) {
            self.agents
                .get_mut(agent)
                .into_iter()
                .for_each(|state| _ = state.working_in.insert(tree));
        }
    }

    fn introduce(&mut self, client: Client, agent: &Agent) -> Result<()> {
        // What changed before the agent began must be journaled as such.
        self.catch_up(Freshness::Complete)?;
        let position = self.store.last_change();
        let sponsor = self.sponsor_above(client);
        let parent = self.nearest_live(&agent.id).map(|parent| &self.agents[&parent]);
        let after_hooks =
            agent.after_hooks || parent.is_some_and(|parent| parent.agent.after_hooks);
        let state = AgentState {
            agent: Agent { after_hooks, ..agent.clone() },
            process: None,
            began: self.now,
            began_at: position,
            turn: parent.map_or(position, |parent| parent.turn),
            last_seen: self.now,
            edits: 0,
            is_forgotten: self.has_forgotten && parent.is_none_or(|parent| parent.is_forgotten),
            notes: Vec::new(),
            trail: None,
            shells: Vec::new(),
            delegated: Vec::new(),
            terms: None,
            sponsor: sponsor.clone(),
            working_in: BTreeSet::new(),
        };
        self.agents.insert(agent.id.clone(), state);
        let (agent, others) = (Some(agent.id.clone()), Vec::from_iter(sponsor));
        self.emit(EventKind::SessionStarted, EventData { agent, others, ..EventData::default() })
    }

    pub(super) fn reached(
        &mut self,
        client: Client,
        agent: &Agent,
        root: &Root,
        milestone: Milestone,
    ) -> Result<Reply> {
        let id = &agent.id;
        if milestone == Milestone::Ended {
            return self.end_agent(id).map(|()| Reply::Done);
        }
        self.greet(client, agent, root)?;
        if milestone == Milestone::BatchEnded {
            self.claim_trail(id)?;
        }
        if milestone != Milestone::Started {
            self.close_calls(|key, _| key.agent == *id, Outcome::Unknown)?;
        }
        if milestone.is_between_turns() {
            self.end_trail(id)?;
            self.end_reservations(id, None)?;
        }
        let (position, tree) = (self.store.last_change(), self.tree(root));
        if milestone != Milestone::BatchEnded
            && let Some(state) = self.agents.get_mut(id)
        {
            state.is_forgotten &= milestone != Milestone::Started;
            state.agent.after_hooks |= agent.after_hooks;
            if milestone.is_between_turns() {
                state.turn = position;
                state.working_in =
                    (milestone == Milestone::TurnBegan).then_some(tree).into_iter().collect();
            }
        }
        Ok(Reply::Done)
    }

    pub(super) fn end_agents_of(&mut self, process: Process) -> Result<()> {
        self.end_jobs(Some(process), None)?;
        self.end_agents(|state| state.process == Some(process))
    }

    /// Ends the agents that have no process to watch and have long been silent.
    pub(super) fn end_silent_agents(&mut self) -> Result<()> {
        let now = self.now;
        self.end_agents(|state| {
            state.process.is_none() && now.since(state.last_seen) > limits::AGENT_SILENCE
        })
    }

    fn end_agents(&mut self, is_over: impl Fn(&AgentState) -> bool) -> Result<()> {
        let over: Vec<_> = self
            .agents
            .values()
            .filter(|state| is_over(state))
            .map(|state| state.agent.id.clone())
            .collect();
        over.iter().try_for_each(|id| self.end_agent(id))
    }

    fn end_agent(&mut self, id: &AgentId) -> Result<()> {
        self.free_leases_of(|ask| id.covers(&ask.holder) && ask.kind != LeaseKind::Edit)?;
        self.close_calls(|key, _| id.covers(&key.agent), Outcome::Unknown)?;
        self.free_leases_of(|ask| id.covers(&ask.holder))?;
        // A subagent's job may outlive it, but not its session.
        self.end_jobs(None, Some(id).filter(|id| id.session() == **id))?;
        for ended in
            self.agents.keys().filter(|other| id.covers(other)).cloned().collect::<Vec<_>>()
        {
            let sent = self.notes_sent.remove(&ended).unwrap_or(0);
            let unread =
                self.agents.remove(&ended).into_iter().flat_map(|state| state.notes).skip(sent);
            unread.for_each(|note| self.leave_note(&ended, note));
            self.emit(
                EventKind::SessionEnded,
                EventData { agent: Some(ended), ..EventData::default() },
            )?;
        }
        self.stashes.retain(|_, owner| self.agents.keys().any(|live| live.covers(owner)));
        Ok(())
    }

    /// The agent itself, or else the closest of those that it is a subagent of.
    pub(super) fn nearest_live(&self, id: &AgentId) -> Option<AgentId> {
        id.with_parents().find(|id| self.agents.contains_key(id))
    }
}
