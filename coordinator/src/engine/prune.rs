//! Housekeeping: when the journal is pruned, and what must outlast that.

use std::collections::BTreeMap;
use std::time::Duration;

use mflow_protocol::{ChangeId, Code, Error, Result, Timestamp, limits};
use mflow_text::Content;

use super::Engine;
use crate::store::{File, Pruning, Retention, Store};

const MINUTE: Duration = Duration::from_secs(60);

pub struct Schedule {
    next_round: Timestamp,
    next_by_age: Timestamp,
    /// The store's size when it was last measured, and its count of kept bytes then.
    measured: (u64, u64),
    /// The size below which the last pruning couldn't get.
    floor: u64,
}

impl Schedule {
    pub fn new(store: &Store, retention: Retention, now: Timestamp) -> Result<Self> {
        store.fit_log_to(retention)?;
        Ok(Self {
            next_round: now,
            next_by_age: now,
            measured: (store.size()?, store.kept_bytes()),
            floor: 0,
        })
    }
}

impl Engine {
    fn journal_size(&self) -> u64 {
        let (size, kept) = self.pruning.measured;
        size + self.store.kept_bytes() - kept
    }

    /// For what no agent is known to have written. The last of the room is for what one has.
    pub(super) fn keep_if_room(&mut self, content: &Content) -> Result<()> {
        let size = content.bytes().map_or(0, <[u8]>::len) as u64;
        match self.journal_size() + size <= self.retention.full() {
            true => self.store.keep(content, self.now),
            false => Ok(()),
        }
    }

    pub(super) fn journal_problem(&self) -> Option<Error> {
        (self.pruning.floor > self.retention.high()).then(|| {
            Error::new(Code::Limit, "the journal is nearly full of uncommitted work, so what scripts overwrite may not be kept")
                .hint("commit that work, list large generated files in .mflowignore, or raise `max_mib`")
        })
    }

    /// Runs with a commit when it is due, so an idle coordinator has no timer.
    pub(super) fn prune(&mut self) -> Result<()> {
        let limit = self.retention;
        let has_grown =
            self.journal_size() > limit.high().max(self.pruning.floor + limit.bytes / 16);
        if self.now < self.pruning.next_round && !has_grown {
            return Ok(());
        }
        self.pruning.next_round = self.now + MINUTE;
        self.end_silent_agents()?;
        self.forget_idle_changes();
        self.settle()?;
        let is_large = self.store.size()? > limit.high();
        // Age alone is worth a pass over the journal only once a day.
        let is_due = self.now >= self.pruning.next_by_age;
        if is_due {
            self.pruning.next_by_age = self.now + limits::AGENT_SILENCE;
        }
        if is_large || (is_due && self.store.has_changes_before(limit.too_old(self.now))?) {
            let pruning = self.plan_pruning()?;
            self.store.prune(&pruning)?;
        }
        self.pruning.measured = (self.store.size()?, self.store.kept_bytes());
        self.pruning.floor = if is_large { self.pruning.measured.0 } else { 0 };
        Ok(())
    }

    fn plan_pruning(&mut self) -> Result<Pruning> {
        let repairs =
            self.debts.values().filter_map(|debt| Some(self.leases.get(&debt.lease)?.since));
        let recent = self.calls.values().map(|open| open.began).chain(repairs);
        let busy_since = recent
            .filter(|began| self.now.since(*began) < 60 * MINUTE)
            .fold(self.now, Timestamp::min);
        let live = self.agents.keys().map(|agent| self.family(agent.clone()));
        let live = live.collect::<Result<Vec<_>>>()?.concat();

        let mut uncommitted = BTreeMap::new();
        for tree in self.trees.all().collect::<Vec<_>>() {
            let root = self.trees.root(tree).clone();
            if !self.host.is_worktree(&root) {
                continue;
            }
            // Git doesn't list a file whose changes cancel out, or that it was told not to look at.
            let head = self.host.head(&root);
            uncommitted.extend(self.store.first_changes_by_agents(tree, head.as_deref(), &live)?);
            for listed in self.host.uncommitted(&root, None) {
                let file = File { tree, path: listed.path };
                for change in self
                    .store
                    .head(&file)?
                    .map_or(Ok(Vec::new()), |_| self.uncommitted_changes(&file))?
                {
                    let first: &mut ChangeId =
                        uncommitted.entry(File { tree, path: change.path }).or_insert(change.id);
                    *first = change.id.min(*first);
                }
            }
        }
        Ok(Pruning { retention: self.retention, now: self.now, busy_since, live, uncommitted })
    }
}
