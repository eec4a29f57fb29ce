//! Runs shell commands, each under a keeper.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use mflow_harness::Environment;
use mflow_harness::intercept::{Action, Ending, Gate, ToolCall};
use mflow_harness::shell::{self, Effects};
use mflow_platform::files::failed;
use mflow_platform::sandbox::{Isolation, Order, Rules};
use mflow_protocol::{Code, Outcome, Result, Seen, limits, text};
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, ChildStdout};

use super::rules::rules_for;
use super::{Kept, Reach, Workspace, refused_by_guard, with_notes};
use crate::{Clip, new_id};

/// Whoever answers for the commands of a workspace.
#[async_trait]
pub trait Keepers: Send + Sync {
    /// Notes a keeper before it has its order, so that it is found if this process dies.
    async fn record_keeper(&self, pid: u32) -> Result<()>;

    /// Has the coordinator write for what runs under this keeper only what the session may. It blocks.
    async fn limit_writes_under(&self, pid: u32) -> Result<()>;
}

pub struct Ran {
    pub output: String,
    /// Absent if it was ended for taking too long.
    pub status: Option<i32>,
}

impl Workspace {
    pub fn isolation(&self) -> Isolation {
        Isolation::here(&(self.launcher.program)())
    }

    pub async fn spawn_keeper(
        &self,
        keepers: &dyn Keepers,
        folder: &Path,
        environment: &Environment,
    ) -> Result<(Kept, ChildStdout, ChildStderr)> {
        let spawned = Kept::spawn((self.launcher.program)(), folder, environment)?;
        if let Some(pid) = spawned.0.pid() {
            keepers.record_keeper(pid).await?;
        }
        Ok(spawned)
    }

    pub async fn analyse(self: &Arc<Self>, command: &str) -> Result<Effects> {
        let (program, command) = ((self.launcher.program)(), command.to_owned());
        self.blocking(move |own| {
            shell::analyse_apart(&program, &command, &own.folder, own.home.as_deref())
        })
        .await
    }

    /// With no `reach`, the command is not confined.
    pub async fn run(
        self: &Arc<Self>,
        keepers: Arc<dyn Keepers>,
        command: &str,
        reach: Option<Reach>,
        time: Option<Duration>,
    ) -> Result<Ran> {
        let call = ToolCall {
            id: new_id("call"),
            tool: "shell".into(),
            action: Action::Shell { command: command.to_owned(), folder: None },
        };
        let effects = Arc::new(self.analyse(command).await?);
        let (asked, parsed) = (call.clone(), Arc::clone(&effects));
        let before = move |own: &Self| Gate { parsed: Some(&parsed), ..own.gate() }.before(&asked);
        let (before, _) = self.blocking(before).await?;
        if let Some(refusal) = before.refusal {
            return Err(refused_by_guard(&refusal));
        }
        let ran = self.execute(keepers, command, reach, time).await;
        let ending = match &ran {
            Ok(ran) => Ending {
                has_succeeded: ran.status == Some(0),
                ..Ending::new(Outcome::Done, Seen::Output(ran.output.clone()))
            },
            Err(_) => Ending::new(Outcome::Failed, Seen::Nothing),
        };
        let after =
            move |own: &Self| Gate { parsed: Some(&effects), ..own.gate() }.after(&call, &ending);
        let (after, _) = self.blocking(after).await?;
        let notes = before.notes.into_iter().chain(after.notes);
        ran.map(|ran| Ran { output: with_notes(ran.output, notes), ..ran })
    }

    fn scratch_folder(&self) -> Result<PathBuf> {
        if self.scratch.get().is_none() {
            let parent = self.environment.folder("TMPDIR").unwrap_or_else(|| "/tmp".into());
            let made = tempfile::Builder::new().prefix("mflow-").tempdir_in(parent);
            let unwritable =
                |error| failed(Code::Storage, "make a folder in", "$TMPDIR".as_ref(), &error);
            let _ = self.scratch.set(made.map_err(unwritable)?);
        }
        Ok(self.scratch.wait().path().to_owned())
    }

    /// Also points `environment` at a temporary folder that the rules allow.
    fn confinement(&self, reach: Reach, environment: &mut Environment) -> Result<Rules> {
        let scratch = self.scratch_folder()?;
        environment.set("TMPDIR", text::from_path(&scratch));
        let mut rules =
            rules_for(reach, &self.worktree, environment, &scratch, &self.also_writable);
        if !self.isolation().settings {
            rules.do_without_mounts();
        }
        Ok(rules)
    }

    async fn execute(
        self: &Arc<Self>,
        keepers: Arc<dyn Keepers>,
        command: &str,
        reach: Option<Reach>,
        time: Option<Duration>,
    ) -> Result<Ran> {
        let mut environment = self.environment.without(|name| self.secrets.is_variable(name));
        environment.set("MFLOW_AGENT", self.agent.id.as_str());
        let rules = reach.map(|reach| self.confinement(reach, &mut environment)).transpose()?;
        let shell = environment.find_program("bash").unwrap_or_else(|| "/bin/sh".into());
        let (mut kept, output, errors) =
            self.spawn_keeper(&*keepers, &self.folder, &environment).await?;
        // Through a socket, the command could have the coordinator write what the sandbox forbids.
        if let Some(pid) = kept.pid().filter(|_| rules.as_ref().is_some_and(|it| it.local_sockets))
        {
            keepers.limit_writes_under(pid).await?;
        }
        let words = vec![text::from_path(&shell), "-c".to_owned(), command.to_owned()];
        kept.order(&Order { words, merges_errors: true, rules, ..Order::default() }).await;

        let (mut clip, mut buffer, mut source) =
            (Clip::new(limits::TOOL_OUTPUT_BYTES), vec![0; 16 * 1024], output.chain(errors));
        let drain = async {
            while let Ok(length @ 1..) = source.read(&mut buffer).await {
                clip.add(&buffer[..length]);
            }
        };
        let drain = tokio::time::timeout(time.unwrap_or(Duration::MAX), drain);
        let is_in_time = self.stop.unless_stopped(drain).await.map(|drained| drained.is_ok());
        kept.end().await;
        drop(source);
        let status = kept.wait().await;
        Ok(Ran { status: is_in_time?.then_some(status), output: clip.text() })
    }
}
