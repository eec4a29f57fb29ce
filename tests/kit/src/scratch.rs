//! A scratch repository, with a scratch HOME and an empty environment.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use mflow_client::worktree::Worktree;
use mflow_client::{Client, Launcher};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Agent, Run, Running, Signal, await_exit, signal};

#[derive(Clone)]
pub struct Scratch {
    pub top: PathBuf,
    pub home: PathBuf,
    pub program: PathBuf,
    /// Coordinators leave when it is deleted.
    folder: Arc<TempDir>,
}

impl Scratch {
    /// A plain folder named `name`. Only `program`, git and the system's tools are on its PATH.
    pub fn folder(program: &str, name: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("mflow-").tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let scratch = Self {
            top: root.join(name),
            home: root.join("home"),
            program: program.into(),
            folder: Arc::new(folder),
        };
        for folder in [&scratch.top, &scratch.home, &root.join("bin")] {
            fs::create_dir_all(folder).unwrap();
        }
        scratch.link_program("mflow", &scratch.program);
        scratch.link_host_program("git");
        fs::write(
            scratch.home.join(".gitconfig"),
            "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n",
        )
        .unwrap();
        scratch
    }

    /// A repository with these files committed.
    pub fn repository(program: &str, files: &[(&str, &str)]) -> Self {
        let scratch = Self::folder(program, "repo");
        files.iter().for_each(|(path, content)| scratch.write(path, content));
        scratch.sh("git init -q && git add -A && git commit -q --allow-empty -m start").ok();
        scratch
    }

    #[must_use]
    pub fn activated(self) -> Self {
        self.mflow("activate --harness none").ok();
        self
    }

    /// The same scratch space, seen from another folder.
    #[must_use]
    pub fn at(&self, folder: &str) -> Self {
        Self { top: self.top.join(folder).canonicalize().unwrap(), ..self.clone() }
    }

    /// A place beside the repository.
    pub fn outside(&self, name: &str) -> PathBuf {
        self.home.with_file_name(name)
    }

    pub fn link_program(&self, name: &str, target: &Path) {
        std::os::unix::fs::symlink(target, self.outside("bin").join(name)).unwrap();
    }

    pub fn link_host_program(&self, name: &str) {
        let search = std::env::var_os("PATH").unwrap();
        let found = std::env::split_paths(&search)
            .map(|folder| folder.join(name))
            .find(|path| path.is_file());
        self.link_program(name, &found.unwrap_or_else(|| panic!("the tests need {name}")));
    }

    /// Claude Code's hook, as `activate` installs it.
    pub fn hook(&self) -> Command {
        let small = self.program.with_file_name("mflow-hook");
        let mut command = self.command(if small.exists() { &small } else { &self.program });
        command.args((!small.exists()).then_some("hook")).arg("claude");
        command
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.top)
            .env_clear()
            .env("HOME", &self.home)
            .env("GIT_CONFIG_NOSYSTEM", "1");
        command
            .env("PATH", format!("{}:/usr/bin:/bin", self.outside("bin").display()))
            .env("TMPDIR", self.folder.path());
        command
    }

    /// `words` are split at spaces.
    pub fn mflow(&self, words: &str) -> Run {
        self.pipe(words, b"")
    }

    pub fn pipe(&self, words: &str, input: impl AsRef<[u8]>) -> Run {
        Running::start(self.command(&self.program).args(words.split(' ')), input.as_ref()).finish()
    }

    pub fn spawn(&self, words: &str) -> Running {
        Running::with_open_input(self.command(&self.program).args(words.split(' ')))
    }

    pub fn sh(&self, script: &str) -> Run {
        Running::start(self.command("bash").args(["-c", script]), b"").finish()
    }

    /// It can't start a coordinator, so one must be running.
    pub fn client(&self) -> Client {
        let launcher = Launcher { program: || "/bin/false".into(), environment: Vec::new };
        Client::new(Worktree::at(&self.top), launcher)
    }

    pub fn agent(&self, session: &str) -> Agent {
        Agent::new(self.clone(), session)
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.top.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn write_script(&self, path: impl AsRef<Path>, script: &str) {
        self.write(&path, format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(self.top.join(path), fs::Permissions::from_mode(0o755)).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.top.join(path)).unwrap()
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.top.join(path).exists()
    }

    pub fn coordinator_pid(&self) -> u32 {
        u32::try_from(
            self.mflow("status --json").ok().data()["coordinator"]["pid"].as_u64().unwrap(),
        )
        .unwrap()
    }

    pub fn kill_coordinator(&self) {
        let pid = self.coordinator_pid();
        signal(pid, Signal::KILL);
        await_exit(pid);
    }

    /// The data of the kept events of one kind.
    pub fn events(&self, name: &str) -> Vec<Value> {
        self.mflow("events --json").ok().events(name)
    }

    /// Waits until there have been `count` such events, and returns the last one's data.
    #[track_caller]
    pub fn await_event(&self, name: &str, count: usize) -> Value {
        let mut follower = self.spawn("events --follow --json");
        let events = follower.lines().map(|line| serde_json::from_str::<Value>(&line).unwrap());
        let (sender, receiver) = std::sync::mpsc::channel();
        let wanted = name.to_owned();
        std::thread::spawn(move || {
            sender.send(events.filter(|event| event["event"] == wanted).nth(count - 1))
        });
        let event = receiver.recv_timeout(Duration::from_secs(60)).ok().flatten();
        event.unwrap_or_else(|| panic!("no {name} in:\n{}", self.mflow("events").stdout))["data"]
            .take()
    }
}
