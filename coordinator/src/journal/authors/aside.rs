//! An agent may set others' uncommitted work aside, with git or a copy, and put it back later.
//! That doesn't make it the agent's.

use mflow_protocol::{AgentId, Change, ChangeKind, FileHistory, Result};

use super::carried::{added_lines, comeback};
use super::{Inquiry, Origin, return_to_earlier};
use crate::journal::Transition;
use crate::sources::AfterReset;

impl Inquiry<'_, '_> {
    /// A change that only brings such work back is journaled as that. If a command brings it back
    /// with more, nobody can tell which lines are whose.
    pub(super) fn spare_returning_work(
        &mut self,
        origin: &mut Origin,
        step: &Transition,
        history: &FileHistory,
        is_command: bool,
    ) -> Result<()> {
        let Some(agent) = origin.author.agent.clone() else { return Ok(()) };
        let mut returning = self.others_work_in(step, history, &agent)?;
        // With a file tool, an agent that does again what was undone has written it itself.
        returning.retain(|work| is_command || !work.settled);
        if !returning.is_empty() && returning.iter().all(|work| !work.settled) {
            let file = &self.case.file;
            let pending = self.sources.pending_lately(file, history, AfterReset::Uncommitted)?;
            returning.retain(|work| pending.iter().any(|it| it.change.id == work.id));
        }
        if returning.is_empty() {
            return Ok(());
        }
        let reversal = match return_to_earlier(&history.changes, step) {
            Some(reversal) => Some(reversal),
            None => comeback(self.sources, history, step)?.map(Change::inverse),
        };
        match reversal {
            Some(reversal) => (origin.reversal, origin.guessed_for) = (reversal, None),
            None if is_command => origin.add_candidates([agent].into()),
            None => {}
        }
        Ok(())
    }

    /// Others' latest changes that the file had lost, and that `step` makes again, if only in part.
    fn others_work_in<'h>(
        &self,
        step: &Transition,
        history: &'h FileHistory,
        agent: &AgentId,
    ) -> Result<Vec<&'h Change>> {
        const REACH: usize = 32;
        let is_others = |it: &&Change| {
            it.kind != ChangeKind::Git && it.reversal.is_empty() && it.worker() != Some(agent)
        };
        // The file has all of its last change.
        let earlier = history.changes.iter().rev().skip(1);
        let others: Vec<_> = earlier.filter(is_others).take(REACH).collect();
        // Two deletions of a file are alike, whoever makes them.
        if others.is_empty() || !step.after.exists() {
            return Ok(Vec::new());
        }
        let (added, removed) =
            (added_lines(&step.before, &step.after), added_lines(&step.after, &step.before));
        let mut found = Vec::new();
        for work in others {
            let (old, new) =
                (self.sources.content(work.before)?, self.sources.content(work.after)?);
            let (written, taken) = (added_lines(&old, &new), added_lines(&new, &old));
            if written.is_disjoint(&added) && taken.is_disjoint(&removed) {
                continue;
            }
            // The same line in another place is no return.
            let (missing, back) =
                (added_lines(&step.before, &new), added_lines(&new, &step.before));
            if written.intersection(&added).any(|line| missing.contains(line))
                || taken.intersection(&removed).any(|line| back.contains(line))
            {
                found.push(work);
            }
        }
        Ok(found)
    }
}
