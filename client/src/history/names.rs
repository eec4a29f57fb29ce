//! How a message names the authors of changes.

use std::collections::BTreeSet;

use mflow_protocol::{AgentId, Authors, Change, text};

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
    names_of(&Authors::of(changes))
}

pub fn names_of(Authors { agents, candidates }: &Authors) -> String {
    match agents.is_empty() {
        true => "another writer".to_owned(),
        false => text::some_of(agents.iter().map(|agent| name_or(agent.as_ref(), candidates))),
    }
}
