//! One connection to a coordinator.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use mflow_protocol::{Code, Error, Greeting, Reply, Result};
use socket2::{Domain, SockAddr, Socket, Type};

use super::frame;
use crate::socket::Endpoint;
use crate::worktree::StateDir;

pub struct Connection {
    stream: BufReader<UnixStream>,
    /// Goes out with the first request, which saves a write and a wake-up.
    greeting: Vec<u8>,
}

/// Never zero, which to a socket means "for ever".
fn time_left(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1))
}

pub fn silent() -> Error {
    Error::unavailable("the coordinator doesn't answer").hint("run `mflow doctor`")
}

impl Connection {
    pub fn open(state: &StateDir, deadline: Instant) -> Option<Self> {
        Endpoint::COORDINATOR.reach(state, |path| Self::open_at(path, deadline))
    }

    fn open_at(path: &Path, deadline: Instant) -> io::Result<Self> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // This also bounds the wait for a stuck coordinator whose queue of callers is full.
        socket.set_write_timeout(Some(time_left(deadline)))?;
        socket.connect(&SockAddr::unix(path)?)?;
        let stream = UnixStream::from(std::os::fd::OwnedFd::from(socket));
        Ok(Self {
            stream: BufReader::new(stream),
            greeting: frame(&Greeting::new(std::process::id())),
        })
    }

    pub fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        match std::mem::take(&mut self.greeting) {
            greeting if greeting.is_empty() => self.stream.get_mut().write_all(frame),
            greeting => self.stream.get_mut().write_all(&[&greeting, frame].concat()),
        }
    }

    /// `None` if the coordinator went away before it answered.
    pub fn exchange(&mut self, frame: &[u8], deadline: Option<Instant>) -> Result<Option<Reply>> {
        match self.send(frame) {
            Err(error) if is_timeout(&error) => Err(silent()),
            // It may have said why before it closed the connection.
            _ => self.receive(deadline),
        }
    }

    pub fn receive(&mut self, deadline: Option<Instant>) -> Result<Option<Reply>> {
        let mut line = Vec::new();
        let read = self
            .stream
            .get_ref()
            .set_read_timeout(deadline.map(time_left))
            .and_then(|()| self.stream.read_until(b'\n', &mut line));
        match read {
            Err(error) if is_timeout(&error) => Err(silent()),
            Ok(_) if line.ends_with(b"\n") => {
                serde_json::from_slice(&line).map(Some).map_err(|error| {
                    Error::new(
                        Code::Upgrade,
                        format!("the coordinator's answer can't be read: {error}"),
                    )
                })
            }
            _ => Ok(None),
        }
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.get_ref().as_fd()
    }
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut)
}
