//! Runs the engine's jobs on other threads.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use mflow_platform::git::Children;
use mflow_protocol::{Code, Error, Result};
use tokio::sync::mpsc;

use super::Input;
use crate::engine::{Done, Job};
use crate::machine::{Shared, Worktrees};
use crate::store::Store;

/// Jobs mostly wait for git, so it takes this many slow ones to hold up a quick one.
const MOST_AT_ONCE: usize = 64;

/// What a job reads through. It keeps git running from one job to the next.
struct Worker {
    store: Store,
    worktrees: Worktrees,
}

pub struct Finished {
    id: u64,
    outcome: Result<(Worker, Done)>,
}

pub struct Workers {
    store: PathBuf,
    shared: Shared,
    inputs: mpsc::Sender<Input>,
    idle: Vec<Worker>,
    running: BTreeMap<u64, Children>,
    queued: VecDeque<Job>,
    last_id: u64,
}

impl Workers {
    pub fn new(store: PathBuf, shared: Shared, inputs: mpsc::Sender<Input>) -> Self {
        Self {
            store,
            shared,
            inputs,
            idle: Vec::new(),
            running: BTreeMap::new(),
            queued: VecDeque::new(),
            last_id: 0,
        }
    }

    /// Each comes back as an [`Input::Finished`].
    pub fn start(&mut self, jobs: Vec<Job>) -> Result<()> {
        self.queued.extend(jobs);
        while self.running.len() < MOST_AT_ONCE
            && let Some(job) = self.queued.pop_front()
        {
            let worker = match self.idle.pop() {
                Some(worker) => worker,
                None => Worker {
                    store: Store::open_to_read(&self.store)?,
                    worktrees: Worktrees::new(self.shared.clone()),
                },
            };
            self.last_id += 1;
            self.running.insert(self.last_id, worker.worktrees.children().clone());
            let (id, inputs) = (self.last_id, self.inputs.clone());
            tokio::spawn(async move {
                let outcome = run(worker, job).await;
                inputs.send(Input::Finished(Finished { id, outcome }.into())).await
            });
        }
        Ok(())
    }

    pub fn finish(&mut self, Finished { id, outcome }: Finished) -> Result<Done> {
        self.running.remove(&id);
        let (worker, done) = outcome?;
        if !worker.worktrees.children().are_ended() {
            self.idle.push(worker);
        }
        // So that it gets to rest.
        self.shared.wake.notify_one();
        Ok(done)
    }

    /// For when a burst of work is over.
    pub fn rest(&mut self) {
        self.idle.truncate(1);
        for worker in &mut self.idle {
            worker.worktrees.rest();
        }
    }
}

async fn run(mut worker: Worker, job: Job) -> Result<(Worker, Done)> {
    let (children, patience) = (worker.worktrees.children().clone(), job.patience);
    let mut running = tokio::task::spawn_blocking(move || {
        let done = job.run(&worker.store, &mut worker.worktrees);
        (worker, done)
    });
    let finished = match tokio::time::timeout(patience, &mut running).await {
        Ok(finished) => finished,
        Err(_) => {
            tracing::warn!(?patience, "a job takes too long, and goes on without git");
            children.end();
            running.await
        }
    };
    finished.map_err(|error| Error::new(Code::Internal, format!("a worker failed: {error}")))
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.running.values().for_each(Children::end);
    }
}
