//! A write that the journal catches half-way is still one change.

use mflow_testkit::Scratch;
use serde_json::json;

use crate::{ABC, abc_with, repo};

/// Leaves `a.txt` as each of `states`, which the journal gets to see.
fn pass_through(repo: &Scratch, states: &[&str]) {
    for state in states {
        repo.write("a.txt", state);
        repo.mflow("log").ok();
    }
}

/// `a` and then `b` regenerate the file with `command`. Returns what `b` leaves.
fn regenerate_twice(repo: &Scratch, command: &str, is_streamed: bool) -> String {
    let (first, second) = (abc_with(&["two"]), abc_with(&["two"]) + "extra\n");
    for (name, result) in [("a", &first), ("b", &second)] {
        repo.agent(name).read("a.txt");
        let call = repo.agent(name).running(command);
        call.before().passed();
        pass_through(repo, &["", if is_streamed { &result[..14] } else { "" }, result]);
        call.after(json!({}));
    }
    assert_eq!(repo.mflow("log --json").items().len(), 2);
    assert_eq!(repo.mflow("status --json").data()["journal"]["unresolvedLosses"], 0);
    second
}

#[test]
fn a_slow_generators_work_is_committed_and_undone_as_its_net_change() {
    for command in ["./generate > a.txt", "./script"] {
        for is_streamed in [false, true] {
            let (committed, undone) = (repo(), repo());
            let last = regenerate_twice(&committed, command, is_streamed);
            committed.mflow("commit --agent claude:a --unsure take -m a").ok();
            assert_eq!(committed.sh("git show HEAD:a.txt").stdout, abc_with(&["two"]));
            assert_eq!(committed.read("a.txt"), last);

            regenerate_twice(&undone, command, is_streamed);
            undone.mflow("undo --agent claude:a --unsure take").ok();
            assert_eq!(undone.read("a.txt"), format!("{ABC}extra\n"));
        }
    }
}

#[test]
fn a_persons_slow_save_leaves_an_agents_lines_its_own() {
    let repo = repo();
    repo.agent("a").edit("a.txt", "two", "TWO");
    pass_through(&repo, &["", &abc_with(&["two", "nine"])]);
    repo.agent("a").read("a.txt").silent();
    repo.mflow("undo --agent claude:a").ok();
    assert_eq!(repo.read("a.txt"), abc_with(&["nine"]));
}

#[test]
fn a_file_that_is_emptied_and_then_written_by_an_agent_has_both_changes() {
    let repo = repo();
    pass_through(&repo, &[""]);
    repo.agent("a").bash("echo new >> a.txt").passed();
    let log = repo.mflow("log --json").items();
    assert_eq!((log.len(), &log[0]["agent"]), (2, &json!("claude:a")));
}

#[test]
fn new_content_that_is_caught_half_written_is_undone_whole() {
    for (file, earlier) in [("a.txt", Some(ABC)), ("new.txt", None)] {
        let repo = repo();
        repo.sh(&format!("(echo 1; mflow log >&2; echo 2; mflow log >&2; echo 3) > {file}")).ok();
        assert_eq!(repo.mflow("log --json").items().len(), 1);
        repo.mflow("undo --last 1").ok();
        assert_eq!(repo.sh(&format!("cat {file}")).stdout, earlier.unwrap_or_default());
    }
}

#[test]
fn a_persons_line_after_a_scripts_finished_write_is_a_change_of_its_own() {
    let repo = repo();
    let script = repo.agent("a").running("./script");
    script.before().passed();
    pass_through(&repo, &[&abc_with(&["two"])]);
    repo.sh("echo mine >> a.txt").ok();
    script.after(json!({}));
    repo.mflow("assign 1 --to claude:a").ok();
    repo.mflow("commit --agent claude:a --unsure leave -m two").ok();
    assert_eq!(repo.sh("git show HEAD:a.txt").stdout, abc_with(&["two"]));
}

#[test]
fn a_file_that_a_command_is_still_writing_is_left_out_of_a_commit() {
    for (file, start) in [("a.txt", ":"), ("a.txt", "echo 1"), ("new.txt", ":")] {
        let repo = repo();
        let a = repo.agent("a");
        a.write("done.txt", "done\n").passed();
        a.running(&format!("./generate > {file}")).before().passed();
        let commit = format!("({start}; mflow commit --agent claude:a -m a >&2; :) > {file}");
        repo.sh(&commit).ok().says(&format!("still writing it: {file}"));
        assert_eq!(repo.sh("git show --name-only --format=").stdout, "done.txt\n");
    }
}

#[test]
fn a_file_that_is_caught_missing_while_git_replaces_it_was_never_deleted() {
    let repo = repo();
    repo.sh("git switch -qc other && sed -i s/nine/NINE/ a.txt && git commit -qam nine").ok();
    repo.sh("git switch -q main && mflow log").ok();
    repo.agent("a").edit("a.txt", "two", "TWO").passed();
    repo.sh("git stash -q && mflow log").ok();
    // Git runs the filter between deleting the file and writing it.
    let filter = "test -e a.txt || ! mkdir ../once || mflow log >&2; cat";
    repo.sh(&format!(
        "echo 'a.txt filter=spy' > .git/info/attributes &&
        git -c filter.spy.smudge='{filter}' merge -q other && test -d ../once && git stash pop -q"
    ))
    .ok();
    let log = repo.mflow("log --json").items();
    assert!(log.iter().all(|change| change["after"].is_string()), "{log:#?}");
    repo.mflow("undo --agent claude:a").ok();
    assert_eq!(repo.read("a.txt"), abc_with(&["nine"]));
}
