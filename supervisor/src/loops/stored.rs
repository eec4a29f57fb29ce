//! Loops and their runs as the store keeps them.

use std::collections::VecDeque;
use std::num::NonZeroU64;

use mflow_agent::budget::{Limits, Span, Usage};
use mflow_platform::os::Process;
use mflow_platform::stored;
use mflow_protocol::{Error, Root, Timestamp};

use super::{Loop, Phase, Run, RunResult, Running, Spec, Term, Trigger};
use crate::session::{Records, Settings, Summary};
use crate::swarm::Work;

stored! {
    Records;
    values Phase, RunResult, Term;

    #[serde(rename_all = "camelCase")]
    struct Loop {
        id: String,
        name: String,
        root: Root,
        target: Option<String>,
        spec: Spec,
        state: Phase,
        reason: Option<String>,
        scheduled: Option<(Timestamp, Timestamp)>,
        signals: Vec<String>,
        signal_keys: VecDeque<String>,
        running: Option<Running>,
        runs: u64,
        turns: u64,
        failures: u32,
        stalls: u32,
        summary: String,
        usage: Usage,
        day: (Timestamp, Usage),
        is_served: bool,
        environment: Option<String>,
    }
    struct Running {
        number: u64,
        session: String,
        began: Timestamp,
        runner: Option<Process>,
        signals: Vec<String>,
    }
    #[serde(rename_all = "camelCase")]
    struct Spec {
        work: Work,
        context: Option<String>,
        trigger: Trigger,
        budget: Term,
        max_turns: Option<NonZeroU64>,
        checks: Vec<String>,
        allow_edits: bool,
        worktree: bool,
        denies_requests: bool,
        settings: Settings,
        daily: Limits,
    }
    enum Work { Prompt(String), Command(String) }
    enum Trigger { Manual, Signal, Every(Span), Cron { pattern: String, zone: String } }
    struct Run {
        number: u64,
        session: String,
        began: Timestamp,
        ended: Timestamp,
        result: RunResult,
        error: Option<Error>,
        #[serde(flatten)]
        summary: Summary,
        checks: String,
        diff: String,
    }
}
