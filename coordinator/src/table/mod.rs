//! The lease table: who holds what, and who waits.
//!
//! A pure state machine. It has no clock and no randomness, so the same inputs in the same order
//! give the same decisions on every replica. Expiry and time-outs arrive as [`Table::remove`].

mod index;
mod rules;
mod snapshot;
#[cfg(test)]
mod tests;
mod waits;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use mflow_protocol::{AgentId, Ask, LeaseId, LeaseKind, Region, Token, limits};
use serde::{Deserialize, Serialize};

use index::Index;
use rules::blocks;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Granted(LeaseId, Token),
    Waiting(LeaseId),
    /// This waiter closes a cycle through these holders. It no longer counts as a wait, and is
    /// never granted; the caller removes it.
    Deadlock(LeaseId, Vec<AgentId>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableEntry {
    pub ask: Ask,
    state: State,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum State {
    Held(Token),
    Waiting { arrival: u64, overtaken: u32 },
    Deadlocked,
}

impl TableEntry {
    pub fn token(&self) -> Option<Token> {
        match self.state {
            State::Held(token) => Some(token),
            State::Waiting { .. } | State::Deadlocked => None,
        }
    }

    fn arrival(&self) -> Option<u64> {
        match self.state {
            State::Waiting { arrival, .. } => Some(arrival),
            State::Held(_) | State::Deadlocked => None,
        }
    }

    fn is_starving(&self) -> bool {
        matches!(self.state, State::Waiting { overtaken, .. } if overtaken >= limits::OVERTAKES)
    }
}

#[derive(Default)]
pub struct Table {
    entries: HashMap<LeaseId, TableEntry>,
    held: Index,
    waiting: Index,
    waiters_of: BTreeMap<AgentId, BTreeSet<LeaseId>>,
    /// For each lease, the waiters that were asked for inside it.
    waiters_inside: BTreeSet<(LeaseId, LeaseId)>,
    /// Waiters held back only by a starving waiter, which any change may set free.
    yielding: BTreeSet<LeaseId>,
    last_token: Token,
    arrivals: u64,
    decisions: VecDeque<Decision>,
}

impl Table {
    /// A table that carries on from another's leases and last token.
    pub fn resume(last_token: Token, held: impl IntoIterator<Item = (Ask, Token)>) -> Self {
        let mut table = Self { last_token, ..Self::default() };
        for (ask, token) in held {
            table.insert(TableEntry { ask, state: State::Held(token) });
        }
        table
    }

    pub fn last_token(&self) -> Token {
        self.last_token
    }

    pub fn get(&self, id: LeaseId) -> Option<&TableEntry> {
        self.entries.get(&id)
    }

    pub fn poll_decision(&mut self) -> Option<Decision> {
        self.decisions.pop_front()
    }

    /// Grants `ask` or queues it. Asking again under a known id does nothing.
    pub fn ask(&mut self, ask: Ask) {
        let id = ask.id;
        if self.entries.contains_key(&id) {
            return;
        }
        self.arrivals += 1;
        let arrival = self.arrivals;
        let is_held = !self.holders_in_the_way(&ask).is_empty();
        if !is_held && self.starving_in_the_way(&ask, arrival).is_empty() {
            return self.grant(ask, arrival);
        }
        self.insert(TableEntry { ask, state: State::Waiting { arrival, overtaken: 0 } });
        if !is_held {
            self.yielding.insert(id);
        }
        if !self.fail_if_deadlocked(id) {
            self.decisions.push_back(Decision::Waiting(id));
        }
        self.wake(BTreeSet::new());
    }

    /// Ends a lease or a wait, for whatever reason, and wakes those behind it.
    pub fn remove(&mut self, id: LeaseId) -> Option<TableEntry> {
        let entry = self.take(id)?;
        self.wake(self.waiting.near(&entry.ask.regions));
        Some(entry)
    }

    /// Frees the regions of a held lease that `keep` rejects.
    pub fn narrow(&mut self, id: LeaseId, keep: impl Fn(&Region) -> bool) {
        let Some(mut entry) = self.take(id) else { return };
        let behind = self.waiting.near(&entry.ask.regions);
        entry.ask.regions.retain(keep);
        self.insert(entry);
        self.wake(behind);
    }

    /// The leases, or failing that the starving waiters, that keep `ask` from being granted now.
    pub fn blockers(&self, ask: &Ask) -> Vec<&TableEntry> {
        let holders = self.holders_in_the_way(ask);
        if !holders.is_empty() {
            return holders;
        }
        let arrival = self.entries.get(&ask.id).and_then(TableEntry::arrival);
        self.starving_in_the_way(ask, arrival.unwrap_or(u64::MAX))
    }

    /// The held leases that overlap any of `regions`.
    pub fn held_in(&self, regions: &[Region]) -> Vec<&TableEntry> {
        let near = self.held.near(regions).into_iter().map(|id| &self.entries[&id]);
        near.filter(|entry| rules::overlap(&entry.ask.regions, regions)).collect()
    }

    fn holders_in_the_way(&self, ask: &Ask) -> Vec<&TableEntry> {
        let near = self.held.near(ask.regions.iter().chain(&ask.reads));
        near.into_iter()
            .map(|id| &self.entries[&id])
            .filter(|held| blocks(&held.ask, ask))
            .collect()
    }

    /// The earlier waiters that granting `ask` would hold up.
    fn passed_by(&self, ask: &Ask, arrival: u64) -> impl Iterator<Item = &TableEntry> {
        let near = self.waiting.near(&ask.regions).into_iter().map(|id| &self.entries[&id]);
        near.filter(move |waiter| waiter.arrival() < Some(arrival) && blocks(ask, &waiter.ask))
    }

    fn starving_in_the_way(&self, ask: &Ask, arrival: u64) -> Vec<&TableEntry> {
        // A reservation only carries on from the edit lease that its holder has at that moment.
        if ask.kind == LeaseKind::Reservation {
            return Vec::new();
        }
        let starving = self.passed_by(ask, arrival).filter(|waiter| waiter.is_starving());
        starving.filter(|waiter| !self.waits_on_holder_of(waiter, ask)).collect()
    }

    fn grant(&mut self, ask: Ask, arrival: u64) {
        let passed: Vec<_> = self.passed_by(&ask, arrival).map(|waiter| waiter.ask.id).collect();
        for id in passed {
            if let Some(TableEntry { state: State::Waiting { overtaken, .. }, .. }) =
                self.entries.get_mut(&id)
            {
                *overtaken = overtaken.saturating_add(1);
            }
        }
        self.last_token.0 += 1;
        self.decisions.push_back(Decision::Granted(ask.id, self.last_token));
        // A holder that is still waiting for something else may have just closed a cycle.
        let still_waiting = self.waiters_of.get(&ask.holder).cloned().unwrap_or_default();
        self.insert(TableEntry { ask, state: State::Held(self.last_token) });
        for id in still_waiting {
            self.fail_if_deadlocked(id);
        }
    }

    /// Grants whichever of `candidates` can be: the starving, then by priority, then by arrival.
    fn wake(&mut self, mut candidates: BTreeSet<LeaseId>) {
        candidates.append(&mut self.yielding);
        let mut queue: Vec<_> = candidates
            .into_iter()
            .filter_map(|id| {
                let entry = self.entries.get(&id)?;
                let rank = if entry.is_starving() { u8::MAX } else { entry.ask.priority };
                Some((Reverse(rank), entry.arrival()?, id))
            })
            .collect();
        queue.sort_unstable();
        let mut last_granted = None;
        for (_, arrival, id) in queue {
            let Some(entry) = self.entries.get(&id).filter(|entry| entry.arrival().is_some())
            else {
                continue;
            };
            // In a queue for one file, whoever was just granted blocks all the rest.
            let winner = last_granted.map(|id| &self.entries[&id]);
            if winner.is_some_and(|winner| blocks(&winner.ask, &entry.ask))
                || !self.holders_in_the_way(&entry.ask).is_empty()
            {
                continue;
            }
            if self.starving_in_the_way(&entry.ask, arrival).is_empty() {
                let entry = self.take(id).expect("the waiter was just looked up");
                self.grant(entry.ask, arrival);
                last_granted = Some(id);
            } else {
                self.yielding.insert(id);
            }
        }
    }

    fn fail_if_deadlocked(&mut self, id: LeaseId) -> bool {
        let Some(cycle) = self.cycle_through(id) else { return false };
        let entry = self.take(id).expect("a cycle starts at a waiter");
        self.insert(TableEntry { state: State::Deadlocked, ..entry });
        self.decisions.push_back(Decision::Deadlock(id, cycle));
        true
    }

    fn insert(&mut self, entry: TableEntry) {
        let Ask { id, regions, reads, holder, .. } = &entry.ask;
        match entry.state {
            State::Held(_) => self.held.insert(*id, regions),
            State::Waiting { .. } => {
                self.waiting.insert(*id, regions.iter().chain(reads));
                self.waiters_of.entry(holder.clone()).or_default().insert(*id);
                self.waiters_inside.extend(entry.ask.inside.iter().map(|outer| (*outer, *id)));
            }
            State::Deadlocked => {}
        }
        self.entries.insert(*id, entry);
    }

    fn take(&mut self, id: LeaseId) -> Option<TableEntry> {
        let entry = self.entries.remove(&id)?;
        let Ask { regions, reads, holder, .. } = &entry.ask;
        match entry.state {
            State::Held(_) => self.held.remove(id, regions),
            State::Waiting { .. } => {
                self.waiting.remove(id, regions.iter().chain(reads));
                self.yielding.remove(&id);
                for outer in &entry.ask.inside {
                    self.waiters_inside.remove(&(*outer, id));
                }
                let waiters = self.waiters_of.get_mut(holder).expect("every waiter is listed");
                waiters.remove(&id);
                if waiters.is_empty() {
                    self.waiters_of.remove(holder);
                }
            }
            State::Deadlocked => {}
        }
        Some(entry)
    }
}
