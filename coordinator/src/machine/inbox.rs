//! Collects the system's file events, and can wait until it has all of them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use notify::event::{CreateKind, ModifyKind, RemoveKind};
use notify::{Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

use super::writes::OpenWrites;

/// How long a file must be left alone before it is taken to be whole.
pub const QUIET: Duration = Duration::from_millis(40);
/// A file that is never left alone is looked at this often.
const BUSIEST: Duration = Duration::from_secs(1);
const MOST_PENDING: usize = 100_000;
/// So many paths are taken at a time when no request needs them.
const SLICE: usize = 2000;

#[derive(Clone, Copy)]
pub struct Pending {
    first: Instant,
    last: Instant,
    /// A folder may have come or gone under this name.
    pub may_be_folder: bool,
}

#[derive(Default)]
struct Received {
    paths: BTreeMap<PathBuf, Pending>,
    writes: OpenWrites,
    has_overflowed: bool,
    cookies: u64,
}

#[derive(Clone)]
pub struct Inbox {
    received: Arc<(Mutex<Received>, Condvar)>,
    watcher: Option<Arc<Mutex<RecommendedWatcher>>>,
    cookie: PathBuf,
    wake: Arc<Notify>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Inbox {
    /// `folder` is the inbox's own. Without a watcher from the system, every `watch` fails.
    pub fn new(folder: &Path, wake: Arc<Notify>) -> Self {
        let mut inbox =
            Self { received: Arc::default(), watcher: None, cookie: folder.join("cookie"), wake };
        let receiver = inbox.clone();
        let config = notify::Config::default()
            .with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE)
            .with_follow_symlinks(false);
        let started = RecommendedWatcher::new(move |event| receiver.receive(event), config)
            .and_then(|mut watcher| {
                std::fs::create_dir_all(folder)?;
                std::fs::write(&inbox.cookie, "")?;
                watcher.watch(folder, RecursiveMode::NonRecursive).map(|()| watcher)
            });
        inbox.watcher = started
            .inspect_err(|error| tracing::warn!(%error, "no file watcher"))
            .ok()
            .map(Mutex::new)
            .map(Arc::new);
        inbox
    }

    /// Says whether the folder is watched now, or gone.
    pub fn watch(&self, folder: &Path, mode: RecursiveMode) -> bool {
        self.watcher.as_ref().is_some_and(|watcher| lock(watcher).watch(folder, mode).is_ok())
            || !folder.exists()
    }

    fn receive(&self, event: notify::Result<Event>) {
        let mut received = lock(&self.received.0);
        let was_empty = received.paths.is_empty();
        let Some(event) =
            event.ok().filter(|event| !event.need_rescan() && received.paths.len() < MOST_PENDING)
        else {
            (received.has_overflowed, received.writes) = (true, OpenWrites::default());
            self.received.1.notify_all();
            return self.wake.notify_one();
        };
        received.writes.follow(&event);
        if event.kind.is_access() {
            return;
        }
        let may_be_folder = !matches!(
            event.kind,
            EventKind::Create(CreateKind::File)
                | EventKind::Remove(RemoveKind::File)
                | EventKind::Modify(ModifyKind::Data(_) | ModifyKind::Metadata(_))
        );
        let now = Instant::now();
        for path in event.paths {
            // The cookie's removal is passed on: it wakes a coordinator whose repository is gone.
            if path == self.cookie && !event.kind.is_remove() {
                received.cookies += 1;
                self.received.1.notify_all();
            } else {
                let pending = received.paths.entry(path).or_insert(Pending {
                    first: now,
                    last: now,
                    may_be_folder,
                });
                *pending = Pending {
                    last: now,
                    may_be_folder: may_be_folder || pending.may_be_folder,
                    ..*pending
                };
            }
        }
        if was_empty && !received.paths.is_empty() {
            self.wake.notify_one();
        }
    }

    /// Waits for the events of all writes so far. Events come in order, so they are all in once
    /// that of a write of our own is.
    pub fn sync(&self) {
        const LONGEST: Duration = Duration::from_secs(2);
        if self.watcher.is_none() {
            return;
        }
        let cookies = lock(&self.received.0).cookies;
        let cookie = std::fs::OpenOptions::new().write(true).open(&self.cookie);
        let is_sent =
            cookie.and_then(|mut cookie| std::io::Write::write_all(&mut cookie, b".")).is_ok();
        let is_awaited = |received: &mut Received| {
            is_sent && received.cookies == cookies && !received.has_overflowed
        };
        let waited =
            self.received.1.wait_timeout_while(lock(&self.received.0), LONGEST, is_awaited);
        let (mut received, _) = waited.unwrap_or_else(PoisonError::into_inner);
        received.has_overflowed |= received.cookies == cookies;
    }

    /// The paths that changed, or only those that have come to rest, and whether events were lost.
    pub fn take(&self, only_at_rest: bool) -> (BTreeMap<PathBuf, Pending>, bool) {
        let mut received = lock(&self.received.0);
        let now = Instant::now();
        let is_due = |it: &Pending| now - it.last >= QUIET || now - it.first >= BUSIEST;
        let due = match only_at_rest {
            true => received.paths.extract_if(.., |_, it| is_due(it)).take(SLICE).collect(),
            false => std::mem::take(&mut received.paths),
        };
        if !received.paths.is_empty() {
            self.wake.notify_one();
        }
        (due, std::mem::take(&mut received.has_overflowed))
    }

    /// See [`crate::host::Host::is_same_write`].
    pub fn is_same_write(&self, path: &Path) -> bool {
        // Another program's write may be in the file already, and not yet among the events.
        if lock(&self.received.0).writes.was_caught(path) {
            self.sync();
        }
        lock(&self.received.0).writes.catch(path)
    }

    pub fn unfinished_writes(&self) -> Vec<PathBuf> {
        lock(&self.received.0).writes.unfinished().map(Path::to_owned).collect()
    }

    pub fn wake(&self) {
        self.wake.notify_one();
    }
}
