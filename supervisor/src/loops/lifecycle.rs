//! A loop's states. Pure: the time and each run's result come in as arguments.

use std::collections::VecDeque;
use std::time::Duration;

use mflow_agent::budget::{Budget, Usage};
use mflow_agent::new_id;
use mflow_platform::os::Process;
use mflow_protocol::{Code, Error, LoopEvent, Result, Root, Timestamp, limits, named, text};
use serde::Serialize;

use super::{Spec, Term, Trigger};

const DAY: Duration = Duration::from_secs(24 * 3600);

named! {
    pub enum Phase("state") {
        Draft = "draft",
        Sleeping = "sleeping",
        Working = "working",
        NeedsInput = "needs_input",
        Blocked = "blocked",
        Paused = "paused",
        Completed = "completed",
        Failed = "failed",
        Stopped = "stopped",
    }
}

impl Phase {
    /// It will run again without being resumed.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Sleeping | Self::Working | Self::NeedsInput)
    }

    pub fn event(self) -> LoopEvent {
        match self {
            Self::Draft => LoopEvent::Drafted,
            Self::Sleeping => LoopEvent::Sleeping,
            Self::Working => LoopEvent::Working,
            Self::NeedsInput => LoopEvent::NeedsInput,
            Self::Blocked => LoopEvent::Blocked,
            Self::Paused => LoopEvent::Paused,
            Self::Completed => LoopEvent::Completed,
            Self::Failed => LoopEvent::Failed,
            Self::Stopped => LoopEvent::Stopped,
        }
    }
}

named! {
    /// How a run ended.
    pub enum RunResult("result") {
        Succeeded = "succeeded",
        GoalMet = "goal_met",
        /// It ran well, and its checks or its auditor say that the goal is not met.
        GoalUnmet = "goal_unmet",
        Failed = "failed",
        /// Its process was stopped or killed.
        Interrupted = "interrupted",
        /// It never got a lease that it needed. That costs no turn.
        Parked = "parked",
        /// It goes on once its request is answered.
        Asked = "needs_input",
    }
}

/// The run that is under way.
#[derive(Clone, Debug, Serialize)]
pub struct Running {
    pub number: u64,
    pub session: String,
    pub began: Timestamp,
    /// Absent while it waits for an answer.
    pub runner: Option<Process>,
    /// What its signals said.
    pub signals: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Loop {
    pub id: String,
    pub name: String,
    pub root: Root,
    /// The branch that its worktree lands on, whichever is checked out when it wakes.
    pub target: Option<String>,
    pub spec: Spec,
    pub state: Phase,
    /// Why it stopped, or sleeps longer than its trigger says.
    pub reason: Option<String>,
    /// When its trigger fires next, and when that was worked out.
    pub scheduled: Option<(Timestamp, Timestamp)>,
    pub signals: Vec<String>,
    pub(super) signal_keys: VecDeque<String>,
    pub running: Option<Running>,
    /// Runs that were begun, and those of them that count against `max_turns`.
    pub runs: u64,
    pub turns: u64,
    pub(super) failures: u32,
    pub(super) stalls: u32,
    /// What the last run hands to the next.
    pub summary: String,
    pub usage: Usage,
    /// What it has used in the 24 hours from this time.
    pub(super) day: (Timestamp, Usage),
    /// Activating it starts a service, and so does resuming it.
    pub is_served: bool,
    /// The hash of the environment that the supervisor is to run it with.
    pub environment: Option<String>,
}

impl Loop {
    pub fn draft(name: Option<String>, root: Root, spec: Spec) -> Self {
        let id = new_id("lop");
        Self {
            name: name.unwrap_or_else(|| id.clone()),
            id,
            root,
            target: None,
            spec,
            state: Phase::Draft,
            reason: None,
            scheduled: None,
            signals: Vec::new(),
            signal_keys: VecDeque::new(),
            running: None,
            runs: 0,
            turns: 0,
            failures: 0,
            stalls: 0,
            summary: String::new(),
            usage: Usage::default(),
            day: Default::default(),
            is_served: false,
            environment: None,
        }
    }

    /// Safe to print.
    pub fn label(&self) -> String {
        text::one_line(&self.name).into_owned()
    }

    fn refuse(&self, verb: &str, hint: &str) -> Error {
        Error::new(
            Code::Incomplete,
            format!("{} is {}, so it can't {verb}", self.label(), self.state),
        )
        .hint(hint)
    }

    fn schedule(&mut self, now: Timestamp, last: Option<Timestamp>) {
        self.scheduled = self.spec.trigger.next(now, last).map(|wake| (wake, now));
    }

    /// Also resumes it.
    pub fn activate(&mut self, now: Timestamp) -> Result<()> {
        if self.state.is_active() {
            return Ok(());
        }
        if self.spec.max_turns.is_some_and(|most| self.turns >= most.get()) {
            return Err(self.refuse(
                "go on",
                &format!(
                    "give it more runs: `mflow loops resume {} --max-turns {}`",
                    self.id,
                    self.turns + 1
                ),
            ));
        }
        self.state = if self.running.as_ref().is_some_and(|it| it.runner.is_some()) {
            Phase::Working
        } else {
            Phase::Sleeping
        };
        (self.reason, self.failures, self.stalls) = (None, 0, 0);
        self.schedule(now, None);
        Ok(())
    }

    /// A run that is under way goes on to its end.
    pub fn pause(&mut self) -> Result<()> {
        if !self.state.is_active() && self.state != Phase::Paused {
            return Err(self.refuse("be paused", "only an active loop can"));
        }
        (self.state, self.reason) = (Phase::Paused, Some("by hand".to_owned()));
        Ok(())
    }

    pub fn stop(&mut self) {
        if !matches!(self.state, Phase::Completed | Phase::Failed) {
            (self.state, self.reason) = (Phase::Stopped, Some("by hand".to_owned()));
        }
        self.running.take_if(|running| running.runner.is_none());
    }

    /// Says whether it is new.
    pub fn signal(&mut self, key: Option<&str>, message: &str) -> Result<bool> {
        if !self.state.is_active() && self.state != Phase::Paused {
            return Err(
                self.refuse("take a signal", &format!("run `mflow loops activate {}`", self.id))
            );
        }
        limits::NAME_BYTES.check(key.map_or(0, str::len))?;
        limits::REASON_BYTES.check(message.len())?;
        if key.is_some_and(|key| self.signal_keys.iter().any(|seen| seen == key)) {
            return Ok(false);
        }
        if !self.signals.iter().any(|pending| pending == message) {
            limits::SIGNALS.check(self.signals.len() + 1)?;
            self.signals.push(message.to_owned());
        }
        self.signal_keys.extend(key.map(str::to_owned));
        self.signal_keys.drain(..self.signal_keys.len().saturating_sub(limits::SIGNALS.most));
        Ok(true)
    }

    /// Its request was answered.
    pub fn answered(&mut self) {
        if self.state == Phase::NeedsInput {
            (self.state, self.reason) = (Phase::Sleeping, None);
        }
    }

    /// What is left of today's limits.
    pub fn daily_budget(&self, now: Timestamp) -> std::sync::Arc<Budget> {
        let budget = Budget::new(self.spec.daily_limits(), None);
        if now < self.day.0 + DAY {
            budget.charge(&self.day.1);
        }
        budget
    }

    fn rests_until(&self) -> Option<Timestamp> {
        self.daily_budget(self.day.0).check().is_err().then(|| self.day.0 + DAY)
    }

    /// When it is due. A time in the past means "now".
    pub fn wake(&self) -> Option<Timestamp> {
        let at_once = (!self.signals.is_empty() || self.running.is_some()).then(Timestamp::default);
        let wake = at_once
            .or(self.scheduled.map(|(wake, _)| wake))
            .filter(|_| self.state == Phase::Sleeping)?;
        Some(wake.max(self.rests_until().unwrap_or_default()))
    }

    /// Why it stopped, or when it wakes.
    pub fn outlook(&self, now: Timestamp) -> String {
        let wake = match self.wake().map(|wake| wake.since(now)) {
            Some(left) if left.is_zero() => Some("due now".to_owned()),
            Some(left) => Some(format!("wakes in {}", mflow_protocol::time::format_duration(left))),
            None => (self.state == Phase::Sleeping).then(|| format!("wakes {}", self.spec.trigger)),
        };
        let reason =
            self.reason.iter().map(|reason| mflow_protocol::text::one_line(reason).into_owned());
        reason.chain(wake).collect::<Vec<_>>().join("; ")
    }

    /// A clock that was put back must not keep it asleep for as long.
    pub fn follow_clock(&mut self, now: Timestamp) {
        /// As in cron, a smaller step back repeats no time of day.
        const CORRECTION: Duration = Duration::from_secs(3 * 3600);
        match self.scheduled {
            Some((wake, then)) if then > now && matches!(self.spec.trigger, Trigger::Every(_)) => {
                self.scheduled = Some((now + wake.since(then), now));
            }
            Some((_, then)) if then > now + CORRECTION => self.schedule(now, None),
            _ => {}
        }
        self.day.0 = self.day.0.min(now);
    }

    pub fn is_due(&self, now: Timestamp, occasion: Occasion) -> bool {
        let is_asked = occasion == Occasion::Forced
            || (occasion == Occasion::Tick && self.spec.trigger == Trigger::Manual);
        let may_run =
            self.state == Phase::Sleeping && self.rests_until().is_none_or(|until| until <= now);
        may_run && (is_asked || self.wake().is_some_and(|wake| wake <= now))
    }

    /// The next wake-up is stored with the run's start, so a crash can't double a tick.
    pub fn begin(&mut self, now: Timestamp, runner: Process) -> &Running {
        (self.state, self.reason) = (Phase::Working, None);
        if let Some((wake, _)) = self.scheduled.filter(|(wake, _)| *wake <= now) {
            self.schedule(now, Some(wake));
        }
        let running = self.running.get_or_insert_with(|| {
            self.runs += 1;
            Running {
                number: self.runs,
                session: new_id("ses"),
                began: now,
                runner: None,
                signals: std::mem::take(&mut self.signals),
            }
        });
        running.runner = Some(runner);
        running
    }

    pub fn finish(
        &mut self,
        now: Timestamp,
        result: RunResult,
        why: Option<String>,
        has_progressed: bool,
        usage: Usage,
    ) {
        if now >= self.day.0 + DAY {
            self.day = (now, Usage::default());
        }
        self.usage += usage;
        self.day.1 += Usage { cost: usage.cost.or(Some(0.0)), ..usage };
        let mut running = self.running.take();
        // What it was woken for is still to be done.
        if matches!(result, RunResult::Parked | RunResult::Interrupted) {
            self.signals.splice(..0, running.take().into_iter().flat_map(|it| it.signals));
        }
        let (state, reason) = match result {
            RunResult::Asked => {
                self.running = running
                    .filter(|_| self.state != Phase::Stopped)
                    .map(|it| Running { runner: None, ..it });
                (Phase::NeedsInput, why)
            }
            RunResult::Parked => (Phase::Sleeping, why),
            _ => self.count_turn(result, why, has_progressed),
        };
        // What a person chose meanwhile stands, unless the loop has come to its end.
        let is_over = matches!(state, Phase::Completed | Phase::Failed | Phase::Blocked);
        if self.state == Phase::Working || (self.state == Phase::Paused && is_over) {
            let is_resting = state == Phase::Sleeping && self.rests_until().is_some();
            (self.state, self.reason) =
                (state, is_resting.then(|| "its daily limit is spent".to_owned()).or(reason));
        }
    }

    fn count_turn(
        &mut self,
        result: RunResult,
        why: Option<String>,
        has_progressed: bool,
    ) -> (Phase, Option<String>) {
        self.turns += 1;
        if result != RunResult::Interrupted {
            self.failures = if result == RunResult::Failed { self.failures + 1 } else { 0 };
            self.stalls =
                if result == RunResult::GoalUnmet && !has_progressed { self.stalls + 1 } else { 0 };
        }
        let is_last = self.spec.max_turns.is_some_and(|most| self.turns >= most.get());
        let runs = text::count(self.turns as usize, "run");
        let because = |what: &str| {
            Some(why.iter().fold(what.to_owned(), |what, why| format!("{what}: {why}")))
        };
        match result {
            RunResult::GoalMet => (Phase::Completed, Some("its goal is met".to_owned())),
            _ if is_last && self.spec.budget == Term::MaxGoal => {
                (Phase::Blocked, because(&format!("its goal is not met after {runs}")))
            }
            RunResult::Succeeded if is_last => {
                (Phase::Completed, Some(format!("it made its {runs}")))
            }
            _ if is_last => {
                (Phase::Failed, because(&format!("the last of its {runs} didn't succeed")))
            }
            _ if self.failures >= limits::LOOP_SETBACKS => {
                (Phase::Paused, because(&format!("{} failures in a row", self.failures)))
            }
            _ if self.stalls >= limits::LOOP_SETBACKS => {
                (Phase::Paused, because(&format!("no progress in {} runs", self.stalls)))
            }
            _ => (Phase::Sleeping, None),
        }
    }
}

/// What has a loop looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Clock,
    Tick,
    /// A tick that doesn't wait for the trigger.
    Forced,
}
