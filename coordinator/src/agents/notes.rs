//! Notes that wait for an agent's next call.

use mflow_protocol::{AgentId, ChangeId, limits};

use super::Agents;
use crate::store::File;

#[derive(Clone, Debug, Default)]
pub struct Note {
    pub(super) text: String,
    /// It holds while this buried version has not come back.
    pub(super) loss: Option<ChangeId>,
    /// It holds while one of these is undone.
    pub(super) undone: Vec<ChangeId>,
    /// It holds while one of these is not.
    pub(super) redone: Vec<ChangeId>,
    /// It holds if this file no longer is as the agent was last shown it, and is written then.
    pub shown: Option<File>,
}

impl Note {
    pub fn new(text: String) -> Self {
        Self { text, ..Self::default() }
    }

    pub fn of_loss(text: String, id: ChangeId) -> Self {
        Self { loss: Some(id), ..Self::new(text) }
    }

    pub fn of_undoing(text: String, id: ChangeId) -> Self {
        Self { undone: vec![id], ..Self::new(text) }
    }

    pub fn of_redoing(text: String, id: ChangeId) -> Self {
        Self { redone: vec![id], ..Self::new(text) }
    }

    pub fn of_shown(file: File) -> Self {
        Self { shown: Some(file), ..Self::default() }
    }

    /// `is_settled` says whether a change is undone, or a buried version back.
    pub fn text_if_true(self, is_settled: impl Fn(&ChangeId) -> bool) -> Option<String> {
        let is_timeless = self.loss.is_none() && self.undone.is_empty() && self.redone.is_empty();
        let holds = self.undone.iter().any(&is_settled)
            || !self.redone.iter().chain(&self.loss).all(&is_settled);
        Some(self.text).filter(|text| (is_timeless || holds) && !text.is_empty())
    }
}

impl Agents {
    pub fn tell(&mut self, agent: &AgentId, text: String) {
        self.leave_note(agent, Note::new(text));
    }

    /// A subagent that has ended hears through its parent.
    pub fn leave_note(&mut self, agent: &AgentId, note: Note) {
        let Some(id) = self.nearest_live(agent) else { return };
        let sent = self.notes_sent.get(&id).copied().unwrap_or(0);
        let Some(notes) = self.live.get_mut(&id).map(|state| &mut state.notes) else { return };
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

    /// For changes that stay undone, while their lines live on as other changes.
    pub fn forget_notes_of_undoing(&mut self, ids: &[ChangeId]) {
        let is_stale = |note: &Note| note.undone.iter().any(|id| ids.contains(id));
        let told = self.live.iter().filter(|(_, state)| state.notes.iter().any(is_stale));
        for agent in told.map(|(agent, _)| agent.clone()).collect::<Vec<_>>() {
            let notes = self.live.get_mut(&agent).into_iter().flat_map(|state| &mut state.notes);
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
    pub fn forget_sent_notes(&mut self) {
        for (agent, sent) in std::mem::take(&mut self.notes_sent) {
            if let Some(state) = self.live.get_mut(&agent) {
                state.notes.drain(..sent);
            }
        }
    }

    /// The notes that have not been sent yet. They stay until [`Agents::forget_sent_notes`].
    pub fn send_notes(&mut self, agent: &AgentId) -> Vec<Note> {
        let Some(state) = self.live.get(agent).filter(|state| !state.notes.is_empty()) else {
            return Vec::new();
        };
        let sent = self.notes_sent.insert(agent.clone(), state.notes.len()).unwrap_or(0);
        state.notes[sent..].to_vec()
    }

    /// Whether the agent has yet to hear that this change was undone, or of any loss.
    pub fn has_unread_loss(&self, agent: &AgentId, change: ChangeId) -> bool {
        let notes = self.nearest_live(agent).into_iter().flat_map(|id| &self.live[&id].notes);
        notes.into_iter().any(|note| note.undone.contains(&change) || note.loss.is_some())
    }
}
