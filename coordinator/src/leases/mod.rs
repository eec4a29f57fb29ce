//! The leases that are held or awaited: the table's entries, each with a purpose and a deadline.

mod stored;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Bound, Index};
use std::time::Duration;

use mflow_protocol::{
    AgentId, Ask, LeaseId, LeaseKind, LockFacts, Region, Result, Timestamp, Token, limits,
};

use crate::calls::CallKey;
use crate::store::{File, Saved, Store};
use crate::table::{Decision, Table, TableEntry};

#[derive(Clone, Debug)]
pub struct Lease {
    pub ask: Ask,
    /// Absent while it waits.
    pub token: Option<Token>,
    pub since: Timestamp,
    /// When the wait times out, and once it is granted, when it expires.
    pub deadline: Timestamp,
    pub duration: Duration,
    pub reason: Option<String>,
    pub purpose: Purpose,
    /// The room is not asked.
    pub is_local: bool,
    pub waits: bool,
    /// The worktrees in which a commit hook may take changes out of the files while this is held.
    pub hides_changes_in: Vec<u32>,
}

#[derive(Clone, Debug)]
pub enum Purpose {
    Named,
    Call(CallKey),
    Reservation,
    Repair(File),
    Rewrite,
}

/// A lease that ended without its holder's doing, remembered so that the holder can be told why.
pub struct Ended {
    pub ask: Ask,
    pub why: String,
}

impl Lease {
    pub fn new(
        ask: Ask,
        purpose: Purpose,
        duration: Duration,
        now: Timestamp,
        deadline: Timestamp,
    ) -> Self {
        Self {
            ask,
            token: None,
            since: now,
            deadline,
            duration,
            reason: None,
            purpose,
            is_local: false,
            waits: true,
            hides_changes_in: Vec::new(),
        }
    }

    /// Whether it will end only when its time is up or its holder says so.
    pub fn is_standing(&self) -> bool {
        self.token.is_some() && matches!(self.ask.kind, LeaseKind::Lock | LeaseKind::Claim)
    }

    pub fn facts(&self) -> LockFacts {
        LockFacts { lease: Some(self.ask.id), token: self.token, ..LockFacts::of(&self.ask) }
    }
}

pub struct Leases {
    table: Table,
    all: Saved<LeaseId, Lease>,
    last_token: Saved<(), Token>,
    deadlines: BTreeSet<(Timestamp, LeaseId)>,
    /// Indexes, since there may be a million leases and few of these.
    reservations: BTreeSet<LeaseId>,
    hiding: BTreeSet<LeaseId>,
    /// Requests that the room has yet to grant, and when to look at each again.
    awaiting_room: BTreeMap<LeaseId, Timestamp>,
    /// Those that end with a connection, and its id.
    tied: BTreeMap<LeaseId, u64>,
    ended: VecDeque<Ended>,
}

impl Index<LeaseId> for Leases {
    type Output = Lease;

    fn index(&self, id: LeaseId) -> &Lease {
        &self.all[&id]
    }
}

impl Leases {
    /// Those that were waiting are not put back in line.
    pub fn load(store: &Store) -> Result<Self> {
        let all = Saved::<LeaseId, Lease>::load(store, "lease")?;
        let last_token = Saved::load(store, "token")?;
        let held = all.values().filter_map(|lease| Some((lease.ask.clone(), lease.token?)));
        let those =
            |is_one: fn(&&Lease) -> bool| all.values().filter(is_one).map(|it| it.ask.id).collect();
        Ok(Self {
            table: Table::resume(last_token.get(&()).copied().unwrap_or_default(), held),
            deadlines: all.iter().map(|(id, lease)| (lease.deadline, *id)).collect(),
            reservations: those(|lease| lease.ask.kind == LeaseKind::Reservation),
            hiding: those(|lease| !lease.hides_changes_in.is_empty()),
            awaiting_room: BTreeMap::new(),
            tied: BTreeMap::new(),
            ended: VecDeque::new(),
            all,
            last_token,
        })
    }

    pub fn save(&mut self, store: &Store) -> Result<()> {
        self.all.save(store)?;
        self.last_token.save(store)
    }

    pub fn get(&self, id: LeaseId) -> Option<&Lease> {
        self.all.get(&id)
    }

    pub fn has(&self, id: LeaseId) -> bool {
        self.all.contains_key(&id)
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// In the order of their ids.
    pub fn after(&self, id: Bound<LeaseId>) -> impl Iterator<Item = &Lease> {
        self.all.range((id, Bound::Unbounded)).map(|(_, lease)| lease)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Lease> {
        self.all.values()
    }

    /// It waits for nothing yet; see [`Leases::put_in_line`].
    pub fn add(&mut self, lease: Lease) -> Result<()> {
        limits::LEASES.check(self.all.len() + 1)?;
        let id = lease.ask.id;
        self.deadlines.insert((lease.deadline, id));
        self.reservations.extend((lease.ask.kind == LeaseKind::Reservation).then_some(id));
        self.hiding.extend((!lease.hides_changes_in.is_empty()).then_some(id));
        self.all.insert(id, lease);
        Ok(())
    }

    pub fn put_in_line(&mut self, id: LeaseId) {
        self.awaiting_room.remove(&id);
        self.table.ask(self.all[&id].ask.clone());
    }

    pub fn await_room(&mut self, id: LeaseId, look_again_at: Timestamp) {
        self.awaiting_room.insert(id, look_again_at);
    }

    pub fn awaiting_room(&self) -> &BTreeMap<LeaseId, Timestamp> {
        &self.awaiting_room
    }

    pub fn poll_decision(&mut self) -> Option<Decision> {
        self.table.poll_decision()
    }

    /// Starts the lease's time. Returns how long it waited, unless it has ended since the decision.
    pub fn grant(&mut self, id: LeaseId, token: Token, now: Timestamp) -> Option<Duration> {
        self.last_token.insert((), token);
        let lease = self.all.get_mut(&id)?;
        let waited = now.since(std::mem::replace(&mut lease.since, now));
        lease.token = Some(token);
        let expiry = now + lease.duration;
        self.set_deadline(id, expiry);
        Some(waited)
    }

    pub fn set_deadline(&mut self, id: LeaseId, deadline: Timestamp) {
        if let Some(lease) = self.all.get_mut(&id) {
            self.deadlines.remove(&(std::mem::replace(&mut lease.deadline, deadline), id));
            self.deadlines.insert((deadline, id));
        }
    }

    pub fn set_reason(&mut self, id: LeaseId, reason: String) {
        if let Some(lease) = self.all.get_mut(&id) {
            lease.reason = Some(reason);
        }
    }

    pub fn narrow(&mut self, id: LeaseId, keep: impl Fn(&Region) -> bool) {
        if let Some(lease) = self.all.get_mut(&id) {
            lease.ask.regions.retain(&keep);
            self.table.narrow(id, keep);
        }
    }

    /// `why` is for an end that its holder didn't ask for.
    pub fn remove(&mut self, id: LeaseId, why: Option<&str>) -> Option<Lease> {
        const REMEMBERED: usize = 1024;
        let lease = self.all.remove(&id)?;
        self.table.remove(id);
        self.deadlines.remove(&(lease.deadline, id));
        self.reservations.remove(&id);
        self.hiding.remove(&id);
        self.awaiting_room.remove(&id);
        self.tied.remove(&id);
        if let (Some(why), Purpose::Named) = (why, &lease.purpose) {
            self.ended.truncate(REMEMBERED - 1);
            self.ended.push_front(Ended { ask: lease.ask.clone(), why: why.to_owned() });
        }
        Some(lease)
    }

    pub fn next_deadline(&self) -> Option<(Timestamp, LeaseId)> {
        self.deadlines.first().copied()
    }

    fn of_entries(&self, entries: Vec<&TableEntry>) -> Vec<&Lease> {
        entries.into_iter().filter_map(|entry| self.get(entry.ask.id)).collect()
    }

    pub fn blockers(&self, ask: &Ask) -> Vec<&Lease> {
        self.of_entries(self.table.blockers(ask))
    }

    pub fn held_in(&self, regions: &[Region]) -> Vec<&Lease> {
        self.of_entries(self.table.held_in(regions))
    }

    /// The holder's other locks or claims on exactly what `ask` names.
    pub fn same_locks(&self, ask: &Ask) -> impl Iterator<Item = &Lease> {
        let is_standing = matches!(ask.kind, LeaseKind::Lock | LeaseKind::Claim);
        let first = ask.regions.get(..usize::from(is_standing)).unwrap_or_default();
        self.held_in(first).into_iter().filter(move |Lease { ask: other, .. }| {
            (&other.holder, other.kind, &other.regions) == (&ask.holder, ask.kind, &ask.regions)
                && other.id != ask.id
        })
    }

    pub fn reservations_of(&self, agent: &AgentId) -> impl Iterator<Item = &Lease> {
        self.reservations
            .iter()
            .map(|id| &self[*id])
            .filter(move |lease| lease.ask.holder == *agent)
    }

    /// The worktrees whose files must not be journaled now, because a commit hook may have them.
    pub fn trees_with_hidden_changes(&self) -> Vec<u32> {
        let held = self.hiding.iter().map(|id| &self[*id]).filter(|lease| lease.token.is_some());
        held.flat_map(|lease| lease.hides_changes_in.clone()).collect()
    }

    pub fn tie(&mut self, id: LeaseId, connection: u64) {
        self.tied.insert(id, connection);
    }

    pub fn is_tied(&self, id: LeaseId) -> bool {
        self.tied.contains_key(&id)
    }

    pub fn tied_to(&self, connection: u64) -> Vec<LeaseId> {
        self.tied.iter().filter(|(_, owner)| **owner == connection).map(|(id, _)| *id).collect()
    }

    /// The latest such lock or claim that ended without its holder's doing.
    pub fn ended(&self, is_it: impl Fn(&Ask) -> bool) -> Option<&Ended> {
        self.ended.iter().find(|ended| is_it(&ended.ask))
    }

    pub fn forget_ended(&mut self, is_it: impl Fn(&Ask) -> bool) {
        self.ended.retain(|ended| !is_it(&ended.ask));
    }
}
