//! One watched worktree: turns paths from the inbox into news, and knows what its files once held.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use mflow_platform::files::{TEMPORARY_PREFIX, shown};
use mflow_platform::git::{Entry, Git, Head, Reader};
use mflow_protocol::{Error, RepoPath, Root};
use mflow_text::Content;

use super::baseline::Baseline;
use super::inbox::{Inbox, lock};
use super::rules::{IGNORE_FILES, Rules};
use super::scan::{self, Round, Scanned};
use crate::engine::{Found, Freshness, News, Revision, Scan};

pub struct Tree {
    pub root: Root,
    pub top: PathBuf,
    /// Absent in a plain folder.
    pub git: Option<Git>,
    pub head: Option<Head>,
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
    reader: Option<Reader>,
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
            head: git.clone().map(Head::new),
            git,
            inbox,
            nested: Vec::new(),
            is_watched: true,
            git_problem: None,
            scanning: None,
            needs_scan: true,
            scanned_at: Instant::now(),
            baseline: None,
            reader: None,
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
        let round =
            self.baseline.as_ref().map_or(Round::First, |it| Round::Later(it.commit.clone()));
        std::thread::spawn(move || {
            let scanned = scan::scan(&inbox, &top, is_git, &round);
            *lock(&result) = Some(scanned);
            inbox.wake();
        });
    }

    /// Hands over a finished scan, and starts one if it is due.
    pub fn poll_scan(&mut self, freshness: Freshness) -> Option<News> {
        /// Without watches, agents at work are the cue to look again.
        const UNWATCHED_INTERVAL: Duration = Duration::from_secs(5);
        let scanned = self.scanning.as_ref().and_then(|result| lock(result).take());
        let news = scanned.map(|Scanned { walked, baseline, listed, problem }| {
            (self.scanning, self.scanned_at) = (None, Instant::now());
            (self.nested, self.is_watched, self.git_problem) =
                (walked.nested, walked.is_watched, problem);
            let scan = if self.baseline.is_some() { Scan::Again } else { Scan::First };
            self.baseline.get_or_insert(baseline);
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
        if path.ends_with(".gitattributes") {
            self.rest();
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
            if let Some(folder) = self.original_entry(&name).filter(Entry::is_folder)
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

    pub fn reader(&mut self) -> Option<&mut Reader> {
        if self.reader.is_none() {
            self.reader = Some(Reader::new(self.git.clone()?));
            // So that it is let go again.
            self.inbox.wake();
        }
        self.reader.as_mut()
    }

    fn original_entry(&mut self, path: &RepoPath) -> Option<Entry> {
        let commit = self.baseline.as_ref().map_or(Some("HEAD".into()), |it| it.commit.clone())?;
        self.reader()?.entry(&commit, path).ok()?
    }

    pub fn original(&mut self, path: &RepoPath) -> Found {
        let relative = path.to_path();
        let is_covered = self.git_problem.is_none()
            && !self.is_ignored(&relative, false)
            && !self.is_nested(&relative);
        self.reader();
        let baseline = self.baseline.as_ref().filter(|_| is_covered);
        let found =
            baseline.and_then(|baseline| baseline.original(path, self.reader.as_mut()).ok());
        found.unwrap_or_else(|| Content::UNKNOWN.into())
    }

    pub fn committed(&mut self, path: &RepoPath, revision: Revision<'_>) -> Content {
        self.checked_out(path, revision).map_or(Content::ABSENT, |found| found.content)
    }

    pub fn committed_files(
        &mut self,
        paths: &[RepoPath],
        commit: &str,
    ) -> BTreeMap<RepoPath, Found> {
        let found = |path: &RepoPath| {
            Some((path.clone(), self.checked_out(path, Revision::Commit(commit))?))
        };
        paths.iter().filter_map(found).collect()
    }

    /// `None` where git has no such file.
    fn checked_out(&mut self, path: &RepoPath, revision: Revision<'_>) -> Option<Found> {
        let reader = self.reader()?;
        let entry = match revision {
            Revision::Commit(commit) => reader.entry(commit, path).ok()?,
            Revision::Staged => reader.git.staged(path),
        };
        let entry = entry.filter(Entry::is_file)?;
        let mode = entry.is_executable().then_some(0o755);
        let content =
            reader.checked_out(Some(entry), path).map_or(Content::UNKNOWN, |it| it.content);
        Some(Found { mode, ..content.into() })
    }

    /// Lets go of what is worth keeping only during a burst of changes.
    pub fn rest(&mut self) {
        self.reader = None;
    }

    pub fn problems(&self) -> impl Iterator<Item = Error> {
        let unwatched = (!self.is_watched).then(|| {
            Error::unavailable(format!("not all of {} can be watched, so scripts' writes are found by scanning, later", shown(&self.top)))
                .hint("raise fs.inotify.max_user_watches and max_user_instances, or list large folders in .mflowignore")
        });
        unwatched.into_iter().chain(self.git_problem.clone()).chain(self.rules.problems())
    }
}
