//! The built-in agent and its sessions, against the scripted model.

mod budgets;
mod checkouts;
mod loops;
mod permissions;
mod providers;
mod sessions;
mod soak;
mod supervisor;
mod swarms;
mod tools;
mod worktrees;

use mflow_testkit::Studio;
use mflow_testkit::model::Turn;
use serde_json::json;

use crate::MFLOW;

pub fn studio(files: &[(&str, &str)]) -> Studio {
    Studio::new(MFLOW, files)
}

/// The built-in tools, as a script calls them.
pub trait Builtin {
    fn read(&mut self, path: &str) -> String;
    fn write(&mut self, path: &str, content: &str) -> String;
    fn edit(&mut self, path: &str, old: &str, new: &str) -> String;
    fn shell(&mut self, command: &str) -> String;
}

impl Builtin for Turn {
    fn read(&mut self, path: &str) -> String {
        self.call("read", json!({ "file_path": path }))
    }

    fn write(&mut self, path: &str, content: &str) -> String {
        self.call("write", json!({ "file_path": path, "content": content }))
    }

    fn edit(&mut self, path: &str, old: &str, new: &str) -> String {
        self.call("edit", json!({ "file_path": path, "old_string": old, "new_string": new }))
    }

    fn shell(&mut self, command: &str) -> String {
        self.call("shell", json!({ "command": command }))
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

/// The text that a `read` showed, without its line numbers.
pub fn unnumbered(shown: &str) -> String {
    shown.lines().filter_map(|line| Some(format!("{}\n", line.split_once('\t')?.1))).collect()
}

/// A command that never ends, and a grandchild of it in a session of its own. The pipe `pids`, which
/// this makes, gets both of their pids.
pub fn endless_command(studio: &Studio) -> (&'static str, impl FnOnce() -> Vec<u32> + use<>) {
    studio.repo.sh("mkfifo pids").ok();
    let pipe = studio.repo.top.join("pids");
    let started = move || {
        std::fs::read_to_string(pipe)
            .unwrap()
            .split_whitespace()
            .map(|pid| pid.parse().unwrap())
            .collect()
    };
    (
        "bash -c 'far=$(setsid sleep 600 >/dev/null & echo $!); pipe=$(echo pids | cat -u); echo $$ $far > $pipe; exec sleep 600'",
        started,
    )
}

pub fn is_gone(pid: &u32) -> bool {
    mflow_platform::os::process(*pid).is_none()
}
