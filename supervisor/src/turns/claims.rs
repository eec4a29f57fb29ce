//! The claims that a session holds while it runs, and its way out of a time-out or a deadlock.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use mflow_client::new_id;
use mflow_protocol::{
    Agent, Caller, Charge, Code, LeaseInfo, LeaseKind, LockRequest, Place, Request, Result, limits,
};

use super::{Live, Setup};

/// The end of the turn frees a lease, or else that of this process.
const WHILE_IT_RUNS: Duration = Duration::from_secs(7 * 24 * 3600);

/// Shared by a session and its subagents.
pub struct Claims {
    holder: Agent,
    is_read_only: bool,
    held: Mutex<Vec<(LeaseInfo, Vec<Place>)>>,
    /// Two subagents must not both give up and retake.
    turn: tokio::sync::Mutex<()>,
}

impl Claims {
    pub fn new(holder: Agent, setup: &Setup) -> Arc<Self> {
        Arc::new(Self {
            holder,
            is_read_only: !setup.policy.may_write(),
            held: Mutex::default(),
            turn: Default::default(),
        })
    }

    fn held(&self) -> MutexGuard<'_, Vec<(LeaseInfo, Vec<Place>)>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Live {
    /// Tells the coordinator what holds for those who work for this session, such as the harness under `pid`.
    pub fn take_charge(&self, pid: Option<u32>) -> Result<()> {
        let is_holder = self.workspace.agent.id == self.claims.holder.id;
        let charge = Charge { read_only: !self.setup.policy.may_write(), pid, claims: Vec::new() };
        if is_holder {
            self.declare_claims(pid)
        } else {
            self.declare(&self.workspace.agent, charge)
        }
    }

    fn declare_claims(&self, pid: Option<u32>) -> Result<()> {
        let claims = self.claims.held().iter().map(|(lease, _)| lease.id).collect();
        self.declare(
            &self.claims.holder,
            Charge { claims, read_only: self.claims.is_read_only, pid },
        )
    }

    fn declare(&self, agent: &Agent, charge: Charge) -> Result<()> {
        self.supervisor.client().ask(&Request::TakeCharge {
            agent: agent.clone(),
            root: self.setup.worktree.root(),
            charge,
        })
    }

    /// Waits for `places`, and keeps them until the turn ends. If that wait would be a deadlock, the
    /// session gives up what it holds and asks for all of it together.
    pub async fn claim(self: &Arc<Self>, places: Vec<Place>) -> Result<()> {
        if places.is_empty() {
            return Ok(());
        }
        let _turn = self.claims.turn.lock().await;
        self.blocking(move |live| match live.take(places.clone()) {
            Err(error) if error.code == Code::Deadlock => live.retake_with(places),
            taken => taken,
        })
        .await??;
        self.supervisor.bus.settle().await;
        self.await_slot().await
    }

    fn request(&self, kind: LeaseKind, places: Vec<Place>, patience: Duration) -> LockRequest {
        let caller = Caller::Named(self.claims.holder.id.clone());
        LockRequest {
            wait: Some(patience),
            reason: self.session.title.clone(),
            ..LockRequest::new(new_id(), caller, kind, places, WHILE_IT_RUNS)
        }
    }

    /// Waits for its turn, first come first served. The lease is the caller's to drop.
    pub async fn join_queue(self: &Arc<Self>, name: String) -> Result<LeaseInfo> {
        let request = LockRequest {
            queue: Some(name),
            local: true,
            ..self.request(LeaseKind::Lock, Vec::new(), WHILE_IT_RUNS)
        };
        let place = self.blocking(|live| live.supervisor.client().lock(request)).await??;
        self.supervisor.bus.settle().await;
        // Everyone behind it waits while it waits for a slot, but the scheduler serves it first.
        self.await_slot().await.map(|()| place)
    }

    pub async fn release_claims(self: &Arc<Self>) -> Result<()> {
        self.blocking(|live| live.give_up_claims().map(drop)).await?
    }

    fn give_up_claims(&self) -> Result<Vec<Place>> {
        let (leases, places): (Vec<_>, Vec<_>) =
            std::mem::take(&mut *self.claims.held()).into_iter().unzip();
        leases.iter().try_for_each(|lease| match self.supervisor.client().drop_lease(lease) {
            Err(error) if error.code == Code::NotHeld => Ok(()),
            dropped => dropped,
        })?;
        Ok(places.concat())
    }

    fn take(&self, places: Vec<Place>) -> Result<()> {
        let lease = self.supervisor.client().lock(self.request(
            LeaseKind::Claim,
            places.clone(),
            limits::PARKING,
        ))?;
        self.claims.held().push((lease, places));
        self.declare_claims(None)
    }

    fn retake_with(&self, mut places: Vec<Place>) -> Result<()> {
        places.extend(self.give_up_claims()?);
        self.notice("it gave up its claims to end a deadlock, and waits to take them together with what it needs")?;
        self.take(places)
    }

    /// The files that it gave up waiting for, as far as the coordinator has said by now.
    pub(super) async fn take_denied(&self) -> (Vec<Place>, bool) {
        self.supervisor.bus.settle().await;
        let mut status = self.status();
        let worktree = &self.setup.worktree;
        // A lease may also be for something like git's index, whose label is prose.
        let is_file =
            |label: &&String| !label.contains([' ', '`']) || worktree.top.join(label).exists();
        let places = status
            .denied
            .iter()
            .filter(is_file)
            .filter_map(|label| worktree.own(&worktree.top, Path::new(label)).ok())
            .collect();
        status.denied.clear();
        (places, std::mem::take(&mut status.was_deadlocked))
    }

    /// Says whether the failed call was a deadlock's victim, and can now be made again.
    pub async fn regroup_after_deadlock(self: &Arc<Self>) -> Result<bool> {
        if self.claims.held().is_empty() {
            return Ok(false);
        }
        let (places, true) = self.take_denied().await else { return Ok(false) };
        let _turn = self.claims.turn.lock().await;
        self.blocking(move |live| live.retake_with(places)).await?.map(|()| true)
    }
}
