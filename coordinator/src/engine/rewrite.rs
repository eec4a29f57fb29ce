//! Changes that the coordinator makes on request: a patch, an undo or a restore.

use std::sync::Arc;

use mflow_client::history::with_executable;
use mflow_protocol::{
    AgentId, Applied, Ask, Caller, ChangeId, ChangeKind, Error, FilePatch, LeaseId, LeaseKind,
    LockEvent, Reply, RepoPath, Result, Revert, Rewrite, limits,
};
use mflow_text::{Content, Matching, apply_hunks, apply_replacements};

use super::clients::PendingWrite;
use super::drafts::{self, Draft};
use super::guard::Rulings;
use super::jobs::then;
use super::lanes::Findings;
use super::write::{Progress, Write};
use super::{Client, Engine, Parked};
use crate::calls::CallKey;
use crate::guard::Ruling;
use crate::leases::{Lease, Purpose};
use crate::sources::Sources;
use crate::store::{Author, File};
use crate::trees::{file_region, gate};
use crate::wording;

/// A request that waits for its lease.
pub struct Rewriting {
    agent: AgentId,
    files: Vec<File>,
    work: Work,
}

#[derive(Clone)]
enum Work {
    /// With no `tool`, it is from `mflow apply-patch`.
    Patch {
        tool: Option<String>,
        patch: Arc<[FilePatch]>,
    },
    Undo {
        tree: u32,
        files: Arc<[Revert]>,
    },
    Restore {
        change: ChangeId,
        force: bool,
    },
}

impl Rewriting {
    fn key(&self, id: LeaseId) -> CallKey {
        CallKey { agent: self.agent.clone(), id: format!("mflow-{:x}", id.0) }
    }
}

impl Work {
    /// The kind of its changes, and its tool.
    fn in_journal(&self) -> (ChangeKind, &str) {
        match self {
            Self::Patch { tool, .. } => {
                (ChangeKind::Edit, tool.as_deref().unwrap_or("apply-patch"))
            }
            Self::Undo { .. } => (ChangeKind::Undo, "undo"),
            Self::Restore { .. } => (ChangeKind::Restore, "restore"),
        }
    }
}

impl Engine {
    pub(super) fn rewrite(
        &mut self,
        client: Client,
        id: LeaseId,
        caller: &Caller,
        mut inside: Vec<LeaseId>,
        rewrite: Rewrite,
    ) -> Result<()> {
        if let Some(ids) = self.plans.result_of(id) {
            let changes = ids?.iter().map(|id| Ok(self.store.located(*id)?.change));
            let changes = changes.collect::<Result<_>>()?;
            return self
                .clients
                .answer(client, Ok(Reply::Applied(Applied { changes, notes: Vec::new() })));
        }
        if self.leases.has(id) || self.plans.is_open(id) {
            self.clients.park(client, Parked::Lease(id));
            return Ok(());
        }
        let agent = self.identify(client, caller)?;
        self.agents.check_may_write(&agent)?;
        let deadline = match rewrite {
            Rewrite::Tool { wait, .. } => self.now + wait,
            _ => self.now + limits::HOOK_WAIT,
        };
        let (work, mut files): (_, Vec<File>) = match rewrite {
            Rewrite::Patch(patch) => self.plan_patch(None, patch),
            Rewrite::Tool { tool, patch, .. } => self.plan_patch(Some(tool), patch),
            Rewrite::Undo { root, files } => {
                let tree = self.tree(&root);
                let paths = files.iter().map(|it| File { tree, path: it.path.clone() }).collect();
                (Work::Undo { tree, files: files.into() }, paths)
            }
            Rewrite::Dismiss(change) => {
                let dismissed = self.dismiss(change);
                return self.clients.answer(client, dismissed);
            }
            Rewrite::Restore { change, force } => {
                (Work::Restore { change, force }, vec![self.store.located(change)?.file])
            }
        };
        files.sort();
        files.dedup();
        limits::PATHS_PER_REQUEST.check(files.len())?;
        self.check_reach(client, &agent, &files, matches!(work, Work::Patch { .. }))?;
        inside.extend(self.enclosing_leases(&agent));
        let mut ask = Ask {
            inside,
            ..Ask::new(id, agent.clone(), LeaseKind::Edit, files.iter().map(file_region).collect())
        };
        ask.reads.extend(files.first().map(|file| gate(file.tree)));
        if let Some(error) = self.refuse_if_outlasted(&ask, Some(deadline))? {
            return Err(error);
        }
        self.request_lease(Lease::new(
            ask,
            Purpose::Rewrite,
            limits::EDIT_LEASE,
            self.now,
            deadline,
        ))?;
        self.clients.start_pending_write(
            client,
            id,
            PendingWrite::Rewrite(Rewriting { agent, files, work }.into()),
        );
        Ok(())
    }

    fn plan_patch(&mut self, tool: Option<String>, patch: Vec<FilePatch>) -> (Work, Vec<File>) {
        let files = patch.iter().flat_map(FilePatch::paths).map(|place| self.file(place)).collect();
        (Work::Patch { tool, patch: patch.into() }, files)
    }

    pub(super) fn rewrite_granted(&mut self, id: LeaseId, rewriting: Arc<Rewriting>) -> Result<()> {
        match rewriting.work.clone() {
            Work::Patch { patch, .. } => self.check_patch(id, rewriting, patch),
            Work::Undo { tree, files } => {
                self.draft(id, rewriting, move |it, found| drafts::undo(it, found, tree, &files))
            }
            Work::Restore { change, force } => self
                .draft(id, rewriting, move |it, found| drafts::restore(it, found, change, force)),
        }
    }

    fn draft(
        &mut self,
        id: LeaseId,
        rewriting: Arc<Rewriting>,
        work: impl Fn(&mut Sources<'_>, &Findings) -> Result<Draft> + Send + 'static,
    ) -> Result<()> {
        let files = rewriting.files.clone();
        let draft = then(move |engine, found: Findings| {
            let position = engine.store.last_change();
            engine.consult(
                move |sources| work(sources, &found),
                move |engine, draft| match engine
                    .store
                    .has_changed_since(position, &rewriting.files)?
                {
                    true => engine.rewrite_granted(id, rewriting),
                    false => engine.finish_rewrite(id, &rewriting, draft),
                },
            )
        });
        self.once_journaled(files, None, draft)
    }

    fn check_patch(
        &mut self,
        id: LeaseId,
        rewriting: Arc<Rewriting>,
        patch: Arc<[FilePatch]>,
    ) -> Result<()> {
        let intents = patch.iter().flat_map(FilePatch::intents);
        let targets = intents.map(|(place, intent)| (self.file(place), intent)).collect();
        let agent = rewriting.agent.clone();
        let draft = then(move |engine, rulings: Result<Rulings>| {
            let rulings = match rulings {
                Ok(rulings) => rulings,
                Err(error) => return engine.finish_pending_write(id, Err(error)),
            };
            // It is this write that would drop a change made since the guard looked.
            for ruling in &rulings.files {
                if engine.observe(&ruling.file)?.content != ruling.current {
                    return engine.rewrite_granted(id, rewriting);
                }
            }
            let draft = engine.draft_patch(id, &rewriting, &patch, rulings);
            engine.finish_rewrite(id, &rewriting, draft)
        });
        self.check(id, agent, targets, Vec::new(), draft)
    }

    fn finish_rewrite(
        &mut self,
        id: LeaseId,
        rewriting: &Rewriting,
        draft: Result<Draft>,
    ) -> Result<()> {
        let planned = draft.and_then(|draft| self.plan_rewrite(id, rewriting, draft));
        let (progress, mut notes) = match planned {
            Ok(planned) => planned,
            Err(error) => return self.answer_rewrite(id, Err(error)),
        };
        let agent = rewriting.agent.clone();
        let answer = then(move |engine, changes: Result<_>| {
            let applied = changes.map(|changes| {
                notes.extend(engine.take_notes(&agent));
                Applied { changes, notes }
            });
            engine.answer_rewrite(id, applied)
        });
        self.write_in_slices(progress, answer)
    }

    fn answer_rewrite(&mut self, id: LeaseId, applied: Result<Applied>) -> Result<()> {
        self.end_lease(id, LockEvent::Released, None)?;
        self.clients.answer_waiters(id, applied.map(Reply::Applied))
    }

    /// Also returns the draft's notes.
    fn plan_rewrite(
        &mut self,
        id: LeaseId,
        rewriting: &Rewriting,
        draft: Draft,
    ) -> Result<(Progress, Vec<String>)> {
        if !self.leases.has(id) {
            return Err(wording::lease_taken());
        }
        let (key, (kind, tool)) = (rewriting.key(id), rewriting.work.in_journal());
        let author = Author {
            owner: draft.owner,
            ..Author::new(kind, Some(key.agent)).in_call(&key.id, tool)
        };
        let writes = draft.writes.into_values();
        let writes = writes.filter(|write| write.before != write.after || write.mode.is_some());
        let mut progress = self.plan(id, author, writes.collect(), draft.settles, Vec::new())?;
        // A patch's files have only just been looked at.
        progress.reads_again = kind != ChangeKind::Edit;
        Ok((progress, draft.notes))
    }

    fn draft_patch(
        &mut self,
        id: LeaseId,
        rewriting: &Rewriting,
        patch: &[FilePatch],
        mut rulings: Rulings,
    ) -> Result<Draft> {
        let (key, (_, tool), mut draft) =
            (rewriting.key(id), rewriting.work.in_journal(), Draft::default());
        let objections = self.record_refusals(&key, tool, &mut rulings)?;
        if !objections.is_empty() {
            self.follow_rulings(&key.agent, rulings, true)?;
            let next =
                "if a file has changed, base the patch on the current text, with `*** Update File`";
            // To a tool's model, the guard has said what to do next.
            let hint = match rewriting.work {
                Work::Patch { tool: Some(_), .. } => String::new(),
                _ => format!("nothing was written; {next}"),
            };
            return Err(Error::refused(mflow_client::wording::objections(&objections)).hint(hint));
        }
        for Ruling { file, current, is_special, .. } in &rulings.files {
            if *is_special || current.is_link() {
                return Err(Error::refused(format!("{} is not a regular file", file.path))
                    .hint("move it out of the way first"));
            }
            draft
                .writes
                .insert(file.clone(), Write::new(file.clone(), current.clone(), current.clone()));
        }
        patch.iter().try_for_each(|file| self.draft_file(file, &mut draft))?;
        Ok(Draft { notes: self.follow_rulings(&key.agent, rulings, false)?, ..draft })
    }

    fn draft_file(&mut self, patch: &FilePatch, draft: &mut Draft) -> Result<()> {
        let file = self.file(patch.paths().next().expect("every part of a patch has a path"));
        let mode = self
            .store
            .head(&file)?
            .filter(|head| head.version.is_some())
            .and_then(|head| head.mode);
        let write = draft.of(&file);
        let refuse = |path: &RepoPath, why: &str| {
            Err(Error::refused(format!("{path} {why}"))
                .hint("nothing was written; check the patch against the files"))
        };
        let patched = |content: &Content, hunks| {
            let bytes = content
                .bytes()
                .map(|bytes| apply_hunks(bytes, hunks, Matching::Unique))
                .transpose();
            bytes
                .map(|bytes| bytes.map_or_else(|| content.clone(), Content::new))
                .map_err(|error| wording::bad_hunk(&file.path, &error))
        };
        match patch {
            FilePatch::Add { must_be_new: true, .. } if write.after.exists() => {
                return refuse(&file.path, "exists already");
            }
            FilePatch::Add { content, executable, .. } => {
                (write.after, write.mode) = (content.as_str().into(), new_mode(mode, *executable))
            }
            FilePatch::Edit { replacements, .. } if write.after.exists() => {
                let Some(bytes) = write.after.bytes() else {
                    return refuse(&file.path, "is too large to edit");
                };
                let edited = apply_replacements(bytes, replacements);
                write.after =
                    Content::new(edited.map_err(|miss| wording::bad_anchor(&file.path, &miss))?);
            }
            FilePatch::Edit { .. } => return refuse(&file.path, "doesn't exist"),
            _ if !write.after.exists() => return refuse(&file.path, "doesn't exist"),
            FilePatch::Delete { hunks, .. }
                if !hunks.is_empty() && !patched(&write.after, hunks)?.lines().is_empty() =>
            {
                return refuse(&file.path, "has lines that its deletion doesn't list");
            }
            FilePatch::Delete { .. } => write.after = Content::ABSENT,
            FilePatch::Update { .. } if write.after.bytes().is_none() => {
                return refuse(&file.path, "is too large to patch");
            }
            FilePatch::Update { move_to, hunks, executable, .. } => {
                (write.after, write.mode) =
                    (patched(&write.after, hunks)?, new_mode(mode, *executable));
                if let Some(destination) =
                    move_to.as_ref().map(|place| self.file(place)).filter(|to| *to != file)
                {
                    let moved = (
                        std::mem::replace(&mut write.after, Content::ABSENT),
                        write.mode.take().or(mode),
                    );
                    let arrival = draft.of(&destination);
                    if arrival.after.exists() {
                        return refuse(&destination.path, "exists already");
                    }
                    (arrival.after, arrival.mode) = moved;
                }
            }
        }
        Ok(())
    }
}

/// `None` where the mode is to stay as it is.
fn new_mode(mode: Option<u32>, executable: Option<bool>) -> Option<u32> {
    Some(with_executable(mode, executable?)).filter(|wanted| *wanted != mode.unwrap_or(0o644))
}
