//! The changes that a command's `--agent`, `--path`, `--last` and the like select.

use std::collections::{BTreeMap, BTreeSet};

use mflow_client::history::{has_move, is_executable, join_renamed};
use mflow_platform::git::Reader;
use mflow_protocol::{
    AgentId, Change, ChangeId, ChangeKind, Error, FileDiff, Move, RepoPath, Result, Selected,
    Selection, limits,
};
use mflow_text::{file_diff, merge};

use crate::sources::Sources;
use crate::store::{File, Filter, Located, Store};

/// A selection, with its worktree and agents looked up.
pub struct Choice {
    pub selection: Selection,
    pub tree: u32,
    pub agents: Vec<AgentId>,
}

impl Choice {
    /// The conditions of `selection`. For a commit or an undo, it `acts` on more than the agent's
    /// known changes: also on those that it may have made, and not on what its git moved about.
    fn filter(&self, store: &Store, acts: bool) -> Result<Filter> {
        let selection = &self.selection;
        let mut filter = Filter {
            tree: self.tree,
            within: if selection.paths.iter().any(|path| path.is_root()) {
                Vec::new()
            } else {
                selection.paths.clone()
            },
            agents: self.agents.clone(),
            ids: selection.changes.clone(),
            kept: (selection.kept || selection.changes.is_empty()).then_some(selection.kept),
            or_concerning: acts || selection.kept,
            without_git: acts && selection.last.is_some() && selection.agent.is_some(),
            ..Filter::default()
        };
        // A copy is newer than the work that it stands for. Under a path, it may be all there is.
        let without_copies = filter.within.is_empty();
        filter.without_copies = without_copies && acts && selection.last.is_some();
        if selection.turn {
            let by_agents = Filter { by_an_agent: true, without_copies, ..filter.clone() };
            let latest = store.changes(&Filter { limit: Some(1), ..by_agents })?.pop();
            let latest = store.change(latest.map_or(ChangeId(0), |change| change.id))?;
            let Some(Located { change, turn, .. }) = latest else {
                return Ok(Filter { before: Some(ChangeId(0)), ..filter });
            };
            if let (Some(agent), []) =
                (change.agent.or(change.candidates.first().cloned()), &filter.agents[..])
            {
                filter.agents = store.family(agent.session())?;
            }
            (filter.turn, filter.after) = (Some(turn), turn);
        }
        if let Some(calls) = selection.last {
            filter.after = filter.after.max(position_before_last(store, calls, &filter)?);
        }
        Ok(Filter { before: selection.before, ..filter })
    }

    /// Newest first.
    pub fn changes(&self, store: &Store, limit: usize) -> Result<Vec<Change>> {
        let filter = self.filter(store, false)?;
        store.changes(&Filter { limit: Some(limit), ..filter })
    }

    /// All that a client needs to work out a commit or an undo.
    pub fn selected(&self, sources: &mut Sources<'_>, with_earlier: bool) -> Result<Selected> {
        let (store, selection) = (sources.store, &self.selection);
        let filter = self.filter(store, true)?;
        let mut changes = store.changes(&filter)?;
        changes.extend(under_other_names(store, &filter)?);
        // Naming an unsure change takes it, whoever its candidates are.
        for id in &selection.changes {
            let Located { change, file, .. } = store.located(*id)?;
            if file.tree != filter.tree {
                return Err(Error::usage(format!(
                    "change {id} is in {}",
                    sources.roots.of(file.tree)
                ))
                .hint("choose that worktree with -C"));
            }
            let is_within = filter.within.is_empty()
                || filter.within.iter().any(|it| change.path.is_within(it));
            changes.extend((change.is_unsure() && is_within).then_some(change));
        }
        changes.retain(|change| change.kind.is_applied());
        if selection.is_by_position() {
            let undone = changes.iter().filter(|it| it.settled).map(|it| store.copies_of(it.id));
            changes.extend(undone.collect::<Result<Vec<_>>>()?.concat());
        }
        if !selection.is_by_position() && !filter.agents.is_empty() {
            drop_rejected(store, &filter, &mut changes)?;
        }
        if !changes.is_empty() {
            check_known(sources, &filter)?;
        }
        let oldest = changes.iter().map(|change| change.id).min().filter(|_| !with_earlier);
        let since = oldest.map_or(ChangeId(0), |oldest| ChangeId(oldest.0 - 1));
        let mut paths: BTreeSet<_> = changes.iter().map(|change| change.path.clone()).collect();
        let (mut files, mut moves, mut paired) = (BTreeMap::new(), Vec::new(), BTreeSet::new());
        while let Some(path) = paths.pop_first() {
            let file = File { tree: filter.tree, path };
            let history = store.history(&file, since, limits::TRACED_CHANGES)?;
            for change in &history.changes {
                let moved = if paired.contains(&change.id) {
                    None
                } else {
                    store.move_of(file.tree, change)?
                };
                if let Some(moved) =
                    moved.filter(|it| !paired.contains(&it.from.id) && !paired.contains(&it.to.id))
                {
                    paired.extend([moved.from.id, moved.to.id]);
                    let names = [&moved.from.path, &moved.to.path].into_iter();
                    paths.extend(
                        names.filter(|it| **it != file.path && !files.contains_key(*it)).cloned(),
                    );
                    moves.push(moved);
                }
            }
            files.insert(file.path, history);
        }
        // An undo starts from each file's last version, however old that is.
        for history in files.values_mut().filter(|history| history.changes.is_empty()) {
            *history = store.history(
                &File { tree: filter.tree, path: history.path.clone() },
                ChangeId(0),
                1,
            )?;
        }
        let head = sources.head(self.tree);
        let mut git = if moves.is_empty() { None } else { sources.git(self.tree)? };
        join_renamed(&mut files, &mut moves, |moved @ Move { from, to }, last_name| {
            let is_committed =
                |git: &mut Reader| has_move(git, head.as_deref(), moved, last_name) == Ok(true);
            // A move that is picked by its number or its position stays one, so that it can be undone.
            let is_picked = |half: &Change| {
                selection.changes.contains(&half.id)
                    || (!with_earlier && half.kind != ChangeKind::Git && changes.contains(half))
            };
            !is_picked(from)
                && !is_picked(to)
                && ([from.kind, to.kind] == [ChangeKind::Git; 2]
                    || git.as_deref_mut().is_some_and(is_committed))
        });
        sources.check_git_finished()?;
        Ok(Selected {
            agents: filter.agents,
            changes: changes.into_iter().map(|change| change.id).collect(),
            files: files.into_values().collect(),
            moves,
            unfinished: Vec::new(),
        })
    }

    pub fn diffs(&self, store: &Store) -> Result<Vec<FileDiff>> {
        const CHANGES_PER_PAGE: usize = 128;
        let (mut diffs, mut bytes) = (Vec::new(), 0);
        for change in self.changes(store, CHANGES_PER_PAGE)? {
            let (before, after) = (store.content(change.before)?, store.content(change.after)?);
            let [was, is] = [change.mode_before, change.mode_after].map(is_executable);
            let diff = file_diff(&change.path, (&before, was), (&after, is));
            bytes += diff.len();
            diffs.push(FileDiff { change, diff });
            if bytes > limits::KEPT_FILE_BYTES {
                break;
            }
        }
        Ok(diffs)
    }
}

/// Leaves out the changes that a save took out whole, if someone has since said that this was meant.
fn drop_rejected(store: &Store, filter: &Filter, changes: &mut Vec<Change>) -> Result<()> {
    let theirs = Filter {
        tree: filter.tree,
        agents: filter.agents.clone(),
        or_concerning: true,
        kept: Some(true),
        ..Filter::default()
    };
    let mut rejected = BTreeSet::new();
    for loss in store.changes(&theirs)? {
        if !store.is_dismissed(loss.id)? {
            continue;
        }
        let head = store.head(&File { tree: filter.tree, path: loss.path.clone() })?;
        let now = store.content(head.and_then(|head| head.version))?;
        let (without, with) = (store.content(loss.before)?, store.content(loss.after)?);
        for change in changes.iter().filter(|it| it.path == loss.path && it.id < loss.id) {
            let (old, new) = (store.content(change.before)?, store.content(change.after)?);
            let lacks_it = |file| merge(&new, file, &old).equals(file);
            if merge(&old, &with, &new).equals(&with) && lacks_it(&without) && lacks_it(&now) {
                rejected.insert(change.id);
            }
        }
    }
    changes.retain(|change| !rejected.contains(&change.id));
    Ok(())
}

/// The files of one call count as one, so that `--last 1` never takes half of a patch.
fn position_before_last(store: &Store, mut calls: usize, filter: &Filter) -> Result<ChangeId> {
    let mut filter =
        Filter { limit: Some(calls.saturating_add(16).min(limits::PAGE)), ..filter.clone() };
    let mut previous: Option<Change> = None;
    loop {
        let page = store.changes(&filter)?;
        let Some(oldest) = page.last() else { return Ok(ChangeId(0)) };
        filter.before = Some(oldest.id);
        for change in page {
            let is_same_call = previous.is_some_and(|other| {
                let share_agent =
                    other.agent == change.agent || other.is_unsure() || change.is_unsure();
                other.call.is_some() && other.call == change.call && share_agent
            });
            if !is_same_call {
                if calls == 0 {
                    return Ok(change.id);
                }
                calls -= 1;
            }
            previous = Some(change);
        }
    }
}

/// What else `filter` means by its paths: the changes under their earlier names, and the other
/// half of each move, since one half alone would lose or double a file.
fn under_other_names(store: &Store, filter: &Filter) -> Result<Vec<Change>> {
    if filter.within.is_empty() {
        return Ok(Vec::new());
    }
    let ends = Filter {
        tree: filter.tree,
        kept: Some(false),
        ends_only: true,
        limit: Some(limits::PAGE),
        ..Filter::default()
    };
    let is_named = |path: &RepoPath| filter.within.iter().any(|it| path.is_within(it));
    let mut halves = store.changes(&Filter { within: filter.within.clone(), ..ends.clone() })?;
    let (mut found, mut followed) = (Vec::new(), BTreeSet::new());
    while let Some(half) = halves.pop() {
        let Some(Move { from, to }) = store.move_of(filter.tree, &half)? else { continue };
        let (other, after) = if half.id == to.id {
            (from, ChangeId(0))
        } else {
            (to.clone(), ChangeId(to.id.0 - 1))
        };
        if is_named(&other.path) || !followed.insert(other.id) {
            continue;
        }
        let (file, before) = (Some(other.path), Some(ChangeId(other.id.0 + 1)));
        if half.before.is_none() {
            let earlier = store.changes(&Filter { file: file.clone(), before, ..ends.clone() })?;
            halves.extend(earlier.into_iter().find(|it| it.before.is_none()));
        }
        let before = before.into_iter().chain(filter.before).min();
        let within = Vec::new();
        found.extend(store.changes(&Filter {
            file,
            within,
            after: after.max(filter.after),
            before,
            ..filter.clone()
        })?);
    }
    Ok(found)
}

/// With a misspelt path among others, a commit would silently take only a part.
fn check_known(sources: &mut Sources<'_>, filter: &Filter) -> Result<()> {
    let store = sources.store;
    let (files, root) = sources.files(filter.tree);
    for path in &filter.within {
        let ever = Filter {
            tree: filter.tree,
            within: vec![path.clone()],
            limit: Some(1),
            ..Filter::default()
        };
        if files.changed_at(root, path).is_none() && store.changes(&ever)?.is_empty() {
            return Err(Error::usage(format!("there is no {path}, on disk or in the journal"))
                .hint("nothing was done; correct that path, or leave it out"));
        }
    }
    Ok(())
}
