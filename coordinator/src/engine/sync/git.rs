//! Tells what git did to a file from an edit, so that a stash here takes nothing from anyone else.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mflow_protocol::{ChangeId, ChangeKind, RepoPath, Result, Timestamp, limits};
use mflow_text::Content;

use super::track::Copy;
use super::{MAIN, Track, file};
use crate::engine::Engine;
use crate::host::Found;
use crate::room::{FileState, Latest, Stamp};
use crate::store::{Filter, Known};
use crate::trees::gate;

/// Git is asked once for all the files of a slice, and only if one of them needs it.
#[derive(Default)]
pub struct Lookups {
    paths: Vec<RepoPath>,
    committed: Option<BTreeMap<RepoPath, Found>>,
    staged: Option<BTreeSet<RepoPath>>,
}

impl Lookups {
    pub fn of(paths: &[RepoPath]) -> Self {
        Self { paths: paths.to_vec(), ..Self::default() }
    }
}

/// Whether `here` sides with `committed` on most of the lines in which that differs from `shared`.
fn sides_with(here: &Content, committed: &Content, shared: &Content) -> Option<bool> {
    here.text().and(committed.text()).and(shared.text())?;
    let [here, committed, shared] = [here, committed, shared].map(Content::line_set);
    let (alike, unlike): (Vec<&&[u8]>, _) = committed
        .symmetric_difference(&shared)
        .partition(|line| here.contains(**line) == committed.contains(**line));
    (alike.len() != unlike.len()).then_some(alike.len() > unlike.len())
}

impl Engine {
    /// Why sync is not running, if it isn't.
    pub(super) fn pause(&mut self) -> Option<String> {
        /// Git has no lock between its steps, but each step writes the index.
        const BETWEEN_STEPS: Duration = Duration::from_secs(2);
        let (root, wanted) = (self.trees.root(MAIN), self.sync.branch.as_ref()?);
        let (branch, git) = (self.host.files().branch(root), self.host.files().git_activity(root));
        let is_between_steps = self.now.since(git.wrote_index_at) < BETWEEN_STEPS;
        if self.sync.switch[&()].is_paused {
            Some("by hand; `mflow resume` goes on".to_owned())
        } else if git.locked_index_at.is_some()
            || self.host.files().is_in_git_operation(root)
            || self
                .leases
                .held_in(&[gate(MAIN)])
                .iter()
                .any(|held| held.ask.regions.contains(&gate(MAIN)))
            || !self.leases.trees_with_hidden_changes().is_empty()
            || (is_between_steps && self.host.is_git_running(root))
        {
            Some("while git is at work".to_owned())
        } else {
            (branch.as_ref() != Some(wanted))
                .then(|| "off its branch; `mflow activate --sync` moves it here".to_owned())
        }
    }

    pub(super) fn committed_copy(&mut self, path: &RepoPath, git: &mut Lookups) -> Result<Copy> {
        let all = git.committed.get_or_insert_with(|| {
            self.host.files().committed_files(self.trees.root(MAIN), &git.paths, "HEAD")
        });
        let copy = Copy::from(all.get(path).unwrap_or(&Content::ABSENT.into()));
        self.store.keep(&copy.content, self.now).map(|()| copy)
    }

    /// The file's track, with what git has done since it was last looked at.
    pub(super) fn current_track(
        &mut self,
        path: &RepoPath,
        found: &Found,
        latest: Option<&Latest>,
        git: &mut Lookups,
    ) -> Result<Track> {
        let (here, known) = (Copy::from(found).state(), self.sync.tracks.get(path).cloned());
        let mut track = match known {
            Some(track) if !track.is_new() => track,
            known => {
                let is_origin = latest.is_some_and(|latest| latest.offer.origin == here.content);
                let committed =
                    if is_origin { here } else { self.committed_copy(path, git)?.state() };
                let branch = self.sync.branch.as_deref().unwrap_or_default();
                let mut track = Track::new(branch, committed);
                (track.from_git, track.conflict) =
                    (latest.map(|_| committed), known.and_then(|it| it.conflict));
                if here != committed
                    && self.has_git_run(path, found, &track)?
                    && self.is_checked_out(path, here, git)
                {
                    track.from_git = Some(here);
                }
                track.seen_to = self.store.last_change();
                return Ok(track);
            }
        };
        if here == track.last().state {
            track.from_git = None;
            return Ok(track);
        }
        let was_from_git = track.from_git.is_some();
        if track.from_git != Some(here)
            && (was_from_git || self.has_git_run(path, found, &track)?)
        {
            let (committed, shared) =
                (self.committed_copy(path, git)?, self.copy_of(track.last().state)?);
            // All that git does to a file which it doesn't have is to remove it.
            let is_gits =
                committed.content.exists() || was_from_git || self.was_removed(path, &track)?;
            let is_on_top = is_gits
                && found.content.exists()
                && sides_with(&found.content, &committed.content, &shared.content)
                    .unwrap_or(was_from_git);
            track.from_git = match here == committed.state() || self.is_checked_out(path, here, git)
            {
                true => Some(here),
                false => is_on_top.then(|| committed.state()),
            };
            if was_from_git && track.from_git.is_none() {
                track.origin = committed.state().content;
            }
        }
        track.seen_to = self.store.last_change();
        Ok(track)
    }

    fn was_removed(&self, path: &RepoPath, track: &Track) -> Result<bool> {
        let since = Filter {
            limit: Some(limits::TRACED_CHANGES),
            ..Filter::applied(&file(path), track.seen_to)
        };
        Ok(self.store.changes(&since)?.iter().any(|change| change.after.is_none()))
    }

    /// Whether the file changed with no tool call to explain it, and git has written its index since.
    fn has_git_run(&mut self, path: &RepoPath, found: &Found, track: &Track) -> Result<bool> {
        /// A deletion has no time of its own, and is noticed late.
        const SLACK: [Duration; 2] = [Duration::from_millis(10), Duration::from_secs(1)];
        let root = self.trees.root(MAIN);
        let ran_at = self.host.files().git_activity(root).wrote_index_at.max(self.sync.git_ran_at);
        let limit = Some(if track.is_new() { 1 } else { limits::TRACED_CHANGES });
        let changes =
            self.store.changes(&Filter { limit, ..Filter::applied(&file(path), track.seen_to) })?;
        if !track.is_new() && changes.iter().any(|it| it.kind == ChangeKind::Git) {
            return Ok(true);
        }
        let unexplained = changes.iter().filter(|it| {
            matches!(it.kind, ChangeKind::External | ChangeKind::Shell | ChangeKind::Git)
        });
        let is_mode_only = Known::from(&found.content) == track.last().state.content;
        let Some(noticed) =
            unexplained.map(|it| it.time).min().or(is_mode_only.then_some(self.now))
        else {
            return Ok(false);
        };
        let folders = path.to_path();
        let mut folders =
            folders.ancestors().filter_map(|folder| RepoPath::from_relative(folder).ok());
        let touched: Option<Timestamp> =
            folders.find_map(|path| self.host.files().changed_at(root, &path));
        let changed = touched.map_or(noticed, |it| it.min(noticed));
        Ok(ran_at + SLACK[usize::from(!found.content.exists())] >= changed
            || self.may_hide_reset(path, track, changed)?)
    }

    /// Whether HEAD was reset, as a stash does, after the shared version was written and just before
    /// the file `changed`. An edit that follows so closely is often noticed as one change with git's.
    fn may_hide_reset(
        &mut self,
        path: &RepoPath,
        track: &Track,
        changed: Timestamp,
    ) -> Result<bool> {
        const CLOSELY: Duration = Duration::from_secs(2);
        let moved = self.host.files().git_activity(self.trees.root(MAIN)).moved_head_at;
        let Some(moved) = moved.filter(|it| !track.is_new() && *it + CLOSELY >= changed) else {
            return Ok(false);
        };
        let latest = Filter {
            limit: Some(limits::TRACED_CHANGES),
            ..Filter::applied(&file(path), ChangeId(0))
        };
        let changes = self.store.changes(&latest)?;
        let shared = changes.iter().find(|it| it.after == track.last().state.content.version);
        Ok(shared.is_some_and(|it| it.time <= moved))
    }

    /// As `git checkout COMMIT -- FILE` leaves it.
    fn is_checked_out(&mut self, path: &RepoPath, here: FileState, git: &mut Lookups) -> bool {
        let root = self.trees.root(MAIN);
        let list = || {
            self.host
                .files()
                .uncommitted(root, Some(&git.paths))
                .into_iter()
                .filter(|it| it.staged)
                .map(|it| it.path)
                .collect()
        };
        here.content.version.is_some()
            && git.staged.get_or_insert_with(list).contains(path)
            && self
                .host
                .files()
                .committed_history(root, path)
                .iter()
                .any(|it| here.content == it.into())
    }

    /// The version that both `theirs` and what git put in the file build on.
    pub(super) fn parting_from_git(
        &mut self,
        path: &RepoPath,
        git: FileState,
        here: &Copy,
        track: &Track,
        latest: Option<&Latest>,
        theirs: &Stamp,
    ) -> Result<Option<FileState>> {
        let latest = latest.filter(|latest| latest.offer.stamp == *theirs);
        let is_behind = |content: Known| {
            latest.is_some_and(|it| it.builds_on(content))
                || (!track.is_new() && track.has_been(content))
        };
        if track.is_new()
            && let Some(state) = [here.state(), git].into_iter().find(|it| is_behind(it.content))
        {
            return Ok(Some(state));
        }
        let history = self.host.files().committed_history(self.trees.root(MAIN), path);
        let is_head = history
            .first()
            .map_or(git.content.version.is_none(), |head| git.content == head.into());
        let history = if is_head { history } else { Vec::new() };
        // Shared work may have been committed, and then even reverted.
        let content = self.store.content(theirs.state.content.version)?;
        let has_theirs = is_head
            && theirs.state.content != track.origin
            && (history.contains(&content)
                || self.host.files().was_committed(self.trees.root(MAIN), path, &content));
        if has_theirs {
            return Ok(Some(theirs.state));
        } else if is_behind(git.content) {
            return Ok(Some(git));
        }
        let Some(base) = history.iter().find(|it| is_behind((*it).into())) else {
            // Git replaced it so long ago that the journal has let it go.
            return Ok((is_head && content.bytes().is_none()).then_some(theirs.state));
        };
        self.store.keep(base, self.now).map(|()| Some(FileState { content: base.into(), ..git }))
    }
}
