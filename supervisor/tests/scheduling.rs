//! Drives the real scheduler, budget and lease table with random plans, on a simulated clock.
//!
//! Tasks claim their scopes, think, edit inside and outside of them, time out behind a teammate's
//! claims, deadlock and fail. `MFLOW_SEEDS=FROM..TO` chooses the seeds.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;
use std::sync::Arc;

use mflow_agent::budget::{Budget, Limits};
use mflow_coordinator::table::{Decision, Table};
use mflow_protocol::{Ask, LeaseId, LeaseKind, Region, RepoPath, Scope};
use mflow_supervisor::scheduler::{Effect, Job, JobId, Scheduler};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

const PATIENCE: u64 = 25;
const ENDS_BY: u64 = 20_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    NotStarted,
    Thinking { until: u64 },
    Waiting { lease: LeaseId, until: u64 },
    Woken,
    Ended { succeeded: bool },
    Skipped,
}

struct Task {
    id: JobId,
    job: Job,
    stage: Stage,
    steps_left: u32,
    claim: Option<LeaseId>,
}

struct World {
    rng: ChaCha8Rng,
    now: u64,
    slots: usize,
    scheduler: Scheduler,
    table: Table,
    budget: Arc<Budget>,
    steps: u64,
    tasks: Vec<Task>,
    /// Whose each lease is. A teammate's are nobody's.
    owners: BTreeMap<LeaseId, usize>,
    teammates: Vec<(LeaseId, u64)>,
    happened: BTreeSet<&'static str>,
}

fn region(rng: &mut ChaCha8Rng, may_be_folder: bool) -> Region {
    let folder = format!("d{}", rng.random_range(0..3));
    let key = |path: &str| path.parse::<RepoPath>().unwrap().key();
    let file = format!("{folder}/f{}", rng.random_range(0..3));
    match may_be_folder && rng.random_bool(0.3) {
        true => Region { space: 1, scope: Scope::Folder(key(&folder)), label: folder },
        false => Region { space: 1, scope: Scope::File(key(&file)), label: file },
    }
}

fn overlap(a: &Job, b: &Job) -> bool {
    a.scope.iter().any(|a| b.scope.iter().any(|b| a.overlaps(b)))
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let slots = rng.random_range(1..6);
        let (mut scheduler, mut tasks) = (Scheduler::new(slots), Vec::<Task>::new());
        for _ in 0..rng.random_range(1..40) {
            let needs =
                tasks.iter().filter(|_| rng.random_bool(0.05)).map(|task| task.id).collect();
            let scope = (0..rng.random_range(0..3)).map(|_| region(&mut rng, true)).collect();
            let job = Job { needs, scope, rank: rng.random_range(0..5) };
            tasks.push(Task {
                id: scheduler.add(job.clone()),
                job,
                stage: Stage::NotStarted,
                steps_left: rng.random_range(1..6),
                claim: None,
            });
        }
        let budget = Budget::new(
            Limits { max_steps: NonZeroU64::new(rng.random_range(1..200)), ..Limits::default() },
            None,
        );
        let (table, owners, teammates, happened) = Default::default();
        Self {
            rng,
            now: 0,
            slots,
            scheduler,
            table,
            budget,
            steps: 0,
            tasks,
            owners,
            teammates,
            happened,
        }
    }

    fn ask(&mut self, index: usize, kind: LeaseKind, regions: Vec<Region>) {
        let (lease, task) = (LeaseId(self.rng.random()), &mut self.tasks[index]);
        // As a subagent or a harness would, it edits under another name than its claim's.
        let holder =
            if kind == LeaseKind::Edit { format!("worker{index}") } else { format!("task{index}") };
        self.table.ask(Ask {
            inside: task.claim.into_iter().collect(),
            ..Ask::new(lease, holder.parse().unwrap(), kind, regions)
        });
        self.owners.insert(lease, index);
        task.stage = Stage::Waiting { lease, until: self.now + PATIENCE };
        self.scheduler.wait(task.id);
    }

    fn wake(&mut self, index: usize) {
        self.tasks[index].stage = Stage::Woken;
        self.scheduler.wake(self.tasks[index].id);
    }

    fn end(&mut self, index: usize, succeeded: bool) {
        let task = &mut self.tasks[index];
        task.claim.take().map(|claim| self.table.remove(claim));
        task.stage = Stage::Ended { succeeded };
        self.scheduler.finish(task.id, succeeded);
    }

    fn hear(&mut self, decision: Decision) {
        match decision {
            Decision::Granted(lease, _) => {
                let Some(&index) = self.owners.get(&lease) else { return };
                match self.table.get(lease).unwrap().ask.kind {
                    LeaseKind::Claim => self.tasks[index].claim = Some(lease),
                    _ => drop(self.table.remove(lease)),
                }
                self.wake(index);
            }
            Decision::Waiting(_) => self.happened.extend(["wait"]),
            Decision::Deadlock(lease, _) => {
                self.happened.insert("deadlock");
                let (index, wanted) =
                    (self.owners[&lease], self.table.remove(lease).unwrap().ask.regions);
                let claim = self.tasks[index].claim.take().expect("a victim holds something");
                let held = self.table.remove(claim).unwrap().ask.regions;
                self.ask(index, LeaseKind::Claim, [held, wanted].concat());
            }
        }
    }

    fn could_start(&self, task: &Task) -> bool {
        let is_done = |need: &JobId| {
            self.tasks
                .iter()
                .any(|it| it.id == *need && it.stage == Stage::Ended { succeeded: true })
        };
        let is_under_way = |it: &&Task| {
            matches!(it.stage, Stage::Thinking { .. } | Stage::Waiting { .. } | Stage::Woken)
        };
        task.stage == Stage::NotStarted
            && task.job.needs.iter().all(is_done)
            && !self.tasks.iter().filter(is_under_way).any(|other| overlap(&task.job, &other.job))
    }

    fn run(&mut self, index: usize) {
        let task = &self.tasks[index];
        if task.stage == Stage::NotStarted {
            assert!(self.could_start(task), "it started too soon");
            assert!(
                self.tasks
                    .iter()
                    .all(|other| other.job.rank <= task.job.rank || !self.could_start(other)),
                "a longer chain was passed over"
            );
            if !task.job.scope.is_empty() {
                return self.ask(index, LeaseKind::Claim, task.job.scope.clone());
            }
        }
        if self.budget.take_step().is_err() {
            self.happened.insert("spent");
            return self.end(index, false);
        }
        self.steps += 1;
        self.tasks[index].stage = Stage::Thinking { until: self.now + self.rng.random_range(1..6) };
    }

    fn settle(&mut self) {
        loop {
            if let Some(decision) = self.table.poll_decision() {
                self.hear(decision);
                continue;
            }
            let Some(effect @ (Effect::Run(id) | Effect::Skip(id))) = self.scheduler.poll_effect()
            else {
                return;
            };
            let index = self.tasks.iter().position(|task| task.id == id).unwrap();
            match effect {
                Effect::Run(_) => self.run(index),
                Effect::Skip(_) => self.tasks[index].stage = Stage::Skipped,
            }
        }
    }

    fn advance(&mut self, index: usize) {
        match self.tasks[index].stage {
            Stage::Thinking { until } if until <= self.now => {
                self.tasks[index].steps_left -= 1;
                if self.tasks[index].steps_left == 0 {
                    let succeeded = self.rng.random_bool(0.95);
                    return self.end(index, succeeded);
                }
                let file = region(&mut self.rng, false);
                self.ask(index, LeaseKind::Edit, vec![file]);
            }
            Stage::Waiting { lease, until } if until <= self.now => {
                self.happened.insert("time-out");
                match self.table.remove(lease).unwrap().ask.kind {
                    LeaseKind::Claim => self.end(index, false),
                    _ => self.wake(index),
                }
            }
            _ => {}
        }
    }

    fn tick(&mut self) {
        self.now += 1;
        if self.rng.random_bool(0.03) {
            let (lease, scope) = (LeaseId(self.rng.random()), region(&mut self.rng, true));
            self.table.ask(Ask::new(
                lease,
                format!("teammate{}", self.now).parse().unwrap(),
                LeaseKind::Claim,
                vec![scope],
            ));
            self.teammates.push((lease, self.now + self.rng.random_range(1..2 * PATIENCE)));
        }
        for (lease, _) in self.teammates.extract_if(.., |(_, until)| *until <= self.now) {
            self.table.remove(lease);
        }
        for index in 0..self.tasks.len() {
            self.settle();
            self.advance(index);
        }
        self.settle();
        let running =
            self.tasks.iter().filter(|task| matches!(task.stage, Stage::Thinking { .. })).count();
        let could_run = |task: &Task| task.stage == Stage::Woken || self.could_start(task);
        assert!(
            running == self.slots || (running < self.slots && !self.tasks.iter().any(could_run)),
            "a slot is idle or overbooked"
        );
    }
}

fn simulate(seed: u64) -> BTreeSet<&'static str> {
    let mut world = World::new(seed);
    while world.tasks.iter().any(|task| !matches!(task.stage, Stage::Ended { .. } | Stage::Skipped))
    {
        assert!(world.now < ENDS_BY, "it never ends");
        world.tick();
    }
    assert!(world.steps <= world.budget.limits.max_steps.unwrap().get(), "it overspent");
    for task in &world.tasks {
        let has_failed = |need: &JobId| {
            world
                .tasks
                .iter()
                .any(|it| it.id == *need && it.stage != Stage::Ended { succeeded: true })
        };
        assert_eq!(
            task.stage == Stage::Skipped,
            task.job.needs.iter().any(has_failed),
            "a failure skips its dependants, and nothing else"
        );
        world.happened.extend((task.stage == Stage::Skipped).then_some("skip"));
    }
    assert!(world.owners.keys().all(|lease| world.table.get(*lease).is_none()), "a lease is left");
    world.happened
}

#[test]
fn every_plan_ends_within_its_budget_with_no_slot_idle_while_a_task_could_run() {
    let run = |seed| {
        std::panic::catch_unwind(|| simulate(seed)).unwrap_or_else(|_| panic!("seed {seed}"))
    };
    let happened: BTreeSet<_> = mflow_testkit::seeds(300).flat_map(run).collect();
    assert_eq!(happened, ["deadlock", "skip", "spent", "time-out", "wait"].into());
}
