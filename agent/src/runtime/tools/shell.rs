//! Shell commands: a model's, which are confined, and the user's own checks, which are not.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use mflow_harness::intercept::{Action, Ending, ToolCall};
use mflow_harness::shell::{Effects, analyse};
use mflow_platform::files::failed;
use mflow_platform::sandbox::Order;
use mflow_protocol::time::format_duration;
use mflow_protocol::{Code, Error, Outcome, Result, Seen, limits, text};
use tokio::io::AsyncReadExt;

use super::specs::Shell;
use super::{Clip, with_notes};
use crate::permissions::{Deed, Profile, Ruling, writable};
use crate::sandbox::{Reach, rules_for};
use crate::session::new_id;
use crate::supervisor::Live;

pub struct Ran {
    pub output: String,
    /// Absent if it was ended for taking too long.
    pub status: Option<i32>,
}

pub(super) async fn for_model(live: &Arc<Live>, shell: Shell) -> Result<String> {
    let setup = &live.setup;
    let effects = analyse(&shell.command, &setup.folder, setup.environment.home().as_deref());
    let reach = permit(live, &shell, &effects).await?;
    let time = shell
        .timeout_ms
        .filter(|time| *time > 0)
        .map_or(limits::SHELL_TIME, Duration::from_millis)
        .min(limits::LONGEST_SHELL_TIME);
    let Ran { output, status } = run(live, &shell.command, reach, Some(time)).await?;
    let ending = match status {
        Some(0) if output.is_empty() => {
            return Ok("It printed nothing, and exited with 0.".to_owned());
        }
        Some(0) => return Ok(output),
        Some(status) => format!("It exited with {status}."),
        None => format!("It timed out, and was ended after {}.", format_duration(time)),
    };
    Err(Error::new(Code::Incomplete, format!("{}\n{ending}", output.trim_end()).trim_start())
        .hint(""))
}

/// How far the command may reach. `None` where nothing can confine it.
async fn permit(live: &Arc<Live>, shell: &Shell, effects: &Effects) -> Result<Option<Reach>> {
    let (setup, policy) = (&live.setup, live.setup.policy);
    let writes: Vec<_> = effects.files.iter().filter(|(_, intent)| intent.writes()).collect();
    let network = shell.network == Some(true) && !setup.config.permissions.network;
    let git = shell.git == Some(true)
        || !effects.git.is_empty()
        || effects.announces.iter().flatten().any(|word| word == "commit");
    let only_looks = !(effects.may_write
        || git
        || shell.network == Some(true)
        || !writes.is_empty()
        || has_side_effects(&shell.command));
    for (path, _) in writes.iter().filter(|(path, _)| path.starts_with(&setup.worktree.top)) {
        if policy.may_write() {
            writable(&setup.worktree, &setup.folder, path)?;
        }
    }
    let is_confined = live.isolation().confined;
    if !is_confined && !policy.may_write() {
        return Err(Error::refused(format!(
            "commands can't be confined on this machine, so {} runs none",
            policy.ceiling()
        ))
        .hint("use `read`, `grep` and `glob`"));
    }
    // Where it would be allowed anyway, a mistake about what it does must not make it fail.
    if only_looks && is_confined && policy.rule(Deed::Command) != Ruling::Allow {
        return Ok(Some(Reach::Look));
    }
    let (deed, how) = match (git, network) {
        (false, false) => (Deed::Command, ""),
        (true, false) => (Deed::Privileged, " with git"),
        (false, true) => (Deed::Privileged, " with network"),
        (true, true) => (Deed::Privileged, " with git and network"),
    };
    live.permit(deed, format!("run{how}: {}", shell.command), String::new()).await?;
    let reach = match policy.profile {
        Profile::WorkspaceDev if policy.may_write() => {
            Reach::Develop { git, network: network || setup.config.permissions.network }
        }
        _ => Reach::Verify,
    };
    Ok(is_confined.then_some(reach))
}

/// The guard calls these harmless, since they change no file's content.
fn has_side_effects(command: &str) -> bool {
    const WORDS: [&str; 7] = ["mkdir", "rmdir", "kill", "fetch", "push", "ls-remote", "mflow"];
    command.split(|c: char| !c.is_alphanumeric() && c != '-').any(|word| WORDS.contains(&word))
}

/// Passes the gate as a hooked harness's command does.
pub async fn run(
    live: &Arc<Live>,
    command: &str,
    reach: Option<Reach>,
    time: Option<Duration>,
) -> Result<Ran> {
    let call = ToolCall {
        id: new_id("call"),
        tool: "shell".into(),
        action: Action::Shell { command: command.to_owned(), folder: None },
    };
    let asked = call.clone();
    let (before, _) = live.blocking(move |live| live.gate().before(&asked)).await?;
    if let Some(refusal) = before.refusal {
        return Err(Error::refused(refusal));
    }
    let ran = execute(live, command, reach, time).await;
    let ending = match &ran {
        Ok(ran) => Ending::new(Outcome::Done, Seen::Output(ran.output.clone())),
        Err(_) => Ending::new(Outcome::Failed, Seen::Nothing),
    };
    let (after, _) = live.blocking(move |live| live.gate().after(&call, &ending)).await?;
    ran.map(|ran| Ran {
        output: with_notes(ran.output, before.notes.into_iter().chain(after.notes)),
        ..ran
    })
}

async fn execute(
    live: &Arc<Live>,
    command: &str,
    reach: Option<Reach>,
    time: Option<Duration>,
) -> Result<Ran> {
    let setup = &live.setup;
    let mut environment = setup.environment.without(|name| setup.secrets.is_variable(name));
    environment.set("MFLOW_AGENT", live.session.agent.as_str());
    let mut rules = None;
    if let Some(reach) = reach {
        let scratch = live.scratch().map_err(|error| {
            failed(Code::Storage, "make a folder in", Path::new("$TMPDIR"), &error)
        })?;
        environment.set("TMPDIR", text::from_path(&scratch));
        let mut wanted = rules_for(
            reach,
            &setup.worktree,
            &environment,
            &scratch,
            &setup.config.permissions.writable,
        );
        if !live.isolation().settings {
            wanted.do_without_mounts();
        }
        rules = Some(wanted);
    }
    let shell = environment.find_program("bash").unwrap_or_else(|| "/bin/sh".into());
    let (mut kept, output, errors) = live.spawn(&setup.folder, &environment)?;
    // The coordinator writes for whatever runs under this keeper only what the sandbox would let it.
    if let Some(keeper) = kept.pid().filter(|_| rules.as_ref().is_some_and(|it| it.local_sockets)) {
        live.blocking(move |live| live.take_charge(Some(keeper))).await??;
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
    let is_in_time = live
        .unless_stopped(tokio::time::timeout(time.unwrap_or(Duration::MAX), drain))
        .await
        .map(|drained| drained.is_ok());
    kept.end().await;
    drop(source);
    let status = kept.wait().await;
    Ok(Ran { status: is_in_time?.then_some(status), output: clip.text() })
}
