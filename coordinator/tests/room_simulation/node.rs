//! One machine: a member, the agents that ask it for leases, and its connection.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mflow_coordinator::room::{Identity, Keys, Member, MemberId, Outgoing, RoomEvent, Want};
use mflow_protocol::{Ask, Error, LeaseId, LeaseKind, Region, RepoPath, Scope, Timestamp};
use mflow_relay::frames::{Joined, ToMember, ToRelay};
use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use crate::relay::Relay;

const FILES: u8 = 3;

struct Request {
    want: Want,
    /// One bit for each file.
    files: u8,
    /// Set once it is granted.
    ends_at: Option<u64>,
}

enum Inbound {
    Joined(Joined),
    Frame(ToMember),
    Closed,
}

/// Frames in flight, in order, each with the earliest time of its arrival.
#[derive(Default)]
struct Link {
    up: VecDeque<(u64, ToRelay)>,
    down: VecDeque<(u64, Inbound)>,
    /// How much of the log was sent, for as long as the relay has its end open.
    sent: Option<u64>,
}

pub struct Node {
    member: Member,
    keys: Keys,
    /// Clocks differ by any amount.
    clock_offset: u64,
    latency: u64,
    link: Option<Link>,
    /// What a closed connection had sent may still arrive.
    stragglers: VecDeque<(u64, ToRelay)>,
    requests: BTreeMap<LeaseId, Request>,
    pub mute_until: u64,
    pub deaf_until: u64,
    pub asleep_until: u64,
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
            latency: [1, 200, 900][rng.random_range(0..3)],
            link: None,
            stragglers: VecDeque::new(),
            requests: BTreeMap::new(),
            mute_until: 0,
            deaf_until: 0,
            asleep_until: 0,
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

    pub fn hang_up(&mut self) {
        self.stragglers.extend(self.link.take().into_iter().flat_map(|link| link.up));
        self.member.disconnected(Error::unavailable("closed"));
    }

    pub fn lose_relay(&mut self) {
        self.stragglers.clear();
        if let Some(link) = &mut self.link {
            link.sent = None;
            link.down.push_back((0, Inbound::Closed));
        }
    }

    pub fn restart(&mut self, now: u64, rng: &mut ChaCha8Rng) {
        self.hang_up();
        self.member = member(self.member.identity.clone(), &self.keys, rng);
        for request in self.requests.values() {
            self.member.want(self.clock(now), request.want.clone(), request.ends_at.is_some());
        }
    }

    pub fn step(&mut self, now: u64, asks: bool, relay: &mut Relay, rng: &mut ChaCha8Rng) {
        if now >= self.asleep_until {
            self.receive(now);
            self.member.handle_timeout(self.clock(now));
            self.act(now, rng);
            if asks && self.requests.len() < 3 && rng.random_ratio(1, 8) {
                self.ask(now, rng);
            }
        }
        self.carry(now, relay, rng);
    }

    fn receive(&mut self, now: u64) {
        while let Some(link) = self.link.as_mut().filter(|_| now >= self.deaf_until)
            && let Some((_, inbound)) = link.down.pop_front_if(|(due, _)| *due <= now)
        {
            match inbound {
                Inbound::Joined(joined) => self.member.joined(self.clock(now), joined),
                Inbound::Frame(frame) => self.member.receive(self.clock(now), frame),
                Inbound::Closed => self.hang_up(),
            }
        }
    }

    fn carry(&mut self, now: u64, relay: &mut Relay, rng: &mut ChaCha8Rng) {
        let due = now + rng.random_range(0..self.latency);
        while let Some(outgoing) = self.member.poll_outgoing() {
            match (outgoing, &mut self.link) {
                (Outgoing::Frame(frame), Some(link)) => link.up.push_back((due, frame)),
                _ => self.hang_up(),
            }
        }
        if self.link.is_none() && now >= self.mute_until.max(self.asleep_until) {
            let (joined, snapshot, sent) = relay.join(now, self.member.replica.cursor);
            self.happened.extend(snapshot.as_ref().map(|_| "snapshot"));
            let first = [Inbound::Joined(joined)].into_iter().chain(snapshot.map(Inbound::Frame));
            let down = first.map(|inbound| (due, inbound)).collect();
            self.link = Some(Link { down, sent: Some(sent), ..Link::default() });
        }
        let is_due = |(due, _): &mut (u64, ToRelay)| now >= self.mute_until.max(*due);
        if let Some(Link { up, down, sent: Some(sent) }) = &mut self.link {
            std::iter::from_fn(|| up.pop_front_if(is_due)).for_each(|(_, frame)| relay.take(frame));
            for frame in relay.after(*sent) {
                down.push_back((due, Inbound::Frame(frame)));
                *sent += 1;
            }
        }
        self.stragglers.pop_front_if(is_due).into_iter().for_each(|(_, frame)| relay.take(frame));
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
