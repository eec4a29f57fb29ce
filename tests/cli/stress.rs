//! Many agents at once, while the coordinator is killed at random.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use mflow_protocol::limits;
use mflow_testkit::{Agent, Scratch, Signal, signal};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::MFLOW;

const FILES: usize = 16;
const END: &str = "END\n";

/// Adds `line` to `file`, by a whole write or an anchored edit, until it is told that it is there.
fn add(agent: &Agent, file: &str, line: &str, is_whole: bool) {
    let addition = format!("{line}{END}");
    let attempt = || match is_whole.then(|| agent.read(file)) {
        Some(read) if read.refusal.is_some() => read,
        Some(read) => agent.write(file, &read.output.replace(END, &addition)),
        None => agent.edit(file, END, &addition),
    };
    // A file that has lost its last line would refuse every edit for ever.
    const MOST_ATTEMPTS: usize = 200;
    let mut refusals = (0..MOST_ATTEMPTS).map_while(|_| attempt().refusal).enumerate();
    if let Some((_, refusal)) = refusals.find(|(count, _)| count + 1 == MOST_ATTEMPTS) {
        panic!("{line} never got into {file}: {refusal}");
    }
}

/// `MFLOW_STRESS_EDITS` sets the size; CI runs 5,000 on the release binary.
#[test]
fn sixty_four_agents_lose_and_double_nothing_while_the_coordinator_is_killed() {
    let edits: usize =
        std::env::var("MFLOW_STRESS_EDITS").map_or(320, |edits| edits.parse().unwrap());
    let names: Vec<_> = (0..FILES).map(|number| format!("{number}.txt")).collect();
    let repo = Scratch::repository(
        MFLOW,
        &names.iter().map(|name| (name.as_str(), END)).collect::<Vec<_>>(),
    )
    .activated();
    let (next, kills) = (AtomicUsize::new(0), AtomicUsize::new(0));
    // A run that crawls should end with its log, and not hold the suite up for hours.
    let give_up = Instant::now() + Duration::from_secs(15 * 60);
    std::thread::scope(|scope| {
        for number in 0..64 {
            let (repo, names, next, kills) = (&repo, &names, &next, &kills);
            scope.spawn(move || {
                let agent = repo.agent(&format!("agent{number}"));
                while let edit = next.fetch_add(1, Ordering::Relaxed)
                    && edit < edits
                    && Instant::now() < give_up
                {
                    let mut rng = ChaCha8Rng::seed_from_u64(edit as u64);
                    if rng.random_bool(0.02) {
                        let killed = repo.sh(
                            "kill -9 $(mflow start --json | sed 's/.*\"pid\":\\([0-9]*\\).*/\\1/')",
                        );
                        kills.fetch_add(usize::from(killed.status == 0), Ordering::Relaxed);
                    }
                    add(
                        &agent,
                        &names[rng.random_range(0..FILES)],
                        &format!("edit {edit}\n"),
                        rng.random(),
                    );
                }
            });
        }
    });
    assert!(next.into_inner() >= edits + 64, "{}", repo.read(".git/mflow/coordinator.log"));
    let all: String = names.iter().map(|name| repo.read(name)).collect();
    let mut found: Vec<usize> =
        all.lines().filter_map(|line| line.strip_prefix("edit ")?.parse().ok()).collect();
    found.sort_unstable();
    assert_eq!(found, (0..edits).collect::<Vec<_>>());
    let journaled =
        repo.mflow("log --json").items().iter().filter(|change| change["kind"] == "edit").count();
    println!(
        "{edits} edits, {journaled} journaled, {kills:?} kills, {} repairs",
        repo.events("edit.repaired").len()
    );
    assert!(journaled <= edits && kills.into_inner() > 0);
}

/// The first agent's leave to write is still on its way when the coordinator stops for longer than a lease lasts.
#[test]
fn time_in_which_the_coordinator_is_held_up_does_not_count_against_an_edit() {
    let repo = Scratch::repository(MFLOW, &[("f", END)]).activated();
    let [first, second] = ["first", "second"]
        .map(|name| repo.agent(name).editing("f", END, &format!("{name}\n{END}")));
    first.before().silent();
    let waiting = second.start();
    repo.await_event("lock.waiting", 1);

    let coordinator = repo.coordinator_pid();
    signal(coordinator, Signal::STOP);
    // The length of the pause is the point here, so there is no event to wait for.
    std::thread::sleep(limits::EDIT_LEASE + Duration::from_millis(1500));
    signal(coordinator, Signal::CONT);

    assert!(repo.events("lock.expired").is_empty());
    first.finish().silent();
    waiting().passed();
    second.finish();
    assert_eq!(repo.read("f"), "first\nsecond\nEND\n");
}
