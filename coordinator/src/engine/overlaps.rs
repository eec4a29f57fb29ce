//! Other checkouts' unmerged changes to the file that an agent is about to edit.
//!
//! A lease on my copy of a file says nothing about yours, so each checkout's changes are held
//! against the others': teammates' through the room, and linked worktrees' directly.

use std::collections::BTreeSet;

use mflow_protocol::{
    AgentId, Change, ChangeKind, Overlap, Reply, Result, Root, Timestamp, limits,
};

use super::Engine;
use super::clients::Ticket;
use super::jobs::{Then, then};
use crate::guard::{Difference, OtherChange};
use crate::host::Revision;
use crate::room::{Elsewhere, Standing, Unmerged};
use crate::sources::Sources;
use crate::store::{File, Known, Saved, Store};

/// What a file held before this checkout's unmerged changes.
#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub(super) version: Known,
    pub(super) agent: Option<AgentId>,
    pub(super) time: Timestamp,
    /// The last change may have been git's, which brings in others' work or takes ours away.
    pub(super) needs_review: bool,
}

pub struct Overlaps {
    origins: Saved<File, Origin>,
    /// The room has yet to hear how these stand.
    unpublished: BTreeSet<File>,
}

impl Overlaps {
    pub fn load(store: &Store) -> Result<Self> {
        Ok(Self { origins: Saved::load(store, "origin")?, unpublished: BTreeSet::new() })
    }

    pub fn save(&mut self, store: &Store) -> Result<()> {
        self.origins.save(store)
    }

    pub fn publish_again(&mut self, file: File) {
        self.unpublished.insert(file);
    }
}

/// A file that is as HEAD has it differs from the main line only by this branch's commits.
fn reviewed(
    sources: &mut Sources<'_>,
    file: &File,
    origin: Known,
    current: Known,
) -> Result<Known> {
    if origin == current {
        return Ok(origin);
    }
    let head = sources.committed(file, Revision::HEAD)?;
    if current != (&head).into() {
        return Ok(origin);
    }
    let (files, root) = sources.repository(file.tree)?;
    let base = files
        .merge_base(root)
        .map_or(head, |base| files.committed(root, &file.path, Revision::Commit(&base)));
    let known = (&base).into();
    sources.contents.made.push(base);
    Ok(known)
}

impl Engine {
    pub(super) fn note_unmerged(&mut self, file: &File, change: &Change) -> Result<()> {
        let earlier =
            self.overlaps.origins.get(file).map(|origin| (origin.version, origin.needs_review));
        let is_edit =
            !matches!(change.kind, ChangeKind::Shell | ChangeKind::External | ChangeKind::Git);
        if earlier.is_none() && !is_edit && self.room.is_none() && !self.trees.has_linked() {
            return Ok(());
        }
        // An edit on top of an unreviewed change hides what git did, so that is reviewed first.
        let (version, needs_review) = earlier.unwrap_or((Known { version: change.before }, false));
        let version = if needs_review && is_edit {
            self.work_here(|it| reviewed(it, file, version, Known { version: change.before }))?
        } else {
            version
        };
        self.overlaps.origins.insert(
            file.clone(),
            Origin { version, agent: change.agent.clone(), time: self.now, needs_review: !is_edit },
        );
        self.overlaps.unpublished.extend(self.room.is_some().then(|| file.clone()));
        Ok(())
    }

    fn last_version(&self, file: &File) -> Result<Known> {
        Ok(Known { version: self.store.head(file)?.and_then(|head| head.version) })
    }

    /// Asks git in advance what would otherwise be asked while everyone waits.
    pub(super) fn review_origins(&mut self, files: Vec<File>, next: Then) -> Result<()> {
        let mut due = Vec::new();
        for file in files {
            if let Some(origin) =
                self.overlaps.origins.get(&file).filter(|origin| origin.needs_review)
            {
                due.push((origin.version, self.last_version(&file)?, file));
            }
        }
        let review = move |sources: &mut Sources<'_>| {
            let each = due.iter().map(|(origin, current, file)| {
                Ok((reviewed(sources, file, *origin, *current)?, *current, file.clone()))
            });
            each.collect::<Result<Vec<_>>>()
        };
        self.consult(review, |engine, reviewed| {
            for (version, current, file) in reviewed? {
                if engine.last_version(&file)? == current
                    && let Some(origin) = engine.overlaps.origins.get_mut(&file)
                {
                    (origin.version, origin.needs_review) = (version, false);
                }
            }
            next(engine, ())
        })
    }

    fn difference(&mut self, file: &File) -> Result<Option<Difference>> {
        let Some(mut origin) = self.overlaps.origins.get(file).cloned() else { return Ok(None) };
        let current = self.last_version(file)?;
        if origin.needs_review {
            origin.version = self.work_here(|it| reviewed(it, file, origin.version, current))?;
            self.overlaps
                .origins
                .insert(file.clone(), Origin { needs_review: false, ..origin.clone() });
        }
        if origin.version == current || !self.is_shared(file.tree, &file.path) {
            self.overlaps.origins.remove(file);
            return Ok(None);
        }
        let branch = self.host.files().branch(self.trees.root(file.tree));
        Ok(Some(Difference {
            from: origin.version,
            to: current,
            agent: origin.agent,
            branch,
            time: origin.time,
        }))
    }

    /// Runs before a lease is released in the room, so that its next holder has heard of the change.
    pub(super) fn publish(&mut self) -> Result<()> {
        while let Some(file) = self.overlaps.unpublished.pop_first() {
            let change = if self.is_synced(&file) { None } else { self.difference(&file)? };
            let change = change.map(|it| it.describe(&self.store)).transpose()?;
            if let Some(member) = &mut self.room {
                member.publish(self.now, file.tree, file.path, change);
            }
        }
        Ok(())
    }

    pub(super) fn publish_all(&mut self) -> Result<()> {
        self.overlaps.unpublished.extend(self.overlaps.origins.keys().cloned());
        self.publish()
    }

    /// Forgets the changes of worktrees that are gone, or have been idle for a day.
    pub(super) fn forget_idle_changes(&mut self) {
        let is_recent = |origin: &Origin| self.now.since(origin.time) < limits::OVERLAP_IDLE;
        let mut active: BTreeSet<_> = self
            .overlaps
            .origins
            .iter()
            .filter(|(_, origin)| is_recent(origin))
            .map(|(file, _)| file.tree)
            .collect();
        active.retain(|tree| self.host.files().is_worktree(self.trees.root(*tree)));
        self.overlaps.unpublished.extend(
            self.overlaps
                .origins
                .keys()
                .filter(|file| self.room.is_some() && !active.contains(&file.tree))
                .cloned(),
        );
        self.overlaps.origins.retain(|file, _| active.contains(&file.tree));
    }

    /// The same file in each other worktree that has changed it.
    pub(super) fn in_other_worktrees(&mut self, file: &File) -> Vec<File> {
        let others = self.trees.roots().all().filter(|tree| *tree != file.tree);
        let others = others.map(|tree| File { tree, path: file.path.clone() });
        let mut changed: Vec<_> =
            others.filter(|other| self.overlaps.origins.contains_key(other)).collect();
        changed.retain(|other| self.is_worktree(other.tree));
        changed
    }

    /// As far as the journal has them.
    pub(super) fn changes_elsewhere(&mut self, file: &File) -> Result<Vec<OtherChange>> {
        let mut found: Vec<_> =
            self.synced_elsewhere(file)?.into_iter().map(OtherChange::InRoom).collect();
        for theirs in self.in_other_worktrees(file) {
            let name = self.trees.root(theirs.tree).to_string();
            found.extend(
                self.difference(&theirs)?
                    .map(|difference| OtherChange::InWorktree { name, difference }),
            );
        }
        if let Some(member) = &self.room {
            let others = member.replica.checkouts.iter().filter(|((owner, _), checkout)| {
                *owner != member.identity.member
                    && self.now.since(checkout.active_at) < limits::OVERLAP_IDLE
            });
            found.extend(others.filter_map(|(_, checkout)| {
                let change = checkout.changes.get(&file.path)?.clone();
                Some(OtherChange::InRoom(Elsewhere { checkout: checkout.name.clone(), change }))
            }));
        }
        Ok(found)
    }

    pub(super) fn serve_overlaps(&mut self, ticket: Ticket, root: &Root) -> Result<()> {
        let tree = self.tree(root);
        let mut theirs: Vec<_> =
            self.overlaps.origins.keys().filter(|it| it.tree != tree).cloned().collect();
        theirs.retain(|file| self.is_worktree(file.tree));
        let own = theirs.iter().map(|file| File { tree, path: file.path.clone() });
        let all = own.chain(theirs.clone()).collect();
        self.once_journaled(
            theirs,
            None,
            then(move |engine, _| {
                engine
                    .review_origins(all, then(move |engine, ()| engine.list_overlaps(ticket, tree)))
            }),
        )
    }

    fn list_overlaps(&mut self, ticket: Ticket, tree: u32) -> Result<()> {
        let conflicts = self.refresh_conflicts()?;
        let synced = self
            .room
            .iter()
            .flat_map(|member| member.replica.files.0.values())
            .flat_map(|files| files.keys());
        let remote = self
            .room
            .iter()
            .flat_map(|member| member.replica.checkouts.values())
            .flat_map(|checkout| checkout.changes.keys());
        let paths: BTreeSet<_> = self
            .overlaps
            .origins
            .keys()
            .filter(|file| file.tree != tree)
            .map(|file| &file.path)
            .chain(remote)
            .chain(synced)
            .chain(&conflicts)
            .cloned()
            .collect();
        let mut files = Vec::new();
        for file in paths.into_iter().map(|path| File { tree, path }) {
            let (kept, elsewhere) =
                (self.keep_rooms_version(&file)?, self.changes_elsewhere(&file)?);
            if !elsewhere.is_empty() {
                files.push((self.difference(&file)?.is_some(), kept, elsewhere, file));
            }
        }
        let compare = move |sources: &mut Sources<'_>| {
            let mut overlaps = Vec::new();
            for (is_changed_here, kept, elsewhere, file) in &files {
                let (here, is_changed_here, mut kept) =
                    (sources.read(file)?.content, *is_changed_here, *kept);
                for other in elsewhere {
                    let Elsewhere { checkout, change } = other.describe(sources.store)?;
                    let standing = change.standing(&here);
                    let conflicts =
                        standing == Standing::Conflicts && (is_changed_here || change.has_lines());
                    let Unmerged { agent, branch, time, .. } = change;
                    overlaps.extend((standing != Standing::Contains).then(|| Overlap {
                        path: file.path.clone(),
                        checkout,
                        agent,
                        branch,
                        time,
                        is_changed_here,
                        conflicts: conflicts || kept.is_some(),
                        kept: kept.take(),
                    }));
                }
            }
            Ok(Reply::Overlaps(overlaps))
        };
        self.answer_from(ticket, compare)
    }
}
