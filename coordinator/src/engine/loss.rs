//! Notices when a write that didn't pass the guard removes an agent's lines, and keeps them.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use bstr::ByteSlice;
use mflow_protocol::{
    AgentId, Change, ChangeId, ChangeKind, EventData, EventKind, Result, Timestamp,
};

use super::agents::Note;
use super::{Engine, Revision, wording};
use crate::store::{Author, File};
use crate::text::{Content, merge, skeleton};

/// Going from `from` to `to` would bring back what the victims lost.
pub struct Loss {
    pub victims: BTreeSet<Option<AgentId>>,
    pub from: Content,
    pub to: Content,
}

impl Engine {
    /// The uncommitted work of other agents that `writer` dropped without having seen it. Called
    /// before the change is journaled.
    pub(super) fn find_loss(
        &mut self,
        file: &File,
        writer: Option<&AgentId>,
        before: &Content,
        after: &Content,
    ) -> Result<Option<Loss>> {
        const DEPTH: usize = 512;
        let is_victim = |change: &Change| change.agent.is_some() && change.agent.as_ref() != writer;
        let seen = match writer {
            Some(writer) => self.view(writer, file)?.base,
            None => None,
        };
        if !before.exists() || seen == Some(before.into()) {
            return Ok(None);
        }
        // Tracing authors reads the file's history, which a write that only adds lines can do without.
        let are_text = after.exists() && before.text().and(after.text()).is_some();
        if are_text && before.line_set().is_subset(&after.line_set()) {
            return Ok(None);
        }
        let difference = self.attribute(file, after, before, DEPTH)?;
        if !difference.additions().iter().any(is_victim) {
            return Ok(None);
        }
        // By the time that a change is seen, a commit or a checkout may have moved HEAD on.
        let root = self.trees.root(file.tree);
        let commits = ["HEAD", "HEAD@{1}"]
            .map(|commit| self.host.committed(root, &file.path, Revision::Commit(commit)));
        if commits.contains(before) {
            return Ok(None);
        }
        let seen = self.store.content(seen.and_then(|seen| seen.version))?;
        let safe: HashSet<_> =
            [after, &seen].into_iter().chain(&commits).flat_map(Content::lines).collect();
        let words = skeleton(after.text().unwrap_or_default());
        // A formatter moves an agent's words about without losing them.
        let is_lost = |line: &[u8]| !safe.contains(line) && !words.contains_str(skeleton(line));
        let lost = difference.additions_where(is_lost);
        let lost: Vec<_> = lost.into_iter().filter(is_victim).collect();
        if lost.is_empty() {
            return Ok(None);
        }
        let to = if after.exists() {
            difference.only(|change| lost.iter().any(|other| other.id == change.id))
        } else {
            before.clone()
        };
        let victims = lost.into_iter().map(|change| change.agent).collect();
        Ok(Some(Loss { victims, from: after.clone(), to }))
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
