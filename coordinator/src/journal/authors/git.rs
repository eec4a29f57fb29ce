//! Recognises what git only moved about: a checkout, a stash, its pop, a merge.

use std::sync::Arc;
use std::time::Duration;

use bstr::ByteSlice;
use mflow_client::history::is_executable;
use mflow_platform::git::{Arrival, HeadLog, Reader, TreeEntry, Visit};
use mflow_protocol::{Change, ChangeKind, FileHistory, RepoPath, Result, Reversal, Timestamp};
use mflow_text::{Content, merge};

use super::carried::comeback;
use super::{Case, Inquiry, Origin};
use crate::calls::{CallKey, Suspects};
use crate::host::GitActivity;
use crate::journal::Transition;
use crate::sources::{AfterReset, Sources};
use crate::store::{Author, is_fatal};

/// Whether `entry` is what git makes of the file.
fn is_entry(
    git: &mut Reader,
    entry: Option<TreeEntry>,
    path: &RepoPath,
    content: &Content,
) -> Result<bool> {
    let committed = git.checked_out(entry, path)?;
    git.is_stored_as(content, &committed)
}

fn is_in(git: &mut Reader, commit: &str, path: &RepoPath, content: &Content) -> Result<bool> {
    let entry = git.file(Some(commit), path)?;
    is_entry(git, entry, path, content)
}

/// Where HEAD was for the version that was found. Git writes the files first and moves HEAD last,
/// so that may be a commit which it reached only after the file was read.
pub(super) fn head_of_version(sources: &mut Sources<'_>, case: &Case) -> Result<Arc<HeadLog>> {
    let Case { file, found, head, .. } = case;
    let (files, root) = sources.files(file.tree);
    let moves = files.head_log(root).moves_since(head);
    let checkouts: Vec<_> = moves.into_iter().take_while(|it| !it.has_just_committed()).collect();
    if !checkouts.is_empty()
        && let Some(git) = sources.git(file.tree)?
    {
        let mut has_version = |log: &HeadLog| {
            let entry = git.file(log.commit.as_deref(), &file.path);
            entry.and_then(|entry| is_entry(git, entry, &file.path, &found.content)) == Ok(true)
        };
        if !has_version(head)
            && let Some(reached) = checkouts.into_iter().find(has_version)
        {
            return Ok(reached.into());
        }
    }
    Ok(Arc::clone(head))
}

pub(super) fn has_markers(content: &Content) -> bool {
    content.text().is_some_and(|text| text.contains_str("<<<<<<< "))
}

/// Whether git took work out of the file by this change, and has not brought it back.
fn holds_work(change: &Change) -> bool {
    change.kind == ChangeKind::Git && !change.settled && !change.reversal.undoes.is_empty()
}

/// What git has to say of one change.
struct Question<'a> {
    git: &'a mut Reader,
    path: &'a RepoPath,
    step: &'a Transition,
    head: Option<String>,
    recent: Vec<Visit>,
}

impl Question<'_> {
    fn is_untracked_deletion(&mut self) -> Result<bool> {
        Ok(!self.step.after.exists() && self.git.file(self.head.as_deref(), self.path)?.is_none())
    }

    fn is_stashed(&mut self) -> Result<bool> {
        let before = &self.step.before;
        let has_untracked = before.exists() && is_in(self.git, "refs/stash^3", self.path, before)?;
        let differs = self.git.file(Some("refs/stash"), self.path)?
            != self.git.file(Some("refs/stash^1"), self.path)?;
        Ok(has_untracked || (differs && is_in(self.git, "refs/stash", self.path, before)?))
    }

    /// Whether the file is now as HEAD has it, and git could have made it so.
    fn is_checked_out(&mut self, may_precede_head: bool) -> Result<bool> {
        let entry = self.git.file(self.head.as_deref(), self.path)?;
        let Transition { after, modes, .. } = self.step;
        if !after.exists() && entry.is_some() {
            return self.git.is_left_out(self.path);
        }
        let has_other_mode = entry
            .as_ref()
            .is_some_and(|it| it.is_file() && it.is_executable() != is_executable(modes[1]));
        if (has_other_mode && self.git.settings()?.trusts_modes)
            || !is_entry(self.git, entry.clone(), self.path, after)?
        {
            return Ok(false);
        }
        // It was written first, and committed before anyone looked.
        if may_precede_head && self.recent.first().is_some_and(|it| it.arrival == Arrival::Commit) {
            let previous = self.recent.get(1).map(|it| self.git.file(Some(&it.commit), self.path));
            if previous.transpose()?.is_none_or(|previous| previous != entry) {
                return Ok(false);
            }
        }
        for visit in self.recent.iter().filter(|_| !after.exists()) {
            if self.git.file(Some(&visit.commit), self.path)?.is_some() {
                return Ok(true);
            }
        }
        Ok(after.exists())
    }

    /// If the change may begin with a checkout: the commit that was left, and the rest of the change.
    fn after_checkout(&mut self) -> Result<Option<(String, Transition)>> {
        let Transition { before, after, modes } = self.step;
        let checked_out = self.git.committed(self.head.as_deref(), self.path)?.content;
        if !before.exists() || !checked_out.exists() || checked_out == *before {
            return Ok(None);
        }
        for visit in self.recent.iter().skip(1) {
            if is_in(self.git, &visit.commit, self.path, before)? {
                let rest = Transition { before: checked_out, after: after.clone(), modes: *modes };
                return Ok(Some((visit.commit.clone(), rest)));
            }
        }
        Ok(None)
    }

    /// The commit from which HEAD has moved, if git has carried the uncommitted part of the file along.
    fn carried_from(&mut self) -> Result<Option<String>> {
        let new = self.git.committed(self.head.as_deref(), self.path)?;
        let Transition { before, after, .. } = self.step;
        let mut tried = vec![new.entry];
        // A commit carries nothing: if it has the change, someone made that first.
        let committed_on = self.recent.get(1).filter(|_| self.recent[0].arrival == Arrival::Commit);
        if let Some(visit) = committed_on {
            tried.push(self.git.file(Some(&visit.commit), self.path)?);
        }
        for visit in &self.recent {
            let entry = self.git.file(Some(&visit.commit), self.path)?;
            if tried.contains(&entry) {
                continue;
            }
            tried.push(entry.clone());
            let old = self.git.checked_out(entry, self.path)?;
            let [old, before, new] = [&old.content, before, &new.content].map(Content::with_lf);
            if merge(&old, &before, &new).equals(&after.with_lf()) {
                return Ok(Some(visit.commit.clone()));
            }
        }
        Ok(None)
    }

    fn is_staged(&mut self) -> Result<bool> {
        let entry = self.git.git.staged(self.path);
        is_entry(self.git, entry, self.path, &self.step.after)
    }
}

impl Inquiry<'_, '_> {
    /// `returned` is what the change undoes, if it goes back to an earlier version.
    pub(super) fn by_git(
        &mut self,
        step: &Transition,
        suspects: &Suspects,
        history: &FileHistory,
        returned: Option<&Reversal>,
    ) -> Result<Option<Origin>> {
        let file = &self.case.file;
        let runs_git = |key: &&CallKey| {
            self.case.writers.commands.get(key).is_some_and(|it| it.checks_out && it.reaches(file))
        };
        let runners: Vec<_> = suspects.always.iter().filter(runs_git).cloned().collect();
        let (reversal, is_stashed) = match self.moved_by_git(step, &runners, history, returned) {
            Ok(Some(moved)) => moved,
            Err(error) if is_fatal(&error) => return Err(error),
            // Where git can't be asked, the change is unsure.
            _ => return Ok(None),
        };
        let author = match &runners[..] {
            [key] => Author::new(ChangeKind::Git, Some(key.agent.clone()))
                .in_call(&key.id, &self.case.writers.commands[key].tool),
            _ => Author::new(ChangeKind::Git, None),
        };
        Ok(Some(Origin { reversal, is_stashed, ..author.into() }))
    }

    /// Whether git has written its index since the file changed. It does that after the files.
    fn has_git_run(&self, activity: &GitActivity, runners: &[CallKey]) -> bool {
        /// A deletion has no time of its own, and is noticed late.
        const NOTICED_WITHIN: Duration = Duration::from_secs(10);
        let began = runners.iter().map(|key| self.case.writers.commands[key].began);
        let earliest = began.fold(self.sources.now - NOTICED_WITHIN, Timestamp::min);
        activity.locked_index_at.is_some()
            || activity.wrote_index_at >= self.case.found.changed_at.unwrap_or(earliest)
    }

    /// What git's change undoes or redoes, and whether that went into the stash.
    fn moved_by_git(
        &mut self,
        step: &Transition,
        runners: &[CallKey],
        history: &FileHistory,
        returned: Option<&Reversal>,
    ) -> Result<Option<(Reversal, bool)>> {
        let Case { file, found, .. } = self.case;
        let (files, root) = self.sources.files(file.tree);
        let activity = files.git_activity(root);
        let has_run = self.has_git_run(&activity, runners);
        if !has_run && runners.is_empty() {
            return Ok(None);
        }
        let head = self.sources.head(file.tree);
        let follows_head = history.changes.last().is_some_and(|last| last.head == head)
            || activity.moved_head_at.is_some_and(|moved| Some(moved) < found.changed_at);
        let cleans = runners.iter().any(|key| self.case.writers.commands[key].cleans);
        let Some(mut question) = self.question(step, history)? else { return Ok(None) };
        let is_untracked = question.is_untracked_deletion()?;
        let is_reset = has_run && question.is_checked_out(returned.is_none() && !follows_head)?;
        let is_stashed = (is_reset || is_untracked) && question.is_stashed()?;
        if is_reset || is_stashed || (is_untracked && cleans) {
            let pending = self.sources.pending_lately(file, history, AfterReset::Uncommitted)?;
            let Reversal { undoes, redoes } = pending.iter().map(|it| it.effect()).collect();
            return Ok(Some((Reversal { undoes: redoes, redoes: undoes }, is_stashed)));
        }
        // A person may undo a checkout by hand, so only work that git had taken away counts here.
        let counts = |it: &&Change| {
            it.kind == ChangeKind::Git && (!it.reversal.is_empty() || !runners.is_empty())
        };
        let reversal = match comeback(self.sources, history, step)?.filter(counts) {
            Some(away) => Some(returned.cloned().unwrap_or_else(|| away.inverse())),
            None if has_run => self.merged_by_git(step, !runners.is_empty(), history, returned)?,
            None => None,
        };
        Ok(reversal.map(|reversal| (reversal, false)))
    }

    /// Absent in a plain folder.
    fn question<'q>(
        &'q mut self,
        step: &'q Transition,
        history: &FileHistory,
    ) -> Result<Option<Question<'q>>> {
        let file = &self.case.file;
        let (head, recent) =
            (self.sources.head(file.tree), self.sources.visits_since(file, history)?);
        let git = self.sources.git(file.tree)?;
        Ok(git.map(|git| Question { git, path: &file.path, step, head, recent }))
    }

    /// For a version that no commit has: a conflict, a staged merge, or work carried to a new HEAD.
    fn merged_by_git(
        &mut self,
        step: &Transition,
        is_in_git_command: bool,
        history: &FileHistory,
        returned: Option<&Reversal>,
    ) -> Result<Option<Reversal>> {
        let file = &self.case.file;
        let (files, root) = self.sources.files(file.tree);
        let may_be_staged =
            (returned.is_some() && is_in_git_command) || files.is_in_git_operation(root);
        let is_conflict = has_markers(&step.after) && !has_markers(&step.before);
        let Some(mut question) = self.question(step, history)? else { return Ok(None) };
        let from = question.carried_from()?;
        if !(is_conflict || from.is_some() || (may_be_staged && question.is_staged()?)) {
            let may_be_pop = history.changes.iter().any(holds_work);
            return match may_be_pop.then(|| question.after_checkout()).transpose()?.flatten() {
                Some((left, rest)) => self.pop_after_checkout(history, &left, &rest),
                None => Ok(None),
            };
        }
        Ok(Some(match returned {
            Some(reversal) => reversal.clone(),
            // Work that comes back in conflict is uncommitted again, so no commit passes it over.
            None if is_conflict && let Some(taking) = self.partial_comeback(history, step)? => {
                taking.inverse()
            }
            None => self.sources.left_behind(file, history, from.as_deref())?,
        }))
    }

    /// A pull and the pop after it are often seen as one change, of which `rest` is the pop.
    fn pop_after_checkout(
        &mut self,
        history: &FileHistory,
        left: &str,
        rest: &Transition,
    ) -> Result<Option<Reversal>> {
        let Some(away) = comeback(self.sources, history, rest)?.filter(|it| holds_work(it)) else {
            return Ok(None);
        };
        let stayed = self.sources.left_behind(&self.case.file, history, Some(left))?;
        Ok(Some([stayed, away.inverse()].into_iter().collect()))
    }
}
