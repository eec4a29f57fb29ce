//! Keeps slow work off the deciding thread.
//!
//! Work that only reads is first tried here, within an allowance. If it needs git, or more than
//! that, it becomes a [`Job`], and whatever was to follow it goes on when that is [`Done`].

use std::time::Duration;

use mflow_protocol::{ChangeId, Result, Timestamp, limits};
use mflow_text::Content;

use super::Engine;
use crate::host::Files;
use crate::sources::{Contents, Sources};
use crate::store::{Packed, Store};
use crate::trees::Roots;

/// What the engine does once it has a `T`.
pub type Then<T = ()> = Box<dyn FnOnce(&mut Engine, T) -> Result<()> + Send>;

pub fn then<T>(next: impl FnOnce(&mut Engine, T) -> Result<()> + Send + 'static) -> Then<T> {
    Box::new(next)
}

pub struct Job {
    /// After this long, its git should be ended. It then finishes without.
    pub patience: Duration,
    roots: Roots,
    now: Timestamp,
    position: ChangeId,
    work: Box<dyn FnOnce(&mut Sources<'_>) -> Then + Send>,
}

pub struct Done {
    made: Vec<Content>,
    packed: Vec<Packed>,
    then: Then,
}

impl Job {
    /// `store` must have all that was committed before the job was taken.
    pub fn run(self, store: &Store, files: &mut dyn Files) -> Done {
        let mut sources = Sources::new(store, files, &self.roots, self.now, self.position);
        let then = (self.work)(&mut sources);
        let Contents { made, to_pack } = sources.contents;
        // What fails here is done again by the engine, which then hears why.
        let packed = made.iter().chain(&to_pack).filter_map(|it| store.pack(it).ok()?).collect();
        Done { made, packed, then }
    }
}

pub struct Jobs {
    waiting: Vec<Job>,
    allowance: usize,
}

impl Default for Jobs {
    fn default() -> Self {
        Self { waiting: Vec::new(), allowance: limits::QUICK_BYTES }
    }
}

impl Jobs {
    pub fn are_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn allowance(&self) -> usize {
        self.allowance
    }
}

impl Engine {
    /// Sets how many bytes a piece of work may read before it becomes a job.
    pub fn set_allowance(&mut self, bytes: usize) {
        self.jobs.allowance = bytes;
    }

    /// For right after a commit.
    pub fn take_jobs(&mut self) -> Vec<Job> {
        std::mem::take(&mut self.jobs.waiting)
    }

    /// For an owner that has no workers.
    pub fn run_job(&mut self, job: Job) -> Done {
        job.run(&self.store, self.host.files())
    }

    pub fn finish_job(&mut self, now: Timestamp, Done { made, packed, then }: Done) -> Result<()> {
        self.now = now;
        self.store.set_packed(packed);
        self.keep_all(&made)?;
        then(self, ())?;
        self.store.set_packed(Vec::new());
        self.work_off_backlog()?;
        self.settle()
    }

    fn keep_all(&mut self, contents: &[Content]) -> Result<()> {
        contents.iter().try_for_each(|content| self.store.keep(content, self.now))
    }

    fn sources(&mut self) -> Sources<'_> {
        let position = self.store.last_change();
        Sources::new(&self.store, self.host.files(), self.trees.roots(), self.now, position)
    }

    /// Everyone waits for this, so it is for what is rare or known to be quick.
    pub(super) fn work_here<T>(
        &mut self,
        work: impl FnOnce(&mut Sources<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut sources = self.sources();
        let (value, made) = (work(&mut sources)?, sources.contents.made);
        self.keep_all(&made).map(|()| value)
    }

    /// `None` if it is work for a worker.
    pub(super) fn try_here<T>(
        &mut self,
        work: impl FnOnce(&mut Sources<'_>) -> Result<T>,
    ) -> Option<Result<T>> {
        let allowance = self.jobs.allowance;
        let mut sources = self.sources();
        let (result, made) =
            (sources.store.within(allowance, || work(&mut sources))?, sources.contents.made);
        Some(self.keep_all(&made).and(result))
    }

    pub(super) fn start_job<T: Send + 'static>(
        &mut self,
        patience: Duration,
        work: impl FnOnce(&mut Sources<'_>) -> Result<T> + Send + 'static,
        next: impl FnOnce(&mut Self, Result<T>) -> Result<()> + Send + 'static,
    ) {
        let (roots, position) = (self.trees.roots().clone(), self.store.last_change());
        let work = Box::new(move |sources: &mut Sources<'_>| {
            let result = work(sources);
            then(move |engine, ()| next(engine, result))
        });
        self.jobs.waiting.push(Job { patience, roots, now: self.now, position, work });
    }

    /// Does `work` here if it is quick, and otherwise as a job. Either way, `next` follows.
    pub(super) fn consult<T: Send + 'static>(
        &mut self,
        work: impl Fn(&mut Sources<'_>) -> Result<T> + Send + 'static,
        next: impl FnOnce(&mut Self, Result<T>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        match self.try_here(&work) {
            Some(result) => return next(self, result),
            None => self.start_job(limits::GIT_PATIENCE, work, next),
        }
        Ok(())
    }
}
