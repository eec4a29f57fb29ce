//! Turns what happens to leases into events and replies.

use std::time::Duration;

use mflow_protocol::{
    AgentId, Ask, Code, Error, Happening, LeaseId, LeaseInfo, LeaseKind, LockEvent, LockFacts,
    Reply, Result, Timestamp, Token, limits,
};

use super::clients::PendingWrite;
use super::{Engine, Parked};
use crate::leases::{Lease, Purpose};
use crate::table::Decision;
use crate::trees::{files_of, is_resource};
use crate::wording;

impl Engine {
    /// Those that an earlier coordinator's clients were waiting for, or that it held itself.
    pub(super) fn end_interrupted_leases(&mut self) -> Result<()> {
        let is_interrupted = |lease: &&Lease| match &lease.purpose {
            _ if lease.token.is_none() => true,
            Purpose::Call(key) => {
                self.calls.get(key).is_none_or(|open| open.lease != Some(lease.ask.id))
            }
            Purpose::Repair(_) | Purpose::Rewrite => true,
            Purpose::Named | Purpose::Reservation => false,
        };
        for lease in self.leases.iter().filter(is_interrupted).cloned().collect::<Vec<_>>() {
            let kind =
                if lease.token.is_some() { LockEvent::Released } else { LockEvent::Cancelled };
            self.end_lease(lease.ask.id, kind, Some("the coordinator restarted"))?;
        }
        Ok(())
    }

    /// Its outcome is acted on when the engine next settles.
    pub(super) fn request_lease(&mut self, lease: Lease) -> Result<()> {
        let id = lease.ask.id;
        self.leases.add(lease)?;
        if !self.ask_room(id) {
            self.leases.put_in_line(id);
        }
        Ok(())
    }

    /// The error for `ask` if it is blocked and may not wait, or if a lock or claim in its way will
    /// outlast `deadline`. Whoever can wait longer than a hook may see that freed early, and waits.
    pub(super) fn refuse_if_outlasted(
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
        let data =
            LockFacts { files: files_of(ask), others: holders(&blockers), ..LockFacts::of(ask) };
        self.emit(Happening::Lock(LockEvent::Refused, data))?;
        Ok(Some(error))
    }

    /// In whichever table `ask` is waiting.
    pub(super) fn blockers(&self, ask: &Ask) -> Vec<Lease> {
        let is_in_room =
            self.room.as_ref().is_some_and(|member| member.replica.leases.contains_key(&ask.id));
        if self.leases.awaiting_room().contains_key(&ask.id)
            || (is_in_room && !self.leases.has(ask.id))
        {
            return self.room_blockers(ask);
        }
        self.leases.blockers(ask).into_iter().cloned().collect()
    }

    pub(super) fn act_on(&mut self, decision: Decision) -> Result<()> {
        match decision {
            Decision::Granted(id, token) => self.granted(id, token),
            Decision::Waiting(id) => {
                let Some(lease) = self.leases.get(id) else { return Ok(()) };
                let data =
                    LockFacts { others: holders(&self.blockers(&lease.ask)), ..lease.facts() };
                self.emit(Happening::Lock(LockEvent::Waiting, data))
            }
            Decision::Deadlock(id, cycle) => {
                self.fail_wait(id, LockEvent::Deadlock, &wording::deadlock(&cycle))
            }
        }
    }

    fn granted(&mut self, id: LeaseId, token: Token) -> Result<()> {
        let Some(waited) = self.leases.grant(id, token, self.now) else { return Ok(()) };
        let lease = &self.leases[id];
        let waited_ms = u64::try_from(waited.as_millis()).ok().filter(|waited| *waited > 0);
        let (unconfirmed, reason) = (self.is_unconfirmed(id), lease.reason.clone());
        let (data, purpose) =
            (LockFacts { waited_ms, unconfirmed, reason, ..lease.facts() }, lease.purpose.clone());
        // The room's record of when it ends dates from before the wait.
        if waited >= limits::ROOM_EDIT_PATIENCE {
            self.tell_room(id, true);
        }
        self.sync_for_grant(id)?;
        self.emit(Happening::Lock(LockEvent::Granted, data))?;

        match (purpose, self.clients.grant_pending_write(id)) {
            (Purpose::Named, _) => {
                let answer = self.lock_granted(id);
                self.clients.answer_waiters(id, answer)
            }
            (Purpose::Repair(file), _) => self.repair_granted(id, file),
            (_, Some(PendingWrite::Call(key, call))) => self.admit(id, key, call),
            (_, Some(PendingWrite::Rewrite(rewriting))) => self.rewrite_granted(id, rewriting),
            (_, None) => Ok(()),
        }
    }

    /// Ends a wait without a grant, and tells whoever was waiting.
    pub(super) fn fail_wait(&mut self, id: LeaseId, kind: LockEvent, error: &Error) -> Result<()> {
        if let Some(lease) = self.leases.get(id) {
            let data = LockFacts {
                files: files_of(&lease.ask),
                others: holders(&self.blockers(&lease.ask)),
                waited_ms: u64::try_from(self.now.since(lease.since).as_millis()).ok(),
                reason: (kind != LockEvent::Timeout).then(|| error.message.clone()),
                ..lease.facts()
            };
            let purpose = lease.purpose.clone();
            self.remove_lease(id, None, kind, data)?;
            if let Purpose::Repair(file) = purpose {
                return self.give_up_repair(&file, error);
            }
        }
        let answer = match self.clients.pending_write(id).cloned() {
            Some(PendingWrite::Call(key, call)) if kind != LockEvent::Cancelled => {
                self.refuse_for_lease(key, &call, error)
            }
            _ => Err(error.clone()),
        };
        self.clients.answer_waiters(id, answer)
    }

    /// Cancels a wait once no client is left waiting.
    pub(super) fn abandon_wait(&mut self, id: LeaseId) -> Result<()> {
        if self.clients.has_any(|parked| matches!(parked, Parked::Lease(other) if *other == id)) {
            return Ok(());
        }
        self.fail_wait(id, LockEvent::Cancelled, &Error::new(Code::Cancelled, "its caller left"))
    }

    /// Ends a lease. `why` is for ends that its holder didn't ask for.
    pub(super) fn end_lease(
        &mut self,
        id: LeaseId,
        kind: LockEvent,
        why: Option<&str>,
    ) -> Result<()> {
        let Some(lease) = self.leases.get(id) else { return Ok(()) };
        let data = LockFacts { reason: why.map(str::to_owned), ..lease.facts() };
        self.remove_lease(id, why, kind, data)
    }

    /// Ends a lease against its holder's will, and tells the holder.
    pub(super) fn lose(&mut self, id: LeaseId, why: &str) -> Result<()> {
        if let Some(Lease { ask, .. }) = self.leases.get(id).cloned() {
            self.agents.tell(&ask.holder, wording::gone(&ask, why));
        }
        self.end_lease(id, LockEvent::Lost, Some(why))
    }

    fn remove_lease(
        &mut self,
        id: LeaseId,
        why: Option<&str>,
        kind: LockEvent,
        data: LockFacts,
    ) -> Result<()> {
        let Some(lease) = self.leases.remove(id, why) else { return Ok(()) };
        self.sync_for_release(&lease)?;
        self.publish()?;
        if let Some(member) = &mut self.room {
            member.release(self.now, id);
        }
        for (client, _) in
            self.clients.take(|parked| matches!(parked, Parked::Watch(other) if *other == id))
        {
            self.clients.reply(client, Reply::Failed(self.not_held(id)));
        }
        self.emit(Happening::Lock(kind, data))
    }

    /// For when the coordinator itself was held up. A call may only now hear that it can go ahead,
    /// so its lease starts anew; otherwise it would write beside the next in line.
    pub fn make_up_for_stall(&mut self, now: Timestamp) {
        let calls = self.calls.iter().filter_map(|(_, open)| open.lease);
        for id in calls.collect::<Vec<_>>() {
            self.leases.set_deadline(id, now + limits::EDIT_LEASE);
        }
    }

    pub(super) fn expire_leases(&mut self) -> Result<()> {
        while let Some((deadline, id)) = self.leases.next_deadline()
            && deadline <= self.now
        {
            let lease = &self.leases[id];
            if lease.token.is_none() {
                let error =
                    wording::held(Code::Timeout, &lease.ask, &self.blockers(&lease.ask), self.now);
                self.fail_wait(id, LockEvent::Timeout, &error)?;
            } else if self.is_in_use_here(id) || self.is_held_for_running_git(id) {
                self.leases.set_deadline(id, self.now + Duration::from_secs(1));
            } else {
                self.end_lease(id, LockEvent::Expired, Some("it expired"))?;
            }
            // A waiter that this frees must be granted before its own time-out is looked at.
            self.settle()?;
        }
        Ok(())
    }

    /// Whether it is the coordinator itself that has yet to finish with it.
    fn is_in_use_here(&self, id: LeaseId) -> bool {
        self.clients.pending_write(id).is_some()
            || matches!(self.leases[id].purpose, Purpose::Repair(_))
    }

    /// Whether a call's lease must go on because its git command still runs, as a slow hook makes it.
    fn is_held_for_running_git(&mut self, id: LeaseId) -> bool {
        let Purpose::Call(key) = &self.leases[id].purpose else { return false };
        // Past this, the git that is running is likelier a person's, waiting on an editor.
        const LONGEST: Duration = Duration::from_secs(600);
        let open = self.calls.get(key).filter(|open| self.now.since(open.began) < LONGEST);
        let trees = open.map(|open| open.git.trees.clone()).unwrap_or_default();
        let is_running =
            trees.into_iter().any(|tree| self.host.is_git_running(self.trees.root(tree)));
        if is_running {
            self.narrow(id, is_resource);
        }
        is_running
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
