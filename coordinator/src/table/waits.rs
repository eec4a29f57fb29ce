//! The graph of who waits for whom.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mflow_protocol::{AgentId, Ask, LeaseId, LeaseKind};

use super::rules::outlasts;
use super::{Table, TableEntry};

impl Table {
    /// The holders on a shortest cycle of waits through the waiter `id`, starting with its own.
    pub(super) fn cycle_through(&self, id: LeaseId) -> Option<Vec<AgentId>> {
        self.entries.get(&id)?.arrival()?;
        let mut reached_from = BTreeMap::new();
        let mut queue = VecDeque::from([id]);
        while let Some(current) = queue.pop_front() {
            for held in self.holders_in_the_way(&self.entries[&current].ask) {
                for next in self.waits_that_keep(held) {
                    if next == id {
                        let back = std::iter::successors(Some(current), |at| {
                            reached_from.get(at).copied()
                        });
                        let mut cycle: Vec<_> =
                            back.map(|at| self.entries[&at].ask.holder.clone()).collect();
                        cycle.reverse();
                        return Some(cycle);
                    }
                    reached_from.entry(next).or_insert_with(|| {
                        queue.push_back(next);
                        current
                    });
                }
            }
        }
        None
    }

    /// Whether `waiter` waits, however indirectly, for a lock that `ask` is made under. Making
    /// `ask` yield to such a waiter would stop them both.
    pub(super) fn waits_on_holder_of(&self, waiter: &TableEntry, ask: &Ask) -> bool {
        let mut seen = BTreeSet::from([waiter.ask.id]);
        let mut stack = vec![waiter];
        while let Some(current) = stack.pop() {
            let mut next = Vec::new();
            for held in self.holders_in_the_way(&current.ask) {
                let is_above =
                    held.ask.kind != LeaseKind::Edit && held.ask.holder.covers(&ask.holder);
                if is_above || ask.inside.contains(&held.ask.id) {
                    return true;
                }
                next.extend(self.waits_that_keep(held));
            }
            let earlier = self.passed_by(&current.ask, current.arrival().unwrap_or(0));
            next.extend(earlier.filter(|other| other.is_starving()).map(|other| other.ask.id));
            stack.extend(
                next.into_iter().filter(|id| seen.insert(*id)).map(|id| &self.entries[&id]),
            );
        }
        false
    }

    /// The waits that must end before `held` does.
    fn waits_that_keep(&self, held: &TableEntry) -> impl Iterator<Item = LeaseId> {
        let (id, holder) = (held.ask.id, &held.ask.holder);
        let inside = self.waiters_inside.range((id, LeaseId(0))..=(id, LeaseId(u64::MAX)));
        let waiters = self.waiters_of.get(holder).into_iter().flatten();
        waiters
            .chain(inside.map(|(_, waiter)| waiter))
            .copied()
            .filter(|id| outlasts(&held.ask, &self.entries[id].ask))
    }
}
