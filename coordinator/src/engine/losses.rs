//! Keeps what was lost as a buried version, tells whom it concerns, and settles it again.

use mflow_client::history::Loss;
use mflow_protocol::{
    AgentId, Applied, Change, ChangeId, ChangeKind, EditEvent, EditFacts, Error, Happening, Reply,
    Result, limits,
};
use mflow_text::Content;

use super::Engine;
use crate::agents::Note;
use crate::calls::CallKey;
use crate::journal::{self, LossReport, Transition};
use crate::store::{Author, File};
use crate::wording;

impl Engine {
    /// Keeps an ignored file's bytes, which nothing else has, before a command replaces or removes it.
    pub(super) fn keep_ignored(&mut self, file: &File, key: &CallKey, tool: &str) -> Result<()> {
        let root = self.trees.root(file.tree);
        let found = self.host.files().read_within(root, &file.path, limits::KEPT_IGNORED_BYTES);
        let content = found.ok().map(|found| found.content);
        if let Some(content) =
            content.filter(|it| it.bytes().is_some_and(|bytes| !bytes.is_empty()))
        {
            let author =
                Author::new(ChangeKind::Buried, Some(key.agent.clone())).in_call(&key.id, tool);
            let id = self.keep_version(file, author, Content::ABSENT, content)?;
            // Most are logs, whose loss is nothing to report.
            self.store.settle(id, "")?;
        }
        Ok(())
    }

    pub(super) fn dismiss(&mut self, id: ChangeId) -> Result<Reply> {
        if self.store.located(id)?.change.kind.is_applied() {
            return Err(Error::usage(format!("change {id} is no refused or buried version"))
                .hint("`mflow log --kept` lists those"));
        }
        self.store.dismiss(id).map(|()| Reply::Applied(Applied::default()))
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
        Ok(self.journal_now(file, author, &step, Default::default())?.id)
    }

    /// `suspects` may be the writer, where that is unsure.
    pub(super) fn report_loss(
        &mut self,
        file: &File,
        writer: Option<&AgentId>,
        suspects: &[AgentId],
        report: LossReport,
    ) -> Result<()> {
        let LossReport { loss, diff, overlaps } = &report;
        let author = Author {
            candidates: loss.candidates.iter().cloned().collect(),
            ..Author::new(ChangeKind::Buried, loss.victims.iter().flatten().next().cloned())
        };
        let id = self.keep_version(file, author, loss.from.clone(), loss.to.clone())?;
        for victim in loss.victims.iter().flatten().skip(1) {
            self.store.add_concern(victim, id)?;
        }

        let note = Note::of_loss(
            wording::lost(&file.path, loss, (writer, suspects), id, diff, *overlaps),
            id,
        );
        let mut is_heard = loss.victims.contains(&None);
        for victim in loss.victims.iter().flatten().chain(&loss.candidates) {
            is_heard |= self.agents.nearest_live(victim).is_some();
            self.agents.leave_note(victim, note.clone());
        }
        for victim in &loss.victims {
            let data = EditFacts {
                agent: victim.clone(),
                paths: vec![file.path.as_str().to_owned()],
                others: writer.into_iter().cloned().collect(),
                change: Some(id),
                ..EditFacts::default()
            };
            self.emit(Happening::Edit(EditEvent::Lost, data))?;
        }
        // An agent that tidies up after sessions that are over is working alone.
        for writer in writer.into_iter().chain(suspects).filter(|_| is_heard) {
            self.agents.leave_note(writer, note.clone());
        }
        Ok(())
    }

    /// For what a write of mflow's own could not put back.
    pub(super) fn report_unwritten(
        &mut self,
        file: &File,
        writer: Option<&AgentId>,
        loss: &Loss,
    ) -> Result<()> {
        let report = self.work_here(|sources| {
            let current =
                sources.content(sources.store.head(file)?.and_then(|head| head.version))?;
            LossReport::new(sources, file, loss, &current)
        })?;
        self.report_loss(file, writer, &[], report)
    }

    pub(super) fn settle_returned_losses(&mut self, file: &File, change: &Change) -> Result<()> {
        let may_have_moved = change.before.is_none() && self.store.has_unresolved_losses()?;
        if !may_have_moved && self.store.open_losses(file)?.is_empty() {
            return Ok(());
        }
        let (file, change, call) =
            (file.clone(), change.clone(), change.call.clone().unwrap_or_default());
        self.lanes.loose_ends += 1;
        self.consult(
            move |sources| journal::returned_losses(sources, &file, &change),
            move |engine, returned| {
                engine.lanes.loose_ends -= 1;
                returned?.into_iter().try_for_each(|loss| engine.store.settle(loss, &call))
            },
        )
    }
}
