//! Runs a repository's commit hooks, as `git commit` would.

use std::path::Path;
use std::process::Stdio;

use mflow_protocol::{Code, Error, Result, text};

use crate::files::failed;
use crate::git::Git;

pub struct Hooks<'a> {
    pub git: &'a Git,
    pub are_on: bool,
    pub output: String,
}

impl Hooks<'_> {
    /// Says whether there is such a hook.
    pub fn run(&mut self, name: &str, args: &[&std::ffi::OsStr]) -> Result<bool> {
        let is_skipped = !self.are_on && matches!(name, "pre-commit" | "commit-msg");
        let Some(hook) = self.git.hook(name).filter(|_| !is_skipped) else { return Ok(false) };
        // Through the shell, as git does for a script without a `#!` line.
        let mut command = self.git.program("sh");
        command
            .args(["-c", "\"$0\" \"$@\" 2>&1"])
            .arg(&hook)
            .args(args)
            .env("GIT_EDITOR", ":")
            .stderr(Stdio::null());
        let output =
            command.output().map_err(|error| failed(Code::Incomplete, "run", &hook, &error))?;
        let printed = text::printable(&text::encode(&output.stdout)).into_owned();
        if output.status.success() {
            self.output.push_str(&printed);
            return Ok(true);
        }
        Err(Error::new(
            Code::Incomplete,
            format!("the {name} hook failed, so nothing was committed\n{}", printed.trim_end()),
        )
        .hint("put right what it reports, then commit again"))
    }

    pub fn edit_message(&mut self, file: &Path, message: &str) -> Result<Vec<u8>> {
        let unusable = |error: std::io::Error| failed(Code::Unavailable, "use", file, &error);
        std::fs::write(file, format!("{}\n", message.trim_end())).map_err(unusable)?;
        self.run("prepare-commit-msg", &[file.as_os_str(), "message".as_ref()])?;
        self.run("commit-msg", &[file.as_os_str()])?;
        self.git.feed(["stripspace"], &std::fs::read(file).map_err(unusable)?)
    }
}
