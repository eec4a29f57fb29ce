//! Points in time, and durations as people write them.

use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// Zero when `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)))
    }
}

/// Reads `500ms`, `30s`, `1h30m` or `7d`. Zero is an error, never "unlimited".
pub fn parse_duration(text: &str) -> Result<Duration> {
    let days_are_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
    text.trim()
        .to_lowercase()
        .parse::<jiff::Span>()
        .and_then(|span| span.to_duration(days_are_24_hours))
        .ok()
        .and_then(|signed| Duration::try_from(signed).ok())
        .filter(|duration| duration.as_millis() > 0)
        .ok_or_else(|| {
            Error::usage("not a duration above zero; write it like 500ms, 30s, 2m, 1h30m or 7d")
        })
}

/// The two largest units, as in `1h30m`.
pub fn format_duration(duration: Duration) -> String {
    if duration < Duration::from_secs(1) {
        return format!("{}ms", duration.as_millis());
    }
    let seconds = duration.saturating_add(Duration::from_millis(500)).as_secs();
    [
        (seconds / 86_400, 'd'),
        (seconds / 3600 % 24, 'h'),
        (seconds / 60 % 60, 'm'),
        (seconds % 60, 's'),
    ]
    .into_iter()
    .skip_while(|(amount, _)| *amount == 0)
    .take(2)
    .filter(|(amount, _)| *amount > 0)
    .map(|(amount, unit)| format!("{amount}{unit}"))
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_back_as_written() {
        for text in ["500ms", "30s", "2m", "1h30m", "7d"] {
            assert_eq!(format_duration(parse_duration(text).unwrap()), text);
        }
    }

    #[test]
    fn zero_and_malformed_durations_are_errors() {
        for text in ["0s", "0", "30", "-5s", "soon", "", "1mo", "99999999999999999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
