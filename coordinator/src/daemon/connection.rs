//! One client's connection: frames in, replies out. Nothing that it sends can harm another.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mflow_client::frame;
use mflow_platform::socket::{AsyncStream, ReadHalf, WriteHalf, hang_up, peer_pid};
use mflow_protocol::{Code, Error, Greeting, Reply, Result, limits};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

use super::Input;
use crate::engine::Client;

/// Sends replies without ever making the engine wait.
pub struct Outbox {
    writer: Arc<WriteHalf>,
    /// What didn't fit in the socket. Later replies queue behind it.
    overflow: mpsc::Sender<Vec<u8>>,
    is_behind: Arc<AtomicBool>,
}

impl Outbox {
    pub fn send(&self, reply: &Reply) {
        let mut bytes = frame(reply);
        if !self.is_behind.load(Ordering::Relaxed) {
            bytes.drain(..self.writer.try_write(&bytes).unwrap_or(0));
        }
        if bytes.is_empty() {
            return;
        }
        self.is_behind.store(true, Ordering::Relaxed);
        if self.overflow.try_send(bytes).is_err() {
            // It has left too many replies unread, and none may be skipped.
            hang_up(&self.writer);
        }
    }
}

async fn write_overflow(
    writer: &WriteHalf,
    overflow: &mut mpsc::Receiver<Vec<u8>>,
    is_behind: &AtomicBool,
) -> io::Result<()> {
    while let Some(bytes) = overflow.recv().await {
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            writer.writable().await?;
            match writer.try_write(rest) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => rest = &rest[written?..],
            }
        }
        is_behind.store(!overflow.is_empty(), Ordering::Relaxed);
    }
    Ok(())
}

/// The next frame, or `None` once the client has gone.
async fn read<T: DeserializeOwned + Send + 'static>(
    reader: &mut BufReader<ReadHalf>,
    most: usize,
) -> Result<Option<T>> {
    let mut line = Vec::new();
    let is_read = reader.take(most as u64 + 1).read_until(b'\n', &mut line).await.is_ok();
    limits::FRAME_BYTES.check(line.len())?;
    if line.len() <= most && !(is_read && line.ends_with(b"\n")) {
        return Ok(None);
    }
    let malformed = |error| {
        Error::usage(format!("malformed frame: {error}"))
            .hint("send one JSON value a line, the greeting first")
    };
    if line.len() <= limits::QUICK_BYTES {
        return serde_json::from_slice(&line).map(Some).map_err(malformed);
    }
    let parsed = tokio::task::spawn_blocking(move || serde_json::from_slice(&line)).await;
    parsed.ok().transpose().map_err(malformed)
}

pub async fn serve(stream: AsyncStream, id: u64, room: Result<()>, inputs: mpsc::Sender<Input>) {
    const GREETING_BYTES: usize = 1024;
    let peer = peer_pid(&stream);
    let (reader, mut writer) = stream.into_split();
    let mut reader = BufReader::new(reader);
    let own = Greeting::new(0);
    let greeting = match room.and(read::<Greeting>(&mut reader, GREETING_BYTES).await) {
        Ok(None) => return,
        Ok(Some(greeting)) if (greeting.mflow, greeting.release) > (own.mflow, own.release) => {
            return drop(inputs.send(Input::Superseded).await);
        }
        Ok(Some(greeting)) if greeting.mflow == own.mflow => Ok(greeting),
        Ok(Some(_)) => {
            Err(Error::new(Code::Upgrade, "this repository's coordinator is a newer mflow"))
        }
        Err(error) => Err(error),
    };
    let client = match greeting {
        Ok(greeting) => Client { id, pid: peer, shares_pids: peer == Some(greeting.pid) },
        Err(error) => return drop(writer.write_all(&frame(&Reply::Failed(error))).await),
    };

    let (writer, is_behind) = (Arc::new(writer), Arc::new(AtomicBool::new(false)));
    let (sender, mut overflow) = mpsc::channel(limits::PIPELINE);
    let outbox =
        Outbox { writer: Arc::clone(&writer), overflow: sender, is_behind: Arc::clone(&is_behind) };
    let forward = async {
        inputs.send(Input::Joined(client, outbox)).await?;
        loop {
            match read(&mut reader, limits::FRAME_BYTES.most).await {
                Ok(Some(request)) => inputs.send(Input::Request(client, request)).await?,
                Ok(None) => break,
                Err(error) => {
                    inputs.send(Input::Malformed(client, error)).await?;
                    break;
                }
            }
        }
        inputs.send(Input::Left(client)).await
    };
    // Either side failing means that the client or the coordinator has gone.
    let _ = tokio::join!(forward, write_overflow(&writer, &mut overflow, &is_behind));
}
