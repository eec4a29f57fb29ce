//! Brings the journal up to date with the files.
//!
//! Whoever looks at a file first journals whatever has happened to it. The watcher only says where
//! to look, so a lost event can delay a record but never fool the guard.

use std::collections::BTreeMap;
use std::time::Duration;

use mflow_client::history::is_executable;
use mflow_protocol::{
    Change, ChangeKind, EventData, EventKind, RepoPath, Result, Reversal, Timestamp,
};
use mflow_text::Content;

use super::authors::Suspects;
use super::calls::CallKey;
use super::{Engine, Found, Freshness, News, Scan};
use crate::store::{Author, File, Head, NewChange};

/// What a change does to a file.
pub struct Transition {
    pub before: Content,
    pub after: Content,
    /// Before and after, where they are known. A deleted file keeps its last.
    pub modes: [Option<u32>; 2],
}

impl Transition {
    pub fn of(before: Content, after: Content) -> Self {
        Self { before, after, modes: [None; 2] }
    }

    pub fn between(before: &Found, after: &Found) -> Self {
        let is_file = |found: &Found| found.content.exists() && !found.content.is_link();
        let old = before.mode.or(after.mode).filter(|_| is_file(before));
        let new = if after.content.exists() { after.mode } else { before.mode };
        Self { modes: [old, new], ..Self::of(before.content.clone(), after.content.clone()) }
    }

    /// Like git, the journal cares only whether a file is executable.
    pub fn changes_mode(&self) -> bool {
        self.modes.iter().all(Option::is_some)
            && is_executable(self.modes[0]) != is_executable(self.modes[1])
    }

    pub fn is_change(&self) -> bool {
        self.before != self.after || self.changes_mode()
    }
}

/// Files to look at.
#[derive(Default)]
pub struct Backlog {
    /// With whoever could have written them at the time.
    reported: BTreeMap<File, Suspects>,
    /// They may have changed unnoticed.
    scanned: BTreeMap<File, Scan>,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.reported.is_empty() && self.scanned.is_empty()
    }

    pub fn has_reports(&self) -> bool {
        !self.reported.is_empty()
    }

    pub fn suspects_of(&mut self, file: &File) -> Option<&mut Suspects> {
        self.reported.get_mut(file)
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
            let suspects = self.suspects_now();
            for file in paths.into_iter().map(|path| File { tree, path }) {
                let earlier = self.backlog.reported.entry(file);
                earlier
                    .and_modify(|earlier| earlier.add(&suspects))
                    .or_insert_with(|| suspects.clone());
            }
        }
        Ok(())
    }

    /// Journals what has just changed, unless that is a lot. Says whether any is left.
    pub(super) fn catch_up(&mut self, freshness: Freshness) -> Result<bool> {
        const AT_ONCE: usize = 256;
        self.take_news(freshness)?;
        self.observe_reported(AT_ONCE, Vec::new())
    }

    /// The worktrees in `later` are left for later, like those whose files a commit hook has.
    fn observe_reported(&mut self, most: usize, mut later: Vec<u32>) -> Result<bool> {
        if self.backlog.reported.is_empty() {
            return Ok(false);
        }
        later.extend(self.parked_trees());
        let ready = self.backlog.reported.keys().filter(|file| !later.contains(&file.tree));
        let mut files: Vec<_> = ready.take(most + 1).cloned().collect();
        // A file that was moved is seen to arrive before it is missed.
        files.sort_by_cached_key(|file| {
            self.host.changed_at(self.trees.root(file.tree), &file.path).is_none()
        });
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
        self.forget_commands();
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
        /// A git that holds the index for longer is waiting for a person.
        const CHECKOUT: Duration = Duration::from_secs(5);
        // Until git has moved HEAD too, what it has written looks like anyone's edit.
        let is_checking_out = |tree: &u32| {
            let locked = self.host.git_activity(self.trees.root(*tree)).locked_index_at;
            locked.is_some_and(|since| self.now.since(since) < CHECKOUT)
        };
        let trees: Vec<_> = self
            .backlog
            .reported
            .keys()
            .map(|file| file.tree)
            .take(1)
            .filter(is_checking_out)
            .collect();
        if self.observe_reported(SLICE, trees)? {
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
        let differs = |head: Head| {
            head.version != found.content.version()
                || head
                    .mode
                    .and(found.mode)
                    .is_some_and(|_| is_executable(head.mode) != is_executable(found.mode))
        };
        if head.is_none_or(differs) && found.problem.is_none() {
            let earlier = match head {
                Some(head) => Found { mode: head.mode, ..self.store.content(head.version)?.into() },
                None => self.first_sight(file, &found)?,
            };
            // A file that came and went, like an editor's swap file, leaves no trace.
            let is_phantom = head.is_none()
                && !found.content.exists()
                && earlier.content.bytes().is_none_or(|_| !earlier.content.exists());
            if !is_phantom {
                let mode = if earlier.content == found.content
                    && !Transition::between(&earlier, &found).changes_mode()
                {
                    found.mode
                } else {
                    earlier.mode
                };
                self.keep_if_room(&earlier.content)?;
                self.store.set_head(
                    file,
                    Head { version: earlier.content.version(), mode, seen: self.now },
                )?;
                found.content = self.explain(file, earlier, &found, closing)?;
            }
        } else if let Some(head) =
            head.filter(|head| found.mode.is_some() && head.mode != found.mode)
        {
            // The other bits of a mode are not journaled, but an undone deletion must bring them back.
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
    pub(super) fn report_on(&mut self, file: &File) -> Result<Option<Suspects>> {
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
        step: &Transition,
        reversal: Reversal,
        time: Timestamp,
    ) -> Result<Change> {
        let Transition { before, after, modes } = step;
        let state = author.agent.as_ref().and_then(|agent| self.agents.get_mut(agent));
        let turn = state.map(|state| {
            state.edits += u64::from(author.kind.is_applied());
            state.turn
        });
        let candidate = author.candidates.first().and_then(|agent| self.agents.get(agent));
        let turn = turn.or(candidate.map(|state| state.turn)).unwrap_or(self.store.last_change());
        for content in [before, after] {
            match author.kind {
                ChangeKind::External | ChangeKind::Git => self.keep_if_room(content)?,
                _ => self.store.keep(content, self.now)?,
            }
        }
        let head = self.host.head(self.trees.root(file.tree));
        let new =
            NewChange { time, file, author, turn, before, after, modes: *modes, head, reversal };
        let mut change = self.store.add_change(new)?;
        if !change.kind.is_applied() {
            return Ok(change);
        }
        self.store
            .set_head(file, Head { version: change.after, mode: modes[1], seen: self.now })?;
        self.store.recognise_move(file.tree, &mut change)?;
        let (kind, reason) = match change.kind {
            ChangeKind::External => (EventKind::EditExternal, Some("its author is unknown")),
            ChangeKind::Git if change.agent.is_none() => (EventKind::EditExternal, Some("git")),
            ChangeKind::Repair => (EventKind::EditRepaired, None),
            ChangeKind::Edit => (EventKind::EditApplied, None),
            other => (EventKind::EditApplied, Some(other.name())),
        };
        let data = EventData {
            agent: change.agent.clone(),
            paths: vec![file.path.as_str().to_owned()],
            others: change.candidates.clone(),
            change: Some(change.id),
            reason: reason.map(str::to_owned),
            ..EventData::default()
        };
        self.emit(kind, data)?;
        self.note_unmerged(file, &change);
        self.note_change_for_sync(file, &change);
        self.settle_returned_losses(file, &change, after)?;
        self.tell_of_reversal(file, &change)?;
        Ok(change)
    }
}
