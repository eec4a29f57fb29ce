//! Sets aside the files of a worktree that git doesn't look at, before the worktree is deleted.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::ByteSlice;
use mflow_platform::files::path_of;
use mflow_platform::git::{Git, paths_in};
use mflow_platform::os;
use mflow_protocol::{RepoPath, Result, Root, limits};
use serde::Serialize;

use super::snapshot::holds_repositories;
use super::{Managed, Worktrees, include, submodules};

const OTHERS: [&str; 5] = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard"];

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ignored {
    pub kept_in: Option<Root>,
    /// Files and folders that were too large to keep.
    pub dropped: Vec<RepoPath>,
}

/// Tools make these again by themselves.
fn is_cache(folder: &Path) -> bool {
    ["node_modules", "__pycache__"].iter().any(|name| folder.ends_with(name))
        || ["CACHEDIR.TAG", "pyvenv.cfg"].iter().any(|sign| folder.join(sign).exists())
}

/// Folders end in a slash, which a path does without.
fn names(listing: &[u8]) -> Vec<PathBuf> {
    let names = listing.split_str("\0").filter(|name| !name.is_empty());
    names.map(|name| path_of(name).components().collect()).collect()
}

fn forget_older_than(age: Duration, folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let made = entry.metadata().and_then(|metadata| metadata.modified());
        if made.is_ok_and(|made| made.elapsed().is_ok_and(|since| since > age)) {
            // What stays is tried again next time.
            let _ = std::fs::remove_dir_all(entry.path());
        }
    }
}

/// A clone that holds nothing of its own, as a package manager makes, can be fetched again.
fn is_mere_clone(top: &Path) -> bool {
    let git = Git::new(top);
    let prints = |words: &[&str]| git.run(words).map(|output| !output.is_empty());
    prints(&["remote"]) == Ok(true)
        && prints(&["status", "--porcelain"]) == Ok(false)
        && prints(&["rev-list", "-1", "--all", "--not", "--remotes", "--tags"]) == Ok(false)
}

/// Files, by the ignored file or folder that each belongs to.
pub type Groups = BTreeMap<PathBuf, Vec<RepoPath>>;

impl Worktrees {
    /// Refuses if another repository's work is among them.
    pub(super) fn ignored_in(&self, managed: &Managed) -> Result<Groups> {
        if !(managed.is_ready && managed.exists()) {
            return Ok(Groups::new());
        }
        let (git, top) = (managed.git()?, managed.top());
        let repositories = [vec![PathBuf::new()], submodules::filled(&top)].concat();
        let list = |more: &[&str]| -> Result<Vec<PathBuf>> {
            let mut all = Vec::new();
            for folder in &repositories {
                let listing = Git::new(&top.join(folder)).run(OTHERS.iter().chain(more))?;
                all.extend(names(&listing).into_iter().map(|name| folder.join(name)));
            }
            Ok(all)
        };
        let groups = list(&["--directory"])?;
        let mut groups: Groups = groups.into_iter().map(|group| (group, Vec::new())).collect();
        let (own, mut repositories) = (mflow_harness::install::made_files(&self.here)?, Vec::new());
        let mut caches = BTreeMap::new();
        for path in list(&[])? {
            let (full, Ok(name)) = (top.join(&path), RepoPath::from_relative(&path)) else {
                continue;
            };
            let group = path.ancestors().find(|group| groups.contains_key(*group));
            let mut folders = path.ancestors().skip(1).take_while(|it| !it.as_os_str().is_empty());
            if folders
                .any(|it| *caches.entry(it.to_owned()).or_insert_with(|| is_cache(&top.join(it))))
            {
                continue;
            } else if full.join(".git").exists() {
                repositories.extend((!is_mere_clone(&full)).then_some(name));
            } else if !managed.included.contains_key(&name) && !own.contains(&full) {
                groups.entry(group.unwrap_or(&path).to_owned()).or_default().push(name);
            }
        }
        if !repositories.is_empty() {
            return Err(holds_repositories(&repositories));
        }
        // Git doesn't look at a file that is marked `skip-worktree` or `assume-unchanged` either.
        let marks = git.run(["ls-files", "-z", "-v"])?;
        let unwatched = marks.split_str("\0").filter_map(|record| match record {
            [b'S' | b'a'..=b'z', b' ', path @ ..] => paths_in(path).pop(),
            _ => None,
        });
        groups.extend(unwatched.map(|path| (path.to_path(), vec![path])));
        Ok(groups)
    }

    pub(super) fn keep_ignored(&self, managed: &Managed, groups: Groups) -> Result<Ignored> {
        let (top, all) = (managed.top(), self.here.state.file(super::SAVED_COPIES).join("ignored"));
        forget_older_than(limits::IGNORED_KEPT_FOR, &all);
        let folder = all.join(format!("{}-{}", managed.name, os::now().0));
        let mut ignored = Ignored::default();
        for (group, mut files) in groups {
            let size =
                |file: &RepoPath| top.join(file.to_path()).symlink_metadata().map(|it| it.len());
            files.retain(|file| size(file).is_ok());
            if files.iter().flat_map(size).sum::<u64>() > limits::IGNORED_GROUP_BYTES {
                ignored.dropped.extend(RepoPath::from_relative(&group).ok());
                continue;
            }
            for file in files.iter().map(RepoPath::to_path) {
                include::copy_file(&top.join(&file), &folder.join(&file))?;
                ignored.kept_in = Some(Root::new(&folder));
            }
        }
        Ok(ignored)
    }
}
