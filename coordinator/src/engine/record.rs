//! Writes changes into the journal, and sets off what follows from each.

use mflow_protocol::{
    Change, ChangeId, ChangeKind, EditEvent, EditFacts, Happening, Result, Reversal, Timestamp,
};

use super::Engine;
use crate::calls::CallKey;
use crate::host::Found;
use crate::journal::{Attribution, Explanation, Transition};
use crate::store::{Author, File, Head, NewChange};

impl Engine {
    /// `found` is what it explains.
    pub(super) fn record(
        &mut self,
        file: &File,
        found: &Found,
        explanation: Explanation,
    ) -> Result<()> {
        let Explanation { earlier, entries, settles, head, .. } = explanation;
        let Some(earlier) = earlier else { return Ok(()) };
        let mode = if Transition::between(&earlier, found).is_change() {
            earlier.mode
        } else {
            found.mode
        };
        self.keep_if_room(&earlier.content)?;
        self.store
            .set_head(file, Head { version: earlier.content.version(), mode, seen: self.now })?;
        entries.into_iter().try_for_each(|entry| self.record_entry(file, entry, head.clone()))?;
        settles.into_iter().try_for_each(|loss| self.store.settle(loss, ""))
    }

    fn record_entry(
        &mut self,
        file: &File,
        entry: Attribution,
        head: Option<String>,
    ) -> Result<()> {
        let Attribution {
            author,
            step,
            reversal,
            time,
            is_stashed,
            loss,
            late,
            predicted_by,
            guessed_for,
            carries,
        } = entry;
        let change = self.journal(file, author, &step, reversal, time, head)?;
        let writer = change.agent.as_ref();
        if let Some(original) = carries {
            self.store.note_carried(original, change.id)?;
            self.agents.forget_notes_of_undoing(&[original]);
        }
        if is_stashed {
            self.tell_of_stash(&change)?;
        }
        if let Some(loss) = loss {
            self.report_loss(file, writer, &change.candidates, loss)?;
        }
        self.update_repair(file, &step.before, &step.after, writer, late)?;
        if let Some(key) = predicted_by {
            self.calls.note_landing(&key, file, change.id);
        }
        if let Some(key) = guessed_for {
            self.calls.note_guess(&key, file, change.id);
            if self.calls.command(&key).is_some_and(|command| time < command.ran_from) {
                self.take_back_guesses(&key, |other| other.id == change.id)?;
            }
        }
        Ok(())
    }

    /// Takes the file's last change out of the journal, with what followed from it.
    pub(super) fn retract(&mut self, file: &File, id: ChangeId) -> Result<()> {
        let Some(change) = self.store.latest_change(file)?.filter(|it| it.id == id) else {
            return Ok(());
        };
        for loss in self.store.open_losses(file)?.into_iter().filter(|loss| loss.id > id) {
            self.store.settle(loss.id, "")?;
        }
        self.calls.forget_guess(id);
        self.store.remove_change(&change)?;
        let mode = change.mode_before.or(change.mode_after);
        self.store.set_head(file, Head { version: change.before, mode, seen: self.now })
    }

    /// Makes those of a command's guessed changes unsure that `is_wrong` picks.
    pub(super) fn take_back_guesses(
        &mut self,
        key: &CallKey,
        is_wrong: impl Fn(&Change) -> bool,
    ) -> Result<()> {
        for id in self.calls.command(key).into_iter().flat_map(|command| command.guesses()) {
            if let Some(change) = self.store.change(id)?.map(|it| it.change).filter(&is_wrong) {
                let author =
                    Author { call: change.call.clone(), ..Author::unsure(vec![key.agent.clone()]) };
                self.store.reattribute(&change, &author)?;
            }
        }
        Ok(())
    }

    /// For what mflow itself has just written or kept.
    pub(super) fn journal_now(
        &mut self,
        file: &File,
        author: Author,
        step: &Transition,
        reversal: Reversal,
    ) -> Result<Change> {
        let head = self.host.files().head(self.trees.root(file.tree));
        self.journal(file, author, step, reversal, self.now, head)
    }

    /// Adds a row to the journal. One that was applied moves the file's head, and is an event.
    fn journal(
        &mut self,
        file: &File,
        author: Author,
        step: &Transition,
        reversal: Reversal,
        time: Timestamp,
        head: Option<String>,
    ) -> Result<Change> {
        let Transition { before, after, modes } = step;
        let working =
            author.agent.iter().chain(author.candidates.first()).find_map(|it| self.agents.get(it));
        let turn = working.map_or(self.store.last_change(), |state| state.turn);
        if let Some(agent) = author.agent.as_ref().filter(|_| author.kind.is_applied()) {
            self.agents.count_edit(agent);
        }
        for content in [before, after] {
            match author.kind {
                ChangeKind::External | ChangeKind::Git => self.keep_if_room(content)?,
                _ => self.store.keep(content, self.now)?,
            }
        }
        let new =
            NewChange { time, file, author, turn, before, after, modes: *modes, head, reversal };
        let mut change = self.store.add_change(new)?;
        if !change.kind.is_applied() {
            return Ok(change);
        }
        self.store
            .set_head(file, Head { version: change.after, mode: modes[1], seen: self.now })?;
        self.store.recognise_move(file.tree, &mut change)?;
        let (kind, reason) = match change.kind {
            ChangeKind::External => (EditEvent::External, Some("its author is unknown")),
            ChangeKind::Git if change.agent.is_none() => (EditEvent::External, Some("git")),
            ChangeKind::Repair => (EditEvent::Repaired, None),
            ChangeKind::Edit => (EditEvent::Applied, None),
            other => (EditEvent::Applied, Some(other.name())),
        };
        let data = EditFacts {
            agent: change.agent.clone(),
            paths: vec![file.path.as_str().to_owned()],
            others: change.candidates.clone(),
            change: Some(change.id),
            reason: reason.map(str::to_owned),
            ..EditFacts::default()
        };
        self.emit(Happening::Edit(kind, data))?;
        self.note_unmerged(file, &change)?;
        self.note_change_for_sync(file, &change);
        self.settle_returned_losses(file, &change)?;
        self.tell_of_reversal(file, &change)?;
        Ok(change)
    }
}
