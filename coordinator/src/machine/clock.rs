//! The coordinator's time.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use mflow_platform::os;
use mflow_protocol::Timestamp;

use super::inbox::lock;

/// The wall clock, except that it never runs slower than real time, so leases end on schedule
/// even if the clock is set back.
#[derive(Clone)]
pub struct Clock(Arc<Mutex<Anchor>>);

struct Anchor {
    wall: Timestamp,
    at: Instant,
    /// How far it was ahead of the wall clock when it was last read.
    lead: Duration,
}

impl Clock {
    pub fn start() -> Self {
        Self(Arc::new(Mutex::new(Anchor {
            wall: os::now(),
            at: Instant::now(),
            lead: Duration::ZERO,
        })))
    }

    pub fn now(&self) -> Timestamp {
        /// The two clocks can't be read at quite the same moment.
        const JITTER: Duration = Duration::from_millis(500);
        let mut anchor = lock(&self.0);
        let (steady, wall) = (anchor.wall + anchor.at.elapsed(), os::now());
        if wall > steady {
            (anchor.wall, anchor.at) = (wall, Instant::now());
        }
        anchor.lead = Some(steady.since(wall)).filter(|lead| *lead > JITTER).unwrap_or_default();
        wall.max(steady)
    }

    /// What to add to the time of a file or a process.
    pub fn lead(&self) -> Duration {
        lock(&self.0).lead
    }
}
