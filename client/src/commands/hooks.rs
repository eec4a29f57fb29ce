//! Runs a repository's commit hooks, as `git commit` would.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use mflow_platform::files::failed;
use mflow_platform::git::Git;
use mflow_protocol::{Code, Error, Result, text};

pub struct Hooks<'a> {
    pub git: &'a Git,
    pub are_on: bool,
    pub output: String,
}

impl Hooks<'_> {
    /// The hook of that name, if it is to run.
    pub fn find(&self, name: &str) -> Option<PathBuf> {
        let is_skipped = !self.are_on && matches!(name, "pre-commit" | "commit-msg");
        (!is_skipped).then(|| self.git.hook(name))?
    }

    pub fn run(&mut self, name: &str, args: &[&OsStr]) -> Result<()> {
        self.find(name).map_or(Ok(()), |hook| self.run_at(&hook, name, args))
    }

    pub fn run_at(&mut self, hook: &Path, name: &str, args: &[&OsStr]) -> Result<()> {
        // Through the shell, as git does for a script without a `#!` line.
        let mut command = self.git.program("sh");
        command
            .args(["-c", "\"$0\" \"$@\" 2>&1"])
            .arg(hook)
            .args(args)
            .env("GIT_EDITOR", ":")
            .stderr(Stdio::null());
        let output =
            command.output().map_err(|error| failed(Code::Incomplete, "run", hook, &error))?;
        let printed = text::printable(&text::encode(&output.stdout)).into_owned();
        if output.status.success() {
            self.output.push_str(&printed);
            return Ok(());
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
