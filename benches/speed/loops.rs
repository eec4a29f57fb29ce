//! The loops' daemon: at rest with many loops, and over many runs.

use std::time::Duration;

use mflow_testkit::Scratch;

use crate::MFLOW;
use crate::timing::{cpu_time, memory};

fn with_loops(count: usize, flags: &str) -> Scratch {
    let repo = Scratch::repository(MFLOW, &[]).activated();
    for number in 0..count {
        repo.mflow(&format!("loops draft --name l{number} --command true {flags}")).ok();
        repo.mflow(&format!("loops activate l{number} --no-service")).ok();
    }
    repo
}

pub fn run() {
    const WATCHED: Duration = Duration::from_secs(10);
    let repo = with_loops(1000, "--cron @yearly");
    let mut daemon = repo.spawn("loops daemon --execute");
    let mut lines = daemon.lines();
    lines.next();
    std::thread::sleep(Duration::from_secs(1));
    let (pid, before) = (daemon.pid(), cpu_time(daemon.pid()));
    std::thread::sleep(WATCHED);
    let [resident, own] = ["VmRSS", "RssAnon"].map(|field| memory(pid, field));
    println!(
        "  1,000 sleeping loops: {resident:.1} MiB resident, {own:.1} of them its own; {} ns of CPU in {WATCHED:?}",
        cpu_time(pid) - before
    );

    let repo = with_loops(50, "--every 100ms");
    let mut daemon = repo.spawn("loops daemon --execute");
    let (mut lines, began) = (daemon.lines(), std::time::Instant::now());
    for runs in (5000..=30_000).step_by(5000) {
        lines.nth(4999).unwrap();
        let [sessions, events] = ["sessions", "store"].map(|name| {
            repo.top.join(format!(".git/mflow/{name}.sqlite")).metadata().unwrap().len() as f64
                / f64::from(1 << 20)
        });
        let own = memory(daemon.pid(), "RssAnon");
        println!(
            "  50 loops, after {runs} runs and {:.0?}: {own:.1} MiB of its own; \
            on disk {sessions:.1} MiB of sessions, {events:.1} of events",
            began.elapsed()
        );
    }
}
