//! 64 scripted agents on files of skewed popularity, coordinated in four ways; and scheduling at scale.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use mflow_supervisor::scheduler::{Effect, Job, Scheduler};
use mflow_supervisor::swarm::Plan;
use mflow_testkit::model::Reply;
use mflow_testkit::{Scratch, Studio};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::MFLOW;
use crate::timing::Samples;

const AGENTS: usize = 64;
const EDITS: usize = 5;
const FILES: usize = 40;
const SLOTS: usize = 8;

/// One agent's change: it reads a file, thinks, and adds a line to one of its sections.
#[derive(Clone)]
struct Edit {
    path: String,
    anchor: String,
    line: String,
    /// It writes the whole file, from what it read.
    is_whole: bool,
    /// Before the read, and before the write.
    thinking: [Duration; 2],
}

impl Edit {
    fn applied_to(&self, text: &str) -> String {
        text.replacen(&self.anchor, &format!("{}{}", self.anchor, self.line), 1)
    }
}

/// File `n` is chosen in proportion to `1/n`. Thinking takes 1 to 3 s, or that over `haste`.
fn workload(haste: u32) -> Vec<Vec<Edit>> {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let popularity =
        rand::distr::weighted::WeightedIndex::new((1..=FILES).map(|rank| 1.0 / rank as f64))
            .unwrap();
    let mut edit = |agent: usize, number: usize| Edit {
        path: format!("f{}", rng.sample(&popularity)),
        anchor: format!("## section {}\n", rng.random_range(0..SLOTS)),
        line: format!("edit {agent}.{number}\n"),
        is_whole: rng.random_bool(0.1),
        thinking: [(); 2].map(|()| Duration::from_millis(rng.random_range(1000..3000)) / haste),
    };
    (0..AGENTS).map(|agent| (0..EDITS).map(|number| edit(agent, number)).collect()).collect()
}

fn project() -> Studio {
    let text: String =
        (0..SLOTS).map(|slot| format!("## section {slot}\n{}", "text\n".repeat(20))).collect();
    let names: Vec<_> = (0..FILES).map(|file| format!("f{file}")).collect();
    Studio::new(MFLOW, &names.iter().map(|name| (&name[..], &text[..])).collect::<Vec<_>>())
}

/// With a `lock`, it is held from each read to its write.
fn work_unguarded(top: &Path, edits: &[Edit], lock: Option<&Mutex<()>>) {
    for edit in edits {
        let path = top.join(&edit.path);
        std::thread::sleep(edit.thinking[0]);
        let _held = lock.map(|lock| lock.lock().unwrap());
        let seen = std::fs::read_to_string(&path).unwrap();
        std::thread::sleep(edit.thinking[1]);
        let base = if edit.is_whole { seen } else { std::fs::read_to_string(&path).unwrap() };
        mflow_platform::files::replace(&path, edit.applied_to(&base).as_bytes(), None).unwrap();
    }
}

fn all_at_once(agents: &[Vec<Edit>], work: impl Fn(usize, &[Edit]) + Sync) {
    std::thread::scope(|scope| {
        agents.iter().enumerate().for_each(|(agent, edits)| {
            let work = &work;
            scope.spawn(move || work(agent, edits));
        })
    });
}

/// Each returns its extra model turns, and its conflicts.
type Way = fn(&Studio, &[Vec<Edit>]) -> (usize, usize);

fn uncoordinated(studio: &Studio, agents: &[Vec<Edit>]) -> (usize, usize) {
    all_at_once(agents, |_, edits| work_unguarded(&studio.repo.top, edits, None));
    (0, 0)
}

fn one_lock(studio: &Studio, agents: &[Vec<Edit>]) -> (usize, usize) {
    let lock = Mutex::new(());
    all_at_once(agents, |_, edits| work_unguarded(&studio.repo.top, edits, Some(&lock)));
    (0, 0)
}

/// A merge that conflicts takes one model turn, which resolves it perfectly.
fn worktrees(studio: &Studio, agents: &[Vec<Edit>]) -> (usize, usize) {
    let repo = &studio.repo;
    (0..AGENTS).for_each(|agent| {
        drop(repo.sh(&format!("git worktree add -qb w{agent} ../w{agent}")).ok())
    });
    all_at_once(agents, |agent, edits| {
        let own = repo.at(&format!("../w{agent}"));
        work_unguarded(&own.top, edits, None);
        own.sh("git commit -qam work").ok();
    });
    let conflicts = |agent: &usize| {
        let has_conflict = repo.sh(&format!("git merge -q --no-edit w{agent}")).status != 0;
        if has_conflict {
            std::thread::sleep(agents[*agent][0].thinking[1]);
            repo.sh("sed -i '/^[<=>]\\{7\\}/d' f* && git commit -qam merge").ok();
        }
        has_conflict
    };
    let count = (0..AGENTS).filter(conflicts).count();
    (count, count)
}

/// A real `mflow swarm`. A refused write is made again as an edit, after more thought.
fn with_mflow(studio: &Studio, agents: &[Vec<Edit>]) -> (usize, usize) {
    let script = |(agent, edits): (usize, &Vec<Edit>)| {
        let edits = edits.clone();
        studio.model.script(&format!("a{agent}"), move |model| {
            let mut refusals = 0;
            for edit in edits {
                std::thread::sleep(edit.thinking[0]);
                let shown = model.call("read", json!({ "file_path": edit.path }));
                let seen: String = shown
                    .lines()
                    .filter_map(|line| Some(format!("{}\n", line.split_once('\t')?.1)))
                    .collect();
                let input = json!({
                    "file_path": edit.path,
                    "content": edit.applied_to(&seen),
                    "old_string": edit.anchor,
                    "new_string": edit.applied_to(&edit.anchor),
                });
                let tools =
                    edit.is_whole.then_some("write").into_iter().chain(std::iter::repeat("edit"));
                let is_refused = |tool: &&str| {
                    std::thread::sleep(edit.thinking[1]);
                    !model.call(tool, input.clone()).starts_with("Changed")
                };
                refusals += tools.take_while(is_refused).count();
            }
            model.end(Reply::done());
            refusals
        })
    };
    let scripts: Vec<_> = agents.iter().enumerate().map(script).collect();
    let tasks: String = (0..AGENTS).map(|agent| format!(" --task SCRIPT:a{agent}")).collect();
    studio.mflow(&format!("swarm --jobs {AGENTS}{tasks}")).ok();
    let refusals = scripts.into_iter().map(|script| script.join().unwrap()).sum();
    (refusals, refusals)
}

pub fn run() {
    /// One lock would take eleven minutes, nearly all of it sleep. It is run faster, and scaled back.
    const HASTE: u32 = 20;
    let ways: [(&str, Way, u32); 4] = [
        ("uncoordinated", uncoordinated, 1),
        ("one global lock", one_lock, HASTE),
        ("a worktree each", worktrees, 1),
        ("mflow", with_mflow, 1),
    ];
    let mut unit = None;
    for (name, way, haste) in ways {
        let (studio, agents) = (project(), workload(haste));
        if name != "mflow" {
            studio.mflow("deactivate").ok();
        }
        let began = Instant::now();
        let (extra, conflicts) = way(&studio, &agents);
        let seconds = (began.elapsed() * haste).as_secs_f64();
        let lost = agents
            .iter()
            .flatten()
            .filter(|edit| !studio.repo.read(&edit.path).contains(&edit.line))
            .count();
        let (share, turns) =
            (100.0 * *unit.get_or_insert(seconds) / seconds, AGENTS * EDITS * 2 + extra);
        println!(
            "  {name:18} {seconds:6.1} s  {share:5.1}% of the throughput  {turns} turns  {conflicts:3} conflicts  {lost:3} lost"
        );
    }
}

/// Chains of four tasks, of which all claim one of ten folders and one in three also a shared file.
fn write_plan(repo: &Scratch, count: usize) {
    let task = |index: usize| {
        let needs =
            if index.is_multiple_of(4) { String::new() } else { format!("'t{}'", index - 1) };
        let shared = if index.is_multiple_of(3) { ", 'Cargo.lock'" } else { "" };
        format!(
            "[[task]]\nid = 't{index}'\ncommand = 'true'\nneeds = [{needs}]\nscope = ['m{}/**', 'own/{index}'{shared}]\n",
            index % 10
        )
    };
    repo.write(format!("../{count}.toml"), (0..count).map(task).collect::<String>());
}

fn schedule(plan: &Plan) {
    let (mut scheduler, mut ids, mut running) =
        (Scheduler::new(SLOTS), Vec::new(), std::collections::VecDeque::new());
    for task in &plan.tasks {
        ids.push(scheduler.add(Job {
            needs: task.needs.iter().map(|need| ids[*need]).collect(),
            scope: task.regions.clone(),
            rank: task.rank,
        }));
    }
    for _ in &plan.tasks {
        running.extend(std::iter::from_fn(|| scheduler.poll_effect()));
        let Some(Effect::Run(id)) = running.pop_front() else { panic!("nothing runs") };
        scheduler.finish(id, true);
    }
}

pub fn scheduling() {
    let repo = Scratch::repository(MFLOW, &[]).activated();
    let counts = [1000, 10_000];
    counts.into_iter().for_each(|count| write_plan(&repo, count));
    let plans =
        counts.map(|count| Plan::read(&repo.outside(&format!("{count}.toml")), &repo.top).unwrap());
    let [mut alone, mut dry, mut whole] = [(); 3].map(|()| Samples::default());
    for (count, plan) in counts.iter().zip(&plans).cycle().take(10) {
        alone.time(&format!("the scheduler alone, {count} tasks"), || schedule(plan));
        dry.time(&format!("swarm --dry-run, {count} tasks"), || {
            repo.mflow(&format!("swarm ../{count}.toml --dry-run")).ok()
        });
    }
    for count in counts {
        whole.time(&format!("swarm, {count} tasks that run `true`"), || {
            repo.mflow(&format!("swarm ../{count}.toml")).ok()
        });
    }
    [alone, dry, whole].into_iter().for_each(|samples| samples.report());
}
