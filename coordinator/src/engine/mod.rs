//! The coordinator's decisions: leases, then the guard, then the journal.
//!
//! Requests and the time come in, and replies go out through [`Engine::commit`], which saves first.
//! Files and processes are reached only through a [`Host`], so a simulation can drive all of it.
//!
//! A method that fails leaves the engine ahead of its store. Its owner then resumes a new engine
//! from the store, exactly as after a crash.

mod agents;
mod authors;
mod buried;
mod calls;
mod charges;
mod guard;
mod history;
mod host;
mod identity;
mod leases;
mod locks;
mod notes;
mod observe;
mod overlaps;
mod prune;
mod repair;
mod reservations;
mod rewrite;
mod room;
mod status;
mod sweep;
mod sync;
mod trees;
mod uncommitted;
mod views;
mod wording;
mod write;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mflow_platform::os::Process;
use mflow_protocol::{
    AgentId, Code, Error, EventData, EventId, EventKind, LeaseId, Milestone, Reply, Request,
    Result, Root, Timestamp, Token, text,
};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::room::{Health, Member};
use crate::store::{File, Retention, Saved, Store};
use crate::table::Table;
use agents::AgentState;
use authors::Command;
use calls::{CallKey, OpenCall};
pub use host::{Found, Freshness, GitActivity, Host, News, Revision, Scan};
use leases::{Ended, Job, Lease};
use observe::Backlog;
use overlaps::Origin;
use prune::Schedule;
use repair::Debt;
use status::Activity;
use sync::{Switch, Syncing, Track};
use trees::Trees;
use write::{Finished, Plan};

/// One connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Client {
    pub id: u64,
    /// Its process, if this side can see it.
    pub pid: Option<u32>,
    /// Whether the pids that it names mean the same here.
    pub shares_pids: bool,
}

pub struct Settings {
    /// The main worktree, which keeps its history if the repository is moved.
    pub main: Root,
    pub retention: Retention,
    pub seed: u64,
    /// An earlier store was set aside, and what running agents had read went with it.
    pub has_forgotten: bool,
}

/// Why a client has no reply yet.
enum Parked {
    Lease(LeaseId),
    Watch(LeaseId),
    Events(EventId),
    Repairs { agent: AgentId, until: Timestamp },
    CatchUp(Box<Request>),
    Room,
}

pub struct Engine {
    store: Store,
    host: Box<dyn Host>,
    retention: Retention,
    has_forgotten: bool,
    rng: ChaCha8Rng,
    now: Timestamp,
    started: Timestamp,
    pruning: Schedule,

    table: Table,
    trees: Trees,
    leases: Saved<LeaseId, Lease>,
    tokens: Saved<(), Token>,
    agents: Saved<AgentId, AgentState>,
    calls: Saved<CallKey, OpenCall>,
    commands: Saved<CallKey, Command>,
    debts: Saved<File, Debt>,
    origins: Saved<File, Origin>,
    plans: Saved<LeaseId, Plan>,
    finished: Saved<LeaseId, Finished>,
    stashes: Saved<String, AgentId>,
    activity: Saved<(String, u32), Activity>,

    room: Option<Member>,
    /// Requests that the room has yet to grant, and when to look at each again.
    awaiting_room: BTreeMap<LeaseId, Timestamp>,
    unpublished: BTreeSet<File>,
    sync: Syncing,
    switch: Saved<(), Switch>,
    tracks: Saved<mflow_protocol::RepoPath, Track>,

    timers: BTreeSet<(Timestamp, LeaseId)>,
    jobs: BTreeMap<LeaseId, Job>,
    reservations: BTreeSet<LeaseId>,
    ended: VecDeque<Ended>,
    /// Leases that end with a client's connection.
    tied: BTreeMap<LeaseId, Client>,
    backlog: Backlog,
    parked: BTreeMap<Client, Parked>,
    replies: Vec<(Client, Reply)>,
    /// How many of each agent's notes are in `replies`.
    notes_sent: BTreeMap<AgentId, usize>,
}

/// Whether an error means that the store failed, not just one request.
pub fn is_fatal(error: &Error) -> bool {
    matches!(error.code, Code::Storage | Code::Corrupt)
}

impl Engine {
    /// Carries on from whatever `store` last committed.
    pub fn resume(
        mut store: Store,
        host: Box<dyn Host>,
        settings: Settings,
        now: Timestamp,
    ) -> Result<Self> {
        store.roll_back()?;
        let mut engine = Self {
            host,
            retention: settings.retention,
            has_forgotten: settings.has_forgotten,
            rng: ChaCha8Rng::seed_from_u64(settings.seed),
            now,
            started: now,
            pruning: Schedule::new(&store, settings.retention, now)?,
            table: Table::default(),
            trees: Trees::load(&store, settings.main)?,
            leases: Saved::load(&store, "lease")?,
            tokens: Saved::load(&store, "token")?,
            agents: Saved::load(&store, "agent")?,
            calls: Saved::load(&store, "call")?,
            commands: Saved::load(&store, "command")?,
            debts: Saved::load(&store, "debt")?,
            origins: Saved::load(&store, "origin")?,
            plans: Saved::load(&store, "plan")?,
            finished: Saved::load(&store, "finished")?,
            stashes: Saved::load(&store, "stash")?,
            activity: Saved::load(&store, "activity")?,
            switch: Saved::load(&store, "sync")?,
            tracks: Saved::load(&store, "track")?,
            sync: Syncing::default(),
            store,
            room: None,
            awaiting_room: BTreeMap::new(),
            unpublished: BTreeSet::new(),
            timers: BTreeSet::new(),
            jobs: BTreeMap::new(),
            reservations: BTreeSet::new(),
            ended: VecDeque::new(),
            tied: BTreeMap::new(),
            backlog: Backlog::default(),
            parked: BTreeMap::new(),
            replies: Vec::new(),
            notes_sent: BTreeMap::new(),
        };
        engine.resume_leases()?;
        engine.resume_repairs()?;
        engine.finish_plans()?;
        engine.resume_agents()?;
        engine.handle_timeout(now)?;
        Ok(engine)
    }

    /// Drops all that is not committed, as a crash does.
    pub fn into_store(self) -> Store {
        self.store
    }

    pub fn handle(&mut self, now: Timestamp, client: Client, request: Request) -> Result<()> {
        // An expiry that is due comes first, however late its timer is.
        self.handle_timeout(now)?;
        self.unpark(client)?;
        self.serve(client, request)?;
        self.settle()
    }

    pub fn disconnected(&mut self, now: Timestamp, client: Client) -> Result<()> {
        self.now = now;
        self.unpark(client)?;
        self.release_tied(client)?;
        self.settle()
    }

    pub fn process_exited(&mut self, now: Timestamp, process: Process) -> Result<()> {
        self.now = now;
        self.end_agents_of(process)?;
        self.settle()
    }

    pub fn handle_timeout(&mut self, now: Timestamp) -> Result<()> {
        self.now = now;
        self.check_on_room()?;
        self.expire_leases()?;
        self.settle()
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        let repairs = self.parked.values().filter_map(|parked| match parked {
            Parked::Repairs { until, .. } => Some(*until),
            _ => None,
        });
        self.timers
            .first()
            .map(|(deadline, _)| *deadline)
            .into_iter()
            .chain(repairs)
            .chain(self.room_deadline())
            .chain(self.sync_deadline())
            .min()
    }

    /// Journals a little of what the watcher has reported, and says whether there is more.
    pub fn work(&mut self, now: Timestamp) -> Result<bool> {
        self.now = now;
        self.take_news(Freshness::Settled)?;
        let has_more = self.work_off_backlog()?;
        if !has_more {
            self.host.rest();
            for (client, parked) in self.take_parked(|parked| matches!(parked, Parked::CatchUp(_)))
            {
                if let Parked::CatchUp(request) = parked {
                    self.serve_history(client, *request, Freshness::Complete)?;
                }
            }
        }
        self.settle()?;
        Ok(has_more)
    }

    pub fn has_work(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Whether the coordinator could leave without anyone noticing.
    pub fn is_idle(&self) -> bool {
        self.room.is_none()
            && self.leases.is_empty()
            && self.agents.values().all(|agent| agent.process.is_none())
    }

    /// Whether some client would hear of the next commit.
    pub fn is_awaited(&self) -> bool {
        let follows = |parked: &Parked| matches!(parked, Parked::Events(_) | Parked::Room);
        !self.replies.is_empty() || self.parked.values().any(follows)
    }

    /// Saves what has happened, and only then hands over the replies that announce it.
    pub fn commit(&mut self) -> Result<Vec<(Client, Reply)>> {
        self.prune()?;
        self.save()?;
        let last = self.store.last_event();
        for (client, parked) in
            self.take_parked(|parked| matches!(parked, Parked::Events(after) if *after < last))
        {
            if let Parked::Events(after) = parked {
                self.reply(client, Reply::Events(self.store.events(after)?));
            }
        }
        if !self.room.as_ref().is_some_and(|member| {
            matches!(member.health(self.now), Health::Connecting | Health::Settling)
        }) {
            for (client, _) in self.take_parked(|parked| matches!(parked, Parked::Room)) {
                self.serve(client, Request::Status)?;
            }
        }
        self.forget_sent_notes();
        Ok(std::mem::take(&mut self.replies))
    }

    fn save(&mut self) -> Result<()> {
        self.trees.save(&self.store)?;
        self.leases.save(&self.store)?;
        self.tokens.save(&self.store)?;
        self.agents.save(&self.store)?;
        self.calls.save(&self.store)?;
        self.commands.save(&self.store)?;
        self.debts.save(&self.store)?;
        self.origins.save(&self.store)?;
        self.plans.save(&self.store)?;
        self.finished.save(&self.store)?;
        self.stashes.save(&self.store)?;
        self.activity.save(&self.store)?;
        self.switch.save(&self.store)?;
        self.tracks.save(&self.store)?;
        self.store.commit()
    }

    fn serve(&mut self, client: Client, request: Request) -> Result<()> {
        let answer = match request {
            Request::Begin { agent, call, wait } => {
                let agent = self.tell_apart(client, agent, false);
                self.begin(client, &agent, call, self.now + wait)
            }
            Request::End { agent, root, end } => {
                let agent = self.tell_apart(client, agent, false);
                self.end(client, &agent, &root, &end)
            }
            Request::Reached { agent, root, milestone } => {
                let agent = self.tell_apart(client, agent, milestone == Milestone::Started);
                self.reached(client, &agent, &root, milestone).map(Some)
            }
            Request::TakeCharge { agent, root, charge } => {
                self.take_charge(client, &agent, &root, charge).map(Some)
            }
            Request::Lock(request) => self.lock(client, request),
            Request::Renew { id, token, duration } => {
                self.renew(client, id, token, duration).map(Some)
            }
            Request::Release { id, token } => self.release(id, token).map(|()| Some(Reply::Done)),
            Request::Drop { id, token } => {
                return self
                    .release(id, token)
                    .or_else(|e| if is_fatal(&e) { Err(e) } else { Ok(()) });
            }
            Request::Watch { id, token } => self.watch_lease(client, id, token),
            Request::Unlock { caller, places, force } => {
                self.unlock(client, &caller, &places, force).map(Some)
            }
            Request::Revoke { id, token, caller } => {
                self.revoke(client, &caller, id, token).map(|()| Some(Reply::Done))
            }
            Request::Locks { after } => Ok(Some(Reply::Leases(self.list_leases(after)))),
            Request::Identify(caller) => {
                self.identify(client, &caller).map(|id| Some(Reply::Agent(id)))
            }
            Request::Events { after, wait } => {
                self.store.events(after).map(|events| match events[..] {
                    [] if wait => {
                        self.park(client, Parked::Events(after.max(self.store.last_event())))
                    }
                    _ => Some(Reply::Events(events)),
                })
            }
            Request::Content(version) => self
                .store
                .content(version)
                .map(|content| Some(Reply::Content(content.bytes().map(text::encode)))),
            Request::HooksRan { root, agent, paths } => {
                self.journal_commit_hooks(&root, agent, paths).map(|()| Some(Reply::Done))
            }
            Request::Committed { root, receipts } => {
                let tree = self.tree(&root);
                let add = |(path, receipt)| self.store.add_receipt(&File { tree, path }, &receipt);
                receipts.into_iter().try_for_each(add).map(|()| Some(Reply::Done))
            }
            Request::Post(events) => events
                .into_iter()
                .try_for_each(|(kind, data)| self.emit(kind, data))
                .map(|()| Some(Reply::Position(self.store.last_event()))),
            Request::Status => self.status().map(|status| Some(Reply::Status(status.into()))),
            Request::AwaitRoom => Ok(self.park(client, Parked::Room)),
            Request::Stop => Ok(Some(Reply::Done)),
            history => return self.serve_history(client, history, Freshness::Thorough),
        };
        self.answer(client, answer)
    }

    /// Replies, unless the client was parked. Only a failure of the store is passed up.
    fn answer(&mut self, client: Client, answer: Result<Option<Reply>>) -> Result<()> {
        match answer {
            Ok(Some(reply)) => self.reply(client, reply),
            Ok(None) => {}
            Err(error) if is_fatal(&error) => return Err(error),
            Err(error) => self.reply(client, Reply::Failed(error)),
        }
        Ok(())
    }

    fn reply(&mut self, client: Client, reply: Reply) {
        self.replies.push((client, reply));
    }

    fn park(&mut self, client: Client, why: Parked) -> Option<Reply> {
        self.parked.insert(client, why);
        None
    }

    fn take_parked(&mut self, matches: impl Fn(&Parked) -> bool) -> Vec<(Client, Parked)> {
        self.parked.extract_if(.., |_, parked| matches(parked)).collect()
    }

    fn unpark(&mut self, client: Client) -> Result<()> {
        match self.parked.remove(&client) {
            Some(Parked::Lease(id)) => self.abandon_wait(id),
            _ => Ok(()),
        }
    }

    /// Acts on the table's decisions, and on those that they lead to.
    fn settle(&mut self) -> Result<()> {
        loop {
            if let Some(decision) = self.table.poll_decision() {
                self.act_on(decision)?;
            } else if let Some(event) = self.room.as_mut().and_then(Member::poll_event) {
                self.act_on_room(event)?;
            } else if !self.sync_some()? {
                break;
            }
        }
        self.answer_repaired();
        self.publish()
    }

    fn emit(&mut self, kind: EventKind, data: EventData) -> Result<()> {
        self.store.add_event(self.now, kind, &data)
    }

    fn new_lease_id(&mut self) -> LeaseId {
        LeaseId(self.rng.random())
    }
}
