//! Which runs a simulation makes.

use std::ops::Range;

/// `MFLOW_SEEDS=FROM..TO`, or else the first `count`.
pub fn seeds(count: u64) -> Range<u64> {
    let parse = |text: String| {
        text.split_once("..").map(|(from, to)| from.parse().unwrap()..to.parse().unwrap())
    };
    std::env::var("MFLOW_SEEDS").ok().and_then(parse).unwrap_or(0..count)
}
