//! Notes that wait for an agent's next call. One that is no longer true by then is dropped.

use mflow_protocol::{AgentId, Change, ChangeId, ChangeKind, Result, limits};
use serde::{Deserialize, Serialize};

use super::{Engine, wording};
use crate::store::File;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    text: String,
    /// It holds while this buried version has not come back.
    loss: Option<ChangeId>,
    /// It holds while one of these is undone.
    undone: Vec<ChangeId>,
    /// It holds while one of these is not.
    redone: Vec<ChangeId>,
    /// It holds if this file no longer is as the agent was last shown it, and is written then.
    shown: Option<File>,
}

impl Note {
    fn new(text: String) -> Self {
        Self { text, ..Self::default() }
    }

    pub fn of_loss(text: String, id: ChangeId) -> Self {
        Self { loss: Some(id), ..Self::new(text) }
    }
}

impl Engine {
    pub(super) fn tell(&mut self, agent: &AgentId, text: String) {
        self.leave_note(agent, Note::new(text));
    }

    /// A subagent that has ended hears through its parent.
    pub(super) fn leave_note(&mut self, agent: &AgentId, note: Note) {
        let Some(id) = self.nearest_live(agent) else { return };
        let sent = self.notes_sent.get(&id).copied().unwrap_or(0);
        let Some(notes) = self.agents.get_mut(&id).map(|state| &mut state.notes) else { return };
        if let Some(same) =
            notes[sent..].iter_mut().find(|it| (&it.text, &it.shown) == (&note.text, &note.shown))
        {
            same.undone.extend(note.undone);
            same.redone.extend(note.redone);
        } else if notes.len() < limits::NOTES_PER_AGENT {
            notes.push(note);
        } else {
            // What doesn't fit is summed up, and is dropped too if none of it holds any more.
            let text = "More happened than fits here; `mflow log` lists it.".to_owned();
            if notes.len() == limits::NOTES_PER_AGENT {
                notes.push(Note::new(text));
            }
            if let Some(summary) = notes.last_mut() {
                summary.undone.extend(note.undone);
                summary.redone.extend(note.redone.into_iter().chain(note.loss));
            }
        }
    }

    pub(super) fn take_notes(&mut self, agent: &AgentId) -> Vec<String> {
        let Some(state) = self.agents.get(agent).filter(|state| !state.notes.is_empty()) else {
            return Vec::new();
        };
        let sent = self.notes_sent.insert(agent.clone(), state.notes.len()).unwrap_or(0);
        // If the store fails, the request that follows finds out.
        let unread = state.notes[sent..].to_vec();
        unread.into_iter().filter_map(|note| self.text_if_true(agent, note).ok()?).collect()
    }

    fn text_if_true(&mut self, agent: &AgentId, note: Note) -> Result<Option<String>> {
        if let Some(file) = &note.shown {
            return self.text_of_revert(agent, file);
        }
        let is_settled = |id: &ChangeId| {
            self.store.change(*id).is_ok_and(|it| it.is_some_and(|it| it.change.settled))
        };
        let is_timeless = note.loss.is_none() && note.undone.is_empty() && note.redone.is_empty();
        let holds = note.undone.iter().any(is_settled)
            || !note.redone.iter().chain(&note.loss).all(is_settled);
        Ok(Some(note.text).filter(|text| (is_timeless || holds) && !text.is_empty()))
    }

    fn text_of_revert(&mut self, agent: &AgentId, file: &File) -> Result<Option<String>> {
        let (mut view, head) = (self.view(agent, file)?, self.store.head(file)?);
        let current = self.store.content(head.and_then(|head| head.version))?;
        let Some(told) = view.told.filter(|told| *told != (&current).into()) else {
            return Ok(None);
        };
        view.told = Some((&current).into());
        self.store.set_view(agent, file, &view, self.now)?;
        Ok(Some(wording::reverted(&file.path, &self.store.content(told.version)?, &current)))
    }

    /// For changes that stay undone, while their lines live on as other changes.
    pub(super) fn forget_notes_of_undoing(&mut self, ids: &[ChangeId]) {
        let is_stale = |note: &Note| note.undone.iter().any(|id| ids.contains(id));
        let told = self.agents.iter().filter(|(_, state)| state.notes.iter().any(is_stale));
        for agent in told.map(|(agent, _)| agent.clone()).collect::<Vec<_>>() {
            let notes = self.agents.get_mut(&agent).into_iter().flat_map(|state| &mut state.notes);
            for note in notes.filter(|note| is_stale(note)) {
                note.undone.retain(|id| !ids.contains(id));
                // It keeps its place, since notes that were sent are counted from the start.
                if note.undone.is_empty() && note.redone.is_empty() {
                    note.text.clear();
                }
            }
        }
    }

    /// Runs after a commit, so that a crash repeats a note and never loses one.
    pub(super) fn forget_sent_notes(&mut self) {
        for (agent, sent) in std::mem::take(&mut self.notes_sent) {
            if let Some(state) = self.agents.get_mut(&agent) {
                state.notes.drain(..sent);
            }
        }
    }

    /// Each of these changes, with the agents that may have made it, but for `actor`.
    fn workers_of(
        &self,
        ids: &[ChangeId],
        actor: Option<&AgentId>,
    ) -> Result<Vec<(AgentId, ChangeId)>> {
        let mut workers = Vec::new();
        for id in ids {
            let Some(change) = self.store.change(*id)?.map(|it| it.change) else { continue };
            let agents = change.worker().into_iter().chain(&change.candidates);
            workers.extend(
                agents.filter(|agent| Some(*agent) != actor).map(|agent| (agent.clone(), *id)),
            );
        }
        Ok(workers)
    }

    pub(super) fn tell_of_stash(&mut self, change: &Change) -> Result<()> {
        for (agent, id) in self.workers_of(&change.reversal.undoes, change.agent.as_ref())? {
            self.leave_note(
                &agent,
                Note { undone: vec![id], ..Note::new(wording::stashed(change)) },
            );
        }
        Ok(())
    }

    /// Tells the authors of what a change undoes or redoes, and those who were shown it.
    pub(super) fn tell_of_reversal(&mut self, file: &File, change: &Change) -> Result<()> {
        if change.reversal.is_empty() {
            return Ok(());
        }
        let actor = change.agent.as_ref();
        let undone = self.workers_of(&change.reversal.undoes, actor)?;
        for (agent, id) in undone.iter().filter(|_| change.kind == ChangeKind::Undo) {
            self.leave_note(
                agent,
                Note { undone: vec![*id], ..Note::new(wording::undone(change)) },
            );
        }
        for (agent, id) in self.workers_of(&change.reversal.redoes, actor)? {
            let unread = self
                .nearest_live(&agent)
                .iter()
                .flat_map(|id| &self.agents[id].notes)
                .any(|note| note.undone.contains(&id) || note.loss.is_some());
            if !unread {
                self.leave_note(
                    &agent,
                    Note { redone: vec![id], ..Note::new(wording::redone(change)) },
                );
            }
        }
        let is_bystander =
            |id: &&AgentId| Some(*id) != actor && undone.iter().all(|(agent, _)| agent != *id);
        for agent in self.agents.keys().filter(is_bystander).cloned().collect::<Vec<_>>() {
            if self.store.view(&agent, file)?.told.is_some() {
                self.leave_note(&agent, Note { shown: Some(file.clone()), ..Note::default() });
            }
        }
        Ok(())
    }
}
