//! Decides whose a change on disk is.
//!
//! An author is known only from the bytes: a call predicted them, or exactly one running command
//! is understood to make this kind of change to this file. Any other change is unsure, and has as
//! candidates the agents that could have made it. Being the only agent at work proves nothing.

mod aside;
mod carried;
mod commands;
mod git;
mod halves;
mod imports;
mod origin;
mod predicted;
mod ways;

use std::sync::Arc;

use mflow_platform::git::HeadLog;
use mflow_protocol::{
    AgentId, Change, ChangeId, ChangeKind, FileHistory, Result, Reversal, Timestamp, limits,
};
use mflow_text::Content;

use super::{Clues, LossReport, Transition};
use crate::calls::{CallKey, OpenCall, Writers};
use crate::host::{Found, Scan};
use crate::sources::Sources;
use crate::store::{Author, File};
pub use carried::comeback;
use origin::Origin;
pub use origin::{hook_author, return_to_earlier};

/// A file that differs from the journal, and what was going on when it came to.
pub struct Case {
    pub file: File,
    pub found: Found,
    pub clues: Option<Clues>,
    /// A call that has just run.
    pub closing: Option<CallKey>,
    pub scan: Option<Scan>,
    /// When the file was read.
    pub head: Arc<HeadLog>,
    pub is_same_write: bool,
    pub knows_source: bool,
    pub is_being_repaired: bool,
    pub writers: Writers,
    /// The agents whose after-tool hooks may be at work on it, each with the call that they follow.
    pub hooked: Vec<(AgentId, String)>,
    /// For a change that nothing reported, the agents that had a command running then.
    pub in_shell: Vec<AgentId>,
    /// When the coordinator or its oldest agent began.
    pub watched_since: Timestamp,
}

/// The next thing to do about a case.
pub enum Finding {
    /// No call predicted it, so it matters who else was running.
    NeedsClues,
    /// This file, which it may have been renamed from, must be journaled first.
    NeedsSource(File),
    /// This command is not the file's only writer, so what was put down to it becomes unsure first.
    Contested(CallKey),
    /// This change was only the first half of the write, so it leaves the journal first.
    Completes(Box<Change>),
    Explained(Box<Explanation>),
}

#[derive(Default)]
pub struct Explanation {
    /// The file before the entries. Absent for one that came and went, like an editor's swap file.
    pub earlier: Option<Found>,
    pub entries: Vec<Attribution>,
    /// More has happened to the file after them.
    pub is_partial: bool,
    /// Losses that they turn out to bring back.
    pub settles: Vec<ChangeId>,
    /// The commit that was checked out.
    pub head: Option<String>,
}

/// A change to journal, and what follows from it.
pub struct Attribution {
    pub author: Author,
    pub step: Transition,
    pub reversal: Reversal,
    pub time: Timestamp,
    /// What it took out of the file is in git's stash.
    pub is_stashed: bool,
    pub loss: Option<LossReport>,
    pub late: Option<Late>,
    /// The call that predicted it.
    pub predicted_by: Option<CallKey>,
    /// The command that it is put down to, if only its being unpredictable speaks for that.
    pub guessed_for: Option<CallKey>,
    /// The change under the file's earlier name that stays undone, while its lines live on in this one.
    pub carries: Option<ChangeId>,
}

impl Attribution {
    fn new(author: Author, step: Transition, time: Timestamp) -> Self {
        Self {
            author,
            step,
            reversal: Reversal::default(),
            time,
            is_stashed: false,
            loss: None,
            late: None,
            predicted_by: None,
            guessed_for: None,
            carries: None,
        }
    }
}

/// A write that was made from an earlier version of its file than the one it replaced.
pub struct Late {
    pub from: Content,
    /// The changes in between, newest first.
    pub missed: Vec<Change>,
}

struct Inquiry<'a, 's> {
    sources: &'a mut Sources<'s>,
    case: &'a Case,
}

/// Finds the first change on the way from the journal's last version of the file to what was found.
pub fn examine(sources: &mut Sources<'_>, case: &Case) -> Result<Finding> {
    sources.as_of = Some(git::head_of_version(sources, case)?);
    let finding = examine_as_of_head(sources, case);
    sources.as_of = None;
    finding
}

fn examine_as_of_head(sources: &mut Sources<'_>, case: &Case) -> Result<Finding> {
    let Case { file, found, .. } = case;
    let head = sources.store.head(file)?;
    let mut inquiry = Inquiry { sources, case };
    let earlier = match head {
        Some(head) => Found { mode: head.mode, ..inquiry.sources.content(head.version)?.into() },
        None if !found.content.exists() && case.clues.is_none() => return Ok(Finding::NeedsClues),
        None => inquiry.first_sight()?,
    };
    let was_there = earlier.content.exists() && earlier.content.bytes().is_some();
    if head.is_none() && !found.content.exists() && !was_there {
        return Ok(Finding::Explained(Box::default()));
    }
    inquiry.sources.expect_to_keep(&found.content)?;
    inquiry.sources.contents.to_pack.push(earlier.content.clone());
    let mut finding = inquiry.explain(&earlier)?;
    if let Finding::Explained(explanation) = &mut finding {
        (explanation.earlier, explanation.head) = (Some(earlier), inquiry.sources.head(file.tree));
    }
    Ok(finding)
}

impl From<Explanation> for Finding {
    fn from(explanation: Explanation) -> Self {
        Self::Explained(explanation.into())
    }
}

impl Inquiry<'_, '_> {
    /// What a file that the journal has never seen held before any change that matters.
    fn first_sight(&mut self) -> Result<Found> {
        let Case { file, found, clues, scan, watched_since, .. } = self.case;
        let is_recent = found.changed_at.is_some_and(|changed_at| changed_at > *watched_since);
        let is_gone = !found.content.exists() && *scan == Some(Scan::Again);
        let is_reported = clues.as_ref().is_some_and(Clues::are_reported);
        match scan {
            _ if found.is_special || !(is_recent || is_gone || is_reported) => Ok(found.clone()),
            Some(Scan::First) => Ok(Content::UNKNOWN.into()),
            _ => self.sources.original(file),
        }
    }

    fn history_of(&self, file: &File) -> Result<FileHistory> {
        self.sources.store.history(file, ChangeId(0), limits::CHANGES_CHECKED_FOR_LOSS)
    }

    fn explain(&mut self, before: &Found) -> Result<Finding> {
        let Case { file, found, clues, hooked, .. } = self.case;
        if let Some(explanation) = self.explain_by_prediction(before)? {
            return Ok(explanation.into());
        }
        let step = Transition::between(before, found);
        // A hook that runs beside ours may have emptied the file, and be about to fill it.
        let is_emptied = found.content.exists()
            && found.content.bytes() == Some(&[])
            && found
                .changed_at
                .is_some_and(|at| self.sources.now.since(at) < predicted::WRITE_TIME)
            && !hooked.is_empty();
        if is_emptied || !step.is_change() {
            return Ok(Explanation::default().into());
        }
        let Some(Clues { suspects, time }) = clues else { return Ok(Finding::NeedsClues) };
        let history = self.history_of(file)?;
        let mut origin = self.find_origin(&step, suspects, &history)?;
        if let Some(half) = self.first_half(&history, &step, &origin.author)? {
            return Ok(Finding::Completes(half.into()));
        }
        if let Some(key) = &origin.contested
            && self.has_known_guesses(key)?
        {
            return Ok(Finding::Contested(key.clone()));
        }
        if matches!(origin.author.kind, ChangeKind::Edit | ChangeKind::Shell) {
            let writers = &self.case.writers;
            let is_tools = |(key, open): (&CallKey, &OpenCall)| {
                !open.is_shell && Some(&key.id) == origin.author.call.as_ref()
            };
            let is_command = !writers.calls.iter().any(is_tools);
            self.spare_returning_work(&mut origin, &step, &history, is_command)?;
        }
        if origin.may_hide_work(&step)
            && let Some(finding) =
                self.look_for_hidden_work(&mut origin, before, &step, &history)?
        {
            return Ok(finding);
        }
        let entries = vec![self.entry(origin, step, *time)?];
        Ok(Explanation { entries, ..Explanation::default() }.into())
    }

    /// Adds to the candidates the authors of work that git had taken away, and that may be back.
    fn look_for_hidden_work(
        &mut self,
        origin: &mut Origin,
        before: &Found,
        step: &Transition,
        history: &FileHistory,
    ) -> Result<Option<Finding>> {
        let mut earlier = None;
        if let Some((source, committed)) = self.earlier_name(&before.content)? {
            if !self.case.knows_source {
                return Ok(Some(Finding::NeedsSource(source)));
            }
            let history = self.history_of(&source)?;
            if let Some(explanation) = self.explain_renamed_work(&history, &committed, before)? {
                return Ok(Some(explanation.into()));
            }
            earlier = Some(history);
        }
        let mut authors = self.authors_of_comeback(earlier.iter().chain([history]), step)?;
        // Whoever resolves a conflict finishes the change that brought it.
        let conflict = history.changes.last().filter(|_| git::has_markers(&step.before));
        authors.extend(conflict.into_iter().flat_map(|it| it.candidates.clone()));
        origin.add_candidates(authors);
        Ok(None)
    }

    fn entry(&mut self, origin: Origin, step: Transition, time: Timestamp) -> Result<Attribution> {
        let Origin { author, is_guarded, contested, guessed_for, reversal, is_stashed } = origin;
        let loss = match is_guarded || is_stashed {
            true => None,
            false => LossReport::find(
                self.sources,
                &self.case.file,
                &author,
                &step,
                contested.is_some(),
            )?,
        };
        Ok(Attribution {
            reversal,
            is_stashed,
            loss,
            guessed_for,
            ..Attribution::new(author, step, time)
        })
    }
}
