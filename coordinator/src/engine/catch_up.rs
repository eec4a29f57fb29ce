//! Holds a request back until the journal has the writes that came before it.
//!
//! That is usually a moment. If it is longer, the request goes on with just the files that concern it.

use std::collections::BTreeSet;
use std::time::Duration;

use mflow_protocol::{Error, Request, Result, Selection, Timestamp, limits, text};

use super::jobs::then;
use super::{Client, Engine, Parked};
use crate::host::Freshness;
use crate::journal::{Batch, Clues};
use crate::store::{File, is_fatal};

const MOMENT: Duration = Duration::from_secs(2);

pub struct Waiting {
    request: Request,
    /// The last that it waits for.
    batch: Batch,
    since: Timestamp,
    pub next_look: Timestamp,
}

impl Engine {
    pub(super) fn serve_once_caught_up(&mut self, client: Client, request: Request) -> Result<()> {
        match &request {
            Request::CatchUp(root) | Request::Overlaps(root) | Request::Unseen { root, .. } => {
                _ = self.tree(root)
            }
            Request::Log(selection)
            | Request::Diff(selection)
            | Request::Select { selection, .. } => _ = self.tree(&selection.root),
            _ => {}
        }
        let batch = self.take_news(Freshness::Thorough)?;
        let waiting = Waiting { request, batch, since: self.now, next_look: self.now + MOMENT };
        self.clients.park(client, Parked::CatchUp(waiting.into()));
        self.work_off_backlog()
    }

    /// Whether the journal may be about to get changes that the backlog doesn't list.
    fn has_unlisted_work(&self) -> bool {
        self.host.is_scanning()
            || self.backlog.has_unread_news()
            || self.lanes.loose_ends > 0
            || self.plans.are_under_way()
    }

    pub(super) fn answer_caught_up(&mut self) -> Result<()> {
        if self.has_unlisted_work() {
            return Ok(());
        }
        let hidden = self.leases.trees_with_hidden_changes();
        let is_ready = |parked: &Parked| matches!(parked, Parked::CatchUp(it) if !self.backlog.has_any_up_to(it.batch, &hidden));
        for (client, parked) in self.clients.take(is_ready) {
            if let Parked::CatchUp(waiting) = parked {
                let served = self.serve_history(client, waiting.request);
                self.report_failure(client, served)?;
            }
        }
        Ok(())
    }

    pub(super) fn narrow_long_waits(&mut self) -> Result<()> {
        let now = self.now;
        let is_due = |parked: &Parked| matches!(parked, Parked::CatchUp(it) if it.next_look <= now);
        for (client, parked) in self.clients.take(is_due) {
            let Parked::CatchUp(mut waiting) = parked else { continue };
            let patience = waiting.request.wait() + limits::PATIENCE;
            if let Some(files) = self.files_that_concern(&waiting.request)? {
                let ticket = self.clients.ticket(client);
                let serve = then(move |engine, _| {
                    if !engine.clients.redeem(ticket) {
                        return Ok(());
                    }
                    let served = engine.serve_history(client, waiting.request);
                    engine.report_failure(client, served)
                });
                self.once_journaled(files, None, serve)?;
            } else if now.since(waiting.since) + MOMENT >= patience {
                self.clients.answer(client, Err(self.still_behind()))?;
            } else {
                waiting.next_look = now + MOMENT;
                self.clients.park(client, Parked::CatchUp(waiting));
            }
        }
        Ok(())
    }

    fn still_behind(&self) -> Error {
        let files = self.backlog.files_left().into_iter().flatten().map(|(file, _)| &file.path);
        let what = Some(files.collect::<BTreeSet<_>>()).filter(|files| !files.is_empty());
        let what = what.map_or_else(|| "the files".to_owned(), text::some_of);
        Error::unavailable(format!("the journal is still catching up with changes to {what}"))
            .hint("try again later, or name files with --path; a slow git filter can be the cause")
    }

    /// Those of the backlog. Absent if any of it may, or if they are many.
    fn files_that_concern(&mut self, request: &Request) -> Result<Option<Vec<File>>> {
        const MANY: usize = 8;
        match request {
            _ if self.has_unlisted_work() => Ok(None),
            Request::Show(id) => Ok((*id <= self.store.last_change()).then(Vec::new)),
            // A later page goes on from the journal as its first one found it.
            Request::Log(it) | Request::Diff(it) if it.so_far || it.before.is_some() => {
                Ok(Some(Vec::new()))
            }
            // These see to their own files.
            Request::Blame(_) | Request::Rewrite { .. } | Request::Unseen { .. } => {
                Ok(Some(Vec::new()))
            }
            Request::Log(selection)
            | Request::Diff(selection)
            | Request::Select { selection, .. } => {
                Ok(self.files_that_may_be_in(selection)?.filter(|files| files.len() <= MANY))
            }
            _ => Ok(None),
        }
    }

    fn files_that_may_be_in(&mut self, selection: &Selection) -> Result<Option<Vec<File>>> {
        let choice = match self.choice(selection.clone()) {
            Err(error) if is_fatal(&error) => return Err(error),
            // The agent's first change may be among them.
            Err(_) => return Ok(None),
            Ok(choice) => choice,
        };
        let Some(left) = self.backlog.files_left() else { return Ok(None) };
        let may_be_theirs = |clues: Option<&Clues>| {
            let Some(clues) = clues.filter(|it| it.are_reported()) else { return true };
            let mut suspects = clues.suspects.ever.iter().map(|key| key.agent.session());
            suspects.any(|suspect| choice.agents.iter().any(|it| it.session() == suspect))
        };
        let is_of_everyone = selection.agent.is_none() && selection.changes.is_empty();
        let mut files = BTreeSet::new();
        for (file, clues) in left.filter(|(file, _)| file.tree == choice.tree) {
            let paths = &selection.paths;
            let is_named = paths.is_empty() || paths.iter().any(|it| file.path.is_within(it));
            if is_named
                && (is_of_everyone
                    || may_be_theirs(clues)
                    || self.store.latest_change(file)?.is_some())
            {
                files.insert(file.clone());
            }
        }
        // One that is gone may have been moved to any of the others.
        let (root, disk) = (self.trees.root(choice.tree), self.host.files());
        let is_any_gone = files.iter().any(|file| disk.changed_at(root, &file.path).is_none());
        Ok((!is_any_gone).then(|| files.into_iter().collect()))
    }
}
