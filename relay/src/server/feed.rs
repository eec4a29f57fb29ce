//! The entries that wait in memory for one member. A slow member reads the rest from the store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use tokio::sync::mpsc;

/// Entries are taken until one of these is reached.
const MOST_BYTES: usize = 512 * 1024;
const MOST_FRAMES: usize = 4096;

#[derive(Default)]
struct Unread {
    bytes: AtomicUsize,
    has_overflowed: AtomicBool,
}

/// The room's end.
pub struct Follower {
    frames: mpsc::Sender<Bytes>,
    unread: Arc<Unread>,
}

/// The member's end.
pub struct Feed {
    frames: mpsc::Receiver<Bytes>,
    unread: Arc<Unread>,
}

pub fn open() -> (Follower, Feed) {
    let ((sender, receiver), unread) = (mpsc::channel(MOST_FRAMES), Arc::default());
    (Follower { frames: sender, unread: Arc::clone(&unread) }, Feed { frames: receiver, unread })
}

impl Follower {
    pub fn has_left(&self) -> bool {
        self.frames.is_closed()
    }

    /// Says whether it took them all. If not, it must be sent no more.
    pub fn send(&self, frames: &[Bytes]) -> bool {
        let send = |frame: &Bytes| {
            self.unread.bytes.fetch_add(frame.len(), Relaxed) < MOST_BYTES
                && self.frames.try_send(frame.clone()).is_ok()
        };
        let has_all = frames.iter().all(send);
        self.unread.has_overflowed.store(!has_all, Relaxed);
        has_all
    }
}

impl Feed {
    /// Fills `frames`, which is empty, with up to `most`. Says whether there were any.
    pub async fn receive(&mut self, frames: &mut Vec<Bytes>, most: usize) -> bool {
        self.frames.recv_many(frames, most).await;
        self.unread.bytes.fetch_sub(frames.iter().map(Bytes::len).sum(), Relaxed);
        !frames.is_empty()
    }

    /// Whether that is why it has ended, and not because the log has become another.
    pub fn has_overflowed(&self) -> bool {
        self.unread.has_overflowed.load(Relaxed)
    }
}
