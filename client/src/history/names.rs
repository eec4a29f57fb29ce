//! How a message names the authors of changes.

use std::collections::BTreeSet;

use mflow_protocol::{AgentId, Change, text};

/// Each author once; `None` is an unknown one.
pub fn authors(changes: &[Change]) -> Vec<Option<&AgentId>> {
    let mut authors: Vec<_> = changes.iter().map(|change| change.agent.as_ref()).collect();
    authors.sort_unstable();
    authors.dedup();
    authors
}

pub fn name(agent: Option<&AgentId>) -> String {
    agent.map_or_else(
        || "a person or program outside mflow".to_owned(),
        |agent| text::one_line(agent.as_str()).into_owned(),
    )
}

/// The author, or for an unsure one, who it may be.
pub fn name_or<'a>(
    agent: Option<&AgentId>,
    candidates: impl IntoIterator<Item = &'a AgentId>,
) -> String {
    let candidates: BTreeSet<_> = candidates.into_iter().filter(|_| agent.is_none()).collect();
    match candidates.is_empty() {
        true => name(agent),
        false => format!(
            "{} (perhaps a command of {})",
            name(None),
            text::some_of(candidates.into_iter().map(|it| name(Some(it))))
        ),
    }
}

pub fn names(changes: &[Change]) -> String {
    let candidates = || changes.iter().flat_map(|change| &change.candidates);
    if changes.is_empty() {
        "another writer".to_owned()
    } else {
        text::some_of(authors(changes).into_iter().map(|agent| name_or(agent, candidates())))
    }
}
