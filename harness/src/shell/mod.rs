//! Works out what a shell command will read and write, as far as its text tells.
//!
//! It never guesses: what can't be parsed or evaluated passes, and is left to the file watcher.

mod apart;
mod args;
mod git;
mod programs;
#[cfg(test)]
mod tests;
mod tools;
mod walk;
mod words;
mod writes;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use mflow_protocol::{Condition, Intent, Writing, limits};

use serde::{Deserialize, Serialize};

pub use apart::{VERB, analyse_apart, answer};
pub use git::{GitCommand, Pathspec};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Effects {
    /// Resolved paths, with at most one write each.
    pub files: Vec<(PathBuf, Intent)>,
    pub git: Vec<GitCommand>,
    /// The words of its mflow commands that act as an agent.
    pub announces: Vec<Vec<String>>,
    /// It runs something that is not known to be harmless.
    pub may_write: bool,
    /// It changes something that is no file's content: a folder, a process, a remote, or mflow's state.
    pub has_side_effects: bool,
    /// What it does to which files, as far as that is understood.
    pub writes: Vec<Writing<PathBuf>>,
    /// It may also edit other files, or these in other ways.
    pub is_opaque: bool,
    pub checks_out: bool,
    /// For the least certain of its outputs.
    pub condition: Condition,
    /// It leaves a process running.
    pub leaves_job: bool,
    /// Where its last program that is not harmless runs.
    pub ends_in: Option<PathBuf>,
}

impl Effects {
    fn unknown() -> Self {
        Self { may_write: true, is_opaque: true, ..Self::default() }
    }
}

/// Whether the parser is sure to be quick with it.
fn is_simple(command: &str) -> bool {
    const SHORT: usize = 1024;
    const FEW_BRACKETS: usize = 6;
    // The patterns of a `case` have only a closing bracket.
    let has_few = |brackets: &[char]| command.matches(brackets).count() <= FEW_BRACKETS;
    command.len() <= SHORT && has_few(&['(', '{', '[', '`']) && has_few(&[')'])
}

/// For a process that is about to end. A parse that takes too long goes on until then.
pub fn analyse(command: &str, cwd: &Path, home: Option<&Path>) -> Effects {
    const STACK: usize = 1 << 30;
    const LONGEST_PARSE: Duration = Duration::from_secs(2);
    if command.len() > limits::SHELL_BYTES {
        return Effects::unknown();
    }
    let is_simple = is_simple(command);
    let (command, cwd, home) = (command.to_owned(), cwd.to_owned(), home.map(Path::to_owned));
    let work = move || one_write_each(walk::Walk::run(&command, cwd, home));
    if is_simple {
        return std::panic::catch_unwind(work).unwrap_or_else(|_| Effects::unknown());
    }
    // The parser recurses and backtracks, so deep nesting gets a deep stack and a time limit.
    let (sender, receiver) = std::sync::mpsc::sync_channel(1);
    let _ = std::thread::Builder::new().stack_size(STACK).spawn(move || drop(sender.send(work())));
    receiver.recv_timeout(LONGEST_PARSE).unwrap_or_else(|_| Effects::unknown())
}

/// Of several writes to one file, the first says what is at stake, and the result can't be told.
fn one_write_each(mut effects: Effects) -> Effects {
    let (all_writes, mut files): (Vec<_>, Vec<_>) =
        effects.files.into_iter().partition(|(_, intent)| intent.writes());
    let mut writes = BTreeMap::new();
    for (path, intent) in all_writes {
        let builds_on_file = |intent: &Intent| matches!(intent, Intent::Amend | Intent::Patch(_));
        let combine = |earlier: &mut Intent| {
            *earlier = if builds_on_file(earlier) && builds_on_file(&intent) {
                Intent::Amend
            } else {
                Intent::Replace(None)
            };
        };
        writes.entry(path).and_modify(combine).or_insert(intent);
    }
    files.extend(writes);
    // So many files are a sweep by a script, in effect.
    effects.files = if files.len() > limits::PATHS_PER_REQUEST.most { Vec::new() } else { files };
    if effects.writes.len() > limits::PATHS_PER_REQUEST.most {
        (effects.writes, effects.is_opaque) = (Vec::new(), true);
    }
    effects
}
