//! `lock`, `claim` and `unlock`.

use mflow_testkit::{Running, Scratch, Signal, await_exit, signal};
use serde_json::json;

use crate::repo;

/// Runs `script` under a lock on `a.txt`, and returns once it has printed a line.
fn holding(repo: &Scratch, flags: &str, script: &str) -> (Running, String) {
    let mut command = repo.command(&repo.program);
    command.args(["lock", "a.txt"]).args(flags.split_whitespace()).args(["--", "sh", "-c", script]);
    let mut running = Running::with_open_input(&mut command);
    let line = running.lines().next().unwrap();
    (running, line)
}

#[test]
fn every_spelling_of_a_path_is_one_lease() {
    let repo = repo();
    repo.sh("ln -s src linked").ok();
    repo.mflow("lock linked/caf\u{e9}.rs --as a").ok();
    for spelling in
        ["src/cafe\u{301}.rs", "./SRC/CAF\u{c9}.RS", "linked/../src/caf\u{e9}.rs", "src", "."]
    {
        repo.mflow(&format!("lock {spelling} --as b")).exits(1).says("a has a lock");
    }
    repo.at("src").mflow("lock caf\u{e9}.rs --as b").exits(1);
    repo.mflow("unlock src/caf\u{e9}.rs --as a").ok();
    repo.mflow("-C src lock caf\u{e9}.rs --as b").ok();
}

#[test]
fn globs_folders_and_files_conflict_only_where_a_path_could_match_both() {
    let repo = repo();
    repo.mflow("claim src/*.rs --as a").ok();
    repo.mflow("lock src/app.rs --as b").exits(1);
    repo.mflow("claim **/app.* --as b").exits(1);
    repo.mflow("lock src/deep/app.rs docs/foo/ --as b").ok();
    repo.mflow("lock docs/foobar --as c").ok();
    repo.mflow("lock src/* --as c").ok().says("src/*");
    repo.mflow("claim src/[ --as c").exits(2).says("never closed");
}

#[test]
fn a_name_that_is_not_utf8_can_be_locked() {
    let repo = repo();
    repo.sh(r"mflow lock $'\xff.txt' --as a && mflow lock $'\xfe.txt' --as b && mflow lock $'\xff.txt' --as b").exits(1).says(r"\xff.txt");
}

#[test]
fn a_path_outside_the_worktree_is_a_usage_error() {
    repo().mflow("lock ../elsewhere").exits(2).says("outside the worktree");
}

#[test]
fn two_shells_are_two_holders_and_one_shell_is_one() {
    let repo = repo();
    repo.sh("mflow lock a.txt && mflow lock a.txt && mflow unlock a.txt").ok().says("Freed");
    repo.sh("mflow lock a.txt; true").ok();
    repo.sh("mflow lock a.txt || mflow unlock a.txt || exit 9").exits(9);
    repo.sh("MFLOW_AGENT=named mflow lock src").ok().says("as named");
}

#[test]
fn a_request_that_is_partly_held_takes_nothing() {
    let repo = repo();
    repo.mflow("lock a.txt --as a").ok();
    repo.mflow("lock b.txt a.txt --as b").exits(1);
    repo.mflow("lock b.txt --as c").ok();
}

#[test]
fn unlocking_one_path_of_several_keeps_the_rest() {
    let repo = repo();
    repo.mflow("lock a.txt b.txt --as a").ok();
    repo.mflow("unlock a.txt --as a").ok();
    repo.mflow("lock a.txt --as b").ok();
    repo.mflow("lock b.txt --as b").exits(1);
}

#[test]
fn a_holder_whose_lock_expired_cannot_free_its_successors_and_is_told_why() {
    let repo = repo();
    let first = repo.mflow("lock a.txt --as a --duration 50ms --json").ok().data();
    let second = repo.mflow("lock a.txt --as b --wait --json").ok().data();
    assert!(first["token"].as_u64() < second["token"].as_u64());
    repo.mflow("unlock a.txt --as a").exits(1).says("it expired").says("b has a lock");
    assert_eq!(repo.mflow("locks --json").items()[0]["holder"], "b");
}

#[test]
fn waiters_are_served_by_priority_then_arrival() {
    let repo = repo();
    repo.mflow("lock a.txt --as first").ok();
    let mut waiters = Vec::new();
    for (name, priority) in [("low", 0), ("high", 5), ("later", 5)] {
        waiters.push(repo.spawn(&format!("lock a.txt --as {name} --priority {priority} -- true")));
        repo.await_event("lock.waiting", waiters.len());
    }
    repo.mflow("unlock a.txt --as first").ok();
    waiters.into_iter().for_each(|waiter| drop(waiter.finish().ok()));
    let order: Vec<_> =
        repo.events("lock.granted").iter().map(|event| event["agent"].clone()).collect();
    assert_eq!(order, ["first", "high", "later", "low"]);
}

#[test]
fn every_way_for_a_wait_to_end_is_an_event() {
    let repo = repo();
    repo.mflow("lock a.txt --as a").ok();
    repo.mflow("lock b.txt --as b").ok();
    assert_eq!(
        repo.mflow("lock a.txt --as b --wait --timeout 30ms --json").exits(1).data()["code"],
        "timeout"
    );
    assert_eq!(repo.events("lock.timeout")[0]["others"], json!(["a"]));

    let waiter = repo.spawn("lock a.txt --as b --wait");
    repo.await_event("lock.waiting", 2);
    repo.mflow("lock b.txt --as a --wait").exits(1).says("a waits for b waits for a");
    assert_eq!(repo.events("lock.deadlock").len(), 1);
    drop(waiter);
    repo.await_event("lock.cancelled", 1);
}

#[test]
fn shared_locks_admit_each_other_and_no_edit() {
    let repo = repo();
    repo.mflow("lock a.txt --shared --as a --duration 5m").ok();
    repo.mflow("lock a.txt --shared --as b").ok();
    repo.mflow("lock a.txt --as c").exits(1);
    repo.agent("c").edit("a.txt", "one", "ONE").refused("a shared lock");
}

#[test]
fn a_command_runs_under_its_lock_and_passes_on_its_status() {
    let repo = repo();
    repo.sh("mflow lock a.txt -- sh -c 'mflow lock a.txt --as other || exit 7'").exits(7);
    repo.sh("mflow lock a.txt -- mflow lock a.txt -- echo nested").ok().says("nested");
    repo.mflow("lock a.txt -- no-such-program").exits(2).says("no-such-program");
    repo.mflow("lock a.txt --as other --wait").ok();
}

#[test]
fn commands_of_one_shell_exclude_each_other() {
    let repo = repo();
    repo.sh("echo 0 > n; for i in $(seq 40); do mflow lock n -- sh -c 'echo $(($(cat n) + 1)) > n' & done; wait").ok();
    assert_eq!(repo.read("n"), "40\n");
}

#[test]
fn a_commands_lock_is_renewed_also_across_a_coordinator_crash() {
    let repo = repo();
    let (holder, _) = holding(&repo, "--duration 2s", "echo ready; cat");
    repo.kill_coordinator();
    repo.mflow("lock a.txt --as other --timeout 3s").exits(1).says("timed out");
    holder.finish().ok();
    repo.mflow("lock a.txt --as other").ok();
}

#[test]
fn a_command_and_its_children_are_ended_when_the_lock_is_lost() {
    let repo = repo();
    let (holder, grandchild) = holding(&repo, "", "sleep 600 & echo $!; wait");
    repo.mflow("unlock --force a.txt --as boss").ok();
    holder.finish().exits(1).says("boss unlocked it by force");
    await_exit(grandchild.parse().unwrap());
    assert_eq!(repo.events("lock.lost").len(), 1);
}

#[test]
fn a_holder_that_wakes_after_expiry_ends_its_command() {
    let repo = repo();
    let (holder, _) = holding(&repo, "--duration 500ms", "echo ready; exec sleep 600");
    signal(holder.pid(), Signal::STOP);
    repo.mflow("lock a.txt --as next --wait").ok();
    signal(holder.pid(), Signal::CONT);
    holder.finish().exits(1).says("it expired");
    assert_eq!(repo.mflow("locks --json").items()[0]["holder"], "next");
}

#[test]
fn a_signal_reaches_the_command_and_a_killed_holder_frees_its_lock() {
    let repo = repo();
    let (holder, _) = holding(&repo, "", "echo ready; exec sleep 600");
    signal(holder.pid(), Signal::TERM);
    holder.finish().exits(143);
    drop(holding(&repo, "--duration 1h", "echo ready; exec cat"));
    repo.mflow("lock a.txt --as next --wait").ok();
}

#[test]
fn each_worktree_has_its_own_leases_under_one_coordinator() {
    let repo = repo();
    repo.sh("git worktree add -q ../linked").ok();
    let linked = repo.at("../linked");
    repo.mflow("lock a.txt --as a").ok();
    linked.mflow("lock a.txt --as b").ok();
    repo.mflow("lock ../linked/a.txt --as c").exits(1).says("b has a lock");
    assert_eq!(repo.coordinator_pid(), linked.coordinator_pid());
}
