//! A turn on the screen: its text, its calls with their results, its questions, and a live line.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use mflow_agent::budget::Usage;
use mflow_agent::conversation::{Ending, Part};
use mflow_agent::tools::Tool;
use mflow_protocol::text::{count, one_line, printable};
use mflow_protocol::time::format_duration;
use mflow_protocol::{ChangeId, Result};
use mflow_supervisor::session::{Entry, Record, State};
use mflow_supervisor::turns::Delegate;
use mflow_supervisor::turns::control::Control;
use ratatui::crossterm::event::KeyCode;

use super::approval::Question;
use super::markdown::Markdown;
use super::screen::{Key, Screen, rows_of, type_into};
use crate::commands::agents::describe;
use crate::dashboard::terminal_error;
use crate::output::{BAD, BOLD, DIM, GOOD, WARN, colour_diff, paint};

pub enum Update {
    Record(Record),
    Text(String),
    Reasoning(String),
}

#[derive(Clone, Copy)]
pub struct Showing {
    pub is_verbose: bool,
    pub has_thinking: bool,
}

struct OpenCall {
    session: String,
    call: String,
    line: String,
    /// A subagent makes its changes, and shows them as its own calls end.
    is_delegation: bool,
}

pub struct TurnView<'a> {
    control: &'a Control,
    screen: Screen,
    session: String,
    showing: Showing,
    /// The model's, in tokens.
    context: Option<u64>,
    began: Instant,
    markdown: Markdown,
    thought: String,
    has_streamed: bool,
    calls: Vec<OpenCall>,
    /// Their diffs go under the call that made them, which may not have ended yet.
    changes: Vec<ChangeId>,
    usage: Usage,
    context_used: u64,
    wait: Option<(String, String)>,
    asked: VecDeque<Entry>,
    question: Option<Question>,
    /// What the user types meanwhile, for the next prompt.
    pub typed: String,
}

impl<'a> TurnView<'a> {
    pub fn open(
        control: &'a Control,
        session: &str,
        showing: Showing,
        context: Option<u64>,
    ) -> Result<Self> {
        let (markdown, thought, calls, changes, usage, asked, typed) = Default::default();
        Ok(Self {
            screen: Screen::open().map_err(terminal_error)?,
            session: session.to_owned(),
            began: Instant::now(),
            has_streamed: false,
            context_used: 0,
            wait: None,
            question: None,
            control,
            showing,
            context,
            markdown,
            thought,
            calls,
            changes,
            usage,
            asked,
            typed,
        })
    }

    fn keep_all(&mut self, lines: Vec<String>) {
        lines.iter().for_each(|line| self.screen.keep(line));
    }

    fn end_thought(&mut self) {
        let thought = std::mem::take(&mut self.thought);
        self.keep_all(
            thought.trim().lines().map(|line| paint(DIM.italic(), one_line(line))).collect(),
        );
    }

    pub fn take(&mut self, update: Update) {
        match update {
            Update::Reasoning(text) if self.showing.has_thinking => self.thought += &text,
            Update::Reasoning(_) => {}
            Update::Text(text) => {
                self.end_thought();
                self.has_streamed = true;
                let lines = self.markdown.add(&text);
                self.keep_all(lines);
            }
            Update::Record(record) => self.record(record),
        }
    }

    fn end_text(&mut self) {
        self.end_thought();
        let lines = self.markdown.finish();
        self.keep_all(lines);
        self.has_streamed = false;
    }

    fn record(&mut self, Record { session, entry, .. }: Record) {
        let is_own = session == self.session;
        self.usage += entry.usage().unwrap_or_default();
        match entry {
            Entry::Reply { parts, usage, .. } if is_own => {
                if !self.has_streamed {
                    self.take(Update::Text(Part::text_of(&parts)));
                }
                self.context_used = usage.tokens();
                self.end_text();
            }
            Entry::ToolStarted { call, tool, subject } => {
                let line = format!("{} {}", paint(BOLD, one_line(&tool)), one_line(&subject));
                self.calls.push(OpenCall {
                    session,
                    call,
                    line,
                    is_delegation: tool == Delegate::NAME,
                });
            }
            Entry::ToolFinished { call, tool, ending, output } => {
                let open = self
                    .calls
                    .extract_if(.., |open| open.session == session && open.call == call)
                    .next();
                if let Some(open) = open.filter(|_| {
                    is_own
                        || self.showing.is_verbose
                        || !matches!(&tool[..], "read" | "grep" | "glob")
                }) {
                    self.result(&open, &tool, ending, &output);
                }
            }
            Entry::Changed { change, .. } => self.changes.extend(change),
            Entry::Asked { .. } => self.asked.push_back(entry),
            Entry::Answered { id, .. } => {
                self.asked.retain(
                    |asked| !matches!(asked, Entry::Asked { id: other, .. } if *other == id),
                );
                self.question.take_if(|question| question.id == id);
            }
            Entry::State { state: State::WaitingForLock, detail: Some(wait), .. } => {
                self.wait = Some((session, wait))
            }
            Entry::State { state, .. } if state != State::Retrying => {
                drop(self.wait.take_if(|(waiter, _)| *waiter == session))
            }
            Entry::State { .. } | Entry::Notice { .. } | Entry::Compacted { .. } => {
                self.end_text();
                self.keep_all(describe(&entry).into_iter().collect());
            }
            _ => {}
        }
    }

    fn result(&mut self, open: &OpenCall, tool: &str, ending: Ending, output: &str) {
        let indent = if open.session == self.session { "" } else { "  " };
        let (mark, style) = match ending {
            Ending::Done => (GOOD, DIM),
            Ending::Failed => (BAD, BAD),
            Ending::Refused | Ending::Interrupted => (WARN, WARN),
        };
        let lines: Vec<_> = output
            .lines()
            .filter(|line| !line.trim().is_empty() && !line.starts_with("Next: "))
            .collect();
        let (most, is_listing) = (
            if self.showing.is_verbose { 40 } else { 3 },
            matches!(tool, "read" | "grep" | "glob") && ending == Ending::Done,
        );
        let shown: Vec<_> = match lines.len().saturating_sub(most) {
            _ if is_listing && !self.showing.is_verbose => vec![count(lines.len(), "line")],
            _ if ending == Ending::Interrupted => vec!["interrupted".to_owned()],
            // A command says how it went at its end.
            hidden @ 1.. if tool == "shell" && ending != Ending::Refused => {
                [format!("… {}", count(hidden, "line"))]
                    .into_iter()
                    .chain(lines[hidden..].iter().map(|line| (*line).to_owned()))
                    .collect()
            }
            hidden => lines
                .iter()
                .take(most)
                .map(|line| (*line).to_owned())
                .chain((hidden > 0).then(|| format!("… {}", count(hidden, "line"))))
                .collect(),
        };
        self.screen.keep(&format!("{indent}{} {}", paint(mark, "●"), open.line));
        for (index, line) in shown.iter().enumerate() {
            let line: String = one_line(&line.replace('\t', "  ")).chars().take(300).collect();
            self.screen.keep(&format!(
                "{indent}  {} {}",
                paint(DIM, if index == 0 { "└" } else { " " }),
                paint(style, line)
            ));
        }
        self.show_changes();
    }

    fn show_diff(&mut self, diff: &str, most: usize) {
        let lines: Vec<_> = diff.lines().collect();
        let shown = colour_diff(&printable(&lines[..lines.len().min(most)].join("\n")));
        self.keep_all(shown.lines().map(|line| format!("    {line}")).collect());
        if lines.len() > most {
            self.screen.keep(&paint(
                DIM,
                format_args!("    … {}", count(lines.len() - most, "more line")),
            ));
        }
    }

    fn show_changes(&mut self) {
        const MOST_FILES: usize = 5;
        for change in std::mem::take(&mut self.changes).into_iter().take(MOST_FILES) {
            let diff = self.control.diff_of(change).unwrap_or_default();
            self.show_diff(
                diff.split_once("\n+++ ")
                    .map_or(&diff[..], |(_, rest)| rest.trim_start_matches("b/")),
                if self.showing.is_verbose { 200 } else { 16 },
            );
        }
    }

    fn live_line(&self) -> String {
        const SPINNER: [char; 4] = ['◐', '◓', '◑', '◒'];
        let elapsed = self.began.elapsed();
        let figures = [
            Some(format_duration(Duration::from_secs(elapsed.as_secs().max(1)))),
            (self.usage.steps > 0).then(|| {
                format!("{} tokens · cost {}", self.usage.shown_tokens(), self.usage.shown_cost())
            }),
            self.context
                .filter(|_| self.context_used > 0)
                .map(|context| format!("{}% of context", self.context_used * 100 / context.max(1))),
            Some("ctrl-c cancels".to_owned()),
        ];
        let spinner = SPINNER[(elapsed.as_millis() / 250) as usize % SPINNER.len()];
        paint(
            DIM,
            format_args!(
                "{spinner} {}",
                figures.into_iter().flatten().collect::<Vec<_>>().join(" · ")
            ),
        )
    }

    /// Draws, and takes the keys that were pressed. Says whether the user wants the turn cancelled.
    pub fn frame(&mut self) -> Result<bool> {
        let mut cancels = false;
        while let Some(key) = Screen::key(Duration::ZERO).map_err(terminal_error)? {
            match (&mut self.question, key) {
                (_, Key::Interrupt) | (None, Key::Code(KeyCode::Esc)) => cancels = true,
                (None, key) => type_into(&mut self.typed, key),
                (Some(question), key) => {
                    if let Some(answer) = question.press(key) {
                        // It may just have been answered from another terminal.
                        let _ = self.control.answer(Some(&question.id), answer);
                        self.question = None;
                    }
                }
            }
        }
        if self.calls.iter().all(|open| open.is_delegation) {
            self.show_changes();
        }
        if self.question.is_none()
            && let Some(Entry::Asked { id, action, preview }) = self.asked.pop_front()
        {
            self.screen.keep(&format!("{} {}", paint(WARN.bold(), "Allow?"), printable(&action)));
            self.show_diff(&preview, 60);
            self.question = Some(Question::new(id));
        }
        let live = self.question.as_ref().map_or_else(|| self.progress(), Question::lines);
        self.screen.show(live).map_err(terminal_error).map(|()| cancels)
    }

    fn progress(&self) -> Vec<String> {
        const MOST_ROWS: usize = 8;
        let width = Screen::size().0;
        let last_rows = |text: &str, most: usize| {
            let mut rows = rows_of(
                &one_line(&text[text.floor_char_boundary(text.len().saturating_sub(4096))..]),
                width,
            );
            rows.drain(..if text.is_empty() { 1 } else { rows.len().saturating_sub(most) });
            rows
        };
        let mut lines: Vec<_> = last_rows(self.thought.lines().last().unwrap_or_default(), 2)
            .into_iter()
            .map(|row| paint(DIM.italic(), row))
            .collect();
        lines.extend(last_rows(&self.markdown.partial, MOST_ROWS));
        lines.extend(
            self.calls
                .iter()
                .take(MOST_ROWS)
                .map(|open| format!("{} {}", paint(DIM, "○"), open.line)),
        );
        lines.extend(
            self.wait
                .iter()
                .map(|(_, wait)| paint(WARN, format_args!("  waiting for {}", one_line(wait)))),
        );
        lines.push(self.live_line());
        lines.extend((!self.typed.is_empty()).then(|| format!("❯ {}", one_line(&self.typed))));
        lines
    }

    pub fn close(mut self) -> String {
        self.end_text();
        self.show_changes();
        std::mem::take(&mut self.typed)
    }
}
