//! Decides which files are journaled when, so that a request waits only for those that concern it.
//!
//! A lane is a list of files that are journaled in order, and what to do then. Each request that
//! needs files has its own, and two more work off the rest of the backlog.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use mflow_protocol::{Result, Timestamp, limits};
use mflow_text::Content;

use super::jobs::{Then, then};
use super::{Engine, Parked};
use crate::calls::CallKey;
use crate::host::{Found, Freshness, GitActivity, TooLarge};
use crate::journal::{Backlog, Clues};
use crate::store::File;

/// How many files are taken from the backlog together. Within those, arrivals go before deletions.
const WINDOW: usize = 256;

pub type Findings = BTreeMap<File, Found>;

#[derive(Clone, Copy, PartialEq)]
enum Urgency {
    /// A request can't go on without them.
    Needed,
    /// A request is the better for them, and waits until then.
    Wanted(Timestamp),
    Background,
    /// Those that take long just to hash.
    Huge,
}

struct Lane {
    urgency: Urgency,
    files: VecDeque<File>,
    closing: Option<CallKey>,
    /// Those that have been read.
    found: Findings,
    then: Then<Findings>,
}

impl Lane {
    fn new(urgency: Urgency, files: Vec<File>, then: Then<Findings>) -> Self {
        Self { urgency, files: files.into(), closing: None, found: Findings::new(), then }
    }

    fn note_read(&mut self, file: File, found: Found) {
        let is_needed = self.urgency == Urgency::Needed;
        self.found.insert(file, if is_needed { found } else { Content::ABSENT.into() });
    }

    fn is_blocked(&self, backlog: &Backlog) -> bool {
        let is_busy =
            |file: &File| backlog.is_busy(backlog.next_to_examine(file).as_ref().unwrap_or(file));
        // What is still unread may name more suspects for a file.
        let waits =
            self.urgency != Urgency::Needed && (backlog.has_unread_news() || backlog.is_paused);
        self.files.front().is_some_and(|file| waits || is_busy(file))
    }

    fn deadline(&self) -> Option<Timestamp> {
        if let Urgency::Wanted(until) = self.urgency { Some(until) } else { None }
    }
}

#[derive(Default)]
pub struct Lanes {
    all: BTreeMap<u64, Lane>,
    last_id: u64,
    /// Jobs that will still add to the journal, and belong to no lane.
    pub loose_ends: usize,
    is_listing: bool,
    /// The last write of an index whose git is known to have ended. Looking for git is costly.
    git_ended_after: Timestamp,
}

impl Lanes {
    fn add(&mut self, lane: Lane) -> u64 {
        self.last_id += 1;
        self.all.insert(self.last_id, lane);
        self.last_id
    }

    fn has(&self, urgency: Urgency) -> bool {
        self.all.values().any(|lane| lane.urgency == urgency)
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn ready(&self, backlog: &Backlog) -> Vec<u64> {
        self.all.iter().filter(|(_, lane)| !lane.is_blocked(backlog)).map(|(id, _)| *id).collect()
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.all.values().filter_map(Lane::deadline).min()
    }
}

impl Engine {
    /// Journals whatever has happened to `files`, and goes on with them as they were read.
    /// `closing` is a call that has just run.
    pub(super) fn once_journaled(
        &mut self,
        files: Vec<File>,
        closing: Option<CallKey>,
        next: Then<Findings>,
    ) -> Result<()> {
        let id = self.lanes.add(Lane { closing, ..Lane::new(Urgency::Needed, files, next) });
        self.advance(id)
    }

    /// Reads the reported files that `concerns` picks, so that their versions are safe from the next
    /// write. Of more than a few, it reads the first few.
    pub(super) fn capture(
        &mut self,
        concerns: impl Fn(&File, Option<&Clues>) -> bool,
    ) -> Result<Vec<File>> {
        let hidden = self.leases.trees_with_hidden_changes();
        let changed = self
            .backlog
            .changed()
            .filter(|(file, clues)| !hidden.contains(&file.tree) && concerns(file, *clues));
        let files =
            self.arrivals_first(changed.map(|(file, _)| file.clone()).take(WINDOW).collect());
        self.read_reported(&files).map(|()| files)
    }

    /// Reads what has just been reported, if the background is busy with other work. A version that waited for
    /// its turn might be gone by then.
    pub(super) fn read_out_of_turn(&mut self) -> Result<()> {
        if self.backlog.has_unread_news() {
            return Ok(());
        }
        let mut files: Vec<_> = self.backlog.newly_reported().take(WINDOW).cloned().collect();
        if files.is_empty() || !self.lanes.has(Urgency::Background) {
            return Ok(());
        }
        let later = self.trees_to_leave(Urgency::Background);
        files.retain(|file| !later.contains(&file.tree));
        let files = self.arrivals_first(files);
        self.read_reported(&files)
    }

    /// As many as are quick to read.
    fn read_reported(&mut self, files: &[File]) -> Result<()> {
        if self.backlog.has_unread_news() {
            return Ok(());
        }
        let mut allowance = 16 * self.jobs.allowance();
        for file in files {
            let is_being_read =
                self.backlog.is_busy(file) && self.backlog.last_sighting(file).is_none();
            if is_being_read
                || !self.backlog.is_reported(file)
                || self.is_of_removed_worktree(file)?
            {
                continue;
            }
            let before = self.before_read(file);
            if let Ok(found) =
                self.host.files().read_within(self.trees.root(file.tree), &file.path, allowance)
            {
                allowance -= size_of(&found).min(allowance);
                self.note_sighting(file, found, None, before)?;
            }
        }
        Ok(())
    }

    /// Goes on once `files` are journaled, or after `patience`. They are then left to the background.
    pub(super) fn once_journaled_or_after(
        &mut self,
        files: Vec<File>,
        patience: Duration,
        next: Then,
    ) -> Result<()> {
        let urgency = Urgency::Wanted(self.now + patience);
        let mut lane = Lane::new(urgency, files, then(|engine, _| next(engine, ())));
        for file in lane.files.clone().into_iter().filter(|file| !self.backlog.is_reported(file)) {
            lane.note_read(file, Content::ABSENT.into());
        }
        let id = self.lanes.add(lane);
        self.advance(id)
    }

    pub(super) fn end_overdue_lanes(&mut self) -> Result<()> {
        let now = self.now;
        let is_overdue =
            |_: &u64, lane: &mut Lane| lane.deadline().is_some_and(|until| until <= now);
        let overdue: Vec<_> = self.lanes.all.extract_if(.., is_overdue).collect();
        overdue.into_iter().try_for_each(|(_, lane)| (lane.then)(self, lane.found))
    }

    /// One short slice of each lane, so that hooks are answered in between.
    pub(super) fn work_off_backlog(&mut self) -> Result<()> {
        self.list_gone_folders()?;
        self.start_background_lanes();
        for id in self.lanes.ready(&self.backlog) {
            self.advance(id)?;
        }
        self.start_background_lanes();
        self.answer_caught_up()
    }

    fn start_background_lanes(&mut self) {
        for urgency in [Urgency::Background, Urgency::Huge] {
            if self.lanes.has(urgency) || self.backlog.is_empty() {
                continue;
            }
            let later = self.trees_to_leave(urgency);
            let is_due = |file: &&File| !later.contains(&file.tree);
            let changed =
                || self.backlog.changed().map(|(file, _)| file).chain(self.backlog.scanned());
            let files: Vec<_> = match urgency {
                Urgency::Huge => self.backlog.huge().filter(is_due).take(1).cloned().collect(),
                _ => changed().filter(is_due).take(WINDOW).cloned().collect(),
            };
            if !files.is_empty() {
                let files = self.arrivals_first(files);
                self.lanes.add(Lane::new(urgency, files, then(|_, _| Ok(()))));
            }
        }
    }

    /// A file that was moved is seen to arrive before it is missed.
    fn arrivals_first(&mut self, mut files: Vec<File>) -> Vec<File> {
        let disk = self.host.files();
        files.sort_by_cached_key(|file| {
            disk.changed_at(self.trees.root(file.tree), &file.path).is_none()
        });
        files
    }

    /// The worktrees whose files such a lane shouldn't look at now.
    fn trees_to_leave(&mut self, urgency: Urgency) -> Vec<u32> {
        if urgency == Urgency::Needed {
            return Vec::new();
        }
        let mut trees = self.leases.trees_with_hidden_changes();
        let is_awaited = matches!(urgency, Urgency::Wanted(_))
            || self.clients.has_any(|it| matches!(it, Parked::CatchUp(_)));
        // Until git has moved HEAD too, what it has written looks like anyone's edit.
        let first = self.backlog.first_changed_tree().filter(|_| !is_awaited);
        trees.extend(first.filter(|tree| self.is_git_checking_out(*tree)));
        trees
    }

    /// Git holds the index while it writes the files, and moves HEAD a moment after letting go.
    fn is_git_checking_out(&mut self, tree: u32) -> bool {
        /// A git that takes longer is waiting for a person.
        const WITH_INDEX: Duration = Duration::from_secs(5);
        const AFTER_INDEX: Duration = Duration::from_secs(1);
        let root = self.trees.root(tree);
        let GitActivity { locked_index_at, wrote_index_at, moved_head_at } =
            self.host.files().git_activity(root);
        if let Some(since) = locked_index_at {
            return self.now.since(since) < WITH_INDEX;
        }
        let may_go_on = self.now.since(wrote_index_at) < AFTER_INDEX
            && moved_head_at <= Some(wrote_index_at)
            && self.lanes.git_ended_after != wrote_index_at;
        let goes_on = may_go_on && self.host.is_git_running(root);
        if may_go_on && !goes_on {
            self.lanes.git_ended_after = wrote_index_at;
        }
        goes_on
    }

    /// Git has the untouched files of a worktree that was removed, and they may be many.
    fn is_of_removed_worktree(&mut self, file: &File) -> Result<bool> {
        Ok(self.store.head(file)?.is_none() && !self.is_worktree(file.tree))
    }

    /// For a file that nobody has asked for.
    fn needs_no_look(&mut self, file: &File) -> Result<bool> {
        /// File times come from a coarser clock than ours.
        const CLOCK_SLACK: Duration = Duration::from_secs(2);
        if self.backlog.is_reported(file) {
            return self.is_of_removed_worktree(file);
        }
        let changed_at = self.host.files().changed_at(self.trees.root(file.tree), &file.path);
        let both = self.store.head(file)?.zip(changed_at);
        Ok(!self.backlog.is_scanned(file)
            || both.is_some_and(|(head, at)| at + CLOCK_SLACK < head.seen))
    }

    fn advance(&mut self, id: u64) -> Result<()> {
        /// A step on a small file takes about as long as this many bytes of a large one.
        const STEP_BYTES: usize = 16 * 1024;
        let Some(mut lane) = self.lanes.all.remove(&id) else { return Ok(()) };
        let (later, mut spent) = (self.trees_to_leave(lane.urgency), 0);
        while let Some(file) = lane.files.front().cloned() {
            if lane.is_blocked(&self.backlog) || spent >= limits::QUICK_BYTES {
                self.lanes.all.insert(id, lane);
                return Ok(());
            }
            if later.contains(&file.tree) {
                lane.files.pop_front();
            } else if let Some(next) = self.backlog.next_to_examine(&file) {
                spent += self
                    .backlog
                    .first_sighting(&next)
                    .map_or(0, |it| size_of(&it.found))
                    .max(STEP_BYTES);
                if !self.examine_here(&next)? {
                    let others =
                        if next == file { self.read_ahead(&mut lane, &later)? } else { Vec::new() };
                    self.examine_on_worker(next, others);
                }
            } else if lane.found.contains_key(&file) {
                lane.files.pop_front();
            } else {
                spent += self.read_for(id, &mut lane, file)?.max(STEP_BYTES);
            }
        }
        self.forget_commands();
        (lane.then)(self, lane.found)
    }

    /// The small files after the lane's first that can be examined with it: all arrivals, or all deletions.
    fn read_ahead(&mut self, lane: &mut Lane, later: &[u32]) -> Result<Vec<File>> {
        const FILES: usize = 32;
        let exists = |backlog: &mut Backlog, file| {
            backlog.first_sighting(file).map(|it| it.found.content.exists())
        };
        let next: Vec<_> = lane.files.iter().take(FILES).cloned().collect();
        let (kind, mut others) = (exists(&mut self.backlog, &next[0]), Vec::new());
        for file in &next[1..] {
            if self.backlog.is_busy(file) || later.contains(&file.tree) {
                break;
            }
            if !lane.found.contains_key(file) && self.backlog.last_sighting(file).is_none() {
                let before = self.before_read(file);
                let (root, most) = (self.trees.root(file.tree), self.jobs.allowance() / FILES);
                let Ok(found) = self.host.files().read_within(root, &file.path, most) else {
                    break;
                };
                if !self.backlog.is_reported(file) || self.is_of_removed_worktree(file)? {
                    break;
                }
                self.note_sighting(file, found.clone(), lane.closing.clone(), before)?;
                lane.note_read(file.clone(), found);
            }
            match self.backlog.first_sighting(file) {
                None => {}
                Some(it)
                    if it.clues.is_some()
                        && it.source.is_none()
                        && Some(it.found.content.exists()) == kind =>
                {
                    others.push(file.clone())
                }
                Some(_) => break,
            }
        }
        Ok(others)
    }

    /// Returns how many bytes that took here.
    fn read_for(&mut self, id: u64, lane: &mut Lane, file: File) -> Result<usize> {
        if lane.urgency != Urgency::Needed && self.needs_no_look(&file)? {
            self.backlog.forget(&file);
            lane.files.pop_front();
            return Ok(0);
        }
        let (before, closing) = (self.before_read(&file), lane.closing.clone());
        let root = self.trees.root(file.tree);
        match self.host.files().read_within(root, &file.path, self.jobs.allowance()) {
            Ok(found) => {
                let size = size_of(&found);
                self.note_sighting(&file, found.clone(), closing, before)?;
                lane.note_read(file, found);
                return Ok(size);
            }
            Err(TooLarge(size))
                if size > limits::KEPT_FILE_BYTES
                    && !matches!(lane.urgency, Urgency::Needed | Urgency::Huge) =>
            {
                self.backlog.note_huge(file);
                lane.files.pop_front();
            }
            Err(_) => {
                let (job, wanted) = (self.backlog.start_job(&file), file.clone());
                self.start_job(
                    limits::GIT_PATIENCE,
                    move |sources| sources.read(&wanted),
                    move |engine, found| {
                        // Whatever ran while it was being read is a suspect too.
                        engine.take_news(Freshness::Complete)?;
                        if engine.backlog.end_job(&file, job) {
                            let found = found?;
                            engine.note_sighting(&file, found.clone(), closing, before)?;
                            if let Some(lane) = engine.lanes.all.get_mut(&id) {
                                lane.note_read(file, found);
                            }
                        }
                        Ok(())
                    },
                );
            }
        }
        Ok(0)
    }

    /// The watcher says nothing of the files in a folder that is moved away, but git knows them.
    fn list_gone_folders(&mut self) -> Result<()> {
        let folders: Vec<_> =
            self.backlog.gone_folders().filter(|_| !self.lanes.is_listing).cloned().collect();
        if folders.is_empty() {
            return Ok(());
        }
        self.lanes.is_listing = true;
        let list = move |sources: &mut crate::sources::Sources<'_>| {
            let mut listed = Vec::new();
            for folder in &folders {
                let (files, root) = sources.repository(folder.tree)?;
                listed.push((folder.clone(), files.originals_below(root, &folder.path)));
            }
            Ok(listed)
        };
        self.consult(list, |engine, listed| {
            engine.lanes.is_listing = false;
            listed?
                .into_iter()
                .for_each(|(folder, paths)| engine.backlog.list_gone(&folder, paths));
            Ok(())
        })
    }
}

fn size_of(found: &Found) -> usize {
    found.content.bytes().map_or(0, <[u8]>::len)
}
