//! Puts a request's writes to the guard, and acts on its rulings.

use std::sync::Arc;

use mflow_protocol::{
    AgentId, ChangeKind, EditEvent, EditFacts, GitUse, Happening, Intent, LeaseId, LockEvent,
    Objection, Reply, Result, StaleFile,
};

use super::Engine;
use super::jobs::{Then, then};
use super::lanes::Findings;
use crate::calls::{CallKey, GitState};
use crate::guard::{self, Attempt, Refusal, Ruling, StaleWrite, Writer, git};
use crate::sources::Sources;
use crate::store::{Author, File};
use crate::wording;

pub struct Rulings {
    pub files: Vec<Ruling>,
    pub git: GitState,
    git_refusal: Option<git::Refusal>,
}

/// What one pending write is about to do.
struct Check {
    id: LeaseId,
    has_lease: bool,
    agent: AgentId,
    targets: Vec<(File, Intent)>,
    git: Vec<(u32, GitUse)>,
}

impl Check {
    fn written(&self) -> impl Iterator<Item = &File> {
        self.targets.iter().filter(|(_, intent)| intent.writes()).map(|(file, _)| file)
    }
}

impl Engine {
    /// `next` gets rulings on the files as they are when it runs, unless nobody waits for pending write `id` by then.
    pub(super) fn check(
        &mut self,
        id: LeaseId,
        agent: AgentId,
        targets: Vec<(File, Intent)>,
        git: Vec<GitUse>,
        next: Then<Result<Rulings>>,
    ) -> Result<()> {
        let git = git.into_iter().map(|git| (self.tree(&git.root), git)).collect();
        let has_lease = self.clients.was_granted(id);
        self.start_check(Arc::new(Check { id, has_lease, agent, targets, git }), next)
    }

    fn start_check(&mut self, check: Arc<Check>, next: Then<Result<Rulings>>) -> Result<()> {
        let twins: Vec<_> =
            check.written().flat_map(|file| self.in_other_worktrees(file)).collect();
        let mut files: Vec<_> =
            check.targets.iter().map(|(file, _)| file).chain(&twins).cloned().collect();
        // An edit may be on disk, and its after-hook still on its way.
        if check.git.iter().any(|(_, git)| git.sweep.is_some()) {
            let changed = self.backlog.changed().map(|(file, _)| file);
            files.extend(changed.filter(|file| self.calls.is_written(file)).cloned());
        }
        self.once_journaled(
            files,
            None,
            then(move |engine, found| {
                let unmerged = check.written().cloned().chain(twins).collect();
                engine.review_origins(
                    unmerged,
                    then(move |engine, ()| engine.ask_guard(check, &found, next)),
                )
            }),
        )
    }

    fn ask_guard(
        &mut self,
        check: Arc<Check>,
        found: &Findings,
        next: Then<Result<Rulings>>,
    ) -> Result<()> {
        let writer = Writer::new(&check.agent, self.agents.get(&check.agent));
        let mut attempts = Vec::new();
        for (file, intent) in &check.targets {
            let elsewhere =
                if intent.writes() { self.changes_elsewhere(file)? } else { Vec::new() };
            attempts.push(Attempt {
                file: file.clone(),
                intent: intent.clone(),
                found: found[file].clone(),
                elsewhere,
            });
        }
        let git = self.git_attempt(&check);
        let rule = move |sources: &mut Sources<'_>| {
            let files = attempts
                .iter()
                .map(|it| guard::check(sources, &writer, it))
                .collect::<Result<_>>()?;
            let (git, git_refusal) = git.check(sources)?;
            Ok(Rulings { files, git, git_refusal })
        };
        let position = self.store.last_change();
        self.consult(rule, move |engine, rulings| {
            if engine.clients.pending_write(check.id).is_none() {
                return Ok(());
            }
            if check.has_lease && !engine.leases.has(check.id) {
                return next(engine, Err(wording::lease_taken()));
            }
            match engine.store.has_changed_since(position, check.targets.iter().map(|it| &it.0))? {
                true => engine.start_check(check, next),
                false => next(engine, rulings),
            }
        })
    }

    fn git_attempt(&self, Check { agent, git, .. }: &Check) -> git::Attempt {
        let others = self.agents.ids().filter(|other| !git.is_empty() && !agent.covers(other));
        git::Attempt {
            agent: agent.clone(),
            commands: git.clone(),
            others: others.cloned().collect(),
            stashes: self.agents.others_stashes(agent),
        }
    }

    /// Answers a pending write's clients. If it failed, its lease goes.
    pub(super) fn finish_pending_write(
        &mut self,
        id: LeaseId,
        answer: Result<Reply>,
    ) -> Result<()> {
        if answer.is_err() {
            self.end_lease(id, LockEvent::Released, None)?;
        }
        self.clients.answer_waiters(id, answer)
    }

    /// Journals and announces what was refused.
    pub(super) fn record_refusals(
        &mut self,
        key: &CallKey,
        tool: &str,
        rulings: &mut Rulings,
    ) -> Result<Vec<Objection>> {
        let mut objections = Vec::new();
        for Ruling { file, refusal, overlaps, .. } in &mut rulings.files {
            overlaps
                .drain(..)
                .try_for_each(|event| self.emit(Happening::Edit(EditEvent::Overlap, event)))?;
            objections.push(match refusal {
                None => continue,
                Some(Refusal::Stale(stale)) => {
                    // A file is kept from others only for an agent that is told so.
                    stale.earns_reservation &=
                        objections.len() < mflow_protocol::Refusal::MOST_EXPLAINED;
                    self.record_stale(key, tool, file, stale)?
                }
                Some(Refusal::Other(objection)) => objection.clone(),
            });
        }
        if let Some(git::Refusal { objection, event }) = rulings.git_refusal.take() {
            self.emit(Happening::Edit(EditEvent::Refused, event))?;
            objections.push(objection);
        }
        Ok(objections)
    }

    fn record_stale(
        &mut self,
        key: &CallKey,
        tool: &str,
        file: &File,
        stale: &StaleWrite,
    ) -> Result<Objection> {
        let author =
            Author::new(ChangeKind::Refused, Some(key.agent.clone())).in_call(&key.id, tool);
        let kept = stale
            .kept
            .clone()
            .map(|(base, content)| self.keep_version(file, author, base, content));
        let kept = kept.transpose()?;
        let is_reserved = stale.earns_reservation && self.reserve(&key.agent, file)?;
        let reason = if stale.file.has_read {
            "it changed since it was read"
        } else {
            "it has not been read"
        };
        let data = EditFacts {
            agent: Some(key.agent.clone()),
            paths: vec![file.path.as_str().to_owned()],
            others: stale.file.others.known(),
            change: kept,
            reason: Some(reason.to_owned()),
            ..EditFacts::default()
        };
        self.emit(Happening::Edit(EditEvent::Refused, data))?;
        Ok(Objection::Stale(StaleFile { kept, is_reserved, ..stale.file.clone() }.into()))
    }

    /// Stores what the agent now knows of each file, and returns the notes for it.
    pub(super) fn follow_rulings(
        &mut self,
        agent: &AgentId,
        rulings: Rulings,
        is_refused: bool,
    ) -> Result<Vec<String>> {
        let mut all_notes = Vec::new();
        // A file that passed counts for nothing if another stops the call.
        let counts = |ruling: &Ruling| ruling.refusal.is_some() || !is_refused;
        for Ruling { file, view, notes, .. } in rulings.files.into_iter().filter(counts) {
            let Some(view) = view else { continue };
            self.store.set_view(agent, &file, &view, self.now)?;
            all_notes.extend(notes);
            if !is_refused {
                self.end_reservations(agent, Some(&file))?;
            }
        }
        Ok(all_notes)
    }
}
