//! `mflow`: the interactive agent.

mod approval;
mod editor;
mod markdown;
mod picker;
mod running;
mod screen;
mod slash;
mod turn;

use std::io::IsTerminal;
use std::sync::Arc;

use mflow_agent::permissions::Mode;
use mflow_agent::workspace;
use mflow_coordinator::room::Membership;
use mflow_platform::files::shown;
use mflow_protocol::text::one_line;
use mflow_protocol::{Error, Result, limits};
use mflow_supervisor::session::{Entry, Record, Session, Settings};
use mflow_supervisor::turns::control::Control;
use mflow_supervisor::turns::{Setup, Supervisor};
use reedline::{EditCommand, Signal};

use crate::args::Conversation;
use crate::commands::agents::{checked_setup, connect_provider, describe, isolation, new_session};
use crate::commands::guided::ask;
use crate::commands::setup::switch_on_if_new;
use crate::context::{Context, environment, supervisor};
use crate::dashboard::terminal_error;
use crate::output::{BOLD, DIM, Output, paint, table};
use turn::Showing;

struct Chat<'a> {
    context: &'a Context,
    out: &'a mut Output,
    control: Control,
    supervisor: Arc<Supervisor>,
    runtime: tokio::runtime::Runtime,
    /// It is stored once it has a message.
    session: Session,
    is_stored: bool,
    may_ask: bool,
    showing: Showing,
    /// What was typed during the last turn.
    typed: String,
}

pub fn run(context: &Context, flags: &Conversation, out: &mut Output) -> Result<u8> {
    if out.is_json || !std::io::stdin().is_terminal() || !std::io::stdout().is_terminal() {
        return Err(Error::usage("the interactive agent needs a terminal")
            .hint("use `mflow run PROMPT` in a script, and see `mflow --help`"));
    }
    let (asked, store) = (flags.agent.settings()?, context.control()?.store);
    let earlier = match &flags.resume {
        Some(Some(id)) => Some(store.session(id)?),
        Some(None) => match picker::pick(&store)? {
            None => return Ok(0),
            picked => picked,
        },
        None if flags.is_continuing => Some(
            store
                .list(false, 200)?
                .into_iter()
                .find(|it| it.worktree == context.worktree.root())
                .ok_or_else(picker::none_yet)?,
        ),
        None => None,
    };
    let is_stored = earlier.is_some();
    let mut session = earlier.unwrap_or_else(|| new_session(context, asked.clone()));
    let check = || checked_setup(&session, asked.clone());
    let settings = match check() {
        // Attaching to a running session needs no model of one's own.
        Err(_) if session.turn.is_some() => session.settings.clone(),
        Err(_)
            if Setup::new(&session, asked.clone(), environment().into())
                .is_ok_and(|it| it.lacks_model()) =>
        {
            offer_setup(context, out).and_then(|()| check())?.settings
        }
        checked => checked?.settings,
    };
    session.settings = settings;
    switch_on_if_new(context, out)?;
    let mut chat = Chat {
        control: context.control()?,
        supervisor: supervisor(&context.worktree, limits::PARALLEL_SUBAGENTS)?,
        runtime: mflow_supervisor::turns::runtime()?,
        may_ask: !flags.agent.non_interactive,
        showing: Showing { is_verbose: false, has_thinking: true },
        typed: String::new(),
        context,
        out,
        session,
        is_stored,
    };
    chat.banner()?;
    chat.out.say(&paint(
        DIM,
        "/help lists the commands. Shift-Tab cycles the mode, and Ctrl-D leaves.\n ",
    ));
    if is_stored {
        chat.recap()?;
    }
    chat.converse()
}

fn offer_setup(context: &Context, out: &mut Output) -> Result<()> {
    out.say(
        "No model provider is set up, so mflow's own agent can't start.\n\
        Coordination works without one: `mflow activate` guards the agents that you have.\n",
    );
    match ask("Connect a model now, as `mflow setup` does?", "no")?.to_lowercase().starts_with('y')
    {
        true => connect_provider(context, ask, out),
        false => Ok(()),
    }
}

impl Chat<'_> {
    fn setup(&self) -> Result<Setup> {
        Setup::new(&self.session, Settings::default(), environment().into())
    }

    fn banner(&mut self) -> Result<()> {
        let setup = self.setup()?;
        let (model, confinement) = match setup.driver().harness() {
            Some(harness) => (
                harness.to_string(),
                "its own; mflow guards its edits, and doesn't confine its commands",
            ),
            None => (
                setup.model(&self.session).map_or_else(|error| error.message, |model| model.id()),
                workspace::describe(isolation()),
            ),
        };
        let room = Membership::load(&setup.worktree.state)
            .ok()
            .flatten()
            .map(|membership| membership.invite.room);
        let stored =
            self.is_stored.then(|| self.control.store.session(&self.session.id)).transpose()?;
        let facts = [
            (
                "model",
                Some(
                    setup
                        .settings
                        .effort
                        .map_or(model.clone(), |effort| format!("{model}, {effort} effort")),
                ),
            ),
            ("profile", Some(setup.policy.profile.to_string())),
            ("mode", Some(setup.policy.mode.to_string())),
            ("isolation", Some(confinement.to_owned())),
            ("room", Some(room.unwrap_or_else(|| "none".to_owned()))),
            ("folder", Some(shown(&setup.folder))),
            ("session", stored.map(|it| format!("{}; {}", it.id, it.usage))),
        ];
        let rows = facts
            .into_iter()
            .filter_map(|(name, fact)| Some(vec![paint(DIM, name), one_line(&fact?).into_owned()]));
        self.out.say(&format!(
            "{} {}\n{}",
            paint(BOLD, "mflow"),
            paint(DIM, env!("CARGO_PKG_VERSION")),
            table(2, rows)
        ));
        Ok(())
    }

    /// The end of the conversation so far, and then the rest of a turn that is under way.
    fn recap(&mut self) -> Result<()> {
        const LAST: usize = 6;
        let session = self.control.store.session(&self.session.id)?;
        let is_earlier = |record: &&Record| match record.entry {
            Entry::Message { .. } => true,
            Entry::Reply { .. } => session.turn.is_none() || record.position <= session.turn_start,
            _ => false,
        };
        let lines: Vec<_> = self
            .control
            .store
            .records(&session.id, 0)?
            .iter()
            .filter(is_earlier)
            .filter_map(|record| describe(&record.entry))
            .collect();
        self.out.say(&lines[lines.len().saturating_sub(LAST)..].join("\n"));
        if session.turn.is_some() { self.attach(&session) } else { Ok(()) }
    }

    fn converse(&mut self) -> Result<u8> {
        let mut editor = editor::editor(
            self.context.worktree.state.file("history"),
            self.session.folder.to_path(),
        );
        let mut mode = self.setup()?.policy.mode;
        loop {
            // A config that is being edited must not end the conversation.
            mode = self.setup().map_or(mode, |setup| setup.policy.mode);
            editor.run_edit_commands(&[EditCommand::InsertString(std::mem::take(&mut self.typed))]);
            let line = match editor.read_line(&editor::Prompt(mode)).map_err(terminal_error)? {
                Signal::Success(line) => line,
                Signal::CtrlD => break,
                Signal::HostCommand(_) => {
                    self.cycle_mode(mode);
                    continue;
                }
                _ => continue,
            };
            let _ = editor.sync_history();
            let (word, rest) =
                line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), ""));
            let done = match word {
                "" => continue,
                "/exit" | "/quit" => break,
                // A path has another slash.
                _ if word.starts_with('/') && !word[1..].contains(['/', '.']) => {
                    self.slash(&word.to_lowercase(), rest.trim())
                }
                _ => self.send(line.trim()),
            };
            if let Err(error) = done {
                self.out.fail(&error, serde_json::json!({}));
            }
            self.out.raw(b"\n");
        }
        if self.is_stored {
            self.out.comment(&format!("`mflow -r {}` resumes this session.", self.session.id));
        }
        Ok(0)
    }

    /// Past the widest that the repository allows, it starts again from the narrowest.
    fn cycle_mode(&mut self, current: Mode) {
        let wanted = Mode::ALL.iter().copied().find(|mode| *mode > current);
        self.session.settings.mode = wanted;
        if wanted.is_none() || self.setup().is_ok_and(|setup| setup.policy.mode == current) {
            self.session.settings.mode = Some(Mode::Plan);
        }
    }

    /// A change that the next turn could not run with is refused.
    fn change_quietly(&mut self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        let mut changed = self.session.clone();
        change(&mut changed.settings);
        checked_setup(&changed, Settings::default())?;
        self.session = changed;
        Ok(())
    }

    fn change(&mut self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        self.change_quietly(change).map(|()| self.out.say("It holds from the next message."))
    }

    fn fork(&mut self, before: Option<&str>) -> Result<()> {
        self.store()?;
        let origin = self.control.store.session(&self.session.id)?;
        self.session =
            self.control.store.fork(&origin, before.map(Record::position_in).transpose()?, None)?;
        self.out.say(&format!(
            "This is now {}. `mflow -r {}` goes back to the original.",
            self.session.id, origin.id
        ));
        Ok(())
    }

    fn start_anew(&mut self) -> Result<()> {
        let settings =
            Settings { goal: None, criteria: Vec::new(), ..self.session.settings.clone() };
        (self.session, self.is_stored) = (new_session(self.context, settings), false);
        self.banner()
    }

    /// With the settings as they are now.
    fn store(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_stored, true) {
            return self.control.store.create(&self.session);
        }
        self.control.store.update(&self.session.id, |_, stored| {
            stored.settings.clone_from(&self.session.settings);
            Ok(())
        })
    }
}
