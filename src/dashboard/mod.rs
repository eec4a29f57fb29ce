//! `mflow status --watch` and `mflow tree`.

mod draw;
mod state;

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};

use mflow_protocol::text::printable;
use mflow_protocol::{Error, Result};
use mflow_supervisor::board::{self, Detail, Snapshot};
use mflow_supervisor::turns::control::Control;
use ratatui::crossterm::event::{self, Event, KeyEventKind};

use crate::commands::agents::describe;
use crate::context::{Context, environment};
use crate::output::Output;
use state::{Dashboard, Wish};

enum Input {
    Terminal(Event),
    Snapshot(Result<Box<Snapshot>>),
    /// How an action went.
    Said(Result<String>),
    Page(Result<String>),
    Closed,
}

pub fn terminal_error(error: std::io::Error) -> Error {
    Error::unavailable(format!("the terminal failed: {error}")).hint("run `reset`, and try again")
}

/// `view` is the name of the tab to start on.
pub fn run(context: &Context, view: &str, out: &mut Output) -> Result<u8> {
    context.client().status()?;
    let control = Arc::new(context.control()?);
    if out.is_json || !std::io::stdout().is_terminal() || !std::io::stdin().is_terminal() {
        return print(&control, view, out);
    }
    let (sender, inputs) = sync_channel(16);
    feed(&control, &sender);
    let mut terminal = ratatui::try_init().map_err(terminal_error)?;
    let mut dashboard = Dashboard::new(view);
    let done = loop {
        if let Err(error) = terminal.draw(|frame| draw::draw(frame, &mut dashboard)) {
            break Err(terminal_error(error));
        }
        let wish = match inputs.recv() {
            Ok(Input::Terminal(Event::Key(key))) if key.kind != KeyEventKind::Release => {
                dashboard.press(key)
            }
            Ok(Input::Closed) | Err(_) => Some(Wish::Quit),
            Ok(input) => {
                dashboard.take(input);
                None
            }
        };
        let (control, sender) = (Arc::clone(&control), sender.clone());
        match wish {
            Some(Wish::Quit) => break Ok(0),
            // Cancelling waits for processes to end, and the screen must not.
            Some(Wish::Act(action)) => drop(std::thread::spawn(move || {
                drop(sender.send(Input::Said(
                    control.act(action, &environment()).map(|done| done.message),
                )))
            })),
            Some(Wish::Open(detail)) => drop(std::thread::spawn(move || {
                drop(sender.send(Input::Page(page(&control, detail))))
            })),
            None => {}
        }
    };
    ratatui::restore();
    done
}

fn feed(control: &Arc<Control>, sender: &SyncSender<Input>) {
    let (control, snapshots, keys) = (Arc::clone(control), sender.clone(), sender.clone());
    std::thread::spawn(move || {
        board::watch(&control, |snapshot| {
            snapshots.send(Input::Snapshot(snapshot.map(Box::new))).is_ok()
        })
    });
    std::thread::spawn(move || {
        while event::read().is_ok_and(|event| keys.send(Input::Terminal(event)).is_ok()) {}
        drop(keys.send(Input::Closed));
    });
}

fn page(control: &Control, detail: Detail) -> Result<String> {
    const LAST_LINES: usize = 500;
    match detail {
        Detail::Text(text) => Ok(printable(&text).into_owned()),
        Detail::Change(change) => control.diff_of(change),
        Detail::Session(id) => {
            let lines: Vec<_> = control
                .store
                .records(&id, 0)?
                .iter()
                .filter_map(|record| describe(&record.entry))
                .collect();
            Ok(anstream::adapter::strip_str(
                &lines[lines.len().saturating_sub(LAST_LINES)..].join("\n"),
            )
            .to_string())
        }
    }
}

/// With no terminal, `tree` prints its view once, and `--watch` whenever that changes.
fn print(control: &Control, view: &str, out: &mut Output) -> Result<u8> {
    let (mut dashboard, mut shown, mut failure) = (Dashboard::new(view), String::new(), None);
    let is_once = view == "Agents";
    board::watch(control, |snapshot| {
        let Ok(snapshot) = snapshot.map_err(|error| failure = Some(error)) else { return false };
        let data =
            serde_json::json!({ "headline": snapshot.headline, "sections": snapshot.sections });
        dashboard.take(Input::Snapshot(Ok(snapshot.into())));
        let text = draw::plain(&dashboard);
        match std::mem::replace(&mut shown, text.clone()) == text {
            _ if is_once => drop(out.result("board.shown", &data, || text)),
            false => out.progress("board.changed", &data, &format!("{text}\n ")),
            true => {}
        }
        !is_once
    });
    failure.map_or(Ok(0), Err)
}
