//! Runs the loops that are due: once for `tick`, or until it is stopped. Any number of these can run at once.

use std::collections::HashSet;
use std::fs::File;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use dashmap::DashMap;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use mflow_agent::workspace::Kept;
use mflow_client::worktree::StateDir;
use mflow_harness::Environment;
use mflow_platform::files::failed;
use mflow_platform::os;
use mflow_platform::sandbox::Order;
use mflow_protocol::{Code, Error, Result};

use tracing::Instrument;

use super::record::{close, close_if_abandoned};
use super::run::Ending;
use super::{Loop, Occasion, Phase, Run, RunResult};
use crate::config::UserConfig;
use crate::session::Store;
use crate::turns::{Supervisor, to_the_end};

/// Daemons hold this shared.
const LOCK: &str = "loops.lock";

pub enum News<'a> {
    /// It would run, if the runner were to execute.
    Due(&'a Loop),
    Began(&'a Loop),
    Ended(&'a Loop, &'a Run),
    Trouble(&'a Error),
}

enum Environments {
    /// Every loop runs with this one.
    One(Arc<Environment>),
    /// Only the loops that were handed over run, each with that of whoever activated it.
    Handed(DashMap<String, Arc<Environment>>),
}

pub struct Runner {
    pub supervisor: Arc<Supervisor>,
    environments: Environments,
    pub(super) report_only: bool,
    tell: Box<dyn Fn(News<'_>) + Send + Sync>,
    /// Locked while it runs loops as they fall due.
    presence: Mutex<Option<File>>,
    runs_under_way: AtomicUsize,
}

pub fn is_daemon_running(state: &StateDir) -> bool {
    File::open(state.file(LOCK)).is_ok_and(|file| file.try_lock().is_err())
}

impl Runner {
    pub fn new(
        supervisor: Arc<Supervisor>,
        environment: Environment,
        report_only: bool,
        tell: impl Fn(News<'_>) + Send + Sync + 'static,
    ) -> Self {
        Self {
            environments: Environments::One(environment.into()),
            report_only,
            tell: Box::new(tell),
            ..Self::for_handed_loops(supervisor)
        }
    }

    pub fn for_handed_loops(supervisor: Arc<Supervisor>) -> Self {
        let (environments, tell) = (
            Environments::Handed(DashMap::new()),
            Box::new(|news: News<'_>| {
                if let News::Trouble(error) = news {
                    tracing::warn!(%error, "a loop is in trouble");
                }
            }),
        );
        Self {
            supervisor,
            environments,
            report_only: false,
            tell,
            presence: Mutex::default(),
            runs_under_way: AtomicUsize::new(0),
        }
    }

    /// For `mflow loops status`.
    pub fn show_presence(&self, is_present: bool) -> Result<()> {
        let path = self.supervisor.worktree.state.file(LOCK);
        let lock = || {
            File::options()
                .create(true)
                .append(true)
                .open(&path)
                .and_then(|file| file.lock_shared().map(|()| file))
        };
        let lock = is_present
            .then(lock)
            .transpose()
            .map_err(|error| failed(Code::Unavailable, "lock", &path, &error))?;
        *self.presence.lock().unwrap_or_else(PoisonError::into_inner) = lock;
        self.supervisor.loops_changed.notify_waiters();
        Ok(())
    }

    pub fn take_over(&self, id: &str, environment: Environment) -> Result<()> {
        if self.supervisor.store.find_loop(id)?.environment != Some(environment.digest()) {
            return Err(Error::refused(
                "the loop was activated again meanwhile, from another environment",
            )
            .hint("activate it once more"));
        }
        if let Environments::Handed(each) = &self.environments {
            // Many loops are activated from one shell.
            let same =
                each.iter().find(|other| ***other == environment).map(|other| Arc::clone(&other));
            each.insert(id.to_owned(), same.unwrap_or_else(|| environment.into()));
        }
        self.show_presence(true)
    }

    pub fn give_back(&self) -> Result<()> {
        if let Environments::Handed(each) = &self.environments {
            each.clear();
        }
        self.show_presence(false)
    }

    fn environment(&self, it: &Loop) -> Option<Arc<Environment>> {
        match &self.environments {
            Environments::One(environment) => Some(Arc::clone(environment)),
            Environments::Handed(each) => {
                each.get(&it.id).map(|environment| Arc::clone(&environment))
            }
        }
    }

    /// Whether nothing runs, and no loop that was handed over will run again.
    pub fn is_idle(&self) -> bool {
        let Environments::Handed(each) = &self.environments else { return false };
        let has_active = || {
            self.supervisor
                .store
                .active_loop_ids()
                .is_ok_and(|ids| ids.iter().any(|id| each.contains_key(id)))
        };
        self.runs_under_way.load(Ordering::Relaxed) == 0 && (each.is_empty() || !has_active())
    }

    /// Runs it if it is still due, once this process has the right to. `None` if it wasn't.
    pub async fn run(&self, it: &Loop, occasion: Occasion) -> Result<Option<(Loop, Run)>> {
        let (supervisor, Some(environment)) = (&self.supervisor, self.environment(it)) else {
            return Ok(None);
        };
        let (id, stop) = (it.id.clone(), supervisor.stop.clone());
        let begin = move |store: &Store| {
            let runner = store.runners.enlist()?;
            store.update_loop(&id, |_, it| {
                let now = os::now();
                Ok((stop.cause().is_none() && it.is_due(now, occasion))
                    .then(|| it.begin(now, runner).clone()))
            })
        };
        let (it, running) = supervisor.write(begin).await?;
        let Some(running) = running else { return Ok(None) };
        supervisor.post(it.happening());
        (self.tell)(News::Began(&it));
        let span = tracing::info_span!("run", of = %it.id, number = running.number);
        let performed = self.perform(&it, &running, (*environment).clone()).instrument(span).await;
        let ending = performed.unwrap_or_else(|error| Ending::of(RunResult::Failed, Some(error)));
        let has_landed =
            matches!(ending.result, RunResult::Succeeded | RunResult::GoalMet) && !self.report_only;
        let (store, client, id, is_asking) = (
            Arc::clone(&supervisor.store),
            supervisor.client(),
            it.id.clone(),
            ending.result == RunResult::Asked,
        );
        // The worktree goes while the run is still this process's, or the next run could be starting in it.
        if it.spec.worktree && !is_asking {
            let discarded = supervisor
                .discard_worktree(it.worktree_name(), has_landed && it.spec.allow_edits)
                .await;
            discarded.err().iter().for_each(|error| (self.tell)(News::Trouble(error)));
        }
        let closed = to_the_end(move || close(&store, Some(client), &id, &running, ending)).await?;
        if let Some((it, run)) = &closed {
            self.announce(it, run).await;
        }
        Ok(closed)
    }

    async fn announce(&self, it: &Loop, run: &Run) {
        self.supervisor.post(it.happening());
        (self.tell)(News::Ended(it, run));
        let is_news = !matches!(it.state, Phase::Sleeping | Phase::Working | Phase::Stopped);
        if let Some(environment) = self.environment(it).filter(|_| is_news)
            && let Err(error) = self.notify(it, &environment).await
        {
            (self.tell)(News::Trouble(&error));
        }
    }

    /// The user's command gets the facts as variables, so that no text of a run is read as shell.
    async fn notify(&self, it: &Loop, environment: &Environment) -> Result<()> {
        let Some(command) = UserConfig::load(environment)?.loops.notify else { return Ok(()) };
        let mut environment = environment.clone();
        environment.set("MFLOW_LOOP", &it.name);
        environment.set("MFLOW_LOOP_STATE", it.state.name());
        environment
            .set("MFLOW_LOOP_REASON", it.reason.clone().unwrap_or_default().replace('\0', ""));
        let (mut kept, mut output, _) =
            Kept::spawn(self.supervisor.program(), self.supervisor.worktree.main(), &environment)?;
        kept.order(&Order {
            words: vec!["/bin/sh".into(), "-c".into(), command],
            merges_errors: true,
            ..Order::default()
        })
        .await;
        let _ = tokio::time::timeout(
            mflow_protocol::limits::PATIENCE,
            tokio::io::copy(&mut output, &mut tokio::io::sink()),
        )
        .await;
        kept.end().await;
        match kept.wait().await {
            0 => Ok(()),
            status => Err(Error::config(format!("the notification command exited with {status}"))
                .hint("check `notify` under [loops] in your config")),
        }
    }

    /// Those that are due, after closing abandoned runs and following the clock.
    async fn due(&self) -> Result<Vec<Loop>> {
        let (store, now) = (&self.supervisor.store, os::now());
        let mut due = Vec::new();
        for mut it in store.restless_loops(now)?.into_iter().flatten() {
            let (store, stale) = (Arc::clone(store), it.clone());
            if it.is_abandoned(&store)
                && let Some((closed, run)) =
                    to_the_end(move || close_if_abandoned(&store, &stale)).await?
            {
                self.announce(&closed, &run).await;
                it = closed;
            }
            if it.scheduled.is_some_and(|(_, then)| then > now) {
                let follow = move |store: &Store| {
                    store.update_loop(&it.id, |_, it| {
                        it.follow_clock(os::now());
                        Ok(())
                    })
                };
                it = self.supervisor.write(follow).await?.0;
            }
            due.extend(it.is_due(now, Occasion::Clock).then_some(it));
        }
        Ok(due)
    }

    /// Until the supervisor is stopped. Unless it `executes`, it only says what falls due.
    pub async fn serve(&self, executes: bool) -> Result<()> {
        /// Timers stand still while the machine sleeps, and know nothing of a clock that is set.
        const LONGEST_SLEEP: Duration = Duration::from_secs(60);
        let supervisor = &self.supervisor;
        for corrupt in supervisor.store.loops()?.into_iter().filter_map(Result::err) {
            (self.tell)(News::Trouble(&corrupt));
        }
        let (mut runs, mut taken) = (FuturesUnordered::new(), HashSet::new());
        loop {
            let (changed, now) = (supervisor.loops_changed.notified(), os::now());
            let due = self.due().await.unwrap_or_else(|error| {
                (self.tell)(News::Trouble(&error));
                Vec::new()
            });
            for it in due
                .into_iter()
                .filter(|it| self.environment(it).is_some() && taken.insert(it.id.clone()))
            {
                match executes {
                    true => runs.push(async move { (self.run(&it, Occasion::Clock).await, it.id) }),
                    false => (self.tell)(News::Due(&it)),
                }
            }
            if self.runs_under_way.swap(runs.len(), Ordering::Relaxed) > 0 && runs.is_empty() {
                supervisor.loops_changed.notify_waiters();
            }
            let wake = supervisor.store.next_wake(now).ok().flatten();
            let sleep = wake.map_or(LONGEST_SLEEP, |wake| wake.since(os::now()).min(LONGEST_SLEEP));
            tokio::select! {
                _ = supervisor.stop.wait() => break,
                Some((ran, id)) = runs.next() => {
                    if let Err(error) = ran {
                        (self.tell)(News::Trouble(&error));
                        // The store has failed, and would at once again.
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                    taken.remove(&id);
                }
                () = changed => {}
                () = tokio::time::sleep(sleep) => {}
            }
        }
        runs.count().await;
        supervisor.settle().await;
        Ok(())
    }
}
