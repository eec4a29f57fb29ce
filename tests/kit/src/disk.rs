//! A worktree in memory, for driving the real engine with no machine behind it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use mflow_coordinator::host::{self, Found, Freshness, Host, News};
use mflow_protocol::{RepoPath, Result, Root};
use mflow_text::Content;

pub fn root() -> Root {
    Root::new("/repo".as_ref())
}

#[derive(Default)]
struct Files {
    texts: BTreeMap<String, String>,
    deleted: BTreeSet<String>,
    unreported: BTreeSet<String>,
}

#[derive(Clone, Default)]
pub struct Disk {
    files: Rc<RefCell<Files>>,
    /// What git has of every file, if there is a repository.
    committed: Option<&'static str>,
}

impl Disk {
    pub fn with_commit(text: &'static str) -> Self {
        Self { committed: Some(text), ..Self::default() }
    }

    pub fn get(&self, file: &str) -> Option<String> {
        let files = self.files.borrow();
        let text = files.texts.get(file).map(String::as_str).or(self.committed);
        (!files.deleted.contains(file)).then(|| text.unwrap_or_default().to_owned())
    }

    pub fn text(&self, file: &str) -> String {
        self.get(file).unwrap_or_default()
    }

    pub fn texts(&self) -> BTreeMap<String, String> {
        self.files.borrow().texts.clone()
    }

    pub fn put(&self, file: &str, text: String) {
        self.files.borrow_mut().texts.insert(file.to_owned(), text);
        self.files.borrow_mut().deleted.remove(file);
        self.report(file);
    }

    pub fn delete(&self, file: &str) {
        self.files.borrow_mut().texts.remove(file);
        self.files.borrow_mut().deleted.insert(file.to_owned());
        self.report(file);
    }

    /// As the watcher does.
    pub fn report(&self, file: &str) {
        self.files.borrow_mut().unreported.insert(file.to_owned());
    }
}

impl Host for Disk {
    fn files(&mut self) -> &mut dyn host::Files {
        self
    }

    fn write(
        &mut self,
        _: &Root,
        path: &RepoPath,
        content: &Content,
        _: Option<u32>,
    ) -> Result<()> {
        match content.bytes().filter(|_| content.exists()) {
            Some(bytes) => self.put(path.as_str(), String::from_utf8_lossy(bytes).into_owned()),
            None => self.delete(path.as_str()),
        }
        Ok(())
    }

    fn news(&mut self, _: Freshness) -> Vec<News> {
        let unreported = std::mem::take(&mut self.files.borrow_mut().unreported);
        unreported.iter().map(|file| News::Changed(root(), file.parse().unwrap())).collect()
    }
}

impl host::Files for Disk {
    fn read(&mut self, _: &Root, path: &RepoPath) -> Found {
        self.get(path.as_str()).as_deref().map_or(Content::ABSENT, Content::from).into()
    }

    fn original(&mut self, _: &Root, _: &RepoPath) -> Found {
        self.committed.map_or(Content::UNKNOWN, Content::from).into()
    }

    fn committed_files(
        &mut self,
        _: &Root,
        paths: &[RepoPath],
        _: &str,
    ) -> BTreeMap<RepoPath, Found> {
        let committed =
            |path: &RepoPath| Some((path.clone(), Content::from(self.committed?).into()));
        paths.iter().filter_map(committed).collect()
    }

    fn branch(&mut self, _: &Root) -> Option<String> {
        self.committed.map(|_| "main".into())
    }
}
