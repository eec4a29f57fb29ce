//! One watched worktree: scans it, and turns paths from the inbox into news.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use mflow_platform::files::shown;
use mflow_protocol::{Error, RepoPath, Root};

use super::coverage::Coverage;
use super::inbox::{Inbox, lock};
use super::rules::{IGNORE_FILES, Rules};
use super::scan::{self, Round, Scanned};
use crate::host::{Freshness, News, Scan};

pub struct Tree {
    pub root: Root,
    pub top: PathBuf,
    /// Its folder was removed, and the watches with it. Another may have taken its place.
    pub is_gone: bool,
    is_git: bool,
    inbox: Inbox,
    coverage: Arc<Mutex<Coverage>>,
    is_watched: bool,

    /// Where the running scan, if there is one, leaves its result.
    scanning: Option<Arc<Mutex<Option<Scanned>>>>,
    needs_scan: bool,
    scanned_at: Instant,
}

impl Tree {
    pub fn new(root: &Root, inbox: Inbox, coverage: Arc<Mutex<Coverage>>) -> Self {
        let top = root.to_path();
        let mut tree = Self {
            root: root.clone(),
            is_gone: !top.is_dir(),
            is_git: top.join(".git").exists(),
            top,
            inbox,
            coverage,
            is_watched: true,
            scanning: None,
            needs_scan: true,
            scanned_at: Instant::now(),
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
        let (inbox, top, is_git) = (self.inbox.clone(), self.top.clone(), self.is_git);
        let round = lock(&self.coverage)
            .baseline
            .as_ref()
            .map_or(Round::First, |it| Round::Later(it.commit.clone()));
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
            let mut coverage = lock(&self.coverage);
            (coverage.nested, self.is_watched, coverage.git_problem) =
                (walked.nested, walked.is_watched, problem);
            let scan = if coverage.baseline.is_some() { Scan::Again } else { Scan::First };
            coverage.baseline.get_or_insert(baseline.into());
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
        let mut coverage = lock(&self.coverage);
        if IGNORE_FILES.iter().any(|name| path.ends_with(name)) {
            coverage.rules = Rules::new(&self.top);
            self.needs_scan = true;
        }
        if path.ends_with(".gitattributes") {
            coverage.attributes += 1;
        }
        if let Some(folder) =
            path.parent().filter(|folder| path.ends_with(".git") && *folder != self.top)
        {
            coverage.nested.push(folder.to_owned());
        }
        let metadata = may_be_folder.then(|| path.symlink_metadata());
        let is_folder = matches!(&metadata, Some(Ok(metadata)) if metadata.is_dir());
        let Ok(name) = RepoPath::from_relative(relative) else { return };
        if name.is_root()
            || coverage.is_ignored(relative, is_folder)
            || coverage.is_nested(relative)
        {
            return;
        }
        let mut changed = vec![name.clone()];
        if is_folder {
            let walked = scan::walk(&self.inbox, &self.top, path, true);
            self.is_watched &= walked.is_watched;
            coverage.nested.extend(walked.nested);
            changed.extend(walked.files.iter().filter_map(|file| {
                RepoPath::from_relative(file.strip_prefix(&self.top).ok()?).ok()
            }));
        } else if matches!(metadata, Some(Err(_))) {
            news.push(News::Gone(self.root.clone(), name.clone()));
        }
        news.extend(changed.into_iter().map(|path| News::Changed(self.root.clone(), path)));
    }

    pub fn problems(&self) -> Vec<Error> {
        let unwatched = (!self.is_watched).then(|| {
            let top = shown(&self.top);
            let cause = format!("not all of {top} can be watched, so scripts' writes are found by scanning, later");
            Error::unavailable(cause).hint(
                "raise fs.inotify.max_user_watches and max_user_instances, or list large folders in .mflowignore",
            )
        });
        let coverage = lock(&self.coverage);
        unwatched
            .into_iter()
            .chain(coverage.git_problem.clone())
            .chain(coverage.rules.problems())
            .collect()
    }
}
