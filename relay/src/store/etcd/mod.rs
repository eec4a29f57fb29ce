//! Logs in etcd, which any number of relays share. A log grows only by compare-and-swap on its head.
//!
//! | Key | Value |
//! |---|---|
//! | `store` | The format, and a number that is new if etcd was emptied |
//! | `key/ROOM`, `used/ROOM` | The room's key, and when it was last used |
//! | `log/ROOM/head` | Its cursor, and the bytes ever written |
//! | `log/ROOM/entry/POSITION`, `log/ROOM/snapshot` | A [`Stored`] |
//! | `log/ROOM/part/POSITION/HASH/N` | Part of one that is too large for a request |

mod cluster;

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use etcd_client::{Compare, CompareOp, DeleteOptions, GetOptions, GetResponse, Txn, TxnOp};
use futures::StreamExt;
use futures::stream::BoxStream;
use mflow_protocol::{Code, Error, Result, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{RoomRecord, Store};
use crate::frames::{Cursor, RoomId, RoomKey, decode, encode};
use cluster::Cluster;
pub use cluster::EtcdAccess;

const FORMAT: u32 = 1;
/// By default etcd takes 1.5 MiB and 128 operations in a request, and gRPC 4 MiB in an answer.
const PART_BYTES: usize = 1 << 20;
const INLINE_BYTES: usize = 32 << 10;
const AT_ONCE: usize = 100;

type Head = (Cursor, u64);

#[derive(Serialize, Deserialize)]
struct Stored {
    at: Cursor,
    /// The size of all the entries before it.
    offset: u64,
    body: Body,
}

#[derive(Serialize, Deserialize)]
enum Body {
    Inline(Bytes),
    Parts { hash: [u8; 32], count: usize },
}

pub struct Etcd {
    cluster: Cluster,
    /// The store's number, and since when this relay has known it.
    known: Mutex<Option<(u64, Instant)>>,
}

fn hex(bytes: &[u8; 32]) -> String {
    blake3::Hash::from_bytes(*bytes).to_hex().to_string()
}

fn put(key: &str, value: &impl Serialize) -> TxnOp {
    TxnOp::put(key, encode(value), None)
}

fn is_absent(key: &str) -> Compare {
    Compare::version(key, CompareOp::Equal, 0)
}

fn gone() -> Error {
    Error::unavailable("the log was trimmed while the relay read it")
}

impl Etcd {
    /// Fails unless etcd answers, and holds no newer format.
    pub async fn open(access: &EtcdAccess) -> Result<Self> {
        let etcd = Self { cluster: Cluster::new(access)?, known: Mutex::default() };
        etcd.steady_for().await.map(|_| etcd)
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.cluster.prefix)
    }

    fn in_log(&self, room: &RoomId, name: &str) -> String {
        self.key(&format!("log/{}/{name}", hex(room)))
    }

    fn at(&self, room: &RoomId, kind: &str, position: u64) -> String {
        self.in_log(room, &format!("{kind}/{position:020}"))
    }

    async fn range(&self, key: &str, options: GetOptions) -> Result<GetResponse> {
        let options = &options;
        self.cluster
            .ask(|mut client| async move { client.get(key, Some(options.clone())).await })
            .await
    }

    async fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.range(key, GetOptions::new())
            .await?
            .kvs()
            .first()
            .map(|it| decode(it.value()))
            .transpose()
    }

    /// Says whether the conditions held.
    async fn commit(&self, conditions: Vec<Compare>, steps: Vec<TxnOp>) -> Result<bool> {
        let txn = &Txn::new().when(conditions).and_then(steps);
        Ok(self
            .cluster
            .ask(|mut client| async move { client.txn(txn.clone()).await })
            .await?
            .succeeded())
    }

    async fn entries(&self, room: &RoomId, from: u64, count: usize) -> Result<Vec<Stored>> {
        let end = self.at(room, "entry", from.saturating_add(count as u64));
        let found =
            self.range(&self.at(room, "entry", from), GetOptions::new().with_range(end)).await?;
        found.kvs().iter().map(|it| decode(it.value())).collect()
    }

    /// Parts are written ahead of what names them, and trimmed with their position.
    async fn body(&self, room: &RoomId, at: Cursor, sealed: &[u8]) -> Result<Body> {
        if sealed.len() <= INLINE_BYTES {
            return Ok(Body::Inline(Bytes::copy_from_slice(sealed)));
        }
        let hash = blake3::hash(sealed).into();
        for (index, part) in sealed.chunks(PART_BYTES).enumerate() {
            self.commit(
                Vec::new(),
                vec![TxnOp::put(self.part(room, at, &hash, index), part, None)],
            )
            .await?;
        }
        Ok(Body::Parts { hash, count: sealed.len().div_ceil(PART_BYTES) })
    }

    fn part(&self, room: &RoomId, at: Cursor, hash: &[u8; 32], index: usize) -> String {
        format!("{}/{}/{index}", self.at(room, "part", at.position), hex(hash))
    }

    async fn whole(
        &self,
        room: &RoomId,
        Stored { at, body, .. }: Stored,
    ) -> Result<(Cursor, Bytes)> {
        let (hash, count) = match body {
            Body::Inline(sealed) => return Ok((at, sealed)),
            Body::Parts { hash, count } => (hash, count),
        };
        let mut sealed = Vec::new();
        for index in 0..count {
            let part = self.range(&self.part(room, at, &hash, index), GetOptions::new()).await?;
            sealed.extend(part.kvs().first().ok_or_else(gone)?.value());
        }
        Ok((at, sealed.into()))
    }
}

#[async_trait]
impl Store for Etcd {
    async fn steady_for(&self) -> Result<Duration> {
        let key = self.key("store");
        let (format, number): (u32, u64) = loop {
            match self.get(&key).await? {
                Some(store) => break store,
                None => {
                    self.commit(
                        vec![is_absent(&key)],
                        vec![put(&key, &(FORMAT, rand::random::<u64>()))],
                    )
                    .await?
                }
            };
        };
        if format > FORMAT {
            return Err(Error::new(
                Code::Upgrade,
                format!("etcd has rooms of format {format}, and this mflow reads up to {FORMAT}"),
            ));
        }
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        known.take_if(|(earlier, _)| *earlier != number);
        Ok(known.get_or_insert((number, Instant::now())).1.elapsed())
    }

    async fn room(&self, room: &RoomId) -> Result<Option<RoomRecord>> {
        let Some(key) = self.get(&self.key(&format!("key/{}", hex(room)))).await? else {
            return Ok(None);
        };
        let trimmed: u64 =
            self.get(&self.in_log(room, "trimmed")).await?.map_or(0, u64::from_be_bytes);
        let (head, written): Head = self.get(&self.in_log(room, "head")).await?.unwrap_or_default();
        Ok(Some(RoomRecord { key, head, bytes: written.saturating_sub(trimmed), trimmed }))
    }

    async fn room_count(&self) -> Result<usize> {
        let keys = self
            .range(&self.key("key/"), GetOptions::new().with_prefix().with_count_only())
            .await?;
        Ok(usize::try_from(keys.count()).unwrap_or(0))
    }

    async fn touch(&self, room: &RoomId, key: &RoomKey, now: Timestamp) -> Result<()> {
        let [name, used] = ["key", "used"].map(|kind| self.key(&format!("{kind}/{}", hex(room))));
        let [head, trimmed] = ["head", "trimmed"].map(|name| self.in_log(room, name));
        self.commit(Vec::new(), vec![put(&used, &(room, now))]).await?;
        let creation =
            vec![put(&name, key), put(&head, &Head::default()), put(&trimmed, &[0_u8; 8])];
        self.commit(vec![is_absent(&name)], creation).await.map(drop)
    }

    async fn forget_unused(&self, since: Timestamp) -> Result<()> {
        for used in self.range(&self.key("used/"), GetOptions::new().with_prefix()).await?.kvs() {
            let (room, time): (RoomId, Timestamp) = decode(used.value())?;
            if time < since {
                let steps = vec![
                    TxnOp::delete(used.key(), None),
                    TxnOp::delete(self.key(&format!("key/{}", hex(&room))), None),
                    TxnOp::delete(self.in_log(&room, ""), Some(DeleteOptions::new().with_prefix())),
                ];
                self.commit(
                    vec![Compare::value(used.key(), CompareOp::Equal, used.value())],
                    steps,
                )
                .await?;
            }
        }
        Ok(())
    }

    async fn append(
        &self,
        room: &RoomId,
        after: &RoomRecord,
        entries: &[(Cursor, Bytes)],
    ) -> Result<usize> {
        let before: Head = (after.head, after.bytes + after.trimmed);
        let (mut head, mut steps) = (before, Vec::new());
        for (at, sealed) in entries.iter().take(AT_ONCE) {
            if head.1 - before.1 > PART_BYTES as u64 {
                break;
            }
            let stored =
                Stored { at: *at, offset: head.1, body: self.body(room, *at, sealed).await? };
            steps.push(put(&self.at(room, "entry", at.position), &stored));
            head = (*at, head.1 + sealed.len() as u64);
        }
        let (key, count) = (self.in_log(room, "head"), steps.len());
        steps.push(put(&key, &head));
        let is_stored = self
            .commit(vec![Compare::value(key, CompareOp::Equal, encode(&before))], steps)
            .await?;
        Ok(if is_stored { count } else { 0 })
    }

    async fn read(
        &self,
        room: &RoomId,
        position: u64,
        bytes: usize,
    ) -> Result<Vec<(Cursor, Bytes)>> {
        let stored = self.entries(room, position + 1, AT_ONCE).await?;
        let (end, mut page) =
            (stored.first().map_or(0, |first| first.offset + bytes as u64), Vec::new());
        for entry in stored.into_iter().take_while(|entry| entry.offset < end) {
            page.push(self.whole(room, entry).await?);
        }
        Ok(page)
    }

    async fn cursor(&self, room: &RoomId, position: u64) -> Result<Option<Cursor>> {
        Ok(self.entries(room, position, 1).await?.pop().map(|entry| entry.at))
    }

    /// It starts from the present, so no compaction of etcd's history can break it.
    async fn heads(&self, room: &RoomId) -> Result<BoxStream<'static, Cursor>> {
        let key = &self.in_log(room, "head");
        let watch = self
            .cluster
            .ask(|mut client| async move { client.watch(key.as_str(), None).await })
            .await?;
        // The first message says that the watch is in place, and has no head.
        let heads = futures::stream::unfold(watch, |mut watch| async {
            let news = watch.message().await.ok()?.filter(|news| !news.canceled())?;
            let head =
                news.events().last().and_then(|event| decode::<Head>(event.kv()?.value()).ok());
            Some((head.unwrap_or_default().0, watch))
        });
        Ok(heads.boxed())
    }

    async fn snapshot(&self, room: &RoomId) -> Result<Option<(Cursor, Bytes)>> {
        let Some((_, stored)) =
            self.get::<([u8; 8], Stored)>(&self.in_log(room, "snapshot")).await?
        else {
            return Ok(None);
        };
        self.whole(room, stored).await.map(Some)
    }

    /// Numbers are big-endian where etcd has to compare them.
    async fn set_snapshot(
        &self,
        room: &RoomId,
        at: Cursor,
        sealed: &[u8],
        keep_from: u64,
    ) -> Result<()> {
        let [key, trimmed] = ["snapshot", "trimmed"].map(|name| self.in_log(room, name));
        let (order, body) = (at.position.to_be_bytes(), self.body(room, at, sealed).await?);
        let step = put(&key, &(order, Stored { at, offset: 0, body }));
        if !self
            .commit(vec![Compare::value(&*key, CompareOp::Less, order)], vec![step.clone()])
            .await?
        {
            self.commit(vec![is_absent(&key)], vec![step]).await?;
        }
        let Some(first) = self.entries(room, keep_from, 1).await?.pop() else { return Ok(()) };
        let drop_before = |kind| {
            TxnOp::delete(
                self.at(room, kind, 0),
                Some(DeleteOptions::new().with_range(self.at(room, kind, keep_from))),
            )
        };
        let offset = first.offset.to_be_bytes();
        let steps = vec![drop_before("entry"), drop_before("part"), put(&trimmed, &offset)];
        self.commit(vec![Compare::value(trimmed, CompareOp::Less, offset)], steps).await.map(drop)
    }
}
