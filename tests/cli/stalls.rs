//! Slow work on one file holds up only those who need that file.

use mflow_testkit::{Scratch, await_exit};

use crate::{ABC, MFLOW, abc_with};

/// A person has changed `s.enc`, and git's filter for it has begun, but waits for the pipe `gate`.
/// Returns the filter's pid too.
fn behind_a_stuck_filter() -> (Scratch, u32) {
    let files = [("a.txt", ABC), ("s.enc", ABC), (".gitattributes", "*.enc filter=slow\n")];
    let repo = Scratch::repository(MFLOW, &files).activated();
    repo.agent("a").read("s.enc");
    let filter = "if mkdir ../once; then echo $$ > ../began; read go < ../gate; fi; cat";
    repo.sh(&format!("mkfifo ../began ../gate && git config filter.slow.smudge '{filter}'")).ok();
    repo.write("s.enc", abc_with(&["two"]));
    repo.agent("b").read("a.txt");
    let pid = repo.sh("cat ../began").ok().stdout.trim().parse().unwrap();
    (repo, pid)
}

#[test]
fn a_stuck_filter_holds_up_only_the_write_to_its_file() {
    let (repo, filter) = behind_a_stuck_filter();
    let stale = repo.agent("a").writing("s.enc", &abc_with(&["nine"])).start();
    repo.agent("b").edit("a.txt", "one", "ONE").silent();
    repo.mflow("lock a.txt -- true").ok();
    assert!(mflow_platform::os::process(filter).is_some(), "they waited until git was ended");
    repo.sh("echo go > ../gate").ok();
    stale().refused("+TWO");
}

#[test]
fn a_git_that_hangs_is_ended_and_no_stale_write_gets_through() {
    let (repo, filter) = behind_a_stuck_filter();
    await_exit(filter);
    repo.agent("a").write("s.enc", &abc_with(&["nine"])).refused("s.enc");
    assert_eq!(repo.read("s.enc"), abc_with(&["two"]));
}
