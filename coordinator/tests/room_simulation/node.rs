//! One machine: a member, the agents that ask it for leases, and its connection.

use std::collections::{BTreeMap, BTreeSet};

use mflow_coordinator::room::{Identity, Keys, Member, MemberId, RoomEvent, Want};
use mflow_protocol::{Ask, LeaseId, LeaseKind, Region, RepoPath, Scope, Timestamp};
use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use crate::line::Line;
use crate::relay::Relay;

const FILES: u8 = 3;

struct Request {
    want: Want,
    /// One bit for each file.
    files: u8,
    /// Set once it is granted.
    ends_at: Option<u64>,
}

pub struct Node {
    member: Member,
    keys: Keys,
    /// Clocks differ by any amount.
    clock_offset: u64,
    pub line: Line,
    requests: BTreeMap<LeaseId, Request>,
    pub happened: BTreeSet<&'static str>,
}

fn member(identity: Identity, keys: &Keys, rng: &mut ChaCha8Rng) -> Member {
    let mut member = Member::new(identity, keys.clone(), rng.random());
    member.snapshot_entries = rng.random_range(20..200);
    member
}

impl Node {
    pub fn new(keys: &Keys, rng: &mut ChaCha8Rng) -> Self {
        // A name shows the top 16 bits, so these often start with the same one.
        let id = MemberId(rng.random::<u64>() >> 15);
        let identity = Identity { member: id, person: "p".into(), machine: "m".into() };
        Self {
            member: member(identity, keys, rng),
            keys: keys.clone(),
            clock_offset: rng.random_range(0..10_000_000),
            line: Line::new(rng),
            requests: BTreeMap::new(),
            happened: BTreeSet::new(),
        }
    }

    fn clock(&self, now: u64) -> Timestamp {
        Timestamp(now + self.clock_offset)
    }

    pub fn trusted_files(&self, now: u64) -> u8 {
        let is_trusted = |id| self.member.trusted_until(id) > Some(self.clock(now));
        let trusted = self.requests.iter().filter(|(id, _)| is_trusted(**id));
        trusted.fold(0, |files, (_, request)| files | request.files)
    }

    pub fn is_done(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn restart(&mut self, now: u64, rng: &mut ChaCha8Rng) {
        self.line.hang_up();
        self.member = member(self.member.identity.clone(), &self.keys, rng);
        for request in self.requests.values() {
            self.member.want(self.clock(now), request.want.clone(), request.ends_at.is_some());
        }
    }

    pub fn step(&mut self, now: u64, asks: bool, relay: &mut Relay, rng: &mut ChaCha8Rng) {
        if now >= self.line.asleep_until {
            let clock = self.clock(now);
            while let Some(inbound) = self.line.receive(now) {
                inbound.hand_to(&mut self.member, clock);
            }
            self.member.handle_timeout(self.clock(now));
            self.act(now, rng);
            if asks && self.requests.len() < 3 && rng.random_ratio(1, 8) {
                self.ask(now, rng);
            }
        }
        let had_snapshot = self.line.carry(now, &mut self.member, relay, rng);
        self.happened.extend(had_snapshot.then_some("snapshot"));
    }

    fn act(&mut self, now: u64, rng: &mut ChaCha8Rng) {
        let mut ended = Vec::new();
        while let Some(event) = self.member.poll_event() {
            let (name, ends) = match event {
                RoomEvent::Granted { id, is_trusted: true } => {
                    let ends_at = now + rng.random_range(0..8000);
                    self.requests.entry(id).and_modify(|it| _ = it.ends_at.get_or_insert(ends_at));
                    self.member.mark_in_use(id);
                    ("granted", None)
                }
                RoomEvent::Waiting(_) => ("waiting", None),
                RoomEvent::Left(_) => ("left", None),
                RoomEvent::Busy(id) => ("busy", Some(id)),
                RoomEvent::Deadlock(id, _) => ("deadlock", Some(id)),
                // A command gives up, and a claim stays.
                RoomEvent::Distrusted(id) => ("distrusted", rng.random::<bool>().then_some(id)),
                _ => continue,
            };
            self.happened.insert(name);
            ended.extend(ends);
        }
        let is_over = |request: &Request| request.ends_at.is_some_and(|at| at <= now);
        ended.extend(self.requests.iter().filter(|(_, it)| is_over(it)).map(|(id, _)| *id));
        for id in ended {
            self.requests.remove(&id);
            self.member.release(self.clock(now), id);
        }
    }

    fn ask(&mut self, now: u64, rng: &mut ChaCha8Rng) {
        let files: u8 = (1 << rng.random_range(0..FILES)) | (1 << rng.random_range(0..FILES));
        let region = |file| {
            let path: RepoPath = format!("file{file}").parse().unwrap();
            Region { space: 1, scope: Scope::File(path.key()), label: String::new() }
        };
        let regions = (0..FILES).filter(|file| files & (1 << file) != 0).map(region).collect();
        let holder = format!("agent{}", rng.random_range(0..2)).parse().unwrap();
        let kind = [LeaseKind::Lock, LeaseKind::Edit][rng.random_range(0..2)];
        let ask = Ask::new(LeaseId(rng.random()), holder, kind, regions);
        let ask = Ask { priority: rng.random_range(0..3), ..ask };
        let want =
            Want { ask, waits: rng.random_ratio(4, 5), reason: None, expires_at: Timestamp(0) };
        self.member.want(self.clock(now), want.clone(), false);
        self.requests.insert(want.ask.id, Request { want, files, ends_at: None });
    }
}
