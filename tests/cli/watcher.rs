//! Writes by people and scripts, which have no hooks.

use mflow_testkit::{Scratch, Signal, signal};

use crate::{ABC, MFLOW, abc_with, repo};

fn changed_paths(repo: &Scratch) -> Vec<String> {
    let mut paths: Vec<_> = repo
        .mflow("log --json")
        .ok()
        .items()
        .iter()
        .map(|change| change["path"].as_str().unwrap().to_owned())
        .collect();
    paths.sort();
    paths.dedup();
    paths
}

#[test]
fn a_write_that_has_just_happened_is_in_the_journal_with_its_earlier_bytes() {
    let git = Scratch::repository(MFLOW, &[("clean.txt", "clean\n"), ("dirty.txt", "")]);
    let plain = Scratch::folder(MFLOW, "plain");
    plain.write("clean.txt", "clean\n");
    for repo in [git, plain] {
        repo.write("dirty.txt", "dirty\n");
        repo.write("untracked.txt", "untracked\n");
        let repo = repo.activated();
        repo.sh("rm clean.txt; echo x > dirty.txt; echo x > untracked.txt; mkdir -p new/deep; echo x > new/deep/file; mflow undo --path .").ok();
        assert_eq!(
            ["clean.txt", "dirty.txt", "untracked.txt"].map(|file| repo.read(file)).concat(),
            "clean\ndirty\nuntracked\n"
        );
        assert!(!repo.has("new/deep/file"));
    }
}

#[test]
fn a_write_is_journaled_without_anyone_asking() {
    let repo = repo();
    repo.write("a.txt", "new\n");
    assert_eq!(repo.await_event("edit.external", 1)["reason"], "its author is unknown");
}

#[test]
fn ignored_files_and_nested_repositories_are_left_alone() {
    let repo = Scratch::repository(
        MFLOW,
        &[
            (".gitignore", "target/\n"),
            ("sub/.gitignore", "*.o\n"),
            (".mflowignore", "\u{FEFF}*.log\r\n\r\ndata/\r\n"),
        ],
    );
    repo.sh("git init -q nested").ok();
    let repo = repo.activated();
    repo.sh("mkdir target data; for f in target/x data/x sub/x.o x.log nested/x kept.o; do echo x > $f; done; echo x > swap; rm swap").ok();
    assert_eq!(changed_paths(&repo), ["kept.o"]);
}

#[test]
fn a_folder_that_is_moved_is_followed() {
    let repo = repo();
    repo.sh("mv src lib && mflow log && echo more >> lib/app.rs").ok();
    assert_eq!(changed_paths(&repo), ["lib/app.rs", "src/app.rs"]);
    repo.mflow("undo --path .").ok();
    assert_eq!(repo.sh("git status --porcelain").stdout, "");
}

#[test]
fn an_editor_that_saves_a_stale_buffer_is_noticed_and_the_agent_told() {
    let repo = repo();
    let a = repo.agent("a");
    a.edit("a.txt", "two", "TWO").silent();
    repo.write("a.txt", abc_with(&["nine"]));
    let restore = format!("restore {}", repo.await_event("edit.lost", 1)["change"]);
    a.read("src/app.rs").noted(&restore);
    repo.mflow(&restore).ok();
    assert_eq!(repo.read("a.txt"), abc_with(&["two", "nine"]));
}

#[test]
fn lines_that_are_committed_or_come_straight_back_are_not_lost() {
    let repo = repo();
    let a = repo.agent("a");
    a.edit("a.txt", "two", "TWO").silent();
    repo.sh("git stash -q && mflow log && git stash pop -q && mflow log").ok();
    a.read("a.txt").silent();
    assert_eq!(repo.mflow("status --json").data()["journal"]["unresolvedLosses"], 0);
    repo.sh("git commit -qam work").ok();
    repo.write("a.txt", ABC);
    a.read("a.txt").silent();
}

#[test]
fn what_changed_while_there_was_no_coordinator_is_found() {
    let repo = repo();
    repo.agent("a").edit("a.txt", "two", "TWO").silent();
    repo.kill_coordinator();
    repo.write("a.txt", ABC);
    repo.mflow("diff --last 1").ok().says("-TWO\n+two");
}

#[test]
fn after_lost_events_a_scan_finds_the_changes() {
    let repo = repo();
    let pid = repo.coordinator_pid();
    signal(pid, Signal::STOP);
    // More events than the system queues for a reader that doesn't read.
    let queued = std::fs::read_to_string("/proc/sys/fs/inotify/max_queued_events")
        .map_or(16_384, |most| most.trim().parse().unwrap());
    for _ in 0..=queued / 2 {
        repo.write("noise", "");
        std::fs::remove_file(repo.top.join("noise")).unwrap();
    }
    repo.sh("echo x > a.txt; rm src/app.rs").ok();
    signal(pid, Signal::CONT);
    assert_eq!(changed_paths(&repo), ["a.txt", "src/app.rs"]);
    repo.mflow("diff").says("-nine").says("-fn main");
}

#[test]
fn a_worktree_that_is_made_again_in_the_same_place_is_watched_again() {
    let repo = Scratch::repository(MFLOW, &[(".gitignore", "*.log\n")]).activated();
    for name in ["first", "second"] {
        repo.sh("git worktree add -q --detach ../w && mflow -C ../w log").ok();
        repo.sh(&format!("echo x > ../w/{name}; mflow -C ../w log")).ok().says(name);
        repo.sh("git worktree remove --force ../w && mflow log").ok();
    }
}
