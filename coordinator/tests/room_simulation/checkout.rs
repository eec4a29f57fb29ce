//! A machine that syncs: a real engine, store and member, over a disk in memory.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use mflow_coordinator::engine::{Client, Engine, Found, Freshness, Host, News, Settings};
use mflow_coordinator::room::{Identity, Keys, Member, MemberId};
use mflow_coordinator::store::{Retention, Store};
use mflow_coordinator::text::Content;
use mflow_protocol::{Reply, RepoPath, Request, Result, Root, SyncStatus, Timestamp};
use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use crate::line::Line;
use crate::relay::Relay;

pub const FILES: [&str; 2] = ["a", "b"];
const COMMITTED: &str = "top\nmiddle\nend\n";

pub fn root() -> Root {
    Root::new("/repo".as_ref())
}

/// The texts, and those whose change is yet to be reported.
type Files = (BTreeMap<String, String>, BTreeSet<String>);

#[derive(Clone, Default)]
pub struct Disk(Rc<RefCell<Files>>);

impl Disk {
    pub fn text(&self, file: &str) -> String {
        self.0.borrow().0.get(file).map_or(COMMITTED, String::as_str).to_owned()
    }

    pub fn put(&self, file: &str, text: String) {
        let (texts, unreported) = &mut *self.0.borrow_mut();
        texts.insert(file.to_owned(), text);
        unreported.insert(file.to_owned());
    }
}

impl Host for Disk {
    fn read(&mut self, _: &Root, path: &RepoPath) -> Found {
        Content::from(self.text(path.as_str()).as_str()).into()
    }

    fn write(
        &mut self,
        _: &Root,
        path: &RepoPath,
        bytes: Option<&[u8]>,
        _: Option<u32>,
    ) -> Result<()> {
        self.put(path.as_str(), String::from_utf8(bytes.unwrap().to_vec()).unwrap());
        Ok(())
    }

    fn news(&mut self, _: Freshness) -> Vec<News> {
        let unreported = std::mem::take(&mut self.0.borrow_mut().1);
        unreported.iter().map(|file| News::Changed(root(), file.parse().unwrap())).collect()
    }

    fn original(&mut self, _: &Root, _: &RepoPath) -> Found {
        Content::from(COMMITTED).into()
    }

    fn committed_files(&mut self, _: &Root, paths: &[RepoPath]) -> BTreeMap<RepoPath, Found> {
        paths.iter().map(|path| (path.clone(), Content::from(COMMITTED).into())).collect()
    }

    fn branch(&mut self, _: &Root) -> Option<String> {
        Some("main".into())
    }
}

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
            disk: Disk::default(),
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
        self.disk.0.borrow_mut().1.extend(FILES.map(str::to_owned));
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
