//! A room that has members here: where its entries get their order, and whom they go to.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use mflow_protocol::{Error, Result, limits};
use tokio::sync::Mutex;

use super::feed::{self, Feed, Follower};
use crate::frames::{self, Cursor, Join, Joined, RoomId, ToMember};
use crate::store::{RoomRecord, Store};

/// A member that leaves this many frames unread is dropped, and resumes from its cursor.
const UNREAD_FRAMES: u64 = 16_384;
const PAGE_BYTES: usize = 256 * 1024;
/// Entries before a snapshot that stay, for members that are only a little behind.
const KEPT_BEFORE_SNAPSHOT: u64 = 1024;

#[derive(Default)]
pub struct Traffic {
    pub entries: AtomicU64,
    pub bytes: AtomicU64,
    pub stalls: AtomicU64,
}

pub struct Room {
    id: RoomId,
    store: Arc<dyn Store>,
    traffic: Arc<Traffic>,
    log: Mutex<Log>,
}

/// As far as it has been sent to the followers.
struct Log {
    record: RoomRecord,
    followers: Vec<Follower>,
}

/// What a member is to be sent next.
pub enum Next {
    Page(Vec<Bytes>, u64),
    /// It has caught up, and gets each entry from now on.
    Live(Feed),
}

fn entry_frame((at, sealed): &(Cursor, Bytes)) -> Bytes {
    frames::encode(&ToMember::Entry { position: at.position, sealed: sealed.clone() })
}

impl Room {
    pub fn new(
        id: RoomId,
        record: RoomRecord,
        store: Arc<dyn Store>,
        traffic: Arc<Traffic>,
    ) -> Self {
        Self { id, store, traffic, log: Mutex::new(Log { record, followers: Vec::new() }) }
    }

    /// Returns a member's first frames, and where its entries start.
    pub async fn admit(&self, join: &Join) -> Result<(Vec<Bytes>, u64)> {
        let after = join.after;
        let is_resumed =
            after.position > 0 && self.store.cursor(&self.id, after.position).await? == Some(after);
        let snapshot = if is_resumed { None } else { self.store.snapshot(&self.id).await? };
        let start = snapshot
            .as_ref()
            .map_or(if is_resumed { after.position } else { 0 }, |(at, _)| at.position);
        let mut log = self.log.lock().await;
        self.catch_up(&mut log).await?;
        if log.record.key != join.key {
            return Err(Error::refused("wrong secret: this room was made with another one")
                .hint("join with an invite from a member, or choose another name for a new room"));
        }
        let (head, steady_for) = (log.record.head.position, self.store.steady_for().await?);
        let snapshot = snapshot.map(|(at, sealed)| ToMember::Snapshot { at, sealed });
        let first =
            [ToMember::Joined(Joined { is_resumed, head, steady_for })].into_iter().chain(snapshot);
        Ok((first.map(|frame| frames::encode(&frame)).collect(), start))
    }

    pub async fn next(&self, position: u64) -> Result<Next> {
        let mut log = self.log.lock().await;
        let head = log.record.head.position;
        if position == head {
            let (follower, feed) = feed::open();
            log.followers.retain(|follower| !follower.has_left());
            log.followers.push(follower);
            return Ok(Next::Live(feed));
        }
        drop(log);
        let mut page = self.store.read(&self.id, position, PAGE_BYTES).await?;
        page.retain(|(at, _)| at.position <= head);
        if page.first().is_none_or(|(first, _)| first.position != position + 1) {
            return Err(Error::unavailable("the log was trimmed while this member read it"));
        }
        Ok(Next::Page(page.iter().map(entry_frame).collect(), position + page.len() as u64))
    }

    /// For a member whose feed has ended at `position`. It goes on from the store, unless that fails.
    pub async fn check_may_catch_up(&self, feed: &Feed, position: u64) -> Result<()> {
        let unread = self.log.lock().await.record.head.position.saturating_sub(position);
        if feed.has_overflowed() && unread < UNREAD_FRAMES {
            return Ok(());
        }
        self.traffic.stalls.fetch_add(feed.has_overflowed().into(), Relaxed);
        Err(Error::unavailable("this member fell too far behind").hint("it resumes by itself"))
    }

    /// Stores the entries, and only then sends them to every member, their sender included.
    pub async fn append(&self, mut sealed: &[Bytes]) -> Result<()> {
        sealed.iter().try_for_each(|entry| limits::ROOM_ENTRY_BYTES.check(entry.len()))?;
        let size: usize = sealed.iter().map(Bytes::len).sum();
        let mut log = self.log.lock().await;
        let fits = |log: &Log| {
            limits::ROOM_LOG_BYTES
                .check(usize::try_from(log.record.bytes).unwrap_or(usize::MAX).saturating_add(size))
        };
        if fits(&log).is_err() {
            // Another relay may have trimmed it.
            self.catch_up(&mut log).await.and_then(|()| fits(&log))?;
        }
        while !sealed.is_empty() {
            let chain = |head: &mut Cursor, entry: &Bytes| {
                *head = head.after(entry);
                Some((*head, entry.clone()))
            };
            let entries: Vec<_> = sealed.iter().scan(log.record.head, chain).collect();
            let stored = self.store.append(&self.id, &log.record, &entries).await?;
            self.send(&mut log, &entries[..stored]);
            if stored == 0 && !self.read_on(&mut log).await? {
                self.catch_up(&mut log).await?;
            }
            self.traffic.entries.fetch_add(stored as u64, Relaxed);
            sealed = &sealed[stored..];
        }
        self.traffic.bytes.fetch_add(size as u64, Relaxed);
        Ok(())
    }

    fn send(&self, log: &mut Log, entries: &[(Cursor, Bytes)]) {
        for (at, sealed) in entries {
            (log.record.head, log.record.bytes) = (*at, log.record.bytes + sealed.len() as u64);
        }
        let frames: Vec<_> = entries.iter().map(entry_frame).collect();
        log.followers.retain(|follower| follower.send(&frames));
    }

    /// Sends on a page of what other relays have appended. Says whether one carries on from here.
    async fn read_on(&self, log: &mut Log) -> Result<bool> {
        let head = log.record.head;
        let page = self.store.read(&self.id, head.position, PAGE_BYTES).await?;
        let follows = page.first().is_some_and(|(at, sealed)| *at == head.after(sealed));
        self.send(log, if follows { &page } else { &[] });
        Ok(follows)
    }

    async fn catch_up(&self, log: &mut Log) -> Result<()> {
        let record = self
            .store
            .room(&self.id)
            .await?
            .ok_or_else(|| Error::unavailable("the relay's store has lost the room"))?;
        while log.record.head.position < record.head.position && self.read_on(log).await? {}
        if log.record.head.position <= record.head.position
            || self.store.cursor(&self.id, log.record.head.position).await? != Some(log.record.head)
        {
            // If the log was trimmed past here, or is another, the followers have to join anew.
            log.followers.retain(|_| log.record.head == record.head);
            log.record = record;
        } else {
            let written = log.record.bytes + log.record.trimmed;
            (log.record.bytes, log.record.trimmed) =
                (written.saturating_sub(record.trimmed), record.trimmed);
        }
        Ok(())
    }

    /// Passes on other relays' entries, for as long as it is polled.
    pub async fn follow_others(&self) {
        const RETRY: Duration = Duration::from_millis(200);
        let follow = async || -> Result<()> {
            let mut heads = self.store.heads(&self.id).await?;
            while let Some(head) = heads.next().await {
                let mut log = self.log.lock().await;
                while log.record.head.position < head.position && self.read_on(&mut log).await? {}
                if head == Cursor::default() || log.record.head.position < head.position {
                    self.catch_up(&mut log).await?;
                }
            }
            Ok(())
        };
        loop {
            let ended = follow().await;
            tracing::debug!(?ended, "watching a room's log again");
            tokio::time::sleep(RETRY).await;
        }
    }

    /// One of another log, or of a part that is trimmed already, is ignored.
    pub async fn snapshot(&self, at: Cursor, sealed: &[u8]) -> Result<()> {
        if self.store.cursor(&self.id, at.position).await? != Some(at) {
            return Ok(());
        }
        // Many large entries would keep a full log full.
        let is_heavy = self.log.lock().await.record.bytes > limits::ROOM_LOG_BYTES.most as u64 / 4;
        let keep_from = at.position.saturating_sub(if is_heavy { 0 } else { KEPT_BEFORE_SNAPSHOT });
        self.store.set_snapshot(&self.id, at, sealed, keep_from).await?;
        self.catch_up(&mut *self.log.lock().await).await
    }
}
