//! The terminal while mflow has the keyboard: lines that stay, and a few below them that are redrawn.

use std::io::{self, Write};
use std::time::Duration;

use ratatui::crossterm::event::{
    self, DisableBracketedPaste, EnableBracketedPaste, Event, KeyCode, KeyEventKind, KeyModifiers,
};
use ratatui::crossterm::terminal::{self, Clear, ClearType, DisableLineWrap, EnableLineWrap};
use ratatui::crossterm::{cursor, execute, queue};

use crate::output::has_colour;

pub enum Key {
    /// Ctrl-C.
    Interrupt,
    Code(KeyCode),
    Pasted(String),
}

pub struct Screen {
    live: Vec<String>,
    /// What is to be written at the next `show`.
    pending: String,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), cursor::Hide, EnableBracketedPaste)?;
        Ok(Self { live: Vec::new(), pending: String::new() })
    }

    /// Columns and rows.
    pub fn size() -> (usize, usize) {
        terminal::size()
            .ok()
            .filter(|(columns, _)| *columns > 0)
            .map_or((80, 24), |(columns, rows)| (columns.into(), rows.into()))
    }

    /// `text` must be safe to print.
    pub fn keep(&mut self, text: &str) {
        self.pending.extend(text.split('\n').flat_map(|line| [line, "\r\n"]));
    }

    /// Each of `live` takes one row, and is cut at the edge.
    pub fn show(&mut self, mut live: Vec<String>) -> io::Result<()> {
        live.drain(..live.len().saturating_sub(Self::size().1.saturating_sub(1)));
        if self.pending.is_empty() && live == self.live {
            return Ok(());
        }
        let styled = |text: String| {
            if has_colour() { text } else { anstream::adapter::strip_str(&text).to_string() }
        };
        let mut bytes = b"\r".to_vec();
        if let Ok(rows @ 1..) = u16::try_from(self.live.len().saturating_sub(1)) {
            queue!(bytes, cursor::MoveUp(rows))?;
        }
        queue!(bytes, Clear(ClearType::FromCursorDown))?;
        bytes.extend(styled(std::mem::take(&mut self.pending)).bytes());
        queue!(bytes, DisableLineWrap)?;
        bytes.extend(styled(live.join("\r\n")).bytes());
        queue!(bytes, EnableLineWrap)?;
        self.live = live;
        io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())
    }

    pub fn key(patience: Duration) -> io::Result<Option<Key>> {
        while event::poll(patience)? {
            match event::read()? {
                Event::Paste(text) => return Ok(Some(Key::Pasted(text))),
                Event::Key(key) if key.kind == KeyEventKind::Release => {}
                Event::Key(key) if !key.modifiers.contains(KeyModifiers::CONTROL) => {
                    return Ok(Some(Key::Code(key.code)));
                }
                Event::Key(key) if key.code == KeyCode::Char('c') => {
                    return Ok(Some(Key::Interrupt));
                }
                _ => {}
            }
        }
        Ok(None)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // A terminal that is gone needs no restoring.
        let _ = self.show(Vec::new());
        let _ = execute!(io::stdout(), cursor::Show, DisableBracketedPaste);
        let _ = terminal::disable_raw_mode();
    }
}

/// Applies a key to a line that is being typed.
pub fn type_into(line: &mut String, key: Key) {
    match key {
        Key::Code(KeyCode::Char(c)) => line.push(c),
        Key::Code(KeyCode::Backspace) => {
            line.truncate(line.floor_char_boundary(line.len().saturating_sub(1)))
        }
        Key::Pasted(text) => line.push_str(&text.replace("\r\n", "\n").replace('\r', "\n")),
        _ => {}
    }
}

/// Plain text as rows of at most `width` columns.
pub fn rows_of(text: &str, width: usize) -> Vec<String> {
    let (mut rows, mut used) = (vec![String::new()], 0);
    for c in text.chars() {
        let wide = unicode_width::UnicodeWidthChar::width(c).unwrap_or(0);
        if used + wide > width {
            rows.push(String::new());
            used = 0;
        }
        rows.last_mut().into_iter().for_each(|row| row.push(c));
        used += wide;
    }
    rows
}
