//! Finds the agent that a person means by a name.

use std::collections::BTreeSet;

use mflow_protocol::{AgentId, Error, Result, text};

use super::Agents;
use crate::store::Store;

impl Agents {
    /// The live agent that `name` selects, or else `name` itself. Only a name that goes on past its
    /// harness is taken as a prefix, so that `--as c` never means a Claude Code agent.
    pub fn live_named(&self, name: &AgentId) -> Result<AgentId> {
        if self.is_live(name) || name.harness().is_none() {
            return Ok(name.clone());
        }
        let is_short_for = |id: &&AgentId| id.short() == name.as_str();
        // `claude:s1` is an id of its own, not a prefix of `claude:s10`.
        let is_cut_from =
            |id: &&AgentId| id.short() != id.as_str() && id.as_str().starts_with(name.as_str());
        let found = self.ids().filter(|id| is_short_for(id) || is_cut_from(id));
        Ok(pick(name.as_str(), found.cloned().collect())?.unwrap_or_else(|| name.clone()))
    }

    /// The author that `name` selects, with its subagents.
    pub fn authors_named(&self, store: &Store, name: &str) -> Result<Vec<AgentId>> {
        match name.parse::<AgentId>() {
            Ok(shell) if shell.is_person() => Ok(vec![shell, AgentId::person()]),
            _ => store.family(self.author_named(store, name)?),
        }
    }

    /// `name` is an id, a short name or a session's own id, or the start of one.
    pub fn author_named(&self, store: &Store, name: &str) -> Result<AgentId> {
        if matches!(name, "me" | "person") {
            return Ok(AgentId::person());
        }
        match self.authors_starting(store, name)? {
            Some(author) => Ok(author),
            None => {
                let harnesses: BTreeSet<_> =
                    self.activity.keys().map(|(harness, _)| harness).collect();
                let mut found = Vec::new();
                for harness in harnesses {
                    found.extend(self.authors_starting(store, &format!("{harness}:{name}"))?);
                }
                pick(name, found)?.ok_or_else(|| {
                    Error::usage(format!(
                        "no agent in the journal is called `{}`",
                        text::one_line(name)
                    ))
                    .hint("`mflow log` shows the authors")
                })
            }
        }
    }

    fn authors_starting(&self, store: &Store, name: &str) -> Result<Option<AgentId>> {
        let mut found = store.authors(name)?;
        found.extend(
            self.ids()
                .filter(|id| id.as_str().starts_with(name) || id.short().starts_with(name))
                .cloned(),
        );
        // A session that only delegated is known through its subagents.
        let sessions =
            found.iter().filter_map(|id| id.as_str().split_once('/')?.0.parse::<AgentId>().ok());
        let sessions: Vec<_> = sessions
            .filter(|id| id.as_str().starts_with(name) || id.short().starts_with(name))
            .collect();
        found.extend(sessions);
        let exact: Vec<_> =
            found.iter().filter(|id| id.as_str() == name || id.short() == name).cloned().collect();
        pick(name, if exact.is_empty() { found } else { exact })
    }
}

/// The one of `found` that the rest are subagents of.
fn pick(name: &str, mut found: Vec<AgentId>) -> Result<Option<AgentId>> {
    found.sort();
    found.dedup_by(|later, earlier| earlier.covers(later));
    if found.len() > 1 {
        let ids = text::some_of(found.iter().map(|id| text::one_line(id.as_str())));
        return Err(Error::usage(format!("`{}` could be {ids}", text::one_line(name)))
            .hint("give more of the id"));
    }
    Ok(found.pop())
}
