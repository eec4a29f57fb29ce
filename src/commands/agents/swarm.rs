//! `mflow swarm`.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use mflow_agent::budget::Usage;
use mflow_platform::files::resolve;
use mflow_protocol::text::{count, headline, one_line, printable, some_of};
use mflow_protocol::time::format_duration;
use mflow_protocol::{Code, Error, Result, limits};
use mflow_supervisor::session::{Entry, Record, Session, State};
use mflow_supervisor::swarm::{self, Options, Outcome, Plan, Report, SwarmListener, Task, Work};
use mflow_supervisor::turns::Listener;
use mflow_supervisor::turns::control::check_prompt;
use serde_json::{Value, json};

use super::transcript::describe;
use super::turn::has_terminal;
use crate::args::SwarmFlags;
use crate::commands::setup::switch_on_if_new;
use crate::context::{Context, environment, program, supervisor};
use crate::output::{BAD, BOLD, DIM, GOOD, Output, WARN, paint, table};

pub fn run(context: &Context, flags: &SwarmFlags, out: &mut Output) -> Result<u8> {
    flags.tasks.iter().try_for_each(|prompt| check_prompt(prompt))?;
    let plan = match &flags.plan {
        Some(path) => Plan::read(&resolve(&context.cwd.join(path)), &context.worktree.top)?,
        None => Plan::of_prompts(&flags.tasks, flags.check.as_deref(), flags.worktree),
    };
    let may_ask = has_terminal() && !flags.agent.non_interactive;
    let options = Options {
        settings: flags.agent.settings()?,
        environment: environment().into(),
        may_ask,
        is_fresh: flags.fresh,
    };
    let checked = options.check(&plan, &context.worktree, &program());
    if flags.dry_run {
        if let Err(error) = checked {
            out.comment(&format!("It could not start here yet: {error}; {}.", error.hint));
        }
        return Ok(show_plan(&plan, out));
    }
    checked?;
    switch_on_if_new(context, out)?;
    let supervisor = supervisor(&context.worktree, flags.jobs.get().min(limits::RUNNING_SESSIONS))?;
    let width = plan.tasks.iter().map(|task| task.id.chars().count()).max().unwrap_or(0).min(24);
    let progress = Progress { is_json: out.is_json, width, tasks: Mutex::default() };
    let held_back = plan.tasks.iter().filter(|task| !task.needs.is_empty()).take(20);
    held_back.for_each(|task| {
        progress
            .line(&task.id, &paint(DIM, format_args!("waits for {}", some_of(needs(&plan, task)))))
    });
    let (id, reports) =
        supervisor.block_on(swarm::run(&supervisor, &plan, &options, Arc::new(progress)))??;
    Ok(conclude(&id, &reports, supervisor.stop.cause(), out))
}

fn needs<'a>(plan: &'a Plan, task: &'a Task) -> impl Iterator<Item = String> + 'a {
    task.needs.iter().map(|need| one_line(&plan.tasks[*need].id).into_owned())
}

fn show_plan(plan: &Plan, out: &mut Output) -> u8 {
    let item = |task: &Task| {
        let mut item = json!(task);
        (item["needs"], item["harness"]) = (
            task.needs.iter().map(|need| &plan.tasks[*need].id[..]).collect(),
            json!(task.settings.harness),
        );
        item
    };
    let row = |task: &Task| {
        let what = match &task.work {
            Work::Prompt(prompt) => format!(
                "{}{}",
                task.settings.harness.map(|name| format!("{name}: ")).unwrap_or_default(),
                headline(prompt)
            ),
            Work::Command(command) => format!("$ {}", headline(command)),
        };
        let notes = [
            (!task.needs.is_empty()).then(|| format!("after {}", some_of(needs(plan, task)))),
            (!task.scope.is_empty()).then(|| format!("claims {}", some_of(&task.scope))),
            task.check.as_ref().map(|check| format!("checked by `{}`", headline(check))),
            task.worktree.then(|| "lands from a worktree".to_owned()),
            task.commits.then(|| "is committed, for a worktree after it".to_owned()),
        ];
        let notes = notes.into_iter().flatten().collect::<Vec<_>>().join("; ");
        vec![
            paint(BOLD, one_line(&task.id)),
            one_line(&what).into_owned(),
            paint(DIM, one_line(&notes)),
        ]
    };
    out.items("swarm.planned", &plan.tasks.iter().map(item).collect::<Vec<_>>(), "", || {
        table(0, plan.tasks.iter().map(row))
    })
}

fn as_json(report: &Report) -> Value {
    let mut item = json!(report);
    item.as_object_mut()
        .map(|item| ["hasWorked", "definition"].map(|name| item.shift_remove(name)));
    item
}

fn painted(state: Outcome) -> String {
    let style = match state {
        Outcome::Started => anstyle::Style::new(),
        Outcome::Completed => GOOD,
        Outcome::Failed => BAD,
        Outcome::Skipped | Outcome::Cancelled => WARN,
    };
    paint(style, state)
}

fn conclude(id: &str, reports: &[Report], stopped: Option<Error>, out: &mut Output) -> u8 {
    let mut usage = Usage::default();
    reports.iter().for_each(|report| usage += report.summary.usage);
    let data = json!({ "id": id, "items": reports.iter().map(as_json).collect::<Vec<_>>(), "usage": usage });
    let time = |ms| format_duration(Duration::from_millis(ms));
    let row = |Report { id, state, summary, .. }: &Report| {
        let (usage, files) =
            (summary.usage, some_of(summary.files.iter().map(|path| one_line(path))));
        vec![
            one_line(id).into_owned(),
            painted(*state),
            time(summary.duration_ms),
            time(summary.waited_ms),
            usage.shown_tokens(),
            usage.shown_cost(),
            files,
        ]
    };
    let header = ["task", "result", "time", "waited", "tokens", "cost", "files"]
        .map(|name| paint(DIM, name))
        .to_vec();
    out.say(&table(0, [header].into_iter().chain(reports.iter().map(row))));
    let unfinished: Vec<_> =
        reports.iter().filter(|report| report.state != Outcome::Completed).collect();
    for report in &unfinished {
        let why = report
            .error
            .iter()
            .filter(|_| report.state == Outcome::Failed)
            .map(|error| format!("{}\n{}", error.message, error.hint));
        let kept =
            report.worktree.iter().map(|name| format!("Its work is kept in the worktree {name}."));
        why.chain(kept).for_each(|text| {
            out.say(&format!(
                "\n{}: {}",
                paint(BOLD, one_line(&report.id)),
                printable(&text).replace('\n', "\n  ")
            ))
        });
    }
    if unfinished.is_empty() {
        out.comment(&format!("{} completed · {usage}", count(reports.len(), "task")));
        return out.result("swarm.completed", &data, String::new);
    }
    let is_spent = unfinished
        .iter()
        .any(|report| report.error.as_ref().is_some_and(|error| error.code == Code::Budget));
    let code =
        stopped.map_or(if is_spent { Code::Budget } else { Code::Incomplete }, |cause| cause.code);
    let error = Error::new(
        code,
        format!("{} of {} didn't complete", unfinished.len(), count(reports.len(), "task")),
    );
    out.fail(
        &error.hint("the same command resumes the swarm, without redoing finished tasks"),
        data,
    )
}

/// A line whenever a task starts, waits, goes on or ends.
struct Progress {
    is_json: bool,
    width: usize,
    /// For each session under way, its task and whether that is waiting.
    tasks: Mutex<HashMap<String, (String, bool)>>,
}

impl Progress {
    fn line(&self, task: &str, text: &str) {
        if !self.is_json {
            let _ = writeln!(
                anstream::stderr(),
                "{}  {text}",
                paint(BOLD, format_args!("{:1$}", one_line(task), self.width))
            );
        }
    }
}

impl SwarmListener for Progress {
    fn task(&self, report: &Report) {
        let mut tasks = self.tasks.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(session) = &report.session {
            match report.state {
                Outcome::Started => tasks.insert(session.clone(), (report.id.clone(), false)),
                _ => tasks.remove(session),
            };
        }
        let mut out = Output { session: report.session.clone(), ..Output::new(self.is_json) };
        out.progress(report.state.event().name(), &as_json(report), "");
        let why =
            report.error.as_ref().map(|error| format!(": {}", one_line(&headline(&error.message))));
        self.line(&report.id, &(painted(report.state) + &why.unwrap_or_default()));
    }
}

impl Listener for Progress {
    fn record(&self, session: &Session, record: &Record) {
        let mut tasks = self.tasks.lock().unwrap_or_else(PoisonError::into_inner);
        let Some((task, was_waiting)) = tasks.get(session.top_id()).cloned() else { return };
        let mut out = Output { session: Some(session.id.clone()), ..Output::new(self.is_json) };
        match &record.entry {
            Entry::State { state: State::WaitingForLock, detail: Some(wait), .. } => {
                // Holders that are tasks of this swarm go by their ids.
                let wait = tasks.iter().fold(wait.clone(), |wait, (session, (task, _))| {
                    wait.replace(&format!("mflow:{session}"), task)
                });
                tasks.insert(session.top_id().to_owned(), (task.clone(), true));
                out.progress("task.waiting", &json!({ "id": task, "detail": wait }), "");
                self.line(&task, &paint(WARN, format_args!("waiting for {}", one_line(&wait))));
            }
            Entry::State { state: State::Running, .. } if was_waiting => {
                tasks.insert(session.top_id().to_owned(), (task.clone(), false));
                out.progress("task.running", &json!({ "id": task }), "");
                self.line(&task, "running again");
            }
            Entry::ToolStarted { tool, subject, .. } if tool == "check" => {
                self.line(&task, &format!("checking: {}", one_line(subject)))
            }
            Entry::Asked { .. }
            | Entry::Notice { .. }
            | Entry::State { state: State::Retrying, .. } => {
                self.is_json.then(|| out.record(record));
                describe(&record.entry).iter().for_each(|text| self.line(&task, text));
            }
            _ => {}
        }
    }
}
