//! Hooks in a repository of 100,000 files, beside one of 100.

use mflow_testkit::Scratch;
use serde_json::json;

use crate::MFLOW;
use crate::timing::{Samples, memory, source};

fn repository(files: usize) -> Scratch {
    let repo = Scratch::repository(MFLOW, &[("src/usual.rs", &source(300))]);
    for number in 0..files {
        repo.write(
            format!("packages/p{}/m{}/f{number}.rs", number / 1000, number / 10 % 100),
            format!("// {number}\n"),
        );
    }
    repo.sh("git add -A && git -c gc.auto=0 commit -qm files && sync").ok();
    repo.activated()
}

pub fn run() {
    for (files, name) in [(100, "100 files"), (100_000, "100,000 files")] {
        let repo = repository(files);
        let agent = repo.agent("bench");
        let mut samples = Samples::default();
        for round in 0..300 {
            samples.call(
                "edit",
                &repo,
                &agent.editing(
                    "src/usual.rs",
                    &format!("// {round}\n"),
                    &format!("// {}\n", round + 1),
                ),
            );
            // Only the hooks are of interest, so these commands are not run.
            for (kind, command) in [
                ("harmless", "grep -rn main src | head"),
                ("unknown", "cd src && cargo test 2>&1 | tail -n 20"),
                ("git", "git add -A"),
            ] {
                let call = agent.running(command);
                samples.hook(
                    &format!("{kind} shell command, before"),
                    &repo,
                    &call.payload("PreToolUse", json!(null)),
                );
                samples.hook(
                    &format!("{kind} shell command, after"),
                    &repo,
                    &call.payload("PostToolUse", json!({ "stdout": "" })),
                );
            }
            samples.call(
                "shell command that writes",
                &repo,
                &agent.running(&format!("echo {round} >> packages/p0/m0/f0.rs")),
            );
        }
        let peak = memory(repo.coordinator_pid(), "VmHWM");
        for _ in 0..20 {
            repo.mflow("log --last 1").ok();
            repo.mflow("stop").ok();
            samples.hook(
                "first hook, which starts the coordinator",
                &repo,
                &agent.running("cargo test").payload("PreToolUse", json!(null)),
            );
            samples.hook(
                "next hook, during its scan",
                &repo,
                &agent.reading("src/usual.rs").payload("PreToolUse", json!(null)),
            );
            agent.event("Stop");
        }
        println!("  {name}: the coordinator peaked at {peak:.1} MiB");
        samples.report();
    }
}
