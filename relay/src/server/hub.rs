//! The rooms that have members here.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use dashmap::{DashMap, Entry};
use mflow_platform::os::now;
use mflow_protocol::{Error, Result, Timestamp, limits};
use tokio_util::task::AbortOnDropHandle;

use super::room::{Room, Traffic};
use crate::frames::{Join, RoomId};
use crate::store::{RoomRecord, Store};

/// How often the use of a room is noted, and unused ones are looked for.
const DAILY: std::time::Duration = std::time::Duration::from_secs(24 * 3600);

struct Open {
    room: Arc<Room>,
    members: usize,
    _upkeep: AbortOnDropHandle<()>,
}

pub struct Hub {
    store: Arc<dyn Store>,
    swept: AtomicU64,
    rooms: DashMap<RoomId, Open>,
    traffic: Arc<Traffic>,
    pub connections: AtomicUsize,
    pub refusals: AtomicU64,
}

/// A member's place, which it leaves however its conversation ends.
pub struct Seat<'a> {
    hub: &'a Hub,
    id: RoomId,
    pub room: Arc<Room>,
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.hub.rooms.remove_if_mut(&self.id, |_, open| {
            open.members -= 1;
            open.members == 0
        });
    }
}

impl Hub {
    pub fn new(store: Box<dyn Store>) -> Self {
        let (swept, rooms, traffic, connections, refusals) = Default::default();
        Self { store: store.into(), swept, rooms, traffic, connections, refusals }
    }

    /// For a member whose signature is good.
    pub async fn seat(&self, join: &Join) -> Result<Seat<'_>> {
        let record = self.record(join).await?;
        let mut open = match self.rooms.entry(join.room) {
            Entry::Occupied(open) => open.into_ref(),
            Entry::Vacant(place) => place.insert(self.open(join.room, record)),
        };
        limits::ROOM_MEMBERS.check(open.members + 1)?;
        open.members += 1;
        Ok(Seat { hub: self, id: join.room, room: Arc::clone(&open.room) })
    }

    fn open(&self, id: RoomId, record: RoomRecord) -> Open {
        let room =
            Arc::new(Room::new(id, record, Arc::clone(&self.store), Arc::clone(&self.traffic)));
        let (followed, store) = (Arc::clone(&room), Arc::clone(&self.store));
        let upkeep = tokio::spawn(async move {
            loop {
                if let Err(error) = store.touch(&id, &record.key, now()).await {
                    tracing::warn!(%error, "a room's use was not noted");
                }
                let _ = tokio::time::timeout(DAILY, followed.follow_others()).await;
            }
        });
        Open { room, members: 0, _upkeep: AbortOnDropHandle::new(upkeep) }
    }

    async fn record(&self, join: &Join) -> Result<RoomRecord> {
        if let Some(record) = self.store.room(&join.room).await? {
            return Ok(record);
        }
        if now().since(Timestamp(self.swept.load(Relaxed))) > DAILY {
            self.swept.store(now().0, Relaxed);
            let since = now().0.saturating_sub(limits::ROOM_UNUSED.as_secs() * 1000);
            self.store.forget_unused(Timestamp(since)).await?;
        }
        limits::RELAY_ROOMS.check(self.store.room_count().await? + 1)?;
        self.store.touch(&join.room, &join.key, now()).await?;
        self.store
            .room(&join.room)
            .await?
            .ok_or_else(|| Error::unavailable("the room could not be made"))
    }

    /// In Prometheus's text format.
    pub fn metrics(&self) -> String {
        let Traffic { entries, bytes, stalls } = &*self.traffic;
        let all = [
            ("connections", "Open connections.", self.connections.load(Relaxed) as u64),
            ("rooms", "Rooms that have members.", self.rooms.len() as u64),
            ("entries_total", "Entries appended.", entries.load(Relaxed)),
            ("entry_bytes_total", "Bytes of entries appended.", bytes.load(Relaxed)),
            ("refusals_total", "Connections ended with an error.", self.refusals.load(Relaxed)),
            ("stalls_total", "Members dropped for not reading.", stalls.load(Relaxed)),
        ];
        all.into_iter().fold(String::new(), |mut text, (name, help, value)| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            let _ = writeln!(text, "# HELP mflow_relay_{name} {help}\n# TYPE mflow_relay_{name} {kind}\nmflow_relay_{name} {value}");
            text
        })
    }
}
