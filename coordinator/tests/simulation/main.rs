//! Drives the real engine and store with scripted agents, a simulated disk and a simulated clock.
//!
//! Agents think, sit on prompts until their leases expire, are denied, take locks and die, while the
//! coordinator crashes. A seed replays a run; `MFLOW_SEEDS=FROM..TO` chooses the seeds.

mod actor;
mod command;
mod promises;
mod world;

use mflow_testkit::seeds;
use world::{Options, World};

const CROWD: Options = Options {
    agents: 5,
    rewrites: false,
    is_guarded: true,
    has_commands: false,
    has_workers: false,
};

fn run_all(options: Options) -> Vec<World> {
    let run = |seed| {
        let mut world = World::run(seed, options);
        if let Err(broken) = promises::check(&mut world) {
            panic!("seed {seed}: {broken}\n{}", world.trace.join("\n"));
        }
        world
    };
    // Only the last few are kept, for a look at what they exercised.
    seeds(60).map(run).fold(Vec::new(), |mut kept, world| {
        kept.truncate(59);
        kept.insert(0, world);
        kept
    })
}

#[test]
fn added_lines_are_never_lost_or_doubled() {
    let worlds = run_all(CROWD);
    for kind in [
        "lock.waiting",
        "lock.expired",
        "lock.timeout",
        "lock.deadlock",
        "lock.cancelled",
        "edit.refused",
        "edit.repaired",
    ] {
        assert!(
            worlds.iter().flat_map(|world| &world.events).any(|event| event.what.name() == kind),
            "no run had {kind}"
        );
    }
}

#[test]
fn a_rewritten_line_is_in_the_file_or_kept_and_reported() {
    run_all(Options { rewrites: true, ..CROWD });
}

#[test]
fn shell_calls_deletions_and_moves_lose_nothing_silently_and_get_no_wrong_author() {
    let worlds = run_all(Options { rewrites: true, has_commands: true, ..CROWD });
    assert!(worlds.iter().any(|world| world.ledger.commands > 0));
}

#[test]
fn the_promises_hold_when_the_journal_and_the_guard_work_on_other_threads() {
    let crowd = Options { has_workers: true, ..CROWD };
    for options in [crowd, Options { rewrites: true, has_commands: true, ..crowd }] {
        assert!(run_all(options).iter().all(|world| world.finished_jobs > 0));
    }
}

#[test]
fn an_agent_that_works_alone_is_never_refused_told_or_kept_waiting() {
    run_all(Options { agents: 1, rewrites: true, ..CROWD });
}

#[test]
fn leases_without_the_guard_lose_edits() {
    let is_lossy = |seed: &u64| {
        promises::check(&mut World::run(*seed, Options { is_guarded: false, ..CROWD }))
            .is_err_and(|broken| broken.contains("lost"))
    };
    assert!((0..10).filter(is_lossy).count() >= 8);
}
