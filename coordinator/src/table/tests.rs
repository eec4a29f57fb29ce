use mflow_protocol::LeaseKind::{Claim, Command, Edit, Lock};
use mflow_protocol::{Glob, RepoPath, Scope};
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

fn region(path: &str) -> Region {
    let key = |path: &str| path.parse::<RepoPath>().unwrap().key();
    let scope = match path.strip_suffix('/') {
        Some(folder) => Scope::Folder(key(folder)),
        None if Glob::is_literal(path) => Scope::File(key(path)),
        None => Scope::Glob(Glob::new(path).unwrap()),
    };
    Region { space: 1, scope, label: path.into() }
}

fn ask(id: u64, holder: &str, kind: LeaseKind, paths: &[&str]) -> Ask {
    Ask::new(
        LeaseId(id),
        holder.parse().unwrap(),
        kind,
        paths.iter().copied().map(region).collect(),
    )
}

impl Table {
    fn holds(&self, id: u64) -> bool {
        self.get(LeaseId(id)).and_then(TableEntry::token).is_some()
    }

    fn grants(&mut self, ask: Ask) -> bool {
        let id = ask.id.0;
        self.ask(ask);
        self.holds(id)
    }

    fn end(&mut self, id: u64) {
        self.remove(LeaseId(id)).unwrap();
    }

    fn deadlocks(&mut self) -> Vec<u64> {
        let failed =
            |decision| if let Decision::Deadlock(id, _) = decision { Some(id.0) } else { None };
        self.decisions.drain(..).filter_map(failed).collect()
    }
}

#[test]
fn a_glob_and_a_file_conflict_in_either_order() {
    for [first, second] in [["src/**", "src/app.rs"], ["src/app.rs", "src/**"]] {
        let mut table = Table::default();
        assert!(table.grants(ask(1, "a", Claim, &[first])));
        assert!(!table.grants(ask(2, "b", Claim, &[second])));
    }
}

#[test]
fn a_request_takes_all_of_its_scopes_or_none() {
    let mut table = Table::default();
    table.ask(ask(1, "a", Lock, &["x"]));
    assert!(!table.grants(ask(2, "b", Lock, &["x", "y"])));
    assert!(table.grants(ask(3, "c", Lock, &["y"])));
    table.end(1);
    assert!(!table.holds(2));
    table.end(3);
    assert!(table.holds(2));
}

#[test]
fn waiters_are_woken_by_priority_then_arrival() {
    let mut table = Table::default();
    for (id, priority) in [(1, 0), (2, 0), (3, 5), (4, 5)] {
        table.ask(Ask { priority, ..ask(id, &format!("agent{id}"), Lock, &["x"]) });
    }
    for [ended, next] in [[1, 3], [3, 4], [4, 2]] {
        table.end(ended);
        assert!(table.holds(next));
    }
}

#[test]
fn endless_urgent_requests_pass_a_waiter_a_bounded_number_of_times() {
    let mut table = Table::default();
    let urgent = |id| Ask { priority: 9, ..ask(id, &format!("urgent{id}"), Lock, &["x"]) };
    table.ask(urgent(1));
    table.ask(ask(0, "patient", Lock, &["x"]));
    for id in 1..=u64::from(limits::OVERTAKES) + 1 {
        assert!(!table.holds(0));
        table.ask(urgent(id + 1));
        table.end(id);
    }
    assert!(table.holds(0));
}

#[test]
fn a_starving_waiter_never_stops_the_holder_that_it_waits_for() {
    let mut table = Table::default();
    table.ask(ask(1, "a", Claim, &["src/"]));
    table.ask(ask(2, "b", Lock, &["src/x"]));
    for id in 3..40 {
        assert!(table.grants(ask(id, "a/sub", Edit, &["src/x"])));
        table.end(id);
    }
}

#[test]
fn shared_locks_admit_each_other_and_no_edit() {
    let mut table = Table::default();
    assert!(table.grants(Ask { shared: true, ..ask(1, "a", Lock, &["x"]) }));
    assert!(table.grants(Ask { shared: true, ..ask(2, "b", Lock, &["x"]) }));
    table.end(2);
    assert!(!table.grants(ask(3, "a", Edit, &["x"])));
}

#[test]
fn reads_wait_only_behind_other_agents_edits() {
    let mut table = Table::default();
    let read = |id, holder, path| Ask { reads: vec![region(path)], ..ask(id, holder, Edit, &[]) };
    table.ask(ask(1, "a", Lock, &["locked"]));
    table.ask(ask(2, "a", Edit, &["edited"]));
    assert!(table.grants(read(3, "b", "locked")));
    assert!(table.grants(read(4, "a", "edited")));
    assert!(!table.grants(read(5, "b", "edited")));
    table.end(2);
    assert!(table.holds(5));
}

#[test]
fn commands_of_one_shell_exclude_each_other_unless_nested() {
    let mut table = Table::default();
    table.ask(ask(1, "shell", Command, &["x"]));
    assert!(!table.grants(ask(2, "shell", Command, &["x"])));
    assert!(table.grants(Ask { inside: vec![LeaseId(1)], ..ask(3, "shell", Command, &["x"]) }));
    assert!(table.deadlocks().is_empty());
}

#[test]
fn a_cycle_of_waits_fails_the_request_that_closes_it() {
    let mut table = Table::default();
    for (id, holder, path) in
        [(1, "a", "x"), (2, "b", "y"), (3, "c", "z"), (4, "a", "y"), (5, "b", "z")]
    {
        table.ask(ask(id, holder, Lock, &[path]));
    }
    assert!(table.deadlocks().is_empty());
    table.ask(ask(6, "c", Lock, &["x"]));
    assert_eq!(table.deadlocks(), [6]);
}

#[test]
fn a_grant_that_closes_a_cycle_fails_a_wait() {
    let mut table = Table::default();
    table.ask(ask(1, "b", Lock, &["y"]));
    table.ask(ask(2, "c", Lock, &["z"]));
    table.ask(ask(3, "a", Lock, &["y"]));
    table.ask(ask(4, "b", Lock, &["x", "z"]));
    assert!(table.grants(ask(5, "a", Lock, &["x"])));
    assert_eq!(table.deadlocks(), [3]);
}

#[test]
fn long_lists_of_regions_are_compared_like_short_ones() {
    let many = |prefix: &str| (0..40).map(|n| region(&format!("{prefix}/{n}"))).collect::<Vec<_>>();
    let (mut ours, theirs) = (many("a"), many("b"));
    ours.push(region("b/*.md"));
    assert!(!rules::overlap(&ours, &theirs));
    ours.push(region("*/3?"));
    assert!(rules::overlap(&ours, &theirs));
}

/// Holders that wait keep their locks, so only deadlock detection lets these runs finish.
#[test]
fn random_traffic_never_has_two_holders_and_answers_every_waiter() {
    const PATHS: &[&str] = &["a/x", "a/y", "a/", "b/x", "*/x", "b/**", "c"];
    for seed in 0..300 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut table = Table::default();
        let mut last_token = Token(0);
        for id in 0.. {
            let mut free: Vec<_> = (table.entries.values())
                .filter(|held| held.token().is_some())
                .filter(|held| {
                    !table
                        .entries
                        .values()
                        .any(|w| w.arrival().is_some() && rules::outlasts(&held.ask, &w.ask))
                })
                .map(|held| held.ask.id)
                .collect();
            free.sort();
            if id < 200 && rng.random_bool(0.55) {
                let count = rng.random_range(1..3);
                let paths: Vec<_> = PATHS.sample(&mut rng, count).copied().collect();
                let kind = *[Edit, Edit, Lock, Claim].choose(&mut rng).unwrap();
                let base = ask(id, &format!("agent{}", rng.random_range(0..6)), kind, &paths);
                let shared = kind == Lock && rng.random_bool(0.3);
                table.ask(Ask { shared, priority: rng.random_range(0..3), ..base });
            } else if let Some(ended) = free.choose(&mut rng) {
                table.remove(*ended);
            } else if id >= 200 {
                break;
            }
            while let Some(decision) = table.poll_decision() {
                match decision {
                    Decision::Granted(_, token) => {
                        assert!(std::mem::replace(&mut last_token, token) < token)
                    }
                    Decision::Deadlock(id, _) => drop(table.remove(id)),
                    Decision::Waiting(_) => {}
                }
            }
            let held: Vec<_> =
                table.entries.values().filter(|entry| entry.token().is_some()).collect();
            for (a, b) in held.iter().flat_map(|a| held.iter().map(move |b| (&a.ask, &b.ask))) {
                let may_share = a.id == b.id
                    || (a.shared && b.shared)
                    || (a.holder == b.holder && (a.kind, b.kind) != (Edit, Edit));
                let touch = a.regions.iter().any(|x| b.regions.iter().any(|y| x.overlaps(y)));
                assert!(may_share || !touch, "seed {seed}: {a:?} and {b:?}");
            }
        }
        assert!(table.entries.is_empty(), "seed {seed}: stuck with {:#?}", table.entries);
    }
}
