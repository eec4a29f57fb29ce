//! Other checkouts' unmerged changes to the file that an agent is about to edit.
//!
//! A lease on my copy of a file says nothing about yours, so each checkout's changes are held
//! against the others': teammates' through the room, and linked worktrees' directly.

use mflow_protocol::{
    AgentId, Change, ChangeKind, EventData, EventKind, Intent, Overlap, Result, Root, Timestamp,
    limits,
};
use mflow_text::Content;
use serde::{Deserialize, Serialize};

use super::{Engine, Revision, wording};
use crate::room::{Standing, Unmerged};
use crate::store::{File, Known, Warned};

/// What a file held before this checkout's unmerged changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    version: Known,
    agent: Option<AgentId>,
    time: Timestamp,
    /// The last change may have been git's, which brings in others' work or takes ours away.
    needs_review: bool,
}

/// A change, and the checkout that has it.
pub struct Elsewhere {
    pub checkout: String,
    pub change: Unmerged,
}

#[derive(Default)]
pub struct Warnings {
    pub refusal: Option<String>,
    pub notes: Vec<String>,
}

impl Engine {
    pub(super) fn note_unmerged(&mut self, file: &File, change: &Change) {
        let earlier = self.origins.get(file).map(|origin| (origin.version, origin.needs_review));
        let is_edit =
            !matches!(change.kind, ChangeKind::Shell | ChangeKind::External | ChangeKind::Git);
        if earlier.is_none() && !is_edit && self.room.is_none() && !self.trees.has_linked() {
            return;
        }
        // An edit on top of an unreviewed change hides what git did, so that is reviewed first.
        let (version, needs_review) = earlier.unwrap_or((Known { version: change.before }, false));
        let version = if needs_review && is_edit {
            self.reviewed(file, version, Known { version: change.before })
        } else {
            version
        };
        self.origins.insert(
            file.clone(),
            Origin { version, agent: change.agent.clone(), time: self.now, needs_review: !is_edit },
        );
        self.unpublished.extend(self.room.is_some().then(|| file.clone()));
    }

    /// A file that is as HEAD has it differs from the main line only by this branch's commits.
    fn reviewed(&mut self, file: &File, origin: Known, current: Known) -> Known {
        if origin == current {
            return origin;
        }
        let root = self.trees.root(file.tree);
        let head = self.host.committed(root, &file.path, Revision::HEAD);
        if current != (&head).into() {
            return origin;
        }
        let base = self
            .host
            .merge_base(root)
            .map_or(head, |base| self.host.committed(root, &file.path, Revision::Commit(&base)));
        if self.store.keep(&base, self.now).is_ok() { (&base).into() } else { origin }
    }

    fn unmerged(&mut self, file: &File) -> Result<Option<Unmerged>> {
        let Some(mut origin) = self.origins.get(file).cloned() else { return Ok(None) };
        let current = Known { version: self.store.head(file)?.and_then(|head| head.version) };
        if origin.needs_review {
            origin = Origin {
                version: self.reviewed(file, origin.version, current),
                needs_review: false,
                ..origin
            };
            self.origins.insert(file.clone(), origin.clone());
        }
        if origin.version == current || !self.is_shared(file.tree, &file.path) {
            self.origins.remove(file);
            return Ok(None);
        }
        let (before, after) =
            (self.store.content(origin.version.version)?, self.store.content(current.version)?);
        Ok(Some(Unmerged::new(
            &before,
            &after,
            origin.agent,
            self.host.branch(self.trees.root(file.tree)),
            origin.time,
        )))
    }

    /// Runs before a lease is released in the room, so that its next holder has heard of the change.
    pub(super) fn publish(&mut self) -> Result<()> {
        while let Some(file) = self.unpublished.pop_first() {
            let change = if self.is_synced(&file) { None } else { self.unmerged(&file)? };
            self.room.iter_mut().for_each(|member| {
                member.publish(self.now, file.tree, file.path.clone(), change.clone())
            });
        }
        Ok(())
    }

    pub(super) fn publish_all(&mut self) -> Result<()> {
        self.unpublished.extend(self.origins.keys().cloned());
        self.publish()
    }

    /// Forgets the changes of worktrees that are gone, or have been idle for a day.
    pub(super) fn forget_idle_changes(&mut self) {
        let is_recent = |origin: &Origin| self.now.since(origin.time) < limits::OVERLAP_IDLE;
        let mut active: std::collections::BTreeSet<_> = self
            .origins
            .iter()
            .filter(|(_, origin)| is_recent(origin))
            .map(|(file, _)| file.tree)
            .collect();
        active.retain(|tree| self.host.is_worktree(self.trees.root(*tree)));
        self.unpublished.extend(
            self.origins
                .keys()
                .filter(|file| self.room.is_some() && !active.contains(&file.tree))
                .cloned(),
        );
        self.origins.retain(|file, _| active.contains(&file.tree));
    }

    fn changes_elsewhere(&mut self, file: &File) -> Result<Vec<Elsewhere>> {
        let mut found = self.synced_elsewhere(file)?;
        for tree in self.trees.all().filter(|tree| *tree != file.tree).collect::<Vec<_>>() {
            let (theirs, root) =
                (File { tree, path: file.path.clone() }, self.trees.root(tree).clone());
            if self.origins.contains_key(&theirs) && self.host.is_worktree(&root) {
                self.observe(&theirs)?;
                found.extend(
                    self.unmerged(&theirs)?
                        .map(|change| Elsewhere { checkout: root.to_string(), change }),
                );
            }
        }
        if let Some(member) = &self.room {
            let others = member.replica.checkouts.iter().filter(|((owner, _), checkout)| {
                *owner != member.identity.member
                    && self.now.since(checkout.active_at) < limits::OVERLAP_IDLE
            });
            found.extend(others.filter_map(|(_, checkout)| {
                Some(Elsewhere {
                    checkout: checkout.name.clone(),
                    change: checkout.changes.get(&file.path)?.clone(),
                })
            }));
        }
        Ok(found)
    }

    /// Tells an agent of each change once, and refuses a write that would conflict with it once.
    pub(super) fn warn_of_overlaps(
        &mut self,
        agent: &AgentId,
        file: &File,
        intent: &Intent,
        versions: (&Content, Option<&Content>),
        warned: &mut Vec<Warned>,
    ) -> Result<Warnings> {
        let (current, expected) = versions;
        let (earlier, mut warnings) = (std::mem::take(warned), Warnings::default());
        for other in self.changes_elsewhere(file)? {
            let before = other.change.standing(current);
            let conflicts = match expected.map(|expected| other.change.standing(expected)) {
                _ if before == Standing::Contains => continue,
                Some(after) => after == Standing::Conflicts,
                None => before == Standing::Conflicts || *intent != Intent::Amend,
            };
            let known = earlier.iter().find(|known| {
                known.checkout == other.checkout && known.result == other.change.result
            });
            let was_refused = known.is_some_and(|known| known.was_refused);
            let reason = if conflicts && !was_refused {
                warnings
                    .refusal
                    .get_or_insert_default()
                    .push_str(&wording::overlap(&file.path, &other, true));
                Some("refused once, since it would conflict")
            } else if known.is_none() {
                warnings.notes.push(wording::overlap(&file.path, &other, false));
                Some("no conflict")
            } else {
                conflicts.then_some("it conflicts, and went ahead")
            };
            if let Some(reason) = reason {
                let (paths, others) = (
                    vec![file.path.as_str().to_owned()],
                    other.change.agent.iter().cloned().collect(),
                );
                let data = EventData {
                    agent: Some(agent.clone()),
                    paths,
                    others,
                    peer: Some(other.checkout.clone()),
                    reason: Some(reason.into()),
                    ..EventData::default()
                };
                self.emit(EventKind::EditOverlap, data)?;
            }
            warned.push(Warned {
                checkout: other.checkout,
                result: other.change.result,
                was_refused: was_refused || conflicts,
            });
        }
        Ok(warnings)
    }

    pub(super) fn overlaps(&mut self, root: &Root) -> Result<Vec<Overlap>> {
        let tree = self.tree(root);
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
        let paths: std::collections::BTreeSet<_> = self
            .origins
            .keys()
            .filter(|file| file.tree != tree)
            .map(|file| &file.path)
            .chain(remote)
            .chain(synced)
            .chain(&conflicts)
            .cloned()
            .collect();
        let mut overlaps = Vec::new();
        for file in paths.into_iter().map(|path| File { tree, path }) {
            let mut kept = self.keep_rooms_version(&file)?;
            for Elsewhere { checkout, change } in self.changes_elsewhere(&file)? {
                let (standing, is_changed_here) =
                    (change.standing(&self.read(&file).content), self.unmerged(&file)?.is_some());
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
        Ok(overlaps)
    }
}
