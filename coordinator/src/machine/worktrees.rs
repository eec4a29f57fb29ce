//! The real worktrees and their git, as [`Files`].

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use mflow_platform::files;
use mflow_platform::git::{Children, Git, Head, HeadLog, Reader, TreeEntry, Uncommitted};
use mflow_protocol::{RepoPath, Root, Timestamp};
use mflow_text::Content;
use tokio::sync::Notify;

use super::clock::Clock;
use super::coverage::{Coverage, Coverages};
use super::disk::Disk;
use super::inbox::lock;
use crate::host::{Files, Found, GitActivity, Revision, TooLarge};

/// What all threads' [`Worktrees`] have in common.
#[derive(Clone)]
pub struct Shared {
    pub clock: Clock,
    pub(super) coverages: Coverages,
    disk: Disk,
    /// Notified when there is something that [`Worktrees::rest`] would let go.
    pub wake: Arc<Notify>,
}

impl Shared {
    pub fn new(clock: Clock, wake: Arc<Notify>) -> Self {
        Self { clock, coverages: Coverages::default(), disk: Disk::default(), wake }
    }
}

/// One thread's way to one worktree's git.
struct Repository {
    coverage: Arc<Mutex<Coverage>>,
    /// Absent in a plain folder.
    git: Option<Git>,
    head: Option<Head>,
    reader: Option<Reader>,
    attributes: u64,
    /// With the HEAD that it is for.
    merge_base: Option<(Option<String>, Option<String>)>,
}

pub struct Worktrees {
    shared: Shared,
    children: Children,
    repositories: BTreeMap<Root, Repository>,
}

impl Worktrees {
    pub fn new(shared: Shared) -> Self {
        Self { shared, children: Children::default(), repositories: BTreeMap::new() }
    }

    pub fn children(&self) -> &Children {
        &self.children
    }

    /// Lets go of what is worth keeping only during a burst of changes.
    pub fn rest(&mut self) {
        self.repositories.retain(|_, it| Arc::strong_count(&it.coverage) > 1);
        for repository in self.repositories.values_mut() {
            (repository.reader, repository.merge_base) = (None, None);
        }
    }

    fn repository(&mut self, root: &Root) -> &mut Repository {
        let coverage = self.shared.coverages.of(root);
        if self.repositories.get(root).is_none_or(|it| !Arc::ptr_eq(&it.coverage, &coverage)) {
            let top = root.to_path();
            let git = top.join(".git").exists().then(|| Git::new(&top).among(&self.children));
            let head = git.clone().map(Head::new);
            let new =
                Repository { coverage, git, head, reader: None, attributes: 0, merge_base: None };
            self.repositories.insert(root.clone(), new);
        }
        self.repositories.get_mut(root).expect("it was just inserted")
    }

    fn program(&mut self, root: &Root) -> Option<&Git> {
        self.repository(root).git.as_ref()
    }

    /// `None` where git has no such file.
    fn checked_out(
        &mut self,
        root: &Root,
        path: &RepoPath,
        revision: Revision<'_>,
    ) -> Option<Found> {
        let reader = self.git(root)?;
        let entry = match revision {
            Revision::Commit(commit) => reader.entry(commit, path).ok()?,
            Revision::Staged => reader.git.staged(path),
        };
        let entry = entry.filter(TreeEntry::is_file)?;
        let mode = entry.is_executable().then_some(0o755);
        let content =
            reader.checked_out(Some(entry), path).map_or(Content::UNKNOWN, |it| it.content);
        Some(Found { mode, ..content.into() })
    }

    fn time_of(&self, metadata: &std::fs::Metadata) -> Timestamp {
        files::changed_at(metadata) + self.shared.clock.lead()
    }
}

impl Files for Worktrees {
    fn read(&mut self, root: &Root, path: &RepoPath) -> Found {
        self.read_within(root, path, usize::MAX).unwrap_or_else(|_| Content::UNKNOWN.into())
    }

    fn read_within(
        &mut self,
        root: &Root,
        path: &RepoPath,
        most: usize,
    ) -> Result<Found, TooLarge> {
        let found = self.shared.disk.read(&root.to_path().join(path.to_path()), most)?;
        Ok(Found { changed_at: found.changed_at.map(|at| at + self.shared.clock.lead()), ..found })
    }

    fn changed_at(&mut self, root: &Root, path: &RepoPath) -> Option<Timestamp> {
        root.to_path().join(path.to_path()).symlink_metadata().ok().map(|it| self.time_of(&it))
    }

    fn is_ignored(&mut self, root: &Root, path: &RepoPath) -> bool {
        lock(&self.shared.coverages.of(root)).is_ignored(&path.to_path(), false)
    }

    fn original(&mut self, root: &Root, path: &RepoPath) -> Found {
        let baseline = lock(&self.shared.coverages.of(root)).baseline_for(&path.to_path());
        let found = baseline.and_then(|baseline| baseline.original(path, self.git(root)).ok());
        found.unwrap_or_else(|| Content::UNKNOWN.into())
    }

    fn originals_below(&mut self, root: &Root, folder: &RepoPath) -> Vec<RepoPath> {
        let baseline = lock(&self.shared.coverages.of(root)).baseline.clone();
        let commit = baseline.map_or(Some("HEAD".into()), |it| it.commit.clone());
        let Some((reader, commit)) = self.git(root).zip(commit) else { return Vec::new() };
        let entry = reader.entry(&commit, folder).ok().flatten().filter(TreeEntry::is_folder);
        let inside = entry
            .into_iter()
            .flat_map(|entry| reader.git.tree(&entry.object, Path::new("."), true));
        inside
            .filter_map(|it| format!("{}/{}", folder.as_str(), it.path.as_str()).parse().ok())
            .collect()
    }

    fn has_git(&mut self, root: &Root) -> bool {
        self.program(root).is_some()
    }

    fn has_timed_out(&self) -> bool {
        self.children.are_ended()
    }

    fn committed(&mut self, root: &Root, path: &RepoPath, revision: Revision<'_>) -> Content {
        self.checked_out(root, path, revision).map_or(Content::ABSENT, |found| found.content)
    }

    fn committed_files(
        &mut self,
        root: &Root,
        paths: &[RepoPath],
        commit: &str,
    ) -> BTreeMap<RepoPath, Found> {
        let found = |path: &RepoPath| {
            Some((path.clone(), self.checked_out(root, path, Revision::Commit(commit))?))
        };
        paths.iter().filter_map(found).collect()
    }

    fn committed_history(&mut self, root: &Root, path: &RepoPath) -> Vec<Content> {
        let commits = self.program(root).map(|git| git.last_commits(path)).unwrap_or_default();
        commits.iter().map(|commit| self.committed(root, path, Revision::Commit(commit))).collect()
    }

    fn git(&mut self, root: &Root) -> Option<&mut Reader> {
        let wake = Arc::clone(&self.shared.wake);
        let repository = self.repository(root);
        let attributes = lock(&repository.coverage).attributes;
        if repository.reader.is_none() || repository.attributes != attributes {
            (repository.reader, repository.attributes) =
                (Some(Reader::new(repository.git.clone()?)), attributes);
            wake.notify_one();
        }
        repository.reader.as_mut()
    }

    fn head(&mut self, root: &Root) -> Option<String> {
        self.repository(root).head.as_mut()?.commit()
    }

    fn head_log(&mut self, root: &Root) -> Arc<HeadLog> {
        self.repository(root).head.as_mut().map(Head::log).unwrap_or_default()
    }

    fn was_committed(&mut self, root: &Root, path: &RepoPath, content: &Content) -> bool {
        let both = self.program(root).zip(content.bytes().filter(|_| content.exists()));
        both.is_some_and(|(git, bytes)| git.has_committed(path, bytes).unwrap_or(false))
    }

    fn git_activity(&mut self, root: &Root) -> GitActivity {
        let folder = mflow_platform::git::git_dir(&root.to_path());
        let written = |name| folder.join(name).metadata().ok().map(|it| self.time_of(&it));
        GitActivity {
            locked_index_at: written("index.lock"),
            wrote_index_at: written("index").unwrap_or_default(),
            moved_head_at: written("logs/HEAD").or_else(|| written("reftable/tables.list")),
        }
    }

    fn is_in_git_operation(&mut self, root: &Root) -> bool {
        mflow_platform::git::operation(&root.to_path()).is_some()
    }

    fn uncommitted(&mut self, root: &Root, paths: Option<&[RepoPath]>) -> Vec<Uncommitted> {
        let listed = self.program(root).map(|git| git.uncommitted(paths));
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
        self.program(root)?.resolve(name)
    }

    fn branch(&mut self, root: &Root) -> Option<String> {
        self.repository(root).head.as_mut()?.branch()
    }

    fn is_worktree(&mut self, root: &Root) -> bool {
        root.to_path().is_dir()
    }

    fn has_pre_commit_hook(&mut self, root: &Root) -> bool {
        self.program(root).is_some_and(|git| git.hook("pre-commit").is_some())
    }

    fn merge_base(&mut self, root: &Root) -> Option<String> {
        const MAIN_LINES: [&str; 5] =
            ["origin/HEAD", "origin/main", "origin/master", "main", "master"];
        let head = self.head(root);
        // A checkout asks for each of its files.
        self.git(root)?;
        let Repository { git, merge_base, .. } = self.repository(root);
        if merge_base.as_ref().is_none_or(|(of, _)| *of != head) {
            let ask = |line| git.as_ref()?.word(["merge-base", "HEAD", line], &[]).ok();
            *merge_base = Some((head, MAIN_LINES.into_iter().find_map(ask)));
        }
        merge_base.clone()?.1
    }
}
