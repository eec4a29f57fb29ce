//! Requests and replies as bytes, and the rules for asking again, which both clients follow.

use std::time::{Duration, Instant};

use mflow_platform::files::shown;
use mflow_protocol::{Code, Error, FromReply, Reply, Request, Result, limits};
use serde::Serialize;

use crate::worktree::{COORDINATOR_LOG, StateDir};

/// One JSON value on one line, as all of mflow's own sockets and pipes carry it.
pub fn frame(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec(value).expect("frames have string keys only");
    bytes.push(b'\n');
    bytes
}

/// `None` if the coordinator went away before the end of the line.
pub fn decode(line: &[u8]) -> Result<Option<Reply>> {
    let unreadable = |error| {
        Error::new(Code::Upgrade, format!("the coordinator's answer can't be read: {error}"))
    };
    line.ends_with(b"\n").then(|| serde_json::from_slice(line)).transpose().map_err(unreadable)
}

pub fn unwrap_reply<T: FromReply>(reply: Reply) -> Result<T> {
    match reply {
        Reply::Failed(error) => Err(error),
        reply => T::from_reply(reply)
            .ok_or_else(|| Error::new(Code::Internal, "the coordinator answered another question")),
    }
}

/// One request, which goes again to each coordinator that follows one that went away.
pub struct Asking<'a> {
    request: &'a Request,
    bytes: Vec<u8>,
    began: Instant,
    pub deadline: Option<Instant>,
    attempts: usize,
}

impl<'a> Asking<'a> {
    pub fn new(request: &'a Request, patience: Option<Duration>) -> Result<Self> {
        let (bytes, began) = (frame(request), Instant::now());
        limits::FRAME_BYTES.check(bytes.len())?;
        Ok(Self { request, bytes, began, deadline: patience.map(|it| began + it), attempts: 0 })
    }

    pub fn connect_by(&self) -> Instant {
        self.deadline.unwrap_or(Instant::now() + limits::PATIENCE)
    }

    /// What to send now.
    pub fn next_attempt(&mut self, state: &StateDir) -> Result<&[u8]> {
        /// This many coordinators dying in quick succession is no coincidence.
        const MOST_ATTEMPTS: usize = 100;
        /// A wait that is off by less than this is not worth encoding the request again.
        const SLACK: Duration = Duration::from_millis(50);
        self.attempts += 1;
        if self.attempts > MOST_ATTEMPTS {
            let hint = format!("{} says why", shown(&state.file(COORDINATOR_LOG)));
            return Err(Error::unavailable("the coordinator keeps stopping").hint(hint));
        }
        if self.began.elapsed() > SLACK {
            self.bytes = frame(&self.request.clone().after(self.began.elapsed()));
        }
        Ok(&self.bytes)
    }
}
