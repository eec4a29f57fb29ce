//! Runs an installed harness headless, and reads its stream into the session's log.

mod claude;
mod codex;
mod gemini;
mod opencode;
mod stream;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use mflow_agent::permissions::{Mode, Profile};
use mflow_agent::{Clip, Secrets};
use mflow_harness::install::{Installer, Trust};
use mflow_harness::{Environment, Harness};
use mflow_platform::sandbox::Order;
use mflow_protocol::{Caller, Code, Error, Request, Result, limits, text};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::{Live, Setup};
use stream::{News, Transcriber};

/// How much a harness may do. It has nobody to ask, so what would need approval is left out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rights {
    Read,
    Edit,
    EditAndRun,
}

struct Launch<'a> {
    rights: Rights,
    model: Option<&'a str>,
    effort: Option<&'static str>,
    resume: Option<&'a str>,
    dollars: Option<f64>,
    environment: &'a mut Environment,
}

/// How to start one harness, with its prompt on stdin, and how to read it.
struct Dialect {
    arguments: fn(Launch<'_>) -> Vec<String>,
    read: fn(&Value) -> Vec<News>,
    reports_cost: bool,
    takes_effort: bool,
    /// It can run commands that write nothing.
    has_sandbox: bool,
    /// A variable that switches its hooks off.
    hook_switch: Option<&'static str>,
}

fn dialect(harness: Harness) -> Dialect {
    match harness {
        Harness::Claude => claude::DIALECT,
        Harness::Codex => codex::DIALECT,
        Harness::Gemini => gemini::DIALECT,
        _ => opencode::DIALECT,
    }
}

fn words(fixed: &str) -> Vec<String> {
    fixed.split_whitespace().map(str::to_owned).collect()
}

/// Joined by `=`, so that no value can pass for another flag.
fn option(flag: &str, value: Option<impl std::fmt::Display>) -> Vec<String> {
    value.iter().map(|value| format!("{flag}={value}")).collect()
}

/// The harness's program, if it would run under mflow's hooks and within the turn's limits.
pub fn check(harness: Harness, setup: &Setup, program: &Path) -> Result<PathBuf> {
    let (dialect, name, environment) = (dialect(harness), harness.name(), &*setup.environment);
    if setup.counts_cost && !dialect.reports_cost {
        return Err(Error::usage(format!(
            "{harness} doesn't report its cost, so that can't be limited"
        ))
        .hint("use --max-steps or --max-time in place of --max-cost"));
    }
    if setup.settings.effort.is_some() && !dialect.takes_effort {
        return Err(Error::usage(format!("{harness} takes no effort from mflow"))
            .hint("set it in the harness's own configuration"));
    }
    if setup.policy.profile == Profile::Review && !dialect.has_sandbox {
        return Err(Error::refused(format!(
            "{harness} can't keep its commands from writing, so it can't honour the review profile"
        ))
        .hint("use --read-only, or --harness codex or mflow"));
    }
    let found = environment.find_program(name).ok_or_else(|| {
        Error::config(format!("{harness} is not installed: there is no `{name}` on PATH"))
            .hint("install it, or choose another --harness")
    })?;
    let unguarded =
        |why: &str| Error::config(format!("{harness} would run without mflow's hooks: {why}"));
    let coverage = Installer::new(program, environment)?.coverage(harness, &setup.worktree);
    if let Some(problem) = coverage.problem {
        return Err(unguarded(&problem).hint(format!("run `mflow activate --harness {name}`")));
    }
    if let Some(switch) = dialect.hook_switch.filter(|switch| environment.get(switch).is_some()) {
        return Err(unguarded(&format!("{switch} is set")).hint("unset it"));
    }
    let is_trusted_by_variable =
        harness == Harness::Gemini && environment.get("GEMINI_CLI_TRUST_WORKSPACE") == Some("true");
    match coverage.trust {
        Trust::Missing(step) if !is_trusted_by_variable => {
            Err(unguarded("it doesn't trust them here").hint(step))
        }
        _ => Ok(found),
    }
}

/// A hook can wait only so long, and the harness may then end its turn without the edit. The session
/// is parked until those files are its own, and resumed.
pub async fn respond(harness: Harness, live: &Arc<Live>) -> Result<()> {
    const MOST_PARKINGS: usize = 8;
    for _ in 0..MOST_PARKINGS {
        run(harness, live).await?;
        let (places, _) = live.take_denied().await;
        if places.is_empty() {
            return Ok(());
        }
        let files = text::some_of(places.iter().map(|place| &place.path));
        live.claim(places).await?;
        let harness_agent = live.status().harness_agent.clone();
        let root = live.setup.worktree.root();
        let unseen = match harness_agent.map(Caller::Named) {
            Some(caller) => live.ask(Request::Unseen { caller, root }).await?,
            None => String::new(),
        };
        let changes = Clip::of(&unseen, limits::TOOL_OUTPUT_BYTES);
        let news = format!("You were kept from editing {files}, which is now reserved for you.");
        live.say(format!("mflow: {news} Finish your work.\n\n{changes}").trim_end()).await?;
    }
    Err(Error::new(Code::Held, "it keeps running into files that others hold")
        .hint("resume it once they are done"))
}

async fn run(harness: Harness, live: &Arc<Live>) -> Result<()> {
    let (setup, dialect) = (&live.setup, dialect(harness));
    live.await_slot().await?;
    live.budget.check()?;
    let program = check(harness, setup, &live.supervisor.program())?;
    let session = live.supervisor.store.session(&live.session.id)?;
    let rights = match setup.policy.mode {
        _ if !setup.policy.may_write() => Rights::Read,
        Mode::Plan | Mode::Manual => {
            let why = format!("{harness} can't ask for approval here, so it may only read");
            live.notice(format!("{why}; --mode accept-edits or auto lets it edit")).await?;
            Rights::Read
        }
        Mode::AcceptEdits => Rights::Edit,
        Mode::Auto => Rights::EditAndRun,
    };
    let mut environment =
        setup.environment.without(|name| Secrets::OWN.contains(&name) || name == "MFLOW_AGENT");
    // Some harnesses take their folder from this, and some load no hooks in a subfolder.
    environment.set("PWD", text::from_path(&setup.worktree.top));
    let arguments = (dialect.arguments)(Launch {
        rights,
        model: setup.settings.model.as_deref(),
        effort: setup.settings.effort.map(|effort| effort.name()),
        resume: session.native.as_deref(),
        dollars: live.budget.dollars_left(),
        environment: &mut environment,
    });
    let order = Order {
        words: [vec![text::from_path(&program)], arguments].concat(),
        input: prompt(live)?,
        ..Order::default()
    };
    let (mut kept, output, mut errors) =
        live.workspace.spawn_keeper(&**live, &setup.worktree.top, &environment).await?;
    live.set_terms(kept.pid()).await?;
    kept.order(&order).await;

    let complaints = tokio::spawn(async move {
        let (mut clip, mut buffer) = (Clip::new(2048), [0; 4096]);
        while let Ok(length @ 1..) = errors.read(&mut buffer).await {
            clip.add(&buffer[..length]);
        }
        clip.text()
    });
    let (mut transcriber, mut output) =
        (Transcriber::new(live, harness, &session), BufReader::new(output));
    let transcribe = async {
        let mut line = Vec::new();
        while let Ok(1..) =
            (&mut output).take(limits::PAYLOAD_BYTES.most as u64).read_until(b'\n', &mut line).await
        {
            let news = (dialect.read)(
                &serde_json::from_slice(&std::mem::take(&mut line)).unwrap_or_default(),
            );
            for news in news {
                transcriber.take(news).await?;
            }
        }
        Ok(())
    };
    let transcribed = live.stop.unless_stopped(transcribe).await.flatten();
    kept.end().await;
    drop(output);
    let status = kept.wait().await;
    let failure = transcriber.finish().await?;
    transcribed?;
    let complaints = complaints.await.unwrap_or_default();
    match failure.or_else(|| {
        (status != 0).then(|| format!("it exited with {status}. {}", complaints.trim()))
    }) {
        None => Ok(()),
        Some(why) => live.budget.check_spending().and(Err(Error::new(
            Code::Incomplete,
            format!("{harness} failed: {}", why.trim()),
        )
        .hint(format!("check that `{}` works here by itself", harness.name())))),
    }
}

fn prompt(live: &Live) -> Result<String> {
    let (setup, mut prompt) = (&live.setup, live.latest_message()?);
    if setup.folder != setup.worktree.top {
        prompt += &format!("\n\nThe user is in {}.", text::from_path(&setup.folder));
    }
    prompt.extend(setup.settings.goal_text("Your goal").map(|goal| format!("\n\n{goal}")));
    Ok(prompt)
}
