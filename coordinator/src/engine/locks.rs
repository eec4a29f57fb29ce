//! Locks and claims, which are asked for by name.

use std::ops::Bound;
use std::time::Duration;

use mflow_protocol::{
    Ask, Caller, Code, Error, Happening, LeaseId, LeaseInfo, LeaseKind, LockEvent, LockFacts,
    LockRequest, Place, Region, Reply, Result, Scope, Token, limits,
};

use super::{Client, Engine, Parked};
use crate::leases::{Lease, Purpose};
use crate::trees::resource;
use crate::wording;

impl Engine {
    pub(super) fn lock(&mut self, client: Client, request: LockRequest) -> Result<()> {
        let LockRequest {
            id,
            caller,
            kind,
            places,
            duration,
            wait,
            priority,
            shared,
            reason,
            mut inside,
            git,
            queue,
            local,
        } = request;
        limits::check_lock_time(duration)?;
        limits::PRIORITY.check(priority.into())?;
        limits::REASON_BYTES.check(reason.as_ref().map_or(0, String::len))?;
        let deadline = wait.map(|wait| self.now + wait);
        let is_tied = kind == LeaseKind::Command || git.is_some();
        if !self.leases.has(id) {
            let holder = self.identify(client, &caller)?;
            inside.extend(self.enclosing_leases(&holder));
            let mut ask = Ask {
                shared,
                priority,
                inside,
                ..Ask::new(id, holder, kind, self.regions(&places)?)
            };
            let hides_changes_in =
                Vec::from_iter(git.and_then(|git| self.add_git_regions(&mut ask, &git)));
            ask.regions.extend(
                queue.map(|name| {
                    resource(&format!("queue/{}", blake3::hash(name.as_bytes())), name)
                }),
            );
            let same = self
                .leases
                .same_locks(&ask)
                .find(|lease| lease.ask.shared == shared && lease.is_local == local)
                .map(|lease| lease.ask.id);
            if let Some(id) = same {
                if let Some(reason) = reason {
                    self.leases.set_reason(id, reason);
                }
                let extended = self.extend(id, duration);
                return self.clients.answer(client, Ok(extended));
            }
            if deadline.is_none()
                && let Some(error) = self.refuse_if_outlasted(&ask, None)?
            {
                return Err(error);
            }
            // Even a request that doesn't wait for a holder waits for the room's answer.
            let is_local = local || self.room.is_none();
            let answer_by = if is_local { self.now } else { self.now + limits::PATIENCE / 2 };
            let lease =
                Lease::new(ask, Purpose::Named, duration, self.now, deadline.unwrap_or(answer_by));
            self.request_lease(Lease {
                reason,
                is_local: local,
                waits: deadline.is_some(),
                hides_changes_in,
                ..lease
            })?;
        }
        if is_tied {
            self.leases.tie(id, client.id);
        }
        match &self.leases[id] {
            lease if lease.token.is_some() => {
                self.clients.reply(client, Reply::Lease(self.lease_info(lease)))
            }
            _ => self.clients.park(client, Parked::Lease(id)),
        }
        Ok(())
    }

    fn regions(&mut self, places: &[Place]) -> Result<Vec<Region>> {
        limits::PATHS_PER_REQUEST.check(places.len())?;
        places.iter().map(|place| self.region(place)).collect()
    }

    pub(super) fn lock_granted(&mut self, id: LeaseId) -> Result<Reply> {
        // Going from shared to exclusive, or back, replaces the earlier lock.
        let replaced: Vec<_> =
            self.leases.same_locks(&self.leases[id].ask).map(|lease| lease.ask.id).collect();
        for other in replaced {
            self.end_lease(other, LockEvent::Released, None)?;
        }
        Ok(Reply::Lease(self.lease_info(&self.leases[id])))
    }

    fn extend(&mut self, id: LeaseId, duration: Duration) -> Reply {
        self.leases.set_deadline(id, self.now + duration);
        if self.leases[id].is_standing() {
            self.tell_room(id, true);
        }
        Reply::Lease(self.lease_info(&self.leases[id]))
    }

    fn held(&self, id: LeaseId, token: Token) -> Result<&Lease> {
        let lease = self.leases.get(id).filter(|lease| matches!(lease.purpose, Purpose::Named));
        lease.filter(|lease| lease.token == Some(token)).ok_or_else(|| self.not_held(id))
    }

    pub(super) fn not_held(&self, id: LeaseId) -> Error {
        let ended = self.leases.ended(|ask| ask.id == id);
        let successors = ended.map_or_else(Vec::new, |ended| self.blockers(&ended.ask));
        wording::not_held(ended, &successors)
    }

    pub(super) fn renew(
        &mut self,
        client: Client,
        id: LeaseId,
        token: Token,
        duration: Duration,
    ) -> Result<Reply> {
        limits::check_lock_time(duration)?;
        // The connection that it was tied to may have gone with an earlier coordinator.
        if matches!(self.held(id, token)?.ask.kind, LeaseKind::Command | LeaseKind::Edit) {
            self.leases.tie(id, client.id);
        }
        Ok(self.extend(id, duration))
    }

    pub(super) fn release(&mut self, id: LeaseId, token: Token) -> Result<()> {
        self.held(id, token)?;
        self.end_lease(id, LockEvent::Released, None)
    }

    pub(super) fn watch_lease(&mut self, client: Client, id: LeaseId, token: Token) -> Result<()> {
        self.held(id, token)?;
        self.clients.park(client, Parked::Watch(id));
        Ok(())
    }

    pub(super) fn revoke(
        &mut self,
        client: Client,
        caller: &Caller,
        id: LeaseId,
        token: Token,
    ) -> Result<()> {
        let is_a_teammates = !self.leases.has(id) && self.room_lease(id).is_some();
        if let Some(member) = self.room.as_mut().filter(|_| is_a_teammates) {
            member.revoke(self.now, id);
            return Ok(());
        }
        self.held(id, token)?;
        let caller = self.identify(client, caller)?;
        self.lose(id, &format!("{} unlocked it by force", caller.as_str()))
    }

    pub(super) fn unlock(
        &mut self,
        client: Client,
        caller: &Caller,
        places: &[Place],
        force: bool,
    ) -> Result<Reply> {
        let callers = [Some(self.identify(client, caller)?), self.replaced_shell(client, caller)];
        let is_own = |ask: &Ask| callers.iter().flatten().any(|caller| *caller == ask.holder);
        let named = self.regions(places)?;
        let is_named = |region: &Region| {
            named.is_empty() || named.iter().any(|name| names(name, region, force))
        };

        let elsewhere = self.others_leases_in(&named, force);
        let near: Vec<&Lease> = match named[..] {
            [] => self
                .leases
                .iter()
                .filter(|lease| lease.token.is_some() && is_own(&lease.ask))
                .collect(),
            _ => self.leases.held_in(&named),
        };
        let (freed, others): (Vec<&Lease>, _) = near.into_iter().partition(|lease| {
            (force || (is_own(&lease.ask) && lease.is_standing()))
                && lease.ask.regions.iter().any(is_named)
        });
        if freed.is_empty() && (elsewhere.is_empty() || !force) {
            let others: Vec<_> = others.into_iter().chain(&elsewhere).cloned().collect();
            let ended = self.leases.ended(|ask| is_own(ask) && ask.regions.iter().any(is_named));
            if !named.is_empty() && (ended.is_some() || !others.is_empty()) {
                return Err(wording::not_held(ended, &others));
            }
        }

        let mut released: Vec<_> =
            elsewhere.iter().filter(|_| force).map(|lease| self.lease_info(lease)).collect();
        for Lease { ask, .. } in freed.into_iter().cloned().collect::<Vec<_>>() {
            let paths: Vec<_> = ask
                .regions
                .iter()
                .filter(|region| is_named(region))
                .map(|r| r.label.clone())
                .collect();
            released
                .push(LeaseInfo { paths: paths.clone(), ..self.lease_info(&self.leases[ask.id]) });
            if !is_own(&ask) || !self.leases[ask.id].is_standing() {
                let why = format!(
                    "{} unlocked it by force",
                    callers[0].as_ref().map_or("", |id| id.as_str())
                );
                self.lose(ask.id, &why)?;
            } else if paths.len() == ask.regions.len() {
                self.end_lease(ask.id, LockEvent::Released, None)?;
            } else {
                self.narrow(ask.id, |region| !is_named(region));
                let data = LockFacts { paths, ..self.leases[ask.id].facts() };
                self.emit(Happening::Lock(LockEvent::Released, data))?;
            }
        }
        self.leases.forget_ended(|ask| is_own(ask) && ask.regions.iter().any(is_named));
        Ok(Reply::Leases(released))
    }

    pub(super) fn narrow(&mut self, id: LeaseId, keep: impl Fn(&Region) -> bool) {
        self.leases.narrow(id, keep);
        self.tell_room(id, true);
    }

    pub(super) fn list_leases(&self, after: Option<LeaseId>) -> Vec<LeaseInfo> {
        let after = after.map_or(Bound::Unbounded, Bound::Excluded);
        let own = self.leases.after(after).map(|lease| self.lease_info(lease));
        let mut page: Vec<_> =
            own.take(limits::PAGE).chain(self.others_leases(after).take(limits::PAGE)).collect();
        page.sort_by_key(|lease| lease.id);
        page.truncate(limits::PAGE);
        page
    }

    /// Ends the waits, locks and claims of holders whose session is over.
    pub(super) fn free_leases_of(&mut self, is_over: impl Fn(&Ask) -> bool) -> Result<()> {
        const WHY: &str = "its holder's session ended";
        let theirs = self.leases.iter().filter(|lease| is_over(&lease.ask));
        // A repair is owed whatever became of its author, and a command still has its own process.
        let theirs = theirs.filter(|lease| {
            !matches!(lease.purpose, Purpose::Repair(_)) && !self.leases.is_tied(lease.ask.id)
        });
        let mut theirs: Vec<_> =
            theirs.map(|lease| (lease.token.is_some(), lease.ask.id)).collect();
        theirs.sort_unstable();
        theirs.into_iter().try_for_each(|(is_held, id)| match is_held {
            true => self.end_lease(id, LockEvent::Released, Some(WHY)),
            false => self.fail_wait(id, LockEvent::Cancelled, &Error::new(Code::Cancelled, WHY)),
        })
    }
}

/// Whether `name` picks out `region`: the same scope, or with `force` anything in its way.
fn names(name: &Region, region: &Region, force: bool) -> bool {
    match (&name.scope, &region.scope) {
        _ if force => name.overlaps(region),
        _ if name.space != region.space => false,
        // A folder may have come or gone since it was locked.
        (Scope::File(a) | Scope::Folder(a), Scope::File(b) | Scope::Folder(b)) => a == b,
        (a, b) => a == b,
    }
}
