//! Keeps the main worktree's files equal to those of the room's other members.
//!
//! This file decides when a file is looked at, `step` what is then done with it, `git` whether git
//! changed it, and `post` how its bytes travel. `docs/protocol.md` has the reasons.

mod control;
mod git;
mod post;
mod step;
mod stored;
mod track;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use mflow_protocol::{Change, ChangeKind, LeaseId, LeaseKind, RepoPath, Result, Scope, Timestamp};
use rand::RngExt;

use super::Engine;
use crate::host::Freshness;
use crate::leases::Lease;
use crate::room::{Latest, Member, Parcels, Piece, Stamp};
use crate::store::{File, Saved, Store};
use crate::trees::{MAIN, file_region, gate};
use step::Urge;
use track::Track;

#[derive(Clone, Copy, Debug)]
struct Switch {
    seed: u64,
    is_paused: bool,
}

pub struct Syncing {
    switch: Saved<(), Switch>,
    tracks: Saved<RepoPath, Track>,
    /// Absent where sync is off.
    branch: Option<String>,
    /// This checkout, in clocks.
    writer: u64,
    pending: BTreeSet<RepoPath>,
    /// Someone here is writing them.
    busy: BTreeSet<RepoPath>,
    /// Their bytes are awaited: when to ask next, and how often that was done.
    lacking: BTreeMap<RepoPath, (Timestamp, u32)>,
    left_out: BTreeMap<RepoPath, String>,
    /// On this connection.
    offered: BTreeMap<RepoPath, Stamp>,
    parcels: Parcels,
    outbox: VecDeque<Piece>,
    /// Until then, pieces are taken to be still coming.
    receiving_until: Timestamp,
    rests_until: Timestamp,
    git_ran_at: Timestamp,
}

impl Syncing {
    pub fn load(store: &Store) -> Result<Self> {
        Ok(Self {
            switch: Saved::load(store, "sync")?,
            tracks: Saved::load(store, "track")?,
            branch: None,
            writer: 0,
            pending: BTreeSet::new(),
            busy: BTreeSet::new(),
            lacking: BTreeMap::new(),
            left_out: BTreeMap::new(),
            offered: BTreeMap::new(),
            parcels: Parcels::default(),
            outbox: VecDeque::new(),
            receiving_until: Timestamp(0),
            rests_until: Timestamp(0),
            git_ran_at: Timestamp(0),
        })
    }

    pub fn save(&mut self, store: &Store) -> Result<()> {
        self.switch.save(store)?;
        self.tracks.save(store)
    }
}

fn file(path: &RepoPath) -> File {
    File { tree: MAIN, path: path.clone() }
}

impl Engine {
    /// For a checkout that has just joined its room.
    pub fn sync_branch(&mut self, branch: String) {
        if self.sync.switch.is_empty() {
            self.sync.switch.insert((), Switch { seed: self.rng.random(), is_paused: false });
        }
        // A copy of the checkout has the same seed, and another member's id.
        let member = self.room.as_ref().map_or(0, |member| member.identity.member.0);
        self.sync.writer = self.sync.switch[&()].seed ^ member;
        self.sync.tracks.retain(|_, track| track.branch == branch);
        self.sync.branch = Some(branch);
        let root = self.trees.root(MAIN).clone();
        self.tree(&root);
        let changed = self.host.files().uncommitted(&root, None).into_iter().map(|it| it.path);
        self.sync.pending = changed.chain(self.sync.tracks.keys().cloned()).collect();
    }

    fn latest(&self, path: &RepoPath) -> Option<&Latest> {
        self.room.as_ref()?.replica.files.get(self.sync.branch.as_ref()?, path)
    }

    /// Whether it may be sent, and written whatever a peer says. A peer's ignore file could lay others bare.
    fn may_travel(&mut self, path: &RepoPath) -> bool {
        let is_rules =
            |name: &str| [".gitignore", ".mflowignore", ".ignore"].contains(&&*name.to_lowercase());
        !path.is_root()
            && !path.is_setting()
            && !path.as_str().split('/').any(is_rules)
            && self.is_shared(MAIN, path)
    }

    /// Whether its changes reach the room by sync, and so are no overlap.
    pub(super) fn is_synced(&mut self, file: &File) -> bool {
        file.tree == MAIN
            && self.sync.branch.is_some()
            && self.sync.tracks.get(&file.path).is_none_or(|track| track.conflict.is_none())
            && self.host.files().branch(self.trees.root(MAIN)) == self.sync.branch
            && self.may_travel(&file.path)
    }

    pub(super) fn note_for_sync(&mut self, file: &File) {
        if file.tree == MAIN && self.sync.branch.is_some() {
            self.sync.pending.insert(file.path.clone());
        }
    }

    /// Deletions wait until they stop, in case it is the whole checkout that is being deleted.
    pub(super) fn note_change_for_sync(&mut self, file: &File, change: &Change) {
        const SETTLING: Duration = Duration::from_secs(1);
        if change.after.is_none() && change.kind != ChangeKind::Edit {
            self.sync.rests_until = self.now + SETTLING;
        }
        self.note_for_sync(file);
    }

    /// The log may be another, and whatever was under way is gone.
    pub(super) fn sync_anew(&mut self) {
        let (Some(member), Some(branch)) = (&self.room, &self.sync.branch) else { return };
        let shared = member.replica.files.0.get(branch).into_iter().flat_map(BTreeMap::keys);
        let differs = |path: &&RepoPath| {
            self.sync.tracks.get(path).map(Track::last)
                != self.latest(path).map(|it| &it.offer.stamp)
        };
        let paths: Vec<_> =
            shared.chain(self.sync.tracks.keys()).filter(differs).cloned().collect();
        self.sync.pending.extend(paths);
        self.sync.offered.clear();
        self.sync.outbox.clear();
    }

    fn is_being_written(&self, path: &RepoPath, but_for: Option<LeaseId>) -> bool {
        let held = self.leases.held_in(&[file_region(&file(path))]);
        held.into_iter().any(|Lease { ask, token, .. }| {
            let writes =
                !ask.shared && !matches!(ask.kind, LeaseKind::Claim | LeaseKind::Reservation);
            writes && token.is_some() && Some(ask.id) != but_for
        })
    }

    /// The files that a lease names one by one, and those in its folders that wait to be looked at.
    fn paths_of(&self, lease: &Lease) -> BTreeSet<RepoPath> {
        let mut paths = BTreeSet::new();
        for region in lease.ask.regions.iter().filter(|region| region.space == MAIN) {
            let waiting = self.sync.pending.iter().chain(&self.sync.busy);
            let is_in = |path: &&RepoPath| region.scope.overlaps(&Scope::File(path.key()));
            match region.scope {
                Scope::File(_) => paths.extend(region.label.parse::<RepoPath>()),
                _ => paths.extend(waiting.filter(is_in).cloned()),
            }
        }
        paths
    }

    /// Its holder is to find the files as their last holder left them.
    pub(super) fn sync_for_grant(&mut self, id: LeaseId) -> Result<()> {
        let Some(lease) = self.leases.get(id).filter(|_| self.sync.branch.is_some()) else {
            return Ok(());
        };
        let mut paths = self.paths_of(lease);
        paths.retain(|path| {
            self.sync.pending.contains(path)
                || self.sync.busy.contains(path)
                || self.sync.tracks.get(path).is_some_and(|track| track.from_git.is_some())
        });
        self.sync_now(paths.into_iter().collect(), Urge::Grant(id)).map(drop)
    }

    /// Runs before the room hears of the release, so that the change goes ahead of it.
    pub(super) fn sync_for_release(&mut self, lease: &Lease) -> Result<()> {
        if self.sync.branch.is_none() || lease.token.is_none() {
            return Ok(());
        }
        if lease.ask.regions.iter().any(|region| region.overlaps(&gate(MAIN))) {
            self.sync.git_ran_at = self.now;
        }
        // A tool call's writes have been observed by now, and a command's have not.
        if lease.ask.kind != LeaseKind::Edit && self.leases.trees_with_hidden_changes().is_empty() {
            if lease.ask.regions.iter().any(|region| !matches!(region.scope, Scope::File(_))) {
                self.take_news(Freshness::Complete)?;
                self.read_all_news()?;
                for file in self.capture(|file, _| file.tree == MAIN)? {
                    self.observe(&file)?;
                }
            }
            self.paths_of(lease).iter().try_for_each(|path| self.observe(&file(path)).map(drop))?;
        }
        self.sync.pending.append(&mut self.sync.busy);
        let mut paths = self.paths_of(lease);
        paths.retain(|path| self.sync.pending.contains(path));
        self.sync_now(paths.into_iter().collect(), Urge::Usual).map(drop)
    }

    fn has_sync_work(&self) -> bool {
        let has_work = !self.sync.pending.is_empty() || !self.sync.outbox.is_empty();
        has_work && self.room.as_ref().is_some_and(Member::has_room_for_files)
    }

    pub(super) fn sync_deadline(&self) -> Option<Timestamp> {
        self.has_sync_work().then_some(self.sync.rests_until)
    }

    /// One slice of what nobody is waiting for, with a rest after it in which hooks are answered.
    pub(super) fn sync_some(&mut self) -> Result<bool> {
        const REST: Duration = Duration::from_millis(1);
        const WHILE_PAUSED: Duration = Duration::from_millis(250);
        self.ask_for_lacking()?;
        let Syncing { pending, busy, lacking, parcels, .. } = &mut self.sync;
        let is_ready = self.room.as_ref().is_some_and(Member::is_ready);
        if is_ready && pending.is_empty() && busy.is_empty() && lacking.is_empty() {
            *parcels = Parcels::default();
        }
        if self.now < self.sync.rests_until || !self.has_sync_work() {
            return Ok(false);
        }
        let paths = self.sync.pending.iter().take(step::SLICE).cloned().collect();
        let has_run = self.send_from_outbox() || self.sync_now(paths, Urge::Usual)?;
        self.sync.rests_until =
            self.sync.rests_until.max(self.now + if has_run { REST } else { WHILE_PAUSED });
        Ok(has_run)
    }
}
