//! What a loop is to do, how often, and within what limits.

use std::num::NonZeroU64;

use mflow_agent::budget::{Dollars, Limits, Span};
use mflow_agent::permissions::Profile;
use mflow_protocol::{Error, Result, limits, named};
use serde::Serialize;

use super::{Template, Trigger};
use crate::session::Settings;
use crate::swarm::Work;
use crate::turns::control::check_prompt;

named! {
    /// What ends a loop.
    pub enum Term("budget") {
        Fixed = "fixed",
        MaxGoal = "max-goal",
        UnboundedMonitor = "unbounded-monitor",
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    pub work: Work,
    /// A command whose output each run's prompt gets.
    pub context: Option<String>,
    pub trigger: Trigger,
    pub budget: Term,
    pub max_turns: Option<NonZeroU64>,
    pub checks: Vec<String>,
    pub allow_edits: bool,
    pub worktree: bool,
    /// What would need approval is denied.
    pub denies_requests: bool,
    /// Its limits are for one run.
    pub settings: Settings,
    pub daily: Limits,
}

/// What was asked for, before defaults and a template fill it in.
#[derive(Default)]
pub struct Draft {
    pub template: Option<&'static Template>,
    pub objective: Option<String>,
    pub command: Option<String>,
    pub context: Option<String>,
    pub trigger: Option<Trigger>,
    pub budget: Option<Term>,
    pub max_turns: Option<NonZeroU64>,
    pub checks: Vec<String>,
    pub allow_edits: bool,
    pub report_only: bool,
    pub worktree: bool,
    /// What would need approval is denied.
    pub denies_requests: bool,
    pub settings: Settings,
    pub daily: Limits,
}

impl Draft {
    pub fn finish(self) -> Result<Spec> {
        let Self { template, checks, mut settings, daily, .. } = self;
        let wrong = |what: &str, hint: &str| Err(Error::usage(what).hint(hint));
        let work =
            match (self.objective.or(template.map(|it| it.objective.to_owned())), self.command) {
                (Some(objective), None) => Work::Prompt(objective),
                (None, Some(command)) => Work::Command(command),
                _ => {
                    return wrong(
                        "a loop needs one of --template, --objective and --command",
                        "`mflow loops examples` shows some",
                    );
                }
            };
        let (Work::Prompt(what) | Work::Command(what)) = &work;
        checks.iter().chain([what]).try_for_each(|text| {
            check_prompt(text).map_err(|_| {
                Error::usage("an --objective, --command or --check is empty or too long")
            })
        })?;
        let implied = if self.max_turns.is_some() { Term::Fixed } else { Term::UnboundedMonitor };
        let by_goal =
            (!checks.is_empty() || template.is_some_and(|it| it.has_goal)).then_some(Term::MaxGoal);
        let budget = self.budget.or(by_goal).unwrap_or(implied);
        let max_turns = match (budget, self.max_turns) {
            (Term::Fixed, None) => {
                return wrong(
                    "--budget fixed needs --max-turns",
                    "say how many runs it should make",
                );
            }
            (Term::UnboundedMonitor, Some(_)) => {
                return wrong(
                    "--budget unbounded-monitor takes no --max-turns",
                    "use --budget fixed to end after that many",
                );
            }
            (Term::MaxGoal, None) => NonZeroU64::new(limits::GOAL_RUNS),
            (_, given) => given,
        };
        if budget == Term::MaxGoal && checks.is_empty() && matches!(work, Work::Command(_)) {
            return wrong(
                "--budget max-goal with a --command needs a --check",
                "name the command that passes once the goal is met",
            );
        }
        if !self.allow_edits
            && !self.report_only
            && (self.worktree || settings.profile == Some(Profile::WorkspaceDev))
        {
            return wrong(
                "--worktree and --profile workspace-dev need --allow-edits",
                "a loop is read-only unless it is drafted with that",
            );
        }
        settings.limits.max_time.get_or_insert(Span(limits::RUN_TIME));
        let allow_edits = self.allow_edits
            && !self.report_only
            && settings.profile.is_none_or(|it| it == Profile::WorkspaceDev);
        Ok(Spec {
            work,
            context: self.context.or(template.and_then(|it| it.context).map(str::to_owned)),
            trigger: self.trigger.or(template.map(Template::trigger)).unwrap_or(Trigger::Manual),
            budget,
            max_turns,
            checks,
            allow_edits,
            worktree: self.worktree,
            denies_requests: self.denies_requests,
            settings,
            daily,
        })
    }
}

impl Spec {
    /// Of one run.
    pub fn settings(&self, report_only: bool) -> Settings {
        let profile = match self.settings.profile {
            chosen if self.allow_edits && !report_only => chosen,
            Some(Profile::Review) => Some(Profile::Review),
            _ => Some(Profile::ReadOnly),
        };
        Settings { profile, ..self.settings.clone() }
    }

    pub fn daily_limits(&self) -> Limits {
        let default = Limits {
            max_cost: Some(Dollars(limits::DAILY_DOLLARS)),
            max_tokens: NonZeroU64::new(limits::DAILY_TOKENS),
            ..Limits::default()
        };
        self.daily.or(default)
    }
}
