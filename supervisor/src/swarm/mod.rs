//! Runs a plan's tasks as sessions, under one scheduler and one budget.

mod plan;
mod record;
mod stored;
mod task;

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use mflow_agent::budget::Budget;
use mflow_client::worktree::Worktree;
use mflow_harness::Environment;
use mflow_platform::os;
use mflow_protocol::{Code, Error, Happening, Result, WorkFacts, text};

use crate::config::UserConfig;
use crate::scheduler::Job;
use crate::session::{Session, Settings};
use crate::turns::{Listener, Setup, Supervisor, Ticket};
pub use plan::{Plan, Task, Work};
use record::Record;
pub use record::{Outcome, Progress, Report};

pub struct Options {
    /// For every task. Its limits are for all of them together.
    pub settings: Settings,
    pub environment: Arc<Environment>,
    pub may_ask: bool,
    /// Start over, even if an earlier swarm of this plan is unfinished.
    pub is_fresh: bool,
}

impl Options {
    fn settings_for(&self, task: &Task) -> Result<Settings> {
        let mut settings = task.settings.clone().over(&self.settings);
        if let Some(own) = task.settings.profile {
            let configured = UserConfig::load(&self.environment)?.permissions.profile;
            settings.profile = self.settings.profile.or(configured).into_iter().chain([own]).min();
        }
        // A model's name means nothing to another harness.
        if task.settings.harness.is_some_and(|own| {
            own != self.settings.harness.unwrap_or(crate::session::Driver::Mflow)
        }) {
            (settings.model, settings.effort) = (task.settings.model.clone(), None);
        }
        Ok(settings)
    }

    /// Refuses a plan that has a task which could not start.
    pub fn check(&self, plan: &Plan, worktree: &Worktree, program: &std::path::Path) -> Result<()> {
        let mut checked = HashSet::new();
        for task in plan.tasks.iter().filter(|task| matches!(task.work, Work::Prompt(_))) {
            let session =
                Session::new(worktree.root(), worktree.root(), self.settings_for(task)?, os::now());
            if checked.insert(serde_json::json!(session.settings).to_string()) {
                let environment = Arc::clone(&self.environment);
                Setup::checked(&session, Settings::default(), environment, program).map_err(
                    |error| Error {
                        message: format!("task `{}`: {error}", text::one_line(&task.id)),
                        ..error
                    },
                )?;
            }
        }
        Ok(())
    }
}

/// What a front end is shown while a swarm runs.
pub trait SwarmListener: Listener {
    fn task(&self, report: &Report);
}

struct Swarm<'a> {
    supervisor: &'a Arc<Supervisor>,
    plan: &'a Plan,
    options: &'a Options,
    listener: Arc<dyn SwarmListener>,
    record: Record,
    budget: Arc<Budget>,
    reports: Vec<OnceLock<Report>>,
}

/// Returns the swarm's id, and a report for each task.
pub async fn run(
    supervisor: &Arc<Supervisor>,
    plan: &Plan,
    options: &Options,
    listener: Arc<dyn SwarmListener>,
) -> Result<(String, Vec<Report>)> {
    if plan.tasks.iter().any(|task| task.worktree) {
        supervisor.worktrees()?.target(None)?;
    }
    let (store, limits) = (&supervisor.store, options.settings.limits);
    let record = Record::open(supervisor, plan, options.is_fresh).await?;
    let earlier =
        plan.tasks.iter().map(|task| record.report(store, task)).collect::<Result<Vec<_>>>()?;
    let budget = Budget::new(limits, None);
    let sessions = earlier
        .iter()
        .flatten()
        .filter(|_| record.had_crashed)
        .filter_map(|report| store.session(report.session.as_ref()?).ok());
    for session in sessions {
        budget.carry_over(&store.summary(&session, 0)?.usage);
    }
    let reports = plan.tasks.iter().map(|_| OnceLock::new()).collect();
    let swarm = Swarm { supervisor, plan, options, listener, record, budget, reports };

    let tickets = supervisor.slots.tickets(plan.tasks.len(), |index, ids| {
        let Task { needs, regions, rank, .. } = &plan.tasks[index];
        Job {
            needs: needs.iter().map(|need| ids[*need]).collect(),
            scope: regions.clone(),
            rank: *rank,
        }
    });
    let each = tickets
        .into_iter()
        .zip(earlier)
        .enumerate()
        .map(|(index, (ticket, earlier))| swarm.run_task(index, ticket.into(), earlier));
    supervisor.stop.within(limits.max_time, each.collect::<FuturesUnordered<_>>().count()).await;

    let reports: Vec<_> = swarm.reports.into_iter().filter_map(OnceLock::into_inner).collect();
    let is_complete = reports.iter().all(|report| report.state == Outcome::Completed);
    swarm.record.close(supervisor, is_complete).await?;
    supervisor.settle().await;
    Ok((swarm.record.id, reports))
}

impl Swarm<'_> {
    async fn run_task(&self, index: usize, ticket: Arc<Ticket>, earlier: Option<Report>) {
        let (task, stop) = (&self.plan.tasks[index], &self.supervisor.stop);
        let is_done = earlier.as_ref().is_some_and(|report| report.state == Outcome::Completed);
        let mut report = earlier.unwrap_or_else(|| Report::new(task));
        let is_admitted = is_done || ticket.admitted().await;
        if !is_done {
            let done = match stop.cause() {
                Some(cause) => Err(cause),
                None if is_admitted => self.perform(task, &ticket, &mut report).await,
                None => Err(self.why_skipped(task)),
            };
            report.state = match &done {
                Ok(()) => Outcome::Completed,
                Err(error) if error.code == Code::Cancelled => Outcome::Cancelled,
                Err(_) if is_admitted => Outcome::Failed,
                Err(_) => Outcome::Skipped,
            };
            report.error = done.err();
        }
        // It is on record as complete before its worktree goes, or a crash would have it done again.
        let kept = match self.save(&report).await.and(self.tidy(&mut report).await) {
            Ok(()) => self.save(&report).await,
            failed => failed,
        };
        report.error = report.error.or(kept.err());
        self.announce(&report);
        let succeeded = report.state == Outcome::Completed;
        let _ = self.reports[index].set(report);
        // Those after it must not start before those before it have ended.
        if is_done {
            ticket.admitted().await;
        }
        ticket.finish(succeeded);
    }

    fn why_skipped(&self, task: &Task) -> Error {
        let is_unmet = |need: &&usize| {
            self.reports[**need].get().is_none_or(|report| report.state != Outcome::Completed)
        };
        let unmet = task
            .needs
            .iter()
            .filter(is_unmet)
            .map(|need| text::one_line(&self.plan.tasks[*need].id));
        Error::new(Code::Incomplete, format!("it needs {}", text::some_of(unmet)))
            .hint("run the swarm again once that is mended")
    }

    async fn save(&self, report: &Report) -> Result<()> {
        self.record.save(self.supervisor, report).await
    }

    fn announce(&self, report: &Report) {
        let reason =
            report.error.as_ref().map(|error| mflow_protocol::text::headline(&error.message));
        let data = WorkFacts { name: report.id.clone(), session: report.session.clone(), reason };
        self.supervisor.post(Happening::Task(report.state.event(), data));
        self.listener.task(report);
    }
}
