//! Whole processes, in spawns of `/bin/true`.

use mflow_testkit::Scratch;
use serde_json::json;

use crate::timing::{Samples, source};
use crate::{MFLOW, goals};

pub fn run() {
    let repo = Scratch::repository(
        MFLOW,
        &[("src/usual.rs", &source(300)), ("src/large.rs", &source(3000))],
    )
    .activated();
    let agent = repo.agent("bench");
    let mut samples = Samples::default();
    for round in 0..500 {
        samples.process("/bin/true", &mut repo.command("/bin/true"), b"");
        let (old, new) = (format!("// {round}\n"), format!("// {}\n", round + 1));
        samples.call("edit of 300 lines", &repo, &agent.editing("src/usual.rs", &old, &new));
        samples.call("edit of 3,000 lines", &repo, &agent.editing("src/large.rs", &old, &new));
        samples.call("read of 300 lines", &repo, &agent.reading("src/usual.rs"));
        samples.call(
            "write of 300 lines",
            &repo,
            &agent.writing("src/new.rs", &(source(300) + &new)),
        );
        let other =
            json!({ "hook_event_name": "Notification", "session_id": "bench", "cwd": repo.top });
        samples.hook("a hook that has nothing to ask", &repo, &other);
        samples.process("flock f true", repo.command("/usr/bin/flock").args(["../f", "true"]), b"");
        samples.process(
            "mflow lock f -- true",
            repo.command(MFLOW).args(["lock", "f", "--", "true"]),
            b"",
        );
    }
    samples.report();
    for when in ["before", "after"] {
        let cost = samples.median(&format!("edit of 300 lines, {when}"));
        let name = format!("An edit's hook, {when}, against two spawns");
        goals::record(&name, cost, 2.0 * samples.median("/bin/true"));
    }
    let [ours, flock] = ["mflow lock f -- true", "flock f true"].map(|name| samples.median(name));
    goals::record("lock f -- true, against flock", ours, flock);
}
