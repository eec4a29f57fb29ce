//! Checkouts edit two files without any lease, through the same faults.

use std::collections::BTreeSet;

use mflow_coordinator::room::Secret;
use mflow_protocol::{Reply, Request, Side, SyncCommand};
use mflow_testkit::disk::root;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::checkout::{Checkout, FILES};
use crate::relay::Relay;
use crate::{ENDS_BY, HEALS_AT, STEP, harm};

/// Adds a line of its own, or rewrites the top one, which others may do too.
fn edit(
    checkout: &Checkout,
    name: &str,
    may_rewrite: bool,
    rng: &mut ChaCha8Rng,
) -> Option<(&'static str, String)> {
    let file = FILES[rng.random_range(0..FILES.len())];
    let mut lines: Vec<_> = checkout.disk.text(file).lines().map(str::to_owned).collect();
    let is_rewrite = may_rewrite && rng.random_ratio(1, 10);
    match is_rewrite {
        true => lines[0] = format!("top {name}"),
        false => lines.insert(
            [lines.len(), rng.random_range(2..=lines.len())][rng.random_range(0..2)],
            name.to_owned(),
        ),
    }
    checkout.disk.put(file, lines.join("\n") + "\n");
    (!is_rewrite).then(|| (file, name.to_owned()))
}

/// As a person would: looks at the other side, adds its lines, and keeps the result.
fn merge_by_hand(checkout: &mut Checkout, now: u64) {
    let Reply::Overlaps(overlaps) = checkout.ask(now, Request::Overlaps(root())) else {
        unreachable!()
    };
    for (path, kept) in
        overlaps.into_iter().filter_map(|overlap| Some((overlap.path, overlap.kept?)))
    {
        let Reply::Text(theirs) = checkout.ask(now, Request::Show(kept)) else {
            panic!("the other side is kept")
        };
        let ours = checkout.disk.text(path.as_str());
        let lacking = theirs
            .lines()
            .filter(|line| !line.starts_with("top") && !ours.lines().any(|own| own == *line));
        checkout
            .disk
            .put(path.as_str(), lacking.fold(ours.clone(), |text, line| text + line + "\n"));
        checkout.ask(now, Request::Sync(SyncCommand::Resolve(path, Side::Ours)));
    }
}

/// Says whether there was a conflict.
fn run(seed: u64) -> bool {
    let rng = &mut ChaCha8Rng::seed_from_u64(seed);
    let (keys, mut relay) = (Secret::generate().keys("room"), Relay::new(true));
    let mut checkouts: Vec<_> =
        (0..rng.random_range(2..5)).map(|_| Checkout::new(&keys, rng)).collect();
    let (mut written, mut had_conflict) = (BTreeSet::new(), false);
    for now in (0..ENDS_BY).step_by(STEP as usize) {
        let lines = checkouts.iter_mut().map(|checkout| &mut checkout.line).collect();
        if now < HEALS_AT
            && let Some(index) = harm(now, rng, &mut relay, lines)
        {
            checkouts[index].restart(now, rng);
        }
        for (index, checkout) in checkouts.iter_mut().enumerate() {
            if now < HEALS_AT && rng.random_ratio(1, 15) {
                written.extend(edit(
                    checkout,
                    &format!("line {index} {now}"),
                    seed.is_multiple_of(2),
                    rng,
                ));
            }
            checkout.step(now, &mut relay, rng);
            if now >= HEALS_AT
                && rng.random_ratio(1, 30)
                && !checkout.status(now).conflicts.is_empty()
            {
                had_conflict = true;
                merge_by_hand(checkout, now);
            }
        }
        let copies: BTreeSet<_> =
            checkouts.iter().map(|checkout| FILES.map(|file| checkout.disk.text(file))).collect();
        if now >= HEALS_AT && copies.len() == 1 {
            for (file, line) in &written {
                let text = checkouts[0].disk.text(file);
                assert_eq!(
                    text.lines().filter(|it| it == line).count(),
                    1,
                    "seed {seed}: {line} in\n{text}"
                );
            }
            return had_conflict;
        }
    }
    let states: Vec<_> = checkouts.iter_mut().map(|checkout| checkout.status(ENDS_BY)).collect();
    panic!("seed {seed}: the copies differ: {states:?}");
}

#[test]
fn copies_end_equal_with_every_line_once_after_reported_conflicts_are_settled() {
    // A seed here costs as much as ten of the leases'.
    let seeds = mflow_testkit::seeds(100);
    let outcomes: Vec<_> =
        (seeds.start..seeds.end.min(seeds.start + 20 + seeds.end / 10)).map(run).collect();
    assert!(outcomes.len() == 1 || (outcomes.contains(&true) && outcomes.contains(&false)));
}
