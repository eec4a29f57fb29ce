//! Leaves notes for agents, and delivers those that are still true.

use mflow_protocol::{AgentId, Change, ChangeId, ChangeKind, Result};

use super::Engine;
use crate::agents::Note;
use crate::store::File;
use crate::wording;

impl Engine {
    pub(super) fn take_notes(&mut self, agent: &AgentId) -> Vec<String> {
        let notes = self.agents.send_notes(agent).into_iter();
        // If the store fails, the request that follows finds out.
        notes.filter_map(|note| self.text_if_true(agent, note).ok()?).collect()
    }

    fn text_if_true(&mut self, agent: &AgentId, note: Note) -> Result<Option<String>> {
        if let Some(file) = &note.shown {
            return self.text_of_revert(agent, file);
        }
        Ok(note.text_if_true(|id| {
            self.store.change(*id).is_ok_and(|it| it.is_some_and(|it| it.change.settled))
        }))
    }

    fn text_of_revert(&mut self, agent: &AgentId, file: &File) -> Result<Option<String>> {
        let (mut view, head) = (self.work_here(|it| it.view(agent, file))?, self.store.head(file)?);
        let current = self.store.content(head.and_then(|head| head.version))?;
        let Some(told) = view.told.filter(|told| *told != (&current).into()) else {
            return Ok(None);
        };
        view.told = Some((&current).into());
        self.store.set_view(agent, file, &view, self.now)?;
        Ok(Some(wording::reverted(&file.path, &self.store.content(told.version)?, &current)))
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
            self.agents.leave_note(&agent, Note::of_undoing(wording::stashed(change), id));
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
            self.agents.leave_note(agent, Note::of_undoing(wording::undone(change), *id));
        }
        for (agent, id) in self.workers_of(&change.reversal.redoes, actor)? {
            if !self.agents.has_unread_loss(&agent, id) {
                self.agents.leave_note(&agent, Note::of_redoing(wording::redone(change), id));
            }
        }
        let is_bystander =
            |id: &&AgentId| Some(*id) != actor && undone.iter().all(|(agent, _)| agent != *id);
        for agent in self.agents.ids().filter(is_bystander).cloned().collect::<Vec<_>>() {
            if self.store.view(&agent, file)?.told.is_some() {
                self.agents.leave_note(&agent, Note::of_shown(file.clone()));
            }
        }
        Ok(())
    }
}
