//! Gives the table's leases a purpose, a deadline and events.

use std::time::Duration;

use mflow_protocol::{
    AgentId, Ask, Call, Code, Error, EventData, EventKind, LeaseId, LeaseInfo, LeaseKind, Reply,
    Result, Timestamp, Token, limits,
};
use serde::{Deserialize, Serialize};

use super::calls::CallKey;
use super::rewrite::Rewriting;
use super::{Client, Engine, Parked, is_fatal, wording};
use crate::store::File;
use crate::table::{Decision, Table};

#[derive(Clone, Debug, Serialize, Deserialize)]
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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Named,
    Call(CallKey),
    Reservation,
    Repair(File),
    Rewrite,
}

/// What to do for a waiting client once its lease is granted.
pub enum Job {
    Begin(Box<Call>),
    Rewrite(Box<Rewriting>),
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
        }
    }

    /// Whether it will end only when its time is up or its holder says so.
    pub fn is_standing(&self) -> bool {
        self.token.is_some() && matches!(self.ask.kind, LeaseKind::Lock | LeaseKind::Claim)
    }

    pub fn event(&self) -> EventData {
        EventData {
            agent: Some(self.ask.holder.clone()),
            paths: self.ask.labels(),
            lease: Some(self.ask.id),
            kind: Some(self.ask.kind),
            token: self.token,
            ..EventData::default()
        }
    }
}

impl Engine {
    pub(super) fn resume_leases(&mut self) -> Result<()> {
        let held = self.leases.values().filter_map(|lease| Some((lease.ask.clone(), lease.token?)));
        self.table = Table::resume(self.tokens.get(&()).copied().unwrap_or_default(), held);
        self.timers = self.leases.iter().map(|(id, lease)| (lease.deadline, *id)).collect();
        let reservations =
            self.leases.values().filter(|lease| lease.ask.kind == LeaseKind::Reservation);
        self.reservations = reservations.map(|lease| lease.ask.id).collect();
        let is_interrupted = |lease: &&Lease| {
            lease.token.is_none() || matches!(lease.purpose, Purpose::Repair(_) | Purpose::Rewrite)
        };
        for lease in self.leases.values().filter(is_interrupted).cloned().collect::<Vec<_>>() {
            let kind = if lease.token.is_some() {
                EventKind::LockReleased
            } else {
                EventKind::LockCancelled
            };
            self.end_lease(lease.ask.id, kind, Some("the coordinator restarted"))?;
        }
        Ok(())
    }

    /// Puts `lease` to the table. Its outcome is acted on when the engine next settles.
    pub(super) fn request_lease(&mut self, lease: Lease) -> Result<()> {
        limits::LEASES.check(self.leases.len() + 1)?;
        self.timers.insert((lease.deadline, lease.ask.id));
        if lease.ask.kind == LeaseKind::Reservation {
            self.reservations.insert(lease.ask.id);
        }
        let ask = lease.ask.clone();
        self.leases.insert(ask.id, lease);
        if !self.ask_room(ask.id) {
            self.table.ask(ask);
        }
        Ok(())
    }

    /// The error for `ask` if it is blocked and may not wait, or if a lock or claim in its way will
    /// outlast `deadline`. Whoever can wait longer than a hook may see that freed early, and waits.
    pub(super) fn hopeless(
        &mut self,
        ask: &Ask,
        deadline: Option<Timestamp>,
    ) -> Result<Option<Error>> {
        if deadline.is_some_and(|end| end > self.now + limits::HOOK_DEADLINE) {
            return Ok(None);
        }
        let blockers = self.blockers(ask);
        let outlasts =
            |lease: &Lease| deadline.is_none_or(|end| lease.is_standing() && lease.deadline > end);
        let blockers: Vec<_> = blockers.into_iter().filter(outlasts).collect();
        if blockers.is_empty() {
            return Ok(None);
        }
        let error = wording::held(Code::Held, ask, &blockers, self.now);
        let data = EventData {
            agent: Some(ask.holder.clone()),
            paths: ask.labels(),
            others: holders(&blockers),
            kind: Some(ask.kind),
            ..EventData::default()
        };
        self.emit(EventKind::LockRefused, data)?;
        Ok(Some(error))
    }

    /// In whichever table `ask` is waiting.
    pub(super) fn blockers(&self, ask: &Ask) -> Vec<Lease> {
        let is_in_room =
            self.room.as_ref().is_some_and(|member| member.replica.leases.contains_key(&ask.id));
        if self.awaiting_room.contains_key(&ask.id)
            || (is_in_room && !self.leases.contains_key(&ask.id))
        {
            return self.room_blockers(ask);
        }
        self.table
            .blockers(ask)
            .into_iter()
            .filter_map(|entry| self.leases.get(&entry.ask.id))
            .cloned()
            .collect()
    }

    pub(super) fn act_on(&mut self, decision: Decision) -> Result<()> {
        match decision {
            Decision::Granted(id, token) => self.granted(id, token),
            Decision::Waiting(id) => {
                let Some(lease) = self.leases.get(&id) else { return Ok(()) };
                let data =
                    EventData { others: holders(&self.blockers(&lease.ask)), ..lease.event() };
                self.emit(EventKind::LockWaiting, data)
            }
            Decision::Deadlock(id, cycle) => {
                self.fail_wait(id, EventKind::LockDeadlock, &wording::deadlock(&cycle))
            }
        }
    }

    fn granted(&mut self, id: LeaseId, token: Token) -> Result<()> {
        self.tokens.insert((), token);
        let (now, unconfirmed) = (self.now, self.is_unconfirmed(id));
        let Some(lease) = self.leases.get_mut(&id) else { return Ok(()) };
        let waited = now.since(std::mem::replace(&mut lease.since, now));
        lease.token = Some(token);
        let waited_ms = u64::try_from(waited.as_millis()).ok().filter(|waited| *waited > 0);
        let data =
            EventData { waited_ms, unconfirmed, reason: lease.reason.clone(), ..lease.event() };
        let (purpose, expiry) = (lease.purpose.clone(), now + lease.duration);
        self.set_deadline(id, expiry);
        // The room's record of when it ends dates from before the wait.
        if waited >= limits::ROOM_EDIT_PATIENCE {
            self.tell_room(id, true);
        }
        self.sync_for_grant(id)?;
        self.emit(EventKind::LockGranted, data)?;

        let answer = match (purpose, self.jobs.remove(&id)) {
            (Purpose::Named, _) => self.lock_granted(id),
            (Purpose::Call(key), Some(Job::Begin(call))) => self.admit(key, *call, Some(id)),
            (_, Some(Job::Rewrite(rewriting))) => self.rewrite_granted(id, *rewriting),
            (Purpose::Repair(file), _) => return self.repair_granted(id, &file),
            _ => return Ok(()),
        };
        self.answer_waiters(id, answer)
    }

    fn answer_waiters(&mut self, id: LeaseId, answer: Result<Reply>) -> Result<()> {
        if let Err(error) = &answer
            && is_fatal(error)
        {
            return Err(error.clone());
        }
        for (client, _) in
            self.take_parked(|parked| matches!(parked, Parked::Lease(other) if *other == id))
        {
            self.answer(client, answer.clone().map(Some))?;
        }
        Ok(())
    }

    pub(super) fn set_deadline(&mut self, id: LeaseId, deadline: Timestamp) {
        if let Some(lease) = self.leases.get_mut(&id) {
            self.timers.remove(&(std::mem::replace(&mut lease.deadline, deadline), id));
            self.timers.insert((deadline, id));
        }
    }

    /// Ends a wait without a grant, and tells whoever was waiting.
    pub(super) fn fail_wait(&mut self, id: LeaseId, kind: EventKind, error: &Error) -> Result<()> {
        let Some(lease) = self.leases.get(&id) else { return Ok(()) };
        let data = EventData {
            others: holders(&self.blockers(&lease.ask)),
            waited_ms: u64::try_from(self.now.since(lease.since).as_millis()).ok(),
            reason: (kind != EventKind::LockTimeout).then(|| error.message.clone()),
            ..lease.event()
        };
        let purpose = lease.purpose.clone();
        let job = self.jobs.remove(&id);
        self.remove_lease(id, kind, data)?;
        let answer = match (purpose, job) {
            (Purpose::Call(key), Some(Job::Begin(call))) if kind != EventKind::LockCancelled => {
                self.refuse_for_lease(key, &call, error)
            }
            (Purpose::Repair(file), _) => return self.give_up_repair(&file, error),
            _ => Err(error.clone()),
        };
        self.answer_waiters(id, answer)
    }

    /// Cancels a wait once no client is left waiting.
    pub(super) fn abandon_wait(&mut self, id: LeaseId) -> Result<()> {
        if self.parked.values().any(|parked| matches!(parked, Parked::Lease(other) if *other == id))
        {
            return Ok(());
        }
        self.fail_wait(
            id,
            EventKind::LockCancelled,
            &Error::new(Code::Cancelled, "its caller left"),
        )
    }

    /// Ends a lease. `why` is for ends that its holder didn't ask for.
    pub(super) fn end_lease(
        &mut self,
        id: LeaseId,
        kind: EventKind,
        why: Option<&str>,
    ) -> Result<()> {
        const REMEMBERED: usize = 1024;
        let Some(lease) = self.leases.get(&id) else { return Ok(()) };
        let data = EventData { reason: why.map(str::to_owned), ..lease.event() };
        if let (Some(why), Purpose::Named) = (why, &lease.purpose) {
            self.ended.truncate(REMEMBERED - 1);
            self.ended.push_front(Ended { ask: lease.ask.clone(), why: why.to_owned() });
        }
        self.remove_lease(id, kind, data)
    }

    /// Ends a lease against its holder's will, and tells the holder.
    pub(super) fn lose(&mut self, id: LeaseId, why: &str) -> Result<()> {
        if let Some(Lease { ask, .. }) = self.leases.get(&id).cloned() {
            self.tell(&ask.holder, wording::gone(&ask, why));
        }
        self.end_lease(id, EventKind::LockLost, Some(why))
    }

    fn remove_lease(&mut self, id: LeaseId, kind: EventKind, data: EventData) -> Result<()> {
        let Some(lease) = self.leases.remove(&id) else { return Ok(()) };
        self.timers.remove(&(lease.deadline, id));
        self.tied.remove(&id);
        self.reservations.remove(&id);
        self.table.remove(id);
        self.awaiting_room.remove(&id);
        self.sync_for_release(&lease)?;
        self.publish()?;
        self.room.iter_mut().for_each(|member| member.release(self.now, id));
        for (client, _) in
            self.take_parked(|parked| matches!(parked, Parked::Watch(other) if *other == id))
        {
            self.reply(client, Reply::Failed(self.not_held(id)));
        }
        self.emit(kind, data)
    }

    /// For when the coordinator itself was held up. A call may only now hear that it can go ahead,
    /// so its lease starts anew; otherwise it would write beside the next in line.
    pub fn make_up_for_stall(&mut self, now: Timestamp) {
        let calls = self.calls.values().filter_map(|open| open.lease);
        for id in calls.collect::<Vec<_>>() {
            self.set_deadline(id, now + limits::EDIT_LEASE);
        }
    }

    pub(super) fn expire_leases(&mut self) -> Result<()> {
        while let Some(&(deadline, id)) = self.timers.first()
            && deadline <= self.now
        {
            let lease = &self.leases[&id];
            if lease.token.is_none() {
                let error =
                    wording::held(Code::Timeout, &lease.ask, &self.blockers(&lease.ask), self.now);
                self.fail_wait(id, EventKind::LockTimeout, &error)?;
            } else if self.is_held_for_running_git(id) {
                self.set_deadline(id, self.now + Duration::from_secs(1));
            } else {
                self.end_lease(id, EventKind::LockExpired, Some("it expired"))?;
            }
            // A waiter that this frees must be granted before its own time-out is looked at.
            self.settle()?;
        }
        Ok(())
    }

    pub(super) fn release_tied(&mut self, client: Client) -> Result<()> {
        let tied: Vec<_> =
            self.tied.iter().filter(|(_, owner)| **owner == client).map(|(id, _)| *id).collect();
        tied.into_iter().try_for_each(|id| {
            self.end_lease(id, EventKind::LockReleased, Some("its process ended"))
        })
    }

    pub(super) fn lease_info(&self, lease: &Lease) -> LeaseInfo {
        let Ask { id, holder, kind, shared, priority, .. } = &lease.ask;
        // A command must stop by itself if this coordinator goes silent while the room moves on.
        let member = self.room.as_ref().filter(|member| {
            *kind == LeaseKind::Command && lease.token.is_some() && member.is_wanted(*id)
        });
        let trusted_until = member.map(|member| member.trusted_until(*id).unwrap_or(self.now));
        let expires_at = lease.deadline.min(trusted_until.unwrap_or(lease.deadline));
        LeaseInfo {
            id: *id,
            holder: holder.clone(),
            kind: *kind,
            shared: *shared,
            priority: *priority,
            paths: lease.ask.labels(),
            reason: lease.reason.clone(),
            token: lease.token,
            since: lease.since,
            expires_at,
            left_ms: expires_at.0.saturating_sub(self.now.0),
            room_token: self
                .room
                .as_ref()
                .and_then(|member| member.replica.table.get(*id)?.token()),
            unconfirmed: lease.token.is_some() && self.is_unconfirmed(*id),
            waiting_for: if lease.token.is_none() {
                holders(&self.blockers(&lease.ask))
            } else {
                Vec::new()
            },
        }
    }
}

fn holders(leases: &[Lease]) -> Vec<AgentId> {
    let mut holders: Vec<_> = leases.iter().map(|lease| lease.ask.holder.clone()).collect();
    holders.sort();
    holders.dedup();
    holders
}
