//! The only place where the coordinator changes a worktree's files: all of a set, or none.
//!
//! The plan is committed before the first file is touched. A failed write undoes the earlier ones,
//! and a crash leaves a plan that the next coordinator finishes. A request's plan goes a slice at
//! a time, and whoever needs one of its files waits until that one is journaled.

use std::collections::{BTreeSet, HashSet, VecDeque};

use mflow_client::history::{Loss, with_executable};
use mflow_protocol::{
    AgentId, Applied, Change, ChangeId, Code, Error, LeaseId, Reply, RepoPath, Result, Reversal,
    Timestamp, limits, text,
};
use mflow_text::{Content, merge};

use super::Engine;
use super::jobs::{Then, then};
use crate::host::Found;
use crate::journal::Transition;
use crate::store::{Author, File, Known, Saved, Store, is_fatal};

#[derive(Clone)]
pub struct Write {
    pub file: File,
    pub before: Content,
    pub after: Content,
    /// `None` keeps what the file has, or last had.
    pub mode: Option<u32>,
    pub reversal: Reversal,
}

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) author: Author,
    pub(super) steps: Vec<Step>,
    /// The changes that it undoes or restores.
    pub(super) settles: Vec<ChangeId>,
    pub(super) notes: Vec<(AgentId, String)>,
}

#[derive(Clone, Debug)]
pub(super) struct Step {
    pub(super) file: File,
    pub(super) before: Known,
    pub(super) after: Known,
    pub(super) old_mode: Option<u32>,
    pub(super) mode: Option<u32>,
    pub(super) reversal: Reversal,
}

/// A plan that was carried out, remembered in case its request is repeated.
#[derive(Clone, Debug)]
pub(super) struct Finished {
    pub(super) time: Timestamp,
    pub(super) changes: Vec<ChangeId>,
    /// The files that it couldn't write in full after a crash.
    pub(super) conflicts: Vec<RepoPath>,
}

impl Finished {
    fn check(&self) -> Result<()> {
        if self.conflicts.is_empty() {
            return Ok(());
        }
        let cause = format!(
            "the coordinator restarted half-way, and all was written but for {}, where someone had changed the same lines",
            text::some_of(&self.conflicts)
        );
        Err(Error::new(Code::Incomplete, cause)
            .hint("`mflow log --kept` has what was to be written there"))
    }
}

/// How many steps are taken before others get their turn.
const SLICE: usize = 64;
/// Writing a file counts as this many.
const WRITE_STEPS: usize = 4;

/// A plan that is being carried out.
pub struct Progress {
    id: LeaseId,
    plan: Plan,
    /// Absent after a crash, which may have left each file in any state.
    writes: Option<Vec<Write>>,
    written: usize,
    journaled: usize,
    changes: Vec<Change>,
    conflicts: Vec<RepoPath>,
    /// Others have had their turn since its files were read, so each is read again before it is written.
    pub reads_again: bool,
    /// Its files count as busy, which keeps the lanes off them.
    has_paused: bool,
}

impl Progress {
    fn new(id: LeaseId, plan: Plan, writes: Option<Vec<Write>>) -> Self {
        let (reads_again, has_paused) = (false, false);
        Self {
            id,
            plan,
            writes,
            written: 0,
            journaled: 0,
            changes: Vec::new(),
            conflicts: Vec::new(),
            reads_again,
            has_paused,
        }
    }

    fn files_left(&self) -> impl Iterator<Item = &File> {
        self.plan.steps[self.journaled..].iter().map(|step| &step.file)
    }
}

pub fn keeps_changing(path: &RepoPath) -> Error {
    Error::new(Code::Cancelled, format!("{path} keeps changing, so nothing was written"))
        .hint("try again once whatever writes it has stopped")
}

pub struct Plans {
    paused: VecDeque<(Progress, Then<Result<Vec<Change>>>)>,
    open: Saved<LeaseId, Plan>,
    finished: Saved<LeaseId, Finished>,
}

impl Plans {
    pub fn load(store: &Store) -> Result<Self> {
        Ok(Self {
            paused: VecDeque::new(),
            open: Saved::load(store, "plan")?,
            finished: Saved::load(store, "finished")?,
        })
    }

    pub fn save(&mut self, store: &Store) -> Result<()> {
        self.open.save(store)?;
        self.finished.save(store)
    }

    pub fn is_open(&self, id: LeaseId) -> bool {
        self.open.contains_key(&id)
    }

    pub fn are_under_way(&self) -> bool {
        !self.paused.is_empty()
    }

    /// The changes that a plan made, if it was carried out a moment ago.
    pub fn result_of(&self, id: LeaseId) -> Option<Result<&[ChangeId]>> {
        self.finished.get(&id).map(|finished| finished.check().map(|()| &finished.changes[..]))
    }

    /// For a plan that no request will repeat.
    pub fn forget(&mut self, id: LeaseId) {
        self.finished.remove(&id);
    }
}

impl Write {
    pub fn new(file: File, before: Content, after: Content) -> Self {
        Self { file, before, after, mode: None, reversal: Reversal::default() }
    }
}

impl Engine {
    /// Carries a plan out while everyone waits.
    pub(super) fn write_all(
        &mut self,
        id: LeaseId,
        author: Author,
        writes: Vec<Write>,
        notes: Vec<(AgentId, String)>,
    ) -> Result<Vec<Change>> {
        let mut progress = self.plan(id, author, writes, Vec::new(), notes)?;
        self.take_steps(&mut progress, usize::MAX)?;
        self.conclude(progress)
    }

    /// Every file must have been journaled under a lease.
    pub(super) fn plan(
        &mut self,
        id: LeaseId,
        author: Author,
        mut writes: Vec<Write>,
        settles: Vec<ChangeId>,
        notes: Vec<(AgentId, String)>,
    ) -> Result<Progress> {
        // A moved file is never nowhere, even for a moment.
        // But a file that stands where a folder is needed has to go first, and the other way round.
        let created = writes
            .iter()
            .filter(|write| !write.before.exists())
            .map(|write| write.file.path.to_path());
        let created: HashSet<_> = created.collect();
        let folders: HashSet<_> =
            created.iter().flat_map(|path| path.ancestors().skip(1)).collect();
        let is_in_the_way = |write: &Write| {
            let path = write.file.path.to_path();
            folders.contains(&*path) || path.ancestors().any(|folder| created.contains(folder))
        };
        writes.sort_by_cached_key(|write| {
            if write.after.exists() {
                1
            } else if is_in_the_way(write) {
                0
            } else {
                2
            }
        });
        let mut steps = Vec::new();
        for Write { file, before, after, mode, reversal } in &writes {
            if before.bytes().is_none() || after.bytes().is_none() {
                let most = limits::KEPT_FILE_BYTES >> 20;
                let why =
                    format!("it is over {most} MiB, was pruned, or changed before mflow saw it");
                return Err(Error::refused(format!(
                    "the journal doesn't have the bytes of {}: {why}",
                    file.path
                ))
                .hint("leave that file out, and change it by other means"));
            }
            self.store.keep(after, self.now)?;
            let old_mode =
                self.store.head(file)?.and_then(|head| head.mode).filter(|_| !before.is_link());
            let mode = mode.or(old_mode);
            steps.push(Step {
                file: file.clone(),
                before: before.into(),
                after: after.into(),
                old_mode,
                mode,
                reversal: reversal.clone(),
            });
        }
        let plan = Plan { author, steps, settles, notes };
        self.plans.open.insert(id, plan.clone());
        self.save()?;
        Ok(Progress::new(id, plan, Some(writes)))
    }

    /// Takes the next slice of a plan. Once that was the last, `next` follows.
    pub(super) fn write_in_slices(
        &mut self,
        mut progress: Progress,
        next: Then<Result<Vec<Change>>>,
    ) -> Result<()> {
        let changes = match self.take_steps(&mut progress, SLICE) {
            Ok(true) => self.conclude(progress),
            Ok(false) => {
                progress.reads_again = true;
                if !std::mem::replace(&mut progress.has_paused, true) {
                    progress.files_left().for_each(|file| _ = self.backlog.start_job(file));
                }
                self.plans.paused.push_back((progress, next));
                return Ok(());
            }
            Err(error) => {
                progress.files_left().for_each(|file| self.backlog.cancel_job(file));
                Err(error)
            }
        };
        next(self, changes)
    }

    pub(super) fn go_on_with_a_plan(&mut self) -> Result<()> {
        match self.plans.paused.pop_front() {
            Some((progress, next)) => self.write_in_slices(progress, next),
            None => Ok(()),
        }
    }

    /// All files are written before the first is journaled. Says whether the plan is through.
    fn take_steps(&mut self, progress: &mut Progress, most: usize) -> Result<bool> {
        let mut taken = 0;
        while taken < most {
            taken += 1;
            let plan = &progress.plan;
            let Some(step) = plan.steps.get(progress.journaled) else {
                let call = plan.author.call.clone().unwrap_or_default();
                match progress.plan.settles.pop() {
                    Some(change) => self.store.settle(change, &call)?,
                    None => return Ok(true),
                }
                continue;
            };
            let change = match &progress.writes {
                Some(writes) if progress.written < writes.len() => {
                    self.write_next(progress, writes)?;
                    progress.written += 1;
                    taken += WRITE_STEPS - 1;
                    continue;
                }
                Some(writes) => {
                    let Write { before, after, .. } = &writes[progress.journaled];
                    // A repair or a sync doesn't wait, and may have journaled it meanwhile.
                    let is_due =
                        !progress.has_paused || self.is_journaled_as(&step.file, before)?;
                    is_due.then(|| self.journal_step(plan, step, before, after)).transpose()?
                }
                None => self.finish_step(plan, step, &mut progress.conflicts)?,
            };
            self.backlog.cancel_job(&step.file);
            progress.changes.extend(change);
            progress.journaled += 1;
        }
        Ok(false)
    }

    fn is_journaled_as(&mut self, file: &File, content: &Content) -> Result<bool> {
        Ok(self.store.head(file)?.and_then(|head| head.version) == content.version())
    }

    /// If that fails, the files before it are put back.
    fn write_next(&mut self, progress: &Progress, writes: &[Write]) -> Result<()> {
        let Progress { id, plan, written, reads_again, .. } = progress;
        let Write { file, before, after, .. } = &writes[*written];
        let result = match !reads_again || self.read(file).content == *before {
            true => self.put(file, after, plan.steps[*written].mode),
            false => Err(keeps_changing(&file.path)),
        };
        let Err(error) = result else { return Ok(()) };
        self.plans.open.remove(id);
        let mut stuck = Vec::new();
        for (Write { file, before, after, .. }, step) in
            writes.iter().zip(&plan.steps).take(*written)
        {
            let current = if *reads_again { self.read(file).content } else { after.clone() };
            match merge(after, &current, before).clean() {
                Some(earlier) => self.put(file, &earlier, step.old_mode)?,
                None => stuck.push(self.journal_step(plan, step, before, after)?.path),
            }
        }
        if stuck.is_empty() {
            return Err(error);
        }
        let cause = format!(
            "only {} was written: it failed at {}, and someone had changed the new lines by then",
            text::some_of(stuck),
            file.path
        );
        Err(Error::new(Code::Incomplete, cause)
            .hint("`mflow log` shows what happened to each file"))
    }

    fn put(&mut self, file: &File, content: &Content, mode: Option<u32>) -> Result<()> {
        self.host.write(self.trees.root(file.tree), &file.path, content, mode)
    }

    fn journal_step(
        &mut self,
        plan: &Plan,
        step: &Step,
        before: &Content,
        after: &Content,
    ) -> Result<Change> {
        let mode = step.mode.or(Some(with_executable(None, false)));
        let [old, new] = [(before, step.old_mode), (after, mode)].map(|(content, mode)| Found {
            mode: mode.filter(|_| !content.is_link()),
            ..content.clone().into()
        });
        let transition = Transition::between(&old, &new);
        let change =
            self.journal_now(&step.file, plan.author.clone(), &transition, step.reversal.clone())?;
        self.update_repair(&step.file, before, after, change.agent.as_ref(), None).map(|()| change)
    }

    fn conclude(
        &mut self,
        Progress { id, plan, changes, conflicts, .. }: Progress,
    ) -> Result<Vec<Change>> {
        for (agent, note) in plan.notes {
            self.agents.tell(&agent, note);
        }
        self.plans.open.remove(&id);
        let now = self.now;
        self.plans.finished.retain(|_, finished| {
            now.since(finished.time) < 2 * limits::PATIENCE + limits::HOOK_WAIT
        });
        let ids = changes.iter().map(|change| change.id).collect();
        self.plans.finished.insert(id, Finished { time: now, changes: ids, conflicts });
        self.plans.finished[&id].check().map(|()| changes)
    }

    /// Those in `requested` have a client, which will ask again.
    pub(super) fn finish_plans(&mut self, requested: &BTreeSet<LeaseId>) -> Result<()> {
        for (id, plan) in self.plans.open.clone() {
            let files =
                plan.steps.iter().map(|step| (self.trees.root(step.file.tree), &step.file.path));
            self.host.discard_partial_writes(&files.collect::<Vec<_>>());
            let mut progress = Progress::new(id, plan, None);
            if !requested.contains(&id) {
                self.take_steps(&mut progress, usize::MAX)?;
            }
            let answer = then(move |engine, changes: Result<_>| {
                let applied =
                    changes.map(|changes| Reply::Applied(Applied { changes, notes: Vec::new() }));
                engine.clients.answer_waiters(id, applied)
            });
            self.write_in_slices(progress, answer)?;
        }
        Ok(())
    }

    fn finish_step(
        &mut self,
        plan: &Plan,
        step: &Step,
        conflicts: &mut Vec<RepoPath>,
    ) -> Result<Option<Change>> {
        let is_own = |change: &Change| change.call.is_some() && change.call == plan.author.call;
        if let Some(journaled) = self.store.latest_change(&step.file)?.filter(is_own) {
            return Ok(Some(journaled));
        }
        let (before, after) =
            (self.store.content(step.before.version)?, self.store.content(step.after.version)?);
        let found = self.read(&step.file).content;
        // A file with other names is written in place, and may have been cut short.
        let is_torn = found.exists()
            && after.bytes().zip(found.bytes()).is_some_and(|(all, part)| all.starts_with(part));
        // Otherwise someone may have written to it while there was no coordinator.
        let current = if found == after || is_torn {
            before.clone()
        } else {
            self.observe(&step.file)?.content
        };
        let merged = merge(&before, &current, &after);
        let written = match self.put(&step.file, &merged.content, step.mode) {
            Err(error) if is_fatal(&error) => return Err(error),
            written => written.is_ok(),
        };
        let change = match written && merged.content != current {
            true => Some(self.journal_step(plan, step, &current, &merged.content)?),
            false => None,
        };
        if !written || !merged.conflicts.is_empty() {
            let victims = [plan.author.agent.clone()].into();
            let loss = Loss { victims, candidates: Default::default(), from: before, to: after };
            self.report_unwritten(&step.file, None, &loss)?;
            conflicts.push(step.file.path.clone());
        }
        Ok(change)
    }
}
