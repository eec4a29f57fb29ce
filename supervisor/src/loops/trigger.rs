//! When a loop wakes.

use std::fmt;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;
use mflow_agent::budget::Span;
use mflow_protocol::time::format_duration;
use mflow_protocol::{Error, Result, Timestamp, text};
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    /// At each `mflow loops tick`.
    Manual,
    Signal,
    Every(Span),
    Cron {
        pattern: String,
        zone: String,
    },
}

impl Trigger {
    /// With no zone, the machine's own as it is now.
    pub fn cron(pattern: &str, zone: Option<&str>, now: Timestamp) -> Result<Self> {
        let wrong = |why: &dyn fmt::Display| {
            Error::usage(format!("--cron `{}`: {why}", text::one_line(pattern)))
                .hint("write minute, hour, day, month and weekday, like '30 9 * * mon-fri'")
        };
        parse(pattern).map_err(|error| wrong(&error))?;
        let zone = match zone {
            Some(name) => TimeZone::get(name.trim()).map_err(|_| {
                Error::usage(format!("--tz `{}` is not a time zone", text::one_line(name)))
                    .hint("name one like Europe/Paris or UTC")
            })?,
            None => TimeZone::system(),
        };
        let trigger = Self::Cron {
            pattern: pattern.trim().to_owned(),
            zone: zone.iana_name().unwrap_or("UTC").to_owned(),
        };
        trigger.next(now, None).map(|_| trigger).ok_or_else(|| wrong(&"that time never comes"))
    }

    pub fn daily(time: &str, zone: Option<&str>, now: Timestamp) -> Result<Self> {
        let read = |(hour, minute): (&str, &str)| {
            jiff::civil::Time::new(hour.parse().ok()?, minute.parse().ok()?, 0, 0).ok()
        };
        let at = time.trim().split_once(':').and_then(read).ok_or_else(|| {
            Error::usage(format!("--daily `{}` is not a time of day", text::one_line(time)))
                .hint("write it as HH:MM, from 00:00 to 23:59")
        })?;
        Self::cron(&format!("{} {} * * *", at.minute(), at.hour()), zone, now)
    }

    /// The first time after `now`, so that ticks which were missed collapse into the one that is due.
    /// An interval keeps the rhythm of the `last` time, and with none starts at once.
    pub fn next(&self, now: Timestamp, last: Option<Timestamp>) -> Option<Timestamp> {
        match self {
            Self::Manual | Self::Signal => None,
            Self::Every(Span(interval)) => Some(last.map_or(now, |last| {
                let interval = interval.as_millis() as u64;
                Timestamp(now.0 + interval - now.0.saturating_sub(last.0) % interval)
            })),
            Self::Cron { pattern, zone } => {
                let second = jiff::Timestamp::from_second((now.0 / 1000).cast_signed()).ok()?;
                let next = parse(pattern)
                    .ok()?
                    .find_next_occurrence(
                        &ZonedDateTime::new(second, TimeZone::get(zone).ok()?),
                        false,
                    )
                    .ok()?;
                Some(Timestamp(next.timestamp().as_millisecond().try_into().ok()?))
            }
        }
    }
}

fn parse(pattern: &str) -> Result<Cron, croner::errors::CronError> {
    // As in cron, `0 1,13 * * *` runs once on the night that has 01:00 twice.
    CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(pattern)
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Manual => f.write_str("at each tick"),
            Self::Signal => f.write_str("on a signal"),
            Self::Every(interval) => write!(f, "every {}", format_duration(interval.0)),
            Self::Cron { pattern, zone } => write!(f, "at `{}` in {zone}", text::one_line(pattern)),
        }
    }
}
