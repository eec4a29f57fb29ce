//! The live agents: their sessions and turns, the terms that they work under, and their notes.

mod activity;
mod names;
mod notes;
mod stored;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mflow_platform::os::Process;
use mflow_protocol::{
    Agent, AgentId, ChangeId, Error, LeaseId, Milestone, Result, Timestamp, limits,
};

use crate::store::{File, Saved, Store};
use activity::Activity;
pub use notes::Note;

/// Others get to read it. Only [`Agents`] changes it.
#[derive(Clone, Debug)]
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
    notes: Vec<Note>,
    pub last_edit: Option<LastEdit>,
    /// When its latest shell commands ran.
    pub shells: Vec<(Timestamp, Timestamp)>,
    /// The stretches of the journal during which subagents ran under its identity.
    pub delegated: Vec<(ChangeId, Option<ChangeId>)>,
    pub terms: Option<Terms>,
    /// The agent that runs its harness.
    pub starter: Option<AgentId>,
    /// The worktrees that it has worked in, during a turn that hasn't ended.
    pub working_in: BTreeSet<u32>,
}

/// The files of an agent's last edit, which its after-tool hooks may still be changing.
#[derive(Clone, Debug)]
pub struct LastEdit {
    pub files: Vec<File>,
    pub call: String,
    pub after: ChangeId,
    pub until: Timestamp,
}

/// What holds for an agent, its subagents, and the agents of a harness that it runs.
#[derive(Clone, Debug)]
pub struct Terms {
    pub claims: Vec<LeaseId>,
    pub read_only: bool,
    pub process: Option<Process>,
    /// The worktree that it works in.
    pub tree: Option<u32>,
}

pub struct Agents {
    live: Saved<AgentId, AgentState>,
    /// How many of each agent's notes are in replies that have yet to be committed.
    notes_sent: BTreeMap<AgentId, usize>,
    /// Who made each of git's stashes.
    stashes: Saved<String, AgentId>,
    /// By harness and worktree.
    activity: Saved<(String, u32), Activity>,
    /// An earlier store was set aside, and what running agents had read went with it.
    has_forgotten: bool,
}

impl Agents {
    pub fn load(store: &Store, has_forgotten: bool) -> Result<Self> {
        Ok(Self {
            live: Saved::load(store, "agent")?,
            notes_sent: BTreeMap::new(),
            stashes: Saved::load(store, "stash")?,
            activity: Saved::load(store, "activity")?,
            has_forgotten,
        })
    }

    pub fn save(&mut self, store: &Store) -> Result<()> {
        self.live.save(store)?;
        self.stashes.save(store)?;
        self.activity.save(store)
    }

    pub fn get(&self, id: &AgentId) -> Option<&AgentState> {
        self.live.get(id)
    }

    pub fn is_live(&self, id: &AgentId) -> bool {
        self.live.contains_key(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &AgentState> {
        self.live.values()
    }

    pub fn ids(&self) -> impl Iterator<Item = &AgentId> {
        self.live.keys()
    }

    /// The agent itself, or else the closest of those that it is a subagent of.
    pub fn nearest_live(&self, id: &AgentId) -> Option<AgentId> {
        id.with_parents().find(|id| self.is_live(id))
    }

    /// Whether a second process has resumed this session's conversation.
    pub fn is_resumed_twice(&self, session: &AgentId) -> bool {
        let next = self.live.range(session.in_process(0)..).next();
        next.is_some_and(|(id, _)| id.as_str().starts_with(&format!("{}~", session.as_str())))
    }

    fn change(&mut self, id: &AgentId, change: impl FnOnce(&mut AgentState)) {
        if let Some(state) = self.live.get_mut(id) {
            change(state);
        }
    }

    /// `position` is the journal's.
    pub fn add(
        &mut self,
        agent: &Agent,
        starter: Option<AgentId>,
        now: Timestamp,
        position: ChangeId,
    ) {
        let parent = self.nearest_live(&agent.id).map(|parent| &self.live[&parent]);
        let after_hooks =
            agent.after_hooks || parent.is_some_and(|parent| parent.agent.after_hooks);
        let state = AgentState {
            agent: Agent { after_hooks, ..agent.clone() },
            process: None,
            began: now,
            began_at: position,
            turn: parent.map_or(position, |parent| parent.turn),
            last_seen: now,
            edits: 0,
            is_forgotten: self.has_forgotten && parent.is_none_or(|parent| parent.is_forgotten),
            notes: Vec::new(),
            last_edit: None,
            shells: Vec::new(),
            delegated: Vec::new(),
            terms: None,
            starter,
            working_in: BTreeSet::new(),
        };
        self.live.insert(agent.id.clone(), state);
    }

    /// Returns it and its subagents. Their unread notes go to the nearest agent that is left.
    pub fn remove(&mut self, id: &AgentId) -> Vec<AgentId> {
        let ended: Vec<_> = self.ids().filter(|other| id.covers(other)).cloned().collect();
        for id in &ended {
            let sent = self.notes_sent.remove(id).unwrap_or(0);
            for note in self.live.remove(id).into_iter().flat_map(|state| state.notes).skip(sent) {
                self.leave_note(id, note);
            }
        }
        self.stashes.retain(|_, owner| self.live.keys().any(|live| live.covers(owner)));
        ended
    }

    pub fn note_seen(&mut self, id: &AgentId, tree: u32, now: Timestamp) {
        self.note_activity(id, tree, now);
        if let Some(state) = self.live.get_mut_unsaved(id) {
            state.last_seen = now;
        }
    }

    pub fn set_process(&mut self, id: &AgentId, named: Option<u32>, process: Option<Process>) {
        self.change(id, |state| (state.agent.pid, state.process) = (named, process));
    }

    pub fn note_working_in(&mut self, id: &AgentId, tree: u32) {
        if self.get(id).is_some_and(|state| !state.working_in.contains(&tree)) {
            self.change(id, |state| _ = state.working_in.insert(tree));
        }
    }

    pub fn note_milestone(
        &mut self,
        agent: &Agent,
        milestone: Milestone,
        tree: u32,
        position: ChangeId,
    ) {
        self.change(&agent.id, |state| {
            state.is_forgotten &= milestone != Milestone::Started;
            state.agent.after_hooks |= agent.after_hooks;
            if milestone.is_between_turns() {
                state.turn = position;
                state.working_in =
                    (milestone == Milestone::TurnBegan).then_some(tree).into_iter().collect();
            }
        });
    }

    pub fn count_edit(&mut self, id: &AgentId) {
        self.change(id, |state| state.edits += 1);
    }

    pub fn set_last_edit(&mut self, id: &AgentId, edit: Option<LastEdit>) {
        if edit.is_some() || self.get(id).is_some_and(|state| state.last_edit.is_some()) {
            self.change(id, |state| state.last_edit = edit);
        }
    }

    /// The agent's last edit, if its after-tool hooks could still be at work.
    pub fn recent_edit(&self, id: &AgentId, now: Timestamp) -> Option<&LastEdit> {
        self.get(id)?.last_edit.as_ref().filter(|edit| now < edit.until)
    }

    pub fn note_shell(&mut self, id: &AgentId, began: Timestamp, ended: Timestamp) {
        const REMEMBERED: usize = 16;
        self.change(id, |state| {
            state.shells.drain(..state.shells.len().saturating_sub(REMEMBERED));
            state.shells.push((began, ended + Duration::from_millis(1)));
        });
    }

    /// Those that had a command running then, which has ended since.
    pub fn in_shell_at(&self, time: Timestamp) -> Vec<AgentId> {
        let was_running = |state: &&AgentState| {
            state.shells.iter().any(|(from, to)| (*from..*to).contains(&time))
        };
        self.iter().filter(was_running).map(|state| state.agent.id.clone()).collect()
    }

    pub fn start_delegating(&mut self, id: &AgentId, position: ChangeId) {
        const REMEMBERED: usize = 32;
        self.change(id, |state| {
            if state.agent.shared_identity
                && state.delegated.last().is_none_or(|(_, end)| end.is_some())
            {
                state.delegated.drain(..state.delegated.len().saturating_sub(REMEMBERED));
                state.delegated.push((position, None));
            }
        });
    }

    pub fn stop_delegating(&mut self, id: &AgentId, position: ChangeId) {
        self.change(id, |state| {
            if let Some((_, end)) = state.delegated.last_mut() {
                end.get_or_insert(position);
            }
        });
    }

    pub fn set_terms(&mut self, id: &AgentId, terms: Terms) {
        self.change(id, |state| state.terms = Some(terms));
    }

    /// The terms of the agent, of those that it is a subagent of, and of their starters.
    pub fn terms_over(&self, agent: &AgentId) -> impl Iterator<Item = &Terms> {
        let own = agent.with_parents().filter_map(|id| self.get(&id));
        let starters = |state: &AgentState| self.get(state.starter.as_ref()?);
        own.flat_map(move |state| [Some(state), starters(state)])
            .filter_map(|state| state?.terms.as_ref())
    }

    pub fn check_may_write(&self, agent: &AgentId) -> Result<()> {
        match self.terms_over(agent).any(|terms| terms.read_only) {
            true => Err(Error::refused("this session is read-only")
                .hint("report what you would change, and leave the files as they are")),
            false => Ok(()),
        }
    }

    pub fn note_stash(&mut self, object: String, owner: &AgentId) {
        if !self.stashes.contains_key(&object) {
            self.stashes.insert(object, owner.clone());
        }
    }

    /// The stashes of live agents other than `agent` and its subagents.
    pub fn others_stashes(&self, agent: &AgentId) -> Vec<(String, AgentId)> {
        let is_other = |owner: &AgentId| !agent.covers(owner) && self.nearest_live(owner).is_some();
        let others = self.stashes.iter().filter(|(_, owner)| is_other(owner));
        others.map(|(object, owner)| (object.clone(), owner.clone())).collect()
    }
}

impl AgentState {
    /// It has no process to watch, and has long been silent.
    pub fn has_gone_silent(&self, now: Timestamp) -> bool {
        self.process.is_none() && now.since(self.last_seen) > limits::AGENT_SILENCE
    }
}
