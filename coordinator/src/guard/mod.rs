//! The guard: may this agent make this write to the file as it is now?
//!
//! It is a function of the attempt, the agent's view of the file, and the file's history. The engine
//! acts on its [`Ruling`] once the other files of the call have been looked at.

pub mod git;
mod overlaps;
mod reads;
mod stale;
#[cfg(test)]
mod tests;

use mflow_protocol::{
    AgentId, Authors, ChangeId, Code, EditFacts, Intent, Objection, Result, StaleFile, Timestamp,
    limits,
};
use mflow_text::{Content, Matching, apply_hunks, apply_replacements};

use crate::agents::AgentState;
use crate::host::Found;
use crate::sources::Sources;
use crate::store::{self, File, Known, View};
use crate::wording;
pub use overlaps::{Difference, OtherChange};
pub use reads::{lines_read, note_read};
use stale::{Finding, Stale, Write};

/// What the guard needs to know of an agent.
pub struct Writer {
    pub id: AgentId,
    /// When it began, and the journal's position then. Absent for a caller that has no hooks.
    began: Option<(Timestamp, ChangeId)>,
    is_forgotten: bool,
    delegated: Vec<(ChangeId, Option<ChangeId>)>,
}

impl Writer {
    pub fn new(id: &AgentId, state: Option<&AgentState>) -> Self {
        Self {
            id: id.clone(),
            began: state.map(|state| (state.began, state.began_at)),
            is_forgotten: state.is_some_and(|state| state.is_forgotten),
            delegated: state.map(|state| state.delegated.clone()).unwrap_or_default(),
        }
    }
}

/// What a call is about to do to one file, which the journal has caught up with.
pub struct Attempt {
    pub file: File,
    pub intent: Intent,
    pub found: Found,
    /// Other checkouts' unmerged changes to it.
    pub elsewhere: Vec<OtherChange>,
}

pub struct Ruling {
    pub file: File,
    /// Without the content of a whole-file write, which is `expected`.
    pub intent: Intent,
    pub current: Content,
    pub is_special: bool,
    pub expected: Option<Content>,
    pub refusal: Option<Refusal>,
    pub notes: Vec<String>,
    /// An event for each overlap that the agent is told of.
    pub overlaps: Vec<EditFacts>,
    /// The agent's view afterwards. Absent for a read.
    pub view: Option<View>,
}

pub enum Refusal {
    /// The engine has more to do about this one.
    Stale(Box<StaleWrite>),
    Other(Objection),
}

pub struct StaleWrite {
    pub file: StaleFile,
    /// A whole write is kept, as a change from the version that it was based on.
    pub kept: Option<(Content, Content)>,
    pub earns_reservation: bool,
}

/// What `intent` makes of `current`, where that can be told exactly.
pub fn predict(intent: &Intent, current: &Content) -> Option<Content> {
    match intent {
        Intent::Replace(content) => content.as_deref().map(Content::from),
        Intent::Edit(replacements) => {
            apply_replacements(current.bytes()?, replacements).ok().map(Content::new)
        }
        Intent::Patch(hunks) if current.exists() => {
            apply_hunks(current.bytes()?, hunks, Matching::First).ok().map(Content::new)
        }
        Intent::Delete | Intent::MoveAway => Some(Content::ABSENT),
        Intent::Read(_) | Intent::Amend | Intent::Patch(_) => None,
    }
}

pub fn check(sources: &mut Sources<'_>, writer: &Writer, attempt: &Attempt) -> Result<Ruling> {
    let Attempt { file, intent, found, elsewhere } = attempt;
    let current = sources.as_journaled(file, found)?.content;
    if intent.writes() {
        sources.expect_to_keep(&current)?;
    }
    if let Intent::Replace(Some(text)) = intent {
        sources.store.spend(text.len())?;
    }
    let expected = predict(intent, &current);
    sources.contents.to_pack.extend(expected.clone());
    let mut ruling = Ruling {
        file: file.clone(),
        intent: if matches!(intent, Intent::Replace(_)) {
            Intent::Replace(None)
        } else {
            intent.clone()
        },
        current: current.clone(),
        is_special: found.is_special,
        expected: expected.clone(),
        refusal: None,
        notes: Vec::new(),
        overlaps: Vec::new(),
        view: None,
    };
    if !intent.writes() {
        return Ok(ruling);
    }
    if let Some(problem) = found.problem.as_ref().filter(|problem| problem.code == Code::Limit) {
        let objection = Objection::TooLarge { path: file.path.clone(), limit: problem.clone() };
        return Ok(Ruling { refusal: Some(Refusal::Other(objection)), ..ruling });
    }
    let write = Write { writer, file, intent, current: &current, expected: expected.as_ref() };
    let mut view = sources.view(&writer.id, file)?;
    let finding = write.examine(sources, &view)?;
    if let Finding::Stale(stale) = finding {
        ruling.refusal = Some(Refusal::Stale(refuse(sources, &write, &mut view, &stale)?.into()));
        return Ok(Ruling { view: Some(view), ..ruling });
    }
    let warnings = overlaps::warn(sources, &write, elsewhere, &mut view.warned)?;
    ruling.overlaps = warnings.events;
    if !warnings.conflicts.is_empty() {
        let objection = Objection::Overlap { path: file.path.clone(), changes: warnings.conflicts };
        return Ok(Ruling { view: Some(view), refusal: Some(Refusal::Other(objection)), ..ruling });
    }
    // A whole write that may go through shows that nothing in the file is news.
    if write.is_whole() || !current.exists() {
        view = View {
            base: Some((&current).into()),
            complete_to: sources.position,
            own_to: sources.position,
            subagents_to: sources.position,
            read_at: view.read_at,
            warned: view.warned,
            ..View::default()
        };
    }
    (view.refusal, ruling.notes) = (None, warnings.notes);
    if let Finding::Noted(note) = finding {
        ruling.notes.push(note);
        view.told = Some((&current).into());
    }
    Ok(Ruling { view: Some(view), ..ruling })
}

/// Notes in `view` that the agent is being shown the file as it is.
fn refuse(
    sources: &Sources<'_>,
    write: &Write<'_>,
    view: &mut View,
    stale: &Stale,
) -> Result<StaleWrite> {
    let kept = match (write.intent, write.expected) {
        (Intent::Replace(_), Some(content)) => {
            Some((sources.content(view.base.and_then(|base| base.version))?, content.clone()))
        }
        _ => None,
    };
    let in_a_row = view.refusal.as_ref().map_or(0, |refusal| refusal.in_a_row) + 1;
    view.refusal = Some(store::Refusal {
        in_a_row,
        shown: write.current.into(),
        attempt: write.expected.map(Known::from),
        read_since: false,
    });
    if view.base.is_some() {
        view.told = Some(write.current.into());
    }
    Ok(StaleWrite {
        file: StaleFile {
            path: write.file.path.clone(),
            others: Authors::of(&stale.changes),
            has_read: stale.has_read,
            unseen: stale.since.as_ref().map(|since| wording::excerpt(since, write.current)),
            kept: None,
            is_reserved: false,
            next: stale.next,
        },
        kept,
        earns_reservation: in_a_row.is_multiple_of(limits::REFUSALS_BEFORE_RESERVATION),
    })
}
