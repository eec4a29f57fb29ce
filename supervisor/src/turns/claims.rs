//! The claims that a session holds while it runs, and its way out of a time-out or a deadlock.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use mflow_client::new_id;
use mflow_protocol::{
    Agent, AgentTerms, Caller, Code, FromReply, LeaseInfo, LeaseKind, LockRequest, Place, Request,
    Result, limits,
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
    /// Asks the coordinator. A stop returns at once, and the end of the turn waits for the answer.
    pub(crate) async fn ask<T: FromReply + Send + 'static>(&self, request: Request) -> Result<T> {
        let mut client = self.supervisor.async_client();
        self.workspace.in_background(async move { client.ask(&request).await }).await?
    }

    /// Tells the coordinator what holds for those who work for this session, such as the harness under `pid`.
    pub async fn set_terms(&self, pid: Option<u32>) -> Result<()> {
        if self.workspace.agent.id == self.claims.holder.id {
            return self.declare_claims(pid).await;
        }
        let terms =
            AgentTerms { read_only: !self.setup.policy.may_write(), pid, claims: Vec::new() };
        self.declare(&self.workspace.agent, terms).await
    }

    async fn declare_claims(&self, pid: Option<u32>) -> Result<()> {
        let claims = self.claims.held().iter().map(|(lease, _)| lease.id).collect();
        let terms = AgentTerms { claims, read_only: self.claims.is_read_only, pid };
        self.declare(&self.claims.holder, terms).await
    }

    async fn declare(&self, agent: &Agent, terms: AgentTerms) -> Result<()> {
        let (agent, root) = (agent.clone(), self.setup.worktree.root());
        self.ask(Request::SetTerms { agent, root, terms }).await
    }

    /// Waits for `places`, and keeps them until the turn ends. If that wait would be a deadlock, the
    /// session gives up what it holds and asks for all of it together.
    pub async fn claim(self: &Arc<Self>, places: Vec<Place>) -> Result<()> {
        if places.is_empty() {
            return Ok(());
        }
        let _turn = self.claims.turn.lock().await;
        match self.take(places.clone()).await {
            Err(error) if error.code == Code::Deadlock => self.retake_with(places).await?,
            taken => taken?,
        }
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
        let place = self.ask(Request::Lock(request)).await?;
        self.supervisor.bus.settle().await;
        // Everyone behind it waits while it waits for a slot, but the scheduler serves it first.
        self.await_slot().await.map(|()| place)
    }

    /// Returns what they were for.
    pub async fn release_claims(&self) -> Result<Vec<Place>> {
        let (leases, places): (Vec<_>, Vec<_>) =
            std::mem::take(&mut *self.claims.held()).into_iter().unzip();
        for LeaseInfo { id, token, .. } in leases {
            match self.ask(Request::Release { id, token: token.unwrap_or_default() }).await {
                Err(error) if error.code != Code::NotHeld => return Err(error),
                Ok(()) | Err(_) => {}
            }
        }
        Ok(places.concat())
    }

    async fn take(&self, places: Vec<Place>) -> Result<()> {
        let request = self.request(LeaseKind::Claim, places.clone(), limits::PARKING);
        let lease = self.ask(Request::Lock(request)).await?;
        self.claims.held().push((lease, places));
        self.declare_claims(None).await
    }

    async fn retake_with(self: &Arc<Self>, mut places: Vec<Place>) -> Result<()> {
        const WHY: &str = "it gave up its claims to end a deadlock, and waits to take them together with what it needs";
        places.extend(self.release_claims().await?);
        self.notice(WHY).await?;
        self.take(places).await
    }

    /// The files that it gave up waiting for, as far as the coordinator has said by now.
    pub(super) async fn take_denied(&self) -> (Vec<Place>, bool) {
        self.supervisor.bus.settle().await;
        let (mut status, worktree) = (self.status(), &self.setup.worktree);
        let denied = std::mem::take(&mut status.denied).into_iter();
        let places = denied.filter_map(|file| worktree.own(&worktree.top, &file.to_path()).ok());
        (places.collect(), std::mem::take(&mut status.was_deadlocked))
    }

    /// Says whether the failed call was a deadlock's victim, and can now be made again.
    pub async fn regroup_after_deadlock(self: &Arc<Self>) -> Result<bool> {
        if self.claims.held().is_empty() {
            return Ok(false);
        }
        let (places, true) = self.take_denied().await else { return Ok(false) };
        let _turn = self.claims.turn.lock().await;
        self.retake_with(places).await.map(|()| true)
    }
}
