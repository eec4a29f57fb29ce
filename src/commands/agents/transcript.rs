//! Shows a session's log as it grows: the answer on stdout, and the work on stderr.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, SyncSender};

use mflow_agent::conversation::{Ending, Part};
use mflow_agent::provider::Delta;
use mflow_client::worktree::Worktree;
use mflow_protocol::limits;
use mflow_protocol::text::{headline, one_line, printable};
use mflow_supervisor::session::{Answer, Entry, Lasting, Record, Session, State};
use mflow_supervisor::turns::Listener;
use mflow_supervisor::turns::control::Control;
use serde_json::json;

use crate::context::LAUNCHER;
use crate::output::{BAD, BOLD, DIM, Output, WARN, colour_diff, paint};

pub struct Transcript {
    is_json: bool,
    is_mid_line: AtomicBool,
    questions: Option<SyncSender<Question>>,
}

struct Question {
    id: String,
    action: String,
    preview: String,
}

impl Transcript {
    pub fn live(is_json: bool) -> Self {
        Self { is_json, is_mid_line: AtomicBool::new(false), questions: None }
    }

    /// With a worktree, requests for approval are put to the terminal, one at a time.
    pub fn asking(self, worktree: Option<Worktree>) -> Self {
        let questions = worktree.map(|worktree| {
            let (sender, questions) = mpsc::sync_channel(limits::PAGE);
            std::thread::spawn(move || {
                let control = Control::open(worktree, LAUNCHER).ok()?;
                for question @ Question { .. } in questions {
                    // It may have been answered from another terminal.
                    if control
                        .store
                        .pending()
                        .ok()?
                        .iter()
                        .any(|approval| approval.id == question.id)
                    {
                        let _ = control.answer(Some(&question.id), ask(&question));
                    }
                }
                Some(())
            });
            sender
        });
        Self { questions, ..self }
    }

    pub fn show(&self, record: &Record, depth: usize) {
        if self.is_json {
            return Output::new(true).record(record);
        }
        if self.is_mid_line.swap(false, Ordering::Relaxed) {
            Output::new(false).raw(b"\n");
        }
        let is_said = matches!(record.entry, Entry::Message { .. } | Entry::Reply { .. });
        if let Some(line) = describe(&record.entry).filter(|_| !is_said) {
            let _ = writeln!(anstream::stderr(), "{}{line}", "  ".repeat(depth));
        }
    }
}

impl Listener for Transcript {
    fn opened(&self, records: &[Record]) {
        records.iter().filter(|_| self.is_json).for_each(|record| self.show(record, 0));
    }

    fn record(&self, session: &Session, record: &Record) {
        match (&record.entry, &self.questions) {
            (Entry::Asked { id, action, preview }, Some(questions)) => {
                let _ = questions.send(Question {
                    id: id.clone(),
                    action: action.clone(),
                    preview: preview.clone(),
                });
                self.is_json.then(|| self.show(record, 0));
            }
            _ => self.show(record, session.depth()),
        }
    }

    fn delta(&self, session: &Session, delta: Delta<'_>) {
        let mut out = Output { session: Some(session.id.clone()), ..Output::new(self.is_json) };
        match delta {
            Delta::Text(text) if self.is_json => {
                out.progress("message.delta", &json!({ "text": text }), "")
            }
            Delta::Reasoning(text) if self.is_json => {
                out.progress("reasoning.delta", &json!({ "text": text }), "")
            }
            Delta::Text(text) if session.parent.is_none() => {
                out.raw(printable(text).as_bytes());
                self.is_mid_line.store(!text.ends_with('\n'), Ordering::Relaxed);
            }
            _ => {}
        }
    }
}

/// One line that is safe to print, for the entries that a person would want to see.
pub fn describe(entry: &Entry) -> Option<String> {
    let brief = |text: &str| one_line(&headline(text)).into_owned();
    Some(match entry {
        Entry::Message { text } => paint(BOLD, format_args!("> {}", brief(text))),
        Entry::Reply { parts, .. } => {
            Some(brief(&Part::text_of(parts))).filter(|text| !text.is_empty())?
        }
        Entry::ToolStarted { tool, subject, .. } => {
            format!("{} {}", paint(BOLD, format_args!("● {}", one_line(tool))), one_line(subject))
        }
        Entry::ToolFinished { ending: Ending::Done, .. } => return None,
        Entry::ToolFinished { tool, ending: Ending::Refused, output, .. } => paint(
            WARN,
            format_args!(
                "  {} refused: {}",
                one_line(tool),
                one_line(output.lines().next().unwrap_or_default())
            ),
        ),
        Entry::ToolFinished { tool, output, .. } => {
            let why =
                output.lines().rev().find(|line| !line.starts_with("Next: ")).unwrap_or_default();
            paint(BAD, format_args!("  {} failed: {}", one_line(tool), brief(why)))
        }
        Entry::Asked { id, action, .. } => {
            paint(WARN, format_args!("  `mflow approve {id}` lets it {}", one_line(action)))
        }
        Entry::Compacted { .. } => paint(DIM, "The conversation was summarised to make room."),
        Entry::Notice { text } => paint(WARN, one_line(text)),
        Entry::State { state: State::WaitingForLock, detail: Some(wait), .. } => {
            paint(WARN, format_args!("  waiting for {}", one_line(wait)))
        }
        Entry::State { state: State::Retrying, detail: Some(why), .. } => {
            paint(WARN, one_line(why))
        }
        _ => return None,
    })
}

/// Anything but a yes is a no, and a no in words is passed on.
fn ask(question: &Question) -> Answer {
    let _ = write!(
        anstream::stderr(),
        "{}{} {}\n[y]es, for this [s]ession, for this [p]roject, [N]o, or say what to do instead: ",
        colour_diff(&printable(&question.preview)),
        paint(WARN.bold(), "Allow?"),
        printable(&question.action)
    );
    let mut line = String::new();
    let _ = std::io::stdin().read_line(&mut line);
    match line.trim().to_lowercase().as_str() {
        "y" | "yes" => Answer::Allow(Lasting::Once),
        "s" => Answer::Allow(Lasting::Session),
        "p" => Answer::Allow(Lasting::Project),
        "" | "n" | "no" => Answer::Deny(None),
        _ => Answer::Deny(Some(line.trim().to_owned())),
    }
}
