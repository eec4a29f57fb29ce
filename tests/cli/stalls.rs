//! Slow work on one file holds up only those who need that file.

use mflow_testkit::{Scratch, Signal, await_exit, signal};
use serde_json::json;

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

#[test]
fn a_version_that_comes_and_goes_while_a_worker_has_its_file_is_journaled() {
    let (repo, _) = behind_a_stuck_filter();
    repo.write("s.enc", abc_with(&["two", "five"]));
    // This is served only after the coordinator has given up waiting for `s.enc`.
    repo.mflow("log --path a.txt").ok();
    repo.write("s.enc", abc_with(&["two", "nine"]));
    repo.sh("echo go > ../gate").ok();
    repo.mflow("diff --path s.enc").ok().says("+FIVE").says("+NINE");
}

#[test]
fn a_stash_that_is_examined_only_after_the_pull_and_the_pop_is_still_gits() {
    let repo =
        Scratch::repository(MFLOW, &[("s.enc", ABC), (".gitattributes", "*.enc filter=slow\n")]);
    repo.sh("git switch -qc ahead && sed -i s/nine/NINE/ s.enc && git commit -qam nine && git switch -q main").ok();
    let repo = repo.activated();
    repo.agent("a").edit("s.enc", "one", "ONE").silent();
    let filter = "if mkdir ../once; then echo > ../began; read go < ../gate; fi; cat";
    repo.sh(&format!("mkfifo ../began ../gate && git config filter.slow.smudge '{filter}'")).ok();
    repo.sh("sed -i s/five/FIVE/ s.enc && git add s.enc && cat ../began").ok();
    repo.sh("git stash -q && mflow log --path other && git merge -q ahead && git stash pop -q")
        .ok();
    repo.sh("echo go > ../gate").ok();
    repo.mflow("commit --agent claude:a -m one").ok();
    assert_eq!(repo.sh("git show HEAD:s.enc").stdout, abc_with(&["one", "nine"]));
}

#[test]
fn work_keeps_its_author_through_a_rebase_that_is_over_before_its_stash_is_examined() {
    for (upstream, name) in [("true", "s.enc"), ("git mv s.enc t.enc", "t.enc")] {
        let files = [("s.enc", ABC), (".gitattributes", "*.enc filter=slow\n")];
        let repo = Scratch::repository(MFLOW, &files);
        repo.sh(&format!(
            "git switch -qc ahead && sed -i s/nine/NINE/ s.enc && {upstream} && git commit -qam nine &&
            git switch -q main && touch own && git add own && git commit -qm own"
        ))
        .ok();
        let repo = repo.activated();
        repo.agent("a").edit("s.enc", "one", "ONE").silent();
        let filter = "if mkdir ../once; then echo > ../began; read go < ../gate; fi; cat";
        repo.sh(&format!("mkfifo ../began ../gate && git config filter.slow.smudge '{filter}'"))
            .ok();
        repo.sh("sed -i s/five/FIVE/ s.enc && git add s.enc && cat ../began").ok();
        repo.sh(
            "git stash -q && mflow log --path other && git rebase -q ahead && git stash pop -q",
        )
        .ok();
        repo.sh("echo go > ../gate").ok();
        repo.mflow("undo --agent claude:a").ok();
        assert_eq!(repo.read(name), abc_with(&["five", "nine"]));
    }
}

#[test]
fn an_agents_work_is_committed_and_undone_while_another_file_is_stuck() {
    let (repo, filter) = behind_a_stuck_filter();
    repo.agent("b").edit("a.txt", "one", "ONE").silent();
    repo.mflow("commit --agent claude:b -m one --no-verify").ok();
    repo.agent("b").edit("a.txt", "nine", "NINE").silent();
    repo.mflow("undo --agent claude:b").ok();
    assert!(mflow_platform::os::process(filter).is_some(), "they waited until git was ended");
    assert_eq!(repo.sh("git show HEAD:a.txt").stdout, repo.read("a.txt"));
    assert_eq!(repo.read("a.txt"), abc_with(&["one"]));
}

#[test]
fn a_large_undo_is_finished_and_journaled_once_whenever_the_coordinator_is_killed() {
    const FILES: usize = 600;
    let names: Vec<_> = (0..FILES).map(|number| format!("many/{number:03}")).collect();
    let files: Vec<_> = names.iter().map(|name| (name.as_str(), ABC)).collect();
    let repo = Scratch::repository(MFLOW, &files).activated();
    // Killed while it writes; while it journals, or just after.
    for (round, mark) in [&names[0], &names[FILES - 1]].into_iter().enumerate() {
        repo.agent("a").bash("sed -i s/one/ONE/ many/*").passed();
        let (coordinator, undo) =
            (repo.coordinator_pid(), repo.spawn("undo --agent claude:a --json"));
        repo.sh(&format!("until grep -q one {mark}; do :; done; kill -9 {coordinator}")).ok();
        repo.agent("b").write("other", &round.to_string()).silent();
        undo.finish().ok();
        assert_eq!(repo.sh("git status --short many").stdout, "");
        let count = |kind| repo.events(kind).iter().filter(|it| it["paths"][0] != "other").count();
        assert_eq!((count("edit.applied"), count("edit.external")), (2 * FILES * (round + 1), 0));
    }
}

/// More than the coordinator takes from its watcher at once.
#[test]
fn a_flood_of_changes_keeps_its_author_when_another_command_begins_right_after() {
    const FILES: usize = 1500;
    let names: Vec<_> = (0..FILES).map(|number| format!("many/{number}.txt")).collect();
    let files: Vec<_> = names.iter().map(|name| (name.as_str(), "old\n")).collect();
    let repo = Scratch::repository(MFLOW, &files).activated();
    repo.mflow("log").ok();
    let (flood, next) = (repo.agent("a").running("./generate"), repo.agent("b").running("./other"));
    flood.before().passed();
    let coordinator = repo.coordinator_pid();
    // It then hears of all of them together.
    signal(coordinator, Signal::STOP);
    names.iter().for_each(|name| repo.write(name, "new\n"));
    signal(coordinator, Signal::CONT);
    next.before().passed();
    flood.after(json!({}));
    let changes = repo.mflow("log --json").items();
    assert_eq!(changes.len(), FILES);
    assert!(changes.iter().all(|change| change["candidates"] == json!(["claude:a"])));
}
