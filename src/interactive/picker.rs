//! `mflow -r`: choose a session by typing part of its title or of anything said in it.

use std::time::Duration;

use mflow_protocol::text::one_line;
use mflow_protocol::{Error, Result};
use mflow_supervisor::session::{Session, Store};
use ratatui::crossterm::event::KeyCode;

use super::screen::{Key, Screen, type_into};
use crate::dashboard::terminal_error;
use crate::output::{BOLD, DIM, clock, paint};

pub fn none_yet() -> Error {
    Error::usage("there is no session to go on with").hint("run `mflow` to start one")
}

/// `None` if the user backs out.
pub fn pick(store: &Store) -> Result<Option<Session>> {
    const SHOWN: usize = 12;
    let all = store.list(false, 2000)?;
    all.first().ok_or_else(none_yet)?;
    let (mut screen, mut query, mut chosen) =
        (Screen::open().map_err(terminal_error)?, String::new(), 0);
    loop {
        let (hits, folded) = (store.search(&query, 500).unwrap_or_default(), query.to_lowercase());
        let matches = |it: &&Session| {
            it.label().to_lowercase().contains(&folded)
                || it.id.starts_with(&folded)
                || hits.iter().any(|hit| hit.id == it.id)
        };
        let found: Vec<_> = all.iter().filter(matches).collect();
        chosen = found.len().saturating_sub(1).min(chosen);
        let row = |(index, it): (usize, &&Session)| {
            let text = format!("{:16}  {:10}  {}", clock(it.updated), it.state, it.label());
            if index == chosen {
                paint(BOLD, format_args!("❯ {text}"))
            } else {
                format!("  {text}")
            }
        };
        let rows =
            found.iter().enumerate().skip((chosen + 1).saturating_sub(SHOWN)).take(SHOWN).map(row);
        let footer = paint(
            DIM,
            format_args!("  {} of {} · ↑↓ and enter · esc leaves", found.len(), all.len()),
        );
        screen
            .show(
                [format!("Search: {}▏", one_line(&query))]
                    .into_iter()
                    .chain(rows)
                    .chain([footer])
                    .collect(),
            )
            .map_err(terminal_error)?;
        match Screen::key(Duration::from_secs(3600)).map_err(terminal_error)? {
            Some(Key::Interrupt | Key::Code(KeyCode::Esc)) => return Ok(None),
            Some(Key::Code(KeyCode::Enter)) if !found.is_empty() => {
                return Ok(Some(found[chosen].clone()));
            }
            Some(Key::Code(KeyCode::Up)) => chosen = chosen.saturating_sub(1),
            Some(Key::Code(KeyCode::Down)) => chosen += 1,
            key => key.into_iter().for_each(|key| type_into(&mut query, key)),
        }
    }
}
