//! Unfinished swarms and their tasks as the store keeps them.

use mflow_platform::os::Process;
use mflow_platform::stored;
use mflow_protocol::{Error, Timestamp};

use super::record::{Outcome, Report, Standing, Unfinished};
use crate::session::{Records, Summary};

stored! {
    Records;
    values Outcome;

    struct Unfinished {
        id: String,
        name: String,
        tasks: usize,
        runner: Option<Process>,
        idle_since: Option<Timestamp>,
    }
    #[serde(rename_all = "camelCase")]
    struct Report {
        id: String,
        state: Outcome,
        error: Option<Error>,
        session: Option<String>,
        worktree: Option<String>,
        has_worked: bool,
        definition: String,
        #[serde(flatten)]
        summary: Summary,
    }
    struct Standing { state: Outcome }
}
