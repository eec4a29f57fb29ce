//! What the guard and the journal reason from: the store, the files and git, all read-only.
//!
//! Work that only reads through [`Sources`] changes nothing. So the engine can try it within an
//! allowance, throw the attempt away if that runs out or git is needed, and hand it to a worker.

mod uncommitted;
mod views;

use std::sync::Arc;

use mflow_platform::git::{HeadLog, Reader, Visit};
use mflow_protocol::{ChangeId, Code, Error, Result, Root, Timestamp, Version};
use mflow_text::Content;

use crate::host::{Files, Found, Revision, TooLarge};
use crate::store::{File, Store};
use crate::trees::Roots;
pub use uncommitted::AfterReset;

pub struct Sources<'a> {
    pub store: &'a Store,
    pub roots: &'a Roots,
    pub now: Timestamp,
    /// The journal's last change when the work was asked for.
    pub position: ChangeId,
    files: &'a mut dyn Files,
    pub contents: Contents,
    /// While it is set, questions about HEAD are answered as they would have been then.
    pub as_of: Option<Arc<HeadLog>>,
}

/// The versions that a piece of work leaves for the store.
#[derive(Default)]
pub struct Contents {
    /// It made these, and its result refers to them.
    pub made: Vec<Content>,
    /// These may be kept once its result is acted on, so a worker compresses them in advance.
    pub to_pack: Vec<Content>,
}

impl<'a> Sources<'a> {
    pub fn new(
        store: &'a Store,
        files: &'a mut dyn Files,
        roots: &'a Roots,
        now: Timestamp,
        position: ChangeId,
    ) -> Self {
        Self { store, roots, now, position, files, contents: Contents::default(), as_of: None }
    }

    pub fn content(&self, version: Version) -> Result<Content> {
        let made = self.contents.made.iter().find(|content| content.version() == version);
        made.map_or_else(|| self.store.content(version), |content| Ok(content.clone()))
    }

    /// Notes content that is about to be compared and kept.
    pub fn expect_to_keep(&mut self, content: &Content) -> Result<()> {
        self.contents.to_pack.push(content.clone());
        self.store.spend(content.bytes().map_or(0, <[u8]>::len))
    }

    pub fn read(&mut self, file: &File) -> Result<Found> {
        let root = self.roots.of(file.tree);
        match self.files.read_within(root, &file.path, self.store.allowance()) {
            Ok(found) => {
                self.store.spend(found.content.bytes().map_or(0, <[u8]>::len)).map(|()| found)
            }
            Err(TooLarge(size)) => {
                self.store.spend(size).map(|()| self.files.read(root, &file.path))
            }
        }
    }

    /// `found`, with the content that the journal has for it by now.
    pub fn as_journaled(&self, file: &File, found: &Found) -> Result<Found> {
        match self.store.head(file)?.filter(|_| found.problem.is_none()) {
            Some(head) if head.version != found.content.version() => {
                Ok(Found { content: self.content(head.version)?, ..found.clone() })
            }
            _ => Ok(found.clone()),
        }
    }

    /// For questions that take a system call or two.
    pub fn files(&mut self, tree: u32) -> (&mut dyn Files, &'a Root) {
        (self.files, self.roots.of(tree))
    }

    /// For questions to git, whose filters can take any time.
    pub fn repository(&mut self, tree: u32) -> Result<(&mut dyn Files, &'a Root)> {
        if self.files.has_git(self.roots.of(tree)) {
            self.store.spend(usize::MAX)?;
        }
        Ok(self.files(tree))
    }

    /// For an answer that is worth nothing unless git gave all of it.
    pub fn check_git_finished(&self) -> Result<()> {
        match self.files.has_timed_out() {
            true => Err(Error::new(Code::Timeout, "git took too long").hint(
                "check that `git status` and this repository's filters finish, then try again",
            )),
            false => Ok(()),
        }
    }

    pub fn head(&mut self, tree: u32) -> Option<String> {
        match &self.as_of {
            Some(log) => log.commit.clone(),
            None => self.files.head(self.roots.of(tree)),
        }
    }

    pub fn git(&mut self, tree: u32) -> Result<Option<&mut Reader>> {
        self.repository(tree).map(|(files, root)| files.git(root))
    }

    /// Newest first.
    pub fn recent_heads(&mut self, tree: u32) -> Result<Vec<Visit>> {
        match &self.as_of {
            Some(log) => Ok(log.visits.clone()),
            None => self.repository(tree).map(|(files, root)| files.head_log(root).visits.clone()),
        }
    }

    pub fn committed(&mut self, file: &File, revision: Revision<'_>) -> Result<Content> {
        self.repository(file.tree).map(|(files, root)| files.committed(root, &file.path, revision))
    }

    pub fn original(&mut self, file: &File) -> Result<Found> {
        self.repository(file.tree).map(|(files, root)| files.original(root, &file.path))
    }

    pub fn resolve_object(&mut self, tree: u32, name: &str) -> Result<Option<String>> {
        self.repository(tree).map(|(files, root)| files.resolve_object(root, name))
    }
}
