//! `mflow assign`: someone says whose changes are.

use mflow_protocol::{AgentId, Caller, Change, ChangeId, ChangeKind, Error, Result, limits};

use super::{Client, Engine};
use crate::store::Author;

impl Engine {
    /// With no `name`, they are the caller's.
    pub(super) fn assign(
        &mut self,
        client: Client,
        caller: &Caller,
        ids: &[ChangeId],
        name: Option<&str>,
    ) -> Result<Vec<Change>> {
        limits::PATHS_PER_REQUEST.check(ids.len())?;
        let caller = self.identify(client, caller)?;
        self.agents.check_may_write(&caller)?;
        let author = match name {
            Some(name) => self.agents.author_named(&self.store, name)?,
            None if caller.is_person() => AgentId::person(),
            None => caller.clone(),
        };
        let mut changes = Vec::new();
        for id in ids {
            changes.push(self.store.located(*id)?.change);
            changes.extend(self.store.copies_of(*id)?);
        }
        for change in &changes {
            let id = change.id;
            if !matches!(
                change.kind,
                ChangeKind::External | ChangeKind::Shell | ChangeKind::Edit | ChangeKind::Git
            ) {
                return Err(Error::usage(format!(
                    "change {id} is of the kind `{}`, which can't be assigned",
                    change.kind.name()
                ))
                .hint("nothing was assigned; name the change that it came from"));
            }
            if let Some(other) =
                change.worker().filter(|it| self.agents.is_live(&caller) && !caller.covers(it))
            {
                return Err(Error::refused(format!("change {id} is known to be by {other}")).hint(
                    "nothing was assigned; only a person can give one agent's change to another",
                ));
            }
        }
        for change in &changes {
            // Whoever is named has not necessarily seen it, so it can't count as an edit of theirs.
            let kind = if change.agent.as_ref() == Some(&author) && change.kind != ChangeKind::Git {
                change.kind
            } else {
                ChangeKind::External
            };
            let (call, tool) = (change.call.clone(), change.tool.clone());
            self.store.reattribute(
                change,
                &Author { call, tool, ..Author::new(kind, Some(author.clone())) },
            )?;
        }
        ids.iter().map(|id| Ok(self.store.located(*id)?.change)).collect()
    }
}
