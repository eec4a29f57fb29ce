//! `mflow apply-patch`.

use std::fs;

use mflow_testkit::{Signal, signal};
use serde_json::json;

use crate::{ABC, abc_with, repo};

fn envelope(body: &str) -> String {
    format!("*** Begin Patch\n{body}\n*** End Patch\n")
}

const EVERYTHING: &str = "*** Add File: docs/new.md\n+new\n*** Update File: a.txt\n*** Move to: b.txt\n@@\n-two\n+TWO\n*** Delete File: src/app.rs";

#[test]
fn a_patch_leases_every_path_both_ends_of_a_move_included() {
    let repo = repo();
    repo.sh("chmod +x a.txt").ok();
    repo.mflow("claim b.txt --as lead").ok();
    repo.pipe("apply-patch", envelope(EVERYTHING)).exits(1).says("lead has a claim");
    assert!(!repo.has("docs"));
    repo.pipe("apply-patch --as lead", envelope(EVERYTHING)).ok();
    assert_eq!(
        repo.events("lock.granted")[1]["paths"],
        json!(["a.txt", "b.txt", "docs/new.md", "src/app.rs"])
    );
    assert_eq!(
        (repo.read("b.txt"), repo.has("a.txt"), repo.has("src/app.rs")),
        (abc_with(&["two"]), false, false)
    );
    repo.sh(
        "test -x b.txt && mflow undo --as lead && test -x a.txt && test -f src/app.rs && test ! -e b.txt",
    )
    .ok();
}

#[test]
fn only_the_bytes_that_were_asked_for_change() {
    let cases: [(&[u8], &[u8]); 6] = [
        (b"a\r\nb\r\nc\r\n", b"a\r\nB\r\nnew\r\nc\r\n"),
        (b"\xEF\xBB\xBFa\nb\n", b"\xEF\xBB\xBFa\nB\nnew\n"),
        (b"a\nb", b"a\nB\nnew"),
        (b"\ta \t\nb\n\tc\n", b"\ta \t\nB\nnew\n\tc\n"),
        (b"caf\xE9\na\nb\n", b"caf\xE9\na\nB\nnew\n"),
        (b"x\r\na\nb\ny\r\n", b"x\r\na\nB\nnew\ny\r\n"),
    ];
    let repo = repo();
    let patch = envelope("*** Update File: f\n@@\n a\n-b\n+B\n+new");
    for (before, after) in cases {
        for patch in [patch.clone(), format!("\u{FEFF}\r\n{}", patch.replace('\n', "\r\n"))] {
            repo.write("f", before);
            repo.pipe("apply-patch --as a", patch).ok();
            assert_eq!(fs::read(repo.top.join("f")).unwrap(), after);
        }
    }
}

#[test]
fn a_patch_whose_last_hunk_fails_changes_nothing() {
    let repo = repo();
    let patch = envelope(
        "*** Add File: new.txt\n+new\n*** Update File: a.txt\n@@\n-two\n+TWO\n@@\n-absent\n+x",
    );
    repo.pipe("apply-patch", patch).exits(4).says("a.txt: hunk 2 doesn't match").says("absent");
    assert_eq!(repo.sh("git status --porcelain").stdout, "");
}

#[test]
fn a_write_that_fails_undoes_the_earlier_ones() {
    let repo = repo();
    let patch =
        envelope("*** Update File: a.txt\n@@\n-two\n+TWO\n*** Add File: src/app.rs/inside\n+x");
    repo.pipe("apply-patch", patch).exits(5).says("src/app.rs/inside");
    assert_eq!(repo.read("a.txt"), ABC);
}

#[test]
fn a_coordinator_that_dies_between_two_files_finishes_the_patch_once() {
    let repo = repo();
    let names: Vec<_> = (1000..2000).map(|number| format!("many/{number}")).collect();
    repo.write(
        "../patch",
        envelope(
            &names.iter().map(|name| format!("*** Add File: {name}\n+x\n")).collect::<String>(),
        ),
    );
    let pid = repo.coordinator_pid();
    let client = repo.spawn("apply-patch ../patch");
    while !repo.has(&names[1]) {
        std::thread::yield_now();
    }
    signal(pid, Signal::KILL);
    client.finish().ok();
    assert!(names.iter().all(|name| repo.read(name) == "x\n"));
    assert_eq!(repo.mflow("log --json").items().len(), names.len());
    assert_eq!(fs::read_dir(repo.top.join("many")).unwrap().count(), names.len());
}

#[test]
fn a_hunk_that_matches_twice_is_refused_with_its_candidates() {
    let repo = repo();
    repo.write("f", "fn a\nx\nfn b\nx\n");
    repo.pipe("apply-patch", envelope("*** Update File: f\n@@\n-x\n+y"))
        .exits(4)
        .says("f: hunk 1 matches at lines 2, 4");
    repo.pipe("apply-patch", envelope("*** Update File: f\n@@ fn b\n-x\n+y")).ok();
    assert_eq!(repo.read("f"), "fn a\nx\nfn b\ny\n");
}

#[test]
fn links_survive_and_their_targets_change() {
    let repo = repo();
    repo.sh("ln -s a.txt soft && ln src/app.rs hard").ok();
    repo.pipe(
        "apply-patch",
        envelope("*** Update File: soft\n@@\n-two\n+TWO\n*** Update File: hard\n@@\n+// end"),
    )
    .ok();
    repo.sh("test -L soft && test hard -ef src/app.rs").ok();
    assert_eq!(
        (repo.read("a.txt"), repo.read("src/app.rs").as_str()),
        (abc_with(&["two"]), "fn main() {}\n// end\n")
    );
}

#[test]
fn a_patch_cannot_leave_the_worktree() {
    let repo = repo();
    repo.sh("ln -s .. up").ok();
    for path in [
        "../escaped",
        "up/escaped",
        repo.outside("escaped").to_str().unwrap(),
        ".git/hooks/pre-commit",
        "src/../.GIT/config",
    ] {
        repo.pipe("apply-patch", envelope(&format!("*** Add File: {path}\n+x")))
            .exits(4)
            .says("outside the worktree");
    }
    assert!(!repo.outside("escaped").exists());
}

#[test]
fn a_patch_passes_the_guard_as_the_agent_that_runs_it() {
    let repo = repo();
    let a = repo.agent("a");
    a.read("a.txt");
    repo.agent("b").edit("a.txt", "two", "  two");
    let apply =
        |body: &str| a.bash(&format!("mflow apply-patch <<'EOF'\n{}EOF", envelope(body))).output;
    assert!(
        apply("*** Update File: a.txt\n@@\n-two\n+2").contains("changed by claude:b"),
        "a loose match would undo the indent"
    );
    assert!(apply("*** Delete File: a.txt").contains("changed by claude:b"));
    assert!(apply("*** Update File: a.txt\n@@\n-nine\n+NINE").contains("changed a.txt"));
    assert_eq!(repo.mflow("log --last 1 --json").items()[0]["agent"], "claude:a");
}

#[test]
fn what_git_diff_prints_applies() {
    let repo = repo();
    let change = "git mv a.txt 'caf\u{e9} b.txt'; echo ten >> caf*; chmod +x src/app.rs; printf 'no end' > new; touch empty; git add -A";
    repo.sh(&format!(
        "git clone -q . ../other && (cd ../other; {change}; git diff --cached) | mflow apply-patch"
    ))
    .ok();
    repo.sh("git add -A && test $(git write-tree) = $(git -C ../other write-tree)").ok();
}

#[test]
fn a_malformed_patch_is_named_by_its_line() {
    let repo = repo();
    repo.pipe("apply-patch", envelope("*** Update File: a.txt\n@@\ntwo"))
        .exits(2)
        .says("line 4 of the patch");
    repo.pipe("apply-patch", "*** Begin Patch\n*** Add File: x\n+cut short")
        .exits(2)
        .says("End Patch");
    repo.pipe("apply-patch", "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-one\n+ONE\n+extra\n")
        .exits(2)
        .says("more lines");
    repo.pipe("apply-patch", "hello").exits(2).says("changes no file");
}

#[test]
fn a_diff_that_disagrees_with_the_files_or_its_own_counts_is_refused() {
    let repo = repo();
    let surplus = "--- a/a.txt\n+++ b/a.txt\n@@ -2,1 +2,1 @@\n-two\n+2\n three\n-four\n+4\n";
    repo.pipe("apply-patch", surplus).exits(2).says("more lines");
    repo.pipe("apply-patch", "--- a/a.txt\n+++ /dev/null\n@@ -1 +0,0 @@\n-one\n")
        .exits(4)
        .says("doesn't list");
    repo.pipe("apply-patch", "--- /dev/null\n+++ b/a.txt\n@@ -0,0 +1 @@\n+new\n")
        .exits(4)
        .says("exists already");
    repo.pipe("apply-patch", envelope("*** Update File: src/app.rs\n*** Move to: a.txt"))
        .exits(4)
        .says("exists already");
    assert_eq!(repo.read("a.txt"), ABC);
}
