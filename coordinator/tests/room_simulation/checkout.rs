//! A machine that syncs: a real engine, store and member, over a disk in memory.

use mflow_coordinator::engine::{Client, Engine, Settings};
use mflow_coordinator::room::{Identity, Keys, Member, MemberId};
use mflow_coordinator::store::{Retention, Store};
use mflow_protocol::{Reply, Request, SyncStatus, Timestamp};
use mflow_testkit::disk::{Disk, root};
use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use crate::line::Line;
use crate::relay::Relay;

pub const FILES: [&str; 2] = ["a", "b"];
const COMMITTED: &str = "top\nmiddle\nend\n";

pub struct Checkout {
    pub disk: Disk,
    pub line: Line,
    engine: Option<Engine>,
    keys: Keys,
    id: MemberId,
    clock_offset: u64,
}

impl Checkout {
    pub fn new(keys: &Keys, rng: &mut ChaCha8Rng) -> Self {
        let (id, clock_offset) = (MemberId(rng.random()), rng.random_range(10_000..10_000_000));
        let mut checkout = Self {
            disk: Disk::with_commit(COMMITTED),
            line: Line::new(rng),
            engine: None,
            keys: keys.clone(),
            id,
            clock_offset,
        };
        checkout.restart(0, rng);
        checkout
    }

    /// What was not committed is gone.
    pub fn restart(&mut self, now: u64, rng: &mut ChaCha8Rng) {
        self.line.hang_up();
        let store =
            self.engine.take().map_or_else(|| Store::in_memory().unwrap(), Engine::into_store);
        let settings = Settings {
            main: root(),
            retention: Retention::default(),
            seed: rng.random(),
            has_forgotten: false,
        };
        let mut engine = Engine::resume(
            store,
            Box::new(self.disk.clone()),
            settings,
            Timestamp(now + self.clock_offset),
        )
        .unwrap();
        let identity = Identity { member: self.id, person: "p".into(), machine: "m".into() };
        let mut member = Member::new(identity, self.keys.clone(), rng.random());
        member.snapshot_entries = rng.random_range(20..200);
        engine.join_room(member).unwrap();
        engine.sync_branch("main".into());
        engine.commit().unwrap();
        // As its first scan would find them.
        FILES.into_iter().for_each(|file| self.disk.report(file));
        self.engine = Some(engine);
    }

    /// Like the daemon, it sends before it commits. The commit comes at its next step.
    pub fn step(&mut self, now: u64, relay: &mut Relay, rng: &mut ChaCha8Rng) {
        let (clock, engine) = (Timestamp(now + self.clock_offset), self.engine.as_mut().unwrap());
        if now >= self.line.asleep_until {
            engine.commit().unwrap();
            while let Some(inbound) = self.line.receive(now) {
                engine.with_member(clock, |member| inbound.hand_to(member, clock)).unwrap();
            }
            engine.handle_timeout(clock).unwrap();
            // The watcher may lag.
            if rng.random() {
                engine.work(clock).unwrap();
            }
        }
        self.line.carry(now, engine.member().unwrap(), relay, rng);
    }

    pub fn ask(&mut self, now: u64, request: Request) -> Reply {
        let (engine, client) =
            (self.engine.as_mut().unwrap(), Client { id: 1, pid: None, shares_pids: false });
        engine.handle(Timestamp(now + self.clock_offset), client, request).unwrap();
        engine.commit().unwrap().pop().unwrap().1
    }

    pub fn status(&mut self, now: u64) -> SyncStatus {
        let Reply::Status(status) = self.ask(now, Request::Status) else { unreachable!() };
        status.room.unwrap().sync.unwrap()
    }
}
