//! What people see of sync, and decide about it.

use mflow_protocol::{
    ChangeId, ChangeKind, Code, Error, RepoPath, Result, Side, SyncCommand, SyncStatus, limits,
};
use mflow_text::Content;

use super::step::{Pull, Pulled, Urge};
use super::track::Copy;
use super::{MAIN, Track, file};
use crate::engine::Engine;
use crate::room::{Elsewhere, Latest, Unmerged};
use crate::store::{Author, File, Filter};

impl Engine {
    pub(in crate::engine) fn sync_status(&mut self) -> Option<SyncStatus> {
        let (branch, paused) = (self.sync.branch.clone()?, self.pause());
        let those = |is_one: fn(&Track) -> bool| {
            self.sync
                .tracks
                .iter()
                .filter(|(_, it)| is_one(it))
                .map(|(path, _)| path.clone())
                .take(limits::PAGE)
                .collect()
        };
        let left_out = self.sync.left_out.iter().take(limits::PAGE);
        let sync = &self.sync;
        Some(SyncStatus {
            branch,
            paused,
            waiting: sync.pending.len()
                + sync.busy.len()
                + sync.lacking.len()
                + sync.outbox.iter().filter(|it| it.is_last).count(),
            conflicts: those(|track| track.conflict.is_some()),
            changed_by_git: those(|track| track.conflict.is_none() && track.from_git.is_some()),
            left_out: left_out.map(|(path, why)| (path.clone(), why.clone())).collect(),
        })
    }

    pub(in crate::engine) fn steer_sync(&mut self, command: SyncCommand) -> Result<()> {
        let switch = self.sync.switch.get_mut(&()).filter(|_| self.sync.branch.is_some());
        let switch = switch.ok_or_else(|| {
            Error::new(Code::Config, "this checkout doesn't sync")
                .hint("run `mflow activate --room NAME --sync`")
        })?;
        match command {
            SyncCommand::Pause => switch.is_paused = true,
            SyncCommand::Resume => {
                switch.is_paused = false;
                let from_git =
                    self.sync.tracks.iter().filter(|(_, track)| track.from_git.is_some());
                let waiting = self.sync.left_out.keys().chain(&self.sync.pending);
                let paths: std::collections::BTreeSet<_> =
                    from_git.map(|(path, _)| path).chain(waiting).cloned().collect();
                self.sync_now(paths.into_iter().collect(), Urge::Resume)?;
            }
            SyncCommand::Resolve(path, side) => self.resolve(&path, side)?,
        }
        Ok(())
    }

    /// It settles the version that was shown. What the room has done since is merged as usual.
    fn resolve(&mut self, path: &RepoPath, side: Side) -> Result<()> {
        let in_conflict = self
            .sync
            .tracks
            .get(path)
            .and_then(|track| Some((track.clone(), track.conflict.clone()?)));
        let (mut track, theirs) = in_conflict.ok_or_else(|| {
            Error::usage(format!("{path} is not in conflict here"))
                .hint("`mflow overlaps` lists those that are")
        })?;
        if self.is_being_written(path, None) {
            return Err(Error::new(Code::Held, format!("{path} is locked"))
                .hint("try again once it is free"));
        }
        let found = self.observe(&file(path))?;
        let result =
            if side == Side::Ours { Copy::from(&found) } else { self.copy_of(theirs.state)? };
        self.keep_rooms_version(&file(path))?;
        track.take(&theirs, result.state(), self.sync.writer, self.now);
        (track.from_git, track.seen_to) = (None, self.store.last_change());
        match side {
            Side::Ours => self.set_track(path, track),
            Side::Theirs => {
                let author = self.latest(path).and_then(Latest::author);
                if let Pulled::LeftOut(error) =
                    self.pull(author, &[Pull::new(path, &found, result, track)])?
                {
                    return Err(error);
                }
            }
        }
        self.sync.pending.insert(path.clone());
        self.sync_now(vec![path.clone()], Urge::Usual).map(drop)
    }

    /// Moves a conflict on to the room's latest version, which is about to be shown.
    pub(in crate::engine) fn refresh_conflicts(&mut self) -> Result<Vec<RepoPath>> {
        let conflicts = self
            .sync
            .tracks
            .iter()
            .filter(|(_, it)| it.conflict.is_some() && self.sync.branch.is_some());
        let paths: Vec<_> = conflicts.map(|(path, _)| path.clone()).collect();
        for path in &paths {
            let Some(stamp) = self.latest(path).map(|latest| latest.offer.stamp.clone()) else {
                continue;
            };
            if !self.sync.tracks[path].last().clock.contains(&stamp.clock)
                && self.bytes_of(path, stamp.state.content)?.is_some()
            {
                self.sync
                    .tracks
                    .get_mut(path)
                    .into_iter()
                    .for_each(|track| track.conflict = Some(stamp.clone()));
            }
        }
        Ok(paths)
    }

    fn rooms_version(&self, file: &File) -> Result<Option<Content>> {
        let track = self
            .sync
            .tracks
            .get(&file.path)
            .filter(|_| file.tree == MAIN && self.sync.branch.is_some());
        track
            .and_then(|it| it.conflict.as_ref())
            .map(|it| self.store.content(it.state.content.version))
            .transpose()
    }

    /// Journals the other side of a conflict, as a change from this side that was not made.
    pub(in crate::engine) fn keep_rooms_version(
        &mut self,
        file: &File,
    ) -> Result<Option<ChangeId>> {
        let Some(theirs) = self.rooms_version(file)? else { return Ok(None) };
        let ours = self.observe(file)?.content;
        let last =
            Filter { kept: Some(true), limit: Some(1), ..Filter::applied(file, ChangeId(0)) };
        let known = self
            .store
            .changes(&last)?
            .pop()
            .filter(|it| (it.before, it.after) == (ours.version(), theirs.version()));
        let agent = self.latest(&file.path).and_then(Latest::author);
        let author =
            Author { tool: Some("sync".into()), ..Author::new(ChangeKind::Refused, agent) };
        known
            .map_or_else(|| self.keep_version(file, author, ours, theirs), |known| Ok(known.id))
            .map(Some)
    }

    /// Synced versions that this copy won't get: it is in conflict, or doesn't sync their branch.
    pub(in crate::engine) fn synced_elsewhere(&self, file: &File) -> Result<Vec<Elsewhere>> {
        let (Some(member), mut found) = (&self.room, Vec::new()) else { return Ok(Vec::new()) };
        for (branch, files) in &member.replica.files.0 {
            let Some(Latest { offer, member: sender, checkout, .. }) = files.get(&file.path) else {
                continue;
            };
            let is_recent = *sender != member.identity.member
                && self.now.since(offer.time) < limits::OVERLAP_IDLE;
            let result = match file.tree == MAIN && self.sync.branch.as_ref() == Some(branch) {
                true => self.rooms_version(file)?,
                false => is_recent.then(|| {
                    offer.stamp.state.content.version.map_or(Content::ABSENT, Content::opaque)
                }),
            };
            let change = |result| {
                Unmerged::new(
                    &Content::UNKNOWN,
                    &result,
                    offer.agent.clone(),
                    Some(branch.clone()),
                    offer.time,
                )
            };
            found.extend(
                result
                    .map(|result| Elsewhere { checkout: checkout.clone(), change: change(result) }),
            );
        }
        Ok(found)
    }
}
