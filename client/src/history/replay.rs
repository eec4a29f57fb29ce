//! Applies steps to files, or reverts them, as `git cherry-pick` and `git revert` do.

use std::collections::{BTreeMap, BTreeSet};

use mflow_platform::git::Blob;
use mflow_protocol::{ChangeId, Move, RepoPath, Result, Version};
use mflow_text::Content;

use super::{Load, Step, is_executable, with_executable};

/// A file's bytes, in one of its two forms.
#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Disk(Content),
    Git(Blob),
}

#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub form: Form,
    pub mode: Option<u32>,
}

impl State {
    const ABSENT: Self = Self { form: Form::Disk(Content::ABSENT), mode: None };

    pub fn exists(&self) -> bool {
        match &self.form {
            Form::Disk(content) => content.exists(),
            Form::Git(blob) => blob.stored().exists(),
        }
    }
}

/// The files that steps are applied to.
pub trait Target {
    fn start(&mut self, path: &RepoPath) -> Result<State>;

    /// `ours`, with the change from `base` to `theirs`. `None` for a conflict.
    fn merge(
        &mut self,
        path: &RepoPath,
        base: &Content,
        ours: &Form,
        theirs: &Content,
    ) -> Result<Option<Form>>;
}

/// A step that doesn't apply.
pub struct Conflict {
    pub step: Step,
    /// The name that its file has in the target.
    pub path: RepoPath,
}

/// A step, turned the way that it is to be applied.
#[derive(Clone)]
struct Turn<'a> {
    steps: Vec<&'a Step>,
    from: &'a RepoPath,
    to: &'a RepoPath,
    /// Before and after.
    modes: [Option<u32>; 2],
    versions: [Version; 2],
}

pub struct Replay<'a, T> {
    pub target: T,
    /// The files that have been looked at.
    pub files: BTreeMap<RepoPath, State>,
    /// The changes that went to each file, under whatever name they were made.
    pub applied: BTreeMap<RepoPath, Vec<&'a Step>>,
    moves: &'a [Move],
    load: Load<'a>,
}

impl<'a, T: Target> Replay<'a, T> {
    pub fn new(target: T, moves: &'a [Move], load: Load<'a>) -> Self {
        Self { target, files: BTreeMap::new(), applied: BTreeMap::new(), moves, load }
    }

    /// Returns the first conflict of each file. `steps` are in the journal's order.
    pub fn run(&mut self, steps: &'a [Step], reverts: bool) -> Result<Vec<Conflict>> {
        let mut turns = self.turns(steps);
        if reverts {
            turns.reverse();
            for turn in &mut turns {
                std::mem::swap(&mut turn.from, &mut turn.to);
                turn.modes.reverse();
                turn.versions.reverse();
            }
        }
        let (mut conflicts, mut blocked) = (Vec::new(), BTreeSet::new());
        let mut failed = BTreeMap::<&RepoPath, (Turn<'a>, Conflict)>::new();
        for mut turn in turns {
            if blocked.contains(turn.from) {
                continue;
            }
            // A step that doesn't apply alone may together with the next, if that goes on from it.
            let mut conflict = None;
            if let Some((earlier, first)) = failed.remove(turn.from) {
                if earlier.versions[1] != turn.versions[0] {
                    blocked.extend([turn.from, turn.to]);
                    conflicts.push(first);
                    continue;
                }
                (turn.from, turn.modes[0], turn.versions[0]) =
                    (earlier.from, earlier.modes[0], earlier.versions[0]);
                (turn.steps, conflict) = ([earlier.steps, turn.steps].concat(), Some(first));
            }
            if let Some(path) = self.apply(&turn)?
                && !turn.steps.iter().all(|step| step.is_layout)
            {
                let conflict = conflict.unwrap_or(Conflict { step: turn.steps[0].clone(), path });
                failed.insert(turn.to, (turn, conflict));
            }
        }
        conflicts.extend(failed.into_values().map(|(_, conflict)| conflict));
        Ok(conflicts)
    }

    /// The two halves of a move are one turn.
    fn turns(&self, steps: &'a [Step]) -> Vec<Turn<'a>> {
        let by_id: BTreeMap<_, _> = steps.iter().map(|step| (step.change.id, step)).collect();
        let mut halves = BTreeMap::new();
        for Move { from, to } in self.moves {
            if let Some((a, b)) = by_id.get(&from.id).zip(by_id.get(&to.id))
                && a.change.after.is_none()
                && b.change.before.is_none()
            {
                halves.extend([(from.id, (*a, *b)), (to.id, (*a, *b))]);
            }
        }
        let turn = |step: &'a Step| {
            let (first, last) = halves.get(&step.change.id).copied().unwrap_or((step, step));
            let (old, new) = (&first.change, &last.change);
            (step.change.id == old.id.min(new.id)).then(|| Turn {
                steps: if old.id == new.id { vec![step] } else { vec![first, last] },
                from: &old.path,
                to: &new.path,
                modes: [old.mode_before, new.mode_after],
                versions: [old.before, new.after],
            })
        };
        steps.iter().filter_map(turn).collect()
    }

    pub fn state(&mut self, path: &RepoPath) -> Result<State> {
        if !self.files.contains_key(path) {
            self.files.insert(path.clone(), self.target.start(path)?);
        }
        Ok(self.files[path].clone())
    }

    /// The name under which the target has the file that change `id` knew as `path`.
    fn locate(&mut self, path: &'a RepoPath, id: ChangeId) -> Result<&'a RepoPath> {
        let (mut later, mut earlier) = ((path, id), (path, id));
        while !self.state(later.0)?.exists() {
            let onward =
                self.moves.iter().filter(|it| it.from.path == *later.0 && it.from.id > later.1);
            let Some(next) = onward.min_by_key(|it| it.from.id) else { break };
            later = (&next.to.path, next.from.id);
        }
        if self.state(later.0)?.exists() {
            return Ok(later.0);
        }
        while !self.state(earlier.0)?.exists() {
            let back =
                self.moves.iter().filter(|it| it.to.path == *earlier.0 && it.to.id < earlier.1);
            let Some(last) = back.max_by_key(|it| it.to.id) else { return Ok(path) };
            earlier = (&last.from.path, last.to.id);
        }
        Ok(earlier.0)
    }

    fn content(&self, turn: &Turn<'_>, version: Version) -> Result<Content> {
        let mut made = turn.steps.iter().filter_map(|step| step.after.as_ref());
        made.find(|it| it.version() == version).cloned().map_or_else(|| (self.load)(version), Ok)
    }

    /// Returns the file that has a conflict, if one does.
    fn apply(&mut self, turn: &Turn<'a>) -> Result<Option<RepoPath>> {
        let (mut from, mut to) = (turn.from, turn.to);
        if from == to && turn.versions[0].is_some() {
            from = self.locate(from, turn.steps[0].change.id)?;
            // As in git, a deletion doesn't follow a file that someone has renamed.
            if from != to && turn.versions[1].is_none() {
                return Ok(Some(from.clone()));
            }
            to = from;
        }
        let (base, theirs) =
            (self.content(turn, turn.versions[0])?, self.content(turn, turn.versions[1])?);
        let (source, is_taken) = (self.state(from)?, from != to && self.state(to)?.exists());
        let ours = match is_taken {
            // It may have been moved already.
            true if !source.exists() => self.state(to)?,
            true => return Ok(Some(to.clone())),
            false => source,
        };
        let Some(form) = self.target.merge(to, &base, &ours.form, &theirs)? else {
            return Ok(Some(from.clone()));
        };
        let [was, is] = turn.modes.map(is_executable);
        let mode = match ours.exists() {
            true if was != is => Some(with_executable(ours.mode, is)),
            true => ours.mode,
            false => turn.modes[1],
        };
        self.files.insert(from.clone(), State::ABSENT);
        self.files.insert(to.clone(), State { form, mode });
        for step in &turn.steps {
            let path = if from == to { to } else { &step.change.path };
            self.applied.entry(path.clone()).or_default().push(step);
        }
        Ok(None)
    }
}
