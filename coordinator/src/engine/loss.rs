//! Notices when a write takes away work that its writer had not seen.

use std::collections::{BTreeSet, HashMap};

use bstr::ByteSlice;
use mflow_protocol::{AgentId, Change, ChangeId, ChangeKind, Result, Version};

use super::{Engine, Revision};
use crate::store::{File, Filter};
use crate::text::{Content, is_same_but_for_layout, merge, skeleton};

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
        let is_victim = |change: &Change| change.agent.is_some() && change.agent.as_ref() != writer;
        let seen = match writer {
            Some(writer) => self.view(writer, file)?.base,
            None => None,
        };
        if !before.exists() || seen == Some(before.into()) {
            return Ok(None);
        }
        let seen = seen.and_then(|seen| seen.version);
        match self.dropped_lines(file, is_victim, seen, before, after)? {
            None => self.reversed_deletion(file, is_victim, seen, before, after),
            loss => Ok(loss),
        }
    }

    /// A person may save a file while an agent's command runs, which passes for the agent's own
    /// change. These are such lines, since it read the file, that its whole write would drop.
    pub(super) fn find_unread_loss(
        &mut self,
        file: &File,
        writer: &AgentId,
        before: &Content,
        after: &Content,
    ) -> Result<Option<Loss>> {
        let Some(read_at) = self.store.view(writer, file)?.read_at else { return Ok(None) };
        let is_unread =
            |change: &Change| change.kind == ChangeKind::Shell && change.before.is_some();
        let since = Filter { agents: vec![writer.clone()], ..Filter::applied(file, read_at) };
        if !self.store.changes(&since)?.iter().any(is_unread) {
            return Ok(None);
        }
        let is_victim = |change: &Change| {
            change.id > read_at && is_unread(change) && change.agent.as_ref() == Some(writer)
        };
        let loss = self.dropped_lines(file, is_victim, None, before, after)?;
        Ok(loss.map(|loss| Loss { victims: [None].into(), ..loss }))
    }

    /// By the time that a change is seen, a commit or a checkout may have moved HEAD on.
    fn last_commits(&mut self, file: &File) -> [Content; 2] {
        let root = self.trees.root(file.tree);
        ["HEAD", "HEAD@{1}"]
            .map(|name| self.host.committed(root, &file.path, Revision::Commit(name)))
    }

    /// How many of the file's changes must be traced to reach all that its victims wrote.
    fn victims_depth(&self, file: &File, is_victim: impl Fn(&Change) -> bool) -> Result<usize> {
        const DEEPEST: usize = 512;
        let recent = Filter { limit: Some(DEEPEST), ..Filter::applied(file, ChangeId(0)) };
        let recent = self.store.changes(&recent)?;
        for arrival in recent.iter().filter(|change| change.before.is_none()) {
            if self.store.other_end_of_move(file.tree, arrival)?.is_some() {
                return Ok(DEEPEST);
            }
        }
        Ok(recent.iter().rposition(is_victim).map_or(0, |oldest| oldest + 1))
    }

    fn dropped_lines(
        &mut self,
        file: &File,
        is_victim: impl Fn(&Change) -> bool,
        seen: Version,
        before: &Content,
        after: &Content,
    ) -> Result<Option<Loss>> {
        // Tracing authors reads the file's history, which a write that only adds lines can do without.
        let (had, has) = (before.line_counts(), after.line_counts());
        let lacks = |counts: &HashMap<&[u8], usize>, line: &[u8]| counts.get(line) < had.get(line);
        let are_text = after.exists() && before.text().and(after.text()).is_some();
        if are_text && !had.keys().any(|line| lacks(&has, line)) {
            return Ok(None);
        }
        let depth = self.victims_depth(file, &is_victim)?;
        let difference = self.attribute(file, after, before, depth)?;
        if !difference.additions().iter().any(&is_victim) {
            return Ok(None);
        }
        let commits = self.last_commits(file);
        if commits.contains(before) {
            return Ok(None);
        }
        let seen = self.store.content(seen)?;
        let safe = [after, &seen, &commits[0], &commits[1]].map(Content::line_counts);
        let words = [before, after].map(|content| skeleton(content.text().unwrap_or_default()));
        // A formatter moves an agent's words about without losing them.
        let has_lost_words = |line: &[u8]| {
            let line = skeleton(line);
            let count = |words: &Vec<u8>| words.find_iter(&line).count();
            !line.is_empty() && count(&words[1]) < count(&words[0])
        };
        let mut known = BTreeSet::new();
        let mut lost = difference.additions_where(|change, line| {
            let is_new = is_victim(change) && !known.contains(&change.id);
            is_new
                && safe.iter().all(|safe| lacks(safe, line))
                && has_lost_words(line)
                && known.insert(change.id)
        });
        lost.retain(&is_victim);
        // Of several equal lines, the one that went may be a committed one.
        if !lost.is_empty() && commits[0].exists() {
            let uncommitted = self.attribute(file, &commits[0], before, depth)?.additions();
            lost.retain(|change| uncommitted.iter().any(|other| other.id == change.id));
        }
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

    /// A save from a stale buffer also brings back what the file's last edit only took out.
    fn reversed_deletion(
        &mut self,
        file: &File,
        is_victim: impl Fn(&Change) -> bool,
        seen: Version,
        before: &Content,
        after: &Content,
    ) -> Result<Option<Loss>> {
        let last = Filter { limit: Some(1), ..Filter::applied(file, ChangeId(0)) };
        let last = self.store.changes(&last)?.pop().filter(|change| {
            is_victim(change) && change.kind == ChangeKind::Edit && change.after != seen
        });
        let Some(last) = last.filter(|_| after.exists()) else { return Ok(None) };
        let redone = merge(&self.store.content(last.before)?, after, before).clean();
        let size = |content: &Content| content.lines().len();
        let redone = redone.filter(|redone| {
            size(redone) < size(after)
                && !is_same_but_for_layout(redone, after)
                && !self.last_commits(file).contains(before)
        });
        Ok(redone.map(|to| Loss { victims: [last.agent].into(), from: after.clone(), to }))
    }
}
