//! One machine's connection to the relay, and its faults.

use std::collections::VecDeque;

use mflow_coordinator::room::{Member, Outgoing};
use mflow_protocol::{Error, Timestamp};
use mflow_relay::frames::{Joined, ToMember, ToRelay};
use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use crate::relay::Relay;

pub enum Inbound {
    Joined(Joined),
    Frame(ToMember),
    Closed,
}

impl Inbound {
    pub fn hand_to(self, member: &mut Member, now: Timestamp) {
        match self {
            Self::Joined(joined) => member.joined(now, joined),
            Self::Frame(frame) => member.receive(now, frame),
            Self::Closed => member.disconnected(Error::unavailable("closed")),
        }
    }
}

/// Frames in flight, in order, each with the earliest time of its arrival.
#[derive(Default)]
struct Link {
    up: VecDeque<(u64, ToRelay)>,
    down: VecDeque<(u64, Inbound)>,
    /// How much of the log was sent, for as long as the relay has its end open.
    sent: Option<u64>,
}

#[derive(Default)]
pub struct Line {
    latency: u64,
    link: Option<Link>,
    /// What a closed connection had sent may still arrive.
    stragglers: VecDeque<(u64, ToRelay)>,
    pub mute_until: u64,
    pub deaf_until: u64,
    pub asleep_until: u64,
}

impl Line {
    pub fn new(rng: &mut ChaCha8Rng) -> Self {
        Self { latency: [1, 200, 900][rng.random_range(0..3)], ..Self::default() }
    }

    pub fn hang_up(&mut self) {
        self.stragglers.extend(self.link.take().into_iter().flat_map(|link| link.up));
    }

    /// The member hears of it next, and of nothing that was on its way.
    pub fn cut(&mut self) {
        self.link.iter_mut().for_each(|link| link.down.push_front((0, Inbound::Closed)));
    }

    pub fn lose_relay(&mut self) {
        self.stragglers.clear();
        if let Some(link) = &mut self.link {
            link.sent = None;
            link.down.push_back((0, Inbound::Closed));
        }
    }

    pub fn receive(&mut self, now: u64) -> Option<Inbound> {
        let link = self.link.as_mut().filter(|_| now >= self.deaf_until)?;
        let (_, inbound) = link.down.pop_front_if(|(due, _)| *due <= now)?;
        if matches!(inbound, Inbound::Closed) {
            self.hang_up();
        }
        Some(inbound)
    }

    /// Says whether the member has just joined from a snapshot.
    pub fn carry(
        &mut self,
        now: u64,
        member: &mut Member,
        relay: &mut Relay,
        rng: &mut ChaCha8Rng,
    ) -> bool {
        let (due, mut has_snapshot) = (now + rng.random_range(0..self.latency), false);
        while let Some(outgoing) = member.poll_outgoing() {
            match (outgoing, &mut self.link) {
                (Outgoing::Frame(frame), Some(link)) => link.up.push_back((due, frame)),
                _ => {
                    self.hang_up();
                    member.disconnected(Error::unavailable("closed"));
                }
            }
        }
        if self.link.is_none() && now >= self.mute_until.max(self.asleep_until) {
            let (joined, snapshot, sent) = relay.join(now, member.replica.cursor);
            has_snapshot = snapshot.is_some();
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
        has_snapshot
    }
}
