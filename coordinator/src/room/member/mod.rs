//! One checkout's place in a room. A state machine: frames and the time go in, frames and events come out.
//!
//! It never resends. Each connection starts afresh, by comparing what its callers want with what the
//! table says, and writing the difference.

mod wants;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use mflow_protocol::{AgentId, Code, Error, LeaseId, RepoPath, Timestamp, limits};
use mflow_relay::frames::{Joined, ToMember, ToRelay};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::entry::{Body, RULES, RoomEntry};
use super::replica::Effect;
use super::trust::Trust;
use super::{Delivery, Identity, Keys, MemberId, Replica, Unmerged};
use wants::Wanted;

const BUSY_TICK: Duration = Duration::from_millis(250);
const BUSY_HEARTBEAT: Duration = Duration::from_secs(1);
const IDLE_HEARTBEAT: Duration = Duration::from_secs(5);
/// With an entry this long overdue, the connection is given up.
const SILENCE: Duration = Duration::from_secs(3);
const SNAPSHOT_ENTRIES: u64 = 20_000;
const SNAPSHOT_BYTES: u64 = 32 << 20;

#[derive(Debug, PartialEq)]
pub enum RoomEvent {
    /// The table has granted it. If it is not trusted yet, this comes again once it is.
    Granted {
        id: LeaseId,
        is_trusted: bool,
    },
    Waiting(LeaseId),
    Busy(LeaseId),
    Deadlock(LeaseId, Vec<AgentId>),
    Distrusted(LeaseId),
    Revoked(LeaseId, String),
    Delivered(MemberId, Box<Delivery>),
    Joined(String),
    Left(String),
    Connected,
    Disconnected(Error),
}

pub enum Outgoing {
    Frame(ToRelay),
    Hangup,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Connecting,
    /// The relay has just started, and only leases that members still trust are taken up.
    Settling,
    Ready,
    Down(Error),
}

#[derive(Clone, Debug, PartialEq)]
enum Phase {
    Offline(Option<Error>),
    CatchingUp { head: u64 },
    Greeting,
    Ready,
}

pub struct Member {
    pub identity: Identity,
    pub replica: Replica,
    keys: Keys,
    rng: ChaCha8Rng,
    phase: Phase,
    trust: Trust,
    wants: BTreeMap<LeaseId, Wanted>,
    published: BTreeMap<(u32, RepoPath), Unmerged>,

    start: u64,
    next_number: u64,
    /// When each entry that has not come back was sent.
    unechoed: VecDeque<Timestamp>,
    /// The numbers of the last entries that carried files.
    deliveries: VecDeque<u64>,
    sent_at: Timestamp,
    heard_at: Timestamp,
    tick_at: Timestamp,
    /// When each peer's latest entry arrived here.
    peers_heard: BTreeMap<MemberId, Timestamp>,
    /// The entries and bytes since the last snapshot that this member knows of.
    untrimmed: (u64, u64),
    pub snapshot_entries: u64,

    outgoing: VecDeque<Outgoing>,
    events: VecDeque<RoomEvent>,
}

impl Member {
    pub fn new(identity: Identity, keys: Keys, seed: u64) -> Self {
        Self {
            identity,
            replica: Replica::default(),
            keys,
            rng: ChaCha8Rng::seed_from_u64(seed),
            phase: Phase::Offline(None),
            trust: Trust::default(),
            wants: BTreeMap::new(),
            published: BTreeMap::new(),
            start: 0,
            next_number: 0,
            unechoed: VecDeque::new(),
            deliveries: VecDeque::new(),
            sent_at: Timestamp(0),
            heard_at: Timestamp(0),
            tick_at: Timestamp(0),
            peers_heard: BTreeMap::new(),
            untrimmed: (0, 0),
            snapshot_entries: SNAPSHOT_ENTRIES,
            outgoing: VecDeque::new(),
            events: VecDeque::new(),
        }
    }

    pub fn poll_outgoing(&mut self) -> Option<Outgoing> {
        self.outgoing.pop_front()
    }

    pub fn poll_event(&mut self) -> Option<RoomEvent> {
        self.events.pop_front()
    }

    pub fn next_deadline(&self) -> Timestamp {
        self.tick_at
    }

    pub fn health(&self, now: Timestamp) -> Health {
        match &self.phase {
            Phase::Offline(Some(error)) => Health::Down(error.clone()),
            Phase::Ready if self.trust.is_settling(now) => Health::Settling,
            Phase::Ready => Health::Ready,
            _ => Health::Connecting,
        }
    }

    /// Whether an entry has been on its way for longer than `patience`.
    pub fn is_overdue(&self, now: Timestamp, patience: Duration) -> bool {
        self.unechoed.front().is_some_and(|sent| now.since(*sent) >= patience)
    }

    pub fn is_ready(&self) -> bool {
        self.phase == Phase::Ready
    }

    /// Files that nobody waits for go a little at a time, so that a lease never queues behind many.
    pub fn has_room_for_files(&self) -> bool {
        const UNDER_WAY: usize = 2;
        let echoed = self.next_number - self.unechoed.len() as u64;
        self.is_ready()
            && self.deliveries.iter().filter(|number| **number >= echoed).count() < UNDER_WAY
    }

    pub fn deliver(&mut self, now: Timestamp, delivery: Delivery) {
        self.deliveries.truncate(1);
        self.deliveries.push_front(self.next_number);
        self.send_if_ready(now, Body::Files(delivery.into()));
    }

    pub fn is_alone(&self) -> bool {
        self.phase == Phase::Ready && self.replica.peers.len() == 1
    }

    /// For a member that won't be back soon. One that has leases in use lets them be evicted instead.
    pub fn leave(&mut self, now: Timestamp) {
        if self.wants.is_empty() {
            self.send_if_ready(now, Body::Leave);
        }
    }

    pub fn joined(&mut self, now: Timestamp, joined: Joined) {
        if !joined.is_resumed {
            (self.replica, self.untrimmed) = (Replica::default(), (0, 0));
        }
        self.trust.relay_was_steady_for(now, joined.steady_for);
        (self.phase, self.heard_at) = (Phase::CatchingUp { head: joined.head }, now);
        self.tick_at = self.tick_at.min(now + BUSY_TICK);
        self.greet_if_caught_up(now);
    }

    pub fn disconnected(&mut self, error: Error) {
        let was_down =
            matches!(&self.phase, Phase::Offline(Some(earlier)) if earlier.code == error.code);
        self.events.extend((!was_down).then(|| RoomEvent::Disconnected(error.clone())));
        self.phase = Phase::Offline(Some(error));
        self.trust.freeze();
        self.unechoed.clear();
        self.outgoing.retain(|outgoing| matches!(outgoing, Outgoing::Hangup));
    }

    fn hang_up(&mut self, error: Error) {
        self.disconnected(error);
        self.outgoing.push_back(Outgoing::Hangup);
    }

    pub fn receive(&mut self, now: Timestamp, frame: ToMember) {
        self.heard_at = now;
        match frame {
            _ if matches!(self.phase, Phase::Offline(_)) => return,
            ToMember::Snapshot { at, sealed }
                if self.replica.cursor.position == 0
                    && matches!(self.phase, Phase::CatchingUp { .. }) =>
            {
                match Replica::unseal(&self.keys, at, &sealed) {
                    Some(replica) => self.replica = replica,
                    None => {
                        return self
                            .hang_up(Error::unavailable("the relay sent a forged snapshot"));
                    }
                }
            }
            ToMember::Entry { position, sealed }
                if position == self.replica.cursor.position + 1 =>
            {
                self.untrimmed = (self.untrimmed.0 + 1, self.untrimmed.1 + sealed.len() as u64);
                self.replica
                    .apply(&self.keys, &sealed)
                    .into_iter()
                    .for_each(|effect| self.take(now, effect));
            }
            _ => return self.hang_up(Error::unavailable("the relay sent frames out of order")),
        }
        if let Some(rules) = self.replica.rules.filter(|rules| *rules != RULES) {
            let hint = if rules > RULES {
                "upgrade mflow"
            } else {
                "once everyone has upgraded, run `mflow secret --rotate`"
            };
            self.replica = Replica::default();
            return self.hang_up(
                Error::new(
                    Code::Upgrade,
                    format!("the room has rules version {rules}, and this mflow {RULES}"),
                )
                .hint(hint),
            );
        }
        self.greet_if_caught_up(now);
    }

    fn greet_if_caught_up(&mut self, now: Timestamp) {
        if matches!(self.phase, Phase::CatchingUp { head } if self.replica.cursor.position >= head)
        {
            // A log that is full takes nothing else until it is trimmed.
            self.snapshot_if_due();
            self.greet(now);
        }
    }

    fn greet(&mut self, now: Timestamp) {
        self.trust.freeze();
        self.unechoed.clear();
        self.deliveries.clear();
        while self.replica.has_namesake(&self.identity) {
            self.identity.member = MemberId(self.rng.random());
        }
        (self.phase, self.start, self.next_number) = (Phase::Greeting, self.rng.random(), 0);
        let Identity { person, machine, .. } = self.identity.clone();
        self.send(now, Body::Hello { person, machine, time: now });
    }

    fn take(&mut self, now: Timestamp, effect: Effect) {
        let me = self.identity.member;
        // While catching up, the log tells of the past. What still matters is found by comparing.
        let event = match effect {
            Effect::Heard { member, start, number, counted } => {
                return self.heard(now, member, (start, number), counted);
            }
            Effect::Delivered(member, _, delivery) => RoomEvent::Delivered(member, delivery),
            _ if self.phase != Phase::Ready => return,
            Effect::Diverged => {
                self.replica = Replica::default();
                self.events.extend(
                    self.trust
                        .take_lapsed(Timestamp(u64::MAX))
                        .into_iter()
                        .map(RoomEvent::Distrusted),
                );
                return self.hang_up(Error::unavailable(
                    "the members' tables differed, and this one is being rebuilt",
                ));
            }
            Effect::Left(identity) if identity.member == me => return self.greet(now),
            Effect::Left(identity) => RoomEvent::Left(identity.name()),
            Effect::Joined(identity) => RoomEvent::Joined(identity.name()),
            Effect::Granted(id)
            | Effect::Waiting(id)
            | Effect::Busy(id)
            | Effect::Deadlock(id, _)
            | Effect::Revoked(id, _)
                if !self.is_wanted(id) =>
            {
                return;
            }
            Effect::Granted(id) => RoomEvent::Granted { id, is_trusted: self.confirm(now, id) },
            Effect::Waiting(id) => RoomEvent::Waiting(id),
            Effect::Busy(id) => RoomEvent::Busy(id),
            Effect::Deadlock(id, cycle) => RoomEvent::Deadlock(id, cycle),
            Effect::Revoked(id, by) => RoomEvent::Revoked(id, by),
        };
        self.events.push_back(event);
    }

    fn heard(
        &mut self,
        now: Timestamp,
        member: MemberId,
        (start, number): (u64, u64),
        counted: bool,
    ) {
        if counted {
            self.peers_heard.insert(member, now);
        }
        if member != self.identity.member || !matches!(self.phase, Phase::Greeting | Phase::Ready) {
            return;
        }
        let is_awaited =
            start == self.start && number + self.unechoed.len() as u64 == self.next_number;
        match (is_awaited, counted) {
            (true, true) => {
                self.unechoed.pop_front().into_iter().for_each(|sent| self.trust.echoed(now, sent));
                if self.phase == Phase::Greeting {
                    self.reconcile(now);
                }
            }
            // It was too far behind, or one of its entries went missing.
            (true, false) => self.greet(now),
            // A copy of this checkout has taken its place.
            (false, true) if self.phase == Phase::Ready => {
                self.identity.member = MemberId(self.rng.random());
                self.greet(now);
            }
            (false, _) => {}
        }
    }

    fn send_if_ready(&mut self, now: Timestamp, body: Body) {
        if self.phase == Phase::Ready {
            self.send(now, body);
        }
    }

    fn send(&mut self, now: Timestamp, body: Body) {
        let entry = RoomEntry {
            member: self.identity.member,
            start: self.start,
            number: self.next_number,
            seen: self.replica.seen(),
            body,
        };
        let plain = postcard::to_vec(&(RULES, entry)).expect("an entry has known lengths");
        self.outgoing
            .push_back(Outgoing::Frame(ToRelay::Append(self.keys.seal("entry", &plain).into())));
        self.unechoed.push_back(now);
        (self.next_number, self.sent_at) = (self.next_number + 1, now);
    }

    pub fn handle_timeout(&mut self, now: Timestamp) {
        if now < self.tick_at {
            return;
        }
        self.events.extend(self.trust.take_lapsed(now).into_iter().map(RoomEvent::Distrusted));
        let is_stalled =
            matches!(self.phase, Phase::CatchingUp { .. }) && now.since(self.heard_at) >= SILENCE;
        if is_stalled || self.is_overdue(now, SILENCE) {
            self.hang_up(
                Error::unavailable("the relay has gone silent")
                    .hint("check the network; mflow keeps trying"),
            );
        }
        if self.phase == Phase::Ready {
            self.take_up_wants(now);
            self.evict_the_silent(now);
            // One snapshot is enough, so only the first of the members posts it.
            if self.replica.peers.keys().next() == Some(&self.identity.member) {
                self.snapshot_if_due();
            }
            if now.since(self.sent_at)
                >= if self.wants.is_empty() { IDLE_HEARTBEAT } else { BUSY_HEARTBEAT }
            {
                self.send(now, Body::Heartbeat);
            }
        }
        let is_busy = !self.wants.is_empty()
            || !self.replica.leases.is_empty()
            || self.trust.is_settling(now);
        self.tick_at = now + if is_busy { BUSY_TICK } else { BUSY_HEARTBEAT };
    }

    fn evict_the_silent(&mut self, now: Timestamp) {
        self.peers_heard.retain(|member, _| self.replica.peers.contains_key(member));
        let is_silent = |(member, heard_at): (&MemberId, &Timestamp)| {
            let peer = &self.replica.peers[member];
            let patience =
                if peer.leases.is_empty() { limits::ROOM_ABSENCE } else { limits::ROOM_EVICTION };
            (*member != self.identity.member && now.since(*heard_at) >= patience)
                .then_some((*member, peer.last_at))
        };
        for (member, last) in self.peers_heard.iter().filter_map(is_silent).collect::<Vec<_>>() {
            self.peers_heard.insert(member, now);
            self.send(now, Body::Evict { member, last });
        }
    }

    fn snapshot_if_due(&mut self) {
        if self.untrimmed.0 >= self.snapshot_entries || self.untrimmed.1 >= SNAPSHOT_BYTES {
            self.untrimmed = (0, 0);
            self.outgoing.push_back(Outgoing::Frame(ToRelay::Snapshot {
                at: self.replica.cursor,
                sealed: self.replica.seal(&self.keys).into(),
            }));
        }
    }
}
