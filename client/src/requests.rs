//! Asks the coordinator, and asks the next one again if that goes away.

use std::path::Path;
use std::time::{Duration, Instant};

use mflow_protocol::{
    Applied, Caller, Change, ChangeId, Error, FromReply, LeaseId, LeaseInfo, LockRequest, Request,
    Result, Rewrite, Selection, Status, limits,
};

use crate::codec::{Asking, frame, unwrap_reply};
use crate::connection::{Connection, silent};
use crate::holder;
use crate::launch::{self, Launcher};
use crate::worktree::Worktree;

pub fn new_id() -> LeaseId {
    LeaseId(rand::random())
}

pub struct Client {
    pub worktree: Worktree,
    pub(crate) launcher: Launcher,
    pub(crate) connection: Option<Connection>,
}

impl Client {
    /// Connects at the first request.
    pub fn new(worktree: Worktree, launcher: Launcher) -> Self {
        Self { worktree, launcher, connection: None }
    }

    pub fn ask<T: FromReply>(&mut self, request: &Request) -> Result<T> {
        self.ask_within(request, Some(request.wait() + limits::PATIENCE))
    }

    /// Sends `request` again if the coordinator goes away, to whichever one follows it.
    pub fn ask_within<T: FromReply>(
        &mut self,
        request: &Request,
        patience: Option<Duration>,
    ) -> Result<T> {
        let mut asking = Asking::new(request, patience)?;
        loop {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => self.launcher.connect(&self.worktree, asking.connect_by())?,
            };
            let deadline = asking.deadline;
            if let Some(reply) =
                connection.exchange(asking.next_attempt(&self.worktree.state)?, deadline)?
            {
                self.connection = Some(connection);
                return unwrap_reply(reply);
            }
        }
    }

    /// Says whether a coordinator was running. Leases and history stay in the store.
    pub fn stop(&mut self) -> Result<bool> {
        let (deadline, state) = (Instant::now() + Duration::from_secs(10), &self.worktree.state);
        let end_by_force = |silence: Error| match holder::COORDINATOR.end(state) {
            true => Ok(true),
            false => Err(silence
                .hint("end the process `mflow coordinator`, which may be in another container")),
        };
        let Some(mut connection) =
            self.connection.take().or_else(|| Connection::open(state, deadline))
        else {
            if !holder::COORDINATOR.exists(state) {
                return Ok(false);
            }
            // It may be one that is just leaving.
            return end_by_force(silent()).or_else(|error| {
                launch::await_exit(state, deadline).map(|()| true).or(Err(error))
            });
        };
        if let Err(silence) = connection.exchange(&frame(&Request::Stop), Some(deadline)) {
            return end_by_force(silence);
        }
        launch::await_exit(&self.worktree.state, Instant::now() + limits::PATIENCE).map(|()| true)
    }

    pub fn status(&mut self) -> Result<Status> {
        // Whoever asks may be trying to find out why nothing answers.
        const PATIENCE: Duration = Duration::from_secs(10);
        self.ask_within::<Box<Status>>(&Request::Status, Some(PATIENCE)).map(|status| *status)
    }

    pub fn lock(&mut self, request: LockRequest) -> Result<LeaseInfo> {
        self.ask(&Request::Lock(request))
    }

    /// Frees a lease without waiting to hear of it. Later requests of this client come after it.
    pub fn drop_lease(&mut self, lease: &LeaseInfo) -> Result<()> {
        let (id, token) = (lease.id, lease.token.unwrap_or_default());
        match self
            .connection
            .as_mut()
            .map(|connection| connection.send(&frame(&Request::Drop { id, token })))
        {
            Some(Ok(())) => Ok(()),
            _ => self.ask(&Request::Release { id, token }),
        }
    }

    /// Each name may be a path or a glob. With none, frees all of the caller's locks and claims.
    pub fn unlock(
        &mut self,
        caller: Caller,
        cwd: &Path,
        names: &[impl AsRef<Path>],
        force: bool,
    ) -> Result<Vec<LeaseInfo>> {
        let mut places = Vec::new();
        for name in names {
            let literal = self.worktree.named(cwd, name.as_ref())?;
            places.extend(
                self.worktree.globbed(cwd, name.as_ref()).ok().filter(|glob| *glob != literal),
            );
            places.push(literal);
        }
        self.ask(&Request::Unlock { caller, places, force })
    }

    pub fn leases(&mut self) -> Result<Vec<LeaseInfo>> {
        let mut all: Vec<LeaseInfo> = Vec::new();
        loop {
            let page: Vec<LeaseInfo> =
                self.ask(&Request::Locks { after: all.last().map(|lease| lease.id) })?;
            let is_last = page.len() < limits::PAGE;
            all.extend(page);
            if is_last {
                all.sort_by_key(|lease| (lease.token.is_none(), lease.token, lease.since));
                return Ok(all);
            }
        }
    }

    /// All of the selected changes or diffs, newest first, a page at a time.
    pub fn pages<T>(
        &mut self,
        mut selection: Selection,
        request: fn(Selection) -> Request,
        id: fn(&T) -> ChangeId,
    ) -> Result<Vec<T>>
    where
        Vec<T>: FromReply,
    {
        let mut all = Vec::new();
        loop {
            let page: Vec<T> = self.ask(&request(selection.clone()))?;
            let Some(oldest) = page.last() else { return Ok(all) };
            selection.before = Some(id(oldest));
            all.extend(page);
        }
    }

    /// Says that the changes are `agent`'s; with none or `me`, the caller's.
    pub fn assign(
        &mut self,
        caller: Caller,
        changes: Vec<ChangeId>,
        agent: Option<String>,
    ) -> Result<Vec<Change>> {
        self.ask(&Request::Assign { caller, changes, agent: agent.filter(|name| name != "me") })
    }

    pub fn rewrite(
        &mut self,
        caller: Caller,
        inside: Vec<LeaseId>,
        rewrite: Rewrite,
    ) -> Result<Applied> {
        self.ask(&Request::Rewrite { id: new_id(), caller, inside, rewrite })
    }
}
