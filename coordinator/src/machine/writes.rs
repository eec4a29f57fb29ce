//! Follows which files a program has written to and still has open. Only Linux reports closing.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use notify::event::{CreateKind, ModifyKind};
use notify::{Event, EventKind, RecommendedWatcher, Watcher, WatcherKind};

const MOST_FOLLOWED: usize = 4096;

/// One write, from its first bytes until the file is closed.
#[derive(Clone, Copy, PartialEq)]
enum Write {
    /// Nothing is written yet. If it was made as a link, nothing will close it.
    Created,
    Open,
    /// The file was read in the middle of it.
    Caught,
    /// It was caught, and has ended since.
    Finished,
}

#[derive(Default)]
pub struct OpenWrites(HashMap<PathBuf, Write>);

impl OpenWrites {
    pub fn follow(&mut self, event: &Event) {
        for path in event.paths.iter().filter(|_| reports_closing()) {
            let next = match (event.kind, self.0.get(path)) {
                (EventKind::Modify(ModifyKind::Metadata(_)), _)
                | (EventKind::Modify(ModifyKind::Data(_)), Some(Write::Open | Write::Caught)) => {
                    continue;
                }
                (EventKind::Modify(ModifyKind::Data(_)), _) => Some(Write::Open),
                (EventKind::Create(CreateKind::File), _) => Some(Write::Created),
                (EventKind::Access(_), Some(Write::Caught | Write::Finished)) => {
                    Some(Write::Finished)
                }
                _ => None,
            };
            self.set(path, next);
        }
        // Links are never closed, so they could pile up.
        if self.0.len() > MOST_FOLLOWED {
            self.0.clear();
        }
    }

    fn set(&mut self, path: &Path, write: Option<Write>) {
        match write {
            Some(write) => self.0.insert(path.to_owned(), write),
            None => self.0.remove(path),
        };
    }

    pub fn was_caught(&self, path: &Path) -> bool {
        self.0.get(path).is_some_and(|write| matches!(write, Write::Caught | Write::Finished))
    }

    /// The file has just been read. Says whether the read before it caught this very write.
    pub fn catch(&mut self, path: &Path) -> bool {
        let was_caught = self.was_caught(path);
        let next = match self.0.get(path) {
            Some(Write::Open | Write::Caught) => Some(Write::Caught),
            Some(Write::Created) if is_empty_file(path) => Some(Write::Created),
            _ => None,
        };
        self.set(path, next);
        was_caught
    }

    pub fn unfinished(&self) -> impl Iterator<Item = &Path> {
        let is_open = |(path, write): &(&PathBuf, &Write)| match write {
            Write::Created => is_empty_file(path),
            write => **write != Write::Finished,
        };
        self.0.iter().filter(is_open).map(|(path, _)| path.as_path())
    }
}

fn reports_closing() -> bool {
    RecommendedWatcher::kind() == WatcherKind::Inotify
}

fn is_empty_file(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() == 0)
}

#[cfg(test)]
mod tests {
    use notify::event::{AccessKind, AccessMode, DataChange, RemoveKind};

    use super::*;

    /// Takes `w`rites, `c`loses, `d`eletions and `r`eads, and gives each read's answer.
    fn answers(steps: &str) -> Vec<bool> {
        let (mut writes, mut answers) = (OpenWrites::default(), Vec::new());
        for step in steps.chars() {
            let kind = match step {
                'w' => EventKind::Modify(ModifyKind::Data(DataChange::Any)),
                'c' => EventKind::Access(AccessKind::Close(AccessMode::Write)),
                'd' => EventKind::Remove(RemoveKind::File),
                _ => {
                    answers.push(writes.catch(Path::new("f")));
                    continue;
                }
            };
            writes.follow(&Event::new(kind).add_path("f".into()));
        }
        answers
    }

    #[test]
    fn a_write_lasts_until_its_file_is_closed_or_gone() {
        let is_known = reports_closing();
        assert_eq!(answers("wrwrwcrwcr"), [false, is_known, is_known, false]);
        assert_eq!(answers("wcrwcr"), [false, false]);
        assert_eq!(answers("wrcwcr"), [false, false]);
        assert_eq!(answers("wrdwr"), [false, false]);
    }
}
