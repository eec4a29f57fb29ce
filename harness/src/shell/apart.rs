//! Parses in a process of its own, since a thread that the parser doesn't return from can't be ended.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Effects, analyse, is_simple};

/// The first argument with which mflow calls [`answer`].
pub const VERB: &str = "parse-shell";

/// As [`analyse`], for a process that stays. `program` is mflow's own file.
pub fn analyse_apart(program: &Path, command: &str, cwd: &Path, home: Option<&Path>) -> Effects {
    if is_simple(command) {
        return analyse(command, cwd, home);
    }
    let ask = || {
        let question = serde_json::to_vec(&(command, cwd, home)).ok()?;
        let mut parser = Command::new(program);
        parser
            .arg(VERB)
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = parser.spawn().ok()?;
        // If it has stopped reading, it gives no answer either.
        let _ = child.stdin.take()?.write_all(&question);
        serde_json::from_slice(&child.wait_with_output().ok()?.stdout).ok()
    };
    ask().unwrap_or_else(Effects::unknown)
}

pub fn answer(question: impl Read) -> Vec<u8> {
    let question: Option<(String, PathBuf, Option<PathBuf>)> =
        serde_json::from_reader(question).ok();
    let effects = question.map(|(command, cwd, home)| analyse(&command, &cwd, home.as_deref()));
    effects.and_then(|it| serde_json::to_vec(&it).ok()).unwrap_or_default()
}
