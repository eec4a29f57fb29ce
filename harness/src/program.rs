//! The whole life of a hook's process: its variables, its payload and its answer.

use std::env;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use mflow_client::Launcher;
use mflow_platform::files::read_bounded;
use mflow_platform::os::folder_in;
use mflow_protocol::{Code, Error, limits};

use crate::Harness;
use crate::intercept::{self, Answer, Surroundings};

/// Programs that load Claude Code's settings may not know of a hook's `args`, and pass none.
pub fn implied_harness() -> Option<Harness> {
    let is_claudes = env::var_os("CLAUDE_PROJECT_DIR").is_some() && !std::io::stdin().is_terminal();
    is_claudes.then_some(Harness::Claude)
}

/// Returns the exit status.
pub fn run(harness: Harness, cwd: Option<PathBuf>, launcher: Launcher) -> u8 {
    let surroundings = Surroundings {
        cwd: cwd.or_else(|| env::current_dir().ok()).unwrap_or_else(|| "/".into()),
        home: folder_in("HOME"),
        claude_project: folder_in("CLAUDE_PROJECT_DIR"),
        claude_pid: env::var("CLAUDE_PID").ok().and_then(|pid| pid.parse().ok()),
        launcher,
    };
    let payload = read_bounded(std::io::stdin().lock(), limits::PAYLOAD_BYTES, |error| {
        Error::usage(format!("can't read the hook's payload: {error}"))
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
