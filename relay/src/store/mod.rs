//! Where a relay keeps its rooms' logs. `tests/stores.rs` is the contract.

#[cfg(feature = "etcd")]
mod etcd;
mod sqlite;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use mflow_protocol::{Result, Timestamp};

use crate::frames::{Cursor, RoomId, RoomKey};
#[cfg(feature = "etcd")]
pub use etcd::{Etcd, EtcdAccess};
pub use sqlite::Sqlite;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoomRecord {
    pub key: RoomKey,
    pub head: Cursor,
    /// The size of the entries that are kept, and of those that were dropped before them.
    pub bytes: u64,
    pub trimmed: u64,
}

#[async_trait]
pub trait Store: Send + Sync {
    /// For how long it has certainly lost nothing.
    async fn steady_for(&self) -> Result<Duration>;

    async fn room(&self, room: &RoomId) -> Result<Option<RoomRecord>>;
    async fn room_count(&self) -> Result<usize>;
    /// Creates the room with this key if need be, and notes that it is in use.
    async fn touch(&self, room: &RoomId, key: &RoomKey, now: Timestamp) -> Result<()>;
    async fn forget_unused(&self, since: Timestamp) -> Result<()>;

    /// Each entry comes with the cursor after it. Says how many of the first were stored: none if the
    /// log no longer ends where `after` says.
    async fn append(
        &self,
        room: &RoomId,
        after: &RoomRecord,
        entries: &[(Cursor, Bytes)],
    ) -> Result<usize>;
    /// Some of the kept entries after `position`, in order, up to about `bytes` of them.
    async fn read(
        &self,
        room: &RoomId,
        position: u64,
        bytes: usize,
    ) -> Result<Vec<(Cursor, Bytes)>>;
    /// The cursor after the entry at `position`, if that is kept.
    async fn cursor(&self, room: &RoomId, position: u64) -> Result<Option<Cursor>>;

    /// The log's head, whenever another relay may have moved it. After its end, a new one is needed.
    async fn heads(&self, _room: &RoomId) -> Result<BoxStream<'static, Cursor>> {
        Ok(futures::stream::pending().boxed())
    }

    async fn snapshot(&self, room: &RoomId) -> Result<Option<(Cursor, Bytes)>>;
    /// Keeps it if it is the latest, and drops the entries before `keep_from`.
    async fn set_snapshot(
        &self,
        room: &RoomId,
        at: Cursor,
        sealed: &[u8],
        keep_from: u64,
    ) -> Result<()>;
}
