//! Brings one file and the room's version of it together: by taking, merging or offering.

use std::collections::BTreeMap;

use mflow_client::history::with_executable;
use mflow_protocol::{
    AgentId, ChangeKind, Error, Happening, LeaseId, RepoPath, Result, SyncEvent, SyncFacts, limits,
};

use super::git::Lookups;
use super::track::Copy;
use super::{MAIN, Track, file};
use crate::engine::Engine;
use crate::engine::write::Write;
use crate::host::Found;
use crate::room::{FileState, Latest, Member, Stamp};
use crate::store::{Author, is_fatal};

/// Files that share a commit of the store, and an entry of the log.
pub const SLICE: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum Urge {
    Usual,
    /// Shared work that git has taken out of a file is put back, for the holder of this lease.
    Grant(LeaseId),
    /// The same, because the user asks.
    Resume,
}

/// A write, and the track that holds once it is made.
#[derive(Clone)]
pub struct Pull {
    write: Write,
    track: Track,
}

/// What a slice leaves to be done together.
#[derive(Default)]
struct Slice {
    git: Lookups,
    pulls: BTreeMap<Option<AgentId>, Vec<Pull>>,
    offers: Vec<RepoPath>,
}

impl Pull {
    pub fn new(path: &RepoPath, found: &Found, result: Copy, track: Track) -> Self {
        let mode =
            with_executable(found.mode.filter(|_| found.content.exists()), result.is_executable);
        let (before, after) = (found.content.clone(), result.content);
        Self { write: Write { mode: Some(mode), ..Write::new(file(path), before, after) }, track }
    }
}

pub enum Pulled {
    Written,
    /// None of the files was written, and the coordinator can go on.
    LeftOut(Error),
}

impl Engine {
    /// Says whether sync is running. If not, the files stay as they were, and waiting.
    pub(super) fn sync_now(&mut self, paths: Vec<RepoPath>, urge: Urge) -> Result<bool> {
        if paths.is_empty()
            || !self.room.as_ref().is_some_and(Member::is_ready)
            || self.pause().is_some()
        {
            return Ok(false);
        }
        let lease = if let Urge::Grant(id) = urge { Some(id) } else { None };
        for paths in paths.chunks(SLICE) {
            let mut slice = Slice { git: Lookups::of(paths), ..Slice::default() };
            for path in paths {
                self.sync.pending.remove(path);
                self.sync.busy.remove(path);
                if self.is_being_written(path, lease) {
                    self.sync.busy.insert(path.clone());
                } else if self.may_travel(path) {
                    self.step(path, urge, &mut slice)?;
                }
            }
            for (author, pulls) in slice.pulls {
                // One file that can't be written must not keep the rest back.
                if let Pulled::LeftOut(_) = self.pull(author.clone(), &pulls)? {
                    pulls.chunks(1).try_for_each(|one| self.pull(author.clone(), one).map(drop))?;
                }
            }
            self.offer(&slice.offers)?;
        }
        Ok(true)
    }

    fn step(&mut self, path: &RepoPath, urge: Urge, slice: &mut Slice) -> Result<()> {
        self.sync.left_out.remove(path);
        if self.host.is_behind_link(self.trees.root(MAIN), path) {
            let why = self.latest(path).map(|_| "it is a link here, or lies behind one".to_owned());
            self.sync.left_out.extend(why.map(|why| (path.clone(), why)));
            return Ok(());
        }
        let found = self.observe(&file(path))?;
        self.sync.pending.remove(path);
        if found.content.bytes().is_none() {
            let too_large = || format!("it is over {} MiB", limits::KEPT_FILE_BYTES >> 20);
            let why = found.problem.map_or_else(too_large, |problem| problem.message);
            self.sync.left_out.insert(path.clone(), why);
            return Ok(());
        }
        let (here, latest) = (Copy::from(&found), self.latest(path).cloned());
        let mut track = self.current_track(path, &found, latest.as_ref(), &mut slice.git)?;
        latest.iter().for_each(|latest| track.forget_before(&latest.offer.stamp.clock));
        let news = latest.as_ref().filter(|it| !track.last().clock.contains(&it.offer.stamp.clock));
        let theirs = match (track.from_git, news) {
            (Some(git), None) if track.is_new() || (git == here.state() && urge == Urge::Usual) => {
                self.set_track(path, track);
                return Ok(());
            }
            (None, None) => {
                return self.step_forward(path, here.state(), track, latest.as_ref(), slice);
            }
            // What git took out is put back first, and then merged like any other version.
            (Some(_), Some(news)) if !news.offer.stamp.clock.contains(&track.last().clock) => {
                track.last().clone()
            }
            (Some(_), None) => track.last().clone(),
            (_, Some(news)) => news.offer.stamp.clone(),
        };
        let content = match theirs == *track.last() {
            true => Some(self.store.content(theirs.state.content.version)?),
            false => self.bytes_of(path, theirs.state.content)?,
        };
        let Some(content) = content else {
            self.set_track(path, track);
            return Ok(());
        };
        let base = match (track.from_git, news) {
            (Some(git), _) => {
                self.parting_from_git(path, git, &here, &track, latest.as_ref(), &theirs)?
            }
            (None, news) => news.and_then(|news| track.parting(news)),
        };
        let base = base.map(|state| self.copy_of(state)).transpose()?;
        let their_copy = Copy { content, is_executable: theirs.state.is_executable };
        let Some(result) = here.merged(base.as_ref(), &their_copy) else {
            return self.note_conflict(path, track, theirs);
        };
        let has_more = news.is_some_and(|news| news.offer.stamp != theirs);
        track.take(&theirs, result.state(), self.sync.writer, self.now);
        track.origin = track.from_git.map_or(track.origin, |git| git.content);
        track.from_git.take_if(|git| has_more || *git != result.state() || *git == theirs.state);
        if result.state() == here.state() {
            self.sync.pending.extend((track.from_git.is_none()).then(|| path.clone()));
            self.set_track(path, track);
        } else if self.host.is_setting(self.trees.root(MAIN), path) {
            self.sync.left_out.insert(path.clone(), "a setting here is a link to it".into());
        } else if found.is_special {
            self.sync.left_out.insert(path.clone(), "a folder or a device is in its place".into());
        } else {
            let author = latest.as_ref().and_then(Latest::author);
            slice.pulls.entry(author).or_default().push(Pull::new(path, &found, result, track));
        }
        Ok(())
    }

    /// For a file that has all that the room has.
    fn step_forward(
        &mut self,
        path: &RepoPath,
        here: FileState,
        mut track: Track,
        latest: Option<&Latest>,
        slice: &mut Slice,
    ) -> Result<()> {
        let is_changed = here != track.last().state;
        if is_changed {
            track.advance(here, self.sync.writer, self.now);
        }
        let is_owed = match latest {
            _ if self.sync.offered.get(path) == Some(track.last()) => false,
            Some(latest) => latest.offer.stamp != *track.last(),
            None => {
                is_changed
                    || (!track.is_new()
                        && self.committed_copy(path, &mut slice.git)?.state() != here)
            }
        };
        slice.offers.extend(is_owed.then(|| path.clone()));
        track.conflict = None;
        self.set_track(path, track);
        Ok(())
    }

    pub(super) fn copy_of(&self, state: FileState) -> Result<Copy> {
        Ok(Copy {
            content: self.store.content(state.content.version)?,
            is_executable: state.is_executable,
        })
    }

    pub(super) fn set_track(&mut self, path: &RepoPath, track: Track) {
        let earlier = self.sync.tracks.get(path);
        if earlier.is_some_and(|it| it.conflict.is_some()) != track.conflict.is_some() {
            self.overlaps.publish_again(file(path));
        }
        if track.is_new() && track.conflict.is_none() {
            self.sync.tracks.remove(path);
        } else if earlier != Some(&track) {
            self.sync.tracks.insert(path.clone(), track);
        }
    }

    fn note_conflict(&mut self, path: &RepoPath, mut track: Track, theirs: Stamp) -> Result<()> {
        if track.conflict.is_none() {
            let peer = self.latest(path).map(|latest| latest.checkout.clone());
            let data = SyncFacts { paths: vec![path.as_str().to_owned()], peer };
            self.emit(Happening::Sync(SyncEvent::Conflict, data))?;
            track.conflict = Some(theirs);
        }
        self.set_track(path, track);
        Ok(())
    }

    /// The tracks are saved with the plan of the writes, so that a crash can't part them.
    pub(super) fn pull(&mut self, agent: Option<AgentId>, pulls: &[Pull]) -> Result<Pulled> {
        let paths = || pulls.iter().map(|pull| &pull.write.file.path);
        let earlier: Vec<_> = paths().map(|path| self.sync.tracks.get(path).cloned()).collect();
        paths().zip(pulls).for_each(|(path, pull)| self.set_track(path, pull.track.clone()));
        let id = self.new_lease_id();
        let author = Author::new(ChangeKind::Edit, agent).in_call(&String::from(id), "sync");
        let writes = pulls.iter().map(|pull| pull.write.clone()).collect();
        let written = self.write_all(id, author, writes, Vec::new());
        self.plans.forget(id);
        for ((path, pull), earlier) in paths().zip(pulls).zip(earlier) {
            self.sync.left_out.remove(path);
            match &written {
                Err(error) if is_fatal(error) => return Err(error.clone()),
                Err(error) => {
                    self.sync.tracks.remove(path);
                    earlier
                        .into_iter()
                        .for_each(|track| self.sync.tracks.insert(path.clone(), track));
                    self.sync.left_out.insert(path.clone(), error.message.clone());
                }
                // Journaling it has put it in line again, which only a merge needs.
                Ok(_)
                    if self.latest(path).is_some_and(|it| {
                        it.offer.stamp == *pull.track.last()
                            && it.offer.stamp.state.content == (&pull.write.after).into()
                    }) =>
                {
                    self.sync.pending.remove(path);
                }
                Ok(_) => {}
            }
        }
        Ok(written.map_or_else(Pulled::LeftOut, |_| Pulled::Written))
    }
}
