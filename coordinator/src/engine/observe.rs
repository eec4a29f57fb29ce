//! Brings the journal up to date with the files.
//!
//! Whoever looks at a file first journals whatever has happened to it. The watcher only says where
//! to look, so a lost event can delay a record but never fool the guard.

use std::collections::BTreeMap;
use std::time::Duration;

use mflow_protocol::{Change, ChangeKind, EventData, EventKind, RepoPath, Result, Timestamp};

use super::attribution::Suspect;
use super::calls::CallKey;
use super::{Engine, Found, Freshness, News, Scan};
use crate::store::{Author, File, Head, NewChange};
use crate::text::Content;

/// Files to look at.
#[derive(Default)]
pub struct Backlog {
    /// With whoever could have written them at the time.
    reported: BTreeMap<File, Suspect>,
    /// They may have changed unnoticed.
    scanned: BTreeMap<File, Scan>,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.reported.is_empty() && self.scanned.is_empty()
    }
}

impl Engine {
    pub(super) fn take_news(&mut self, freshness: Freshness) -> Result<()> {
        for news in self.host.news(freshness) {
            let (root, paths) = match news {
                News::Changed(root, path) => (root, vec![path]),
                News::Gone(root, path) => {
                    let folder = File { tree: self.tree(&root), path };
                    (root, self.store.files_below(&folder)?)
                }
                News::Unwatched(root) => {
                    self.watch_anew(&root);
                    continue;
                }
                News::Scanned(root, scan, listed) => {
                    let top = File { tree: self.tree(&root), path: RepoPath::default() };
                    for path in self.store.files_below(&top)?.into_iter().chain(listed) {
                        self.backlog.scanned.entry(File { tree: top.tree, path }).or_insert(scan);
                    }
                    continue;
                }
            };
            let tree = self.tree(&root);
            for file in paths.into_iter().map(|path| File { tree, path }) {
                let suspect = self.suspect(&file, None);
                let earlier = self.backlog.reported.remove(&file);
                self.backlog
                    .reported
                    .insert(file, earlier.map_or(suspect.clone(), |earlier| earlier.or(suspect)));
            }
        }
        Ok(())
    }

    /// Journals what has just changed, unless that is a lot. Says whether any is left.
    pub(super) fn catch_up(&mut self, freshness: Freshness) -> Result<bool> {
        const AT_ONCE: usize = 256;
        self.take_news(freshness)?;
        self.observe_reported(AT_ONCE)
    }

    fn observe_reported(&mut self, most: usize) -> Result<bool> {
        if self.backlog.reported.is_empty() {
            return Ok(false);
        }
        let parked = self.parked_trees();
        let ready = self.backlog.reported.keys().filter(|file| !parked.contains(&file.tree));
        let files: Vec<_> = ready.take(most + 1).cloned().collect();
        for file in files.iter().take(most) {
            // Git has the untouched files of a worktree that was removed, and they may be many.
            if self.store.head(file)?.is_none()
                && !self.host.is_worktree(self.trees.root(file.tree))
            {
                self.backlog.reported.remove(file);
            } else {
                self.observe(file)?;
            }
        }
        Ok(files.len() > most)
    }

    pub(super) fn is_scanning(&self) -> bool {
        self.host.is_scanning() || !self.backlog.scanned.is_empty()
    }

    /// One short slice, so that hooks are answered in between. Says whether any is left.
    pub(super) fn work_off_backlog(&mut self) -> Result<bool> {
        const SLICE: usize = 16;
        /// File times come from a coarser clock than ours.
        const CLOCK_SLACK: Duration = Duration::from_secs(2);
        if self.observe_reported(SLICE)? {
            return Ok(true);
        }
        for file in self.backlog.scanned.keys().take(SLICE).cloned().collect::<Vec<_>>() {
            let changed_at = self.host.changed_at(self.trees.root(file.tree), &file.path);
            match (self.store.head(&file)?, changed_at) {
                (Some(head), Some(changed_at)) if changed_at + CLOCK_SLACK < head.seen => {}
                _ => drop(self.observe(&file)?),
            }
            self.backlog.scanned.remove(&file);
        }
        Ok(!self.backlog.scanned.is_empty())
    }

    pub(super) fn observe(&mut self, file: &File) -> Result<Found> {
        self.observe_for(file, None)
    }

    /// Reads `file`, and journals how it came to be so. `closing` is a call that has just run.
    pub(super) fn observe_for(&mut self, file: &File, closing: Option<&CallKey>) -> Result<Found> {
        let mut found = self.read(file);
        let head = self.store.head(file)?;
        if head.is_none_or(|head| head.version != found.content.version())
            && found.problem.is_none()
        {
            let earlier = match head {
                Some(head) => Found { mode: head.mode, ..self.store.content(head.version)?.into() },
                None => self.first_sight(file, &found)?,
            };
            // A file that came and went, like an editor's swap file, leaves no trace.
            let is_phantom = head.is_none()
                && !found.content.exists()
                && earlier.content.bytes().is_none_or(|_| !earlier.content.exists());
            if !is_phantom {
                let mode = if found.content.exists() { found.mode } else { earlier.mode };
                self.store.keep(&earlier.content, self.now)?;
                self.store.set_head(
                    file,
                    Head { version: earlier.content.version(), mode, seen: self.now },
                )?;
                found.content = self.explain(file, earlier.content, &found, closing)?;
            }
        }
        // A change of mode is not journaled, but an undone deletion must bring it back.
        if let Some(head) = head.filter(|head| {
            found.mode.is_some()
                && head.mode != found.mode
                && head.version == found.content.version()
        }) {
            self.store.set_head(file, Head { mode: found.mode, ..head })?;
        }
        if self.backlog.reported.remove(file).is_some()
            && head.is_none_or(|head| head.mode != found.mode)
        {
            self.note_for_sync(file);
        }
        Ok(found)
    }

    /// What a file that the journal has never seen held before any change that matters.
    fn first_sight(&mut self, file: &File, found: &Found) -> Result<Found> {
        let earliest =
            self.agents.values().map(|state| state.began).fold(self.started, Timestamp::min);
        let is_recent = found.changed_at.is_some_and(|changed_at| changed_at > earliest);
        let scan = self.backlog.scanned.get(file).copied();
        let is_gone = !found.content.exists()
            && (scan == Some(Scan::Again) || self.report_on(file)?.is_some());
        Ok(match scan {
            _ if found.is_special
                || !(is_recent || is_gone || self.backlog.reported.contains_key(file)) =>
            {
                found.clone()
            }
            Some(Scan::First) => Content::UNKNOWN.into(),
            _ => self.host.original(self.trees.root(file.tree), &file.path),
        })
    }

    /// Whom the watcher's report of a change to `file` points to, if there is a report.
    pub(super) fn report_on(&mut self, file: &File) -> Result<Option<Suspect>> {
        if !self.backlog.reported.contains_key(file) {
            self.take_news(Freshness::Complete)?;
        }
        Ok(self.backlog.reported.get(file).cloned())
    }

    /// Adds a row to the journal. One that was applied moves the file's head, and is an event.
    pub(super) fn journal(
        &mut self,
        file: &File,
        author: Author,
        before: &Content,
        after: &Content,
        time: Timestamp,
    ) -> Result<Change> {
        let mode = self.store.head(file)?.and_then(|head| head.mode);
        let state = author.agent.as_ref().and_then(|agent| self.agents.get_mut(agent));
        let turn = state.map_or(self.store.last_change(), |state| {
            state.edits += u64::from(author.kind.is_applied());
            state.turn
        });
        let change = self
            .store
            .add_change(NewChange { time, file, author, turn, before, after, mode }, self.now)?;
        if !change.kind.is_applied() {
            return Ok(change);
        }
        self.store.set_head(file, Head { version: change.after, mode, seen: self.now })?;
        let (kind, reason) = match change.kind {
            ChangeKind::External => (EventKind::EditExternal, Some("its author is unknown")),
            ChangeKind::Repair => (EventKind::EditRepaired, None),
            ChangeKind::Edit => (EventKind::EditApplied, None),
            other => (EventKind::EditApplied, Some(other.name())),
        };
        let data = EventData {
            agent: change.agent.clone(),
            paths: vec![file.path.as_str().to_owned()],
            change: Some(change.id),
            reason: reason.map(str::to_owned),
            ..EventData::default()
        };
        self.emit(kind, data)?;
        self.note_unmerged(file, &change);
        self.note_change_for_sync(file, &change);
        self.settle_returned_losses(file, after)?;
        Ok(change)
    }
}
