//! Questions to the journal.

use std::collections::{BTreeMap, BTreeSet};

use mflow_client::history::{has_move, is_executable, join_renamed};
use mflow_platform::git::Reader;
use mflow_protocol::{
    BlameLine, Caller, Change, ChangeId, ChangeKind, Code, Error, FileDiff, Move, Place, Reply,
    RepoPath, Request, Result, Root, Selected, Selection, limits, text,
};
use mflow_text::{file_diff, lines};

use super::{Client, Engine, Freshness, Parked, wording};
use crate::store::{File, Filter, Located};

impl Engine {
    /// Serves a request that must not miss a write that has just happened.
    pub(super) fn serve_history(
        &mut self,
        client: Client,
        request: Request,
        freshness: Freshness,
    ) -> Result<()> {
        match &request {
            Request::CatchUp(root) | Request::Overlaps(root) | Request::Unseen { root, .. } => {
                _ = self.tree(root)
            }
            Request::Log(selection)
            | Request::Diff(selection)
            | Request::Select { selection, .. } => drop(self.tree(&selection.root)),
            _ => {}
        }
        if self.catch_up(freshness)? || self.is_scanning() {
            self.park(client, Parked::CatchUp(request.into()));
            return Ok(());
        }
        let answer = match request {
            Request::Log(selection) => self.select(&selection, limits::PAGE).map(Reply::Changes),
            Request::Diff(selection) => self.diffs(&selection).map(Reply::Diffs),
            Request::Overlaps(root) => self.overlaps(&root).map(Reply::Overlaps),
            Request::Sync(command) => self.steer_sync(command).map(|()| Reply::Done),
            Request::Show(id) => self.show(id).map(Reply::Text),
            Request::Blame(place) => self.blame(&place).map(Reply::Blame),
            Request::Unseen { caller, root } => {
                self.unseen(client, &caller, &root).map(Reply::Text)
            }
            Request::Select { mut selection, with_earlier, caller } => {
                // An agent at work means its own changes, unless it names others.
                if let Some(caller) =
                    caller.filter(|it| selection.changes.is_empty() && self.agents.contains_key(it))
                {
                    selection.agent.get_or_insert_with(|| caller.as_str().to_owned());
                }
                self.selected(&selection, with_earlier).map(Reply::Selected)
            }
            Request::Assign { caller, changes, agent } => {
                self.assign(client, &caller, &changes, agent.as_deref()).map(Reply::Changes)
            }
            Request::Rewrite { id, caller, inside, rewrite } => {
                let answer = self.rewrite(client, id, &caller, inside, rewrite);
                return self.answer(client, answer);
            }
            _ => Ok(Reply::Done),
        };
        self.answer(client, answer.map(Some))
    }

    /// The conditions of `selection`. For a commit or an undo, it `acts` on more than the agent's
    /// known changes: also on those that it may have made, and not on what its git moved about.
    fn filter(&mut self, selection: &Selection, acts: bool) -> Result<Filter> {
        limits::PATHS_PER_SELECTION.check(selection.paths.len())?;
        let mut filter = Filter {
            tree: self.tree(&selection.root),
            within: if selection.paths.iter().any(|path| path.is_root()) {
                Vec::new()
            } else {
                selection.paths.clone()
            },
            agents: selection
                .agent
                .as_deref()
                .map_or(Ok(Vec::new()), |name| self.authors_named(name))?,
            ids: selection.changes.clone(),
            kept: (selection.kept || selection.changes.is_empty()).then_some(selection.kept),
            or_concerning: acts,
            without_git: acts && selection.last.is_some() && selection.agent.is_some(),
            ..Filter::default()
        };
        if selection.turn {
            let latest = self
                .store
                .changes(&Filter { by_an_agent: true, limit: Some(1), ..filter.clone() })?
                .pop();
            let latest = self.store.change(latest.map_or(ChangeId(0), |change| change.id))?;
            let Some(Located { change, turn, .. }) = latest else {
                return Ok(Filter { before: Some(ChangeId(0)), ..filter });
            };
            if let (Some(agent), []) =
                (change.agent.or(change.candidates.first().cloned()), &filter.agents[..])
            {
                filter.agents = self.family(agent.session())?;
            }
            (filter.turn, filter.after) = (Some(turn), turn);
        }
        if let Some(calls) = selection.last {
            filter.after = filter.after.max(self.position_before_last(calls, &filter)?);
        }
        Ok(Filter { before: selection.before, ..filter })
    }

    /// The files of one call count as one, so that `--last 1` never takes half of a patch.
    fn position_before_last(&self, mut calls: usize, filter: &Filter) -> Result<ChangeId> {
        let mut filter =
            Filter { limit: Some(calls.saturating_add(16).min(limits::PAGE)), ..filter.clone() };
        let mut previous: Option<Change> = None;
        loop {
            let page = self.store.changes(&filter)?;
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

    /// Newest first.
    fn select(&mut self, selection: &Selection, limit: usize) -> Result<Vec<Change>> {
        let filter = self.filter(selection, false)?;
        self.store.changes(&Filter { limit: Some(limit), ..filter })
    }

    /// All that a client needs to work out a commit or an undo.
    fn selected(&mut self, selection: &Selection, with_earlier: bool) -> Result<Selected> {
        let filter = self.filter(selection, true)?;
        let mut changes = self.store.changes(&filter)?;
        changes.extend(self.under_other_names(&filter)?);
        // Naming an unsure change takes it, whoever its candidates are.
        for id in &selection.changes {
            let Located { change, file, .. } = self.located(*id)?;
            if file.tree != filter.tree {
                return Err(Error::usage(format!(
                    "change {id} is in {}",
                    self.trees.root(file.tree)
                ))
                .hint("choose that worktree with -C"));
            }
            let is_within = filter.within.is_empty()
                || filter.within.iter().any(|it| change.path.is_within(it));
            changes.extend((change.is_unsure() && is_within).then_some(change));
        }
        changes.retain(|change| change.kind.is_applied());
        if !changes.is_empty() {
            self.check_known(selection, &filter)?;
        }
        let oldest = changes.iter().map(|change| change.id).min().filter(|_| !with_earlier);
        let since = oldest.map_or(ChangeId(0), |oldest| ChangeId(oldest.0 - 1));
        let mut paths: BTreeSet<_> = changes.iter().map(|change| change.path.clone()).collect();
        let (mut files, mut moves, mut paired) = (BTreeMap::new(), Vec::new(), BTreeSet::new());
        while let Some(path) = paths.pop_first() {
            let file = File { tree: filter.tree, path };
            let history = self.store.history(&file, since, limits::TRACED_CHANGES)?;
            for change in &history.changes {
                let moved = if paired.contains(&change.id) {
                    None
                } else {
                    self.store.move_of(file.tree, change)?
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
            *history = self.store.history(
                &File { tree: filter.tree, path: history.path.clone() },
                ChangeId(0),
                1,
            )?;
        }
        let head = self.host.head(&selection.root);
        join_renamed(&mut files, &mut moves, |moved @ Move { from, to }| {
            let is_committed = |git: &mut Reader| has_move(git, head.as_deref(), moved) == Ok(true);
            // A move that is picked by its number or its position stays one, so that it can be undone.
            let is_picked = |half: &Change| {
                selection.changes.contains(&half.id)
                    || (!with_earlier && half.kind != ChangeKind::Git && changes.contains(half))
            };
            !is_picked(from)
                && !is_picked(to)
                && ([from.kind, to.kind] == [ChangeKind::Git; 2]
                    || self.host.git(&selection.root).is_some_and(is_committed))
        });
        let changes = changes.into_iter().map(|change| change.id).collect();
        Ok(Selected { agents: filter.agents, changes, files: files.into_values().collect(), moves })
    }

    /// What else `filter` means by its paths: the changes under their earlier names, and the other
    /// half of each move, since one half alone would lose or double a file.
    fn under_other_names(&self, filter: &Filter) -> Result<Vec<Change>> {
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
        let mut halves =
            self.store.changes(&Filter { within: filter.within.clone(), ..ends.clone() })?;
        let (mut found, mut followed) = (Vec::new(), BTreeSet::new());
        while let Some(half) = halves.pop() {
            let Some(Move { from, to }) = self.store.move_of(filter.tree, &half)? else { continue };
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
                let earlier =
                    self.store.changes(&Filter { file: file.clone(), before, ..ends.clone() })?;
                halves.extend(earlier.into_iter().find(|it| it.before.is_none()));
            }
            let before = before.into_iter().chain(filter.before).min();
            let within = Vec::new();
            found.extend(self.store.changes(&Filter {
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
    fn check_known(&mut self, selection: &Selection, filter: &Filter) -> Result<()> {
        for path in &filter.within {
            let ever = Filter {
                tree: filter.tree,
                within: vec![path.clone()],
                limit: Some(1),
                ..Filter::default()
            };
            if self.host.changed_at(&selection.root, path).is_none()
                && self.store.changes(&ever)?.is_empty()
            {
                return Err(Error::usage(format!("there is no {path}, on disk or in the journal"))
                    .hint("nothing was done; correct that path, or leave it out"));
            }
        }
        Ok(())
    }

    fn diffs(&mut self, selection: &Selection) -> Result<Vec<FileDiff>> {
        const CHANGES_PER_PAGE: usize = 128;
        let (mut diffs, mut bytes) = (Vec::new(), 0);
        for change in self.select(selection, CHANGES_PER_PAGE)? {
            let (before, after) =
                (self.store.content(change.before)?, self.store.content(change.after)?);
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

    pub(super) fn located(&self, id: ChangeId) -> Result<Located> {
        let missing = || {
            Error::usage(format!("the journal has no change {id}"))
                .hint("`mflow log` and `mflow log --kept` list them")
        };
        self.store.change(id)?.ok_or_else(missing)
    }

    fn show(&self, id: ChangeId) -> Result<String> {
        let Change { path, after, .. } = self.located(id)?.change;
        let content = self.store.content(after)?;
        let why = if content.exists() { "is known by its hash alone" } else { "deleted the file" };
        let missing = || {
            Error::new(Code::Incomplete, format!("change {id} to {path} {why}"))
                .hint(format!("`mflow diff {id}` shows what is known"))
        };
        content.bytes().filter(|_| content.exists()).map(text::encode).ok_or_else(missing)
    }

    fn blame(&mut self, place: &Place) -> Result<Vec<BlameLine>> {
        let file = self.file(place);
        let current = self.observe(&file)?.content;
        let Some(bytes) = current.text().filter(|_| current.exists()) else {
            let why = if current.exists() { "is not a text file" } else { "doesn't exist" };
            return Err(Error::usage(format!("{} {why}", file.path))
                .hint("`mflow log --path` lists the changes to any path"));
        };
        let authors = self.line_authors(&file, ChangeId(0), limits::TRACED_CHANGES)?;
        let describe = |(index, line): (usize, &[u8])| {
            let owner = authors.get(index).and_then(Option::as_ref);
            BlameLine {
                line: index + 1,
                text: text::encode(line).trim_end_matches(['\r', '\n']).to_owned(),
                change: owner.map(|change| change.id),
                agent: owner.and_then(|change| change.worker().cloned()),
                candidates: owner.map(|change| change.candidates.clone()).unwrap_or_default(),
            }
        };
        Ok(lines(bytes).into_iter().enumerate().map(describe).collect())
    }

    fn unseen(&mut self, client: Client, caller: &Caller, root: &Root) -> Result<String> {
        let (agent, tree) = (self.identify(client, caller)?, self.tree(root));
        let mut reports = Vec::new();
        for path in self.store.viewed_files(&agent, tree)? {
            let file = File { tree, path };
            let current = self.observe(&file)?.content;
            let view = self.view(&agent, &file)?;
            if let Some(base) = view.base.filter(|base| *base != (&current).into()) {
                let changes = self.others_changes(&agent, &file, view.complete_to)?;
                reports.push(wording::unseen(
                    &file.path,
                    &changes,
                    &self.store.content(base.version)?,
                    &current,
                ));
            }
        }
        Ok(reports.join("\n"))
    }
}
