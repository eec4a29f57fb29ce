//! Housekeeping: when the journal is pruned, and what must outlast that.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use mflow_protocol::{AgentId, ChangeId, Code, Error, Result, Timestamp, limits};
use mflow_text::Content;

use super::Engine;
use crate::sources::Sources;
use crate::store::{Checkpoint, Deletion, File, Pruner, Pruning, Retention, Store, is_fatal};
use crate::trees::MAIN;

const MINUTE: Duration = Duration::from_secs(60);

/// A worker finds what is to go, a stage at a time, and the deciding thread deletes it in slices.
enum Step {
    Idle,
    Finding,
    Deleting(Box<Pruner>, VecDeque<Deletion>),
}

pub struct Schedule {
    retention: Retention,
    step: Step,
    next_round: Timestamp,
    next_by_age: Timestamp,
    /// The store's size when it was last measured, and its count of kept bytes then.
    measured: (u64, u64),
    /// The size below which the last pruning couldn't get.
    floor: u64,
}

impl Schedule {
    pub fn new(store: &mut Store, retention: Retention, now: Timestamp) -> Result<Self> {
        store.fit_log_to(retention)?;
        Ok(Self {
            retention,
            step: Step::Idle,
            next_round: now,
            next_by_age: now,
            measured: (store.size()?, store.kept_bytes()),
            floor: 0,
        })
    }

    pub fn has_deletions(&self) -> bool {
        matches!(self.step, Step::Deleting(..))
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
        match self.journal_size() + size <= self.pruning.retention.full() {
            true => self.store.keep(content, self.now),
            false => Ok(()),
        }
    }

    pub(super) fn journal_problem(&self) -> Option<Error> {
        const FULL: &str = "the journal is nearly full of uncommitted work";
        (self.pruning.floor > self.pruning.retention.high()).then(|| {
            Error::new(Code::Limit, format!("{FULL}, so what scripts overwrite may not be kept"))
                .hint("commit that work, list large generated files in .mflowignore, or raise `max_mib`")
        })
    }

    pub(super) fn start_checkpoint(&mut self) {
        let Some(checkpoint) = self.store.begin_checkpoint() else { return };
        self.backlog.is_paused = checkpoint == Checkpoint::Closing;
        let copy = |sources: &mut Sources<'_>| sources.store.checkpoint();
        self.start_job(Duration::MAX, copy, |engine, pages| {
            engine.backlog.is_paused = false;
            engine.save()?;
            let ended = engine.store.end_checkpoint(pages.clone().unwrap_or(0));
            // If the store is failing, the next commit finds out.
            pages.and(ended).inspect_err(|error| tracing::warn!(%error, "no checkpoint")).or(Ok(()))
        });
    }

    /// Runs with a commit when it is due, so an idle coordinator has no timer.
    pub(super) fn prune(&mut self) -> Result<()> {
        let limit = self.pruning.retention;
        let has_grown =
            self.journal_size() > limit.high().max(self.pruning.floor + limit.bytes / 16);
        // Until a plan is through, no change refers to the versions that it has yet to write.
        let must_wait = !matches!(self.pruning.step, Step::Idle) || self.plans.are_under_way();
        if must_wait || (self.now < self.pruning.next_round && !has_grown) {
            return Ok(());
        }
        self.pruning.next_round = self.now + MINUTE;
        let now = self.now;
        self.end_agents(|state| state.has_gone_silent(now))?;
        self.forget_idle_changes();
        self.settle()?;
        let is_large = self.store.size()? > limit.high();
        // Age alone is worth a pass over the journal only once a day.
        let is_due = self.now >= self.pruning.next_by_age;
        if is_due {
            self.pruning.next_by_age = self.now + limits::AGENT_SILENCE;
            self.forget_removed_worktrees()?;
        }
        if is_large || (is_due && self.store.has_changes_before(limit.too_old(self.now))?) {
            return self.start_pruning();
        }
        self.measure(false)
    }

    /// Once their history has been pruned, and nothing else refers to them.
    fn forget_removed_worktrees(&mut self) -> Result<()> {
        let mut gone: Vec<_> = self.trees.roots().all().filter(|tree| *tree != MAIN).collect();
        gone.retain(|tree| !self.is_worktree(*tree));
        for tree in gone {
            self.agents.forget_activity_in(tree);
            let is_in_use = self.has_work()
                || self.agents.iter().any(|it| it.working_in.contains(&tree))
                || self.calls.iter().any(|(_, open)| open.tree == tree)
                || self.leases.iter().flat_map(|it| &it.ask.regions).any(|it| it.space == tree);
            if !is_in_use && self.store.forget_tree(tree)? {
                self.trees.forget(tree);
            }
        }
        Ok(())
    }

    fn measure(&mut self, was_large: bool) -> Result<()> {
        self.pruning.measured = (self.store.size()?, self.store.kept_bytes());
        self.pruning.floor = if was_large { self.pruning.measured.0 } else { 0 };
        Ok(())
    }

    fn start_pruning(&mut self) -> Result<()> {
        let repairs = self.repairs.leases().filter_map(|id| Some(self.leases.get(id)?.since));
        let recent = self.calls.iter().map(|(_, open)| open.began).chain(repairs);
        let busy_since = recent
            .filter(|began| self.now.since(*began) < 60 * MINUTE)
            .fold(self.now, Timestamp::min);
        let live = self.agents.ids().map(|agent| self.store.family(agent.clone()));
        let live = live.collect::<Result<Vec<_>>>()?.concat();
        let (retention, now) = (self.pruning.retention, self.now);
        self.find_deletions(move |sources| {
            let uncommitted = first_uncommitted(sources, &live)?;
            Pruner::new(sources.store, Pruning { retention, now, busy_since, live, uncommitted })
        });
        Ok(())
    }

    fn find_deletions(
        &mut self,
        pruner: impl FnOnce(&mut Sources<'_>) -> Result<Pruner> + Send + 'static,
    ) {
        let find = move |sources: &mut Sources<'_>| {
            let mut pruner = pruner(sources)?;
            pruner.next_deletions(sources.store).map(|deletions| (pruner, deletions))
        };
        self.pruning.step = Step::Finding;
        self.start_job(10 * MINUTE, find, |engine, found| {
            engine.pruning.step = Step::Idle;
            match found {
                Ok((pruner, deletions)) if deletions.is_empty() => engine.measure(pruner.was_large),
                Ok((pruner, deletions)) => {
                    engine.pruning.step = Step::Deleting(pruner.into(), deletions.into());
                    Ok(())
                }
                Err(error) if is_fatal(&error) => Err(error),
                Err(error) => {
                    tracing::warn!(%error, "the journal is not pruned this time");
                    engine.measure(engine.store.size()? > engine.pruning.retention.high())
                }
            }
        });
    }

    pub(super) fn delete_a_slice(&mut self) -> Result<()> {
        let (Step::Deleting(_, deletions), false) =
            (&mut self.pruning.step, self.backlog.is_paused)
        else {
            return Ok(());
        };
        let mut spent = 0;
        while spent < 4 * limits::QUICK_BYTES
            && let Some(deletion) = deletions.pop_front()
        {
            spent += deletion.cost();
            self.store.delete(deletion)?;
        }
        self.pruning.measured = (self.store.size()?, self.store.kept_bytes());
        if deletions.is_empty()
            && let Step::Deleting(pruner, _) = std::mem::replace(&mut self.pruning.step, Step::Idle)
        {
            self.find_deletions(|_| Ok(*pruner));
        }
        Ok(())
    }
}

/// Each file's first uncommitted change.
fn first_uncommitted(
    sources: &mut Sources<'_>,
    live: &[AgentId],
) -> Result<BTreeMap<File, ChangeId>> {
    let (store, mut uncommitted) = (sources.store, BTreeMap::new());
    for tree in sources.roots.all() {
        let (files, root) = sources.repository(tree)?;
        if !files.is_worktree(root) {
            continue;
        }
        // Git doesn't list a file whose changes cancel out, or that it was told not to look at.
        uncommitted.extend(store.first_changes_by_agents(
            tree,
            files.head(root).as_deref(),
            live,
        )?);
        for listed in files.uncommitted(root, None) {
            let file = File { tree, path: listed.path };
            for change in
                store.head(&file)?.map_or(Ok(Vec::new()), |_| sources.uncommitted_changes(&file))?
            {
                let first =
                    uncommitted.entry(File { tree, path: change.path }).or_insert(change.id);
                *first = change.id.min(*first);
            }
        }
    }
    sources.check_git_finished().map(|()| uncommitted)
}
