//! What an agent knows of a file.

use mflow_protocol::{AgentId, Change, ChangeId, ChangeKind, Result};
use mflow_text::merge;

use super::Sources;
use crate::store::{File, Filter, Known, View};

impl Sources<'_> {
    /// The agent's view, with its own changes so far folded into the base. An own change adds only
    /// itself: it is no proof of having seen the rest of the file.
    pub fn view(&mut self, agent: &AgentId, file: &File) -> Result<View> {
        let mut view = self.store.view(agent, file)?;
        let Some(mut base) = view.base else { return Ok(view) };
        let before = Some(ChangeId(self.position.0 + 1));
        let own =
            Filter { agents: vec![agent.clone()], before, ..Filter::applied(file, view.own_to) };
        let own = self.store.changes(&own)?.into_iter().rev();
        // Lines that are put back may be the agent's, but it may have read the file without them.
        // Nor has it seen a change just because that was assigned to it.
        for change in own.filter(|change| {
            !matches!(change.kind, ChangeKind::Repair | ChangeKind::Restore | ChangeKind::External)
        }) {
            if view.told.is_some_and(|told| told.version == change.before) {
                view.told = Some(Known { version: change.after });
            }
            if base.version == change.before {
                (base.version, view.complete_to) = (change.after, change.id);
            } else {
                let [before, known, after] =
                    [change.before, base.version, change.after].map(|v| self.content(v));
                if let Some(merged) = merge(&before?, &known?, &after?).clean() {
                    base = (&merged).into();
                    self.contents.made.push(merged);
                }
            }
        }
        (view.base, view.own_to) = (Some(base), self.position);
        Ok(view)
    }

    /// The latest changes to `file` since `after` that are not the agent's own, newest first.
    pub fn others_changes(
        &self,
        agent: &AgentId,
        file: &File,
        after: ChangeId,
    ) -> Result<Vec<Change>> {
        const ENOUGH: usize = 256;
        self.store.changes(&Filter {
            not_by: Some(agent.clone()),
            limit: Some(ENOUGH),
            ..Filter::applied(file, after)
        })
    }
}
