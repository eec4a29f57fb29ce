//! One watched worktree: turns paths from the inbox into news, and knows what its files once held.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use mflow_protocol::{Error, RepoPath, Root};

use super::blobs::Blobs;
use super::inbox::{Inbox, lock};
use super::rules::{IGNORE_FILES, Rules};
use super::scan::{self, Scanned};
use crate::engine::{Found, Freshness, News, Revision, Scan};
use crate::files::{TEMPORARY_PREFIX, shown};
use crate::git::{Entry, Git};
use crate::text::Content;

pub struct Tree {
    pub root: Root,
    pub top: PathBuf,
    /// Absent in a plain folder.
    pub git: Option<Git>,
    /// Its folder was removed, and the watches with it. Another may have taken its place.
    pub is_gone: bool,
    inbox: Inbox,
    pub rules: Rules,
    nested: Vec<PathBuf>,
    is_watched: bool,
    git_problem: Option<Error>,

    /// Where the running scan, if there is one, leaves its result.
    scanning: Option<Arc<Mutex<Option<Scanned>>>>,
    needs_scan: bool,
    scanned_at: Instant,
    /// Set by the first scan.
    baseline: Option<Baseline>,
    listings: HashMap<PathBuf, HashMap<RepoPath, Entry>>,
    blobs: Option<Blobs>,
}

/// Until a file's first reported change, it holds what `commit` has, unless it was listed or skipped.
struct Baseline {
    commit: Option<String>,
    skipped: HashSet<RepoPath>,
}

impl Tree {
    pub fn new(root: &Root, inbox: Inbox) -> Self {
        let top = root.to_path();
        let git = top.join(".git").exists().then(|| Git::new(&top));
        let mut tree = Self {
            root: root.clone(),
            rules: Rules::new(&top),
            is_gone: !top.is_dir(),
            top,
            git,
            inbox,
            nested: Vec::new(),
            is_watched: true,
            git_problem: None,
            scanning: None,
            needs_scan: true,
            scanned_at: Instant::now(),
            baseline: None,
            listings: HashMap::new(),
            blobs: None,
        };
        tree.start_scan();
        tree
    }

    pub fn is_scanning(&self) -> bool {
        self.scanning.is_some()
    }

    pub fn events_were_lost(&mut self) {
        self.needs_scan = true;
    }

    fn start_scan(&mut self) {
        if !self.needs_scan || self.scanning.is_some() {
            return;
        }
        self.needs_scan = false;
        let result = Arc::clone(self.scanning.insert(Arc::default()));
        let (inbox, top, is_git) = (self.inbox.clone(), self.top.clone(), self.git.is_some());
        let since = self.baseline.as_ref().and_then(|baseline| baseline.commit.clone());
        std::thread::spawn(move || {
            let scanned = scan::scan(&inbox, &top, is_git, since.as_deref());
            *lock(&result) = Some(scanned);
            inbox.wake();
        });
    }

    /// Hands over a finished scan, and starts one if it is due.
    pub fn poll_scan(&mut self, freshness: Freshness) -> Option<News> {
        /// Without watches, agents at work are the cue to look again.
        const UNWATCHED_INTERVAL: Duration = Duration::from_secs(5);
        let scanned = self.scanning.as_ref().and_then(|result| lock(result).take());
        let news = scanned.map(|Scanned { walked, head, listed, skipped, problem }| {
            (self.scanning, self.scanned_at) = (None, Instant::now());
            (self.nested, self.is_watched, self.git_problem) =
                (walked.nested, walked.is_watched, problem);
            let scan = if self.baseline.is_some() { Scan::Again } else { Scan::First };
            self.baseline.get_or_insert(Baseline { commit: head, skipped });
            News::Scanned(self.root.clone(), scan, listed)
        });
        self.needs_scan |= !self.is_watched
            && match freshness {
                Freshness::Settled => false,
                Freshness::Complete => {
                    self.scanning.is_none() && self.scanned_at.elapsed() > UNWATCHED_INTERVAL
                }
                Freshness::Thorough => true,
            };
        self.start_scan();
        news
    }

    pub fn is_ignored(&mut self, relative: &Path, is_folder: bool) -> bool {
        let is_private = |name: &std::ffi::OsStr| {
            name == ".git" || name.as_encoded_bytes().starts_with(TEMPORARY_PREFIX.as_bytes())
        };
        relative.iter().any(is_private)
            || relative.starts_with(".mflow/state")
            || self.rules.ignore(relative, is_folder)
    }

    pub fn is_nested(&self, relative: &Path) -> bool {
        self.nested.iter().any(|nested| self.top.join(relative).starts_with(nested))
    }

    pub fn interpret(&mut self, path: &Path, may_be_folder: bool, news: &mut Vec<News>) {
        let Ok(relative) = path.strip_prefix(&self.top) else { return };
        if self.is_gone {
            return;
        } else if path == self.top && may_be_folder {
            // Only the files that the journal knows are worth a look. Git has the rest.
            self.is_gone = true;
            news.push(News::Gone(self.root.clone(), RepoPath::default()));
            return news.push(News::Unwatched(self.root.clone()));
        }
        if IGNORE_FILES.iter().any(|name| path.ends_with(name)) {
            self.rules = Rules::new(&self.top);
            self.needs_scan = true;
        }
        if let Some(folder) =
            path.parent().filter(|folder| path.ends_with(".git") && *folder != self.top)
        {
            self.nested.push(folder.to_owned());
        }
        let metadata = may_be_folder.then(|| path.symlink_metadata());
        let is_folder = matches!(&metadata, Some(Ok(metadata)) if metadata.is_dir());
        let Ok(name) = RepoPath::from_relative(relative) else { return };
        if name.is_root() || self.is_ignored(relative, is_folder) || self.is_nested(relative) {
            return;
        }
        let mut changed = vec![name.clone()];
        if is_folder {
            let walked = scan::walk(&self.inbox, &self.top, path, true);
            self.is_watched &= walked.is_watched;
            self.nested.extend(walked.nested);
            changed.extend(walked.files.iter().filter_map(|file| {
                RepoPath::from_relative(file.strip_prefix(&self.top).ok()?).ok()
            }));
        } else if matches!(metadata, Some(Err(_))) {
            news.push(News::Gone(self.root.clone(), name.clone()));
            if let Some(folder) =
                self.original_entry(&name).filter(|entry| entry.mode.starts_with("04"))
                && let Some(git) = &self.git
            {
                let inside = git.tree(&folder.object, Path::new("."), true).into_iter();
                changed.extend(inside.filter_map(|entry| {
                    format!("{}/{}", name.as_str(), entry.path.as_str()).parse().ok()
                }));
            }
        }
        news.extend(changed.into_iter().map(|path| News::Changed(self.root.clone(), path)));
    }

    fn original_entry(&mut self, path: &RepoPath) -> Option<Entry> {
        const REMEMBERED_FOLDERS: usize = 64;
        let git = self.git.as_ref()?;
        let commit =
            self.baseline.as_ref().map_or(Some("HEAD"), |baseline| baseline.commit.as_deref())?;
        if self.listings.len() > REMEMBERED_FOLDERS || self.baseline.is_none() {
            self.listings.clear();
        }
        let folder = Path::new("./").join(path.to_path().parent()?).join("");
        let list = |folder: &PathBuf| {
            git.tree(commit, folder, false)
                .into_iter()
                .map(|entry| (entry.path.clone(), entry))
                .collect()
        };
        self.listings.entry(folder).or_insert_with_key(list).get(path).cloned()
    }

    pub fn original(&mut self, path: &RepoPath) -> Found {
        let relative = path.to_path();
        let is_skipped =
            self.baseline.as_ref().is_some_and(|baseline| baseline.skipped.contains(path));
        if is_skipped
            || self.git_problem.is_some()
            || self.is_ignored(&relative, false)
            || self.is_nested(&relative)
        {
            return Content::UNKNOWN.into();
        }
        match self.original_entry(path).filter(Entry::is_file) {
            Some(entry) => self.found(&entry),
            None if self.baseline.is_some() => Content::ABSENT.into(),
            None => Content::UNKNOWN.into(),
        }
    }

    pub fn committed(&mut self, path: &RepoPath, revision: Revision<'_>) -> Content {
        let entry = self.git.as_ref().and_then(|git| match revision {
            Revision::Commit(commit) => git.tree(commit, &path.to_path(), false).pop(),
            Revision::Staged => git.staged(path),
        });
        entry.filter(Entry::is_file).map_or(Content::ABSENT, |entry| self.blob(&entry))
    }

    pub fn committed_files(
        &mut self,
        paths: &[RepoPath],
        commit: &str,
    ) -> BTreeMap<RepoPath, Found> {
        let entries = self.git.as_ref().map(|git| git.files(commit, paths)).unwrap_or_default();
        entries.into_iter().map(|entry| (entry.path.clone(), self.found(&entry))).collect()
    }

    fn found(&mut self, entry: &Entry) -> Found {
        Found { mode: entry.is_executable().then_some(0o755), ..self.blob(entry).into() }
    }

    fn blob(&mut self, entry: &Entry) -> Content {
        let Some(mut blobs) = self.blobs.take().or_else(|| Blobs::start(self.git.as_ref()?)) else {
            return Content::UNKNOWN;
        };
        self.inbox.wake();
        let content = blobs.read(entry);
        self.blobs = content.is_some().then_some(blobs);
        content.unwrap_or(Content::UNKNOWN)
    }

    /// Lets go of what is worth keeping only during a burst of changes.
    pub fn rest(&mut self) {
        self.blobs = None;
    }

    pub fn problems(&self) -> impl Iterator<Item = Error> {
        let unwatched = (!self.is_watched).then(|| {
            Error::unavailable(format!("not all of {} can be watched, so scripts' writes are found by scanning, later", shown(&self.top)))
                .hint("raise fs.inotify.max_user_watches and max_user_instances, or list large folders in .mflowignore")
        });
        unwatched.into_iter().chain(self.git_problem.clone()).chain(self.rules.problems())
    }
}
