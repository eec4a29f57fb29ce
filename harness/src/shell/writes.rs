//! Notes what a command does to files: for the guard, and to tell its changes from anyone else's.

use std::path::{Path, PathBuf};

use mflow_platform::files::resolve;
use mflow_protocol::{Condition, Intent, Way, Writing};

use super::walk::Walk;

/// Counts the programs that take time. Output that is the last thing running may come in many
/// pieces, whereas a later change during another program is someone else's.
#[derive(Default)]
pub struct Pace {
    programs: usize,
    before_pipeline: usize,
    outputs: Vec<Output>,
}

/// A write of bytes that can't be foreseen.
struct Output {
    /// Among the command's writes.
    index: usize,
    /// How many its pipeline has.
    programs: usize,
    condition: Condition,
}

impl Pace {
    pub fn take_time(&mut self) {
        self.programs += 1;
    }

    pub fn begin_pipeline(&mut self) -> usize {
        std::mem::replace(&mut self.before_pipeline, self.programs)
    }

    pub fn end_pipeline(&mut self, outer: usize) {
        self.before_pipeline = outer;
    }

    pub fn mark_streams(&self, writes: &mut [Writing<PathBuf>]) {
        for Output { index, programs, .. } in &self.outputs {
            if let Some(Writing { way: Way::Outputs { streams, .. }, .. }) = writes.get_mut(*index)
            {
                *streams = *programs == self.programs;
            }
        }
    }

    /// If nothing else takes time, a command that skips its output is over before anyone can save.
    pub fn condition(&self) -> Condition {
        let among_others = self.outputs.iter().filter(|it| it.programs < self.programs);
        among_others.map(|it| it.condition).max().unwrap_or_default()
    }
}

fn way_of(intent: &Intent) -> Option<Way<PathBuf>> {
    Some(match intent {
        Intent::Read(_) => return None,
        Intent::Replace(Some(content)) => Way::Sets(content.clone()),
        Intent::Replace(None) | Intent::Edit(_) => Way::Outputs { appends: false, streams: false },
        Intent::Amend => Way::Outputs { appends: true, streams: false },
        Intent::Patch(hunks) => Way::Patches(hunks.clone()),
        Intent::Delete | Intent::MoveAway => Way::Removes,
    })
}

impl Walk {
    /// A part of the command can't be followed.
    pub fn lose_track(&mut self) {
        (self.effects.may_write, self.effects.is_opaque) = (true, true);
    }

    /// A program that edits no source, or only as its writes say.
    pub fn runs_known(&mut self) {
        self.effects.may_write = true;
        self.effects.ends_in = self.scope.cwd.clone();
        self.pace.take_time();
    }

    pub fn runs_something(&mut self) {
        self.runs_known();
        self.lose_track();
    }

    /// Notes what happens to a file. `None` is a name that can't be told.
    pub fn touch(&mut self, name: Option<&str>, intent: Intent) {
        match way_of(&intent) {
            Some(way) => self.touch_as(name, intent, way),
            None => self.guard(name, intent),
        }
    }

    pub fn touch_as(&mut self, name: Option<&str>, intent: Intent, way: Way<PathBuf>) {
        if !name.is_some_and(is_no_file) {
            self.guard(name, intent);
            self.write(name, way);
        }
    }

    fn guard(&mut self, name: Option<&str>, intent: Intent) {
        let Some(path) = name.filter(|name| !is_no_file(name)).and_then(|name| self.path(name))
        else {
            return;
        };
        // Removing or moving a link leaves its target alone.
        if !(matches!(intent, Intent::Delete | Intent::MoveAway) && path.is_symlink()) {
            self.effects.files.push((resolve(&path), intent));
        }
    }

    /// A write that takes no lease, and isn't put to the guard.
    pub fn write(&mut self, name: Option<&str>, way: Way<PathBuf>) {
        self.effects.may_write = true;
        let Some(path) = name.and_then(|name| self.path(name)) else { return self.lose_track() };
        let is_of_link = matches!(way, Way::Removes | Way::Links(_) | Way::Edits { .. });
        self.write_in(if is_of_link { link_itself(&path) } else { resolve(&path) }, "", way);
    }

    /// To those of a folder's files that have one of `endings`, which stand between spaces.
    pub fn write_in(&mut self, place: PathBuf, endings: &str, way: Way<PathBuf>) {
        // A copy from outside the worktree could hold anything too.
        if matches!(way, Way::Outputs { .. } | Way::Copies(_)) {
            self.pace.outputs.push(Output {
                index: self.effects.writes.len(),
                programs: self.pace.programs - self.pace.before_pipeline,
                condition: self.condition.max(self.condition_of_rest),
            });
        }
        let endings = endings.split_whitespace().map(str::to_owned).collect();
        self.effects.writes.push(Writing { place, endings, way });
    }

    /// For a script that the command doesn't spell out. What it does may tell whose a change is,
    /// but is no ground to make the command wait, or to refuse it.
    pub fn unguarded(&mut self, inside: impl FnOnce(&mut Self)) {
        let lengths =
            (self.effects.files.len(), self.effects.git.len(), self.effects.announces.len());
        self.subshell(inside);
        self.effects.files.truncate(lengths.0);
        self.effects.git.truncate(lengths.1);
        self.effects.announces.truncate(lengths.2);
    }

    /// The text of a small file that the command names.
    pub fn read_file(&self, path: &Path) -> Option<String> {
        let is_small = path.metadata().is_ok_and(|it| it.is_file() && it.len() <= 256 * 1024);
        is_small.then(|| std::fs::read_to_string(path).ok())?
    }
}

fn is_no_file(name: &str) -> bool {
    name.is_empty() || name.starts_with("/dev/")
}

/// The path with its folders resolved, and its last name as it is.
pub fn link_itself(path: &Path) -> PathBuf {
    match path.parent().zip(path.file_name()) {
        Some((folder, name)) if path.is_symlink() => resolve(folder).join(name),
        _ => resolve(path),
    }
}
