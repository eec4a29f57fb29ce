//! Asks [`mflow_client::history`] whose uncommitted work, and whose lines, a file holds.

use mflow_client::history::{Blame, Pending, Uncommitted};
use mflow_platform::git::{Arrival, Visit};
use mflow_protocol::{Change, ChangeId, FileHistory, Result, Reversal, limits};
use mflow_text::{Content, hunks};

use super::Sources;
use crate::store::{File, is_fatal};

/// What the work of a commit counts as, once a reset has taken HEAD off that commit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AfterReset {
    Committed,
    Uncommitted,
}

impl Sources<'_> {
    /// What `commit` lacks of a file. Where git can't say, that is every change.
    fn pending_in(
        &mut self,
        file: &File,
        history: &FileHistory,
        commit: Option<&str>,
    ) -> Result<Vec<Pending>> {
        let store = self.store;
        let (load, git) = (|version| store.content(version), self.git(file.tree)?);
        match git.map(|git| Uncommitted::find(history, commit, git, &load)) {
            Some(Err(error)) if is_fatal(&error) => Err(error),
            Some(Ok(uncommitted)) => Ok(uncommitted.pending),
            _ => Ok(Uncommitted::all(history).pending),
        }
    }

    /// The file's uncommitted changes, newest first. With it come those under its earlier name.
    pub fn uncommitted_changes(&mut self, file: &File) -> Result<Vec<Change>> {
        let (head, mut changes) = (self.head(file.tree), Vec::new());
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

    /// The commits at which HEAD has been since the file last changed, newest first.
    pub fn visits_since(&mut self, file: &File, history: &FileHistory) -> Result<Vec<Visit>> {
        let mut visits = self.recent_heads(file.tree)?;
        let then = history.changes.last().and_then(|last| last.head.as_ref());
        // A change may have been journaled in the middle of a command that moved HEAD several times.
        if let Some(at) = visits.iter().rposition(|visit| Some(&visit.commit) == then) {
            visits.truncate(at + 2);
        }
        Ok(visits)
    }

    /// What was uncommitted just before the change that is about to be journaled. By now, HEAD may
    /// have moved on from the commit that has it.
    pub fn pending_lately(
        &mut self,
        file: &File,
        history: &FileHistory,
        after_reset: AfterReset,
    ) -> Result<Vec<Pending>> {
        let head = self.head(file.tree);
        let now = self.pending_in(file, history, head.as_deref())?;
        let mut visits =
            if now.is_empty() { Vec::new() } else { self.visits_since(file, history)? };
        // A stash resets HEAD to where it is.
        let is_reset =
            |pair: &[Visit]| pair[0].arrival == Arrival::Reset && pair[0].commit != pair[1].commit;
        if after_reset == AfterReset::Uncommitted
            && let Some(at) = visits.windows(2).position(is_reset)
        {
            visits.truncate(at + 1);
        }
        let blob_in = |sources: &mut Self, commit: Option<&str>| {
            sources.git(file.tree).map(|git| git?.file(commit, &file.path).ok()?)
        };
        let exists = history.changes.last().is_some_and(|last| last.after.is_some());
        let mut tried = vec![blob_in(self, head.as_deref())?];
        // A commit that lacks the file can't tell how much of it was committed.
        let mut least = (tried[0].is_some() || !exists).then(|| now.clone());
        for visit in visits {
            let blob = blob_in(self, Some(&visit.commit))?;
            if (blob.is_some() || !exists) && !tried.contains(&blob) {
                tried.push(blob);
                let pending = self.pending_in(file, history, Some(&visit.commit))?;
                least = least.filter(|it| it.len() <= pending.len()).or(Some(pending));
            }
        }
        Ok(least.unwrap_or(now))
    }

    /// The changes that stayed with the commit that HEAD has just left. That is `from`, if it is known.
    pub fn left_behind(
        &mut self,
        file: &File,
        history: &FileHistory,
        from: Option<&str>,
    ) -> Result<Reversal> {
        let carried = match from {
            Some(_) => self.pending_in(file, history, from)?,
            None => self.pending_lately(file, history, AfterReset::Committed)?,
        };
        let head = self.head(file.tree);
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
    pub fn lineage_of(&self, file: &File, after: ChangeId, most: usize) -> Result<Vec<Change>> {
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
    pub fn line_authors(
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
    pub fn dropped_by(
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
