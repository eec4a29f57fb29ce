//! One member's connection, on either transport. Whatever goes wrong ends that connection only.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use ed25519_dalek::{Signature, VerifyingKey};
use futures::stream::{SplitSink, SplitStream};
use futures::{Sink, SinkExt, StreamExt};
use mflow_protocol::{Error, Result, limits};
use tokio::time::{Instant, timeout};

use super::Shared;
use super::room::{Next, Room};
use super::strangers::Stranger;
use crate::frames::{self, Join, ToMember, ToRelay};
use crate::transport::{Incoming, Wire};

const BATCH: usize = 256;

type Writer = SplitSink<Wire, Bytes>;

fn broken(error: impl std::fmt::Display) -> Error {
    Error::unavailable(error.to_string())
}

fn silent() -> Error {
    Error::unavailable("the relay heard nothing from this member").hint("it resumes by itself")
}

pub async fn serve(shared: Arc<Shared>, stranger: Stranger, mut incoming: impl Incoming) {
    let count = shared.hub.connections.fetch_add(1, Relaxed) + 1;
    let greeting = async {
        limits::RELAY_CONNECTIONS.check(count)?;
        stranger.allow(greet(&shared, &mut incoming)).await.ok_or_else(silent)?
    };
    match shared.stopping.run_until_cancelled(greeting).await.unwrap_or(Ok(None)) {
        Ok(Some(join)) => {
            drop(stranger);
            let (mut writer, reader) = incoming.admit().await.split();
            let conversation = converse(&shared, &join, &mut writer, reader);
            let served = shared.stopping.run_until_cancelled(conversation).await;
            close(&shared, writer, served.and_then(Result::err)).await;
        }
        refused => close(&shared, incoming.wire(), refused.err()).await,
    }
    shared.hub.connections.fetch_sub(1, Relaxed);
    shared.departed.notify_one();
}

async fn close(shared: &Shared, mut writer: impl Sink<Bytes> + Unpin, why: Option<Error>) {
    let farewell = async {
        if let Some(error) = why {
            tracing::debug!(%error, "ending a connection");
            shared.hub.refusals.fetch_add(1, Relaxed);
            writer.send(frames::encode(&ToMember::Refused(error))).await.ok()?;
        }
        writer.close().await.ok()
    };
    // A member that isn't listening any more needs no farewell.
    let _ = timeout(Duration::from_secs(1), farewell).await;
}

/// A join that has proved the token and the room's key. `None` if the other side has left.
async fn greet(shared: &Shared, incoming: &mut impl Incoming) -> Result<Option<Box<Join>>> {
    let (mut wire, nonce) = (incoming.wire(), rand::random());
    let challenge = ToMember::Challenge { version: frames::VERSION, nonce };
    wire.send(frames::encode(&challenge)).await.map_err(broken)?;
    let Some(answer) = wire.next().await.transpose().map_err(broken)? else { return Ok(None) };
    let ToRelay::Join(join) = frames::decode(&answer)? else {
        return Err(Error::usage("the first frame must be a join"));
    };
    check(&join, &nonce, shared.token.as_deref()).map(|()| Some(join))
}

async fn converse(
    shared: &Shared,
    join: &Join,
    writer: &mut Writer,
    reader: SplitStream<Wire>,
) -> Result<()> {
    let seat = shared.hub.seat(join).await?;
    let (first, position) = seat.room.admit(join).await?;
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
    loop {
        send_all(writer, &mut frames).await?;
        match room.next(position).await? {
            Next::Page(page, end) => (frames, position) = (page, end),
            Next::Live(mut live) => {
                while live.receive(&mut frames, BATCH).await {
                    position += frames.len() as u64;
                    send_all(writer, &mut frames).await?;
                }
                room.check_may_catch_up(&live, position).await?;
            }
        }
    }
}

async fn send_all(writer: &mut Writer, frames: &mut Vec<Bytes>) -> Result<()> {
    let mut frames = futures::stream::iter(frames.drain(..).map(Ok));
    timeout(limits::RELAY_SILENCE, writer.send_all(&mut frames))
        .await
        .map_err(|_| silent())?
        .map_err(broken)
}

async fn take_entries(room: &Room, reader: SplitStream<Wire>) -> Result<()> {
    const BURST: Duration = Duration::from_secs(1);
    let mut batches = reader.ready_chunks(BATCH);
    // When all that was sent so far will have been within the rate.
    let mut paid_until = Instant::now();
    while let Some(batch) =
        timeout(limits::RELAY_SILENCE, batches.next()).await.map_err(|_| silent())?
    {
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
