//! Keeps what was lost as a buried version, tells whom it concerns, and settles it again.

use std::collections::HashSet;

use mflow_client::history::{self, Loss, Pending, Write};
use mflow_protocol::{
    AgentId, Applied, Change, ChangeId, ChangeKind, Error, EventData, EventKind, FileHistory,
    Reply, Result, limits,
};
use mflow_text::{Content, merge};

use super::calls::CallKey;
use super::notes::Note;
use super::observe::Transition;
use super::uncommitted::AfterReset;
use super::{Engine, Revision, wording};
use crate::store::{Author, File};

impl Engine {
    /// Keeps an ignored file's bytes, which nothing else has, before a command replaces or removes it.
    pub(super) fn keep_ignored(&mut self, file: &File, key: &CallKey, tool: &str) -> Result<()> {
        let content = self.read(file).content;
        let size = content.bytes().map_or(0, <[u8]>::len);
        if (1..=limits::KEPT_IGNORED_BYTES).contains(&size) {
            let author =
                Author::new(ChangeKind::Buried, Some(key.agent.clone())).in_call(&key.id, tool);
            let id = self.keep_version(file, author, Content::ABSENT, content)?;
            // Most are logs, whose loss is nothing to report.
            self.store.settle(id, "")?;
        }
        Ok(())
    }

    pub(super) fn dismiss(&mut self, id: ChangeId) -> Result<Reply> {
        if self.located(id)?.change.kind.is_applied() {
            return Err(Error::usage(format!("change {id} is no refused or buried version"))
                .hint("`mflow log --kept` lists those"));
        }
        self.store.settle(id, "").map(|()| Reply::Applied(Applied::default()))
    }

    /// Journals a version that is not in the file.
    pub(super) fn keep_version(
        &mut self,
        file: &File,
        author: Author,
        from: Content,
        to: Content,
    ) -> Result<ChangeId> {
        let modes = [self.store.head(file)?.and_then(|head| head.mode); 2];
        let step = Transition { before: from, after: to, modes };
        Ok(self.journal(file, author, &step, Default::default(), self.now)?.id)
    }

    /// The uncommitted work that a change drops without its author having seen it. Called before
    /// the change is journaled.
    pub(super) fn find_loss(
        &mut self,
        file: &File,
        author: &Author,
        step: &Transition,
        is_contested: bool,
    ) -> Result<Option<Loss>> {
        let Transition { before, after, .. } = step;
        let writer = author.agent.as_ref();
        let seen =
            writer.map(|writer| self.view(writer, file)).transpose()?.and_then(|view| view.base);
        if !before.exists() || before == after || seen == Some(before.into()) {
            return Ok(None);
        }
        let seen = self.store.content(seen.and_then(|seen| seen.version))?;
        let (candidates, kind) = (&author.candidates[..], author.kind);
        let write = Write { writer, candidates, kind, seen: &seen, before, after, is_contested };
        let history = self.store.history(file, ChangeId(0), limits::CHANGES_CHECKED_FOR_LOSS)?;
        let is_moved = !after.exists() && self.store.has_just_arrived(file, before, self.now)?;
        if is_moved || !self.host.is_worktree(self.trees.root(file.tree)) {
            return Ok(None);
        }
        // What `git reset --hard` drops with a commit is meant to go, and git still has it.
        let after_reset =
            if kind == ChangeKind::Git { AfterReset::Committed } else { AfterReset::Uncommitted };
        if history.changes.iter().any(|change| write.threatens(change)) {
            let pending = self.pending_lately(file, &history, after_reset)?;
            let loss =
                history::find_loss(&write, &history, &pending, &|it| self.store.content(it))?;
            if loss.is_some() {
                return Ok(loss);
            }
        }
        // Git's own changes to a renamed file are followed elsewhere.
        if kind != ChangeKind::Git && history.changes.iter().any(|change| change.before.is_none()) {
            return self.find_loss_across_moves(file, &write, history);
        }
        Ok(None)
    }

    /// The same for work that was done under an earlier name of the file.
    fn find_loss_across_moves(
        &mut self,
        file: &File,
        write: &Write<'_>,
        own: FileHistory,
    ) -> Result<Option<Loss>> {
        let changes = self.lineage_of(file, ChangeId(0), limits::CHANGES_CHECKED_FOR_LOSS)?;
        if !changes.iter().any(|it| it.path != file.path && write.threatens(it)) {
            return Ok(None);
        }
        let lineage = FileHistory { changes, ..own };
        let (root, mut pending) = (self.trees.root(file.tree).clone(), Vec::new());
        if self.host.committed(&root, &file.path, Revision::HEAD).exists() {
            pending = self.pending_lately(file, &lineage, AfterReset::Uncommitted)?;
        } else {
            pending.extend(self.uncommitted_changes(file)?.iter().rev().map(Pending::plain));
        }
        pending.retain(|it| it.change.path != file.path);
        history::find_loss(write, &lineage, &pending, &|version| self.store.content(version))
    }

    /// Lines that came with a move are lost to those who wrote them, and not only to the mover.
    fn with_earlier_authors(&mut self, file: &File, loss: &Loss) -> Result<Loss> {
        let (mut loss, has) = (loss.clone(), loss.from.line_set());
        let gone: HashSet<_> = loss
            .to
            .lines()
            .into_iter()
            .filter(|it| !has.contains(it))
            .map(<[u8]>::to_vec)
            .collect();
        let lineage = self.lineage_of(file, ChangeId(0), limits::CHANGES_CHECKED_FOR_LOSS)?;
        for change in lineage.into_iter().filter(|it| it.path != file.path) {
            let (before, after) =
                (self.store.content(change.before)?, self.store.content(change.after)?);
            let had = before.line_set();
            if after.lines().into_iter().any(|line| gone.contains(line) && !had.contains(line)) {
                loss.victims
                    .extend(change.worker().filter(|it| !it.is_person()).cloned().map(Some));
                loss.candidates.extend(change.candidates);
            }
        }
        Ok(loss)
    }

    /// `suspects` may be the writer, where that is unsure.
    pub(super) fn report_loss(
        &mut self,
        file: &File,
        writer: Option<&AgentId>,
        suspects: &[AgentId],
        loss: &Loss,
    ) -> Result<()> {
        let loss = &self.with_earlier_authors(file, loss)?;
        let author = Author {
            candidates: loss.candidates.iter().cloned().collect(),
            ..Author::new(ChangeKind::Buried, loss.victims.iter().flatten().next().cloned())
        };
        let id = self.keep_version(file, author, loss.from.clone(), loss.to.clone())?;
        let current = self.store.content(self.store.head(file)?.and_then(|head| head.version))?;
        let overlaps = !merge(&loss.from, &current, &loss.to).conflicts.is_empty();
        let note =
            Note::of_loss(wording::lost(&file.path, loss, (writer, suspects), id, overlaps), id);
        let mut is_heard = loss.victims.contains(&None);
        for victim in loss.victims.iter().flatten().chain(&loss.candidates) {
            is_heard |= self.nearest_live(victim).is_some();
            self.leave_note(victim, note.clone());
        }
        for victim in &loss.victims {
            let data = EventData {
                agent: victim.clone(),
                paths: vec![file.path.as_str().to_owned()],
                others: writer.into_iter().cloned().collect(),
                change: Some(id),
                ..EventData::default()
            };
            self.emit(EventKind::EditLost, data)?;
        }
        // An agent that tidies up after sessions that are over is working alone.
        for writer in writer.into_iter().chain(suspects).filter(|_| is_heard) {
            self.leave_note(writer, note.clone());
        }
        Ok(())
    }

    /// Lines that were gone only for a moment, or went to another file, were not lost.
    pub(super) fn settle_returned_losses(
        &mut self,
        file: &File,
        change: &Change,
        current: &Content,
    ) -> Result<()> {
        let mut losses = self.store.open_losses(file)?;
        if change.before.is_none()
            && self.store.unresolved_losses()? > 0
            && let Some(moved) = self.store.move_of(file.tree, change)?
        {
            losses
                .extend(self.store.open_losses(&File { tree: file.tree, path: moved.from.path })?);
        }
        for loss in losses {
            let [from, to] = [loss.before, loss.after].map(|version| self.store.content(version));
            let (from, to, current) = (from?.with_lf(), to?.with_lf(), current.with_lf());
            if merge(&from, &current, &to).equals(&current) {
                self.store.settle(loss.id, change.call.as_deref().unwrap_or_default())?;
            }
        }
        Ok(())
    }
}
