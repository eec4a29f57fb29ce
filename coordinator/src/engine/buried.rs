//! Keeps what was lost as a buried version, tells whom it concerns, and settles it again.

use std::time::Duration;

use mflow_protocol::{
    AgentId, Applied, Change, ChangeId, ChangeKind, Error, EventData, EventKind, Reply, Result,
    Timestamp, limits,
};

use super::agents::Note;
use super::calls::CallKey;
use super::loss::Loss;
use super::{Engine, wording};
use crate::store::{Author, File};
use crate::text::{Content, merge};

impl Engine {
    /// Keeps an ignored file's bytes, which nothing else has, before a command replaces or removes it.
    pub(super) fn keep_ignored(&mut self, file: &File, key: &CallKey, tool: &str) -> Result<()> {
        let content = self.read(file).content;
        let size = content.bytes().map_or(0, <[u8]>::len);
        if (1..=limits::KEPT_IGNORED_BYTES).contains(&size) {
            let (agent, call) = (Some(key.agent.clone()), Some(key.id.clone()));
            let author = Author { kind: ChangeKind::Buried, agent, call, tool: Some(tool.into()) };
            let id = self.journal(file, author, &Content::ABSENT, &content, self.now)?.id;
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

    pub(super) fn report_loss(
        &mut self,
        file: &File,
        writer: Option<&AgentId>,
        loss: &Loss,
    ) -> Result<()> {
        let agent = loss.victims.iter().flatten().next().cloned();
        let author = Author { kind: ChangeKind::Buried, agent, call: None, tool: None };
        let id = self.journal(file, author, &loss.from, &loss.to, self.now)?.id;
        let current = self.store.content(self.store.head(file)?.and_then(|head| head.version))?;
        let text = wording::lost(
            &file.path,
            loss,
            writer,
            id,
            !merge(&loss.from, &current, &loss.to).conflicts.is_empty(),
        );
        let mut is_heard = loss.victims.contains(&None);
        for victim in &loss.victims {
            if let Some(victim) =
                victim.as_ref().filter(|victim| self.nearest_live(victim).is_some())
            {
                self.leave_note(victim, Note { text: text.clone(), loss: Some(id) });
                is_heard = true;
            }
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
        if let Some(writer) = writer.filter(|_| is_heard) {
            self.leave_note(writer, Note { text, loss: Some(id) });
        }
        Ok(())
    }

    fn recent_losses(&self, file: &File) -> Result<Vec<Change>> {
        const RECENT: Duration = Duration::from_secs(600);
        self.store
            .recent_losses(file, Timestamp(self.now.0.saturating_sub(RECENT.as_secs() * 1000)))
    }

    /// Lines that were gone only for a moment, as in a stash, were not lost.
    pub(super) fn settle_returned_losses(&mut self, file: &File, current: &Content) -> Result<()> {
        for loss in self.recent_losses(file)? {
            if merge(&self.store.content(loss.before)?, current, &self.store.content(loss.after)?)
                .equals(current)
            {
                self.store.settle(loss.id, "")?;
            }
        }
        Ok(())
    }

    /// An agent can't lose lines to its own formatter.
    pub(super) fn retract_own_losses(
        &mut self,
        agent: &AgentId,
        file: &File,
        after: ChangeId,
    ) -> Result<()> {
        let own = self
            .recent_losses(file)?
            .into_iter()
            .filter(|loss| loss.id > after && loss.agent.as_ref() == Some(agent));
        own.into_iter().try_for_each(|loss| self.store.settle(loss.id, ""))
    }
}
