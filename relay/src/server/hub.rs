//! The rooms: who is in each, and the one place where its entries get their order.

use std::collections::HashMap;
use std::fmt::Write;
use std::time::Instant;

use bytes::Bytes;
use mflow_protocol::{Error, Result, Timestamp, limits};
use tokio::sync::mpsc;

use crate::frames::{self, Cursor, Join, Joined, RoomId, ToMember};
use crate::store::{RoomRecord, Store};

/// A member that leaves this many frames unread is dropped, and resumes from its cursor.
const UNREAD_FRAMES: usize = 16_384;
const PAGE_BYTES: usize = 256 * 1024;
/// Entries before a snapshot that stay, for members that are only a little behind.
const KEPT_BEFORE_SNAPSHOT: u64 = 1024;

/// A room that has members now.
struct Room {
    record: RoomRecord,
    members: usize,
    followers: Vec<mpsc::Sender<Bytes>>,
}

pub struct Hub {
    store: Box<dyn Store>,
    opened: Instant,
    swept: Timestamp,
    rooms: HashMap<RoomId, Room>,
    pub counts: Counts,
}

#[derive(Default)]
pub struct Counts {
    pub connections: usize,
    pub refusals: u64,
    entries: u64,
    bytes: u64,
    stalls: u64,
}

/// What a member is to be sent next.
pub enum Next {
    Page(Vec<Bytes>, u64),
    /// It has caught up, and gets each entry from now on.
    Live(mpsc::Receiver<Bytes>),
}

fn now() -> Timestamp {
    Timestamp(0) + std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn entry_frame((at, sealed): (Cursor, Bytes)) -> Bytes {
    frames::encode(&ToMember::Entry { position: at.position, sealed })
}

impl Hub {
    pub fn new(store: Box<dyn Store>) -> Self {
        Self {
            store,
            opened: Instant::now(),
            swept: Timestamp(0),
            rooms: HashMap::new(),
            counts: Counts::default(),
        }
    }

    /// Admits a member whose signature is good. Returns its first frames, and where its entries start.
    pub fn join(&mut self, join: &Join) -> Result<(Vec<Bytes>, u64)> {
        let record = match self.rooms.get(&join.room) {
            Some(room) => limits::ROOM_MEMBERS.check(room.members + 1).map(|()| room.record)?,
            None => self.open_room(join)?,
        };
        if record.key != join.key {
            return Err(Error::refused("wrong secret: this room was made with another one")
                .hint("join with an invite from a member, or choose another name for a new room"));
        }
        let is_resumed = join.after.position > 0
            && self.store.cursor(&join.room, join.after.position)? == Some(join.after);
        let snapshot = if is_resumed { None } else { self.store.snapshot(&join.room)? };
        let start = snapshot
            .as_ref()
            .map_or(if is_resumed { join.after.position } else { 0 }, |(at, _)| at.position);
        let joined = ToMember::Joined(Joined {
            is_resumed,
            head: record.head.position,
            steady_for: self.opened.elapsed(),
        });
        let first = [joined]
            .into_iter()
            .chain(snapshot.map(|(at, sealed)| ToMember::Snapshot { at, sealed }));
        self.rooms
            .entry(join.room)
            .or_insert(Room { record, members: 0, followers: Vec::new() })
            .members += 1;
        Ok((first.map(|frame| frames::encode(&frame)).collect(), start))
    }

    fn open_room(&mut self, join: &Join) -> Result<RoomRecord> {
        if let Some(record) = self.store.room(&join.room)? {
            return Ok(record);
        }
        // A room that has never been empty has not noted its use since it was opened.
        if now().since(self.swept) > limits::ROOM_UNUSED / 30 {
            self.rooms
                .iter()
                .try_for_each(|(id, room)| self.store.touch(id, &room.record.key, now()))?;
            self.swept = now();
            self.store.forget_unused(Timestamp(
                now().0.saturating_sub(limits::ROOM_UNUSED.as_secs() * 1000),
            ))?;
        }
        limits::RELAY_ROOMS.check(self.store.room_count()? + 1)?;
        self.store.touch(&join.room, &join.key, now())?;
        Ok(RoomRecord { key: join.key, head: Cursor::default(), bytes: 0 })
    }

    pub fn leave(&mut self, id: &RoomId) {
        let room = self.room(id);
        room.members -= 1;
        if room.members == 0
            && let Some(room) = self.rooms.remove(id)
            && let Err(error) = self.store.touch(id, &room.record.key, now())
        {
            tracing::warn!(%error, "a room's last use was not noted");
        }
    }

    fn room(&mut self, id: &RoomId) -> &mut Room {
        self.rooms.get_mut(id).expect("a room stays open while it has members")
    }

    pub fn next(&mut self, id: &RoomId, position: u64) -> Result<Next> {
        if position == self.room(id).record.head.position {
            let (sender, receiver) = mpsc::channel(UNREAD_FRAMES);
            let followers = &mut self.room(id).followers;
            followers.retain(|follower| !follower.is_closed());
            followers.push(sender);
            return Ok(Next::Live(receiver));
        }
        let page = self.store.read(id, position, PAGE_BYTES)?;
        if page.first().is_none_or(|(first, _)| first.position != position + 1) {
            return Err(Error::unavailable("the log was trimmed while this member read it"));
        }
        let end = position + page.len() as u64;
        Ok(Next::Page(page.into_iter().map(entry_frame).collect(), end))
    }

    /// Stores the entries, and only then sends them to every member, their sender included.
    pub fn append(&mut self, id: &RoomId, sealed: Vec<Bytes>) -> Result<()> {
        let RoomRecord { mut head, mut bytes, key } = self.room(id).record;
        let mut entries = Vec::with_capacity(sealed.len());
        for entry in sealed {
            limits::ROOM_ENTRY_BYTES.check(entry.len())?;
            (head, bytes) = (head.after(&entry), bytes + entry.len() as u64);
            entries.push((head, entry));
        }
        limits::ROOM_LOG_BYTES.check(usize::try_from(bytes).unwrap_or(usize::MAX))?;
        self.store.append(id, &entries)?;
        self.counts.entries += entries.len() as u64;
        self.counts.bytes += bytes - self.room(id).record.bytes;

        let frames: Vec<_> = entries.into_iter().map(entry_frame).collect();
        let room = self.rooms.get_mut(id).expect("a room stays open while it has members");
        room.record = RoomRecord { key, head, bytes };
        room.followers.retain(|follower| {
            let is_sent = frames.iter().all(|frame| follower.try_send(frame.clone()).is_ok());
            self.counts.stalls += u64::from(!is_sent && !follower.is_closed());
            is_sent
        });
        Ok(())
    }

    /// One of another log, or of a part that is trimmed already, is ignored.
    pub fn snapshot(&mut self, id: &RoomId, at: Cursor, sealed: &[u8]) -> Result<()> {
        if self.store.cursor(id, at.position)? == Some(at) {
            // Many large entries would keep a full log full.
            let is_heavy = self.room(id).record.bytes > limits::ROOM_LOG_BYTES.most as u64 / 4;
            self.store.set_snapshot(
                id,
                at,
                sealed,
                at.position.saturating_sub(if is_heavy { 0 } else { KEPT_BEFORE_SNAPSHOT }),
            )?;
            self.room(id).record.bytes = self.store.room(id)?.map_or(0, |record| record.bytes);
        }
        Ok(())
    }

    /// In Prometheus's text format.
    pub fn metrics(&self) -> String {
        let Counts { connections, refusals, entries, bytes, stalls } = self.counts;
        let all = [
            ("connections", "Open connections.", connections as u64),
            ("rooms", "Rooms that have members.", self.rooms.len() as u64),
            ("entries_total", "Entries appended.", entries),
            ("entry_bytes_total", "Bytes of entries appended.", bytes),
            ("refusals_total", "Connections ended with an error.", refusals),
            ("stalls_total", "Members dropped for not reading.", stalls),
        ];
        all.into_iter().fold(String::new(), |mut text, (name, help, value)| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            let _ = writeln!(text, "# HELP mflow_relay_{name} {help}\n# TYPE mflow_relay_{name} {kind}\nmflow_relay_{name} {value}");
            text
        })
    }
}
