//! Where HEAD is. Every journaled change asks, so git is asked again only once its files change.

use std::path::{Path, PathBuf};
use std::sync::Arc;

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
    log: Option<Arc<HeadLog>>,
}

/// Where HEAD is at one time, and how it came there.
#[derive(Debug, Default, PartialEq)]
pub struct HeadLog {
    /// `None` before the first commit.
    pub commit: Option<String>,
    /// The last few, newest first. Empty where git keeps no log of HEAD.
    pub visits: Vec<Visit>,
}

impl HeadLog {
    /// What the log was after each move of HEAD since `earlier`, oldest first.
    pub fn moves_since(&self, earlier: &Self) -> Vec<Self> {
        let is_known = |at: &usize| earlier.visits.starts_with(&self.visits[*at..]);
        let new = (0..=self.visits.len()).find(is_known).unwrap_or_default();
        let after_move = |at: usize| Self {
            commit: if at == 0 {
                self.commit.clone()
            } else {
                Some(self.visits[at].commit.clone())
            },
            visits: self.visits[at..].to_vec(),
        };
        (0..new.max((self.commit != earlier.commit).into())).rev().map(after_move).collect()
    }

    /// Whether HEAD's last move made a commit, and so wrote no file.
    pub fn has_just_committed(&self) -> bool {
        self.visits.first().is_some_and(|visit| visit.arrival == Arrival::Commit)
    }
}

/// A commit at which HEAD has been.
#[derive(Clone, Debug, PartialEq)]
pub struct Visit {
    pub commit: String,
    pub arrival: Arrival,
}

/// How HEAD came to a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// The commit was made, so no file was checked out.
    Commit,
    /// Git doesn't record whether it changed the files too.
    Reset,
    Checkout,
}

impl Head {
    pub fn new(git: Git) -> Self {
        Self { git, files: Vec::new(), stamps: Vec::new(), commit: None, branch: None, log: None }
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
        (self.commit, self.log) = (lines.next().map(str::to_owned), None);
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

    /// HEAD may move while git is being asked, so this asks until the answer still holds.
    pub fn log(&mut self) -> Arc<HeadLog> {
        const MOST_TRIES: usize = 4;
        let mut log = Arc::default();
        for _ in 0..MOST_TRIES {
            self.refresh();
            if let Some(log) = &self.log {
                return Arc::clone(log);
            }
            log = Arc::new(HeadLog { commit: self.commit.clone(), visits: self.visits() });
            self.log = Some(Arc::clone(&log));
        }
        log
    }

    fn visits(&self) -> Vec<Visit> {
        let words = ["log", "-g", "-16", "--no-show-signature", "--format=%H %gs", "HEAD", "--"];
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
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One letter for each commit, newest first.
    fn log(commits: &str) -> HeadLog {
        let visit = |it: char| Visit { commit: it.into(), arrival: Arrival::Checkout };
        HeadLog {
            commit: commits.chars().next().map(String::from),
            visits: commits.chars().map(visit).collect(),
        }
    }

    #[test]
    fn a_return_to_the_same_commit_counts_as_moves() {
        assert_eq!(log("aba").moves_since(&log("a")), [log("ba"), log("aba")]);
        assert_eq!(log("aba").moves_since(&log("aba")), []);
        assert_eq!(log("dcb").moves_since(&log("cba")), [log("dcb")]);
    }

    #[test]
    fn without_a_log_only_the_last_move_is_known() {
        let at = |commit: &str| HeadLog { commit: Some(commit.into()), visits: Vec::new() };
        assert_eq!(at("b").moves_since(&at("a")), [at("b")]);
    }
}
