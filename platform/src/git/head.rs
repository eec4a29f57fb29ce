//! Where HEAD is. Every journaled change asks, so git is asked again only once its files change.

use std::path::{Path, PathBuf};

use mflow_protocol::text;

use super::{Git, common_dir, git_dir};
use crate::files::Stamp;

/// The branch that is checked out.
pub fn branch(top: &Path) -> Option<String> {
    // Without its `.git`, git would answer for the repository around it.
    top.join(".git").symlink_metadata().ok()?;
    let name = Git::new(top).run(["symbolic-ref", "--quiet", "HEAD"]).ok()?;
    name.trim_ascii().strip_prefix(b"refs/heads/").map(text::encode)
}

pub struct Head {
    git: Git,
    /// One of these changes whenever HEAD moves, however refs are stored.
    files: Vec<PathBuf>,
    stamps: Vec<Option<Stamp>>,
    commit: Option<String>,
    branch: Option<String>,
    recent: Option<Vec<Visit>>,
}

/// A commit at which HEAD has been.
#[derive(Clone)]
pub struct Visit {
    pub commit: String,
    pub arrival: Arrival,
}

/// How HEAD came to a commit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    /// The commit was made, so no file was checked out.
    Commit,
    /// Git doesn't record whether it changed the files too.
    Reset,
    Checkout,
}

impl Head {
    pub fn new(git: Git) -> Self {
        Self {
            git,
            files: Vec::new(),
            stamps: Vec::new(),
            commit: None,
            branch: None,
            recent: None,
        }
    }

    fn refresh(&mut self) {
        let stamps = |files: &[PathBuf]| files.iter().map(|it| Stamp::of(it)).collect::<Vec<_>>();
        if !self.files.is_empty() && stamps(&self.files) == self.stamps {
            return;
        }
        let top = self.git.top();
        let own = git_dir(top);
        let common = common_dir(top).unwrap_or_else(|| own.clone());
        self.files = ["HEAD", "logs/HEAD", "reftable/tables.list"].map(|it| own.join(it)).into();
        self.files.extend(["packed-refs", "reftable/tables.list"].map(|it| common.join(it)));
        self.stamps = stamps(&self.files);
        // One run of git answers both, except before the first commit.
        let both = self.git.run(["rev-parse", "HEAD", "--symbolic-full-name", "HEAD", "--"]);
        let both = both.ok().filter(|_| top.join(".git").exists()).map(|it| text::encode(&it));
        let mut lines = both.iter().flat_map(|it| it.lines());
        (self.commit, self.recent) = (lines.next().map(str::to_owned), None);
        self.branch = match lines.next() {
            Some(name) => name.strip_prefix("refs/heads/").map(str::to_owned),
            None => branch(top),
        };
        if let Some(branch) = &self.branch {
            let file = common.join("refs/heads").join(text::to_path(branch));
            self.stamps.push(Stamp::of(&file));
            self.files.push(file);
        }
    }

    /// `None` before the first commit.
    pub fn commit(&mut self) -> Option<String> {
        self.refresh();
        self.commit.clone()
    }

    pub fn branch(&mut self) -> Option<String> {
        self.refresh();
        self.branch.clone()
    }

    /// Newest first. By the time that a change is seen, several commands may have moved HEAD.
    pub fn recent(&mut self) -> Vec<Visit> {
        self.refresh();
        let list = || {
            let words =
                ["log", "-g", "-16", "--no-show-signature", "--format=%H %gs", "HEAD", "--"];
            let visit = |line: &str| {
                let (commit, why) = line.split_once(' ').unwrap_or((line, ""));
                let arrival = match why.split([' ', ':']).next() {
                    Some("commit") => Arrival::Commit,
                    Some("reset") => Arrival::Reset,
                    _ => Arrival::Checkout,
                };
                Visit { commit: commit.to_owned(), arrival }
            };
            self.git.word(words, &[]).unwrap_or_default().lines().map(visit).collect()
        };
        self.recent.get_or_insert_with(list).clone()
    }
}
