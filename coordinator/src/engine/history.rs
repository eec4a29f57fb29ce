//! Serves the requests that read or rewrite the journal.

use mflow_protocol::{Change, Reply, Request, Result, Selection, Wanted, limits, text};

use super::clients::Ticket;
use super::jobs::then;
use super::{Client, Engine};

use crate::journal::questions::{self, Choice};
use crate::sources::Sources;
use crate::store::File;

impl Engine {
    pub(super) fn serve_history(&mut self, client: Client, request: Request) -> Result<()> {
        let ticket = self.clients.ticket(client);
        match request {
            Request::Log(selection) => {
                let choice = self.choice(selection)?;
                self.answer_from(ticket, move |it| {
                    choice.changes(it.store, limits::PAGE).map(Reply::Changes)
                })
            }
            Request::Diff(selection) => {
                let choice = self.choice(selection)?;
                self.answer_from(ticket, move |it| choice.diffs(it.store).map(Reply::Diffs))
            }
            Request::Select { mut selection, with_earlier, caller } => {
                // An agent at work means its own changes, unless it names others.
                if let Some(caller) =
                    caller.filter(|it| selection.changes.is_empty() && self.agents.is_live(it))
                {
                    selection.agent.get_or_insert_with(|| caller.as_str().to_owned());
                }
                let choice = self.choice(selection)?;
                let unfinished = self.unfinished_changes(choice.tree)?;
                self.answer_from(ticket, move |it| {
                    let mut selected = choice.selected(it, with_earlier)?;
                    let is_selected = |change: &&Change| selected.changes.contains(&change.id);
                    selected.unfinished = unfinished.iter().filter(is_selected).cloned().collect();
                    Ok(Reply::Selected(selected))
                })
            }
            Request::Show(id) => {
                self.answer_from(ticket, move |it| questions::show(it.store, id).map(Reply::Text))
            }
            Request::Blame(place) => {
                let file = self.file(&place);
                self.once_journaled(
                    vec![file.clone()],
                    None,
                    then(move |engine, found: super::lanes::Findings| {
                        engine.answer_from(ticket, move |it| {
                            questions::blame(it, &file, &found[&file]).map(Reply::Blame)
                        })
                    }),
                )
            }
            Request::Unseen { caller, root } => {
                let (agent, tree) = (self.identify(client, &caller)?, self.tree(&root));
                let paths = self.store.viewed_files(&agent, tree)?;
                let files: Vec<_> = paths.into_iter().map(|path| File { tree, path }).collect();
                self.once_journaled(
                    files.clone(),
                    None,
                    then(move |engine, _| {
                        engine.answer_from(ticket, move |it| {
                            questions::unseen(it, &agent, &files).map(Reply::Text)
                        })
                    }),
                )
            }
            Request::Overlaps(root) => self.serve_overlaps(ticket, &root),
            Request::Sync(command) => {
                self.steer_sync(command)?;
                self.clients.answer_ticket(ticket, Ok(Reply::Done))
            }
            Request::Assign { caller, changes, agent } => {
                let changes = self.assign(client, &caller, &changes, agent.as_deref())?;
                self.clients.answer_ticket(ticket, Ok(Reply::Changes(changes)))
            }
            Request::Rewrite { id, caller, inside, rewrite } => {
                self.clients.redeem(ticket);
                self.rewrite(client, id, &caller, inside, rewrite)
            }
            _ => self.clients.answer_ticket(ticket, Ok(Reply::Done)),
        }
    }

    /// The last change to each file that its command has yet to close.
    fn unfinished_changes(&mut self, tree: u32) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for path in self.host.files_being_written(self.trees.root(tree)) {
            changes.extend(self.store.latest_change(&File { tree, path })?);
        }
        changes.retain(|change| {
            let mut authors = change.agent.iter().chain(&change.candidates);
            authors.any(|agent| self.calls.has_command_running(agent))
        });
        Ok(changes)
    }

    pub(super) fn serve_contents(&mut self, client: Client, wanted: Vec<Wanted>) -> Result<()> {
        let ticket = self.clients.ticket(client);
        self.answer_from(ticket, move |it| {
            let (mut texts, mut bytes) = (Vec::new(), 0);
            for Wanted(version) in wanted.iter().take(limits::PAGE) {
                let text = it.content(*version)?.bytes().map(text::encode);
                bytes += text.as_ref().map_or(0, String::len);
                texts.push(text);
                if bytes > 2 * limits::QUICK_BYTES {
                    break;
                }
            }
            Ok(Reply::Contents(texts))
        })
    }

    pub(super) fn answer_from(
        &mut self,
        ticket: Ticket,
        work: impl Fn(&mut Sources<'_>) -> Result<Reply> + Send + 'static,
    ) -> Result<()> {
        self.consult(work, move |engine, answer| engine.clients.answer_ticket(ticket, answer))
    }

    pub(super) fn choice(&mut self, selection: Selection) -> Result<Choice> {
        limits::PATHS_PER_SELECTION.check(selection.paths.len())?;
        let named =
            selection.agent.as_deref().map(|name| self.agents.authors_named(&self.store, name));
        let agents = named.transpose()?.unwrap_or_default();
        Ok(Choice { tree: self.tree(&selection.root), agents, selection })
    }
}
