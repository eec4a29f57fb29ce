//! The clients that are waiting for a reply, and the replies that wait for a commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use mflow_protocol::{AgentId, Call, EventId, LeaseId, Reply, Result, Timestamp};

use super::catch_up::Waiting;
use super::rewrite::Rewriting;
use crate::calls::CallKey;

use crate::store::is_fatal;

/// One connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Client {
    pub id: u64,
    /// Its process, if this side can see it.
    pub pid: Option<u32>,
    /// Whether the pids that it names mean the same here.
    pub shares_pids: bool,
}

/// Why a client has no reply yet.
pub enum Parked {
    /// For this lease, and then for its pending write.
    Lease(LeaseId),
    Watch(LeaseId),
    Events(EventId),
    Repairs {
        agent: AgentId,
        until: Timestamp,
    },
    CatchUp(Box<Waiting>),
    Room,
    /// See [`Ticket`].
    Work(u64),
}

/// Stands for one request while work is done for it. It is void once the client has moved on.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub client: Client,
    number: u64,
}

/// What a lease is wanted for. It is kept until its clients are answered.
#[derive(Clone)]
pub enum PendingWrite {
    Call(CallKey, Arc<Call>),
    Rewrite(Arc<Rewriting>),
}

#[derive(Default)]
pub struct Clients {
    parked: BTreeMap<Client, Parked>,
    /// With whether it got a lease. A read in nobody's way needs none.
    pending_writes: BTreeMap<LeaseId, (PendingWrite, bool)>,
    replies: Vec<(Client, Reply)>,
    tickets: u64,
}

impl Clients {
    pub fn reply(&mut self, client: Client, reply: Reply) {
        self.replies.push((client, reply));
    }

    /// Only a failure of the store is passed up.
    pub fn answer(&mut self, client: Client, answer: Result<Reply>) -> Result<()> {
        match answer {
            Err(error) if is_fatal(&error) => return Err(error),
            answer => self.reply(client, answer.unwrap_or_else(Reply::Failed)),
        }
        Ok(())
    }

    pub fn take_replies(&mut self) -> Vec<(Client, Reply)> {
        std::mem::take(&mut self.replies)
    }

    pub fn park(&mut self, client: Client, why: Parked) {
        self.parked.insert(client, why);
    }

    pub fn unpark(&mut self, client: Client) -> Option<Parked> {
        self.parked.remove(&client)
    }

    pub fn has_any(&self, is_it: impl Fn(&Parked) -> bool) -> bool {
        self.parked.values().any(is_it)
    }

    pub fn take(&mut self, is_it: impl Fn(&Parked) -> bool) -> Vec<(Client, Parked)> {
        self.parked.extract_if(.., |_, parked| is_it(parked)).collect()
    }

    pub fn ticket(&mut self, client: Client) -> Ticket {
        self.tickets += 1;
        self.park(client, Parked::Work(self.tickets));
        Ticket { client, number: self.tickets }
    }

    /// Unparks its client, if that is still waiting for this.
    pub fn redeem(&mut self, ticket: Ticket) -> bool {
        let is_waiting = matches!(self.parked.get(&ticket.client), Some(Parked::Work(it)) if *it == ticket.number);
        is_waiting && self.unpark(ticket.client).is_some()
    }

    pub fn answer_ticket(&mut self, ticket: Ticket, answer: Result<Reply>) -> Result<()> {
        match self.redeem(ticket) || answer.as_ref().is_err_and(is_fatal) {
            true => self.answer(ticket.client, answer),
            false => Ok(()),
        }
    }

    pub fn start_pending_write(
        &mut self,
        client: Client,
        id: LeaseId,
        pending_write: PendingWrite,
    ) {
        self.pending_writes.insert(id, (pending_write, false));
        self.park(client, Parked::Lease(id));
    }

    pub fn pending_write(&self, id: LeaseId) -> Option<&PendingWrite> {
        self.pending_writes.get(&id).map(|(pending_write, _)| pending_write)
    }

    pub fn grant_pending_write(&mut self, id: LeaseId) -> Option<PendingWrite> {
        let (pending_write, was_granted) = self.pending_writes.get_mut(&id)?;
        *was_granted = true;
        Some(pending_write.clone())
    }

    pub fn was_granted(&self, id: LeaseId) -> bool {
        self.pending_writes.get(&id).is_some_and(|(_, was_granted)| *was_granted)
    }

    pub fn pending_write_of(&self, key: &CallKey) -> Option<LeaseId> {
        let is_it = |pending_write: &PendingWrite| matches!(pending_write, PendingWrite::Call(other, _) if other == key);
        self.pending_writes
            .iter()
            .find(|(_, (pending_write, _))| is_it(pending_write))
            .map(|(id, _)| *id)
    }

    /// Answers all who wait for this lease or its pending write.
    pub fn answer_waiters(&mut self, id: LeaseId, answer: Result<Reply>) -> Result<()> {
        self.pending_writes.remove(&id);
        if answer.as_ref().is_err_and(is_fatal) {
            return answer.map(drop);
        }
        let waiters = self.take(|parked| matches!(parked, Parked::Lease(other) if *other == id));
        waiters.into_iter().try_for_each(|(client, _)| self.answer(client, answer.clone()))
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let deadline = |parked: &Parked| match parked {
            Parked::Repairs { until, .. } => Some(*until),
            Parked::CatchUp(waiting) => Some(waiting.next_look),
            _ => None,
        };
        self.parked.values().filter_map(deadline).min()
    }

    /// Whether any would hear of the next commit.
    pub fn await_commit(&self) -> bool {
        !self.replies.is_empty()
            || self.has_any(|it| matches!(it, Parked::Events(_) | Parked::Room))
    }
}
