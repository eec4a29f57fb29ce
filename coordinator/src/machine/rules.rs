//! Which of a worktree's files are ignored: by git's rules, in a plain folder too, or by `.mflowignore`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ignore::{IncrementalIgnore, WalkBuilder};
use mflow_client::worktree::Worktree;
use mflow_platform::files::{Stamp, shown};
use mflow_protocol::Error;

const OWN_FILE: &str = ".mflowignore";
pub const IGNORE_FILES: [&str; 2] = [".gitignore", OWN_FILE];

pub struct Rules {
    top: PathBuf,
    /// Apart, so that a `!` in one can't take back what the other says.
    matchers: [IncrementalIgnore; 2],
    /// Git's files of rules outside the worktree, which no watcher reports on.
    excludes: Vec<PathBuf>,
    /// Files of rules as they were before the matchers read them, and whether each is text.
    sources: HashMap<PathBuf, (Option<Stamp>, bool)>,
}

impl Rules {
    pub fn new(top: &Path) -> Self {
        let common = Worktree::at(top).git_common;
        let (mut git, mut own) = (WalkBuilder::new(top), WalkBuilder::new(top));
        git.hidden(false).ignore(false).require_git(common.is_some());
        own.standard_filters(false).parents(true).add_custom_ignore_filename(OWN_FILE);
        let excludes = common.map(|common| common.join("info/exclude")).into_iter();
        let excludes: Vec<_> =
            excludes.chain(ignore::gitignore::gitconfig_excludes_path()).collect();
        Self {
            top: top.to_owned(),
            sources: excludes.iter().map(|file| (file.clone(), (Stamp::of(file), true))).collect(),
            matchers: [git, own].map(|walker| walker.build_matchers().remove(0)),
            excludes,
        }
    }

    /// By the rules as they were last read.
    pub fn ignore(&mut self, relative: &Path, is_folder: bool) -> bool {
        self.matchers.iter_mut().any(|matcher| matcher.matched(relative, is_folder).is_ignore())
    }

    /// By the rules as they are this moment, since what has been sent can't be taken back.
    pub fn allow_sharing(&mut self, relative: &Path) -> bool {
        let folders = relative.ancestors().skip(1).map(|folder| self.top.join(folder));
        let mut files = self.excludes.clone();
        files.extend(folders.flat_map(|folder| IGNORE_FILES.map(|name| folder.join(name))));
        let stamped: Vec<_> = files.into_iter().map(|file| (Stamp::of(&file), file)).collect();
        let is_news = |(now, file): &(Option<Stamp>, PathBuf)| {
            self.sources.get(file).and_then(|(then, _)| *then) != *now
        };
        if stamped.iter().any(is_news) {
            let known = std::mem::take(&mut self.sources);
            *self = Self::new(&self.top);
            self.sources = known;
            for (now, file) in &stamped {
                self.sources.insert(file.clone(), (*now, is_text(file)));
            }
        }
        let are_readable =
            stamped.iter().all(|(_, file)| self.sources.get(file).is_none_or(|source| source.1));
        are_readable && !self.ignore(relative, false)
    }

    pub fn problems(&self) -> impl Iterator<Item = Error> {
        let unreadable = self.sources.keys().filter(|file| !is_text(file));
        unreadable.map(|file| {
            Error::config(format!(
                "{} is not UTF-8 text, so no file below it is shared",
                shown(file)
            ))
            .hint("save it as UTF-8")
        })
    }
}

/// Git's own files mean what git makes of them.
fn is_text(file: &Path) -> bool {
    !(file.ends_with(OWN_FILE) && std::fs::read(file).is_ok_and(|bytes| bytes.contains(&0)))
}
