//! The built-in agent: beside the four harnesses, and many of it at once.

use std::sync::{Arc, Barrier};
use std::time::Instant;

use mflow_harness::Harness;
use mflow_platform::os;
use mflow_testkit::lab::{FOUR, Lab};
use mflow_testkit::model::{Reply, Turn};
use mflow_testkit::tools::{Tools, succeeded};
use mflow_testkit::{Running, Studio};
use serde_json::json;

use crate::MFLOW;
use crate::timing::{Samples, memory, source};

/// Twenty steps: seven reads, seven edits and six commands.
fn task() -> impl Iterator<Item = (&'static str, String)> {
    (0..7)
        .flat_map(|file| ["read", "edit", "shell"].map(|tool| (tool, format!("src/f{file}.rs"))))
        .take(20)
}

fn builtin(tool: &str, path: &str) -> Reply {
    Reply::call(
        tool,
        json!({ "file_path": path, "old_string": "// 0", "new_string": "// 1", "command": format!("cksum {path}") }),
    )
}

/// The sum of the peaks of this process's descendants in MiB: with a page that several of them map
/// counted once, and counted for each.
fn peak_memory() -> [f64; 2] {
    let own = std::process::id();
    let family: Vec<_> = os::family(own).into_iter().filter(|process| process.pid != own).collect();
    let [peak, resident, share] = ["VmHWM", "VmRSS", "Pss"]
        .map(|field| family.iter().map(|it| memory(it.pid, field)).sum::<f64>());
    [peak - resident + share, peak]
}

/// The harnesses run without mflow's hooks, and mflow has to start its coordinator each time.
pub fn beside_harnesses() {
    const ROUNDS: usize = 7;
    let text = source(300);
    let names: Vec<_> = (0..7).map(|file| format!("src/f{file}.rs")).collect();
    let files: Vec<_> = names.iter().map(|name| (name.as_str(), text.as_str())).collect();
    let (lab, own) = (Lab::new(MFLOW, &files), Lab::new(MFLOW, &files));
    own.repo.mflow("start").ok();
    let (mut samples, mut peaks) =
        (Samples::default(), std::collections::BTreeMap::<_, Vec<[f64; 2]>>::new());
    for _ in 0..ROUNDS {
        own.repo.sh("git checkout -q . && mflow log >/dev/null && mflow stop").ok();
        let script = own.model.script("own", |model: &mut Turn| {
            task().for_each(|(tool, path)| {
                assert!(!model.reply(builtin(tool, &path)).contains("Next: "))
            });
            peak_memory()
        });
        samples.time("mflow", || own.mflow(&[], "run SCRIPT:own --mode auto").ok());
        peaks.entry("mflow").or_default().push(script.join().unwrap());
        own.repo.mflow("stop").ok();
        for harness in FOUR {
            lab.repo.sh("git checkout -q .").ok();
            let peak = samples.time(harness.name(), || lab.run(harness, drive));
            peaks.entry(harness.name()).or_default().push(peak);
        }
    }
    samples.report();
    for name in ["mflow"].into_iter().chain(FOUR.map(Harness::name)) {
        let peaks = peaks.get_mut(name).unwrap();
        peaks.sort_by(|a, b| a[0].total_cmp(&b[0]));
        let [once, each] = peaks[ROUNDS / 2];
        println!(
            "  {name:52} {once:9.1} MiB at its peak; {each:.1} with shared pages counted in each process"
        );
    }
}

fn drive(tools: &mut Tools<'_>) -> [f64; 2] {
    for (tool, path) in task() {
        match tool {
            "read" => assert!(tools.read(&path).contains("value_")),
            "edit" => assert!(succeeded(&tools.edit(&path, "// 0", "// 1"))),
            _ => assert!(tools.shell(&format!("cksum {path}")).contains(&path)),
        }
    }
    peak_memory()
}

/// Every session is under way at once: none gets its first or its last reply before all have asked.
pub fn many() {
    const SESSIONS: usize = 200;
    let text = source(300);
    let names: Vec<_> = (0..SESSIONS)
        .flat_map(|session| (0..7).map(move |file| format!("s{session}/src/f{file}.rs")))
        .collect();
    let studio = Studio::new(
        MFLOW,
        &names.iter().map(|name| (name.as_str(), text.as_str())).collect::<Vec<_>>(),
    );
    let all = Arc::new(Barrier::new(SESSIONS + 1));
    for session in 0..SESSIONS {
        let all = Arc::clone(&all);
        studio.model.rule(&format!("s{session}"), move |request| {
            let step = task().nth(request.step());
            if request.step() == 0 || step.is_none() {
                all.wait();
            }
            step.map_or_else(Reply::done, |(tool, path)| {
                builtin(tool, &format!("s{session}/{path}"))
            })
        });
    }
    let ids: Vec<_> = (0..SESSIONS)
        .map(|session| studio.start(&format!("SCRIPT:s{session}"), "--mode auto"))
        .collect();
    let pids =
        [studio.session(&ids[0])["pid"].as_u64().unwrap() as u32, studio.repo.coordinator_pid()];
    all.wait();
    let began = Instant::now();
    all.wait();
    let took = began.elapsed();
    let waits: Vec<Running> =
        ids.iter().take(8).map(|id| studio.spawn(&format!("session wait {id}"))).collect();
    waits.into_iter().for_each(|wait| drop(wait.finish().ok()));
    let [supervisor, coordinator] = pids.map(|pid| memory(pid, "VmHWM"));
    println!(
        "  {SESSIONS} sessions of 20 steps: {took:.2?}; \
            peaks of {supervisor:.0} MiB in the supervisor and {coordinator:.0} in the coordinator"
    );
    ids.iter().for_each(|id| {
        assert_eq!(
            studio.mflow(&format!("session wait {id} --json")).ok().data()["files"]
                .as_array()
                .unwrap()
                .len(),
            7
        )
    });
}
