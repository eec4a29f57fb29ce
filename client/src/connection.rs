//! One connection to a coordinator.

use std::io::{self, BufRead, BufReader, Write};
use std::time::{Duration, Instant};

use mflow_platform::socket::Stream;
use mflow_protocol::{Error, Greeting, Reply, Result};

use crate::codec::{decode, frame};
use crate::worktree::{COORDINATOR, StateDir};

pub struct Connection {
    stream: BufReader<Stream>,
    /// Goes out with the first request, which saves a write and a wake-up.
    greeting: Vec<u8>,
}

/// Never zero, which to a socket means "for ever".
fn time_left(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1))
}

pub fn silent() -> Error {
    Error::unavailable("the coordinator doesn't answer")
        .hint("run `mflow stop`, which ends it; the next call starts another, with the same leases")
}

impl Connection {
    pub fn open(state: &StateDir, deadline: Instant) -> Option<Self> {
        let stream = BufReader::new(COORDINATOR.connect(state.path(), time_left(deadline))?);
        Some(Self { stream, greeting: frame(&Greeting::new(std::process::id())) })
    }

    /// With what must go out before the first request.
    #[cfg(feature = "tokio")]
    pub fn into_parts(self) -> (Stream, Vec<u8>) {
        (self.stream.into_inner(), self.greeting)
    }

    pub fn stream(&self) -> &Stream {
        self.stream.get_ref()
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
            _ => decode(&line),
        }
    }
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut)
}
