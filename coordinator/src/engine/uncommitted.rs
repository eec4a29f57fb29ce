//! Asks [`crate::history`] whose uncommitted work, and whose lines, a file holds.

use mflow_protocol::{Change, ChangeId, FileHistory, Result, Reversal, limits};

use super::{Engine, is_fatal};
use crate::history::{Blame, Pending, Uncommitted};
use crate::store::File;
use crate::text::{Content, hunks};

impl Engine {
    /// What `commit` lacks of a file. Where git can't say, that is every change.
    fn pending_in(
        &mut self,
        file: &File,
        history: &FileHistory,
        commit: Option<&str>,
    ) -> Result<Vec<Pending>> {
        let load = |version| self.store.content(version);
        let git = self.host.git(self.trees.root(file.tree));
        match git.map(|git| Uncommitted::find(history, commit, git, &load)) {
            Some(Err(error)) if is_fatal(&error) => Err(error),
            Some(Ok(uncommitted)) => Ok(uncommitted.pending),
            _ => Ok(Uncommitted::all(history).pending),
        }
    }

    /// The file's uncommitted changes, newest first. With it come those under its earlier name.
    pub(super) fn uncommitted_changes(&mut self, file: &File) -> Result<Vec<Change>> {
        let (head, mut changes) = (self.host.head(self.trees.root(file.tree)), Vec::new());
        let mut next = Some((file.clone(), ChangeId(u64::MAX)));
        while let Some((file, until)) = next.take() {
            let history = self.store.history(&file, ChangeId(0), limits::TRACED_CHANGES)?;
            let pending = self.pending_in(&file, &history, head.as_deref())?.into_iter().rev();
            for change in pending.map(|it| it.change).filter(|change| change.id < until) {
                if change.before.is_none() && next.is_none() {
                    let source = self.store.move_of(file.tree, &change)?.map(|moved| moved.from);
                    next = source
                        .map(|it| (File { tree: file.tree, path: it.path }, it.id.min(change.id)));
                }
                changes.push(change);
            }
        }
        Ok(changes)
    }

    /// What was uncommitted just before the change that is about to be journaled. By now, HEAD may
    /// have moved on from the commit that has it.
    pub(super) fn pending_lately(
        &mut self,
        file: &File,
        history: &FileHistory,
    ) -> Result<Vec<Pending>> {
        let root = self.trees.root(file.tree).clone();
        let head = self.host.head(&root);
        let mut least = self.pending_in(file, history, head.as_deref())?;
        let recent = if least.is_empty() { Vec::new() } else { self.host.recent_heads(&root) };
        let blob_in = |engine: &mut Self, commit: Option<&str>| {
            engine.host.git(&root).and_then(|git| git.file(commit, &file.path).ok()?)
        };
        let mut tried = vec![blob_in(self, head.as_deref())];
        for visit in recent {
            let blob = blob_in(self, Some(&visit.commit));
            if !least.is_empty() && !tried.contains(&blob) {
                tried.push(blob);
                let pending = self.pending_in(file, history, Some(&visit.commit))?;
                least = if pending.len() < least.len() { pending } else { least };
            }
        }
        Ok(least)
    }

    /// The changes that stayed with the commit that HEAD has just left.
    pub(super) fn left_behind(&mut self, file: &File, history: &FileHistory) -> Result<Reversal> {
        let (head, carried) =
            (self.host.head(self.trees.root(file.tree)), self.pending_lately(file, history)?);
        let mut left = self.pending_in(file, history, head.as_deref())?;
        left.retain(|it| {
            it.reverses.is_none() && carried.iter().all(|other| other.change.id != it.change.id)
        });
        Ok(left
            .iter()
            .map(|it| Reversal { undoes: vec![it.change.id], redoes: Vec::new() })
            .collect())
    }

    /// The changes since `after` to the file, and before that to the one that it was moved from.
    pub(super) fn lineage_of(
        &self,
        file: &File,
        after: ChangeId,
        most: usize,
    ) -> Result<Vec<Change>> {
        let mut changes = self.store.history(file, after, most)?.changes;
        let mut searched = changes.len();
        while let Some(start) = changes[..searched].iter().rposition(|it| it.before.is_none())
            && let Some(moved) = self.store.move_of(file.tree, &changes[start])?
            && changes.len() < most
        {
            let source = File { tree: file.tree, path: moved.from.path };
            let mut earlier = self.store.history(&source, after, most)?.changes;
            earlier.retain(|change| change.id < moved.from.id.min(moved.to.id));
            changes[start].before = moved.from.before;
            searched = earlier.len();
            changes.splice(..start, earlier);
        }
        Ok(changes)
    }

    /// For each line of the file's last version, the change since `after` that wrote it.
    pub(super) fn line_authors(
        &self,
        file: &File,
        after: ChangeId,
        most: usize,
    ) -> Result<Vec<Option<Change>>> {
        let changes = self.lineage_of(file, after, most)?;
        let owners = Blame::after(&changes, &|version| self.store.content(version))?.owners;
        let by_id: std::collections::HashMap<_, _> = changes.iter().map(|it| (it.id, it)).collect();
        Ok(owners.into_iter().map(|owner| Some((*by_id.get(&owner?)?).clone())).collect())
    }

    /// The changes since `after` whose lines the file has and `other` lacks, newest first.
    pub(super) fn dropped_by(
        &self,
        file: &File,
        current: &Content,
        other: &Content,
        after: ChangeId,
    ) -> Result<Vec<Change>> {
        let dropped: Vec<_> =
            hunks(&current.lines(), &other.lines()).into_iter().flat_map(|it| it.before).collect();
        if dropped.is_empty() {
            return Ok(Vec::new());
        }
        let authors = self.line_authors(file, after, limits::CHANGES_CHECKED_FOR_LOSS)?;
        let mut changes: Vec<_> =
            dropped.into_iter().filter_map(|line| authors.get(line)?.clone()).collect();
        changes.sort_by_key(|change| std::cmp::Reverse(change.id));
        changes.dedup();
        Ok(changes)
    }
}
