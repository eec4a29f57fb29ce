//! What heavy work does to an agent that it doesn't concern, and how that work itself scales.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use mflow_testkit::Scratch;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::timing::{Samples, memory, source};
use crate::{MFLOW, goals};

/// Sets a repository up, and returns the heavy work.
type Case = fn(&Scratch) -> Box<dyn FnOnce(&Scratch) + Send>;

fn script(script: &'static str) -> Box<dyn FnOnce(&Scratch) + Send> {
    Box::new(move |repo| drop(repo.sh(script).ok()))
}

fn commit_all(repo: &Scratch) {
    repo.sh("git add -A && git -c gc.auto=0 commit -qm more").ok();
}

fn table(seed: u64) -> String {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    (0..400_000)
        .map(|row| format!("{row},{},{}\n", rng.random::<u32>(), rng.random::<u16>()))
        .collect()
}

fn add_files(repo: &Scratch, files: usize) {
    for number in 0..files {
        repo.write(
            format!("many/m{}/f{number}.rs", number / 20),
            format!("// {number}\n{}", source(30)),
        );
    }
    commit_all(repo);
}

/// Leaves the files on a branch `many`, which is not checked out.
fn add_branch(repo: &Scratch, files: usize) {
    repo.sh("git checkout -qb many").ok();
    add_files(repo, files);
    repo.sh("git checkout -q main").ok();
}

const CASES: [(&str, Case); 9] = [
    ("a script regenerates an agent's 9 MB table", |repo| {
        repo.agent("author").write("table.csv", &table(1)).passed();
        std::fs::write(repo.outside("table.csv"), table(2)).unwrap();
        script("mv ../table.csv .")
    }),
    ("an agent's 4 MB file is indented anew", |repo| {
        repo.agent("author").write("data.rs", &source(80_000)).passed();
        script("sed -i 's/^    /  /' data.rs")
    }),
    ("an agent's stale write to a 4 MB file", |repo| {
        let agent = repo.agent("author");
        agent.write("data.rs", &source(80_000)).passed();
        repo.sh("sed -i 's/compute(1/compute(2/' data.rs && mflow log").ok();
        Box::new(move |_| drop(agent.write("data.rs", &source(80_001)).refused("was changed by")))
    }),
    ("8 files of 1 GiB appear", |_| {
        script("for n in 1 2 3 4 5 6 7 8; do truncate -s 1G $n.bin; done")
    }),
    ("5 files change behind a git filter that takes 1 s", |repo| {
        repo.write(".gitattributes", "*.enc filter=slow\n");
        (0..5).for_each(|number| repo.write(format!("{number}.enc"), source(10)));
        commit_all(repo);
        repo.sh("git config filter.slow.smudge 'sleep 1; cat' && git config filter.slow.clean cat")
            .ok();
        script("for file in *.enc; do echo more >> $file; done")
    }),
    ("a checkout of 20,000 files", |repo| {
        add_branch(repo, 20_000);
        script("git checkout -q many")
    }),
    ("an agent's `rm -rf` of 20,000 files", |repo| {
        add_files(repo, 20_000);
        Box::new(|repo| drop(repo.agent("author").bash("rm -rf many").passed()))
    }),
    ("an agent's change to 9,000 files is undone", |repo| {
        add_files(repo, 9000);
        repo.agent("author").bash("sed -i '1s/$/ new/' many/*/*.rs").passed();
        script("mflow undo --agent claude:author")
    }),
    ("a busy file of 1 MB gets the journal pruned", |_| {
        script(
            "for n in $(seq 500); do head -c 1000000 /dev/urandom > busy.db; mflow log --last 1; done",
        )
    }),
];

fn repository() -> Scratch {
    Scratch::repository(MFLOW, &[("usual.rs", &source(300))]).activated()
}

/// Returns once the journal has every change.
fn catch_up(repo: &Scratch) {
    repo.mflow("log --last 1").ok();
}

fn beside_heavy_work() {
    let mut worst: f64 = 0.0;
    println!("  {:52} {:>9} {:>9} {:>6} {:>9} {:>9}", "", "median", "slowest", "", "work", "peak");
    for (name, prepare) in CASES {
        let repo = repository();
        let heavy = prepare(&repo);
        catch_up(&repo);
        repo.sh("sync").ok();
        let (agent, mut samples, mut round) = (repo.agent("bystander"), Samples::default(), 0);
        let mut edit = |name| {
            let call =
                agent.editing("usual.rs", &format!("// {round}\n"), &format!("// {}\n", round + 1));
            samples.hook(name, &repo, &call.payload("PreToolUse", serde_json::Value::Null));
            samples.hook(name, &repo, &call.payload("PostToolUse", call.run()));
            round += 1;
        };
        (0..100).for_each(|_| edit("quiet"));
        let (is_done, began) = (AtomicBool::new(false), Instant::now());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let _done = SetOnDrop(&is_done);
                heavy(&repo);
                catch_up(&repo);
            });
            while !is_done.load(Ordering::Relaxed) {
                edit("busy");
                // An agent that thinks for no time at all would take a core to itself.
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
        });
        let (median, slowest) = (samples.median("quiet") / 1e3, samples.slowest("busy") / 1e3);
        let (ratio, took) = (slowest / median, began.elapsed().as_secs_f64());
        let peak = memory(repo.coordinator_pid(), "VmHWM");
        println!(
            "  {name:52} {median:6.1} ms {slowest:6.1} ms {ratio:5.0}× {took:7.1} s {peak:5.0} MiB"
        );
        worst = worst.max(ratio);
    }
    goals::record("A bystander's slowest hook, against 25 times its median", worst, 25.0);
}

/// Also when the work panics.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn at_scale() {
    let mut samples = Samples::default();
    for files in [2000, 20_000] {
        let repo = Scratch::repository(MFLOW, &[]);
        add_branch(&repo, files);
        let repo = repo.activated();
        catch_up(&repo);
        for (name, script) in [("checkout", "git checkout -q many"), ("rm -rf", "rm -rf many")] {
            repo.sh("sync").ok();
            samples.time(&format!("{name} of {files} files, until it is journaled"), || {
                repo.sh(script).ok();
                catch_up(&repo);
            });
        }
    }
    samples.report();
    for name in ["checkout", "rm -rf"] {
        let [few, many] = [2000, 20_000].map(|files| {
            samples.median(&format!("{name} of {files} files, until it is journaled"))
        });
        goals::record(&format!("{name} of 20,000 files, against 11 times 2,000"), many, 11.0 * few);
    }
}

fn commits() {
    let (repo, mut samples) = (repository(), Samples::default());
    add_files(&repo, 1000);
    for round in 0..5 {
        repo.agent("author").bash(&format!("sed -i '1s/$/ {round}/' many/*/*.rs")).passed();
        catch_up(&repo);
        let copy = "rm -rf ../copy && git clone -q . ../copy && cp -r many ../copy";
        repo.sh(copy).ok();
        samples.time("git commit -a of 1,000 files", || {
            repo.sh("git -C ../copy commit -qam codemod").ok()
        });
        samples.time("mflow commit of 1,000 files", || {
            repo.sh("mflow commit --agent claude:author -m codemod").ok()
        });
    }
    samples.report();
    let [git, ours] =
        ["git commit -a", "mflow commit"].map(|it| samples.median(&format!("{it} of 1,000 files")));
    goals::record("commit of 1,000 files, against twice git's time", ours, 2.0 * git);
}

/// Each agent reads one of a few files, and writes all of it. So many writes are stale.
fn crowd() {
    const AGENTS: usize = 16;
    const WRITES: usize = 50;
    let repo = repository();
    (0..4).for_each(|number| repo.write(format!("{number}.rs"), source(3000)));
    commit_all(&repo);
    catch_up(&repo);
    let write = |number: usize| {
        let (agent, mut refusals) = (repo.agent(&format!("agent{number}")), 0);
        for round in 0..WRITES {
            let file = format!("{}.rs", (number + round) % 4);
            let attempt = || {
                agent.write(&file, &format!("{}// {number}.{round}\n", agent.read(&file).output))
            };
            refusals += (0..1000).take_while(|_| attempt().refusal.is_some()).count();
        }
        refusals
    };
    let began = Instant::now();
    let refusals: usize = std::thread::scope(|scope| {
        let agents: Vec<_> = (0..AGENTS).map(|number| scope.spawn(move || write(number))).collect();
        agents.into_iter().map(|agent| agent.join().unwrap()).sum()
    });
    let (writes, peak) = (AGENTS * WRITES, memory(repo.coordinator_pid(), "VmHWM"));
    let rate = (writes + refusals) as f64 / began.elapsed().as_secs_f64();
    println!(
        "  {AGENTS} agents, {writes} writes of 3,000 lines, {refusals} refused: {rate:.0} attempts/s, {peak:.0} MiB"
    );
    let lines: usize = (0..4).map(|number| repo.read(format!("{number}.rs")).lines().count()).sum();
    assert_eq!(lines, 4 * 3000 + writes);
}

pub fn run() {
    beside_heavy_work();
    at_scale();
    commits();
    crowd();
}
