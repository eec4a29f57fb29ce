//! The question that a tool's request puts to the user. Nothing but a deliberate yes is one.

use std::time::{Duration, Instant};

use mflow_protocol::text::one_line;
use mflow_supervisor::session::{Answer, Lasting};
use ratatui::crossterm::event::KeyCode;

use super::screen::{Key, type_into};
use crate::output::{BOLD, DIM, paint};

const CHOICES: [&str; 5] = [
    "Yes",
    "Yes, and don't ask again for this in this session",
    "Yes, and don't ask again for this in this project",
    "No",
    "No, and say what to do instead",
];
const NO: usize = 3;

pub struct Question {
    pub id: String,
    chosen: usize,
    reason: Option<String>,
    shown_at: Instant,
}

impl Question {
    pub fn new(id: String) -> Self {
        Self { id, chosen: NO, reason: None, shown_at: Instant::now() }
    }

    pub fn press(&mut self, key: Key) -> Option<Answer> {
        /// A letter that was being typed when the question came is no answer to it.
        const TYPING: Duration = Duration::from_millis(400);
        let is_meant = self.shown_at.elapsed() > TYPING;
        match (key, &mut self.reason) {
            (Key::Code(KeyCode::Esc), _) => return Some(Answer::Deny(None)),
            (Key::Code(KeyCode::Enter), Some(reason)) => {
                return Some(Answer::Deny(
                    Some(reason.clone()).filter(|reason| !reason.trim().is_empty()),
                ));
            }
            (key, Some(reason)) => type_into(reason, key),
            (Key::Code(KeyCode::Enter), None) => {
                match [Lasting::Once, Lasting::Session, Lasting::Project].get(self.chosen) {
                    Some(lasting) => return Some(Answer::Allow(*lasting)),
                    None if self.chosen == NO => return Some(Answer::Deny(None)),
                    None => self.reason = Some(String::new()),
                }
            }
            (Key::Code(KeyCode::Up), _) => self.chosen = self.chosen.saturating_sub(1),
            (Key::Code(KeyCode::Down), _) => self.chosen = (self.chosen + 1).min(CHOICES.len() - 1),
            (Key::Code(KeyCode::Char(digit @ '1'..='5')), _) if is_meant => {
                self.chosen = digit as usize - '1' as usize
            }
            (Key::Code(KeyCode::Char('y')), _) if is_meant => self.chosen = 0,
            (Key::Code(KeyCode::Char(_)), _) => self.chosen = NO,
            _ => {}
        }
        None
    }

    pub fn lines(&self) -> Vec<String> {
        if let Some(reason) = &self.reason {
            return vec![format!("  What should it do instead? {}▏", one_line(reason))];
        }
        let choice = |(index, choice): (usize, &&str)| match index == self.chosen {
            true => paint(BOLD, format_args!("❯ {}. {choice}", index + 1)),
            false => format!("  {}. {choice}", index + 1),
        };
        CHOICES
            .iter()
            .enumerate()
            .map(choice)
            .chain([paint(DIM, "  ↑↓ or a number, then enter · esc is no")])
            .collect()
    }
}
