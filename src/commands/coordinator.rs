//! `mflow coordinator`, as a client's launcher runs it.

use std::io::Write;

use mflow_coordinator::daemon::{self, Options};
use mflow_coordinator::os;
use mflow_protocol::Error;

use crate::context::{Context, program};

pub fn run(context: Context) -> u8 {
    os::detach();
    let options = Options {
        worktree: context.worktree,
        program: program(),
        temp: std::env::temp_dir(),
        log_level: std::env::var("MFLOW_LOG")
            .ok()
            .and_then(|level| level.parse().ok())
            .unwrap_or(tracing::Level::INFO),
    };
    // The launcher reads one line, and may be gone before that.
    let report =
        |error: Option<&Error>| drop(writeln!(std::io::stdout(), "{}", serde_json::json!(error)));
    daemon::run(&options, || report(None))
        .inspect_err(|error| report(Some(error)))
        .map_or_else(|error| error.code.exit_status(), |()| 0)
}
