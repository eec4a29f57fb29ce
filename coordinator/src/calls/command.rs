//! A command that may be writing files: that of an open call, or a job that one has left behind.

use std::collections::BTreeSet;

use mflow_platform::os::Process;
use mflow_protocol::{
    ChangeId, Condition, GitUse, Shell, SweepEffect, Timestamp, Way, Writing, limits,
};

use super::{CallKey, OpenCall};
use crate::store::File;

#[derive(Clone, Debug)]
pub struct Command {
    pub tool: String,
    pub began: Timestamp,
    pub trees: Vec<u32>,
    pub(super) is_opaque: bool,
    pub checks_out: bool,
    /// It has git delete untracked files.
    pub cleans: bool,
    pub(super) writes: Vec<Writing<File>>,
    /// Its git commands that bring in a commit's work.
    pub importing: Vec<GitUse>,
    /// The changes that were put down to it only because its output could be anything.
    pub(super) guesses: Vec<(File, ChangeId)>,
    /// For the least certain of its outputs.
    pub condition: Condition,
    pub(super) phase: Phase,
    /// Until then it sat at a prompt. That is known only once its call has ended.
    pub ran_from: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    Running,
    /// It goes on until these processes have ended; with none, until its agent has.
    Background(Vec<Process>),
    /// It is kept until the changes that were reported in its time are journaled.
    Over,
}

/// The commands that were running when a file changed.
#[derive(Clone, Default)]
pub struct Suspects {
    /// In the foreground, each time that it changed.
    pub always: BTreeSet<CallKey>,
    pub ever: BTreeSet<CallKey>,
    /// Nothing reported the change as it happened.
    pub are_late: bool,
}

impl Suspects {
    /// For a file that changed again before anyone looked.
    pub fn add(&mut self, later: &Self) {
        self.always.retain(|key| later.always.contains(key));
        self.ever.extend(later.ever.iter().cloned());
    }
}

impl Command {
    /// `writes` are those of `shell`. `None` for a call that can't write anything but what it predicts.
    pub fn of(call: &OpenCall, shell: &Shell, mut writes: Vec<Writing<File>>) -> Option<Self> {
        let unpredicted =
            call.writes().filter(|target| !call.is_shell && target.expected.is_none());
        writes.extend(unpredicted.map(|target| Writing {
            place: target.file.clone(),
            endings: Vec::new(),
            way: Way::Outputs { appends: false, streams: false },
        }));
        let mut trees: Vec<_> = call.files.iter().map(|target| target.file.tree).collect();
        trees.extend(call.git.trees.iter().chain([&call.tree]));
        trees.sort_unstable();
        trees.dedup();
        let mut sweeps = shell.git.iter().filter_map(|git| git.sweep.as_ref());
        (shell.is_opaque || shell.checks_out || !writes.is_empty()).then(|| Self {
            tool: call.tool.clone(),
            began: call.began,
            trees,
            is_opaque: shell.is_opaque,
            checks_out: shell.checks_out,
            cleans: sweeps.any(|sweep| sweep.untracked && sweep.effect == SweepEffect::Discard),
            writes,
            importing: shell.git.iter().filter(|it| !it.imports.is_empty()).cloned().collect(),
            guesses: Vec::new(),
            condition: shell.condition,
            phase: Phase::Running,
            ran_from: Timestamp(0),
        })
    }

    /// The hooks of a commit, which have just run and may have formatted its files.
    pub fn of_commit_hooks(tree: u32, files: &[File]) -> Self {
        let formatting = |file: &File| Writing {
            place: file.clone(),
            endings: Vec::new(),
            way: Way::Formats { fixes_imports: true },
        };
        Self {
            tool: "commit hook".into(),
            began: Timestamp(0),
            trees: vec![tree],
            is_opaque: false,
            checks_out: false,
            cleans: false,
            writes: files.iter().map(formatting).collect(),
            importing: Vec::new(),
            guesses: Vec::new(),
            condition: Condition::Always,
            phase: Phase::Over,
            ran_from: Timestamp(0),
        }
    }

    pub(super) fn only_for(&self, file: &File) -> Self {
        Self {
            tool: self.tool.clone(),
            trees: self.trees.clone(),
            writes: self.writes_to(file).cloned().collect(),
            importing: self.importing.clone(),
            guesses: self.guesses.iter().filter(|(other, _)| other == file).cloned().collect(),
            phase: self.phase.clone(),
            ..*self
        }
    }

    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    pub fn guesses(&self) -> impl Iterator<Item = ChangeId> {
        self.guesses.iter().map(|(_, change)| *change)
    }

    pub fn writes_to(&self, file: &File) -> impl Iterator<Item = &Writing<File>> {
        self.writes.iter().filter(|Writing { place, endings, .. }| {
            place.tree == file.tree
                && file.path.is_within(&place.path)
                && (endings.is_empty() || endings.iter().any(|it| file.path.as_str().ends_with(it)))
        })
    }

    pub fn names(&self, file: &File) -> bool {
        self.writes_to(file).next().is_some()
    }

    pub fn reaches(&self, file: &File) -> bool {
        self.trees.contains(&file.tree)
    }

    pub fn could_write(&self, file: &File) -> bool {
        ((self.is_opaque || self.checks_out) && self.reaches(file)) || self.names(file)
    }

    pub(super) fn note_guess(&mut self, file: &File, id: ChangeId) {
        self.guesses.extend(
            (self.guesses.len() < limits::PATHS_PER_REQUEST.most).then(|| (file.clone(), id)),
        );
    }
}
