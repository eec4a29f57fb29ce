//! One member's connection, on either transport. Whatever goes wrong ends that connection only.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use ed25519_dalek::{Signature, VerifyingKey};
use futures::stream::{SplitSink, SplitStream};
use futures::{SinkExt, StreamExt};
use mflow_protocol::{Error, Result, limits};
use tokio::time::{Instant, timeout};

use super::Shared;
use super::room::{Next, Room};
use crate::frames::{self, Join, ToMember, ToRelay};
use crate::transport::Wire;

const BATCH: usize = 256;

type Writer = SplitSink<Wire, Bytes>;

fn broken(error: impl std::fmt::Display) -> Error {
    Error::unavailable(error.to_string())
}

fn silent(_: tokio::time::error::Elapsed) -> Error {
    Error::unavailable("the relay heard nothing from this member").hint("it resumes by itself")
}

pub async fn serve(shared: Arc<Shared>, wire: Wire) {
    let (mut writer, reader) = wire.split();
    let count = shared.hub.connections.fetch_add(1, Relaxed) + 1;
    let served = tokio::select! {
        served = async { limits::RELAY_CONNECTIONS.check(count)?; converse(&shared, &mut writer, reader).await } => served,
        () = shared.stopping.cancelled() => Ok(()),
    };
    let farewell = async {
        if let Err(error) = served {
            tracing::debug!(%error, "ending a connection");
            shared.hub.refusals.fetch_add(1, Relaxed);
            writer.send(frames::encode(&ToMember::Refused(error))).await?;
        }
        writer.close().await
    };
    // A member that isn't listening any more needs no farewell.
    let _ = timeout(Duration::from_secs(1), farewell).await;
    shared.hub.connections.fetch_sub(1, Relaxed);
    shared.departed.notify_one();
}

async fn converse(
    shared: &Shared,
    writer: &mut Writer,
    mut reader: SplitStream<Wire>,
) -> Result<()> {
    let nonce = rand::random();
    let challenge = async {
        writer
            .send(frames::encode(&ToMember::Challenge { version: frames::VERSION, nonce }))
            .await?;
        reader.next().await.transpose()
    };
    let Some(answer) =
        timeout(limits::RELAY_HANDSHAKE, challenge).await.map_err(silent)?.map_err(broken)?
    else {
        return Ok(());
    };
    let ToRelay::Join(join) = frames::decode(&answer)? else {
        return Err(Error::usage("the first frame must be a join"));
    };
    check(&join, &nonce, shared.token.as_deref())?;
    let seat = shared.hub.seat(&join).await?;
    let (first, position) = seat.room.admit(&join).await?;
    tokio::select! {
        sent = send_log(&seat.room, writer, first, position) => sent,
        taken = take_entries(&seat.room, reader) => taken,
    }
}

fn check(join: &Join, nonce: &[u8; 32], token: Option<&str>) -> Result<()> {
    // Hashes are compared in constant time.
    if token.is_some_and(|token| {
        join.proof.map(blake3::Hash::from) != Some(frames::token_proof(token, nonce))
    }) {
        let what = if join.proof.is_some() {
            "the relay's access token is wrong"
        } else {
            "the relay needs an access token"
        };
        return Err(Error::refused(what).hint("join with an invite, or set MFLOW_RELAY_TOKEN"));
    }
    let signature = Signature::from_slice(&join.signature);
    let verified = signature.and_then(|signature| {
        VerifyingKey::from_bytes(&join.key)?
            .verify_strict(&frames::challenge_text(&join.room, nonce), &signature)
    });
    verified
        .map_err(|_| Error::refused("the answer to the relay's challenge is forged or replayed"))
}

async fn send_log(
    room: &Room,
    writer: &mut Writer,
    mut frames: Vec<Bytes>,
    mut position: u64,
) -> Result<()> {
    let mut live = loop {
        send_all(writer, &mut frames).await?;
        match room.next(position).await? {
            Next::Page(page, end) => (frames, position) = (page, end),
            Next::Live(live) => break live,
        }
    };
    frames = Vec::new();
    while live.recv_many(&mut frames, BATCH).await > 0 {
        send_all(writer, &mut frames).await?;
    }
    Err(Error::unavailable("this member fell too far behind").hint("it resumes by itself"))
}

async fn send_all(writer: &mut Writer, frames: &mut Vec<Bytes>) -> Result<()> {
    let mut frames = futures::stream::iter(frames.drain(..).map(Ok));
    timeout(limits::RELAY_SILENCE, writer.send_all(&mut frames))
        .await
        .map_err(silent)?
        .map_err(broken)
}

async fn take_entries(room: &Room, reader: SplitStream<Wire>) -> Result<()> {
    const BURST: Duration = Duration::from_secs(1);
    let mut batches = reader.ready_chunks(BATCH);
    // When all that was sent so far will have been within the rate.
    let mut paid_until = Instant::now();
    while let Some(batch) = timeout(limits::RELAY_SILENCE, batches.next()).await.map_err(silent)? {
        let mut entries = Vec::new();
        for frame in batch {
            let frame = frame.map_err(broken)?;
            let cost = (1.0 / f64::from(limits::MEMBER_ENTRIES_PER_SECOND))
                .max(frame.len() as f64 / f64::from(limits::MEMBER_BYTES_PER_SECOND));
            paid_until = paid_until.max(Instant::now()) + Duration::from_secs_f64(cost);
            match frames::decode(&frame)? {
                ToRelay::Append(sealed) => entries.push(sealed),
                ToRelay::Snapshot { at, sealed } => room.snapshot(at, &sealed).await?,
                ToRelay::Join(_) => return Err(Error::usage("a connection joins once")),
            }
        }
        if !entries.is_empty() {
            room.append(&entries).await?;
        }
        // A fast member is slowed by not being read, so nothing of it is dropped.
        if paid_until > Instant::now() + BURST {
            tokio::time::sleep_until(paid_until - BURST).await;
        }
    }
    Ok(())
}
