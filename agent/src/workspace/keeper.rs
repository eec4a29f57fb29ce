//! A keeper: the process that confines a command, and outlives all that it starts.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use mflow_client::frame;
use mflow_harness::Environment;
use mflow_platform::files::failed;
use mflow_platform::sandbox::{Isolation, Order};
use mflow_protocol::{Code, Result};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

/// For a person.
pub fn describe(isolation: Isolation) -> &'static str {
    match isolation {
        Isolation { confined: false, .. } => {
            "none: there is no Landlock here, so commands run with your rights, and only in workspace-dev"
        }
        Isolation { settings: false, .. } => {
            "Landlock and seccomp; with no user namespaces here, workspace-dev \
                    commands can write .git and settings, and read mflow's state"
        }
        _ => "Landlock and seccomp, with .git and settings read-only",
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
