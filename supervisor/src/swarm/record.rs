//! What is kept of a swarm, so that it resumes without redoing finished tasks.

use std::collections::BTreeMap;

use mflow_agent::new_id;
use mflow_platform::os::{self, Process};
use mflow_protocol::text::some_of;
use mflow_protocol::{Code, Error, EventKind, Result, Root, named};
use serde::{Deserialize, Serialize};

use super::{Plan, Task};
use crate::session::{Store, Summary};

const KIND: &str = "swarm";

named! {
    pub enum Outcome("outcome") {
        Started = "started",
        Completed = "completed",
        Failed = "failed",
        /// A task that it needs didn't complete.
        Skipped = "skipped",
        Cancelled = "cancelled",
    }
}

impl Outcome {
    pub fn event(self) -> EventKind {
        match self {
            Self::Started => EventKind::TaskStarted,
            Self::Completed => EventKind::TaskCompleted,
            Self::Failed => EventKind::TaskFailed,
            Self::Skipped => EventKind::TaskSkipped,
            Self::Cancelled => EventKind::TaskCancelled,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub id: String,
    pub state: Outcome,
    pub error: Option<Error>,
    pub session: Option<String>,
    /// The name of its worktree, while that exists.
    pub worktree: Option<String>,
    /// Its agent or command has finished, so only its check and its landing are left.
    pub has_worked: bool,
    /// What the plan said of it. If that changes, it is another task.
    pub definition: String,
    #[serde(flatten)]
    pub summary: Summary,
}

impl Report {
    pub fn new(task: &Task) -> Self {
        let definition =
            serde_json::json!([task.work, task.worktree, task.settings.harness]).to_string();
        let definition = blake3::hash(definition.as_bytes()).to_hex()[..16].to_owned();
        let (id, summary) = (task.id.clone(), Summary::default());
        Self {
            id,
            state: Outcome::Started,
            error: None,
            session: None,
            worktree: None,
            has_worked: false,
            definition,
            summary,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    id: String,
    name: String,
    tasks: usize,
    runner: Option<Process>,
}

/// How far an unfinished swarm has come.
pub struct Progress {
    pub id: String,
    pub name: String,
    pub is_running: bool,
    pub tasks: usize,
    pub counts: BTreeMap<Outcome, usize>,
}

impl Store {
    pub fn swarms(&self) -> Result<Vec<Progress>> {
        #[derive(Deserialize)]
        struct Standing {
            state: Outcome,
        }
        self.read(|db| {
            let progress = |Stored { id, name, tasks, runner }| {
                let mut counts = BTreeMap::new();
                for task in
                    db.documents::<Standing>(&id)?.into_iter().filter_map(|(_, task)| task.ok())
                {
                    *counts.entry(task.state).or_default() += 1;
                }
                Ok(Progress {
                    is_running: runner.is_some_and(os::is_running),
                    id,
                    name,
                    tasks,
                    counts,
                })
            };
            db.documents(KIND)?
                .into_iter()
                .filter_map(|(_, swarm)| swarm.ok())
                .map(progress)
                .collect()
        })
    }
}

pub struct Record {
    pub id: String,
    /// Its last process died, and didn't end by itself.
    pub had_crashed: bool,
    key: String,
    stored: Stored,
}

impl Record {
    /// The unfinished swarm of this plan and worktree, or else a new one.
    pub fn open(store: &Store, root: &Root, plan: &Plan, is_fresh: bool) -> Result<Self> {
        let key = format!("{} in {root}", plan.key);
        store.write(|db| {
            let earlier: Option<Stored> = db.document(KIND, &key)?;
            if let Some(runner) =
                earlier.as_ref().and_then(|it| it.runner).filter(|runner| os::is_running(*runner))
            {
                return Err(Error::new(
                    Code::Held,
                    format!("this plan is being run already, by process {}", runner.pid),
                )
                .hint("wait for that, or stop it"));
            }
            earlier.iter().filter(|_| is_fresh).try_for_each(|it| db.forget(&it.id, None))?;
            let earlier = earlier.filter(|_| !is_fresh);
            let had_crashed = earlier.as_ref().is_some_and(|it| it.runner.is_some());
            let id = earlier.map_or_else(|| new_id("swm"), |it| it.id);
            let name = some_of(plan.tasks.iter().map(|task| &task.id));
            let stored = Stored {
                id: id.clone(),
                name,
                tasks: plan.tasks.len(),
                runner: Some(os::own_process()),
            };
            db.put(KIND, &key, &stored)?;
            Ok(Self { id, had_crashed, key: key.clone(), stored })
        })
    }

    pub fn report(&self, store: &Store, task: &Task) -> Result<Option<Report>> {
        let report: Option<Report> = store.read(|db| db.document(&self.id, &task.id))?;
        Ok(report.filter(|report| report.definition == Report::new(task).definition))
    }

    pub fn save(&self, store: &Store, report: &Report) -> Result<()> {
        store.write(|db| db.put(&self.id, &report.id, report))
    }

    /// A swarm that is complete is forgotten, so the same plan then runs anew.
    pub fn close(&self, store: &Store, is_complete: bool) -> Result<()> {
        store.write(|db| match is_complete {
            true => db.forget(KIND, Some(&self.key)).and_then(|()| db.forget(&self.id, None)),
            false => db.put(KIND, &self.key, &Stored { runner: None, ..self.stored.clone() }),
        })
    }
}
