//! The disk, the clock, the coordinator and its faults.

use std::time::Duration;

use mflow_coordinator::engine::{Client, Done, Engine, Job, Settings};
use mflow_coordinator::store::{Retention, Store};
use mflow_protocol::{Event, EventId, Reply, Request, Timestamp};
use mflow_testkit::disk::{Disk, root};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::actor::{Actor, Ledger};

pub const FILES: [&str; 2] = ["a", "b"];
const STEPS: usize = 600;

#[derive(Clone, Copy)]
pub struct Options {
    pub agents: usize,
    /// Agents also replace lines that they have seen, so that late writes can overlap.
    pub rewrites: bool,
    /// Without the guard, agents declare every write as one that builds on the file.
    pub is_guarded: bool,
    /// Agents also run scripts, and append to, delete and move files from the shell.
    pub has_commands: bool,
    /// Nearly all reading leaves as jobs, which run and come back late and in any order.
    pub has_workers: bool,
}

pub struct World {
    pub options: Options,
    pub disk: Disk,
    pub ledger: Ledger,
    pub events: Vec<Event>,
    pub trace: Vec<String>,
    pub actors: Vec<Actor>,
    rng: ChaCha8Rng,
    now: Timestamp,
    engine: Option<Engine>,
    jobs: Vec<Job>,
    done: Vec<Done>,
    pub finished_jobs: usize,
}

fn client(index: usize) -> Client {
    Client { id: index as u64, pid: None, shares_pids: false }
}

impl World {
    pub fn run(seed: u64, options: Options) -> Self {
        let mut world = Self {
            options,
            disk: Disk::default(),
            ledger: Ledger::default(),
            events: Vec::new(),
            trace: Vec::new(),
            actors: (0..options.agents).map(|index| Actor::new(index, options)).collect(),
            rng: ChaCha8Rng::seed_from_u64(seed),
            now: Timestamp(1_000_000),
            engine: None,
            jobs: Vec::new(),
            done: Vec::new(),
            finished_jobs: 0,
        };
        for file in FILES {
            world.disk.put(file, (0..4).map(|line| format!("{file}_{line}.\n")).collect());
        }
        world.start(Store::in_memory().unwrap());
        (0..STEPS).for_each(|_| world.step());
        world.wind_down();
        world.engine().set_allowance(usize::MAX);
        while let Reply::Events(page) = world.ask(Request::Events {
            after: world.events.last().map_or(EventId(0), |event| event.id),
            wait: false,
        }) && !page.is_empty()
        {
            world.events.extend(page);
        }
        world
    }

    fn engine(&mut self) -> &mut Engine {
        self.engine.as_mut().unwrap()
    }

    fn start(&mut self, store: Store) {
        let settings = Settings {
            main: root(),
            retention: Retention::default(),
            seed: self.rng.random(),
            has_forgotten: false,
        };
        self.engine =
            Some(Engine::resume(store, Box::new(self.disk.clone()), settings, self.now).unwrap());
        (self.jobs, self.done) = (Vec::new(), Vec::new());
        if self.options.has_workers {
            let allowance = self.rng.random_range(100..4000);
            self.engine().set_allowance(allowance);
        }
    }

    /// What was not committed is gone, and every client sends its request again.
    fn crash(&mut self) {
        self.trace.push("crash".into());
        let store = self.engine.take().unwrap().into_store();
        self.start(store);
        for index in 0..self.actors.len() {
            self.send(index);
        }
    }

    fn send(&mut self, index: usize) {
        if let (Some(request), now) = (self.actors[index].pending.clone(), self.now) {
            self.engine().handle(now, client(index), request).unwrap();
        }
    }

    fn deliver(&mut self) {
        for (client, reply) in self.engine().commit().unwrap() {
            let actor = &mut self.actors[usize::try_from(client.id).unwrap()];
            self.trace.push(format!("{} hears {reply:?}", actor.id));
            actor.hear(reply, &mut self.ledger);
        }
        let jobs = self.engine().take_jobs();
        self.jobs.extend(jobs);
    }

    /// One job runs, or one that has run comes back. Says whether there was any.
    fn advance_a_job(&mut self) -> bool {
        let (now, all) = (self.now, self.jobs.len() + self.done.len());
        if all == 0 {
            return false;
        }
        match self.rng.random_range(0..all) {
            at if at < self.jobs.len() => {
                let job = self.jobs.swap_remove(at);
                let done = self.engine().run_job(job);
                self.done.push(done);
            }
            at => {
                let done = self.done.swap_remove(at - self.jobs.len());
                self.engine().finish_job(now, done).unwrap();
                self.finished_jobs += 1;
            }
        }
        true
    }

    fn finish_jobs(&mut self) {
        self.deliver();
        while self.advance_a_job() {
            self.deliver();
        }
    }

    /// A question from outside the run.
    pub fn ask(&mut self, request: Request) -> Reply {
        let now = self.now;
        self.engine().handle(now, client(usize::MAX), request).unwrap();
        self.engine().commit().unwrap().pop().unwrap().1
    }

    fn act(&mut self, index: usize, may_start: bool) {
        let actor = &mut self.actors[index];
        if actor.pending.is_none() {
            let commands = self.ledger.commands;
            actor.act(&mut self.rng, &self.disk, &mut self.ledger, may_start);
            self.trace.push(format!(
                "{} {:?}\n    {:?}",
                actor.id,
                actor.pending,
                self.disk.texts()
            ));
            self.send(index);
            // What a command writes can be kept only if the watcher sees it before it is gone.
            if let (true, now) = (self.ledger.commands > commands, self.now) {
                while self.engine().work(now).unwrap() {}
                self.finish_jobs();
            }
        }
    }

    /// Timers fire on time, however far the clock jumps.
    fn pass(&mut self, time: Duration) {
        if self.options.has_workers {
            self.finish_jobs();
        }
        let until = self.now + time;
        while let Some(deadline) =
            self.engine().next_deadline().filter(|deadline| *deadline <= until)
        {
            self.now = self.now.max(deadline);
            let now = self.now;
            self.engine().handle_timeout(now).unwrap();
            if self.options.has_workers {
                self.finish_jobs();
            }
        }
        self.now = until;
    }

    fn step(&mut self) {
        let (now, index) = (self.now, self.rng.random_range(0..self.actors.len()));
        match self.rng.random_range(0..100) {
            0..4 => {
                let millis = self.rng.random_range(3000..14_000);
                self.pass(Duration::from_millis(millis));
            }
            4..10 => drop(self.engine().work(now).unwrap()),
            _ => self.act(index, true),
        }
        while self.options.has_workers && self.rng.random_bool(0.7) {
            self.deliver();
            self.advance_a_job();
        }
        match self.rng.random_range(0..100) {
            0 => self.crash(),
            // The commit is made, and its replies never leave.
            1 => {
                self.engine().commit().unwrap();
                self.crash();
            }
            _ => {}
        }
        self.deliver();
    }

    /// The faults stop, agents finish what they began, and all that has a deadline meets it.
    fn wind_down(&mut self) {
        for _ in 0..100 {
            for index in 0..self.actors.len() {
                self.act(index, false);
                self.deliver();
            }
            self.pass(Duration::from_secs(2));
            self.deliver();
        }
    }
}
