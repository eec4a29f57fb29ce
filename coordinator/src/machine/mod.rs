//! The real machine, as the engine's [`Host`].

mod baseline;
mod disk;
mod inbox;
mod rules;
mod scan;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex};

use mflow_platform::files;
use mflow_platform::git::{Reader, Uncommitted, Visit};
use mflow_platform::os::{self, Process, ProcessInfo};
use mflow_protocol::{Code, Error, RepoPath, Result, Root, Timestamp};
use mflow_text::Content;
use tokio::sync::Notify;

use crate::engine::{Found, Freshness, GitActivity, Host, News, Revision};
pub use inbox::QUIET;
use inbox::{Inbox, lock};
use tree::Tree;

pub struct Machine {
    disk: disk::Disk,
    inbox: Inbox,
    trees: Vec<Tree>,
    processes: Arc<Mutex<BTreeSet<Process>>>,
    on_exit: Arc<dyn Fn(Process) + Send + Sync>,
}

impl Machine {
    /// `wake` is notified when there may be news.
    pub fn new(
        scratch: &Path,
        wake: Arc<Notify>,
        on_exit: impl Fn(Process) + Send + Sync + 'static,
    ) -> Self {
        Self {
            disk: disk::Disk::default(),
            inbox: Inbox::new(scratch, wake),
            trees: Vec::new(),
            processes: Arc::default(),
            on_exit: Arc::new(on_exit),
        }
    }

    fn tree(&mut self, root: &Root) -> &mut Tree {
        let index = self.trees.iter().position(|tree| tree.root == *root).unwrap_or_else(|| {
            self.trees.push(Tree::new(root, self.inbox.clone()));
            self.trees.len() - 1
        });
        &mut self.trees[index]
    }
}

impl Host for Machine {
    fn read(&mut self, root: &Root, path: &RepoPath) -> Found {
        self.disk.read(&root.to_path().join(path.to_path()))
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
        // A folder on the way may have become a link since the path was resolved.
        if !top.is_dir()
            || full.parent().is_none_or(|folder| mflow_platform::files::resolve(folder) != folder)
        {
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

    fn changed_at(&mut self, root: &Root, path: &RepoPath) -> Option<Timestamp> {
        root.to_path().join(path.to_path()).symlink_metadata().ok().as_ref().map(files::changed_at)
    }

    fn watch(&mut self, root: &Root) {
        self.trees.retain(|tree| !tree.is_gone);
        self.tree(root);
    }

    fn news(&mut self, freshness: Freshness) -> Vec<News> {
        if freshness != Freshness::Settled {
            self.inbox.sync();
        }
        let (paths, has_lost_events) = self.inbox.take(freshness == Freshness::Settled);
        let mut news = Vec::new();
        for (path, pending) in &paths {
            // One worktree may lie inside another.
            let around = self.trees.iter_mut().filter(|tree| path.starts_with(&tree.top));
            if let Some(tree) = around.max_by_key(|tree| tree.top.as_os_str().len()) {
                tree.interpret(path, pending.may_be_folder, &mut news);
            }
        }
        for tree in &mut self.trees {
            if has_lost_events {
                tree.events_were_lost();
            }
            news.extend(tree.poll_scan(freshness));
        }
        news
    }

    fn rest(&mut self) {
        self.trees.iter_mut().for_each(Tree::rest);
    }

    fn is_scanning(&self) -> bool {
        self.trees.iter().any(Tree::is_scanning)
    }

    fn is_ignored(&mut self, root: &Root, path: &RepoPath) -> bool {
        self.tree(root).is_ignored(&path.to_path(), false)
    }

    fn is_setting(&mut self, root: &Root, path: &RepoPath) -> bool {
        mflow_client::worktree::is_setting(&root.to_path(), path)
    }

    fn may_share(&mut self, root: &Root, path: &RepoPath) -> bool {
        self.tree(root).rules.allow_sharing(&path.to_path()) && !self.is_ignored(root, path)
    }

    fn original(&mut self, root: &Root, path: &RepoPath) -> Found {
        self.tree(root).original(path)
    }

    fn committed(&mut self, root: &Root, path: &RepoPath, revision: Revision<'_>) -> Content {
        self.tree(root).committed(path, revision)
    }

    fn committed_files(
        &mut self,
        root: &Root,
        paths: &[RepoPath],
        commit: &str,
    ) -> BTreeMap<RepoPath, Found> {
        self.tree(root).committed_files(paths, commit)
    }

    fn committed_history(&mut self, root: &Root, path: &RepoPath) -> Vec<Content> {
        let tree = self.tree(root);
        let commits = tree.git.iter().flat_map(|git| git.last_commits(path)).collect::<Vec<_>>();
        commits.iter().map(|commit| tree.committed(path, Revision::Commit(commit))).collect()
    }

    fn git(&mut self, root: &Root) -> Option<&mut Reader> {
        self.tree(root).reader()
    }

    fn head(&mut self, root: &Root) -> Option<String> {
        self.tree(root).head.as_mut()?.commit()
    }

    fn recent_heads(&mut self, root: &Root) -> Vec<Visit> {
        self.tree(root).head.as_mut().map(mflow_platform::git::Head::recent).unwrap_or_default()
    }

    fn was_committed(&mut self, root: &Root, path: &RepoPath, content: &Content) -> bool {
        let both = self.tree(root).git.as_ref().zip(content.bytes().filter(|_| content.exists()));
        both.is_some_and(|(git, bytes)| git.has_committed(path, bytes).unwrap_or(false))
    }

    fn git_activity(&mut self, root: &Root) -> GitActivity {
        let folder = mflow_platform::git::git_dir(&root.to_path());
        let written = |name| folder.join(name).metadata().ok().as_ref().map(files::changed_at);
        GitActivity {
            locked_index_at: written("index.lock"),
            wrote_index_at: written("index").unwrap_or_default(),
            moved_head_at: written("logs/HEAD").or_else(|| written("reftable/tables.list")),
        }
    }

    fn is_in_git_operation(&mut self, root: &Root) -> bool {
        mflow_platform::git::operation(&root.to_path()).is_some()
    }

    fn is_behind_link(&mut self, root: &Root, path: &RepoPath) -> bool {
        let (relative, tree) = (path.to_path(), self.tree(root));
        let mut steps = relative.ancestors().take_while(|step| !step.as_os_str().is_empty());
        tree.is_nested(&relative) || steps.any(|step| tree.top.join(step).is_symlink())
    }

    fn uncommitted(&mut self, root: &Root, paths: Option<&[RepoPath]>) -> Vec<Uncommitted> {
        let listed = self.tree(root).git.as_ref().map(|git| git.uncommitted(paths));
        // Where git can't say, anything may be uncommitted.
        let all = |_| {
            paths
                .unwrap_or_default()
                .iter()
                .map(|path| Uncommitted { path: path.clone(), staged: false, untracked: false })
                .collect()
        };
        listed.map_or_else(Vec::new, |listed| listed.unwrap_or_else(all))
    }

    fn resolve_object(&mut self, root: &Root, name: &str) -> Option<String> {
        self.tree(root).git.as_ref()?.resolve(name)
    }

    fn branch(&mut self, root: &Root) -> Option<String> {
        self.tree(root).head.as_mut()?.branch()
    }

    fn merge_base(&mut self, root: &Root) -> Option<String> {
        const MAIN_LINES: [&str; 5] =
            ["origin/HEAD", "origin/main", "origin/master", "main", "master"];
        let git = self.tree(root).git.as_ref()?;
        MAIN_LINES.into_iter().find_map(|line| git.word(["merge-base", "HEAD", line], &[]).ok())
    }

    fn is_worktree(&mut self, root: &Root) -> bool {
        root.to_path().is_dir()
    }

    fn has_pre_commit_hook(&mut self, root: &Root) -> bool {
        self.tree(root).git.as_ref().is_some_and(|git| git.hook("pre-commit").is_some())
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
        os::started_since(since, &root.to_path())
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
