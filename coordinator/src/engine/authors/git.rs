//! Recognises what git only moved about: a checkout, a stash, its pop, a merge.

use std::time::Duration;

use bstr::ByteSlice;
use mflow_protocol::{Change, ChangeKind, FileHistory, RepoPath, Result, Reversal, Timestamp};

use super::{Origin, Suspects};
use crate::engine::calls::CallKey;
use crate::engine::observe::Transition;
use crate::engine::{Engine, Found, is_fatal};
use crate::git::{Entry, Reader, Visit};
use crate::history::is_executable;
use crate::store::{Author, File};
use crate::text::{Content, merge};

/// Whether `entry` is what git makes of the file.
fn is_entry(
    git: &mut Reader,
    entry: Option<Entry>,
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

/// What git has to say of one change.
struct Question<'a> {
    git: &'a mut Reader,
    path: &'a RepoPath,
    step: &'a Transition,
    head: Option<String>,
    recent: Vec<Visit>,
}

impl Question<'_> {
    fn is_stashed(&mut self) -> Result<bool> {
        let before = &self.step.before;
        let has_untracked = before.exists() && is_in(self.git, "refs/stash^3", self.path, before)?;
        let differs = self.git.file(Some("refs/stash"), self.path)?
            != self.git.file(Some("refs/stash^1"), self.path)?;
        Ok(has_untracked || (differs && is_in(self.git, "refs/stash", self.path, before)?))
    }

    /// Whether the file is now as HEAD has it, and git could have made it so.
    fn is_checked_out(&mut self, is_new_to_journal: bool) -> Result<bool> {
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
        let mut earlier = Vec::new();
        for visit in &self.recent {
            earlier.push(self.git.file(Some(&visit.commit), self.path)?);
        }
        // It was written first, and committed before anyone looked.
        let was_just_committed = self.recent.first().is_some_and(|last| last.was_committed)
            && earlier.get(1).is_none_or(|previous| *previous != entry);
        Ok(!(was_just_committed && is_new_to_journal)
            && (after.exists() || earlier.iter().any(Option::is_some)))
    }

    /// Whether HEAD has moved, and git has carried the uncommitted part of the file along.
    fn is_carried(&mut self) -> Result<bool> {
        let new = self.git.committed(self.head.as_deref(), self.path)?;
        let Transition { before, after, .. } = self.step;
        for visit in &self.recent {
            let old = self.git.committed(Some(&visit.commit), self.path)?;
            if old.entry != new.entry {
                let [old, before, new] = [&old.content, before, &new.content].map(Content::with_lf);
                return Ok(merge(&old, &before, &new).equals(&after.with_lf()));
            }
        }
        Ok(false)
    }

    fn is_staged(&mut self) -> Result<bool> {
        let entry = self.git.git.staged(self.path);
        is_entry(self.git, entry, self.path, &self.step.after)
    }
}

impl Engine {
    /// `returned` is what the change undoes, if it goes back to an earlier version.
    pub(super) fn by_git(
        &mut self,
        file: &File,
        step: &Transition,
        found: &Found,
        suspects: &Suspects,
        history: &FileHistory,
        returned: Option<&Reversal>,
    ) -> Result<Option<Origin>> {
        let runs_git = |key: &&CallKey| {
            self.commands.get(key).is_some_and(|it| it.checks_out && it.reaches(file))
        };
        let runners: Vec<_> = suspects.always.iter().filter(runs_git).cloned().collect();
        let (reversal, is_stashed) =
            match self.moved_by_git(file, step, found, &runners, history, returned) {
                Ok(Some(moved)) => moved,
                Err(error) if is_fatal(&error) => return Err(error),
                // Where git can't be asked, the change is unsure.
                _ => return Ok(None),
            };
        let author = match &runners[..] {
            [key] => Author::new(ChangeKind::Git, Some(key.agent.clone()))
                .in_call(&key.id, &self.commands[key].tool),
            _ => Author::new(ChangeKind::Git, None),
        };
        Ok(Some(Origin { reversal, is_stashed, ..author.into() }))
    }

    /// What git's change undoes or redoes, and whether that went into the stash.
    fn moved_by_git(
        &mut self,
        file: &File,
        step: &Transition,
        found: &Found,
        runners: &[CallKey],
        history: &FileHistory,
        returned: Option<&Reversal>,
    ) -> Result<Option<(Reversal, bool)>> {
        /// A deletion has no time of its own, and is noticed late.
        const NOTICED_WITHIN: Duration = Duration::from_secs(10);
        let root = self.trees.root(file.tree).clone();
        let activity = self.host.git_activity(&root);
        let began = runners.iter().map(|key| self.commands[key].began).min();
        let lately = Timestamp(self.now.0.saturating_sub(NOTICED_WITHIN.as_secs() * 1000));
        // Git writes its index after the files.
        let has_run = activity.locked_index_at.is_some()
            || activity.wrote_index_at
                >= found.changed_at.unwrap_or(began.map_or(lately, |it| it.min(lately)));
        if !has_run && runners.is_empty() {
            return Ok(None);
        }
        let comeback = self.comeback(history, step)?.filter(|it| it.kind == ChangeKind::Git);
        let (head, recent) = (self.host.head(&root), self.host.recent_heads(&root));
        let is_in_operation = has_run && self.host.is_in_git_operation(&root);
        let cleans = runners.iter().any(|key| self.commands[key].cleans);
        let Some(git) = self.host.git(&root) else { return Ok(None) };
        let is_untracked = !step.after.exists() && git.file(head.as_deref(), &file.path)?.is_none();
        let mut question = Question { git, path: &file.path, step, head, recent };
        let is_reset = has_run && question.is_checked_out(returned.is_none())?;
        let is_stashed = (is_reset || is_untracked) && question.is_stashed()?;
        if is_reset || is_stashed || (is_untracked && cleans) {
            let pending = self.pending_lately(file, history)?;
            let Reversal { undoes, redoes } = pending.iter().map(|it| it.effect()).collect();
            return Ok(Some((Reversal { undoes: redoes, redoes: undoes }, is_stashed)));
        }
        // A person may undo a checkout by hand, so only work that git had taken away counts here.
        if let Some(away) = comeback.filter(|it| !it.reversal.is_empty() || !runners.is_empty()) {
            return Ok(Some((returned.cloned().unwrap_or_else(|| away.inverse()), false)));
        }
        let has_markers =
            |content: &Content| content.text().is_some_and(|text| text.contains_str("<<<<<<< "));
        let may_be_staged = is_in_operation || (returned.is_some() && !runners.is_empty());
        let is_gits = has_run
            && ((has_markers(&step.after) && !has_markers(&step.before))
                || (may_be_staged && question.is_staged()?)
                || question.is_carried()?);
        let reversal = match returned {
            _ if !is_gits => return Ok(None),
            Some(reversal) => reversal.clone(),
            None => self.left_behind(file, history)?,
        };
        Ok(Some((reversal, false)))
    }

    /// The earlier change whose taking away of work this one undoes, as a pop does a stash.
    pub(in crate::engine) fn comeback<'a>(
        &self,
        history: &'a FileHistory,
        step: &Transition,
    ) -> Result<Option<&'a Change>> {
        const REACH: usize = 4;
        let is_away = |change: &&Change| {
            let is_undone = |id| history.changes.iter().any(|it| it.id == id && it.settled);
            let undoes = &change.reversal.undoes;
            change.kind != ChangeKind::Undo
                && (change.kind == ChangeKind::Git || !undoes.is_empty())
                && !change.settled
                && undoes.iter().copied().all(is_undone)
        };
        let (before, after) = (step.before.with_lf(), step.after.with_lf());
        for change in history.changes.iter().rev().filter(is_away).take(REACH) {
            let (had, left) = (
                self.store.content(change.before)?.with_lf(),
                self.store.content(change.after)?.with_lf(),
            );
            let has_mode = is_executable(change.mode_before) == is_executable(step.modes[1]);
            if (had != left || has_mode) && merge(&left, &before, &had).equals(&after) {
                return Ok(Some(change));
            }
        }
        Ok(None)
    }
}
