//! What the engine needs of the machine. A simulation supplies its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use mflow_platform::git::{HeadLog, Reader, Uncommitted};
use mflow_platform::os::{Process, ProcessInfo};
use mflow_protocol::{Error, RepoPath, Result, Root, Timestamp};
use mflow_text::Content;

/// What is at a path.
#[derive(Clone, Debug)]
pub struct Found {
    pub content: Content,
    /// Its permission bits, if they are known.
    pub mode: Option<u32>,
    /// When the file last changed. It is only ever a hint at who changed it.
    pub changed_at: Option<Timestamp>,
    /// A folder or a device, which reads as no file.
    pub is_special: bool,
    /// Why the content is unknown.
    pub problem: Option<Error>,
}

impl From<Content> for Found {
    fn from(content: Content) -> Self {
        Self { content, mode: None, changed_at: None, is_special: false, problem: None }
    }
}

pub enum News {
    Changed(Root, RepoPath),
    /// A folder went away with whatever was in it.
    Gone(Root, RepoPath),
    /// A worktree's own folder was removed, so [`Host::watch`] is needed for any that follows it.
    Unwatched(Root),
    /// Changes may have been missed, in these files or in any that the journal knows.
    Scanned(Root, Scan, Vec<RepoPath>),
    /// More had happened by then than one answer holds. [`Host::more_news`] has the rest.
    More,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scan {
    /// Watching has begun, and git can't supply these files as they are.
    First,
    /// Events were lost.
    Again,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// What has been reported and has come to rest.
    Settled,
    /// Every write that finished before this call, as far as files are watched.
    Complete,
    /// The same, also where they aren't. The rest may follow as a scan.
    Thorough,
}

#[derive(Clone, Copy)]
pub enum Revision<'a> {
    Commit(&'a str),
    Staged,
}

impl Revision<'_> {
    pub const HEAD: Self = Self::Commit("HEAD");
}

#[derive(Clone, Copy, Default)]
pub struct GitActivity {
    /// Set while git holds the index.
    pub locked_index_at: Option<Timestamp>,
    pub wrote_index_at: Timestamp,
    /// Absent where git keeps no log of HEAD.
    pub moved_head_at: Option<Timestamp>,
}

/// The size of a file that was not read.
pub struct TooLarge(pub usize);

/// Reads worktrees and their git. Each worker has its own. The defaults describe a plain folder.
pub trait Files {
    fn read(&mut self, root: &Root, path: &RepoPath) -> Found;

    /// Reads the file unless that means going through more than `most` bytes.
    fn read_within(
        &mut self,
        root: &Root,
        path: &RepoPath,
        most: usize,
    ) -> Result<Found, TooLarge> {
        let found = self.read(root, path);
        let size = found.content.bytes().map_or(0, <[u8]>::len);
        if size <= most { Ok(found) } else { Err(TooLarge(size)) }
    }

    fn changed_at(&mut self, root: &Root, path: &RepoPath) -> Option<Timestamp> {
        self.read(root, path).changed_at
    }

    /// Whether it is still there.
    fn is_worktree(&mut self, _root: &Root) -> bool {
        true
    }

    fn is_ignored(&mut self, _root: &Root, _path: &RepoPath) -> bool {
        false
    }

    /// What a file held when watching began, unless the first scan listed it.
    fn original(&mut self, _root: &Root, _path: &RepoPath) -> Found {
        Content::UNKNOWN.into()
    }

    /// The files that were in a folder when watching began, as far as git knows.
    fn originals_below(&mut self, _root: &Root, _folder: &RepoPath) -> Vec<RepoPath> {
        Vec::new()
    }

    fn has_git(&mut self, _root: &Root) -> bool {
        false
    }

    /// Whether git was ended for taking too long, so that its answers are incomplete.
    fn has_timed_out(&self) -> bool {
        false
    }

    /// Absent where git doesn't have the file.
    fn committed(&mut self, _root: &Root, _path: &RepoPath, _revision: Revision<'_>) -> Content {
        Content::ABSENT
    }

    /// Those of `paths` that `commit` has.
    fn committed_files(
        &mut self,
        _root: &Root,
        _paths: &[RepoPath],
        _commit: &str,
    ) -> BTreeMap<RepoPath, Found> {
        BTreeMap::new()
    }

    /// A file's last few committed versions, from HEAD's back.
    fn committed_history(&mut self, _root: &Root, _path: &RepoPath) -> Vec<Content> {
        Vec::new()
    }

    /// Absent in a plain folder.
    fn git(&mut self, _root: &Root) -> Option<&mut Reader> {
        None
    }

    /// The commit that is checked out.
    fn head(&mut self, _root: &Root) -> Option<String> {
        None
    }

    fn head_log(&mut self, _root: &Root) -> Arc<HeadLog> {
        Arc::default()
    }

    /// Whether git has stopped in the middle of a merge, a rebase or the like.
    fn is_in_git_operation(&mut self, _root: &Root) -> bool {
        false
    }

    /// Whether any commit that leads to HEAD gave the file this content.
    fn was_committed(&mut self, _root: &Root, _path: &RepoPath, _content: &Content) -> bool {
        false
    }

    fn git_activity(&mut self, _root: &Root) -> GitActivity {
        GitActivity::default()
    }

    /// Those of `paths` that git would list as changed or untracked; all such files for `None`.
    fn uncommitted(&mut self, _root: &Root, _paths: Option<&[RepoPath]>) -> Vec<Uncommitted> {
        Vec::new()
    }

    /// The object that a name like `stash@{0}` stands for.
    fn resolve_object(&mut self, _root: &Root, _name: &str) -> Option<String> {
        None
    }

    fn branch(&mut self, _root: &Root) -> Option<String> {
        None
    }

    /// Where HEAD left the repository's main line.
    fn merge_base(&mut self, _root: &Root) -> Option<String> {
        None
    }

    fn has_pre_commit_hook(&mut self, _root: &Root) -> bool {
        false
    }
}

/// The rest of the machine, which only the engine reaches. The defaults have no watcher and no processes.
pub trait Host {
    fn files(&mut self) -> &mut dyn Files;

    /// Replaces the file in one step, or deletes it.
    fn write(
        &mut self,
        root: &Root,
        path: &RepoPath,
        content: &Content,
        mode: Option<u32>,
    ) -> Result<()>;

    /// Deletes what writes to these files left beside them when they were cut short.
    fn discard_partial_writes(&mut self, _files: &[(&Root, &RepoPath)]) {}

    /// Starts to report changes in a worktree.
    fn watch(&mut self, _root: &Root) {}

    fn news(&mut self, _freshness: Freshness) -> Vec<News> {
        Vec::new()
    }

    /// Goes on with the oldest answer that ended in [`News::More`].
    fn more_news(&mut self) -> Vec<News> {
        Vec::new()
    }

    /// Whether all that was written to the file since this was last asked of it came from one
    /// program, which had it open then already.
    fn is_same_write(&mut self, _root: &Root, _path: &RepoPath) -> bool {
        false
    }

    /// Those that a program has begun to write and still has open, as far as that is known.
    fn files_being_written(&mut self, _root: &Root) -> Vec<RepoPath> {
        Vec::new()
    }

    /// The engine has nothing left to look at for now.
    fn rest(&mut self) {}

    fn is_scanning(&self) -> bool {
        false
    }

    /// Whether writing it could run a command later, or widen a permission.
    fn is_setting(&mut self, _root: &Root, path: &RepoPath) -> bool {
        path.is_setting()
    }

    /// Whether it may leave the machine.
    fn may_share(&mut self, _root: &Root, _path: &RepoPath) -> bool {
        true
    }

    /// Whether it is a symbolic link, or the way to it leads through one or into another repository.
    fn is_behind_link(&mut self, _root: &Root, _path: &RepoPath) -> bool {
        false
    }

    fn is_git_running(&mut self, _root: &Root) -> bool {
        false
    }

    fn process(&mut self, _pid: u32) -> Option<ProcessInfo> {
        None
    }

    /// Those that began since then, each with whether it works inside `root`. `None` if that can't be told.
    fn processes_since(
        &mut self,
        _root: &Root,
        _since: Timestamp,
    ) -> Option<Vec<(ProcessInfo, bool)>> {
        None
    }

    /// Has the engine told when `process` ends.
    fn watch_process(&mut self, _process: Process) {}

    fn problems(&self) -> Vec<Error> {
        Vec::new()
    }
}
