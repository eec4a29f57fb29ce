//! What is kept of a swarm, so that it resumes without redoing finished tasks.

use mflow_coordinator::engine::Process;
use mflow_coordinator::os;
use mflow_protocol::{Code, Error, EventKind, Result, Root};
use serde::{Deserialize, Serialize};

use super::Task;
use crate::names::named;
use crate::session::{Store, Summary, new_id};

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

#[derive(Serialize, Deserialize)]
struct Stored {
    id: String,
    runner: Option<Process>,
}

pub struct Record {
    pub id: String,
    /// Its last process died, and didn't end by itself.
    pub had_crashed: bool,
    key: String,
}

impl Record {
    /// The unfinished swarm of this plan and worktree, or else a new one.
    pub fn open(store: &Store, root: &Root, plan: &str, is_fresh: bool) -> Result<Self> {
        let key = format!("{plan} in {root}");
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
            db.put(KIND, &key, &Stored { id: id.clone(), runner: Some(os::own_process()) })?;
            Ok(Self { id, had_crashed, key: key.clone() })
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
            false => db.put(KIND, &self.key, &Stored { id: self.id.clone(), runner: None }),
        })
    }
}
