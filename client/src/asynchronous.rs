//! The client for a task, which can wait for a lease without taking a thread.

use std::io;

use mflow_platform::socket::{AsyncStream, into_async};
use mflow_protocol::{Error, FromReply, Reply, Request, Result, limits};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::codec::{Asking, decode, unwrap_reply};
use crate::connection::silent;
use crate::launch::Launcher;
use crate::worktree::Worktree;

pub struct AsyncClient {
    worktree: Worktree,
    launcher: Launcher,
    connection: Option<BufReader<AsyncStream>>,
}

impl AsyncClient {
    /// Connects at the first request.
    pub fn new(worktree: Worktree, launcher: Launcher) -> Self {
        Self { worktree, launcher, connection: None }
    }

    /// As [`crate::Client::ask`]. Dropping it cancels a request that is still waiting.
    pub async fn ask<T: FromReply>(&mut self, request: &Request) -> Result<T> {
        let patience = request.wait() + limits::PATIENCE;
        let reply = tokio::time::timeout(patience, self.exchange(request)).await;
        unwrap_reply(reply.map_err(|_| silent())??)
    }

    async fn exchange(&mut self, request: &Request) -> Result<Reply> {
        let mut asking = Asking::new(request, None)?;
        loop {
            let (mut connection, greeting) = match self.connection.take() {
                Some(connection) => (connection, Vec::new()),
                None => self.connect(&asking).await?,
            };
            let (bytes, mut line) =
                ([&greeting, asking.next_attempt(&self.worktree.state)?].concat(), Vec::new());
            // If either fails, the coordinator has gone. It may have said why first.
            let _ = connection.write_all(&bytes).await;
            let _ = connection.read_until(b'\n', &mut line).await;
            if let Some(reply) = decode(&line)? {
                self.connection = Some(connection);
                return Ok(reply);
            }
        }
    }

    /// That may mean starting a coordinator.
    async fn connect(&self, asking: &Asking<'_>) -> Result<(BufReader<AsyncStream>, Vec<u8>)> {
        let failed =
            |error: io::Error| Error::unavailable(format!("can't reach the coordinator: {error}"));
        let (launcher, worktree, deadline) =
            (self.launcher.clone(), self.worktree.clone(), asking.connect_by());
        let connected =
            tokio::task::spawn_blocking(move || launcher.connect(&worktree, deadline)).await;
        let (stream, greeting) = connected.map_err(|panic| failed(panic.into()))??.into_parts();
        Ok((BufReader::new(into_async(stream).map_err(failed)?), greeting))
    }
}
