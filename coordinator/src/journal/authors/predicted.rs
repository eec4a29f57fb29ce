//! Recognises the writes of open calls by the bytes that they were predicted to leave.

use std::time::Duration;

use mflow_client::history::with_executable;
use mflow_protocol::{ChangeKind, Intent, Result};
use mflow_text::layout::{Leeway, is_reformatted};
use mflow_text::{Content, merge, words};

use super::{Attribution, Case, Explanation, Inquiry, Late, Origin};
use crate::calls::{CallFile, CallKey, Landing, OpenCall};
use crate::guard::predict;
use crate::host::Found;
use crate::journal::Transition;
use crate::store::{Author, File, Filter};

/// For this long after a file changes, the write may still be under way.
pub(super) const WRITE_TIME: Duration = Duration::from_secs(1);

/// How well a call's write explains a file's content, from the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// The call says that it ran, and its result has already been overwritten.
    Reported,
    /// Its change is there, and more has happened before or since.
    Contained,
    /// The same for a whole write, which must have come before any edit that is still there.
    Underlying,
    /// The file is the beginning of its result: the write is under way.
    Torn,
    Exact,
}

impl Inquiry<'_, '_> {
    /// The predicted write that leads from `head` towards what was found, if there is one.
    pub(super) fn explain_by_prediction(&mut self, head: &Found) -> Result<Option<Explanation>> {
        let Case { file, found, closing, writers, .. } = self.case;
        if head.content == found.content {
            return Ok(None);
        }
        let Some((fit, key, result)) =
            self.best_fit(file, &head.content, found, closing.as_ref())?
        else {
            return Ok(None);
        };
        let open = &writers.calls[&key];
        let author =
            Author::new(ChangeKind::Edit, Some(key.agent.clone())).in_call(&key.id, &open.tool);
        let mut origin = Origin { is_guarded: !open.refused, ..author.into() };
        let late = self.lateness(open, file, &head.content, &result)?;
        // No such write makes a file executable, so that is a change of its own.
        let mode = match head.content.exists() {
            true => head.mode.or(found.mode),
            false => found.mode.map(|mode| with_executable(Some(mode), false)),
        };
        let next = Found { mode, ..result.into() };
        let step = Transition::between(head, &next);
        if open.is_shell || self.sources.store.was_lately(file, step.after.version())? {
            let history = self.history_of(file)?;
            self.spare_returning_work(&mut origin, &step, &history, open.is_shell)?;
        }
        let entry = self.entry(origin, step, self.sources.now)?;
        Ok(Some(Explanation {
            entries: vec![Attribution { late, predicted_by: Some(key), ..entry }],
            is_partial: fit != Fit::Torn && Transition::between(&next, found).is_change(),
            ..Explanation::default()
        }))
    }

    /// What the call's write missed, if it went from `head` to `result` without building on `head`.
    fn lateness(
        &self,
        open: &OpenCall,
        file: &File,
        head: &Content,
        result: &Content,
    ) -> Result<Option<Late>> {
        let is_stale = |target: &&CallFile| match target.intent {
            Intent::Edit(_) | Intent::Patch(_) => {
                predict(&target.intent, head).as_ref() != Some(result)
            }
            _ => target.intent != Intent::MoveAway,
        };
        let target = open
            .writes()
            .find(|target| target.file == *file && target.checked != head.into() && !open.refused);
        let Some(target) = target.filter(is_stale) else { return Ok(None) };
        let missed = self.sources.store.changes(&Filter::applied(file, open.checked_at))?;
        Ok(Some(Late { from: self.sources.content(target.checked.version)?, missed }))
    }

    /// The open call whose write best explains what was found, and the version that it made.
    fn best_fit(
        &self,
        file: &File,
        head: &Content,
        found: &Found,
        closing: Option<&CallKey>,
    ) -> Result<Option<(Fit, CallKey, Content)>> {
        let mut best: Option<(Fit, CallKey, Content)> = None;
        for (key, open) in self
            .case
            .writers
            .calls
            .iter()
            .filter(|(key, open)| !open.refused || closing == Some(key))
        {
            for target in open
                .writes()
                .filter(|target| target.file == *file && target.landing == Landing::NotSeen)
            {
                let fit = self.fit(target, head, found, closing == Some(key) && !open.is_shell)?;
                // Two calls may mean to write the same bytes; the one that says it ran did.
                let beats = |fit: &Fit| {
                    best.as_ref().is_none_or(|(other, ..)| {
                        fit > other || (fit == other && closing == Some(key))
                    })
                };
                if let Some((fit, result)) = fit.filter(|(fit, _)| beats(fit)) {
                    best = Some((fit, key.clone(), result));
                }
            }
        }
        Ok(best)
    }

    fn fit(
        &self,
        target: &CallFile,
        head: &Content,
        found: &Found,
        has_run: bool,
    ) -> Result<Option<(Fit, Content)>> {
        let now = &found.content;
        let Some(expected) = target.expected else { return Ok(None) };
        if expected == now.into() {
            return Ok(Some((Fit::Exact, now.clone())));
        }
        let is_undisturbed = target.checked == head.into();
        // An anchored edit that comes late is made to the file as it is by then.
        let is_anchored = matches!(target.intent, Intent::Edit(_) | Intent::Patch(_));
        let result = match is_anchored && !is_undisturbed {
            true => predict(&target.intent, head),
            false => Some(self.sources.content(expected.version)?),
        };
        let Some(result) = result.filter(|result| result != head) else { return Ok(None) };
        let made_from = if is_anchored {
            head.clone()
        } else {
            self.sources.content(target.checked.version)?
        };
        let is_fresh = found
            .changed_at
            .is_some_and(|changed_at| self.sources.now.since(changed_at) < WRITE_TIME);
        let is_start = now.exists()
            && result.bytes().zip(now.bytes()).is_some_and(|(all, part)| all.starts_with(part));
        // Harnesses adjust line ends, quotes and final line breaks as they write.
        let is_restyled =
            |content: &Content| is_reformatted(&target.file.path, content, now, Leeway::Formatter);
        Ok(if result == *now {
            Some((Fit::Exact, result))
        } else if is_fresh && is_start && !has_run {
            Some((Fit::Torn, result))
        } else if is_restyled(&result) && (has_run || !is_restyled(head)) {
            Some((Fit::Exact, now.clone()))
        } else if made_from != result && merge(&made_from, now, &result).equals(now) {
            Some((if is_anchored { Fit::Contained } else { Fit::Underlying }, result))
        } else if has_run && is_undisturbed && has_added_words(head, &result, now) {
            Some((Fit::Contained, result))
        } else {
            // With other writers about, whether it was overwritten is for the repair to find out.
            let is_alone = self
                .case
                .writers
                .calls
                .values()
                .flat_map(OpenCall::writes)
                .filter(|other| other.file == target.file)
                .count()
                == 1;
            (has_run && is_undisturbed && is_alone).then_some((Fit::Reported, result))
        })
    }
}

/// Whether `now` has every word that `after` added to `before`.
fn has_added_words(before: &Content, after: &Content, now: &Content) -> bool {
    let [Some(before), Some(after), Some(now)] = [before, after, now].map(|content| {
        content.text().map(|text| words(text).collect::<std::collections::HashSet<_>>())
    }) else {
        return false;
    };
    !now.is_empty() && after.difference(&before).all(|word| now.contains(word))
}
