//! Changes that the coordinator makes on request: a patch, an undo or a restore.

use std::collections::BTreeMap;
use std::sync::Arc;

use mflow_client::history::with_executable;
use mflow_protocol::{
    AgentId, Applied, Ask, Caller, Change, ChangeId, ChangeKind, Error, FilePatch, LeaseId,
    LeaseKind, LockEvent, Reply, RepoPath, Result, Revert, Rewrite, limits,
};
use mflow_text::{Content, Matching, apply_hunks, apply_replacements, merge};

use super::clients::PendingWrite;
use super::guard::Rulings;
use super::jobs::then;
use super::write::{Progress, Write, keeps_changing};
use super::{Client, Engine, Parked};
use crate::calls::CallKey;
use crate::guard::Ruling;
use crate::journal::{Transition, comeback, return_to_earlier};
use crate::leases::{Lease, Purpose};
use crate::store::{Author, File, Located};
use crate::trees::{file_region, gate};
use crate::wording;

const APPLY_PATCH: &str = "apply-patch";

/// A request that waits for its lease.
pub struct Rewriting {
    agent: AgentId,
    files: Vec<File>,
    work: Work,
}

enum Work {
    /// With no `tool`, it is from `mflow apply-patch`.
    Patch {
        tool: Option<String>,
        patch: Vec<FilePatch>,
    },
    Undo {
        tree: u32,
        files: Vec<Revert>,
    },
    Restore {
        change: ChangeId,
        force: bool,
    },
}

/// The files as they will be, while a rewrite is worked out.
#[derive(Default)]
struct Draft {
    writes: BTreeMap<File, Write>,
    settles: Vec<ChangeId>,
    /// Whose work a restore brings back.
    owner: Option<AgentId>,
}

impl Draft {
    fn of(&mut self, file: &File) -> &mut Write {
        self.writes.get_mut(file).expect("the guard rules on every file of a patch")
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
        if let Some(changes) = self.plans.result_of(id) {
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
                (Work::Undo { tree, files }, paths)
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
        (Work::Patch { tool, patch }, files)
    }

    pub(super) fn rewrite_granted(&mut self, id: LeaseId, rewriting: Arc<Rewriting>) -> Result<()> {
        let Work::Patch { patch, .. } = &rewriting.work else {
            let files = rewriting.files.clone();
            return self.once_journaled(
                files,
                None,
                then(move |engine, _| engine.finish_rewrite(id, &rewriting, None)),
            );
        };
        let targets = patch
            .iter()
            .flat_map(FilePatch::intents)
            .map(|(place, intent)| (self.file(place), intent))
            .collect();
        self.check(
            id,
            rewriting.agent.clone(),
            targets,
            Vec::new(),
            then(move |engine, rulings: Result<Rulings>| {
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
                engine.finish_rewrite(id, &rewriting, Some(rulings))
            }),
        )
    }

    fn finish_rewrite(
        &mut self,
        id: LeaseId,
        rewriting: &Rewriting,
        rulings: Option<Rulings>,
    ) -> Result<()> {
        let planned = match self.leases.has(id) {
            true => self.plan_rewrite(id, rewriting, rulings),
            false => Err(wording::lease_taken()),
        };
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

    /// A patch comes with the guard's rulings. Returns the guard's notes too.
    fn plan_rewrite(
        &mut self,
        id: LeaseId,
        rewriting: &Rewriting,
        rulings: Option<Rulings>,
    ) -> Result<(Progress, Vec<String>)> {
        let key = CallKey { agent: rewriting.agent.clone(), id: format!("mflow-{:x}", id.0) };
        let (mut draft, mut notes) = (Draft::default(), Vec::new());
        let (kind, tool) = match &rewriting.work {
            Work::Patch { tool, patch } => {
                if let Some(rulings) = rulings {
                    notes = self.draft_patch(&key, tool.as_deref(), patch, rulings, &mut draft)?;
                }
                (ChangeKind::Edit, tool.as_deref().unwrap_or(APPLY_PATCH))
            }
            Work::Undo { tree, files } => {
                files
                    .iter()
                    .try_for_each(|file| self.draft_undo(*tree, file.clone(), &mut draft))?;
                (ChangeKind::Undo, "undo")
            }
            Work::Restore { change, force } => {
                self.draft_restore(*change, *force, &mut draft)?;
                (ChangeKind::Restore, "restore")
            }
        };
        let writes = draft
            .writes
            .into_values()
            .filter(|write| write.before != write.after || write.mode.is_some());
        let author = Author {
            owner: draft.owner,
            ..Author::new(kind, Some(key.agent.clone())).in_call(&key.id, tool)
        };
        Ok((self.plan(id, author, writes.collect(), draft.settles, Vec::new())?, notes))
    }

    /// Returns the guard's notes for a caller that has no hooks to hear them through.
    fn draft_patch(
        &mut self,
        key: &CallKey,
        tool: Option<&str>,
        patch: &[FilePatch],
        mut rulings: Rulings,
        draft: &mut Draft,
    ) -> Result<Vec<String>> {
        let objections = self.record_refusals(key, tool.unwrap_or(APPLY_PATCH), &mut rulings)?;
        if !objections.is_empty() {
            self.follow_rulings(&key.agent, rulings, true)?;
            let next =
                "if a file has changed, base the patch on the current text, with `*** Update File`";
            // To a tool's model, the guard has said what to do next.
            let hint =
                tool.map_or_else(|| format!("nothing was written; {next}"), |_| String::new());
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
        patch.iter().try_for_each(|file| self.draft_file(file, draft))?;
        self.follow_rulings(&key.agent, rulings, false)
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

    fn draft_undo(&mut self, tree: u32, revert: Revert, draft: &mut Draft) -> Result<()> {
        let file = File { tree, path: revert.path };
        let current = self.observe(&file)?.content;
        let last = self.store.latest_change(&file)?;
        let undone = revert
            .changes
            .iter()
            .map(|id| Ok(self.store.located(*id)?.change))
            .collect::<Result<Vec<_>>>()?;
        if last.is_none_or(|last| last.id != revert.at) || undone.iter().any(|it| it.settled) {
            return Err(keeps_changing(&file.path));
        }
        let after = match revert.content {
            Some(content) => content.as_str().into(),
            None => self.store.content(revert.version)?,
        };
        let reversal = undone.iter().map(Change::inverse).collect();
        draft.writes.insert(
            file.clone(),
            Write { mode: revert.mode, reversal, ..Write::new(file, current, after) },
        );
        draft.settles.extend(revert.changes);
        Ok(())
    }

    fn draft_restore(&mut self, id: ChangeId, force: bool, draft: &mut Draft) -> Result<()> {
        const FORCE: &str =
            "with --force it wins where they overlap, and `mflow undo` takes that back";
        let Located { change, file, .. } = self.store.located(id)?;
        let (before, after) =
            (self.store.content(change.before)?, self.store.content(change.after)?);
        let found = self.observe(&file)?;
        let merged = merge(&before, &after, &found.content);
        if !merged.conflicts.is_empty() && !force {
            return Err(Error::refused(format!(
                "change {id} overlaps what {} holds now",
                file.path
            ))
            .hint(format!("`mflow show {id}` prints it; {FORCE}")));
        }
        let mode = change.mode_after.filter(|_| !found.content.exists() && merged.content.exists());
        let step = Transition {
            before: found.content,
            after: merged.content,
            modes: [found.mode, mode.or(found.mode)],
        };
        let history = self.store.history(&file, ChangeId(0), limits::CHANGES_CHECKED_FOR_LOSS)?;
        let comeback = self.work_here(|it| comeback(it, &history, &step))?.map(Change::inverse);
        let reversal = return_to_earlier(&history.changes, &step).or(comeback).unwrap_or_default();
        draft.writes.insert(
            file.clone(),
            Write { mode, reversal, ..Write::new(file, step.before, step.after) },
        );
        draft.settles.extend((!change.kind.is_applied()).then_some(id));
        draft.owner = change.worker().cloned();
        Ok(())
    }
}

/// `None` where the mode is to stay as it is.
fn new_mode(mode: Option<u32>, executable: Option<bool>) -> Option<u32> {
    Some(with_executable(mode, executable?)).filter(|wanted| *wanted != mode.unwrap_or(0o644))
}
