//! Which tab and row are chosen, and what each key does.

use mflow_protocol::text::one_line;
use mflow_protocol::{Error, Result};
use mflow_supervisor::board::{Action, Detail, Offer, Row, Section, Snapshot, VIEWS};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::Input;

pub enum Wish {
    Quit,
    Act(Action),
    Open(Detail),
}

#[derive(Default)]
pub struct Dashboard {
    pub snapshot: Option<Box<Snapshot>>,
    /// Why the snapshot is stale.
    pub trouble: Option<Error>,
    pub view: usize,
    /// By its section and key, so that a key never acts on a row that has slid under the cursor.
    chosen: Option<(&'static str, String)>,
    /// The lines that fit, and the first of them.
    pub height: usize,
    pub scroll: usize,
    pub page: Option<(Vec<String>, usize)>,
    pub asking: Option<Offer>,
    pub said: Option<Result<String>>,
}

impl Dashboard {
    pub fn new(view: &str) -> Self {
        Self {
            view: VIEWS.iter().position(|it| it.name == view).unwrap_or(0),
            height: usize::MAX,
            ..Self::default()
        }
    }

    /// Each with the rows of it that are shown.
    pub fn sections(&self) -> Vec<(&Section, &[Row])> {
        let view = &VIEWS[self.view];
        let all = self.snapshot.iter().flat_map(|snapshot| &snapshot.sections);
        let named = view
            .sections
            .iter()
            .filter_map(|title| all.clone().find(|section| section.title == *title));
        let sections: Vec<_> = named
            .enumerate()
            .filter(|(index, it)| !view.is_brief || *index == 0 || !it.rows.is_empty())
            .map(|(_, it)| it)
            .collect();
        // The most rows of each with which all of them fit, beside a title and a blank line each.
        let fits = |most: &usize| {
            sections.iter().map(|it| it.rows.len().clamp(1, *most) + 2).sum::<usize>()
                <= self.height.saturating_add(1)
        };
        let most =
            if view.is_brief { (1..200).take_while(fits).last().unwrap_or(1) } else { usize::MAX };
        sections.iter().map(|it| (*it, &it.rows[..it.rows.len().min(most)])).collect()
    }

    fn rows(&self) -> Vec<(&'static str, &Row)> {
        self.sections()
            .into_iter()
            .flat_map(|(section, rows)| rows.iter().map(move |row| (section.title, row)))
            .collect()
    }

    pub fn is_chosen(&self, section: &str, row: &Row) -> bool {
        self.chosen.as_ref().is_some_and(|(title, key)| *title == section && *key == row.key)
    }

    pub fn chosen(&self) -> Option<&Row> {
        self.rows()
            .into_iter()
            .find(|(section, row)| self.is_chosen(section, row))
            .map(|(_, row)| row)
    }

    fn step(&mut self, by: isize) {
        let rows = self.rows();
        let at = rows.iter().position(|(section, row)| self.is_chosen(section, row));
        let to = at
            .map_or(by.max(1).unsigned_abs() - 1, |at| at.saturating_add_signed(by))
            .min(rows.len().saturating_sub(1));
        self.chosen = rows.get(to).map(|(section, row)| (*section, row.key.clone()));
    }

    pub fn take(&mut self, input: Input) {
        match input {
            Input::Snapshot(Ok(snapshot)) => {
                (self.snapshot, self.trouble) = (Some(snapshot), None);
                if self.chosen.is_none() {
                    self.step(0);
                }
            }
            Input::Snapshot(Err(error)) => self.trouble = Some(error),
            Input::Page(Ok(text)) => {
                self.page = Some((
                    text.lines()
                        .map(|line| one_line(&line.replace('\t', "    ")).into_owned())
                        .collect(),
                    0,
                ))
            }
            Input::Said(said) | Input::Page(said) => self.said = Some(said),
            Input::Terminal(_) | Input::Closed => {}
        }
    }

    fn show(&mut self, view: usize) {
        (self.view, self.scroll, self.chosen, self.page) = (view % VIEWS.len(), 0, None, None);
        self.step(0);
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<Wish> {
        self.said = None;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return (key.code == KeyCode::Char('c')).then_some(Wish::Quit);
        }
        if let Some(offer) = self.asking.take() {
            return (key.code == KeyCode::Char('y')).then_some(Wish::Act(offer.action));
        }
        let screenful = self.height.min(1000).cast_signed();
        let by = match key.code {
            KeyCode::Up | KeyCode::Char('k') => -1,
            KeyCode::Down | KeyCode::Char('j') => 1,
            KeyCode::PageUp => -screenful,
            KeyCode::PageDown | KeyCode::Char(' ') => screenful,
            KeyCode::Home | KeyCode::Char('g') => isize::MIN,
            KeyCode::End | KeyCode::Char('G') => isize::MAX,
            _ => return self.command(key.code),
        };
        match &mut self.page {
            Some((lines, top)) => {
                *top = top.saturating_add_signed(by).min(lines.len().saturating_sub(self.height))
            }
            None => self.step(by),
        }
        None
    }

    fn command(&mut self, key: KeyCode) -> Option<Wish> {
        match key {
            KeyCode::Esc | KeyCode::Enter | KeyCode::Char('q') if self.page.is_some() => {
                self.page = None
            }
            KeyCode::Char('q') => return Some(Wish::Quit),
            KeyCode::Tab | KeyCode::Right => self.show(self.view + 1),
            KeyCode::BackTab | KeyCode::Left => self.show(self.view + VIEWS.len() - 1),
            KeyCode::Char(digit @ '1'..='7') => self.show(digit as usize - '1' as usize),
            KeyCode::Enter => return self.chosen()?.detail.clone().map(Wish::Open),
            KeyCode::Char(letter) => {
                let offer = self.chosen()?.offers.iter().find(|offer| offer.key == letter)?.clone();
                self.page = None;
                match offer.question {
                    Some(_) => self.asking = Some(offer),
                    None => return Some(Wish::Act(offer.action)),
                }
            }
            _ => {}
        }
        None
    }
}
