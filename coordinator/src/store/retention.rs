//! How large and how old the journal may get.

use std::time::Duration;

use mflow_protocol::{Timestamp, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub bytes: u64,
    pub age: Duration,
}

impl Retention {
    pub fn new(mebibytes: u64, days: u32) -> Self {
        Self {
            bytes: mebibytes.saturating_mul(1 << 20),
            age: Duration::from_secs(u64::from(days) * 86_400),
        }
    }

    /// Pruning begins here. The rest is for what comes in meanwhile, and for SQLite's log.
    pub fn high(self) -> u64 {
        self.bytes / 4 * 3
    }

    /// Going well below that keeps pruning rare.
    pub(super) fn low(self) -> u64 {
        self.bytes / 2
    }

    pub fn full(self) -> u64 {
        self.bytes / 8 * 7
    }

    pub fn too_old(self, now: Timestamp) -> Timestamp {
        Timestamp(now.0.saturating_sub(u64::try_from(self.age.as_millis()).unwrap_or(u64::MAX)))
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self::new(limits::JOURNAL_MIB, limits::JOURNAL_DAYS)
    }
}
