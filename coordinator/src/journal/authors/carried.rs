//! Follows uncommitted work that git takes out of a file and brings back in another form: under a
//! new name, between conflict markers, or together with someone's next edit.

use std::collections::{BTreeSet, HashSet};

use mflow_client::history::{is_executable, with_executable};
use mflow_protocol::{AgentId, Change, ChangeKind, FileHistory, Result, Reversal};
use mflow_text::{Content, merge, words};

use super::{Attribution, Explanation, Inquiry};
use crate::host::Found;
use crate::journal::Transition;
use crate::sources::Sources;
use crate::store::{Author, File};

/// The latest few changes that took work out of the file, while that work is still out.
fn takings(history: &FileHistory) -> impl Iterator<Item = &Change> {
    const REACH: usize = 4;
    let is_undone = |id| history.changes.iter().any(|it| it.id == id && it.settled);
    let is_taking = move |change: &&Change| {
        let undoes = &change.reversal.undoes;
        change.kind != ChangeKind::Undo
            && (change.kind == ChangeKind::Git || !undoes.is_empty())
            && !change.settled
            && undoes.iter().copied().all(is_undone)
    };
    history.changes.iter().rev().filter(is_taking).take(REACH)
}

/// The changes that `taking` took out, oldest first.
fn work_of<'a>(history: &'a FileHistory, taking: &'a Change) -> impl Iterator<Item = &'a Change> {
    history.changes.iter().filter(|change| taking.reversal.undoes.contains(&change.id))
}

/// The lines with words in them that `after` has more often than `before`.
pub(super) fn added_lines(before: &Content, after: &Content) -> HashSet<Vec<u8>> {
    let (before, after) = (before.with_lf(), after.with_lf());
    let had = before.line_counts();
    let is_added = |(line, count): &(&[u8], usize)| {
        had.get(line) < Some(count) && words(line).next().is_some()
    };
    after.line_counts().into_iter().filter(is_added).map(|(line, _)| line.to_vec()).collect()
}

/// The earlier change whose taking away of work this one undoes, as a pop does a stash.
pub fn comeback<'a>(
    sources: &Sources<'_>,
    history: &'a FileHistory,
    step: &Transition,
) -> Result<Option<&'a Change>> {
    let (before, after) = (step.before.with_lf(), step.after.with_lf());
    for taking in takings(history) {
        let (had, left) =
            (sources.content(taking.before)?.with_lf(), sources.content(taking.after)?.with_lf());
        let has_mode = is_executable(taking.mode_before) == is_executable(step.modes[1]);
        if (had != left || has_mode) && merge(&left, &before, &had).equals(&after) {
            return Ok(Some(taking));
        }
        // A stash and a checkout may have been seen as one change, of which only the stash returns.
        let work: Vec<_> = work_of(history, taking).collect();
        if taking.kind == ChangeKind::Git
            && taking.reversal.redoes.is_empty()
            && replay_on(sources, &step.before, &work, step.modes[1], &step.after)?.is_some()
        {
            return Ok(Some(taking));
        }
    }
    Ok(None)
}

/// `start`, and what each change makes of it in turn. `None` unless that leads to `end`.
fn replay_on(
    sources: &Sources<'_>,
    start: &Content,
    work: &[&Change],
    last_mode: Option<u32>,
    end: &Content,
) -> Result<Option<Vec<Found>>> {
    let changes_mode =
        |it: &&&Change| is_executable(it.mode_before) != is_executable(it.mode_after);
    let mode_before = |rest: &[&Change]| match rest.iter().find(changes_mode) {
        Some(next) => Some(with_executable(last_mode, is_executable(next.mode_before))),
        None => last_mode,
    };
    let mut versions = vec![Found { mode: mode_before(work), ..start.clone().into() }];
    for (index, change) in work.iter().enumerate() {
        let (old, new) = (sources.content(change.before)?, sources.content(change.after)?);
        let Some(next) = merge(&old, &versions[index].content, &new).clean() else {
            return Ok(None);
        };
        versions.push(Found { mode: mode_before(&work[index + 1..]), ..next.into() });
    }
    Ok(Some(versions).filter(|all| all[1..].last().is_some_and(|last| last.content == *end)))
}

impl Inquiry<'_, '_> {
    /// The earlier changes that this one does nothing but take out, as `git restore -p` can.
    pub(super) fn taken_back(&self, history: &FileHistory, step: &Transition) -> Result<Reversal> {
        const REACH: usize = 32;
        let is_work =
            |it: &&Change| it.kind != ChangeKind::Git && !it.settled && it.reversal.is_empty();
        let work: Vec<_> = history.changes.iter().rev().filter(is_work).take(REACH).collect();
        let Some(oldest) = work.last().filter(|_| work.iter().any(|it| it.worker().is_some()))
        else {
            return Ok(Reversal::default());
        };
        // Nearly every edit brings a new line, and that is quick to see.
        let (start, had) = (self.sources.content(oldest.before)?, step.before.line_set());
        let original = start.line_set();
        if step.changes_mode()
            || step.after.lines().is_empty()
            || step.after.lines().iter().any(|line| !had.contains(line) && !original.contains(line))
        {
            return Ok(Reversal::default());
        }
        let (mut file, mut undoes) = (step.before.clone(), Vec::new());
        for change in work {
            let (old, new) =
                (self.sources.content(change.before)?, self.sources.content(change.after)?);
            if merge(&new, &step.after, &old).equals(&step.after)
                && let Some(without) = merge(&new, &file, &old).clean().filter(|it| *it != file)
            {
                undoes.insert(0, change.id);
                if without == step.after {
                    return Ok(Reversal { undoes, redoes: Vec::new() });
                }
                file = without;
            }
        }
        Ok(Reversal::default())
    }

    /// The change by which git took out work that this one brings some of back.
    pub(super) fn partial_comeback<'a>(
        &self,
        history: &'a FileHistory,
        step: &Transition,
    ) -> Result<Option<&'a Change>> {
        let is_gits = |it: &&Change| it.kind == ChangeKind::Git && !it.reversal.undoes.is_empty();
        for taking in takings(history).filter(is_gits) {
            let (added, removed) =
                (added_lines(&step.before, &step.after), added_lines(&step.after, &step.before));
            for work in work_of(history, taking) {
                let (old, new) =
                    (self.sources.content(work.before)?, self.sources.content(work.after)?);
                if !added_lines(&old, &new).is_disjoint(&added)
                    || !added_lines(&new, &old).is_disjoint(&removed)
                {
                    return Ok(Some(taking));
                }
            }
        }
        Ok(None)
    }

    /// The agents whose work an unsure change may have brought back, by any of these `histories`.
    pub(super) fn authors_of_comeback<'a>(
        &self,
        histories: impl Iterator<Item = &'a FileHistory>,
        step: &Transition,
    ) -> Result<BTreeSet<AgentId>> {
        let mut authors = BTreeSet::new();
        for history in histories {
            let taking = self.partial_comeback(history, step)?;
            for work in taking.into_iter().flat_map(|taking| work_of(history, taking)) {
                let worker = work.worker().filter(|it| !it.is_person());
                authors.extend(worker.into_iter().chain(&work.candidates).cloned());
            }
        }
        Ok(authors)
    }

    /// The name that the file had before HEAD last moved, and the file as HEAD has it.
    /// `None` unless git has renamed it, and `before` has nothing uncommitted.
    pub(super) fn earlier_name(&mut self, before: &Content) -> Result<Option<(File, Content)>> {
        let file = &self.case.file;
        let (head, recent) = (self.sources.head(file.tree), self.sources.recent_heads(file.tree)?);
        let commits: Vec<_> = recent.iter().map(|visit| visit.commit.as_str()).collect();
        // Where git can't be asked, the change is unsure.
        let renamed = self.sources.git(file.tree)?.zip(head).and_then(|(git, head)| {
            let entry = git.file(Some(&head), &file.path).ok()??;
            let committed = git.checked_out(Some(entry), &file.path).ok()?.content;
            let is_clean = !before.exists() || committed == *before;
            let path =
                is_clean.then(|| git.earlier_name(&head, &commits, &file.path).ok()?)??;
            Some((path, committed))
        });
        let Some((path, committed)) = renamed else { return Ok(None) };
        let source = File { tree: file.tree, path };
        // If it is there, it is another file by now.
        let is_gone = self.sources.store.head(&source)?.is_some()
            && !self.sources.read(&source)?.content.exists();
        Ok(is_gone.then_some((source, committed)))
    }

    /// If the file is the `committed` one with the work that git took from its `earlier` name, each
    /// piece of that work is journaled again for its author.
    pub(super) fn explain_renamed_work(
        &self,
        earlier: &FileHistory,
        committed: &Content,
        before: &Found,
    ) -> Result<Option<Explanation>> {
        let (file, found) = (&self.case.file, &self.case.found);
        for taking in takings(earlier).filter(|it| it.kind == ChangeKind::Git) {
            let work: Vec<_> = work_of(earlier, taking).collect();
            let Some(versions) =
                replay_on(self.sources, committed, &work, found.mode, &found.content)?
            else {
                continue;
            };
            let mut entries = Vec::new();
            let originals = [None].into_iter().chain(work.iter().map(Some));
            let steps = [before].into_iter().chain(&versions).zip(&versions);
            for (original, (from, to)) in originals.zip(steps) {
                let author =
                    original.map_or(Author::new(ChangeKind::Git, None), |it| Author::carrying(it));
                let entry =
                    Attribution::new(author, Transition::between(from, to), self.sources.now);
                entries.push(Attribution { carries: original.map(|it| it.id), ..entry });
            }
            entries.retain(|entry| entry.step.is_change());
            let source = File { tree: file.tree, path: earlier.path.clone() };
            let losses = self.sources.store.open_losses(&source)?.into_iter();
            return Ok(Some(Explanation {
                entries,
                settles: losses
                    .filter(|loss| loss.after == taking.before)
                    .map(|loss| loss.id)
                    .collect(),
                ..Explanation::default()
            }));
        }
        Ok(None)
    }
}
