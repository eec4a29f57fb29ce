//! A disk that fills up or turns read-only, and a repository that is cleaned or deleted.

use mflow_testkit::{Scratch, await_exit};

use crate::{FILES, MFLOW, repo};

/// SQLite's log may have pages to reuse, and gives its space back when it closes, so that is used up too.
fn fill_disk(repo: &Scratch) {
    for _ in 0..2 {
        let mut answers = (0..200).map(|_| {
            repo.sh("cat /dev/zero >> ../filler").exits(1);
            repo.agent("y").edit("a", "two", "two")
        });
        answers.find(|it| it.refusal.is_some()).expect("a refusal").refused("free some space");
    }
    repo.sh("cat /dev/zero >> ../filler").exits(1);
}

#[test]
fn a_full_disk_is_named_refuses_writes_and_loses_nothing() {
    let around = Scratch::repository(MFLOW, &FILES);
    around
        .sh("mkdir ../small && mount -t tmpfs -o size=8m none ../small && cp -a . ../small/r")
        .ok();
    let repo = around.at("../small/r").activated();
    repo.mflow("claim docs --as lead").ok();
    repo.agent("x").edit("a", "one", "ONE").silent();
    for is_running in [true, false] {
        if !is_running {
            repo.mflow("stop").ok();
        }
        fill_disk(&repo);
        repo.agent("y").edit("a", "two", "TWO").refused("free some space");
        repo.mflow("undo").exits(5).says("free some space");
        repo.mflow("status").exits(5).says("is full");
        repo.agent("y").bash("rm ../filler").passed();
        repo.mflow("lock docs/x --as other").exits(1);
        assert_eq!(repo.read("a"), "ONE\ntwo\nthree\n");
    }
    repo.mflow("undo").ok();
    assert_eq!(repo.read("a"), FILES[0].1);
    repo.sh("mflow stop && umount -l ..").ok();
}

#[test]
fn a_full_disk_under_the_files_alone_leaves_a_patch_unapplied() {
    let repo = repo();
    repo.sh("mkdir small && mount -t tmpfs -o size=4k none small").ok();
    let large = "+line\n".repeat(9000);
    let patch = format!(
        "*** Begin Patch\n*** Update File: a\n@@\n-one\n+1\n*** Add File: small/f\n{large}*** End Patch"
    );
    repo.pipe("apply-patch", patch).exits(5).says("free some space");
    assert_eq!(repo.sh("git status --porcelain -uall; umount -l small").ok().stdout, "");
}

#[test]
fn read_only_state_is_named_refuses_writes_and_loses_nothing() {
    let repo = repo();
    repo.agent("x").edit("a", "one", "ONE").silent();
    repo.sh("mflow stop && mount --bind -o ro .git/mflow .git/mflow").ok();
    repo.agent("y").edit("a", "two", "TWO").refused("Read-only file system");
    repo.agent("y").read("a").passed();
    repo.mflow("status").exits(5).says("Read-only file system");
    repo.sh("umount .git/mflow && mflow undo").ok();
    assert_eq!(repo.read("a"), FILES[0].1);
}

#[test]
fn git_clean_takes_neither_the_journal_nor_the_leases_and_status_misses_the_hooks() {
    let repo = Scratch::repository(MFLOW, &FILES);
    repo.mflow("activate --harness claude").ok();
    repo.mflow("claim docs --as lead").ok();
    let x = repo.agent("x");
    x.write("new", "work\n").silent();
    repo.sh("git clean -fdx").ok();
    repo.mflow("status").says("hooks are not installed");
    repo.mflow("lock docs/x --as other").exits(1);
    x.bash("true");
    let lost = repo.mflow("log --kept --json").items()[0]["id"].clone();
    repo.mflow(&format!("restore {lost}")).ok();
    assert_eq!(repo.read("new"), "work\n");
}

#[test]
fn a_repository_that_is_cloned_afresh_in_the_same_place_gets_a_coordinator_of_its_own() {
    let repo = repo();
    repo.mflow("lock a --as x").ok();
    let (pid, waiter) = (repo.coordinator_pid(), repo.spawn("lock a --as y --wait"));
    repo.await_event("lock.waiting", 1);
    repo.sh("cd .. && git clone -q repo copy && rm -rf repo && mv copy repo").ok();
    await_exit(pid);
    waiter.finish().exits(3).says("mflow is off");
    repo.activated().mflow("lock a --as y").ok();
}
