//! Passes requests through the room's table before the worktree's own.

use mflow_protocol::{
    AgentId, Ask, Code, Error, Happening, LeaseId, LeaseInfo, LeaseKind, LinkEvent, LinkFacts,
    LockEvent, PeerEvent, PeerFacts, PeerInfo, Region, RepoPath, Result, RoomState, RoomStatus,
    Timestamp, limits, text,
};

use super::Engine;
use crate::leases::{Lease, Purpose};
use crate::room::{Health, Member, RoomEvent, Want};
use crate::trees::is_resource;
use crate::wording;

/// Every worktree of every member is the same space in the room.
const SPACE: u32 = 1;

fn needs_the_rooms_word(kind: LeaseKind) -> bool {
    matches!(kind, LeaseKind::Lock | LeaseKind::Claim | LeaseKind::Command)
}

fn in_room(regions: &[Region]) -> Vec<Region> {
    regions.iter().map(|region| Region { space: SPACE, ..region.clone() }).collect()
}

impl Engine {
    /// Takes up the leases that this checkout holds already.
    pub fn join_room(&mut self, member: Member) -> Result<()> {
        self.room = Some(member);
        for id in self.leases.iter().map(|lease| lease.ask.id).collect::<Vec<_>>() {
            self.tell_room(id, true);
        }
        self.publish_all()
    }

    /// Hands the member something from its link, and acts on what comes of it.
    pub fn with_member(&mut self, now: Timestamp, input: impl FnOnce(&mut Member)) -> Result<()> {
        self.now = now;
        if let Some(member) = &mut self.room {
            input(member);
        }
        self.settle()
    }

    pub fn member(&mut self) -> Option<&mut Member> {
        self.room.as_mut()
    }

    /// Whether the file's name and content may leave this machine.
    pub(super) fn is_shared(&mut self, tree: u32, path: &RepoPath) -> bool {
        let is_env =
            path.as_str().split('/').any(|name| name.to_ascii_lowercase().starts_with(".env"));
        path.is_root() || (!is_env && self.host.may_share(self.trees.root(tree), path))
    }

    /// Asks for, renews or narrows a lease in the room. Says whether it belongs there.
    pub(super) fn tell_room(&mut self, id: LeaseId, is_in_use: bool) -> bool {
        let lease = self.leases.get(id).filter(|lease| {
            self.room.is_some() && !lease.is_local && !matches!(lease.purpose, Purpose::Repair(_))
        });
        let Some(Lease { mut ask, waits, reason, duration, deadline, token, .. }) = lease.cloned()
        else {
            return false;
        };
        // What a person names is shared on purpose; what an agent happens to edit may be private.
        ask.regions.retain(|region| {
            !is_resource(region)
                && (needs_the_rooms_word(ask.kind)
                    || region
                        .label
                        .trim_end_matches('/')
                        .parse()
                        .is_ok_and(|path| self.is_shared(region.space, &path)))
        });
        let Some(member) = &mut self.room else { return false };
        if ask.regions.is_empty() {
            member.release(self.now, id);
            return false;
        }
        let ask = Ask { regions: in_room(&ask.regions), reads: Vec::new(), ..ask };
        member.want(
            self.now,
            Want {
                ask,
                waits,
                reason,
                expires_at: if token.is_some() { deadline } else { self.now + duration },
            },
            is_in_use,
        );
        true
    }

    /// Says whether the request must now wait for the room.
    pub(super) fn ask_room(&mut self, id: LeaseId) -> bool {
        let Some(member) = &self.room else { return false };
        let is_out_of_reach = matches!(member.health(self.now), Health::Down(_))
            || member.is_overdue(self.now, limits::ROOM_EDIT_PATIENCE);
        let kind = self.leases[id].ask.kind;
        let goes_ahead = kind == LeaseKind::Reservation
            || (kind == LeaseKind::Edit && (member.is_alone() || is_out_of_reach));
        let must_wait = self.tell_room(id, goes_ahead) && !goes_ahead;
        if must_wait {
            self.leases.await_room(id, self.now + limits::ROOM_EDIT_PATIENCE);
        }
        must_wait
    }

    fn go_on_to_the_worktree(&mut self, id: LeaseId) {
        if let Some(member) =
            self.room.as_mut().filter(|_| self.leases.awaiting_room().contains_key(&id))
        {
            member.mark_in_use(id);
            self.leases.put_in_line(id);
        }
    }

    /// Edits don't wait long for a room that is out of reach, and locks fail.
    pub(super) fn check_on_room(&mut self) -> Result<()> {
        let Some(member) = &mut self.room else { return Ok(()) };
        member.handle_timeout(self.now);
        for id in self
            .leases
            .awaiting_room()
            .iter()
            .filter(|(_, due)| **due <= self.now)
            .map(|(id, _)| *id)
            .collect::<Vec<_>>()
        {
            let (Some(member), Some(lease)) = (&self.room, self.leases.get(id)) else { continue };
            let is_queued = member.replica.leases.contains_key(&id)
                && !member.is_overdue(self.now, limits::ROOM_EDIT_PATIENCE);
            match (needs_the_rooms_word(lease.ask.kind), member.health(self.now)) {
                (true, Health::Down(error)) => {
                    self.fail_wait(id, LockEvent::Cancelled, &wording::room_is_down(&error))?
                }
                (false, health)
                    if !is_queued || !matches!(health, Health::Ready | Health::Settling) =>
                {
                    self.go_on_to_the_worktree(id)
                }
                _ => self.leases.await_room(id, self.now + limits::ROOM_EDIT_PATIENCE / 4),
            }
        }
        Ok(())
    }

    pub(super) fn room_deadline(&self) -> Option<Timestamp> {
        self.room.as_ref().map(|member| {
            self.leases
                .awaiting_room()
                .values()
                .copied()
                .fold(member.next_deadline(), Timestamp::min)
        })
    }

    pub(super) fn act_on_room(&mut self, event: RoomEvent) -> Result<()> {
        let link = |kind, reason| Happening::Link(kind, LinkFacts { reason });
        let peer = |kind, peer| Happening::Peer(kind, PeerFacts { peer });
        match event {
            RoomEvent::Connected => {
                self.sync_anew();
                self.emit(link(LinkEvent::Connected, None))
            }
            RoomEvent::Delivered(sender, delivery) => self.delivered(sender, *delivery),
            RoomEvent::Disconnected(error) => {
                self.emit(link(LinkEvent::Disconnected, Some(error.message)))
            }
            RoomEvent::Joined(name) => self.emit(peer(PeerEvent::Joined, name)),
            RoomEvent::Left(name) => self.emit(peer(PeerEvent::Left, name)),
            RoomEvent::Granted { id, is_trusted } => {
                if is_trusted
                    || self
                        .leases
                        .get(id)
                        .is_some_and(|lease| !needs_the_rooms_word(lease.ask.kind))
                {
                    self.go_on_to_the_worktree(id);
                }
                Ok(())
            }
            RoomEvent::Waiting(id) | RoomEvent::Busy(id) => {
                self.blocked_in_room(id, event == RoomEvent::Busy(id))
            }
            RoomEvent::Deadlock(id, cycle) if self.leases.awaiting_room().contains_key(&id) => {
                self.fail_wait(id, LockEvent::Deadlock, &wording::deadlock(&cycle))
            }
            RoomEvent::Deadlock(id, _) => {
                self.lose_to_room(id, "another member took it while the room was out of reach")
            }
            // A claim is taken up again when the room is back. A running command can't be.
            RoomEvent::Distrusted(id)
                if self
                    .leases
                    .get(id)
                    .is_some_and(|lease| lease.ask.kind == LeaseKind::Command) =>
            {
                self.lose_to_room(id, "the room went out of reach")
            }
            RoomEvent::Distrusted(_) => Ok(()),
            RoomEvent::Revoked(id, by) => {
                self.lose_to_room(id, &format!("{by} unlocked it by force"))
            }
        }
    }

    fn blocked_in_room(&mut self, id: LeaseId, may_not_wait: bool) -> Result<()> {
        let Some(lease) = self.leases.get(id) else { return Ok(()) };
        let blockers = self.room_blockers(&lease.ask);
        if !self.leases.awaiting_room().contains_key(&id) {
            let rival = blockers
                .iter()
                .find(|other| other.ask.kind != LeaseKind::Edit)
                .map(|other| other.ask.holder.clone());
            return rival.map_or(Ok(()), |rival| {
                self.lose_to_room(id, &format!("{rival} took it while the room was out of reach"))
            });
        }
        let is_outlasted = lease.ask.kind == LeaseKind::Edit
            && blockers.iter().any(|other| other.is_standing() && other.deadline > lease.deadline);
        match (may_not_wait, &blockers[..]) {
            (true, []) => self.fail_wait(id, LockEvent::Refused, &limits::ROOM_LEASES.exceeded()),
            _ if may_not_wait || is_outlasted => self.fail_wait(
                id,
                LockEvent::Refused,
                &wording::held(Code::Held, &lease.ask, &blockers, self.now),
            ),
            _ => self.act_on(crate::table::Decision::Waiting(id)),
        }
    }

    fn lose_to_room(&mut self, id: LeaseId, why: &str) -> Result<()> {
        match self.leases.get(id).filter(|lease| needs_the_rooms_word(lease.ask.kind)) {
            Some(lease) if lease.token.is_none() => {
                self.fail_wait(id, LockEvent::Cancelled, &Error::new(Code::Cancelled, why))
            }
            Some(_) => self.lose(id, why),
            None => Ok(()),
        }
    }

    /// One of the room's leases, in the form of our own.
    pub(super) fn room_lease(&self, id: LeaseId) -> Option<Lease> {
        let replica = &self.room.as_ref()?.replica;
        let (entry, known) = (replica.table.get(id)?, replica.leases.get(&id)?);
        let lease = Lease::new(
            entry.ask.clone(),
            Purpose::Named,
            limits::EDIT_LEASE,
            self.now,
            known.expires_at,
        );
        Some(self.leases.get(id).cloned().unwrap_or(Lease {
            token: entry.token(),
            reason: known.reason.clone(),
            ..lease
        }))
    }

    pub(super) fn room_blockers(&self, ask: &Ask) -> Vec<Lease> {
        let Some(member) = &self.room else { return Vec::new() };
        let files: Vec<_> =
            ask.regions.iter().filter(|region| !is_resource(region)).cloned().collect();
        let ask = Ask {
            holder: member.identity.holder(&ask.holder),
            regions: in_room(&files),
            reads: Vec::new(),
            ..ask.clone()
        };
        member
            .replica
            .table
            .blockers(&ask)
            .into_iter()
            .filter_map(|entry| self.room_lease(entry.ask.id))
            .collect()
    }

    /// Other members' leases after `after`, in the order of their ids.
    pub(super) fn others_leases(
        &self,
        after: std::ops::Bound<LeaseId>,
    ) -> impl Iterator<Item = LeaseInfo> {
        let ids = self.room.iter().flat_map(move |member| {
            let all = member.replica.leases.range((after, std::ops::Bound::Unbounded));
            all.filter(|(_, lease)| lease.member != member.identity.member).map(|(id, _)| *id)
        });
        ids.filter_map(|id| self.room_lease(id)).map(|lease| self.lease_info(&lease))
    }

    /// Other members' leases that overlap `regions`. With `revoke`, their members are asked to end them.
    pub(super) fn others_leases_in(&mut self, regions: &[Region], revoke: bool) -> Vec<Lease> {
        let Some(member) = &self.room else { return Vec::new() };
        let held =
            member.replica.table.held_in(&in_room(regions)).into_iter().map(|entry| entry.ask.id);
        let leases: Vec<_> =
            held.filter(|id| !self.leases.has(*id)).filter_map(|id| self.room_lease(id)).collect();
        if let Some(member) = self.room.as_mut().filter(|_| revoke) {
            leases.iter().for_each(|lease| member.revoke(self.now, lease.ask.id));
        }
        leases
    }

    /// Whether the room has it on record but doesn't vouch for it now. Alone, there is nobody to ask.
    pub(super) fn is_unconfirmed(&self, id: LeaseId) -> bool {
        self.room.as_ref().is_some_and(|member| {
            member.is_wanted(id)
                && !member.is_alone()
                && member.trusted_until(id).is_none_or(|until| until <= self.now)
        })
    }

    pub(super) fn room_status(&mut self) -> Option<RoomStatus> {
        let sync = self.sync_status();
        let member = self.room.as_ref()?;
        let (state, problem) = match member.health(self.now) {
            Health::Down(error) => (RoomState::Offline, Some(error)),
            Health::Connecting => (RoomState::Connecting, None),
            Health::Settling => (RoomState::Settling, None),
            Health::Ready => (RoomState::Connected, None),
        };
        let describe = |peer: &crate::room::Peer| {
            let holders = peer
                .leases
                .iter()
                .filter_map(|id| member.replica.table.get(*id))
                .map(|entry| &entry.ask.holder);
            let agents: std::collections::BTreeSet<AgentId> = holders
                .filter_map(|holder| holder.as_str().split_once(' ')?.1.parse().ok())
                .collect();
            let name = |text: &str| {
                text::one_line(&text[..text.floor_char_boundary(limits::NAME_BYTES.most)])
                    .into_owned()
            };
            PeerInfo {
                name: peer.identity.name(),
                person: name(&peer.identity.person),
                machine: name(&peer.identity.machine),
                is_self: peer.identity.member == member.identity.member,
                leases: peer.leases.len(),
                agents: agents.into_iter().collect(),
            }
        };
        let peers =
            member.replica.peers.values().filter(|_| problem.is_none()).map(describe).collect();
        Some(RoomStatus { state, problem, peers, position: member.replica.cursor.position, sync })
    }
}
