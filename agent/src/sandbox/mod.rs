//! Runs a command under a keeper: a small process that confines it, and outlives all that it starts.

pub mod keeper;
#[cfg(target_os = "linux")]
mod linux;
mod rules;

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::OnceLock;

use mflow_coordinator::client::frame;
use mflow_coordinator::files::failed;
use mflow_protocol::{Code, Result};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

use crate::Environment;
pub use rules::{Reach, Rules};

/// What the keeper is told to run. Paths and words are in the encoding of `text::encode`.
#[derive(Default, Serialize, Deserialize)]
pub struct Order {
    pub words: Vec<String>,
    pub input: String,
    pub merges_errors: bool,
    pub rules: Option<Rules>,
}

/// What this machine can enforce.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Isolation {
    /// Landlock limits the files, and seccomp the sockets.
    pub confined: bool,
    /// Git's files and the settings are mounted read-only inside a writable worktree.
    pub settings: bool,
}

impl Isolation {
    /// Found by trying, once.
    pub fn here(program: &Path) -> Self {
        static FOUND: OnceLock<Isolation> = OnceLock::new();
        *FOUND.get_or_init(|| {
            let probe =
                std::process::Command::new(program).args(["keeper", "probe"]).env_clear().output();
            probe
                .ok()
                .and_then(|probe| serde_json::from_slice(&probe.stdout).ok())
                .unwrap_or_default()
        })
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self { confined: false, .. } => {
                "none: there is no Landlock here, so commands run with your rights, and only in workspace-dev"
            }
            Self { settings: false, .. } => {
                "Landlock and seccomp; with no user namespaces here, workspace-dev \
                    commands can write .git and settings, and read mflow's state"
            }
            _ => "Landlock and seccomp, with .git and settings read-only",
        }
    }
}

pub struct Kept {
    child: Child,
    /// When this closes, also because this process died, the keeper ends the command.
    lifeline: Option<ChildStdin>,
}

impl Kept {
    /// The keeper does nothing until it has its order.
    pub fn spawn(
        program: PathBuf,
        folder: &Path,
        environment: &Environment,
    ) -> Result<(Self, ChildStdout, ChildStderr)> {
        let mut command = Command::new(program);
        command.arg("keeper").current_dir(folder).env_clear().envs(environment.variables());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command
            .spawn()
            .map_err(|error| failed(Code::Unavailable, "run a command in", folder, &error))?;
        let (output, errors) =
            child.stdout.take().zip(child.stderr.take()).expect("both are piped");
        Ok((Self { lifeline: child.stdin.take(), child }, output, errors))
    }

    pub fn pid(&self) -> Option<u32> {
        self.child.id()
    }

    pub async fn order(&mut self, order: &Order) {
        if let Some(lifeline) = &mut self.lifeline {
            // If the keeper is gone, its exit status says so.
            let _ = lifeline.write_all(&frame(order)).await;
        }
    }

    /// Unlike this process's death, it leaves the command a moment to clean up.
    pub async fn end(&mut self) {
        if let Some(mut lifeline) = self.lifeline.take() {
            let _ = lifeline.write_all(b"\n").await;
        }
    }

    /// The command's exit status, as a shell gives it, once nothing that it started is left.
    pub async fn wait(&mut self) -> i32 {
        self.child.wait().await.ok().and_then(|status| status.code()).unwrap_or(128)
    }
}
