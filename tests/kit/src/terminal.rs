//! A real terminal: a tmux server of the test's own, with one pane.

use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use crate::{KEY, Running, Scratch};

pub struct Terminal {
    repo: Scratch,
    socket: tempfile::TempDir,
    /// A control client, which prints a line whenever the pane gets output.
    _watcher: Running,
    changes: Receiver<String>,
}

impl Terminal {
    /// Runs `script` at 80×24, and then prints `exit=STATUS`.
    pub fn open(repo: &Scratch, script: &str) -> Self {
        Self::sized(repo, script, (80, 24))
    }

    pub fn sized(repo: &Scratch, script: &str, (columns, rows): (u16, u16)) -> Self {
        let socket = tempfile::tempdir().unwrap();
        let script = format!("{script}; echo exit=$?; exec cat");
        let (columns, rows) = (columns.to_string(), rows.to_string());
        let start = ["new-session", "-d", "-x", &columns, "-y", &rows, "bash", "-c", &script];
        Running::start(tmux(repo, &socket).args(start), b"").finish().ok();
        let mut watcher = Running::with_open_input(tmux(repo, &socket).args(["-C", "attach"]));
        let ((sender, changes), mut lines) = (channel(), watcher.lines());
        std::thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
        Self { repo: repo.clone(), socket, _watcher: watcher, changes }
    }

    pub fn tmux(&self, words: &[&str]) -> String {
        Running::start(tmux(&self.repo, &self.socket).args(words), b"").finish().ok().stdout
    }

    /// By tmux's names, such as `Enter C-c`.
    pub fn press(&self, keys: &str) -> &Self {
        self.tmux(&["send-keys"].into_iter().chain(keys.split(' ')).collect::<Vec<_>>());
        self
    }

    pub fn write(&self, text: &str) -> &Self {
        self.tmux(&["send-keys", "-l", text]);
        self
    }

    pub fn paste(&self, text: &str) -> &Self {
        self.tmux(&["set-buffer", text, ";", "paste-buffer", "-p"]);
        self
    }

    /// With what has scrolled off it, and wrapped lines joined.
    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p", "-J", "-S", "-"])
    }

    #[track_caller]
    pub fn until(&self, what: &str, is_so: impl Fn(&str) -> bool) -> &Self {
        let deadline = Instant::now() + Duration::from_secs(30);
        loop {
            self.changes.try_iter().for_each(drop);
            let screen = self.screen();
            if is_so(&screen) {
                return self;
            }
            let left = deadline.checked_duration_since(Instant::now());
            let change = left.and_then(|left| self.changes.recv_timeout(left).ok());
            assert!(change.is_some(), "no {what} on:\n{screen}");
        }
    }

    #[track_caller]
    pub fn shows(&self, text: &str) -> &Self {
        self.until(text, |screen| screen.contains(text))
    }
}

fn tmux(repo: &Scratch, socket: &tempfile::TempDir) -> std::process::Command {
    let mut command = repo.command("tmux");
    command.env("LANG", "C.UTF-8").env("SCRIPTED_KEY", KEY);
    command.args(["-f", "/dev/null", "-S"]).arg(socket.path().join("tmux"));
    command
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = tmux(&self.repo, &self.socket).arg("kill-server").output();
    }
}
