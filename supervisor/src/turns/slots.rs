//! The scheduler, for sessions that await their turn.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::watch;

use crate::scheduler::{Effect, Job, JobId, Scheduler};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Signal {
    Hold,
    Run,
    Skip,
}

#[derive(Clone)]
pub struct Slots(Arc<Mutex<Shared>>);

struct Shared {
    scheduler: Scheduler,
    signals: HashMap<JobId, watch::Sender<Signal>>,
}

/// A job's place with the scheduler. If it is dropped unfinished, the job has failed.
pub struct Ticket {
    slots: Slots,
    id: JobId,
    signal: watch::Receiver<Signal>,
}

impl Slots {
    pub fn new(count: usize) -> Self {
        Self(Arc::new(Mutex::new(Shared {
            scheduler: Scheduler::new(count),
            signals: HashMap::new(),
        })))
    }

    fn change<T>(&self, change: impl FnOnce(&mut Shared) -> T) -> T {
        let mut shared = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let changed = change(&mut shared);
        while let Some(effect) = shared.scheduler.poll_effect() {
            match effect {
                Effect::Run(id) => shared.signal(id, Signal::Run),
                Effect::Skip(id) => shared.signal(id, Signal::Skip),
            }
        }
        changed
    }

    pub fn ticket(&self, rank: u64) -> Ticket {
        self.tickets(1, |_, _| Job { rank, ..Job::default() }).remove(0)
    }

    /// None starts until all are in. `job` is given an index, and the ids of the jobs before it.
    pub fn tickets(&self, count: usize, job: impl Fn(usize, &[JobId]) -> Job) -> Vec<Ticket> {
        self.change(|shared| {
            let mut ids = Vec::new();
            let mut add = |index| {
                let id = shared.scheduler.add(job(index, &ids));
                let (sender, signal) = watch::channel(Signal::Hold);
                ids.push(id);
                shared.signals.insert(id, sender);
                Ticket { slots: self.clone(), id, signal }
            };
            (0..count).map(&mut add).collect()
        })
    }
}

impl Shared {
    fn signal(&self, id: JobId, signal: Signal) {
        self.signals.get(&id).map(|sender| sender.send_replace(signal));
    }
}

impl Ticket {
    /// `false` if it will never run.
    pub async fn admitted(&self) -> bool {
        self.signal
            .clone()
            .wait_for(|signal| *signal != Signal::Hold)
            .await
            .is_ok_and(|signal| *signal == Signal::Run)
    }

    pub fn set_waiting(&self, is_waiting: bool) {
        self.slots.change(|shared| match is_waiting {
            true => {
                shared.signal(self.id, Signal::Hold);
                shared.scheduler.wait(self.id);
            }
            false => shared.scheduler.wake(self.id),
        });
    }

    pub fn finish(&self, succeeded: bool) {
        self.slots.change(|shared| {
            shared.signals.remove(&self.id);
            shared.scheduler.finish(self.id, succeeded);
        });
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.finish(false);
    }
}
