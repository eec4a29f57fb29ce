//! The stale-write guard: may this agent make this write to the file as it is now?

use std::collections::{HashMap, HashSet};

use mflow_client::history::authors;
use mflow_protocol::{
    AgentId, Change, ChangeId, ChangeKind, Code, EventData, EventKind, Intent, Result, limits,
};
use mflow_text::{Conflict, Content, Matching, apply_hunks, apply_replacements, merge, skeleton};

use super::Engine;
use super::calls::CallKey;
use super::wording::{self, Next, Stale};
use crate::store::{Author, File, Filter, Known, Refusal, View};

/// The guard's answer for one file. It takes effect in [`Engine::follow_ruling`], once the other
/// files of the call have been looked at.
pub struct Ruling {
    pub current: Content,
    pub expected: Option<Content>,
    pub refusal: Option<String>,
    pub notes: Vec<String>,
    /// The agent's view afterwards. Absent for a read.
    view: Option<View>,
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

/// A write under examination.
struct Attempt<'a> {
    agent: &'a AgentId,
    file: &'a File,
    intent: &'a Intent,
    current: &'a Content,
    expected: Option<&'a Content>,
}

impl Attempt<'_> {
    /// Whether it builds on what is there, and so can't take anything away unseen.
    fn is_anchored(&self) -> bool {
        match self.intent {
            Intent::Edit(_) | Intent::Patch(_) => self.expected.is_some(),
            intent => *intent == Intent::Amend,
        }
    }

    fn is_whole(&self) -> bool {
        matches!(self.intent, Intent::Replace(_) | Intent::Delete | Intent::MoveAway)
    }
}

enum Finding {
    Fine,
    Noted(String),
    Stale(Box<Stale>),
}

impl Engine {
    pub(super) fn check(
        &mut self,
        key: &CallKey,
        tool: &str,
        file: &File,
        intent: &Intent,
    ) -> Result<Ruling> {
        let found = self.observe(file)?;
        let expected = predict(intent, &found.content);
        let mut ruling = Ruling {
            current: found.content,
            expected,
            refusal: None,
            notes: Vec::new(),
            view: None,
        };
        if !intent.writes() {
            return Ok(ruling);
        }
        if let Some(problem) = found.problem.filter(|problem| problem.code == Code::Limit) {
            ruling.refusal = Some(format!("{} is {problem}.", file.path));
            return Ok(ruling);
        }
        let attempt = Attempt {
            agent: &key.agent,
            file,
            intent,
            current: &ruling.current,
            expected: ruling.expected.as_ref(),
        };
        let mut view = self.view(&key.agent, file)?;
        match self.examine(&attempt, &view)? {
            Finding::Stale(stale) => {
                let author = Author::new(ChangeKind::Refused, Some(key.agent.clone()))
                    .in_call(&key.id, tool);
                ruling.refusal = Some(self.record_refusal(&attempt, &mut view, author, &stale)?);
            }
            finding => {
                let mut warned = std::mem::take(&mut view.warned);
                let warnings = self.warn_of_overlaps(
                    &key.agent,
                    file,
                    intent,
                    (attempt.current, attempt.expected),
                    &mut warned,
                )?;
                if warnings.refusal.is_some() {
                    return Ok(Ruling {
                        refusal: warnings.refusal,
                        view: Some(View { warned, ..view }),
                        ..ruling
                    });
                }
                ruling.notes = warnings.notes;
                let position = self.store.last_change();
                // A whole write that may go through shows that nothing in the file is news.
                if attempt.is_whole() || !attempt.current.exists() {
                    view = View {
                        base: Some(attempt.current.into()),
                        complete_to: position,
                        own_to: position,
                        subagents_to: position,
                        read_at: view.read_at,
                        ..View::default()
                    };
                }
                (view.refusal, view.warned) = (None, warned);
                if let Finding::Noted(note) = finding {
                    ruling.notes.push(note);
                    view.told = Some(attempt.current.into());
                }
            }
        }
        ruling.view = Some(view);
        Ok(ruling)
    }

    fn examine(&mut self, attempt: &Attempt<'_>, view: &View) -> Result<Finding> {
        let Attempt { file, current, .. } = *attempt;
        if attempt.expected == Some(current) {
            return Ok(Finding::Fine);
        }
        let Some(base) = view.base else { return self.examine_unread(attempt, view) };
        // Having read a few lines is no licence to drop what another agent wrote in the rest.
        if view.is_partial
            && attempt.is_whole()
            && let Finding::Stale(stale) = self.examine_unread(attempt, view)?
            && stale.changes.iter().any(|change| change.id <= view.complete_to)
            && !stale
                .since
                .iter()
                .zip(attempt.expected)
                .any(|(since, new)| merge(since, new, current).equals(new))
        {
            return Ok(Finding::Stale(stale));
        }
        if let Some(rival) = self.rival_that_explains(attempt, view)? {
            let changes = self.others_changes(attempt.agent, file, view.complete_to)?;
            return Ok(Finding::Stale(
                Stale { changes, since: Some(rival), has_read: true, next: Next::Read }.into(),
            ));
        }
        if base == current.into() {
            return match self.examine_reverted(attempt, view)? {
                Finding::Fine => self.examine_shared_identity(attempt, view),
                finding => Ok(finding),
            };
        }
        let base = self.store.content(base.version)?;
        let changes = self.others_changes(attempt.agent, file, view.complete_to)?;
        if attempt.is_anchored() {
            let told = view.told.map_or(Ok(base), |told| self.store.content(told.version))?;
            // What its own script did is no news to an agent, and an anchored edit can't drop it.
            let is_its_own = |change: &Change| change.candidates == [attempt.agent.clone()];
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
            _ if !attempt.is_whole() => Next::MatchCurrentText,
            Some(refusal) if self.keeps_their_changes(attempt, &base, refusal)? => {
                return Ok(Finding::Fine);
            }
            None if current.text().is_some()
                && matches!(attempt.intent, Intent::Replace(Some(_))) =>
            {
                Next::IncludeTheirChanges
            }
            None if !current.exists() || *attempt.intent == Intent::MoveAway => Next::Repeat,
            _ => Next::Read,
        };
        Ok(Finding::Stale(Stale { changes, since: Some(base), has_read: true, next }.into()))
    }

    /// The file is as the agent read it, but a note has since shown it a change that is gone again.
    fn examine_reverted(&self, attempt: &Attempt<'_>, view: &View) -> Result<Finding> {
        let Attempt { agent, file, current, expected, .. } = *attempt;
        let Some(told) = view.told.filter(|told| *told != current.into()) else {
            return Ok(Finding::Fine);
        };
        let told = self.store.content(told.version)?;
        if !attempt.is_whole()
            || expected.is_none_or(|new| !new.exists() || merge(&told, new, current).equals(new))
        {
            return Ok(Finding::Noted(wording::reverted(&file.path, &told, current)));
        }
        let changes = self.others_changes(agent, file, view.complete_to)?;
        Ok(Finding::Stale(
            Stale { changes, since: Some(told), has_read: true, next: Next::IncludeTheirChanges }
                .into(),
        ))
    }

    /// Lines can be gone just while an agent reads, and be back by the time that it writes. This is
    /// a version that it may have read, and that lacks a line which its write would now drop.
    fn rival_that_explains(&self, attempt: &Attempt<'_>, view: &View) -> Result<Option<Content>> {
        let Some(base) = view.base.filter(|_| attempt.is_whole() && !view.rivals.is_empty()) else {
            return Ok(None);
        };
        let base = self.store.content(base.version)?;
        let (known, kept) =
            (base.line_set(), attempt.expected.map(Content::line_set).unwrap_or_default());
        let dropped: Vec<_> = attempt
            .current
            .line_set()
            .into_iter()
            .filter(|line| known.contains(line) && !kept.contains(line))
            .collect();
        for rival in &view.rivals {
            let rival = self.store.content(rival.version)?;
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
        attempt: &Attempt<'_>,
        base: &Content,
        refusal: &Refusal,
    ) -> Result<bool> {
        if !attempt.current.exists() || *attempt.intent == Intent::MoveAway {
            return Ok(true);
        }
        let Some(expected) = attempt.expected else { return Ok(false) };
        let base = if base.exists() { base.clone() } else { Content::new(Vec::new()) };
        let merged = merge(&base, expected, attempt.current);
        if merged.content != *expected || merged.conflicts.is_empty() {
            return Ok(merged.equals(expected));
        }
        let Some(earlier) = refusal.attempt.filter(|_| wording::shows_all(&base, attempt.current))
        else {
            return Ok(false);
        };
        let earlier = self.store.content(earlier.version)?;
        let earlier = earlier.line_set();
        Ok(merged.conflicts.iter().all(|conflict| is_rewritten_knowingly(conflict, &earlier)))
    }

    fn examine_unread(&mut self, attempt: &Attempt<'_>, view: &View) -> Result<Finding> {
        let Attempt { agent, file, current, .. } = *attempt;
        if attempt.is_anchored() || !current.exists() {
            return Ok(Finding::Fine);
        }
        if self.agents.get(agent).is_some_and(|state| state.is_forgotten) {
            return Ok(Finding::Stale(
                Stale { changes: Vec::new(), since: None, has_read: false, next: Next::Read }
                    .into(),
            ));
        }
        let (began, began_at) = self
            .agents
            .get(agent)
            .map_or((self.now, self.store.last_change()), |state| (state.began, state.began_at));
        let mut changes = self.others_changes(agent, file, began_at)?;
        changes.retain(|change| change.time >= began);
        if changes.is_empty() && !self.others_changes(agent, file, ChangeId(0))?.is_empty() {
            changes = self.uncommitted_changes(file)?;
            // What a person did before the agent began is the state that it was started on.
            changes.retain(|change| match change.worker() {
                Some(worker) => worker != agent && !worker.is_person(),
                None => !change.candidates.is_empty(),
            });
        }
        // What its own build may have put in an ignored file is no one's work, and may be unreadable to it.
        if changes.iter().any(|change| change.candidates.contains(agent))
            && self.host.is_ignored(self.trees.root(file.tree), &file.path)
        {
            changes.retain(|change| !change.candidates.contains(agent));
        }
        let Some(oldest) = changes.last() else {
            return self.examine_shared_identity(attempt, view);
        };
        let since =
            Some(self.store.content(oldest.before)?).filter(|before| before.text().is_some());
        // Most likely its own script made the file. It needn't read all such output to clear it away.
        let is_its_output = matches!(attempt.intent, Intent::Delete | Intent::MoveAway)
            && changes.iter().all(|change| change.candidates.contains(agent));
        let is_repeated =
            view.refusal.as_ref().is_some_and(|refusal| refusal.shown == current.into());
        if is_its_output && (is_repeated || *attempt.intent == Intent::MoveAway) {
            return Ok(Finding::Fine);
        }
        let next = if is_its_output { Next::Repeat } else { Next::Read };
        Ok(Finding::Stale(Stale { changes, since, has_read: false, next }.into()))
    }

    /// Subagents that share an identity share a base too, so one's read hides another's stale copy.
    /// A whole write that drops lines written while they ran is refused once.
    fn examine_shared_identity(&mut self, attempt: &Attempt<'_>, view: &View) -> Result<Finding> {
        let spans =
            self.agents.get(attempt.agent).map(|state| state.delegated.clone()).unwrap_or_default();
        let Some(expected) = attempt.expected.filter(|_| attempt.is_whole() && !spans.is_empty())
        else {
            return Ok(Finding::Fine);
        };
        let is_meant = |refusal: &Refusal| {
            refusal.shown == attempt.current.into()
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
            self.dropped_by(attempt.file, attempt.current, expected, accounted.max(spans[0].0))?;
        changes.retain(|change| is_during(change.id));
        Ok(match changes.is_empty() {
            true => Finding::Fine,
            false => Finding::Stale(
                Stale {
                    changes,
                    since: Some(expected.clone()),
                    has_read: true,
                    next: Next::KeepOrRepeat,
                }
                .into(),
            ),
        })
    }

    pub(super) fn start_delegating(&mut self, agent: &AgentId) {
        const REMEMBERED: usize = 32;
        let position = self.store.last_change();
        let Some(state) = self.agents.get_mut(agent).filter(|state| state.agent.shared_identity)
        else {
            return;
        };
        if state.delegated.last().is_none_or(|(_, end)| end.is_some()) {
            state.delegated.drain(..state.delegated.len().saturating_sub(REMEMBERED));
            state.delegated.push((position, None));
        }
    }

    pub(super) fn stop_delegating(&mut self, agent: &AgentId) {
        let position = self.store.last_change();
        if let Some((_, end)) =
            self.agents.get_mut(agent).and_then(|state| state.delegated.last_mut())
        {
            end.get_or_insert(position);
        }
    }

    /// The latest changes to `file` since `after` that are not the agent's own, newest first.
    pub(super) fn others_changes(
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

    fn record_refusal(
        &mut self,
        attempt: &Attempt<'_>,
        view: &mut View,
        author: Author,
        stale: &Stale,
    ) -> Result<String> {
        let Attempt { agent, file, current, expected, intent } = *attempt;
        let kept = match (intent, expected) {
            (Intent::Replace(_), Some(content)) => {
                let base = self.store.content(view.base.and_then(|base| base.version))?;
                Some(self.keep_version(file, author, base, content.clone())?)
            }
            _ => None,
        };
        let in_a_row = view.refusal.as_ref().map_or(0, |refusal| refusal.in_a_row) + 1;
        let is_reserved = in_a_row.is_multiple_of(limits::REFUSALS_BEFORE_RESERVATION)
            && self.reserve(agent, file)?;
        view.refusal = Some(Refusal {
            in_a_row,
            shown: current.into(),
            attempt: expected.map(Known::from),
            read_since: false,
        });
        if view.base.is_some() {
            view.told = Some(current.into());
        }
        let data = EventData {
            agent: Some(agent.clone()),
            paths: vec![file.path.as_str().to_owned()],
            others: authors(&stale.changes).into_iter().flatten().cloned().collect(),
            change: kept,
            reason: Some(
                if stale.has_read {
                    "it changed since it was read"
                } else {
                    "it has not been read"
                }
                .to_owned(),
            ),
            ..EventData::default()
        };
        self.emit(EventKind::EditRefused, data)?;
        Ok(wording::stale(&file.path, stale, current, kept, is_reserved))
    }

    pub(super) fn follow_ruling(
        &mut self,
        agent: &AgentId,
        file: &File,
        ruling: Ruling,
        is_call_refused: bool,
    ) -> Result<()> {
        let Some(view) = ruling.view.filter(|_| ruling.refusal.is_some() || !is_call_refused)
        else {
            return Ok(());
        };
        self.store.set_view(agent, file, &view, self.now)?;
        for note in ruling.notes {
            self.tell(agent, note);
        }
        if is_call_refused { Ok(()) } else { self.end_reservations(agent, Some(file)) }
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
