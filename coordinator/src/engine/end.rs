//! A tool call's end: what it did is journaled, and its lease goes.

use std::time::Duration;

use mflow_platform::os::{Process, ProcessInfo};
use mflow_protocol::{
    Agent, AgentId, CallEnd, Condition, EditEvent, EditFacts, Happening, LockEvent, Outcome, Reply,
    RepoPath, Result, Root, Shape, Timestamp, limits,
};

use super::jobs::{Then, then};
use super::{Client, Engine, Parked};
use crate::agents::LastEdit;
use crate::calls::{CallKey, Command, GitState, OpenCall, Phase};
use crate::guard::{self, git::LATEST_STASH};
use crate::host::Freshness;
use crate::journal::Clues;
use crate::sources::Sources;
use crate::store::File;

impl Engine {
    pub(super) fn end(
        &mut self,
        client: Client,
        agent: &Agent,
        root: &Root,
        end: CallEnd,
    ) -> Result<()> {
        self.note_alive(client, agent, root)?;
        let key = CallKey { agent: agent.id.clone(), id: end.id.clone() };
        for target in end.actual.iter().filter(|target| target.place.shape == Shape::File) {
            let actual = self.unchecked(&target.place)?;
            self.calls.redirect(&key, actual);
        }
        let ran = end.outcome == Outcome::Done;
        match self.calls.get(&key) {
            Some(open) if open.refused && ran => self.note_violation(&key)?,
            Some(open) if open.refused => drop(self.calls.close(&key)),
            _ => {}
        }
        let ticket = self.clients.ticket(client);
        let (own, outcome) = (key.clone(), end.outcome);
        let close = then(move |engine, ()| {
            engine.close(&own, outcome)?;
            // The reply carries the news of a repair, so it waits for any that this call made necessary.
            if engine.clients.redeem(ticket) {
                let until = engine.now + limits::HOOK_WAIT;
                engine.clients.park(client, Parked::Repairs { agent: own.agent, until });
            }
            Ok(())
        });
        let files = self.calls.get(&key).into_iter().flat_map(|open| &open.files);
        let files = files.map(|target| target.file.clone()).collect();
        self.once_journaled(
            files,
            ran.then(|| key.clone()),
            then(move |engine, _| {
                /// After this, what it has still to hear of its changes comes with its next call.
                const PATIENCE: Duration = Duration::from_secs(5);
                let changed = engine.end_command(Some(client), &key, &end)?;
                engine.once_journaled_or_after(
                    changed,
                    PATIENCE,
                    then(move |engine, ()| engine.note_reads(key, end, close)),
                )
            }),
        )
    }

    fn note_reads(&mut self, key: CallKey, end: CallEnd, next: Then) -> Result<()> {
        let Some(open) = self.calls.get(&key).filter(|_| end.outcome != Outcome::Unknown) else {
            return next(self, ());
        };
        let reads: Vec<_> = open.files.iter().filter(|it| !it.intent.writes()).cloned().collect();
        let (agent, checked_at) = (key.agent.clone(), open.checked_at);
        let look = move |sources: &mut Sources<'_>| {
            let seen = reads
                .iter()
                .map(|target| Ok((target.clone(), guard::lines_read(sources, target, &end)?)));
            seen.collect::<Result<Vec<_>>>()
        };
        self.consult(look, move |engine, seen| {
            for (target, lines) in seen? {
                let Some(lines) = lines else { continue };
                let view = engine
                    .work_here(|it| guard::note_read(it, &agent, &target, checked_at, lines))?;
                if let Some(view) = view {
                    engine.store.set_view(&agent, &target.file, &view, engine.now)?;
                }
            }
            next(engine, ())
        })
    }

    /// The files that these calls may have written.
    pub(super) fn files_of_calls(&self, keys: &[CallKey]) -> Vec<File> {
        let calls = keys.iter().filter_map(|key| self.calls.get(key)).filter(|open| !open.refused);
        calls.flat_map(OpenCall::writes).map(|target| target.file.clone()).collect()
    }

    /// For calls that sent no after-hook, once their files are journaled.
    pub(super) fn close_calls(&mut self, keys: &[CallKey], outcome: Outcome) -> Result<()> {
        for key in keys {
            if self.calls.get(key).is_some_and(|open| open.refused) {
                self.calls.close(key);
            } else if self.calls.get(key).is_some() {
                self.end_command(None, key, &CallEnd::new(key.id.clone(), outcome))?;
                self.close(key, outcome)?;
            }
        }
        Ok(())
    }

    fn close(&mut self, key: &CallKey, outcome: Outcome) -> Result<()> {
        let Some(open) = self.calls.close(key) else { return Ok(()) };
        let ran = outcome == Outcome::Done;
        self.forget_commands();
        self.note_stash(&key.agent, &open.git);
        if open.delegates && !self.calls.of(&key.agent).any(|(_, other)| other.delegates) {
            self.agents.stop_delegating(&key.agent, self.store.last_change());
        }
        for target in open.writes() {
            // That a shell command ran is no promise that it got as far as this write.
            self.check_for_late_write(key, &open, target, ran && !open.is_shell)?;
        }
        if let Some(id) = open.lease {
            self.end_lease(id, LockEvent::Released, None)?;
        }
        if ran && open.is_edit() {
            let (after, until) = (self.store.last_change(), self.now + limits::AFTER_HOOKS);
            let files = open.writes().map(|target| target.file.clone()).collect();
            self.agents.set_last_edit(
                &key.agent,
                Some(LastEdit { files, call: key.id.clone(), after, until }),
            );
        }
        Ok(())
    }

    fn note_stash(&mut self, agent: &AgentId, state: &GitState) {
        let (Some(before), Some(tree)) = (&state.stash_before, state.trees.first()) else { return };
        let latest = self.host.files().resolve_object(self.trees.root(*tree), LATEST_STASH);
        if let Some(object) = latest.filter(|object| object != before) {
            self.agents.note_stash(object, agent);
        }
    }

    /// A refused call ran all the same.
    fn note_violation(&mut self, key: &CallKey) -> Result<()> {
        let Some(open) = self.calls.get(key) else { return Ok(()) };
        self.agents.note_violation(&key.agent, open.tree, self.now);
        let data = EditFacts {
            agent: Some(key.agent.clone()),
            paths: open.writes().map(|target| target.file.path.as_str().to_owned()).collect(),
            reason: Some(format!("{} ran although it was refused", open.tool)),
            ..EditFacts::default()
        };
        self.emit(Happening::Edit(EditEvent::Violation, data))
    }

    /// Returns the first files that it may have changed, and that are not journaled yet.
    /// `client` is its after-hook, if it has one.
    fn end_command(
        &mut self,
        client: Option<Client>,
        key: &CallKey,
        end: &CallEnd,
    ) -> Result<Vec<File>> {
        /// Covers the time that hooks and the harness take around the tool.
        const SLACK: Duration = Duration::from_secs(2);
        let Some(command) = self.calls.command(key).filter(|it| it.is_running()).cloned() else {
            return Ok(Vec::new());
        };
        let mut changed = Vec::new();
        if self.calls.get(key).is_some_and(|open| open.is_shell) {
            self.take_news(Freshness::Complete)?;
            changed = self.capture(|file, clues| {
                clues.is_some_and(|it| it.suspects.ever.contains(key)) && command.could_write(file)
            })?;
        }
        // Before this it sat at a prompt, or it may never have come to its output.
        let ran_from = match (end.outcome, end.ran_for) {
            _ if command.condition != Condition::Always && !end.has_succeeded => {
                Timestamp(u64::MAX)
            }
            (Outcome::Done, Some(ran)) => self.now - ran.saturating_add(SLACK),
            (Outcome::Done, None) => Timestamp(0),
            _ => Timestamp(u64::MAX),
        };
        self.take_back_guesses(key, |change| change.time < ran_from)?;
        let root = self.trees.root(command.trees[0]).clone();
        let phase = self.phase_after(client, &key.agent, &root, command.began, end);
        self.calls.end_command(key, phase, ran_from);
        self.agents.note_shell(&key.agent, command.began, self.now);
        Ok(changed)
    }

    fn phase_after(
        &mut self,
        client: Option<Client>,
        agent: &AgentId,
        root: &Root,
        began: Timestamp,
        end: &CallEnd,
    ) -> Phase {
        // Codex says nothing of a command that it has stopped waiting for.
        if !end.leaves_job && end.outcome != Outcome::Unknown {
            return Phase::Over;
        }
        let harness = self.agents.get(agent).and_then(|state| state.process);
        let is_in_sight = client.map_or(harness.is_some(), |client| client.shares_pids);
        let Some(started) = self.host.processes_since(root, began).filter(|_| is_in_sight) else {
            return if end.leaves_job { Phase::Background(Vec::new()) } else { Phase::Over };
        };
        let hook: Vec<_> =
            client.into_iter().flat_map(|it| self.lineage(it).collect::<Vec<_>>()).collect();
        let is_job = |(info, is_inside): &&(ProcessInfo, bool)| {
            let is_child = harness.is_some_and(|harness| info.parent == harness.pid);
            !hook.contains(info) && (is_child || (end.leaves_job && *is_inside))
        };
        let processes: Vec<_> =
            started.iter().filter(is_job).map(|(info, _)| info.process).collect();
        processes.iter().for_each(|process| self.host.watch_process(*process));
        if processes.is_empty() { Phase::Over } else { Phase::Background(processes) }
    }

    /// Ends the background jobs that only this process, or only this agent, kept going.
    pub(super) fn end_background_jobs(
        &mut self,
        process: Option<Process>,
        agent: Option<&AgentId>,
    ) -> Result<()> {
        let keys = self.calls.jobs_of(process, agent);
        if !keys.is_empty() {
            self.take_news(Freshness::Complete)?;
            keys.iter().for_each(|key| self.calls.end_job(key, process));
            self.forget_commands();
        }
        Ok(())
    }

    /// A commit's hooks have just run. Their formatting of its files is the committing agent's.
    pub(super) fn journal_commit_hooks(
        &mut self,
        client: Client,
        root: &Root,
        agent: AgentId,
        paths: Vec<RepoPath>,
    ) -> Result<()> {
        let (tree, key) = (self.tree(root), CallKey { agent, id: format!("hooks-{}", self.now.0) });
        let files: Vec<_> = paths.into_iter().map(|path| File { tree, path }).collect();
        self.take_news(Freshness::Complete)?;
        self.read_all_news()?;
        self.calls.add_command(key.clone(), Command::of_commit_hooks(tree, &files));
        let clues = Clues { suspects: self.calls.suspects_now().into(), time: self.now };
        for file in &files {
            self.backlog.report_with_suspect(file.clone(), clues.clone(), &key);
        }
        let ticket = self.clients.ticket(client);
        self.once_journaled(
            files,
            None,
            then(move |engine, _| engine.clients.answer_ticket(ticket, Ok(Reply::Done))),
        )
    }
}
