//! A year of a loop's schedule, on a simulated clock that sleeps and jumps.

use std::path::Path;

use jiff::ZonedDateTime;
use jiff::tz::TimeZone;
use mflow_agent::budget::Usage;
use mflow_platform::os::Process;
use mflow_protocol::{Root, Timestamp};
use mflow_supervisor::loops::{Draft, Loop, Occasion, Phase, RunResult, Trigger};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

const MINUTE: u64 = 60_000;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
/// Midnight of 2027-01-01 in New York.
const START: u64 = 1_798_779_600_000;
const ZONE: &str = "America/New_York";

fn active(trigger: Trigger) -> Loop {
    let draft = Draft { command: Some("true".into()), trigger: Some(trigger), ..Draft::default() };
    let mut it = Loop::draft(None, Root::new(Path::new("/repo")), draft.finish().unwrap());
    it.activate(Timestamp(START)).unwrap();
    it
}

/// What a daemon does when it wakes. Returns how many runs it made, each of which uses `usage`.
fn wake_using(it: &mut Loop, now: u64, usage: Usage) -> usize {
    let (now, mut runs) = (Timestamp(now), 0);
    it.follow_clock(now);
    while it.is_due(now, Occasion::Clock) {
        it.begin(now, Process { pid: 1, started: 1 });
        assert!(!it.is_due(now, Occasion::Forced), "runs never overlap");
        it.finish(now, RunResult::Succeeded, None, true, usage);
        runs += 1;
    }
    runs
}

fn wake(it: &mut Loop, now: u64) -> usize {
    wake_using(it, now, Usage::default())
}

/// The local time of each run of a year in which the machine never sleeps.
fn year(trigger: Trigger) -> Vec<ZonedDateTime> {
    let (mut it, mut times) = (active(trigger), Vec::new());
    while let Some(Timestamp(now)) = it.wake().filter(|wake| wake.0 < START + 365 * DAY) {
        assert!(!it.is_due(Timestamp(now - 1), Occasion::Clock) && wake(&mut it, now) == 1);
        times.push(ZonedDateTime::new(
            jiff::Timestamp::from_millisecond(now as i64).unwrap(),
            TimeZone::get(ZONE).unwrap(),
        ));
    }
    times
}

fn daily(time: &str) -> Trigger {
    Trigger::daily(time, Some(ZONE), Timestamp(START)).unwrap()
}

#[test]
fn daily_at_half_past_one_and_two_fires_once_a_day_over_both_clock_changes() {
    for (time, exceptions) in [("01:30", vec![]), ("02:30", vec!["03-14 03:00"])] {
        let times = year(daily(time));
        assert_eq!(
            times.iter().map(ZonedDateTime::day_of_year).collect::<Vec<_>>(),
            (1..=365).collect::<Vec<_>>()
        );
        let shown = times.iter().map(|at| at.strftime("%m-%d %H:%M").to_string());
        assert_eq!(shown.filter(|at| !at.ends_with(time)).collect::<Vec<_>>(), exceptions);
    }
}

#[test]
fn intervals_and_hourly_patterns_keep_to_real_time() {
    let cron = |pattern| Trigger::cron(pattern, Some(ZONE), Timestamp(START)).unwrap();
    assert_eq!(year(cron("15 * * * *")).len(), 365 * 24);
    assert_eq!(year(cron("30 1,13 * * *")).len(), 365 * 2);
    assert_eq!(year(cron("0 9 * * MON-fri")).len(), 261);
    assert_eq!(year(Trigger::Every("90m".parse().unwrap())).len(), 365 * 16);
}

#[test]
fn eight_ticks_that_are_missed_during_sleep_are_one_run_and_the_rhythm_stays() {
    let mut it = active(Trigger::Every("1h".parse().unwrap()));
    assert_eq!([START, START + 8 * HOUR + MINUTE].map(|now| wake(&mut it, now)), [1, 1]);
    assert_eq!((it.wake(), it.state), (Some(Timestamp(START + 9 * HOUR)), Phase::Sleeping));
}

#[test]
fn through_sleeps_and_jumps_no_tick_is_doubled_and_none_is_far_off() {
    for seed in mflow_testkit::seeds(20) {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let (trigger, period) = [
            (daily("01:30"), 25 * HOUR),
            (daily("02:30"), 25 * HOUR),
            (Trigger::Every("7h".parse().unwrap()), 7 * HOUR),
        ][seed as usize % 3]
            .clone();
        let is_daily = !matches!(trigger, Trigger::Every(_));
        let (mut it, mut now, mut fired) = (active(trigger), START, Vec::new());
        let mut ran_at = START;
        assert_eq!(wake(&mut it, START), usize::from(!is_daily));
        while now < START + 365 * DAY {
            let due = it.wake().unwrap().0;
            now = match rng.random_range(0..40) {
                0 => now + rng.random_range(..9 * DAY),
                1 => now - rng.random_range(..2 * HOUR),
                2 => now - rng.random_range(4 * HOUR..9 * DAY),
                _ => due.max(now),
            };
            // As in cron, a clock that is put back by over three hours, in any steps, starts afresh.
            if now + 3 * HOUR < ran_at {
                fired.clear();
            }
            ran_at = if due <= now { now } else { ran_at };
            assert_eq!(wake(&mut it, now), usize::from(due <= now), "seed {seed}");
            assert!(
                !is_daily || due > now || !fired.contains(&due),
                "seed {seed}: a time of day came twice"
            );
            fired.extend((due <= now).then_some(due));
            let next = it.wake().unwrap().0;
            assert!(now < next && next <= now + period + 3 * HOUR, "seed {seed}");
        }
    }
}

#[test]
fn past_its_daily_limit_it_rests_until_its_day_is_over() {
    let mut it = active(Trigger::Every("1h".parse().unwrap()));
    let costly = Usage { cost: Some(8.0), ..Usage::default() };
    let runs: Vec<_> =
        (0..26).filter(|hour| wake_using(&mut it, START + hour * HOUR, costly) > 0).collect();
    assert_eq!(runs, [0, 1, 2, 24, 25]);
}
