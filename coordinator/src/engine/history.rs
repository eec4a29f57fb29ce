//! Questions to the journal.

use mflow_protocol::{
    AgentId, BlameLine, Caller, Change, ChangeId, Code, Error, FileDiff, Place, Reply, Request,
    Result, Root, Selection, limits, text,
};

use super::{Client, Engine, Freshness, Parked, wording};
use crate::store::{File, Filter, Located};
use crate::text::{Content, lines};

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
            | Request::Shares { selection, .. } => drop(self.tree(&selection.root)),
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
            Request::Shares { selection, head, together } => {
                self.shares(&selection, head.as_deref(), together).map(Reply::Shares)
            }
            Request::Rewrite { id, caller, inside, rewrite } => {
                let answer = self.rewrite(client, id, &caller, inside, rewrite);
                return self.answer(client, answer);
            }
            _ => Ok(Reply::Done),
        };
        self.answer(client, answer.map(Some))
    }

    /// The conditions of `selection`, but for `last`.
    pub(super) fn filter(&mut self, selection: &Selection) -> Result<Filter> {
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
            ..Filter::default()
        };
        if selection.turn {
            let latest = self
                .store
                .changes(&Filter { by_an_agent: true, limit: Some(1), ..filter.clone() })?
                .pop();
            let Some(Located { change: Change { agent: Some(agent), .. }, turn, .. }) =
                self.store.change(latest.map_or(ChangeId(0), |change| change.id))?
            else {
                return Ok(Filter { before: Some(ChangeId(0)), ..filter });
            };
            if filter.agents.is_empty() {
                filter.agents = self.family(session_of(&agent))?;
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
                    other.call.is_some()
                        && (&other.call, &other.agent) == (&change.call, &change.agent)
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
        let filter = self.filter(selection)?;
        self.store.changes(&Filter { limit: Some(limit), ..filter })
    }

    fn diffs(&mut self, selection: &Selection) -> Result<Vec<FileDiff>> {
        const CHANGES_PER_PAGE: usize = 128;
        let (mut diffs, mut bytes) = (Vec::new(), 0);
        for change in self.select(selection, CHANGES_PER_PAGE)? {
            let diff = wording::file_diff(
                &change.path,
                &self.store.content(change.before)?,
                &self.store.content(change.after)?,
            );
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
        // No version of the file is this one, so every line is traced as far back as it goes.
        let difference = self.attribute(
            &file,
            &Content::new(b"\x01".to_vec()),
            &current,
            limits::TRACED_CHANGES,
        )?;
        let describe = |(index, line): (usize, &[u8])| {
            let owner = difference.added.get(&index).and_then(Option::as_deref);
            BlameLine {
                line: index + 1,
                text: text::encode(line).trim_end_matches(['\r', '\n']).to_owned(),
                change: owner.map(|change| change.id),
                agent: owner.and_then(|change| change.agent.clone()),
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

fn session_of(agent: &AgentId) -> AgentId {
    agent
        .as_str()
        .split_once('/')
        .and_then(|(session, _)| session.parse().ok())
        .unwrap_or_else(|| agent.clone())
}
