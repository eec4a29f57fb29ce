//! A relay's log, in memory.

use std::time::Duration;

use mflow_relay::frames::{Cursor, Joined, ToMember, ToRelay};
use rand::RngExt;
use rand::rngs::ChaCha8Rng;

pub struct Relay {
    /// Each entry's frame, and the cursor after it.
    log: Vec<(Cursor, ToMember)>,
    snapshot: Option<(u64, ToMember)>,
    started: Option<u64>,
    admits_restarts: bool,
}

impl Relay {
    pub fn new(admits_restarts: bool) -> Self {
        Self { log: Vec::new(), snapshot: None, started: None, admits_restarts }
    }

    fn knows(&self, cursor: Cursor) -> bool {
        let trimmed = self.snapshot.as_ref().map_or(1, |(position, _)| *position);
        cursor.position >= trimmed
            && self.log.get(cursor.position as usize - 1).is_some_and(|(at, _)| *at == cursor)
    }

    /// The answer, any snapshot, and the position after which the entries follow.
    pub fn join(&self, now: u64, after: Cursor) -> (Joined, Option<ToMember>, u64) {
        let joined = Joined {
            is_resumed: self.knows(after),
            head: self.log.len() as u64,
            steady_for: self.started.map_or(Duration::MAX, |at| Duration::from_millis(now - at)),
        };
        match self.snapshot.clone() {
            _ if joined.is_resumed => (joined, None, after.position),
            Some((position, snapshot)) => (joined, Some(snapshot), position),
            None => (joined, None, 0),
        }
    }

    pub fn after(&self, position: u64) -> impl Iterator<Item = ToMember> {
        self.log[position as usize..].iter().map(|(_, frame)| frame.clone())
    }

    pub fn take(&mut self, frame: ToRelay) {
        match frame {
            ToRelay::Append(sealed) => {
                let at = self.log.last().map_or(Cursor::default(), |(at, _)| *at).after(&sealed);
                self.log.push((at, ToMember::Entry { position: at.position, sealed }));
            }
            ToRelay::Snapshot { at, sealed } if self.knows(at) => {
                self.snapshot = Some((at.position, ToMember::Snapshot { at, sealed }));
            }
            _ => {}
        }
    }

    pub fn replay(&mut self, rng: &mut ChaCha8Rng) {
        let index = self.log.len().saturating_sub(rng.random_range(1..30));
        if let Some((_, ToMember::Entry { sealed, .. })) = self.log.get(index) {
            self.take(ToRelay::Append(sealed.clone()));
        }
    }

    pub fn restart(&mut self, now: u64, rng: &mut ChaCha8Rng) {
        let lost = [0, rng.random_range(1..20), usize::MAX][rng.random_range(0..3)];
        self.log.truncate(self.log.len().saturating_sub(lost));
        self.snapshot.take_if(|(position, _)| *position > self.log.len() as u64);
        self.started = self.admits_restarts.then_some(now);
    }
}
