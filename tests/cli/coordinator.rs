//! The coordinator's life: starting, dying, being replaced, and bad input.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use mflow_testkit::{Running, Scratch, Signal, await_exit, signal};

use crate::{MFLOW, repo};

const STATE: &str = ".git/mflow";

#[test]
fn fifty_racing_clients_start_one_coordinator() {
    let repo = repo();
    repo.mflow("stop").ok();
    let clients: Vec<_> = (0..50).map(|_| repo.spawn("status --json")).collect();
    let pids: BTreeSet<_> = clients
        .into_iter()
        .map(|client| client.finish().ok().data()["coordinator"]["pid"].to_string())
        .collect();
    assert_eq!(pids.len(), 1);
    assert_eq!(repo.read(format!("{STATE}/coordinator.log")).matches("serving").count(), 2);
    assert_eq!(repo.top.join(STATE).metadata().unwrap().mode() & 0o777, 0o700);
}

#[test]
fn leases_bases_tokens_and_the_journal_survive_kill_9() {
    let repo = repo();
    let token = repo.mflow("claim src --as lead --json").data()["token"].as_u64();
    repo.agent("a").read("a.txt");
    repo.agent("b").edit("a.txt", "two", "TWO").silent();
    repo.kill_coordinator();
    repo.mflow("lock src/app.rs --as other").exits(1);
    repo.agent("a").write("a.txt", "new\n").refused("claude:b");
    assert!(repo.mflow("lock b.txt --json").data()["token"].as_u64() > token);
}

#[test]
fn waiters_and_followers_carry_on_with_the_next_coordinator() {
    let repo = repo();
    repo.mflow("lock a.txt --as a").ok();
    let mut follower = repo.spawn("events --follow --json");
    let waiter = repo.spawn("lock a.txt --as b --wait");
    repo.await_event("lock.waiting", 1);
    repo.kill_coordinator();
    repo.mflow("unlock a.txt --as a").ok();
    waiter.finish().ok();
    let mut kept: Vec<_> = repo.mflow("events --json").stdout.lines().map(str::to_owned).collect();
    kept.pop();
    assert_eq!(follower.lines().take(kept.len()).collect::<Vec<_>>(), kept);
}

#[test]
fn a_harness_that_died_with_the_coordinator_is_noticed_at_start() {
    let repo = repo();
    let harness = Running::with_open_input(&mut repo.command("cat"));
    repo.agent("a").in_process(harness.pid()).bash("mflow claim src").silent();
    repo.kill_coordinator();
    drop(harness);
    repo.mflow("lock src --as b").ok();
}

#[test]
fn the_coordinator_hands_over_when_its_binary_is_replaced() {
    let mut repo = repo();
    repo.mflow("stop").ok();
    let install = format!("cp {MFLOW} ../new && mv ../new ../mflow");
    repo.sh(&install).ok();
    repo.program = repo.outside("mflow");
    repo.mflow("lock a.txt --as a").ok();
    let old = repo.coordinator_pid();
    repo.sh(&install).ok();
    repo.mflow("lock a.txt --as b").exits(1).says("a has a lock");
    await_exit(old);
    assert_ne!(repo.coordinator_pid(), old);
}

#[test]
fn the_coordinator_leaves_with_its_repository_and_a_moved_one_keeps_its_state() {
    let repo = repo();
    repo.mflow("lock a.txt --as a").ok();
    repo.sh("cp -a . ../copy && mv ../repo ../moved && mkdir ../repo").ok();
    let (moved, copy) = (repo.at("../moved"), repo.at("../copy"));
    moved.mflow("lock a.txt --as b").exits(1);
    let pid = moved.coordinator_pid();
    assert_ne!(pid, copy.coordinator_pid());
    repo.sh("rm -rf ../moved").ok();
    await_exit(pid);
}

#[test]
fn a_hung_coordinator_gets_writes_refused_before_the_harness_gives_up() {
    let repo = repo();
    let pid = repo.coordinator_pid();
    signal(pid, Signal::STOP);
    let a = repo.agent("a");
    let (write, read, shell) =
        (a.writing("a.txt", "x").start(), a.reading("a.txt").start(), a.running("ls").start());
    repo.mflow("status").exits(5).says("unprotected");
    let (write, read, shell) = (write(), read(), shell());
    signal(pid, Signal::CONT);
    write.refused("mflow deactivate");
    read.silent();
    shell.silent();
}

#[test]
fn a_long_path_works_and_a_socket_that_cannot_be_bound_is_reported() {
    let repo = Scratch::folder(MFLOW, &"long-name/".repeat(22)).activated();
    repo.mflow("lock a.txt").ok();
    repo.mflow("stop").ok();
    repo.sh("chmod 777 $TMPDIR/mflow-$(id -u)").ok();
    repo.mflow("status").exits(5).says("unprotected").says("can't bind the socket");
    repo.agent("a").write("a.txt", "x").refused("can't bind the socket");
    repo.agent("a").bash("echo hello").silent();
}

#[test]
fn a_corrupt_store_is_set_aside_and_reported_and_stale_writes_are_still_refused() {
    let repo = repo();
    repo.agent("a").read("a.txt");
    repo.agent("b").edit("a.txt", "two", "TWO").silent();
    repo.mflow("stop").ok();
    repo.write(format!("{STATE}/store.sqlite"), "not a database, but worth keeping");
    repo.mflow("status").ok().says("corrupt store was set aside");
    assert_eq!(
        repo.sh(&format!("cat {STATE}/*.corrupt")).stdout,
        "not a database, but worth keeping"
    );
    repo.agent("a").write("a.txt", "new\n").refused("no record");
    repo.agent("c").event("SessionStart").write("src/app.rs", "new\n").silent();
}

#[test]
fn a_malformed_frame_ends_only_its_own_connection() {
    let repo = repo();
    repo.mflow("lock a.txt --as a").ok();
    let pid = repo.coordinator_pid();
    let greeting = "{\"mflow\":2,\"release\":[0,0,0],\"pid\":1}\n";
    let escape = r#"{"blame":{"root":"/","path":"../x","shape":"file"}}"#;
    for frames in [
        "GET / HTTP/1.1\n".to_owned(),
        "x".repeat(5000),
        format!("{greeting}{{]\n"),
        format!("{greeting}{escape}\n"),
    ] {
        let mut stream = UnixStream::connect(repo.read(format!("{STATE}/address"))).unwrap();
        stream.write_all(frames.as_bytes()).unwrap();
        let mut answer = String::new();
        // Closing with input unread resets the connection, after the answer.
        let _ = stream.read_to_string(&mut answer);
        assert!(answer.contains("malformed frame"), "{answer}");
    }
    assert_eq!(repo.coordinator_pid(), pid);
    repo.mflow("lock a.txt --as b").exits(1);
}

#[test]
fn stop_returns_only_when_the_store_is_closed() {
    let repo = repo();
    for _ in 0..30 {
        repo.mflow("lock a.txt").ok();
        assert!(repo.client().stop().unwrap());
        assert!(!repo.has(format!("{STATE}/store.sqlite-wal")));
    }
}

#[test]
fn a_number_that_the_store_cannot_hold_fails_only_its_own_request() {
    let repo = repo();
    let pid = repo.coordinator_pid();
    repo.mflow(&format!("events --since evt_{}", u64::MAX)).exits(2).says("too large");
    assert_eq!(repo.coordinator_pid(), pid);
}

#[test]
fn a_coordinator_whose_socket_is_deleted_makes_way_and_its_leases_stay() {
    let repo = crate::repo();
    repo.mflow("claim a.txt --as lead").ok();
    let first = repo.coordinator_pid();
    repo.sh("rm \"$(cat .git/mflow/address)\"").ok();
    repo.mflow("locks").ok().says("lead");
    assert_ne!(repo.coordinator_pid(), first);
}

#[test]
fn stop_ends_a_coordinator_that_hangs() {
    let repo = crate::repo();
    repo.mflow("claim a.txt --as lead").ok();
    let hung = repo.coordinator_pid();
    mflow_testkit::signal(hung, mflow_testkit::Signal::STOP);
    repo.mflow("stop").ok();
    mflow_testkit::await_exit(hung);
    repo.mflow("locks").ok().says("lead");
}

/// One is started for nothing when a client gives up on a slow start, and the next client tries too.
#[test]
fn a_second_coordinator_leaves_at_once_so_that_nobody_waits_for_it() {
    let repo = crate::repo();
    let first = repo.coordinator_pid();
    let second = repo.spawn("coordinator");
    await_exit(second.pid());
    assert_eq!((second.finish().ok().stdout.trim(), repo.coordinator_pid()), ("null", first));
}
