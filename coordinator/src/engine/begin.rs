//! A tool call's before-hook: it waits for a lease, passes the guard, and stays open.

use std::sync::Arc;
use std::time::Duration;

use mflow_protocol::{
    Agent, AgentId, Ask, Call, EditEvent, EditFacts, Error, Happening, Intent, LeaseId, LeaseKind,
    LockEvent, Outcome, Place, Refusal, Reply, Result, Shape, Timestamp, Verdict, Writing, limits,
};

use super::clients::PendingWrite;
use super::guard::Rulings;
use super::jobs::{Then, then};
use super::{Client, Engine, Parked};
use crate::calls::{CallFile, CallKey, Command, GitState, Landing, OpenCall};
use crate::guard::Ruling;
use crate::host::Freshness;
use crate::leases::{Lease, Purpose};
use crate::store::{File, Head, Known};
use crate::trees::{announcement, gate};

impl Engine {
    pub(super) fn begin(
        &mut self,
        client: Client,
        agent: &Agent,
        call: Call,
        deadline: Timestamp,
    ) -> Result<()> {
        limits::PATHS_PER_REQUEST.check(call.targets.len())?;
        limits::PATHS_PER_REQUEST
            .check(call.shell.as_ref().map_or(0, |shell| shell.writes.len()))?;
        limits::NAME_BYTES.check(call.id.len().max(call.tool.len()))?;
        let tree = self.note_alive(client, agent, &call.root)?;
        let key = CallKey { agent: agent.id.clone(), id: call.id.clone() };
        self.agents.note_working_in(&key.agent, tree);
        if self.join_first_hook(client, &key) {
            return Ok(());
        }
        let (over, spare) = self.superseded_by(agent, &key, &call);
        let mut files = self.files_of_calls(&over);
        if self.agents.get(&key.agent).is_some_and(|state| state.agent.after_hooks) {
            files.extend(
                self.agents
                    .recent_edit(&key.agent, self.now)
                    .into_iter()
                    .flat_map(|it| it.files.clone()),
            );
        }
        let ticket = self.clients.ticket(client);
        self.once_journaled(
            files,
            None,
            then(move |engine, _| {
                if !engine.clients.redeem(ticket) || engine.join_first_hook(client, &key) {
                    return Ok(());
                }
                // The agent has moved on, so its after-tool hooks are done.
                engine.agents.set_last_edit(&key.agent, None);
                engine.close_calls(&over, Outcome::Unknown)?;
                spare
                    .into_iter()
                    .try_for_each(|id| engine.end_lease(id, LockEvent::Released, None))?;
                engine.settle()?;
                let asked = engine.ask_to_begin(client, key, call, deadline);
                engine.report_failure(client, asked)
            }),
        )
    }

    /// A repeated hook joins the first one's lease, or its wait. Says whether there was a first.
    fn join_first_hook(&mut self, client: Client, key: &CallKey) -> bool {
        if let Some(id) =
            self.calls.get(key).and_then(|open| open.lease).filter(|id| self.leases.has(*id))
        {
            // The first answer may never have arrived.
            self.leases.set_deadline(id, self.now + limits::EDIT_LEASE);
            let verdict = self.verdict(&key.agent, None);
            self.clients.reply(client, verdict);
            return true;
        }
        self.clients
            .pending_write_of(key)
            .map(|id| self.clients.park(client, Parked::Lease(id)))
            .is_some()
    }

    /// The calls that must be over, now that this one begins, and the leases that others can spare.
    fn superseded_by(
        &self,
        agent: &Agent,
        key: &CallKey,
        call: &Call,
    ) -> (Vec<CallKey>, Vec<LeaseId>) {
        let own: Vec<_> = self.calls.of(&key.agent).collect();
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
        (over, shells.filter_map(|(_, open)| open.lease).collect())
    }

    fn ask_to_begin(
        &mut self,
        client: Client,
        key: CallKey,
        call: Call,
        deadline: Timestamp,
    ) -> Result<()> {
        let acts = !call.announces.is_empty() || call.targets.iter().any(|to| to.intent.writes());
        let (ask, hides_changes_in) = self.ask_for(&key, &call)?;
        let needs_lease = !ask.regions.is_empty() || !self.blockers(&ask).is_empty();
        let refusal = match self.agents.check_may_write(&key.agent) {
            Err(error) if acts => Some(error),
            _ if needs_lease => self.refuse_if_outlasted(&ask, Some(deadline))?,
            _ => None,
        };
        if let Some(error) = refusal {
            let reply = self.refuse_for_lease(key, &call, &error);
            return self.clients.answer(client, reply);
        }
        let id = ask.id;
        if needs_lease {
            let lease =
                Lease::new(ask, Purpose::Call(key.clone()), limits::EDIT_LEASE, self.now, deadline);
            self.request_lease(Lease { hides_changes_in, ..lease })?;
        }
        let call = Arc::new(call);
        self.clients.start_pending_write(
            client,
            id,
            PendingWrite::Call(key.clone(), Arc::clone(&call)),
        );
        if needs_lease { Ok(()) } else { self.admit(id, key, call) }
    }

    /// Also returns the worktrees in which it may run a commit hook.
    fn ask_for(&mut self, key: &CallKey, call: &Call) -> Result<(Ask, Vec<u32>)> {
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
        let gits = call.shell.iter().flat_map(|shell| &shell.git);
        let hooked = gits.filter_map(|git| self.add_git_regions(&mut ask, git)).collect();
        Ok((ask, hooked))
    }

    /// Checks a call that has its lease, or needs none, and opens it.
    pub(super) fn admit(&mut self, id: LeaseId, key: CallKey, call: Arc<Call>) -> Result<()> {
        self.catch_up_before(
            &call.clone(),
            then(move |engine, ()| {
                let targets = engine.targets_of(&key, &call)?;
                let git = call.shell.iter().flat_map(|shell| shell.git.clone()).collect();
                engine.check(
                    id,
                    key.agent.clone(),
                    targets,
                    git,
                    then(move |engine, rulings: Result<Rulings>| {
                        let reply = rulings
                            .and_then(|rulings| engine.open_checked(id, key, &call, rulings));
                        engine.finish_pending_write(id, reply)
                    }),
                )
            }),
        )
    }

    /// What changed before a command must not pass for its work, nor be gone unseen.
    fn catch_up_before(&mut self, call: &Call, next: Then) -> Result<()> {
        /// Once they are read, only their authors are at stake, and only if the command runs git.
        const PATIENCE: Duration = Duration::from_millis(250);
        let Some(shell) = &call.shell else { return next(self, ()) };
        let may_write_any =
            shell.is_opaque || shell.checks_out || shell.git.iter().any(|it| it.sweep.is_some());
        if !may_write_any && shell.writes.is_empty() {
            return next(self, ());
        }
        let roots = shell.git.iter().map(|git| &git.root).chain([&call.root]);
        let trees: Vec<_> = roots.filter(|_| may_write_any).map(|root| self.tree(root)).collect();
        let places: Vec<_> = shell.writes.iter().map(|it| self.file(&it.place)).collect();
        self.take_news(Freshness::Complete)?;
        let files = self.capture(|file, _| {
            trees.contains(&file.tree)
                || places.iter().any(|it| it.tree == file.tree && file.path.is_within(&it.path))
        })?;
        self.once_journaled_or_after(files, PATIENCE, next)
    }

    fn targets_of(&mut self, key: &CallKey, call: &Call) -> Result<Vec<(File, Intent)>> {
        let mut targets = Vec::new();
        for target in &call.targets {
            let files = self.files_in(&target.place, call.shell.is_some())?;
            let is_whole = matches!(target.intent, Intent::Replace(_) | Intent::Delete);
            if files.is_empty() && is_whole && target.place.shape == Shape::File {
                let ignored = self.file(&target.place);
                self.keep_ignored(&ignored, key, &call.tool)?;
            }
            targets.extend(files.into_iter().map(|file| (file, target.intent.clone())));
        }
        Ok(targets)
    }

    /// The files that the guard answers for in `place`. In a folder, those are the ones it has seen.
    fn files_in(&mut self, place: &Place, is_shell: bool) -> Result<Vec<File>> {
        let file = self.file(place);
        if place.shape != Shape::File {
            let mut paths = self.store.files_below(&file)?;
            let sighted = self
                .backlog
                .sighted()
                .filter(|it| it.tree == file.tree && it.path.is_within(&file.path));
            paths.extend(sighted.filter(|it| it.path != file.path).map(|it| it.path.clone()));
            paths.sort_unstable();
            paths.dedup();
            return Ok(paths.into_iter().map(|path| File { tree: file.tree, path }).collect());
        }
        // Shells write and read logs and build output all day.
        let is_scratch = is_shell
            && self.store.head(&file)?.is_none()
            && self.host.files().is_ignored(&place.root, &place.path);
        Ok(if is_scratch { Vec::new() } else { vec![file] })
    }

    fn open_checked(
        &mut self,
        id: LeaseId,
        key: CallKey,
        call: &Call,
        mut rulings: Rulings,
    ) -> Result<Reply> {
        let mut open = OpenCall { git: std::mem::take(&mut rulings.git), ..self.open_call(call) };
        for ruling in &rulings.files {
            open.files.push(self.call_file(ruling)?);
        }
        let refusal = Refusal::by_guard(self.record_refusals(&key, &call.tool, &mut rulings)?);
        (open.checked_at, open.refused) = (self.store.last_change(), refusal.is_some());
        for note in self.follow_rulings(&key.agent, rulings, open.refused)? {
            self.agents.tell(&key.agent, note);
        }
        let is_needed =
            self.leases.get(id).is_some_and(|it| !open.refused && !it.ask.regions.is_empty());
        if is_needed {
            // The time that the check took is not the tool's.
            self.leases.set_deadline(id, self.now + limits::EDIT_LEASE);
            open.lease = Some(id);
        } else {
            self.end_lease(id, LockEvent::Released, None)?;
        }
        if open.delegates {
            self.agents.start_delegating(&key.agent, self.store.last_change());
        }
        let reply = self.verdict(&key.agent, refusal);
        if let Some(command) = self.command_of(call, &open).filter(|_| !open.refused) {
            self.calls.add_command(key.clone(), command);
        }
        self.calls.open(key, open);
        Ok(reply)
    }

    fn command_of(&mut self, call: &Call, open: &OpenCall) -> Option<Command> {
        let (mut shell, mut writes) = (call.shell.clone().unwrap_or_default(), Vec::new());
        for Writing { place, endings, way } in std::mem::take(&mut shell.writes) {
            let (place, way) = (self.file(&place), way.located(|source| Some(self.file(&source))));
            writes.extend(way.map(|way| Writing { place, endings, way }));
        }
        Command::of(open, &shell, writes)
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
            git: GitState::default(),
        }
    }

    fn call_file(
        &mut self,
        Ruling { file, intent, current, expected, .. }: &Ruling,
    ) -> Result<CallFile> {
        // What is there after the call must be compared with "no file", whatever git had.
        if intent.writes() && !current.exists() && self.store.head(file)?.is_none() {
            self.store.set_head(file, Head { version: None, mode: None, seen: self.now })?;
        }
        for content in expected.iter().chain(intent.writes().then_some(current)) {
            self.store.keep(content, self.now)?;
        }
        Ok(CallFile {
            file: file.clone(),
            intent: intent.clone(),
            checked: current.into(),
            expected: expected.as_ref().map(Known::from),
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
            let data = EditFacts { agent, paths, reason, ..EditFacts::default() };
            self.emit(Happening::Edit(EditEvent::Refused, data))?;
        }
        let reply = self.verdict(&key.agent, Some(Refusal::NoLease(error.clone())));
        self.calls.open(key, open);
        Ok(reply)
    }

    /// A write that didn't pass the guard, and of which nothing is known.
    pub(super) fn unchecked(&mut self, place: &Place) -> Result<CallFile> {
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
    fn verdict(&mut self, agent: &AgentId, refusal: Option<Refusal>) -> Reply {
        let is_heard = refusal.is_some()
            || self.agents.get(agent).is_some_and(|state| state.agent.hears_before);
        Reply::Verdict(Verdict {
            refusal,
            notes: if is_heard { self.take_notes(agent) } else { Vec::new() },
        })
    }
}
