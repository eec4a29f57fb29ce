//! The real machine, as the engine's [`Host`].

mod baseline;
mod clock;
mod coverage;
mod disk;
mod inbox;
mod rules;
mod scan;
mod tree;
mod worktrees;
mod writes;

use std::collections::{BTreeSet, VecDeque, btree_map};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use mflow_platform::files;
use mflow_platform::os::{self, Process, ProcessInfo};
use mflow_protocol::{Code, Error, RepoPath, Result, Root, Timestamp};
use mflow_text::Content;

use crate::host::{Files, Freshness, Host, News};
pub use clock::Clock;
pub use inbox::QUIET;
use inbox::{Inbox, Pending, lock};
use tree::Tree;
pub use worktrees::{Shared, Worktrees};

pub struct Machine {
    shared: Shared,
    worktrees: Worktrees,
    inbox: Inbox,
    /// What was taken from the inbox and not yet told, oldest first.
    unread: VecDeque<btree_map::IntoIter<PathBuf, Pending>>,
    trees: Vec<Tree>,
    processes: Arc<Mutex<BTreeSet<Process>>>,
    on_exit: Arc<dyn Fn(Process) + Send + Sync>,
}

impl Machine {
    /// `shared.wake` is also notified when there may be news.
    pub fn new(
        scratch: &Path,
        shared: Shared,
        on_exit: impl Fn(Process) + Send + Sync + 'static,
    ) -> Self {
        Self {
            inbox: Inbox::new(scratch, Arc::clone(&shared.wake)),
            worktrees: Worktrees::new(shared.clone()),
            shared,
            unread: VecDeque::new(),
            trees: Vec::new(),
            processes: Arc::default(),
            on_exit: Arc::new(on_exit),
        }
    }
}

impl Host for Machine {
    fn files(&mut self) -> &mut dyn Files {
        &mut self.worktrees
    }

    fn discard_partial_writes(&mut self, targets: &[(&Root, &RepoPath)]) {
        let mut folders: Vec<_> =
            targets.iter().map(|(root, path)| root.to_path().join(path.to_path())).collect();
        folders.retain_mut(|path| path.pop());
        folders.sort_unstable();
        folders.dedup();
        folders.iter().for_each(|folder| files::remove_temporaries(folder));
    }

    fn write(
        &mut self,
        root: &Root,
        path: &RepoPath,
        content: &Content,
        mode: Option<u32>,
    ) -> Result<()> {
        let (top, full) = (root.to_path(), root.to_path().join(path.to_path()));
        if !top.is_dir() {
            return Err(Error::refused(format!("the worktree {root} is gone"))
                .hint("nothing can be written there until it is made again"));
        }
        // A folder on the way may have become a link since the path was resolved.
        if full.parent().is_none_or(|folder| mflow_platform::files::resolve(folder) != folder) {
            return Err(Error::refused(format!("{path} no longer names a file inside {root}"))
                .hint("check the path for links"));
        }
        let bytes = content.bytes().unwrap_or_default();
        let written = if !content.exists() {
            // As git does, it takes along the folders that this leaves empty.
            let folders = full.ancestors().skip(1).take_while(|folder| *folder != top);
            files::remove_if_present(&full)
                .inspect(|()| _ = folders.map(std::fs::remove_dir).find(Result::is_err))
        } else if content.is_link() {
            files::replace_with(&full, |new| files::symlink(files::path_of(bytes), new))
        } else if full.is_symlink() {
            files::replace_with(&full, |new| files::replace(new, bytes, mode))
        } else {
            files::remove_empty_folders(&full).and_then(|()| files::replace(&full, bytes, mode))
        };
        written.map_err(|error| files::failed(Code::Unavailable, "write", &full, &error))
    }

    fn watch(&mut self, root: &Root) {
        self.trees.retain(|tree| !tree.is_gone);
        if self.trees.iter().all(|tree| tree.root != *root) {
            self.shared.coverages.forget(root);
            self.trees.push(Tree::new(root, self.inbox.clone(), self.shared.coverages.of(root)));
        }
    }

    fn news(&mut self, freshness: Freshness) -> Vec<News> {
        if freshness != Freshness::Settled {
            self.inbox.sync();
        }
        let (paths, has_lost_events) = self.inbox.take(freshness == Freshness::Settled);
        let mut news = Vec::new();
        if !paths.is_empty() {
            self.unread.push_back(paths.into_iter());
            news = if self.unread.len() == 1 { self.more_news() } else { vec![News::More] };
        }
        for tree in &mut self.trees {
            if has_lost_events {
                tree.events_were_lost();
            }
            news.extend(tree.poll_scan(freshness));
        }
        news
    }

    fn more_news(&mut self) -> Vec<News> {
        const SLICE: usize = 512;
        let Some(mut paths) = self.unread.pop_front() else { return Vec::new() };
        let mut news = Vec::new();
        for (path, pending) in paths.by_ref().take(SLICE) {
            // One worktree may lie inside another.
            let around = self.trees.iter_mut().filter(|tree| path.starts_with(&tree.top));
            if let Some(tree) = around.max_by_key(|tree| tree.top.as_os_str().len()) {
                tree.interpret(&path, pending.may_be_folder, &mut news);
            }
        }
        if paths.len() > 0 {
            self.unread.push_front(paths);
            news.push(News::More);
        }
        news
    }

    fn is_same_write(&mut self, root: &Root, path: &RepoPath) -> bool {
        self.inbox.is_same_write(&root.to_path().join(path.to_path()))
    }

    fn files_being_written(&mut self, root: &Root) -> Vec<RepoPath> {
        let top = root.to_path();
        let name = |path: &PathBuf| RepoPath::from_relative(path.strip_prefix(&top).ok()?).ok();
        self.inbox.unfinished_writes().iter().filter_map(name).collect()
    }

    fn rest(&mut self) {
        for gone in self.trees.extract_if(.., |tree| tree.is_gone) {
            self.shared.coverages.forget(&gone.root);
        }
        self.worktrees.rest();
    }

    fn may_share(&mut self, root: &Root, path: &RepoPath) -> bool {
        let (coverage, relative) = (self.shared.coverages.of(root), path.to_path());
        let mut coverage = lock(&coverage);
        coverage.rules.allow_sharing(&relative) && !coverage.is_ignored(&relative, false)
    }

    fn is_behind_link(&mut self, root: &Root, path: &RepoPath) -> bool {
        let (top, relative) = (root.to_path(), path.to_path());
        let mut steps = relative.ancestors().take_while(|step| !step.as_os_str().is_empty());
        lock(&self.shared.coverages.of(root)).is_nested(&relative)
            || steps.any(|step| top.join(step).is_symlink())
    }

    fn is_scanning(&self) -> bool {
        self.trees.iter().any(Tree::is_scanning)
    }

    fn is_setting(&mut self, root: &Root, path: &RepoPath) -> bool {
        mflow_client::worktree::is_setting(&root.to_path(), path)
    }

    fn is_git_running(&mut self, root: &Root) -> bool {
        const VERBS: &[&str] = &[
            "add",
            "checkout",
            "cherry-pick",
            "clean",
            "commit",
            "merge",
            "pull",
            "rebase",
            "reset",
            "restore",
            "revert",
            "stash",
            "switch",
        ];
        os::commands_in("git", &root.to_path())
            .iter()
            .flatten()
            .any(|word| VERBS.contains(&word.as_str()))
    }

    fn process(&mut self, pid: u32) -> Option<ProcessInfo> {
        os::process(pid)
    }

    fn processes_since(
        &mut self,
        root: &Root,
        since: Timestamp,
    ) -> Option<Vec<(ProcessInfo, bool)>> {
        os::started_since(since - self.shared.clock.lead(), &root.to_path())
    }

    fn watch_process(&mut self, process: Process) {
        if !lock(&self.processes).insert(process) {
            return;
        }
        let (processes, on_exit) = (Arc::clone(&self.processes), Arc::clone(&self.on_exit));
        let wait = move || {
            let has_exited = os::await_exit(process, None);
            lock(&processes).remove(&process);
            if has_exited {
                on_exit(process);
            }
        };
        if let Err(error) = std::thread::Builder::new().stack_size(128 * 1024).spawn(wait) {
            tracing::warn!(%error, pid = process.pid, "its leases will end by expiry, not with the process");
        }
    }

    fn problems(&self) -> Vec<Error> {
        self.trees.iter().flat_map(Tree::problems).collect()
    }
}
