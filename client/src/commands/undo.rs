//! Reverts the chosen changes, and keeps everything else in the files.

use std::collections::BTreeSet;
use std::time::Duration;

use mflow_platform::files::changed_at;
use mflow_platform::git::{Git, Reader, git_dir};
use mflow_protocol::{
    AgentId, Applied, Caller, Change, ChangeKind, Code, Error, LeaseId, LeaseKind, LockRequest,
    Place, RepoPath, Request, Result, Revert, Rewrite, Selected, Selection, Shape, limits, text,
};

use super::choice::{if_taken_by_git, in_the_way, numbers, paths_of};
use super::merging::{Merger, OnDisk, history_of};
use super::{Choice, Preview};
use crate::history::{
    Conflict, Form, Load, Pending, Purpose, Replay, State, Step, Uncommitted, names, steps,
};
use crate::{Client, new_id};

/// The changes that a selection means on disk.
pub(super) struct Chosen {
    /// In the journal's order.
    pub steps: Vec<Step>,
    /// The others that are still in the files.
    pub left: Vec<Change>,
    /// Selected, but committed or only moved about by git.
    spared: Vec<Change>,
}

impl Chosen {
    pub fn find(
        choice: &Choice,
        selected: &Selected,
        mut git: Option<&mut Reader>,
        load: Load<'_>,
    ) -> Result<Self> {
        let (is_by_position, is_turn) = (choice.selection.is_by_position(), choice.selection.turn);
        let head = git
            .as_mut()
            .filter(|_| !is_by_position && !is_turn)
            .map(|git| git.resolve("HEAD"))
            .transpose()?
            .flatten();
        let mut uncommitted = Vec::new();
        for history in &selected.files {
            uncommitted.push(match &mut git {
                // An agent is sent here in place of `git reset --hard`, which stops at the last commit.
                Some(git) if !is_by_position && !is_turn => {
                    Uncommitted::find(history, head.as_deref(), git, load)?
                }
                _ => Uncommitted::all(history),
            });
        }
        Uncommitted::follow_moves(&mut uncommitted, &selected.moves);
        Uncommitted::follow_renames(&mut uncommitted);
        for Uncommitted { history, pending, .. } in &mut uncommitted {
            match is_by_position {
                true => {
                    let unsettled = history.changes.iter().filter(|it| !it.settled);
                    *pending = unsettled.map(Pending::plain).collect();
                }
                // Picked by author or path, an undo stays, or a second would bring back what the first took out.
                false => pending.retain(|it| it.change.kind != ChangeKind::Undo),
            }
        }
        choice.check_decided(selected, uncommitted.iter().flat_map(|it| &it.pending), load)?;

        let purpose = if is_by_position { Purpose::UndoByPosition } else { Purpose::Undo };
        let mut chosen = Self { steps: Vec::new(), left: Vec::new(), spared: Vec::new() };
        for file in uncommitted {
            let takes = |change: &Change| choice.takes(selected, change);
            chosen.steps.extend(steps(&file, &selected.moves, takes, purpose, load)?);
            let Uncommitted { history, pending, .. } = file;
            let open: BTreeSet<_> = pending.iter().map(|it| it.change.id).collect();
            let is_spared = |it: &&Change| {
                let is_gone = it.settled || !it.reversal.is_empty();
                selected.changes.contains(&it.id)
                    && !is_gone
                    && if it.kind == ChangeKind::Git { !takes(it) } else { !open.contains(&it.id) }
            };
            chosen.spared.extend(history.changes.iter().filter(is_spared).cloned());
            chosen.left.extend(pending.into_iter().map(|it| it.change).filter(|it| !takes(it)));
        }
        chosen.steps.sort_by_key(|step| step.change.id);
        Ok(chosen)
    }
}

struct Plan {
    files: Vec<Revert>,
    preview: Preview,
}

impl Client {
    pub fn undo(
        &mut self,
        caller: Caller,
        inside: Vec<LeaseId>,
        choice: &Choice,
    ) -> Result<Applied> {
        let agent: AgentId = self.ask(&Request::Identify(caller))?;
        let (mut inside, mut hold) = (inside, None);
        let applied = loop {
            let attempt =
                self.plan_undo(&agent, choice, false).and_then(|Plan { files, preview }| {
                    let (root, caller) = (self.worktree.root(), Caller::Named(agent.clone()));
                    let place = |it: &Revert| Place {
                        root: root.clone(),
                        path: it.path.clone(),
                        shape: Shape::File,
                    };
                    let places = files.iter().map(place).collect();
                    match self.rewrite(
                        caller.clone(),
                        inside.clone(),
                        Rewrite::Undo { root, files },
                    ) {
                        // A file has changed meanwhile. The next try keeps other agents off them.
                        Err(error) if error.code == Code::Cancelled && hold.is_none() => {
                            let lock = LockRequest::new(
                                new_id(),
                                caller,
                                LeaseKind::Command,
                                places,
                                limits::DEFAULT_LOCK,
                            );
                            inside.push(
                                hold.insert(self.lock(LockRequest {
                                    wait: Some(limits::HOOK_WAIT),
                                    inside: inside.clone(),
                                    ..lock
                                })?)
                                .id,
                            );
                            Ok(None)
                        }
                        applied => applied.map(|it| {
                            Some(Applied { notes: [preview.notes, it.notes].concat(), ..it })
                        }),
                    }
                });
            if let Some(applied) = attempt.transpose() {
                break applied;
            }
        };
        hold.map(|lease| self.drop_lease(&lease)).transpose()?;
        applied
    }

    /// The diff that the undo would make.
    pub fn preview_undo(&mut self, caller: Caller, choice: &Choice) -> Result<Preview> {
        let agent: AgentId = self.ask(&Request::Identify(caller))?;
        Ok(self.plan_undo(&agent, choice, true)?.preview)
    }

    fn plan_undo(&mut self, caller: &AgentId, choice: &Choice, shows_diff: bool) -> Result<Plan> {
        let (selection, caller) = (choice.selection.clone(), Some(caller.clone()));
        let with_earlier = !selection.is_by_position() && !selection.turn;
        let selected: Selected = self.ask(&Request::Select { selection, with_earlier, caller })?;
        let mut toolkit = self.toolkit()?;
        let latest = selected.files.iter().filter_map(|file| file.changes.last());
        let latest = latest.filter(|change| selected.changes.contains(&change.id));
        toolkit.versions.read_ahead(latest.flat_map(|change| [change.before, change.after]))?;
        let load = &|version| toolkit.versions.load(version);
        let chosen = Chosen::find(choice, &selected, toolkit.git.as_mut(), load)?;
        if chosen.steps.is_empty() {
            return Err(nothing_to_undo(&chosen, &selected));
        }
        let last_change =
            |path: &RepoPath| history_of(&selected.files, path).and_then(|it| it.changes.last());
        let start = |path: &RepoPath| {
            let (version, mode) =
                last_change(path).map(|last| (last.after, last.mode_after)).unwrap_or_default();
            Ok(State { form: Form::Disk(load(version)?), mode })
        };
        let merger = Merger { git: toolkit.git.as_mut(), files: &selected.files, load };
        let mut replay = Replay::new(OnDisk { merger, start }, &selected.moves, load);
        if let Some(conflict) = replay.run(&chosen.steps, true)?.first() {
            return Err(cannot_undo(conflict, &chosen, &selected, load)?);
        }

        let mut plan = Plan { files: Vec::new(), preview: Preview::default() };
        for (path, state) in &replay.files {
            let (Some(last), Form::Disk(content)) = (last_change(path), &state.form) else {
                continue;
            };
            let steps = replay.applied.get(path).into_iter().flatten();
            let changes: BTreeSet<_> =
                steps.flat_map(|step| &step.whole).map(|it| it.change.id).collect();
            let mode = state.mode.filter(|_| {
                content.exists() && (last.after.is_none() || state.mode != last.mode_after)
            });
            if content.version() == last.after && mode.is_none() && changes.is_empty() {
                continue;
            }
            if content.bytes().is_none() && content.version() != last.after {
                let most = limits::KEPT_FILE_BYTES >> 20;
                return Err(Error::refused(format!(
                    "the journal doesn't have the earlier bytes of {path}: it \
                    is over {most} MiB, was pruned, or changed before mflow saw it"
                ))
                .hint("nothing was written; leave that file out with --path"));
            }
            if shows_diff {
                plan.preview.add_states(path, &start(path)?, state);
            }
            let text = content.text().filter(|_| content.exists()).map(text::encode);
            let (path, at, version) = (path.clone(), last.id, content.version());
            plan.files.push(Revert {
                path,
                at,
                version,
                content: text,
                mode,
                changes: changes.into_iter().collect(),
            });
        }
        plan.preview.notes = self.not_covered(&chosen, &selected)?;
        plan.preview.notes.extend(
            toolkit.git.as_ref().and_then(|it| still_staged(&it.git, &plan.files, &chosen.steps)),
        );
        Ok(plan)
    }

    fn not_covered(&mut self, chosen: &Chosen, selected: &Selected) -> Result<Vec<String>> {
        let undone: BTreeSet<_> = chosen.steps.iter().map(|step| step.change.id).collect();
        // This is only for a note, so it isn't worth a long wait for changes that are not journaled yet.
        let so_far = Selection { so_far: true, ..Selection::all(self.worktree.root()) };
        let mut later: Vec<Change> = match selected.agents.is_empty() {
            true => Vec::new(),
            false => self.ask(&Request::Log(so_far))?,
        };
        later.retain(|it| {
            it.is_unsure()
                && !it.settled
                && it.reversal.is_empty()
                && !undone.contains(&it.id)
                && Some(&it.id) > undone.first()
        });
        let by_command = |step: &Step| {
            step.change.kind == ChangeKind::Shell || !step.change.candidates.is_empty()
        };
        let notes = [
            paths_of(&chosen.spared).map(|files| {
                format!(
                    "Not covered: changes to {files} that only followed \
                HEAD, or are committed."
                )
            }),
            paths_of(&later)
                .map(|files| format!("Not covered: changes by an unknown author to {files}.")),
            chosen.steps.iter().any(by_command).then(|| {
                "Not covered: what commands did to ignored files, to \
                git, or outside the worktree."
                    .to_owned()
            }),
        ];
        Ok(notes.into_iter().flatten().collect())
    }
}

/// An undo leaves the index alone, from which `git commit` would bring the work back.
fn still_staged(git: &Git, files: &[Revert], steps: &[Step]) -> Option<String> {
    /// A change may be journaled a little after it was made, and staged.
    const SLACK: Duration = Duration::from_secs(1);
    let written = changed_at(&git_dir(git.top()).join("index").metadata().ok()?);
    if steps.iter().all(|step| written + SLACK < step.change.time) {
        return None;
    }
    let undone: BTreeSet<_> = files.iter().map(|file| &file.path).collect();
    let mut paths = git.staged_since("HEAD", &[]).ok()?;
    paths.retain(|path| undone.contains(path));
    (!paths.is_empty()).then(|| {
        format!(
            "Not covered: what is staged of {}. `git reset -- FILE` unstages it.",
            text::some_of(paths)
        )
    })
}

fn nothing_to_undo(chosen: &Chosen, selected: &Selected) -> Error {
    let by_git = chosen
        .left
        .iter()
        .filter(|it| it.kind == ChangeKind::Git && selected.changes.contains(&it.id));
    let hint = match by_git.map(|change| change.id).collect::<Vec<_>>() {
        ids if !ids.is_empty() => {
            format!("git made {}; to undo that anyway, give the numbers", numbers(ids))
        }
        _ if let Some(hint) = if_taken_by_git(selected) => hint.to_owned(),
        _ if chosen.spared.is_empty() => {
            "`mflow log` shows what is on record, and what is undone already".to_owned()
        }
        _ => "HEAD has these changes; to undo them anyway, give their numbers from `mflow log`"
            .to_owned(),
    };
    Error::new(Code::Incomplete, "there is nothing to undo").hint(hint)
}

fn cannot_undo(
    conflict: &Conflict,
    chosen: &Chosen,
    selected: &Selected,
    load: Load<'_>,
) -> Result<Error> {
    let Change { id, path, .. } = &conflict.step.change;
    let is_later = |it: &&Change| it.id > *id && [path, &conflict.path].contains(&&it.path);
    let mut later = in_the_way(&conflict.step, chosen.left.iter().filter(is_later), load)?;
    if later.is_empty() {
        let changes =
            history_of(&selected.files, &conflict.path).into_iter().flat_map(|it| &it.changes);
        later = changes
            .filter(is_later)
            .filter(|it| !it.settled && !selected.changes.contains(&it.id))
            .cloned()
            .collect();
    }
    let (before, after) = conflict.step.versions(load)?;
    Ok(match before.bytes().and(after.bytes()) {
        None => Error::refused(format!(
            "change {id} to {path} can't be undone: the journal doesn't have its bytes"
        ))
        .hint("nothing was written; leave that file out with --path"),
        Some(_) => Error::refused(format!(
            "change {id} to {path} can't be undone: {} changed the same lines since",
            names(&later)
        ))
        .hint(format!(
            "nothing was written; undo that too ({}), or select fewer changes",
            numbers(later.iter().map(|it| it.id))
        )),
    })
}
