//! The one diff that some changes add up to.

use std::collections::BTreeMap;

use mflow_platform::git::{Git, TreeEntry};
use mflow_protocol::{Code, Error, RepoPath, Request, Result, Selected, Unsure};
use mflow_text::{Content, file_diff, hunks};
use serde::Serialize;

use super::Choice;
use super::merging::{Merger, OnDisk};
use super::pick::Pick;
use super::undo::Chosen;
use crate::Client;
use crate::history::{Form, Replay, State, is_executable};

#[derive(Debug, Default, Serialize)]
pub struct Preview {
    /// As `git apply` reads it, unless a file is binary.
    pub diff: String,
    pub items: Vec<FileStat>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct FileStat {
    pub path: RepoPath,
    /// In lines. Absent for a binary file.
    pub added: Option<usize>,
    pub removed: Option<usize>,
}

impl Preview {
    /// Each side is a version, and whether that is executable.
    pub(super) fn add(
        &mut self,
        path: &RepoPath,
        before: (&Content, bool),
        after: (&Content, bool),
    ) {
        if before.0 == after.0 && (before.1 == after.1 || !after.0.exists()) {
            return;
        }
        let lines =
            before.0.text().and(after.0.text()).map(|_| hunks(&before.0.lines(), &after.0.lines()));
        self.items.push(FileStat {
            path: path.clone(),
            added: lines.as_ref().map(|hunks| hunks.iter().map(|hunk| hunk.after.len()).sum()),
            removed: lines.as_ref().map(|hunks| hunks.iter().map(|hunk| hunk.before.len()).sum()),
        });
        self.diff += &file_diff(path, before, after);
    }

    pub(super) fn add_states(&mut self, path: &RepoPath, before: &State, after: &State) {
        if let (Form::Disk(old), Form::Disk(new)) = (&before.form, &after.form) {
            self.add(path, (old, is_executable(before.mode)), (new, is_executable(after.mode)));
        }
    }
}

impl From<Pick> for Preview {
    fn from(Pick { files, notes }: Pick) -> Self {
        let mut preview = Self { notes, ..Self::default() };
        for file in files {
            let was_executable = file.old.as_ref().is_some_and(TreeEntry::is_executable);
            preview.add(
                &file.path,
                (file.old_blob.stored(), was_executable),
                (file.blob.stored(), file.is_executable),
            );
        }
        preview
    }
}

impl Client {
    /// Against HEAD where the changes are uncommitted and stand alone. Otherwise, against each file
    /// as the first of them found it.
    pub fn net_diff(&mut self, choice: &Choice) -> Result<Preview> {
        let is_anyones = choice.selection.agent.is_none() && !choice.selection.turn;
        let choice = Choice {
            unsure: choice.unsure.or((!is_anyones).then_some(Unsure::Leave)),
            ..choice.clone()
        };
        let mut toolkit = self.toolkit()?;
        if toolkit.git.is_some() && !choice.selection.is_by_position() && !choice.selection.turn {
            let head = Git::new(&self.worktree.top).resolve("HEAD");
            match self.pick(&mut toolkit, &choice, head.as_deref(), false) {
                Err(error) if matches!(error.code, Code::Refused | Code::Incomplete) => {}
                picked => return picked.map(|(pick, _)| pick.into()),
            }
        }
        let selected: Selected = self.ask(&Request::Select {
            selection: choice.selection.clone(),
            with_earlier: true,
            caller: None,
        })?;
        let load = &|version| toolkit.versions.load(version);
        let Chosen { steps, left, .. } =
            Chosen::find(&choice, &selected, toolkit.git.as_mut(), load)?;
        let mut first = BTreeMap::new();
        for change in steps.iter().rev().map(|step| &step.change) {
            first.insert(&change.path, (change.before, change.mode_before));
        }
        let start = |path: &RepoPath| {
            let (version, mode) = first.get(path).copied().unwrap_or_default();
            Ok(State { form: Form::Disk(load(version)?), mode })
        };
        let merger = Merger { git: toolkit.git.as_mut(), files: &selected.files, load };
        let mut replay = Replay::new(OnDisk { merger, start }, &selected.moves, load);
        if let Some(conflict) = replay.run(&steps, false)?.first() {
            return Err(Error::refused(format!(
                "the changes to {} add up to no one diff, since others' come between them",
                conflict.path
            ))
            .hint("leave out --net to see each, or select the others too"));
        }
        let unsure = super::choice::paths_of(
            left.iter().filter(|it| it.is_unsure() && selected.changes.contains(&it.id)),
        );
        let mut preview = Preview::default();
        preview.notes.extend(unsure.map(|files| format!("Left out: unsure changes to {files}.")));
        for (path, state) in &replay.files {
            preview.add_states(path, &start(path)?, state);
        }
        Ok(preview)
    }
}
