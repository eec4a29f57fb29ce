//! What is kept of a swarm, so that it resumes without redoing finished tasks.

use std::collections::BTreeMap;

use mflow_agent::new_id;
use mflow_platform::os::{self, Process};
use mflow_protocol::text::some_of;
use mflow_protocol::{Code, Error, Result, TaskEvent, Timestamp, limits, named};
use serde::Serialize;

use super::{Plan, Task};
use crate::session::{Db, Store, Summary};
use crate::turns::Supervisor;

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
    pub fn event(self) -> TaskEvent {
        match self {
            Self::Started => TaskEvent::Started,
            Self::Completed => TaskEvent::Completed,
            Self::Failed => TaskEvent::Failed,
            Self::Skipped => TaskEvent::Skipped,
            Self::Cancelled => TaskEvent::Cancelled,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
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

#[derive(Clone)]
pub(super) struct Unfinished {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) tasks: usize,
    pub(super) runner: Option<Process>,
    /// When it was first found not to be running.
    pub(super) idle_since: Option<Timestamp>,
}

/// As much of a [`Report`] as a count needs.
pub(super) struct Standing {
    pub(super) state: Outcome,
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
        self.read(|db| {
            let progress = |Unfinished { id, name, tasks, runner, .. }| {
                let mut counts = BTreeMap::new();
                for task in
                    db.documents::<Standing>(&id)?.into_iter().filter_map(|(_, task)| task.ok())
                {
                    *counts.entry(task.state).or_default() += 1;
                }
                Ok(Progress {
                    is_running: runner.is_some_and(|runner| self.runners.is_alive(runner)),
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
    stored: Unfinished,
}

impl Record {
    /// The unfinished swarm of this plan and worktree, or else a new one.
    pub async fn open(supervisor: &Supervisor, plan: &Plan, is_fresh: bool) -> Result<Self> {
        let key = format!("{} in {}", plan.key, supervisor.worktree.root());
        let (name, tasks) = (some_of(plan.tasks.iter().map(|task| &task.id)), plan.tasks.len());
        supervisor.write(move |store| Self::take(store, key, name, tasks, is_fresh)).await
    }

    fn take(
        store: &Store,
        key: String,
        name: String,
        tasks: usize,
        is_fresh: bool,
    ) -> Result<Self> {
        let runner = Some(store.runners.enlist()?);
        store.write(|db| {
            let earlier: Option<Unfinished> = db.document(KIND, &key)?;
            if let Some(runner) = earlier
                .as_ref()
                .and_then(|it| it.runner)
                .filter(|runner| store.runners.is_alive(*runner))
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
            let stored = Unfinished { id: id.clone(), name, tasks, runner, idle_since: None };
            db.put(KIND, &key, &stored)?;
            forget_given_up(store, db, os::now())?;
            Ok(Self { id, had_crashed, key: key.clone(), stored })
        })
    }

    pub fn report(&self, store: &Store, task: &Task) -> Result<Option<Report>> {
        let report: Option<Report> = store.read(|db| db.document(&self.id, &task.id))?;
        Ok(report.filter(|report| report.definition == Report::new(task).definition))
    }

    pub async fn save(&self, supervisor: &Supervisor, report: &Report) -> Result<()> {
        let (id, report) = (self.id.clone(), report.clone());
        supervisor.write(move |store| store.write(|db| db.put(&id, &report.id, &report))).await
    }

    /// A swarm that is complete is forgotten, so the same plan then runs anew.
    pub async fn close(&self, supervisor: &Supervisor, is_complete: bool) -> Result<()> {
        let stored =
            Unfinished { runner: None, idle_since: Some(os::now()), ..self.stored.clone() };
        let key = self.key.clone();
        let close = move |db: &Db<'_>| match is_complete {
            true => forget(db, &key, &stored),
            false => db.put(KIND, &key, &stored),
        };
        supervisor.write(move |store| store.write(close)).await
    }
}

fn forget(db: &Db<'_>, key: &str, swarm: &Unfinished) -> Result<()> {
    db.forget(KIND, Some(key)).and_then(|()| db.forget(&swarm.id, None))
}

/// Forgets the unfinished swarms that nobody has run for long. Their sessions and worktrees stay.
fn forget_given_up(store: &Store, db: &Db<'_>, now: Timestamp) -> Result<()> {
    for (key, swarm) in db.documents::<Unfinished>(KIND)? {
        match swarm {
            Ok(swarm) if swarm.runner.is_some_and(|runner| store.runners.is_alive(runner)) => {}
            Ok(swarm @ Unfinished { idle_since: None, .. }) => {
                db.put(KIND, &key, &Unfinished { idle_since: Some(now), ..swarm })?
            }
            Ok(swarm) if swarm.idle_since < Some(now - limits::UNFINISHED_SWARM) => {
                forget(db, &key, &swarm)?
            }
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use mflow_client::worktree::Worktree;

    use super::*;

    #[test]
    fn an_unfinished_swarm_is_forgotten_a_month_after_it_last_ran_and_never_while_it_runs() {
        let folder = tempfile::tempdir().unwrap();
        let state = Worktree::at(folder.path()).state;
        state.create().unwrap();
        let store = Store::open(&state).unwrap();
        Record::take(&store, "running".into(), "running".into(), 1, false).unwrap();
        let crashed = Unfinished {
            id: "swm".into(),
            name: "crashed".into(),
            tasks: 1,
            runner: None,
            idle_since: None,
        };
        store.write(|db| db.put(KIND, "crashed", &crashed)).unwrap();

        let left_after = |days: u64| {
            let now = os::now() + std::time::Duration::from_secs(days * 86_400);
            store.write(|db| forget_given_up(&store, db, now)).unwrap();
            store.swarms().unwrap().into_iter().map(|it| it.name).collect::<Vec<_>>()
        };
        assert_eq!([left_after(0), left_after(29)], [["crashed", "running"]; 2]);
        assert_eq!(left_after(31), ["running"]);
    }
}
