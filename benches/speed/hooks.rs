//! Whole processes, in spawns of `/bin/true`.

use mflow_testkit::Scratch;

use crate::MFLOW;
use crate::timing::{Samples, source};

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
        samples.process("flock f true", repo.command("/usr/bin/flock").args(["../f", "true"]), b"");
        samples.process(
            "mflow lock f -- true",
            repo.command(MFLOW).args(["lock", "f", "--", "true"]),
            b"",
        );
    }
    samples.report();
}
