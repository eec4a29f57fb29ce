//! A coordinator that has worked, and then has nothing to do.

use std::time::Duration;

use mflow_testkit::Scratch;

use crate::MFLOW;
use crate::timing::{cpu_time, memory, source};

pub fn run() {
    const WATCHED: Duration = Duration::from_secs(10);
    let repo = Scratch::repository(MFLOW, &[("a.rs", &source(300))]).activated();
    for round in 0..1000 {
        repo.agent(&format!("agent{}", round % 8))
            .edit("a.rs", &format!("// {round}\n"), &format!("// {}\n", round + 1))
            .passed();
    }
    repo.mflow("claim docs --as lead").ok();
    let pid = repo.coordinator_pid();
    // The timer that was set for the last edit's lease still fires once.
    std::thread::sleep(WATCHED + Duration::from_secs(1));
    let before = cpu_time(pid);
    std::thread::sleep(WATCHED);
    println!(
        "  after 1,000 edits by 8 agents: {:.1} MiB resident, {} ns of CPU in {WATCHED:?}",
        memory(pid, "VmRSS"),
        cpu_time(pid) - before
    );
}
