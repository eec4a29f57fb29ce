//! Drives real members, with their real ciphers, through a simulated relay, network and clock.
//!
//! Frames are delayed, links are cut one way or both, machines sleep, members restart, and the relay
//! replays entries, restarts, and loses some or all of its log. `MFLOW_SEEDS=FROM..TO` chooses the seeds.

mod checkout;
mod line;
mod node;
mod relay;
mod sync;

use std::collections::BTreeSet;

use line::Line;
use mflow_coordinator::room::Secret;
use mflow_protocol::Timestamp;
use node::Node;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use relay::Relay;

const STEP: u64 = 100;
const HEALS_AT: u64 = 30_000;
const ENDS_BY: u64 = HEALS_AT + 90_000;

/// Returns the machine that is to be restarted, if one is.
fn harm(
    now: u64,
    rng: &mut ChaCha8Rng,
    relay: &mut Relay,
    mut lines: Vec<&mut Line>,
) -> Option<usize> {
    let until = HEALS_AT.min(now + rng.random_range(0..14_000));
    let index = rng.random_range(0..lines.len());
    let line = &mut lines[index];
    match rng.random_range(0..300) {
        0 => (line.mute_until, line.deaf_until) = (until, until),
        1 => line.mute_until = until,
        2 => line.deaf_until = until,
        3 => line.asleep_until = until,
        4 => return Some(index),
        5 | 6 => line.cut(),
        7..=10 => relay.replay(rng),
        11 | 12 => {
            relay.restart(now, rng);
            lines.into_iter().for_each(Line::lose_relay);
        }
        _ => {}
    }
    None
}

/// Returns the kinds of thing that happened.
fn run(seed: u64, admits_restarts: bool) -> Result<BTreeSet<&'static str>, String> {
    let rng = &mut ChaCha8Rng::seed_from_u64(seed);
    let keys = Secret::generate().keys("room");
    let mut relay = Relay::new(admits_restarts);
    let mut nodes: Vec<_> = (0..rng.random_range(2..5)).map(|_| Node::new(&keys, rng)).collect();
    for now in (0..ENDS_BY).step_by(STEP as usize) {
        let lines = nodes.iter_mut().map(|node| &mut node.line).collect();
        if now < HEALS_AT
            && let Some(index) = harm(now, rng, &mut relay, lines)
        {
            nodes[index].restart(now, rng);
        }
        for index in 0..nodes.len() {
            nodes[index].step(now, now < HEALS_AT, &mut relay, rng);
            let trusted: Vec<_> = nodes.iter().map(|node| node.trusted_files(now)).collect();
            if trusted
                .iter()
                .enumerate()
                .any(|(i, files)| i != index && files & trusted[index] != 0)
            {
                return Err(format!(
                    "at {:?}, two members trust a lease on one file",
                    Timestamp(now)
                ));
            }
        }
        if now >= HEALS_AT && nodes.iter().all(Node::is_done) {
            return Ok(nodes.into_iter().flat_map(|node| node.happened).collect());
        }
    }
    Err("a waiter was never answered".to_owned())
}

#[test]
fn no_two_members_trust_overlapping_leases_and_every_waiter_is_answered() {
    let happened: BTreeSet<_> = mflow_testkit::seeds(100)
        .flat_map(|seed| run(seed, true).unwrap_or_else(|broken| panic!("seed {seed}: {broken}")))
        .collect();
    let expected = ["busy", "deadlock", "distrusted", "granted", "left", "snapshot", "waiting"];
    assert_eq!(happened, expected.into());
}

#[test]
fn without_the_pause_after_a_relay_restart_two_members_would() {
    assert!(
        (0..500).any(|seed| run(seed, false).is_err_and(|broken| broken.contains("two members")))
    );
}
