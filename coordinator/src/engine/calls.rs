//! A tool call's life: wait for a lease, pass the guard, stay open, and close.

use mflow_protocol::{
    Agent, AgentId, Ask, Call, CallEnd, ChangeId, Error, EventData, EventKind, Intent, LeaseId,
    LeaseKind, Outcome, Place, Reply, Result, Root, Shape, Timestamp, Verdict, limits,
};
use serde::{Deserialize, Serialize};

use super::agents::Trail;
use super::guard::Ruling;
use super::identity::announcement;
use super::leases::{Job, Lease, Purpose};
use super::sweep::gate;
use super::{Client, Engine, Freshness, Parked, wording};
use crate::store::{File, Head, Known};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallKey {
    pub agent: AgentId,
    pub id: String,
}

/// A call between its before-hook and its end. It may outlive its lease.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenCall {
    pub tool: String,
    pub tree: u32,
    pub began: Timestamp,
    /// The journal's position when it was checked.
    pub checked_at: ChangeId,
    pub lease: Option<LeaseId>,
    pub files: Vec<CallFile>,
    pub is_shell: bool,
    pub announces: Vec<Vec<String>>,
    pub delegates: bool,
    /// Kept so that a harness that runs it anyway is noticed.
    pub refused: bool,
    pub git: super::sweep::GitState,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallFile {
    pub file: File,
    /// Without the content of a whole-file write, which is `expected`.
    pub intent: Intent,
    pub checked: Known,
    /// What the file will hold if nothing else happens to it, where that can be told.
    pub expected: Option<Known>,
    pub landing: Landing,
}

/// Whether a call's write has been seen in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Landing {
    NotSeen,
    /// As this change, which is unmistakably the call's.
    Seen(ChangeId),
}

impl OpenCall {
    pub fn may_run_mflow(&self) -> bool {
        !self.refused && (self.is_shell || !self.announces.is_empty())
    }

    pub fn writes(&self) -> impl Iterator<Item = &CallFile> {
        self.files.iter().filter(|file| file.intent.writes())
    }

    fn is_edit(&self) -> bool {
        !self.is_shell && self.writes().next().is_some()
    }
}

impl Engine {
    pub(super) fn calls_of(&self, agent: &AgentId) -> impl Iterator<Item = (&CallKey, &OpenCall)> {
        let first = CallKey { agent: agent.clone(), id: String::new() };
        self.calls.range(first..).take_while(move |(key, _)| key.agent == *agent)
    }

    pub(super) fn begin(
        &mut self,
        client: Client,
        agent: &Agent,
        call: Call,
        deadline: Timestamp,
    ) -> Result<Option<Reply>> {
        limits::PATHS_PER_REQUEST.check(call.targets.len())?;
        limits::PATHS_PER_REQUEST
            .check(call.shell.as_ref().map_or(0, |shell| shell.writes.len()))?;
        limits::NAME_BYTES.check(call.id.len().max(call.tool.len()))?;
        self.greet(client, agent, &call.root)?;
        let key = CallKey { agent: agent.id.clone(), id: call.id.clone() };
        let tree = self.tree(&call.root);
        self.note_working_in(&key.agent, tree);

        // A repeated hook joins the first one's lease, or its wait.
        let held = self.calls.get(&key).and_then(|open| open.lease);
        if let Some(id) = held.filter(|id| self.leases.contains_key(id)) {
            self.set_deadline(id, self.now + limits::EDIT_LEASE);
            return Ok(Some(self.verdict(&key.agent, None)));
        }
        let is_same = |id: &&LeaseId| matches!(&self.leases[id].purpose, Purpose::Call(other) if *other == key);
        if let Some(id) = self.jobs.keys().find(is_same).copied() {
            return Ok(self.park(client, Parked::Lease(id)));
        }
        self.close_predecessors(agent, &key, &call)?;

        let acts = !call.announces.is_empty() || call.targets.iter().any(|to| to.intent.writes());
        if acts && let Err(error) = self.check_may_write(&key.agent) {
            return self.refuse_for_lease(key, &call, &error).map(Some);
        }
        let ask = self.ask_for(&key, &call)?;
        if ask.regions.is_empty() && self.blockers(&ask).is_empty() {
            return self.admit(key, call, None).map(Some);
        }
        if let Some(error) = self.hopeless(&ask, Some(deadline))? {
            return self.refuse_for_lease(key, &call, &error).map(Some);
        }
        let id = ask.id;
        self.request_lease(Lease::new(
            ask,
            Purpose::Call(key),
            limits::EDIT_LEASE,
            self.now,
            deadline,
        ))?;
        self.jobs.insert(id, Job::Begin(call.into()));
        Ok(self.park(client, Parked::Lease(id)))
    }

    /// Closes the calls that must be over, now that this one begins.
    fn close_predecessors(&mut self, agent: &Agent, key: &CallKey, call: &Call) -> Result<()> {
        self.end_trail(&key.agent)?;
        let own: Vec<_> = self.calls_of(&key.agent).collect();
        let writes = call.targets.iter().any(|target| target.intent.writes());
        let is_serial = writes && agent.serial_edits && !own.iter().any(|(_, open)| open.delegates);
        let oldest = own
            .iter()
            .min_by_key(|(_, open)| open.began)
            .filter(|_| own.len() >= limits::OPEN_CALLS_PER_AGENT);
        let is_over = |(other, open): &&(&CallKey, &OpenCall)| {
            *other == key
                || (is_serial && open.is_edit())
                || oldest.is_some_and(|(oldest, _)| oldest == other)
        };
        let over: Vec<_> = own.iter().filter(is_over).map(|(other, _)| (*other).clone()).collect();
        // A shell command that was denied sends no event, but one that runs may take long: its
        // lease goes, and the call stays open.
        let shells = own.iter().filter(|(_, open)| {
            is_serial && call.shell.is_none() && open.is_shell && open.writes().next().is_some()
        });
        let spare: Vec<_> = shells.filter_map(|(_, open)| open.lease).collect();
        over.iter().try_for_each(|other| {
            self.close(None, other, &CallEnd::new(other.id.clone(), Outcome::Unknown))
        })?;
        spare.into_iter().try_for_each(|id| self.end_lease(id, EventKind::LockReleased, None))?;
        self.settle()
    }

    fn ask_for(&mut self, key: &CallKey, call: &Call) -> Result<Ask> {
        let mut ask = Ask::new(self.new_lease_id(), key.agent.clone(), LeaseKind::Edit, Vec::new());
        ask.inside = self.enclosing_leases(&key.agent);
        for target in &call.targets {
            let region = self.region(&target.place)?;
            if target.intent.writes() { &mut ask.regions } else { &mut ask.reads }.push(region);
        }
        if !call.delegates {
            ask.reads.push(gate(self.tree(&call.root)));
        }
        ask.regions.extend(call.announces.iter().map(|words| announcement(words)));
        for git in call.shell.iter().flat_map(|shell| &shell.git) {
            self.add_git_regions(&mut ask, git);
        }
        Ok(ask)
    }

    /// Checks a call that has its lease, or needs none, and opens it.
    pub(super) fn admit(
        &mut self,
        key: CallKey,
        call: Call,
        lease: Option<LeaseId>,
    ) -> Result<Reply> {
        let mut open = self.open_call(&call);
        if call
            .shell
            .as_ref()
            .is_some_and(|it| it.is_opaque || it.checks_out || !it.writes.is_empty())
        {
            // What changed before the command must not pass for its work.
            self.catch_up(Freshness::Complete)?;
        }
        let mut rulings = Vec::new();
        for target in &call.targets {
            let files = self.files_in(&target.place, open.is_shell)?;
            let is_whole = matches!(target.intent, Intent::Replace(_) | Intent::Delete);
            if files.is_empty() && is_whole && target.place.shape == Shape::File {
                let ignored = self.file(&target.place);
                self.keep_ignored(&ignored, &key, &call.tool)?;
            }
            for file in files {
                let ruling = self.check(&key, &call.tool, &file, &target.intent)?;
                open.files.push(self.call_file(file.clone(), &target.intent, &ruling)?);
                rulings.push((file, ruling));
            }
        }
        let mut refusals: Vec<_> =
            rulings.iter().filter_map(|(_, ruling)| ruling.refusal.clone()).collect();
        refusals.extend(self.check_git(&key.agent, &call, &mut open.git)?);
        open.checked_at = self.store.last_change();
        open.refused = !refusals.is_empty();
        for (file, ruling) in rulings {
            self.follow_ruling(&key.agent, &file, ruling, open.refused)?;
        }

        let is_needed = |id: &LeaseId| !open.refused && !self.leases[id].ask.regions.is_empty();
        open.lease = lease.filter(is_needed);
        if let (Some(id), None) = (lease, open.lease) {
            self.end_lease(id, EventKind::LockReleased, None)?;
        }
        if open.delegates {
            self.start_delegating(&key.agent);
        }
        let refusal = open.refused.then(|| wording::refusal(&refusals));
        let reply = self.verdict(&key.agent, refusal);
        if let Some(command) = self.command_of(&call, &open).filter(|_| !open.refused) {
            self.commands.insert(key.clone(), command);
        }
        self.calls.insert(key, open);
        Ok(reply)
    }

    fn open_call(&mut self, call: &Call) -> OpenCall {
        OpenCall {
            tool: call.tool.clone(),
            tree: self.tree(&call.root),
            began: self.now,
            checked_at: self.store.last_change(),
            lease: None,
            files: Vec::new(),
            is_shell: call.shell.is_some(),
            announces: call.announces.clone(),
            delegates: call.delegates,
            refused: false,
            git: super::sweep::GitState::default(),
        }
    }

    /// The files that the guard answers for in `place`. In a folder, those are the ones it has seen.
    fn files_in(&mut self, place: &Place, is_shell: bool) -> Result<Vec<File>> {
        let file = self.file(place);
        if place.shape != Shape::File {
            let paths = self.store.files_below(&file)?;
            return Ok(paths.into_iter().map(|path| File { tree: file.tree, path }).collect());
        }
        // Shells write and read logs and build output all day.
        let is_scratch = is_shell
            && self.store.head(&file)?.is_none()
            && self.host.is_ignored(&place.root, &place.path);
        Ok(if is_scratch { Vec::new() } else { vec![file] })
    }

    fn call_file(&mut self, file: File, intent: &Intent, ruling: &Ruling) -> Result<CallFile> {
        // What is there after the call must be compared with "no file", whatever git had.
        if intent.writes() && self.store.head(&file)?.is_none() && !ruling.current.exists() {
            self.store.set_head(&file, Head { version: None, mode: None, seen: self.now })?;
        }
        for content in ruling.expected.iter().chain(intent.writes().then_some(&ruling.current)) {
            self.store.keep(content, self.now)?;
        }
        Ok(CallFile {
            file,
            intent: if matches!(intent, Intent::Replace(_)) {
                Intent::Replace(None)
            } else {
                intent.clone()
            },
            checked: (&ruling.current).into(),
            expected: ruling.expected.as_ref().map(Known::from),
            landing: Landing::NotSeen,
        })
    }

    pub(super) fn refuse_for_lease(
        &mut self,
        key: CallKey,
        call: &Call,
        error: &Error,
    ) -> Result<Reply> {
        let mut open = OpenCall { refused: true, ..self.open_call(call) };
        let writes = call
            .targets
            .iter()
            .filter(|target| target.intent.writes() && target.place.shape == Shape::File);
        for target in writes {
            open.files.push(self.unchecked(&target.place)?);
        }
        if !open.files.is_empty() {
            let paths = open.files.iter().map(|file| file.file.path.as_str().to_owned()).collect();
            let (agent, reason) = (Some(key.agent.clone()), Some(error.message.clone()));
            self.emit(
                EventKind::EditRefused,
                EventData { agent, paths, reason, ..EventData::default() },
            )?;
        }
        let reply = self.verdict(&key.agent, Some(wording::lease_refusal(error)));
        self.calls.insert(key, open);
        Ok(reply)
    }

    /// A write that didn't pass the guard, and of which nothing is known.
    fn unchecked(&mut self, place: &Place) -> Result<CallFile> {
        let file = self.file(place);
        let checked = Known { version: self.store.head(&file)?.and_then(|head| head.version) };
        Ok(CallFile {
            file,
            intent: Intent::Amend,
            checked,
            expected: None,
            landing: Landing::NotSeen,
        })
    }

    /// The answer to a before-hook.
    fn verdict(&mut self, agent: &AgentId, refusal: Option<String>) -> Reply {
        let is_heard = refusal.is_some()
            || self.agents.get(agent).is_some_and(|state| state.agent.hears_before);
        Reply::Verdict(Verdict {
            refusal,
            notes: if is_heard { self.take_notes(agent) } else { Vec::new() },
        })
    }

    pub(super) fn end(
        &mut self,
        client: Client,
        agent: &Agent,
        root: &Root,
        end: &CallEnd,
    ) -> Result<Option<Reply>> {
        self.greet(client, agent, root)?;
        let key = CallKey { agent: agent.id.clone(), id: end.id.clone() };
        for target in end.actual.iter().filter(|target| target.place.shape == Shape::File) {
            let actual = self.unchecked(&target.place)?;
            if let Some(open) = self
                .calls
                .get_mut(&key)
                .filter(|open| open.files.iter().all(|named| named.file != actual.file))
            {
                open.files = vec![actual];
            }
        }
        self.close(Some(client), &key, end)?;
        // The reply carries the news of a repair, so it waits for any that this call made necessary.
        Ok(self.park(
            client,
            Parked::Repairs { agent: key.agent, until: self.now + limits::HOOK_WAIT },
        ))
    }

    pub(super) fn close_calls(
        &mut self,
        which: impl Fn(&CallKey, &OpenCall) -> bool,
        outcome: Outcome,
    ) -> Result<()> {
        let keys: Vec<_> = self
            .calls
            .iter()
            .filter(|(key, open)| which(key, open))
            .map(|(key, _)| key.clone())
            .collect();
        keys.iter()
            .try_for_each(|key| self.close(None, key, &CallEnd::new(key.id.clone(), outcome)))
    }

    /// `client` is its after-hook, if it has one.
    fn close(&mut self, client: Option<Client>, key: &CallKey, end: &CallEnd) -> Result<()> {
        let ran = end.outcome == Outcome::Done;
        match self.calls.get(key) {
            None => return Ok(()),
            Some(open) if open.refused && !ran => {
                self.calls.remove(key);
                return Ok(());
            }
            Some(open) if open.refused => self.note_violation(key)?,
            Some(_) => {}
        }
        let written: Vec<_> = self.calls[key].writes().map(|target| target.file.clone()).collect();
        for file in &written {
            self.observe_for(file, ran.then_some(key))?;
        }
        if self.calls[key].is_shell && self.commands.contains_key(key) {
            self.catch_up(Freshness::Complete)?;
        }
        let open = self.calls.remove(key).expect("observing closes no call");
        self.end_command(client, key, end)?;
        self.credit_reads(key, &open, end)?;
        self.note_stash(&key.agent, &open.git);
        if open.delegates && !self.calls_of(&key.agent).any(|(_, other)| other.delegates) {
            self.stop_delegating(&key.agent);
        }
        for target in open.writes() {
            // That a shell command ran is no promise that it got as far as this write.
            self.mend(key, &open, target, ran && !open.is_shell)?;
        }
        if let Some(id) = open.lease {
            self.end_lease(id, EventKind::LockReleased, None)?;
        }
        let (after, until) = (self.store.last_change(), self.now + limits::AFTER_HOOKS);
        if let Some(state) =
            (ran && open.is_edit()).then(|| self.agents.get_mut(&key.agent)).flatten()
        {
            state.trail = Some(Trail { files: written, call: key.id.clone(), after, until });
        }
        Ok(())
    }
}
