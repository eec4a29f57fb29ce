//! `mflow run` and `mflow session send`.

use std::io::IsTerminal;
use std::sync::Arc;

use mflow_platform::files::read_bounded;
use mflow_platform::os;
use mflow_protocol::{Error, Result, Root, limits};
use mflow_supervisor::session::{Session, Settings, Store};
use mflow_supervisor::turns::control::{Control, check_prompt};
use mflow_supervisor::turns::{Live, Opening, Setup};
use serde_json::{Value, json};

use super::transcript::Transcript;
use crate::args::AgentFlags;
use crate::commands::setup::switch_on_if_new;
use crate::context::{Context, environment, program, supervisor};
use crate::output::Output;

pub fn new_session(context: &Context, settings: Settings) -> Session {
    Session::new(context.worktree.root(), Root::new(&context.cwd), settings, os::now())
}

pub fn run(
    context: &Context,
    words: &[String],
    flags: &AgentFlags,
    out: &mut Output,
) -> Result<u8> {
    let (prompt, session) = (read_prompt(words)?, new_session(context, flags.settings()?));
    let setup = checked_setup(&session, Settings::default())?;
    switch_on_if_new(context, out)?;
    let control = context.control()?;
    control.store.create(&session)?;
    in_foreground(&control, &session, setup, &prompt, flags, out)
}

pub fn send(
    control: &Control,
    id: &str,
    words: &[String],
    in_background: bool,
    flags: &AgentFlags,
    out: &mut Output,
) -> Result<u8> {
    let (prompt, session) = (read_prompt(words)?, control.store.session(id)?);
    let setup = checked_setup(&session, flags.settings()?)?;
    if !in_background {
        return in_foreground(control, &session, setup, &prompt, flags, out);
    }
    let session = control.send_in_background(&session, &setup, &prompt, !flags.non_interactive)?;
    out.session = Some(session.id.clone());
    out.comment(&format!("`mflow session wait {}` waits for it.", session.id));
    Ok(out.result("session.accepted", &json!({ "id": session.id, "state": session.state }), || {
        session.id.clone()
    }))
}

pub fn checked_setup(session: &Session, asked: Settings) -> Result<Setup> {
    Setup::checked(session, asked, environment().into(), &program())
}

fn read_prompt(words: &[String]) -> Result<String> {
    let expand = |word: &String| match word.as_str() {
        "-" => {
            let unreadable = |error| Error::usage(format!("can't read stdin: {error}"));
            let input = read_bounded(std::io::stdin().lock(), limits::PROMPT_BYTES, unreadable)?;
            Ok(format!(
                "\n\n{}\n\n",
                String::from_utf8_lossy(&input).trim_start_matches('\u{FEFF}')
            ))
        }
        word => Ok(word.to_owned()),
    };
    let prompt = words.iter().map(expand).collect::<Result<Vec<_>>>()?.join(" ").trim().to_owned();
    check_prompt(&prompt).map(|()| prompt)
}

pub fn has_terminal() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

fn in_foreground(
    control: &Control,
    session: &Session,
    setup: Setup,
    prompt: &str,
    flags: &AgentFlags,
    out: &mut Output,
) -> Result<u8> {
    let may_ask = has_terminal() && !flags.non_interactive;
    let supervisor = supervisor(&control.worktree, limits::PARALLEL_SUBAGENTS)?;
    out.session = Some(session.id.clone());
    let transcript =
        Transcript::live(out.is_json).asking(may_ask.then(|| control.worktree.clone()));
    let opening = Opening::Now { is_new: false, prompt: Some(prompt.to_owned()), may_ask };
    let terms = supervisor.terms(Arc::new(transcript));
    let turn = supervisor.run_turn(session.clone(), setup, opening, terms, Live::converse);
    let done = supervisor.block_on(turn)??.outcome;
    let session = control.store.session(&session.id)?;
    conclude(&control.store, &session, done.err(), false, out)
}

/// The closing summary of a session's last turn, and its exit status.
pub fn conclude(
    store: &Store,
    session: &Session,
    error: Option<Error>,
    with_text: bool,
    out: &mut Output,
) -> Result<u8> {
    let summary = store.summary(session, session.turn_start)?;
    let mut data: Value = json!(summary);
    (data["id"], data["state"]) = (json!(session.id), json!(session.state));
    if with_text {
        out.say(&mflow_protocol::text::printable(&summary.text));
    }
    out.comment(&format!("{} {} · {}", session.id, session.state, summary.describe()));
    Ok(match error {
        Some(error) => out.fail(&error, data),
        None => out.result(session.state.event().name(), &data, String::new),
    })
}
