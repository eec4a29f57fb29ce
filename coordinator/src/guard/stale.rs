//! Whether a write would drop something that its writer has not seen.

use std::collections::{HashMap, HashSet};

use mflow_protocol::{Change, ChangeId, Excerpt, Intent, NextStep, Result};
use mflow_text::{Conflict, Content, merge, skeleton};

use super::Writer;
use crate::sources::Sources;
use crate::store::{File, Refusal, View};
use crate::wording;

pub struct Write<'a> {
    pub writer: &'a Writer,
    pub file: &'a File,
    pub intent: &'a Intent,
    pub current: &'a Content,
    pub expected: Option<&'a Content>,
}

pub enum Finding {
    Fine,
    Noted(String),
    Stale(Box<Stale>),
}

pub struct Stale {
    pub changes: Vec<Change>,
    /// The version from which the diff is shown.
    pub since: Option<Content>,
    pub has_read: bool,
    pub next: NextStep,
}

impl Write<'_> {
    /// Whether it builds on what is there, and so can't take anything away unseen.
    fn is_anchored(&self) -> bool {
        match self.intent {
            Intent::Edit(_) | Intent::Patch(_) => self.expected.is_some(),
            intent => *intent == Intent::Amend,
        }
    }

    pub fn is_whole(&self) -> bool {
        matches!(self.intent, Intent::Replace(_) | Intent::Delete | Intent::MoveAway)
    }

    pub fn examine(&self, sources: &mut Sources<'_>, view: &View) -> Result<Finding> {
        let Self { writer, file, current, .. } = *self;
        let agent = &writer.id;
        if self.expected == Some(current) {
            return Ok(Finding::Fine);
        }
        let Some(base) = view.base else { return self.examine_unread(sources, view) };
        // Having read a few lines is no licence to drop what another agent wrote in the rest.
        if view.is_partial
            && self.is_whole()
            && let Finding::Stale(stale) = self.examine_unread(sources, view)?
            && stale.changes.iter().any(|change| change.id <= view.complete_to)
            && !stale
                .since
                .iter()
                .zip(self.expected)
                .any(|(since, new)| merge(since, new, current).equals(new))
        {
            return Ok(Finding::Stale(stale));
        }
        if let Some(rival) = self.rival_that_explains(sources, view)? {
            let changes = sources.others_changes(agent, file, view.complete_to)?;
            return Ok(Finding::Stale(
                Stale { changes, since: Some(rival), has_read: true, next: NextStep::Read }.into(),
            ));
        }
        if base == current.into() {
            return match self.examine_reverted(sources, view)? {
                Finding::Fine => self.examine_shared_identity(sources, view),
                finding => Ok(finding),
            };
        }
        let base = sources.content(base.version)?;
        let changes = sources.others_changes(agent, file, view.complete_to)?;
        if self.is_anchored() {
            let told = view.told.map_or(Ok(base), |told| sources.content(told.version))?;
            // What its own script did is no news to an agent, and an anchored edit can't drop it.
            let is_its_own = |change: &Change| change.candidates == [agent.clone()];
            return Ok(
                match told == *current || (!changes.is_empty() && changes.iter().all(is_its_own)) {
                    true => Finding::Fine,
                    false => Finding::Noted(wording::changed_meanwhile(
                        &file.path, &changes, &told, current,
                    )),
                },
            );
        }
        let shown = view.refusal.as_ref().filter(|refusal| refusal.shown == current.into());
        let next = match shown {
            _ if !self.is_whole() => NextStep::MatchCurrentText,
            Some(refusal) if self.keeps_their_changes(sources, &base, refusal)? => {
                return Ok(Finding::Fine);
            }
            None if current.text().is_some() && matches!(self.intent, Intent::Replace(Some(_))) => {
                NextStep::IncludeTheirChanges
            }
            None if !current.exists() || *self.intent == Intent::MoveAway => NextStep::Repeat,
            _ => NextStep::Read,
        };
        Ok(Finding::Stale(Stale { changes, since: Some(base), has_read: true, next }.into()))
    }

    /// The file is as the agent read it, but a note has since shown it a change that is gone again.
    fn examine_reverted(&self, sources: &Sources<'_>, view: &View) -> Result<Finding> {
        let Self { writer, file, current, expected, .. } = *self;
        let agent = &writer.id;
        let Some(told) = view.told.filter(|told| *told != current.into()) else {
            return Ok(Finding::Fine);
        };
        let told = sources.content(told.version)?;
        if !self.is_whole()
            || expected.is_none_or(|new| !new.exists() || merge(&told, new, current).equals(new))
        {
            return Ok(Finding::Noted(wording::reverted(&file.path, &told, current)));
        }
        let changes = sources.others_changes(agent, file, view.complete_to)?;
        Ok(Finding::Stale(
            Stale {
                changes,
                since: Some(told),
                has_read: true,
                next: NextStep::IncludeTheirChanges,
            }
            .into(),
        ))
    }

    /// Lines can be gone just while an agent reads, and be back by the time that it writes. This is
    /// a version that it may have read, and that lacks a line which its write would now drop.
    fn rival_that_explains(&self, sources: &Sources<'_>, view: &View) -> Result<Option<Content>> {
        let Some(base) = view.base.filter(|_| self.is_whole() && !view.rivals.is_empty()) else {
            return Ok(None);
        };
        let base = sources.content(base.version)?;
        let (known, kept) =
            (base.line_set(), self.expected.map(Content::line_set).unwrap_or_default());
        let dropped: Vec<_> = self
            .current
            .line_set()
            .into_iter()
            .filter(|line| known.contains(line) && !kept.contains(line))
            .collect();
        for rival in &view.rivals {
            let rival = sources.content(rival.version)?;
            let had = rival.line_set();
            if dropped.iter().any(|line| !had.contains(line)) {
                return Ok(Some(rival));
            }
        }
        Ok(None)
    }

    /// Whether a whole write, made after the diff from `base` was shown, leaves that diff standing.
    fn keeps_their_changes(
        &self,
        sources: &Sources<'_>,
        base: &Content,
        refusal: &Refusal,
    ) -> Result<bool> {
        if !self.current.exists() || *self.intent == Intent::MoveAway {
            return Ok(true);
        }
        let Some(expected) = self.expected else { return Ok(false) };
        let base = if base.exists() { base.clone() } else { Content::new(Vec::new()) };
        let merged = merge(&base, expected, self.current);
        if merged.content != *expected || merged.conflicts.is_empty() {
            return Ok(merged.equals(expected));
        }
        let was_all_shown =
            || matches!(wording::excerpt(&base, self.current), Excerpt::Diff { more_lines: 0, .. });
        let Some(earlier) = refusal.attempt.filter(|_| was_all_shown()) else {
            return Ok(false);
        };
        let earlier = sources.content(earlier.version)?;
        let earlier = earlier.line_set();
        Ok(merged.conflicts.iter().all(|conflict| is_rewritten_knowingly(conflict, &earlier)))
    }

    fn examine_unread(&self, sources: &mut Sources<'_>, view: &View) -> Result<Finding> {
        const MOST_LINES_TO_READ: usize = 2000;
        let Self { writer, file, current, .. } = *self;
        let agent = &writer.id;
        if self.is_anchored() || !current.exists() {
            return Ok(Finding::Fine);
        }
        if writer.is_forgotten {
            return Ok(Finding::Stale(
                Stale { changes: Vec::new(), since: None, has_read: false, next: NextStep::Read }
                    .into(),
            ));
        }
        let (began, began_at) = writer.began.unwrap_or((sources.now, sources.position));
        let mut changes = sources.others_changes(agent, file, began_at)?;
        changes.retain(|change| change.time >= began);
        if changes.is_empty() && !sources.others_changes(agent, file, ChangeId(0))?.is_empty() {
            changes = sources.uncommitted_changes(file)?;
            // What a person did before the agent began is the state that it was started on.
            changes.retain(|change| match change.worker() {
                Some(worker) => worker != agent && !worker.is_person(),
                None => !change.candidates.is_empty(),
            });
        }
        // What its own build may have put in an ignored file is no one's work, and may be unreadable to it.
        let (files, root) = sources.files(file.tree);
        if changes.iter().any(|change| change.candidates.contains(agent))
            && files.is_ignored(root, &file.path)
        {
            changes.retain(|change| !change.candidates.contains(agent));
        }
        let Some(oldest) = changes.last() else {
            return self.examine_shared_identity(sources, view);
        };
        let since = Some(sources.content(oldest.before)?).filter(|before| before.text().is_some());
        // Most likely its own script made the file. It needn't read all such output to clear it away.
        let is_its_output = matches!(self.intent, Intent::Delete | Intent::MoveAway)
            && changes.iter().all(|change| change.candidates.contains(agent));
        let is_repeated =
            view.refusal.as_ref().is_some_and(|refusal| refusal.shown == current.into());
        // Nor can it read a huge file. If git has all of that, nothing can be lost.
        let needs_no_read = is_its_output
            || (current.lines().len() > MOST_LINES_TO_READ
                && sources.uncommitted_changes(file)?.is_empty());
        if needs_no_read && (is_repeated || *self.intent == Intent::MoveAway) {
            return Ok(Finding::Fine);
        }
        let next = if needs_no_read { NextStep::Repeat } else { NextStep::Read };
        Ok(Finding::Stale(Stale { changes, since, has_read: false, next }.into()))
    }

    /// Subagents that share an identity share a base too, so one's read hides another's stale copy.
    /// A whole write that drops lines written while they ran is refused once.
    fn examine_shared_identity(&self, sources: &mut Sources<'_>, view: &View) -> Result<Finding> {
        let spans = &self.writer.delegated;
        let Some(expected) = self.expected.filter(|_| self.is_whole() && !spans.is_empty()) else {
            return Ok(Finding::Fine);
        };
        let is_meant = |refusal: &Refusal| {
            refusal.shown == self.current.into()
                && (refusal.read_since || refusal.attempt == Some(expected.into()))
        };
        if view.refusal.as_ref().is_some_and(is_meant) {
            return Ok(Finding::Fine);
        }
        let is_during =
            |id| spans.iter().any(|(from, to)| *from < id && to.is_none_or(|to| id <= to));
        // Once the subagents have ended, the agent's next accepted write answers for their lines.
        let accounted =
            if spans.iter().any(|(_, to)| to.is_none()) { ChangeId(0) } else { view.subagents_to };
        let mut changes =
            sources.dropped_by(self.file, self.current, expected, accounted.max(spans[0].0))?;
        changes.retain(|change| is_during(change.id));
        Ok(match changes.is_empty() {
            true => Finding::Fine,
            false => Finding::Stale(
                Stale {
                    changes,
                    since: Some(expected.clone()),
                    has_read: true,
                    next: NextStep::KeepOrRepeat,
                }
                .into(),
            ),
        })
    }
}

/// Whether the agent's lines were written after it was shown theirs, and build on them: every word
/// that they added is there, and none that they removed is back.
fn is_rewritten_knowingly(conflict: &Conflict, earlier_attempt: &HashSet<&[u8]>) -> bool {
    let Conflict { base, ours, theirs } = conflict;
    let is_fresh = |line: &Vec<u8>| {
        !earlier_attempt.contains(&line[..]) && !base.contains(line) && !theirs.contains(line)
    };
    let skeletons = [base, theirs, ours].map(|lines| skeleton(&lines.concat()));
    let mut counts = HashMap::<&[u8], [usize; 3]>::new();
    for (side, words) in skeletons.iter().enumerate() {
        words
            .split(|byte| *byte == b' ')
            .for_each(|word| counts.entry(word).or_default()[side] += 1);
    }
    let keeps = |[base, theirs, ours]: &[usize; 3]| {
        (theirs <= base || ours >= theirs) && (theirs >= base || ours <= theirs)
    };
    !base.is_empty()
        && !theirs.is_empty()
        && ours.iter().any(is_fresh)
        && counts.values().all(keeps)
}
