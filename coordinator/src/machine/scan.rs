//! Walks a worktree: to watch its folders, and to list what git can't supply.

use std::path::{Path, PathBuf};

use mflow_platform::git::Git;
use mflow_platform::os;
use mflow_protocol::{RepoPath, limits};
use notify::RecursiveMode;

use super::baseline::Baseline;
use super::inbox::Inbox;
use super::rules::Rules;

#[derive(Default)]
pub struct Walked {
    pub files: Vec<PathBuf>,
    /// Repositories inside this one, which have their own history.
    pub nested: Vec<PathBuf>,
    pub is_watched: bool,
}

/// Watches `from` and the folders below it, each before it is listed, so that nothing slips between.
pub fn walk(inbox: &Inbox, top: &Path, from: &Path, lists_files: bool) -> Walked {
    let mut walked = Walked { is_watched: true, ..Walked::default() };
    if !os::WATCHES_SINGLE_FOLDERS && from == top {
        walked.is_watched = inbox.watch(top, RecursiveMode::Recursive);
    }
    let mut rules = Rules::new(top);
    let mut folders = vec![from.to_owned()];
    while let Some(folder) = folders.pop() {
        if folder != top && folder.join(".git").exists() {
            walked.nested.push(folder);
            continue;
        }
        walked.is_watched = walked.is_watched
            && (!os::WATCHES_SINGLE_FOLDERS || inbox.watch(&folder, RecursiveMode::NonRecursive));
        for entry in std::fs::read_dir(&folder).into_iter().flatten().flatten() {
            let Some(kind) = entry.file_type().ok().filter(|kind| {
                kind.is_dir() || (lists_files && (kind.is_file() || kind.is_symlink()))
            }) else {
                continue;
            };
            let path = entry.path();
            let relative = path.strip_prefix(top).unwrap_or(&path);
            if entry.file_name() != ".git"
                && !rules.ignore(relative, kind.is_dir())
                && relative != ".mflow/state"
            {
                if kind.is_dir() { &mut folders } else { &mut walked.files }.push(path);
            }
        }
    }
    walked
}

pub struct Scanned {
    pub walked: Walked,
    pub baseline: Baseline,
    pub listed: Vec<RepoPath>,
    pub problem: Option<mflow_protocol::Error>,
}

/// Which scan of a worktree it is.
pub enum Round {
    First,
    /// With the commit that was checked out at the first.
    Later(Option<String>),
}

pub fn scan(inbox: &Inbox, top: &Path, is_git: bool, round: &Round) -> Scanned {
    let mut walked = walk(inbox, top, top, !is_git);
    let relative = |path: PathBuf| RepoPath::from_relative(path.strip_prefix(top).ok()?).ok();
    let mut paths: Vec<_> =
        std::mem::take(&mut walked.files).into_iter().filter_map(relative).collect();
    let (git, mut baseline) = (Git::new(top), Baseline::default());
    let mut ask_git = || {
        match round {
            Round::First => (baseline, paths) = Baseline::survey(&git)?,
            Round::Later(since) => {
                paths.extend(since.iter().flat_map(|since| git.changed_between(since, "HEAD")));
            }
        }
        git.uncommitted(None).map(|files| paths.extend(files.into_iter().map(|file| file.path)))
    };
    let problem = is_git.then(&mut ask_git).and_then(Result::err);

    let mut rules = Rules::new(top);
    paths.retain(|path| !rules.ignore(&path.to_path(), false));
    let mut sized: Vec<_> = paths
        .into_iter()
        .map(|path| {
            (top.join(path.to_path()).symlink_metadata().map_or(0, |file| file.len()), path)
        })
        .collect();
    sized.sort_unstable();
    sized.dedup();
    let (mut listed, mut bytes) = (Vec::new(), 0);
    for (size, path) in sized {
        bytes += size;
        if listed.len() < limits::SNAPSHOT_FILES && bytes <= limits::SNAPSHOT_BYTES {
            listed.push(path);
        } else {
            baseline.unknown.insert(path);
        }
    }
    Scanned { walked, baseline, listed, problem }
}
