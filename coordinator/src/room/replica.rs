//! The state that every member derives from the log. Pure: equal logs give equal replicas.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mflow_protocol::{AgentId, Ask, LeaseId, RepoPath, Timestamp, limits};
use mflow_relay::frames::Cursor;
use serde::{Deserialize, Serialize};

use super::entry::{Body, Identity, MemberId, RULES, RoomEntry, Seen, Want};
use super::{Delivery, Keys, SharedFiles, Unmerged};
use crate::table::{Decision, Table};

/// How far behind the log an entry's sender may have been.
const WINDOW: usize = 4096;
/// Past this, unmerged changes are kept without their lines, and then not at all.
const CHANGE_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peer {
    pub identity: Identity,
    pub start: u64,
    next_number: u64,
    hello_at: u64,
    pub last_at: u64,
    pub leases: BTreeSet<LeaseId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RoomLease {
    pub member: MemberId,
    pub reason: Option<String>,
    pub expires_at: Timestamp,
}

/// One worktree's unmerged changes. They outlast its member's presence.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkout {
    pub name: String,
    pub active_at: Timestamp,
    pub changes: BTreeMap<RepoPath, Unmerged>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Replica {
    pub cursor: Cursor,
    /// Those of the room's first entry.
    pub rules: Option<u32>,
    /// A hash of all that was decided so far.
    digest: [u8; 8],
    recent: VecDeque<Seen>,
    pub table: Table,
    pub leases: BTreeMap<LeaseId, RoomLease>,
    pub peers: BTreeMap<MemberId, Peer>,
    /// When members left, for as long as their old entries could be replayed.
    departed: BTreeMap<MemberId, u64>,
    pub checkouts: BTreeMap<(MemberId, u32), Checkout>,
    change_bytes: usize,
    pub files: SharedFiles,
}

/// What one entry did.
#[derive(Debug, Serialize)]
pub enum Effect {
    /// The entry that a member sent as `number` of connection `start`, and whether it counted.
    Heard {
        member: MemberId,
        start: u64,
        number: u64,
        counted: bool,
    },
    Granted(LeaseId),
    Waiting(LeaseId),
    /// It is in someone's way and may not wait, or its member has too many.
    Busy(LeaseId),
    Deadlock(LeaseId, Vec<AgentId>),
    Revoked(LeaseId, String),
    Joined(Identity),
    Left(Identity),
    /// With which of its offers counted.
    Delivered(MemberId, Vec<bool>, #[serde(skip)] Box<Delivery>),
    /// The sender made something else of the same log.
    Diverged,
}

impl Replica {
    pub fn seen(&self) -> Seen {
        let chain = *self.cursor.chain.first_chunk().expect("a chain is longer than this");
        Seen { position: self.cursor.position, chain, digest: self.digest }
    }

    /// Whatever is forged, replayed or from another log only moves the cursor.
    pub fn apply(&mut self, keys: &Keys, sealed: &[u8]) -> Vec<Effect> {
        if self.recent.len() == WINDOW {
            self.recent.pop_front();
        }
        self.recent.push_back(self.seen());
        self.cursor = self.cursor.after(sealed);
        let mut effects = Vec::new();
        let plain = keys.open("entry", sealed).unwrap_or_default();
        if let Ok((rules, rest)) = postcard::take_from_bytes::<u32>(&plain)
            && (rules, *self.rules.get_or_insert(rules)) == (RULES, RULES)
            && let Ok(entry) = postcard::from_bytes::<RoomEntry>(rest)
        {
            self.admit(entry, &mut effects);
        }
        let mut decided = self.digest.to_vec();
        postcard::to_extend(&(&effects, self.table.last_token()), &mut decided)
            .expect("effects have known lengths");
        self.digest =
            *blake3::hash(&decided).as_bytes().first_chunk().expect("a hash is longer than this");
        effects
    }

    fn admit(
        &mut self,
        RoomEntry { member, start, number, seen, body }: RoomEntry,
        effects: &mut Vec<Effect>,
    ) {
        let index = seen
            .position
            .checked_sub(self.recent[0].position)
            .and_then(|index| usize::try_from(index).ok());
        let then =
            index.and_then(|index| self.recent.get(index)).filter(|then| then.chain == seen.chain);
        effects.extend(then.filter(|then| then.digest != seen.digest).map(|_| Effect::Diverged));
        let peer = self.peers.get(&member);
        let is_next = match &body {
            Body::Hello { person, machine, .. } => {
                let identity =
                    Identity { member, person: person.clone(), machine: machine.clone() };
                !self.has_namesake(&identity)
                    && peer.map(|peer| peer.hello_at).or(self.departed.get(&member).copied())
                        <= Some(seen.position)
            }
            _ => peer.is_some_and(|peer| (peer.start, peer.next_number) == (start, number)),
        };
        let counted = then.is_some() && is_next;
        if counted {
            self.carry_out(member, start, body, effects);
            if let Some(peer) = self.peers.get_mut(&member) {
                (peer.next_number, peer.last_at) = (number + 1, self.cursor.position);
            }
        }
        effects.push(Effect::Heard { member, start, number, counted });
        while let Some(decision) = self.table.poll_decision() {
            effects.push(match decision {
                Decision::Granted(id, _) => Effect::Granted(id),
                Decision::Waiting(id) => Effect::Waiting(id),
                Decision::Deadlock(id, cycle) => {
                    self.remove(id);
                    Effect::Deadlock(id, cycle)
                }
            });
        }
    }

    fn carry_out(&mut self, member: MemberId, start: u64, body: Body, effects: &mut Vec<Effect>) {
        let position = self.cursor.position;
        match body {
            Body::Hello { person, machine, time } => {
                let identity = Identity { member, person, machine };
                let earlier = self.peers.remove(&member);
                effects.extend(earlier.is_none().then(|| Effect::Joined(identity.clone())));
                let leases = earlier.map(|peer| peer.leases).unwrap_or_default();
                self.peers.insert(
                    member,
                    Peer {
                        identity,
                        start,
                        next_number: 0,
                        hello_at: position,
                        last_at: position,
                        leases,
                    },
                );
                self.departed.retain(|_, left_at| position - *left_at <= WINDOW as u64);
                self.checkouts
                    .retain(|_, checkout| time.since(checkout.active_at) < limits::OVERLAP_IDLE);
                self.files.forget_idle(time);
                self.change_bytes = self
                    .checkouts
                    .values()
                    .flat_map(|checkout| &checkout.changes)
                    .map(|(path, change)| change.size(path))
                    .sum();
            }
            Body::Heartbeat => {}
            Body::Files(delivery) => {
                let name = self.peers[&member].identity.name();
                let counted = delivery.offers.iter().map(|(path, offer)| {
                    self.files.consider((member, &name), &delivery.branch, path, offer)
                });
                effects.push(Effect::Delivered(member, counted.collect(), delivery));
            }
            Body::Leave => self.expel(member, effects),
            Body::Evict { member, last }
                if self.peers.get(&member).is_some_and(|peer| peer.last_at == last) =>
            {
                self.expel(member, effects)
            }
            Body::Evict { .. } => {}
            Body::Want(want) => self.want(member, *want, effects),
            Body::Release(id) if self.peers[&member].leases.contains(&id) => self.remove(id),
            Body::Release(_) => {}
            Body::Revoke(id) => {
                effects.push(Effect::Revoked(id, self.peers[&member].identity.name()))
            }
            Body::Changed { tree, path, change } => {
                self.note_change(member, tree, path, change.map(|change| *change))
            }
        }
    }

    fn want(
        &mut self,
        member: MemberId,
        Want { ask, waits, reason, expires_at }: Want,
        effects: &mut Vec<Effect>,
    ) {
        let (id, peer) = (ask.id, &self.peers[&member]);
        let ask = Ask { holder: peer.identity.holder(&ask.holder), ..ask };
        match self.table.get(id) {
            Some(_) if !peer.leases.contains(&id) => return effects.push(Effect::Busy(id)),
            Some(known) if known.ask.regions.len() > ask.regions.len() => {
                self.table.narrow(id, |region| ask.regions.contains(region))
            }
            Some(_) => {}
            None if peer.leases.len() >= limits::ROOM_LEASES.most
                || (!waits && !self.table.blockers(&ask).is_empty()) =>
            {
                return effects.push(Effect::Busy(id));
            }
            None => self.table.ask(ask),
        }
        self.leases.insert(id, RoomLease { member, reason, expires_at });
        self.peers.entry(member).and_modify(|peer| _ = peer.leases.insert(id));
    }

    fn remove(&mut self, id: LeaseId) {
        self.table.remove(id);
        if let Some(peer) =
            self.leases.remove(&id).and_then(|lease| self.peers.get_mut(&lease.member))
        {
            peer.leases.remove(&id);
        }
    }

    fn expel(&mut self, member: MemberId, effects: &mut Vec<Effect>) {
        let Some(peer) = self.peers.remove(&member) else { return };
        peer.leases.into_iter().for_each(|id| self.remove(id));
        self.departed.insert(member, self.cursor.position);
        effects.push(Effect::Left(peer.identity));
    }

    fn note_change(
        &mut self,
        member: MemberId,
        tree: u32,
        path: RepoPath,
        change: Option<Unmerged>,
    ) {
        let name = self.peers[&member].identity.name();
        let checkout = self.checkouts.entry((member, tree)).or_insert(Checkout {
            name,
            active_at: Timestamp(0),
            changes: BTreeMap::new(),
        });
        self.change_bytes -=
            checkout.changes.remove(&path).map_or(0, |earlier| earlier.size(&path));
        if let Some(change) = change.filter(|_| self.change_bytes < CHANGE_BYTES) {
            let change =
                if self.change_bytes > CHANGE_BYTES / 2 { change.without_lines() } else { change };
            self.change_bytes += change.size(&path);
            checkout.active_at = checkout.active_at.max(change.time);
            checkout.changes.insert(path, change);
        }
    }

    /// Two members with one name would be one holder, whose leases never conflict.
    pub fn has_namesake(&self, identity: &Identity) -> bool {
        let name = identity.name();
        let mut others = self.peers.values().filter(|peer| peer.identity.member != identity.member);
        others.any(|peer| peer.identity.name() == name)
    }

    pub fn is_held_by(&self, member: MemberId, id: LeaseId) -> bool {
        self.leases.get(&id).is_some_and(|lease| lease.member == member)
            && self.table.get(id).is_some_and(|entry| entry.token().is_some())
    }

    pub fn seal(&self, keys: &Keys) -> Vec<u8> {
        keys.seal(
            "snapshot",
            &postcard::to_vec(&(RULES, self)).expect("a replica has known lengths"),
        )
    }

    /// One with other rules has only those.
    pub fn unseal(keys: &Keys, at: Cursor, sealed: &[u8]) -> Option<Self> {
        let plain = keys.open("snapshot", sealed)?;
        match postcard::take_from_bytes::<u32>(&plain).ok()? {
            (RULES, rest) => {
                postcard::from_bytes::<Self>(rest).ok().filter(|replica| replica.cursor == at)
            }
            (rules, _) => Some(Self { cursor: at, rules: Some(rules), ..Self::default() }),
        }
    }
}
