//! The `/commands`. Most are mflow's own commands, run for this session.

use clap::Parser;
use mflow_protocol::text::one_line;
use mflow_protocol::{Error, Result};
use mflow_supervisor::session::Settings;

use super::Chat;
use crate::args::Cli;
use crate::output::{BOLD, DIM, paint, table};

/// Each with its arguments and what it does.
pub const COMMANDS: [(&str, &str, &str); 17] = [
    ("/status", "", "This session, and who else is at work"),
    ("/diff", "[turn|PATH]", "What this session changed"),
    ("/undo", "[turn|N|PATH]", "Take back its last change, or those"),
    ("/goal", "[TEXT|criterion TEXT|clear]", "What the model is shown on every step"),
    ("/loop", "TEXT", "Have it draft a loop"),
    ("/loops", "[VERB …]", "mflow loops"),
    ("/model", "[PROVIDER/MODEL]", "List the providers, or switch"),
    ("/effort", "LEVEL", "low, medium, high, xhigh or max"),
    ("/compact", "", "Summarise the conversation, to make room"),
    ("/permissions", "[revoke ID]", "Grants and waiting requests"),
    ("/locks", "", "What is held and awaited"),
    ("/fork", "[EVENT_ID]", "Go on in a copy of this session"),
    ("/verbose", "[on|off]", "Show more of what tools return"),
    ("/thinking", "[on|off]", "Show the model's reasoning"),
    ("/new", "", "Start another session"),
    ("/help", "", "These, and the keys"),
    ("/exit", "", "Leave, as Ctrl-D does"),
];

const KEYS: &str = "Tab completes /commands and @paths · Shift-Tab cycles the mode · Ctrl-J starts a new line\n\
Ctrl-R searches the history · Ctrl-Z undoes typing · Ctrl-C cancels the turn";

fn switched(now: bool, word: &str) -> Result<bool> {
    match word.to_lowercase().as_str() {
        "" => Ok(!now),
        "on" => Ok(true),
        "off" => Ok(false),
        _ => Err(Error::usage("say on or off").hint("with neither, it switches over")),
    }
}

impl Chat<'_> {
    pub(super) fn slash(&mut self, name: &str, rest: &str) -> Result<()> {
        let state = |is_on| if is_on { "on" } else { "off" };
        let agent = format!(
            "--agent={}",
            self.control
                .store
                .session(&self.session.id)
                .unwrap_or_else(|_| self.session.clone())
                .author()
        );
        match (name, rest) {
            ("/help", _) => {
                let rows = COMMANDS.map(|(name, arguments, what)| {
                    vec![
                        format!("{} {}", paint(BOLD, name), paint(DIM, arguments)),
                        what.to_owned(),
                    ]
                });
                self.out.say(&format!("{}\n{KEYS}", table(0, rows)));
            }
            ("/status", _) => {
                self.banner()?;
                self.mflow(["status"])?;
            }
            ("/diff" | "/undo", _)
                if self.control.store.summary(&self.session, 0)?.files.is_empty() =>
            {
                self.out.say("This session has changed no file.")
            }
            ("/diff", "") => self.mflow(["diff", &agent])?,
            ("/undo", "") => self.undo_last(1)?,
            ("/undo", count) if count.parse::<usize>().is_ok() => {
                self.undo_last(count.parse().unwrap_or(1))?
            }
            ("/diff" | "/undo", "turn" | "last") => self.mflow([&name[1..], &agent, "--turn"])?,
            ("/diff" | "/undo", path) => {
                self.mflow([&name[1..], &agent, "--path", path.trim_start_matches('@')])?
            }
            ("/locks", _) => self.mflow(["locks"])?,
            ("/loops", "") => self.mflow(["loops", "status"])?,
            ("/loops" | "/permissions", _) => {
                let words =
                    shlex::split(rest).ok_or_else(|| Error::usage("a quote is not closed"))?;
                self.mflow([&name[1..]].into_iter().chain(words.iter().map(String::as_str)))?;
            }
            ("/loop", "") => self.mflow(["loops", "examples"])?,
            ("/loop", _) => self.send(&format!(
                "Draft a loop with your `loop` tool for this, \
            and tell me how to activate it with /loops: {rest}"
            ))?,
            ("/model", "") => self.mflow(["models"])?,
            ("/model", model) => self.change(|settings| settings.model = Some(model.to_owned()))?,
            ("/effort", level) => level
                .parse()
                .and_then(|effort| self.change(|settings| settings.effort = Some(effort)))?,
            ("/goal", _) => self.goal(rest)?,
            ("/compact", _) => self.compact()?,
            ("/fork", before) => self.fork(Some(before).filter(|before| !before.is_empty()))?,
            ("/new", _) => self.start_anew()?,
            ("/verbose", _) => {
                self.showing.is_verbose = switched(self.showing.is_verbose, rest)?;
                self.out.say(&format!("Verbose is {}.", state(self.showing.is_verbose)));
            }
            ("/thinking", _) => {
                self.showing.has_thinking = switched(self.showing.has_thinking, rest)?;
                self.out.say(&format!("Thinking is {}.", state(self.showing.has_thinking)));
            }
            _ => {
                return Err(Error::usage(format!("there is no command {}", one_line(name)))
                    .hint("/help lists them"));
            }
        }
        Ok(())
    }

    fn mflow<'w>(&mut self, words: impl IntoIterator<Item = &'w str>) -> Result<()> {
        match Cli::try_parse_from(["mflow"].into_iter().chain(words)) {
            Ok(cli) => crate::commands::run(
                Cli { folder: Some(self.session.folder.to_path()), ..cli },
                &crate::FRONT_ENDS,
                self.out,
            )
            .map(drop),
            Err(error) => error.print().map_err(crate::dashboard::terminal_error),
        }
    }

    /// Each time it goes further back, since what is undone already is passed over.
    fn undo_last(&mut self, calls: usize) -> Result<()> {
        let changes = self.control.last_changes(&self.session, calls)?;
        let numbers: Vec<_> = changes.iter().map(ToString::to_string).collect();
        match numbers.is_empty() {
            true => Err(Error::usage("all that this session changed is undone")
                .hint("/diff shows what that was")),
            false => self.mflow(["undo"].into_iter().chain(numbers.iter().map(String::as_str))),
        }
    }

    fn goal(&mut self, rest: &str) -> Result<()> {
        let edit = |settings: &mut Settings| match rest.split_once(' ').unwrap_or((rest, "")) {
            ("" | "status", "") => {}
            ("clear", "") => (settings.goal, settings.criteria) = Default::default(),
            ("criterion" | "criteria", criterion) => settings.criteria.push(criterion.to_owned()),
            ("set", goal) => settings.goal = Some(goal.to_owned()),
            _ => settings.goal = Some(rest.to_owned()),
        };
        self.change_quietly(edit)?;
        let goal = self
            .session
            .settings
            .goal_text("Goal")
            .unwrap_or_else(|| "There is no goal.".to_owned());
        self.out.say(&mflow_protocol::text::printable(&goal));
        Ok(())
    }
}
