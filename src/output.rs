//! Results go to stdout and commentary to stderr, as text or as one JSON object a line.

use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use anstyle::{AnsiColor, Style};
use mflow_platform::os;
use mflow_protocol::{Error, Event, Timestamp, text};
pub use mflow_supervisor::board::clock;
use mflow_supervisor::session::Record;
use serde::Serialize;
use serde_json::{Value, json};
use unicode_truncate::{Alignment, UnicodeTruncateStr};
use unicode_width::UnicodeWidthStr;

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

pub struct Output {
    pub is_json: bool,
    /// What the output is about.
    pub session: Option<String>,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        Self { is_json, session: None }
    }

    /// Bytes exactly as they are.
    pub fn raw(&mut self, bytes: &[u8]) {
        let mut stdout = std::io::stdout().lock();
        end_if_unread(stdout.write_all(bytes).and_then(|()| stdout.flush()));
    }

    /// Text for people, which must be safe to print already. Colour is dropped where it isn't wanted.
    pub fn say(&mut self, text: &str) {
        if !self.is_json && !text.is_empty() {
            end_if_unread(writeln!(anstream::stdout().lock(), "{}", text.trim_end_matches('\n')));
        }
    }

    pub fn comment(&self, text: &str) {
        if !self.is_json {
            let _ = writeln!(anstream::stderr(), "{}", text::printable(text));
        }
    }

    fn envelope(
        &mut self,
        kind: &str,
        name: &str,
        id: &str,
        time: Timestamp,
        data: &impl Serialize,
    ) {
        let envelope = json!({

                       "protocol": "mflow.cli.v1",
            "kind": kind,
            "event": name,
            "eventID": id,
            "timestamp": time,
            "sessionID": self.session,
            "data": data,
        });
        self.raw(format!("{envelope}\n").as_bytes());
    }

    /// Results are not in the kept history, and their ids can't be taken for a place in it.
    fn own_envelope(&mut self, kind: &str, name: &str, data: &impl Serialize) {
        self.envelope(kind, name, &format!("evt_r{:016x}", rand::random::<u64>()), os::now(), data);
    }

    /// A command's last word. Returns its exit status.
    pub fn result(
        &mut self,
        name: &str,
        data: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> u8 {
        if self.is_json {
            self.own_envelope("result", name, data)
        } else {
            self.say(&text())
        }
        0
    }

    pub fn items<T: Serialize>(
        &mut self,
        name: &str,
        items: &[T],
        if_none: &str,
        text: impl FnOnce() -> String,
    ) -> u8 {
        if items.is_empty() {
            self.comment(if_none);
        }
        #[derive(Serialize)]
        struct Listing<'a, T> {
            items: &'a [T],
        }
        self.result(
            name,
            &Listing { items },
            || if items.is_empty() { String::new() } else { text() },
        )
    }

    /// An event of this command's own, which is not kept.
    pub fn progress(&mut self, name: &str, data: &impl Serialize, text: &str) {
        if self.is_json { self.own_envelope("event", name, data) } else { self.say(text) }
    }

    pub fn event(&mut self, event: &Event, text: impl FnOnce() -> String) {
        if self.is_json {
            Self { session: event.what.session().map(str::to_owned), ..*self }.envelope(
                "event",
                event.what.name(),
                &event.id.to_string(),
                event.time,
                &event.what.facts(),
            )
        } else {
            self.say(&text())
        }
    }

    /// An entry of a session's log, for scripts.
    pub fn record(&mut self, record: &Record) {
        let (name, data) = record.entry.event();
        Self { session: Some(record.session.clone()), ..*self }.envelope(
            "event",
            &name,
            &record.id(),
            record.time,
            &data,
        );
    }

    /// `data` is an object of whatever else a script should know. Returns the exit status.
    pub fn fail(&mut self, error: &Error, mut data: Value) -> u8 {
        if self.is_json {
            (data["code"], data["message"], data["hint"]) =
                (json!(error.code), json!(error.message), json!(error.hint));
            self.own_envelope("error", "error", &data);
        } else {
            let (message, hint) = (text::printable(&error.message), text::printable(&error.hint));
            let _ = writeln!(
                anstream::stderr(),
                "{} {message}\n{} {hint}",
                paint(BAD.bold(), "error:"),
                paint(BOLD, "hint:")
            );
        }
        error.code.exit_status()
    }
}

static HAS_WORK: AtomicBool = AtomicBool::new(false);

/// From now on, a reader that has had enough no longer ends this process.
pub fn outlive_reader() {
    HAS_WORK.store(true, Ordering::Relaxed);
}

/// `mflow events | head` is no failure. A result that can't be saved is one.
fn end_if_unread(written: std::io::Result<()>) {
    if let Err(error) = written {
        let is_unread = error.kind() == std::io::ErrorKind::BrokenPipe;
        if is_unread && HAS_WORK.load(Ordering::Relaxed) {
            return;
        } else if !is_unread {
            let _ = writeln!(std::io::stderr(), "error: can't write the result: {error}");
        }
        std::process::exit(i32::from(!is_unread));
    }
}

/// Rows of cells that are safe to print, in aligned columns.
pub fn table(indent: usize, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let width = |cell: &str| {
        anstream::adapter::strip_str(cell).map(unicode_width::UnicodeWidthStr::width).sum::<usize>()
    };
    let rows: Vec<_> = rows.into_iter().collect();
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let widths: Vec<_> = (0..columns)
        .map(|column| {
            rows.iter().filter_map(|row| row.get(column)).map(|cell| width(cell)).max().unwrap_or(0)
        })
        .collect();
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(&widths)
            .filter(|(_, full)| **full > 0)
            .map(|(cell, full)| format!("{cell}{}", " ".repeat(full + 2 - width(cell))));
        format!("{}{}\n", " ".repeat(indent), cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn section(title: &str, body: &str) -> String {
    if body.is_empty() { String::new() } else { format!("\n{}\n{body}", paint(BOLD, title)) }
}

pub fn colour_diff(diff: &str) -> String {
    let style = |line: &str| match line.as_bytes() {
        [b'#', ..] | [b'+', b'+', b'+', ..] | [b'-', b'-', b'-', ..] => BOLD,
        [b'@', ..] => DIM,
        [b'+', ..] => GOOD,
        [b'-', ..] => BAD,
        _ => anstyle::Style::new(),
    };
    diff.lines().map(|line| paint(style(line), line) + "\n").collect()
}

pub fn paths(paths: &[String]) -> String {
    text::some_of(paths.iter().map(|path| text::one_line(path)))
}

/// Plain text in exactly this many columns.
pub fn fitted(text: &str, width: usize) -> String {
    match text.width() > width {
        true => format!("{}…", text.unicode_pad(width.saturating_sub(1), Alignment::Left, true)),
        false => text.unicode_pad(width, Alignment::Left, false).into_owned(),
    }
}

pub fn has_colour() -> bool {
    anstream::AutoStream::choice(&std::io::stdout()) != anstream::ColorChoice::Never
}
