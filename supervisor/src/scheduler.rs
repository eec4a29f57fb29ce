//! Decides which sessions run. Pure: events go in and effects come out, with no clock and no I/O.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use mflow_protocol::Region;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(u64);

#[derive(Clone, Debug, Default)]
pub struct Job {
    /// Those that are finished already count as done.
    pub needs: Vec<JobId>,
    /// No two jobs whose scopes overlap are under way at once.
    pub scope: Vec<Region>,
    /// The highest starts first.
    pub rank: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It has a slot, to start or to go on.
    Run(JobId),
    /// Something that it needs has failed.
    Skip(JobId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    NotStarted,
    Running,
    Waiting,
    Woken,
}

type Turn = (Reverse<u64>, JobId);

/// The labels of all the scopes that have kept a job from starting. It only grows, so a job changes
/// lines at most once for each part of its scope.
type Line = BTreeSet<String>;

struct Known {
    job: Job,
    stage: Stage,
    unmet: usize,
    dependants: Vec<JobId>,
    /// The lines that stand still until it ends.
    blocks: BTreeSet<Line>,
    /// The line that it was called out of.
    called_from: Option<Line>,
}

#[derive(Default)]
pub struct Scheduler {
    free_slots: usize,
    next: u64,
    jobs: HashMap<JobId, Known>,
    ready: BTreeSet<Turn>,
    /// Those that have begun go before those that haven't, since they may hold what others want.
    woken: VecDeque<JobId>,
    /// Jobs with a scope that are under way.
    scoped: BTreeSet<JobId>,
    /// Jobs in line for a scope. They are called one at a time, or each end would cost the whole line.
    lines: BTreeMap<Line, BTreeSet<Turn>>,
    skipped: VecDeque<JobId>,
}

impl Scheduler {
    pub fn new(slots: usize) -> Self {
        Self { free_slots: slots, ..Self::default() }
    }

    pub fn add(&mut self, job: Job) -> JobId {
        self.next += 1;
        let (id, mut unmet) = (JobId(self.next), 0);
        for need in &job.needs {
            if let Some(need) = self.jobs.get_mut(need) {
                need.dependants.push(id);
                unmet += 1;
            }
        }
        if unmet == 0 {
            self.ready.insert((Reverse(job.rank), id));
        }
        let known = Known {
            job,
            stage: Stage::NotStarted,
            unmet,
            dependants: Vec::new(),
            blocks: BTreeSet::new(),
            called_from: None,
        };
        self.jobs.insert(id, known);
        id
    }

    /// It waits for a lock, an answer or its subagents, and so gives up its slot but not its scope.
    pub fn wait(&mut self, id: JobId) {
        if let Some(known) = self.jobs.get_mut(&id).filter(|known| known.stage != Stage::NotStarted)
        {
            self.free_slots += usize::from(known.stage == Stage::Running);
            known.stage = Stage::Waiting;
        }
    }

    /// Its wait ended: granted, timed out or deadlocked.
    pub fn wake(&mut self, id: JobId) {
        if let Some(known) = self.jobs.get_mut(&id).filter(|known| known.stage == Stage::Waiting) {
            known.stage = Stage::Woken;
            self.woken.push_back(id);
        }
    }

    pub fn finish(&mut self, id: JobId, succeeded: bool) {
        let mut ended = vec![id];
        while let Some(current) = ended.pop() {
            let Some(known) = self.jobs.remove(&current) else { continue };
            self.skipped.extend((current != id).then_some(current));
            self.free_slots += usize::from(known.stage == Stage::Running);
            self.scoped.remove(&current);
            known.blocks.iter().chain(&known.called_from).for_each(|line| self.call_next(line));
            for dependant in known.dependants {
                match self.jobs.get_mut(&dependant) {
                    Some(waiting) if succeeded => {
                        waiting.unmet -= 1;
                        self.ready.extend(
                            (waiting.unmet == 0).then_some((Reverse(waiting.job.rank), dependant)),
                        );
                    }
                    _ => ended.push(dependant),
                }
            }
        }
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        if let Some(id) = self.skipped.pop_front() {
            return Some(Effect::Skip(id));
        }
        if self.free_slots == 0 {
            return None;
        }
        let id = self.next_woken().or_else(|| self.next_ready())?;
        self.free_slots -= 1;
        self.jobs.get_mut(&id)?.stage = Stage::Running;
        Some(Effect::Run(id))
    }

    fn next_woken(&mut self) -> Option<JobId> {
        std::iter::from_fn(|| self.woken.pop_front())
            .find(|id| self.jobs.get(id).is_some_and(|known| known.stage == Stage::Woken))
    }

    fn next_ready(&mut self) -> Option<JobId> {
        loop {
            let turn @ (_, id) = self.ready.pop_first()?;
            let Some(known) = self.jobs.get_mut(&id) else { continue };
            let (called_from, scope) = (known.called_from.take(), known.job.scope.clone());
            let obstacle =
                scope.iter().find_map(|region| Some((self.holder_of(region)?, &region.label)));
            match obstacle {
                Some((holder, label)) => {
                    let line: Line = called_from.iter().flatten().chain([label]).cloned().collect();
                    self.lines.entry(line.clone()).or_default().insert(turn);
                    self.jobs.get_mut(&holder)?.blocks.insert(line);
                }
                None => self.scoped.extend((!scope.is_empty()).then_some(id)),
            }
            // The line moves on once its scopes are free: now, or when a job that holds one ends.
            if let Some(line) = called_from {
                let mut awaited = scope.iter().filter(|region| line.contains(&region.label));
                match awaited.find_map(|region| self.holder_of(region)) {
                    Some(holder) => drop(self.jobs.get_mut(&holder)?.blocks.insert(line)),
                    None => self.call_next(&line),
                }
            }
            if obstacle.is_none() {
                return Some(id);
            }
        }
    }

    fn holder_of(&self, region: &Region) -> Option<JobId> {
        self.scoped
            .iter()
            .copied()
            .find(|id| self.jobs[id].job.scope.iter().any(|held| held.overlaps(region)))
    }

    fn call_next(&mut self, line: &Line) {
        while let Some(turn) = self.lines.get_mut(line).and_then(BTreeSet::pop_first) {
            if let Some(known) = self.jobs.get_mut(&turn.1) {
                known.called_from = Some(line.clone());
                self.ready.insert(turn);
                return;
            }
        }
        self.lines.remove(line);
    }
}
