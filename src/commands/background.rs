//! The processes that mflow starts for itself: the coordinator, the supervisor and keepers.

use std::io::Write;

use mflow_coordinator::daemon::{self, Options};
use mflow_platform::os;
use mflow_platform::sandbox::keeper;
use mflow_protocol::{Error, Result};

use crate::context::{Context, LAUNCHER, program};

/// The launcher reads one line, and may be gone before that.
fn serve(run: impl FnOnce(fn()) -> Result<()>) -> u8 {
    fn report(error: Option<&Error>) {
        let _ = writeln!(std::io::stdout(), "{}", serde_json::json!(error));
    }
    os::detach();
    run(|| report(None))
        .inspect_err(|error| report(Some(error)))
        .map_or_else(|error| error.code.exit_status(), |()| 0)
}

fn log_level() -> tracing::Level {
    let level = std::env::var("MFLOW_LOG").ok().and_then(|level| level.parse().ok());
    level.unwrap_or(tracing::Level::INFO)
}

pub fn coordinator(context: &Context) -> u8 {
    let options = Options {
        worktree: context.worktree.clone(),
        program: program(),
        temp: std::env::temp_dir(),
        log_level: log_level(),
    };
    serve(|ready| daemon::run(&options, ready))
}

pub fn supervisor(context: &Context) -> u8 {
    serve(|ready| {
        mflow_supervisor::daemon::run(
            context.worktree.clone(),
            LAUNCHER,
            &std::env::temp_dir(),
            log_level(),
            ready,
        )
    })
}

/// See [`mflow_harness::shell::analyse_apart`].
pub fn shell_parser() -> u8 {
    let answer = mflow_harness::shell::answer(std::io::stdin().lock());
    std::io::stdout().write_all(&answer).is_err().into()
}

pub fn keeper(is_probe: bool) -> u8 {
    /// As a shell says "can't run it".
    const NOT_RUN: u8 = 126;
    if is_probe {
        return writeln!(std::io::stdout(), "{}", serde_json::json!(keeper::probe()))
            .is_err()
            .into();
    }
    keeper::keep().unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "mflow didn't run the command: {error}");
        NOT_RUN
    })
}
