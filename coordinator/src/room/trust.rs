//! Which of its leases a member may act on, and until when.
//!
//! Nobody is evicted sooner than `ROOM_EVICTION` after its last entry, so an entry that comes back
//! vouches for the leases in the table until `ROOM_TRUST` after it was *sent*.
//!
//! A relay that has restarted may have lost grants that someone still trusts. All such trust ends
//! within `ROOM_TRUST` of the restart, so until then trust is only carried on, never begun.

use std::collections::BTreeMap;
use std::time::Duration;

use mflow_protocol::{LeaseId, Timestamp, limits};

#[derive(Default)]
pub struct Trust {
    /// `None` for as long as echoes go on vouching for it; otherwise when it ends.
    leases: BTreeMap<LeaseId, Option<Timestamp>>,
    vouched_until: Timestamp,
    settled_at: Timestamp,
}

impl Trust {
    pub fn until(&self, id: LeaseId) -> Option<Timestamp> {
        self.leases.get(&id).map(|until| until.unwrap_or(self.vouched_until))
    }

    pub fn is_settling(&self, now: Timestamp) -> bool {
        now < self.settled_at
    }

    pub fn relay_was_steady_for(&mut self, now: Timestamp, steady_for: Duration) {
        self.settled_at = now + limits::ROOM_TRUST.saturating_sub(steady_for);
    }

    /// What follows may be another log, or another stay in the room: echoes vouch for nothing until
    /// it has been found in the table again.
    pub fn freeze(&mut self) {
        let until = std::mem::take(&mut self.vouched_until);
        self.leases.values_mut().for_each(|lease| _ = lease.get_or_insert(until));
    }

    pub fn echoed(&mut self, now: Timestamp, sent: Timestamp) {
        if now >= self.vouched_until {
            self.freeze();
        }
        self.vouched_until = self.vouched_until.max(sent + limits::ROOM_TRUST);
    }

    /// For a lease that the table shows as this member's. Says whether echoes now vouch for it.
    pub fn confirm(&mut self, now: Timestamp, id: LeaseId) -> bool {
        let is_carried_on = self.until(id).is_some_and(|until| now < until);
        let may = now < self.vouched_until && (is_carried_on || !self.is_settling(now));
        if may {
            self.leases.insert(id, None);
        }
        may
    }

    pub fn is_confirmed(&self, id: LeaseId) -> bool {
        self.leases.get(&id) == Some(&None)
    }

    pub fn forget(&mut self, id: LeaseId) {
        self.leases.remove(&id);
    }

    pub fn take_lapsed(&mut self, now: Timestamp) -> Vec<LeaseId> {
        let has_lapsed = |until: &Option<Timestamp>| until.unwrap_or(self.vouched_until) <= now;
        self.leases.extract_if(.., |_, until| has_lapsed(until)).map(|(id, _)| id).collect()
    }
}
