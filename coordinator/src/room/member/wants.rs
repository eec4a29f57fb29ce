//! What a member's callers want, and how the room's record is brought into line with it.

use std::collections::BTreeMap;

use mflow_protocol::{LeaseId, LeaseKind, RepoPath, Timestamp};

use super::{BUSY_TICK, Member, Phase, RoomEvent};
use crate::room::entry::Body;
use crate::room::{Unmerged, Want};

pub(super) struct Wanted {
    want: Want,
    /// Its caller has it, with the room's word or without.
    is_in_use: bool,
    is_sent: bool,
}

impl Member {
    pub fn is_wanted(&self, id: LeaseId) -> bool {
        self.wants.contains_key(&id)
    }

    /// Until when nobody else in the room can be trusting a lease that conflicts with this one.
    pub fn trusted_until(&self, id: LeaseId) -> Option<Timestamp> {
        self.trust.until(id)
    }

    /// Asks for a lease, or renews or narrows one.
    pub fn want(&mut self, now: Timestamp, want: Want, is_in_use: bool) {
        let id = want.ask.id;
        self.wants.insert(id, Wanted { want, is_in_use, is_sent: false });
        self.tick_at = self.tick_at.min(now + BUSY_TICK);
        self.send_want(now, id);
    }

    /// Its caller has gone ahead, so it is to be taken up again first after any break.
    pub fn mark_in_use(&mut self, id: LeaseId) {
        self.wants.entry(id).and_modify(|wanted| wanted.is_in_use = true);
    }

    pub fn release(&mut self, now: Timestamp, id: LeaseId) {
        self.trust.forget(id);
        if self.wants.remove(&id).is_some() {
            self.send_if_ready(now, Body::Release(id));
        }
    }

    pub fn revoke(&mut self, now: Timestamp, id: LeaseId) {
        self.send_if_ready(now, Body::Revoke(id));
    }

    pub fn publish(&mut self, now: Timestamp, tree: u32, path: RepoPath, change: Option<Unmerged>) {
        let earlier = match change.clone() {
            Some(change) => self.published.insert((tree, path.clone()), change),
            None => self.published.remove(&(tree, path.clone())),
        };
        if earlier != change {
            self.send_if_ready(now, Body::Changed { tree, path, change: change.map(Box::new) });
        }
    }

    /// Writes the difference between what is wanted here and what the room has on record.
    pub(super) fn reconcile(&mut self, now: Timestamp) {
        let me = self.identity.member;
        self.phase = Phase::Ready;
        self.events.push_back(RoomEvent::Connected);
        self.peers_heard = self.replica.peers.keys().map(|member| (*member, now)).collect();
        let recorded =
            self.replica.peers.get(&me).map(|peer| peer.leases.clone()).unwrap_or_default();
        for id in recorded.into_iter().filter(|id| !self.is_wanted(*id)).collect::<Vec<_>>() {
            self.send(now, Body::Release(id));
        }
        self.wants.values_mut().for_each(|wanted| wanted.is_sent = false);
        self.take_up_wants(now);

        let own = self.replica.checkouts.range((me, 0)..=(me, u32::MAX));
        let recorded: BTreeMap<_, _> = own
            .flat_map(|((_, tree), checkout)| {
                checkout.changes.iter().map(|(path, change)| ((*tree, path.clone()), change))
            })
            .collect();
        let gone = recorded
            .keys()
            .filter(|key| !self.published.contains_key(key))
            .map(|key| (key.clone(), None));
        let new = self
            .published
            .iter()
            .filter(|(key, change)| recorded.get(key) != Some(change))
            .map(|(key, change)| (key.clone(), Some(Box::new(change.clone()))));
        for ((tree, path), change) in gone.chain(new).collect::<Vec<_>>() {
            self.send(now, Body::Changed { tree, path, change });
        }
    }

    /// Sends what may be sent by now, and trusts what may be trusted.
    pub(super) fn take_up_wants(&mut self, now: Timestamp) {
        let open = self
            .wants
            .iter()
            .filter(|(id, wanted)| !wanted.is_sent || !self.trust.is_confirmed(**id));
        for id in open.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.send_want(now, id);
            if !self.trust.is_confirmed(id) && self.confirm(now, id) {
                self.events.push_back(RoomEvent::Granted { id, is_trusted: true });
            }
        }
    }

    pub(super) fn confirm(&mut self, now: Timestamp, id: LeaseId) -> bool {
        self.phase == Phase::Ready
            && self.replica.is_held_by(self.identity.member, id)
            && self.trust.confirm(now, id)
    }

    fn send_want(&mut self, now: Timestamp, id: LeaseId) {
        let Some(wanted) =
            self.wants.get_mut(&id).filter(|wanted| !wanted.is_sent && self.phase == Phase::Ready)
        else {
            return;
        };
        // New locks stay back while members take up the ones that a restart may have lost.
        if wanted.is_in_use
            || wanted.want.ask.kind == LeaseKind::Edit
            || !self.trust.is_settling(now)
        {
            wanted.is_sent = true;
            let want = Want { waits: wanted.want.waits || wanted.is_in_use, ..wanted.want.clone() };
            self.send(now, Body::Want(want.into()));
        }
    }
}
