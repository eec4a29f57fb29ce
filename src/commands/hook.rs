//! `mflow hook`.

use std::io::Write;
use std::path::PathBuf;

use mflow_harness::Harness;
use mflow_harness::intercept::{self, Answer, Surroundings};
use mflow_platform::files::read_bounded;
use mflow_protocol::{Code, Error, limits};

use crate::context::{LAUNCHER, folder_in};

pub fn run(harness: Harness, cwd: Option<PathBuf>) -> u8 {
    let surroundings = Surroundings {
        cwd: cwd.or_else(|| std::env::current_dir().ok()).unwrap_or_else(|| "/".into()),
        home: folder_in("HOME"),
        claude_project: folder_in("CLAUDE_PROJECT_DIR"),
        claude_pid: std::env::var("CLAUDE_PID").ok().and_then(|pid| pid.parse().ok()),
        launcher: LAUNCHER,
    };
    let payload = read_bounded(std::io::stdin().lock(), limits::PAYLOAD_BYTES);
    let payload = payload.unwrap_or_else(|error| {
        Err(Error::usage(format!("can't read the hook's payload: {error}")))
    });
    // Most harnesses run the tool if its hook crashes.
    let answer = payload.and_then(|payload| {
        std::panic::catch_unwind(|| intercept::hook(harness, &payload, &surroundings))
            .map_err(|_| Error::new(Code::Internal, "the hook panicked"))
    });
    let answer = answer.unwrap_or_else(|error| Answer::unreadable(&error, &surroundings));
    // A harness that has stopped listening has no use for an error either.
    let _ = std::io::stderr().write_all(answer.stderr.as_bytes());
    let _ = std::io::stdout().write_all(answer.stdout.as_bytes());
    answer.status
}
