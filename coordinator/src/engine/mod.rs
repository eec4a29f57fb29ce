//! Puts the coordinator's parts together: leases, then the guard, then the journal.
//!
//! Requests and the time come in, and replies go out through [`Engine::commit`], which saves first.
//! Files and processes are reached only through a [`Host`], and slow work leaves as a [`Job`], so a
//! simulation can drive all of it.
//!
//! A method that fails leaves the engine ahead of its store. Its owner then resumes a new engine
//! from the store, exactly as after a crash.

mod agents;
mod assign;
mod begin;
mod catch_up;
mod clients;
mod drafts;
mod end;
mod guard;
mod history;
mod identity;
mod jobs;
mod lanes;
mod leases;
mod locks;
mod losses;
mod news;
mod notes;
mod observe;
mod overlaps;
mod prune;
mod record;
mod repair;
mod reservations;
mod rewrite;
mod room;
mod serve;
mod status;
mod stored;
mod sync;
mod terms;
mod trees;
mod write;

use mflow_platform::os::Process;
use mflow_protocol::{Happening, LeaseId, LockEvent, Reply, Request, Result, Root, Timestamp};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::agents::Agents;
use crate::calls::Calls;
use crate::host::{Freshness, Host};
use crate::journal::Backlog;
use crate::leases::{Leases, Purpose};
use crate::room::{Health, Member};
use crate::store::{Retention, Store};
use crate::trees::Trees;
pub use clients::Client;
use clients::{Clients, Parked};
use jobs::Jobs;
pub use jobs::{Done, Job};
use lanes::Lanes;
use overlaps::Overlaps;
use prune::Schedule;
use repair::Repairs;
use sync::Syncing;
use write::Plans;

pub struct Settings {
    /// The main worktree, which keeps its history if the repository is moved.
    pub main: Root,
    pub retention: Retention,
    pub seed: u64,
    /// An earlier store was set aside, and what running agents had read went with it.
    pub has_forgotten: bool,
}

/// Each part keeps its state to itself.
pub struct Engine {
    store: Store,
    host: Box<dyn Host>,
    rng: ChaCha8Rng,
    now: Timestamp,
    started: Timestamp,
    clients: Clients,
    jobs: Jobs,

    trees: Trees,
    leases: Leases,
    agents: Agents,
    calls: Calls,

    backlog: Backlog,
    lanes: Lanes,
    repairs: Repairs,
    plans: Plans,
    pruning: Schedule,

    room: Option<Member>,
    overlaps: Overlaps,
    sync: Syncing,
}

impl Engine {
    /// Carries on from whatever `store` last committed.
    pub fn resume(
        mut store: Store,
        host: Box<dyn Host>,
        settings: Settings,
        now: Timestamp,
    ) -> Result<Self> {
        store.roll_back()?;
        let mut engine = Self {
            host,
            rng: ChaCha8Rng::seed_from_u64(settings.seed),
            now,
            started: now,
            clients: Clients::default(),
            jobs: Jobs::default(),
            trees: Trees::load(&store, settings.main)?,
            leases: Leases::load(&store)?,
            agents: Agents::load(&store, settings.has_forgotten)?,
            calls: Calls::load(&store)?,
            backlog: Backlog::default(),
            lanes: Lanes::default(),
            repairs: Repairs::load(&store)?,
            plans: Plans::load(&store)?,
            pruning: Schedule::new(&mut store, settings.retention, now)?,
            room: None,
            overlaps: Overlaps::load(&store)?,
            sync: Syncing::load(&store)?,
            store,
        };
        let rewrites = engine.leases.iter().filter(|it| matches!(it.purpose, Purpose::Rewrite));
        let requested = rewrites.map(|lease| lease.ask.id).collect();
        engine.end_interrupted_leases()?;
        engine.resume_repairs()?;
        engine.finish_plans(&requested)?;
        engine.resume_agents()?;
        engine.handle_timeout(now)?;
        Ok(engine)
    }

    /// Drops all that is not committed, as a crash does.
    pub fn into_store(self) -> Store {
        self.store
    }

    pub fn handle(&mut self, now: Timestamp, client: Client, request: Request) -> Result<()> {
        // An expiry that is due comes first, however late its timer is.
        self.handle_timeout(now)?;
        self.unpark(client)?;
        self.serve(client, request)?;
        self.settle()
    }

    pub fn disconnected(&mut self, now: Timestamp, client: Client) -> Result<()> {
        self.now = now;
        self.unpark(client)?;
        for id in self.leases.tied_to(client.id) {
            self.end_lease(id, LockEvent::Released, Some("its process ended"))?;
        }
        self.settle()
    }

    pub fn process_exited(&mut self, now: Timestamp, process: Process) -> Result<()> {
        self.now = now;
        self.end_agents_of(process)?;
        self.settle()
    }

    pub fn handle_timeout(&mut self, now: Timestamp) -> Result<()> {
        self.now = now;
        self.check_on_room()?;
        self.expire_leases()?;
        self.end_overdue_lanes()?;
        self.narrow_long_waits()?;
        self.settle()
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let deadlines = [
            self.leases.next_deadline().map(|(deadline, _)| deadline),
            self.clients.next_deadline(),
            self.lanes.next_deadline(),
            self.room_deadline(),
            self.sync_deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Journals a little of what the watcher has reported, and says whether more can be done at once.
    pub fn work(&mut self, now: Timestamp) -> Result<bool> {
        self.now = now;
        match self.backlog.has_unread_news() {
            true => self.read_more_news()?,
            false => drop(self.take_news(Freshness::Settled)?),
        }
        self.go_on_with_a_plan()?;
        self.delete_a_slice()?;
        self.work_off_backlog()?;
        self.read_out_of_turn()?;
        if !self.has_work() {
            self.host.rest();
        }
        self.settle()?;
        Ok(self.can_work_now())
    }

    pub fn has_work(&self) -> bool {
        !self.backlog.is_empty() || !self.lanes.is_empty() || self.has_slices_left()
    }

    pub fn can_work_now(&self) -> bool {
        self.has_slices_left() || !self.lanes.ready(&self.backlog).is_empty()
    }

    fn has_slices_left(&self) -> bool {
        self.backlog.has_unread_news()
            || self.plans.are_under_way()
            || (self.pruning.has_deletions() && !self.backlog.is_paused)
    }

    /// Whether the coordinator could leave without anyone noticing.
    pub fn is_idle(&self) -> bool {
        self.room.is_none()
            && self.leases.count() == 0
            && self.agents.iter().all(|agent| agent.process.is_none())
    }

    /// Whether a client or a worker is waiting for the next commit.
    pub fn is_awaited(&self) -> bool {
        self.clients.await_commit() || self.jobs.are_waiting()
    }

    /// Saves what has happened, and only then hands over the replies that announce it.
    pub fn commit(&mut self) -> Result<Vec<(Client, Reply)>> {
        self.prune()?;
        self.save()?;
        self.start_checkpoint();
        let last = self.store.last_event();
        for (client, parked) in
            self.clients.take(|it| matches!(it, Parked::Events(after) if *after < last))
        {
            if let Parked::Events(after) = parked {
                self.clients.reply(client, Reply::Events(self.store.events(after)?));
            }
        }
        let health = self.room.as_ref().map(|member| member.health(self.now));
        if !matches!(health, Some(Health::Connecting | Health::Settling)) {
            for (client, _) in self.clients.take(|parked| matches!(parked, Parked::Room)) {
                self.serve(client, Request::Status)?;
            }
        }
        self.agents.forget_sent_notes();
        Ok(self.clients.take_replies())
    }

    fn save(&mut self) -> Result<()> {
        self.trees.save(&self.store)?;
        self.leases.save(&self.store)?;
        self.agents.save(&self.store)?;
        self.calls.save(&self.store)?;
        self.repairs.save(&self.store)?;
        self.plans.save(&self.store)?;
        self.overlaps.save(&self.store)?;
        self.sync.save(&self.store)?;
        self.store.commit()
    }

    fn unpark(&mut self, client: Client) -> Result<()> {
        match self.clients.unpark(client) {
            Some(Parked::Lease(id)) => self.abandon_wait(id),
            _ => Ok(()),
        }
    }

    /// Acts on the leases' and the room's decisions, and on those that they lead to.
    fn settle(&mut self) -> Result<()> {
        loop {
            if let Some(decision) = self.leases.poll_decision() {
                self.act_on(decision)?;
            } else if let Some(event) = self.room.as_mut().and_then(Member::poll_event) {
                self.act_on_room(event)?;
            } else if !self.sync_some()? {
                break;
            }
        }
        self.answer_repaired();
        self.publish()
    }

    fn emit(&mut self, what: Happening) -> Result<()> {
        self.store.add_event(self.now, &what)
    }

    fn new_lease_id(&mut self) -> LeaseId {
        LeaseId(self.rng.random())
    }
}
