//! What scripts rely on: the JSON envelope, exit statuses and help.

use crate::{MFLOW, repo};
use mflow_testkit::Scratch;

#[test]
fn every_json_line_has_the_envelope_and_the_last_is_the_result() {
    let repo = repo();
    repo.agent("a").edit("a.txt", "one", "ONE");
    for words in [
        "lock a.txt",
        "locks",
        "unlock a.txt",
        "events",
        "status",
        "doctor",
        "log",
        "diff",
        "blame a.txt",
        "show 1",
        "undo",
        "stop",
        "start",
    ] {
        let run = repo.mflow(&format!("--format json {words}"));
        let lines = run.json();
        for line in &lines {
            let keys: Vec<_> = line.as_object().unwrap().keys().collect();
            assert_eq!(
                keys,
                ["protocol", "kind", "event", "eventID", "timestamp", "sessionID", "data"]
            );
            assert_eq!(line["protocol"], "mflow.cli.v1");
        }
        assert!(lines.last().unwrap()["kind"] != "event" && run.stderr.is_empty(), "{run:#?}");
    }
    assert_eq!(repo.mflow("lock b.txt --json -- echo noise").ok().json().len(), 1);
}

#[test]
fn errors_are_json_too_with_a_code_a_message_and_a_hint() {
    let repo = repo();
    for words in [
        "lock",
        "nonsense",
        "lock a --duration 0s",
        "lock a --timeout soon",
        "lock a --priority 10",
        "log --last 0",
        "events --since x",
        "-C missing locks",
    ] {
        let error = repo.mflow(&format!("--json {words}")).exits(2).data();
        assert!(
            error["code"] == "usage" && error["message"] != "" && error["hint"] != "",
            "{error}"
        );
    }
}

#[test]
fn events_resume_after_a_cursor() {
    let repo = repo();
    repo.mflow("lock a.txt").ok();
    let cursor = repo.mflow("events --json").data()["cursor"].take();
    repo.mflow("unlock a.txt").ok();
    let later = repo.mflow(&format!("events --json --since {}", cursor.as_str().unwrap())).json();
    assert_eq!((later.len(), later[0]["event"].as_str()), (2, Some("lock.released")));
}

#[test]
fn names_and_reasons_cannot_steer_the_terminal() {
    let repo = repo();
    repo.mflow("claim \u{1b}]0;x --as \u{1b}[2J --reason one\nline").ok();
    for words in ["locks", "status", "events", "lock . --as b"] {
        let run = mflow_testkit::Running::start(
            repo.command(MFLOW).args(words.split(' ')).env("CLICOLOR_FORCE", "1"),
            b"",
        )
        .finish()
        .says("one\\nline");
        assert!(!format!("{}{}", run.stdout, run.stderr).contains("\u{1b}[2J"), "{run:#?}");
    }
}

#[test]
fn every_command_has_help_with_an_example_and_completions() {
    let folder = Scratch::folder(MFLOW, "plain");
    let (help, completions) =
        (folder.mflow("--help").ok().stdout, folder.mflow("completions bash").ok().stdout);
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next())
        .collect();
    assert!(commands.len() > 20);
    for command in commands.into_iter().filter(|command| *command != "help") {
        folder.mflow(&format!("{command} --help")).ok().says("Example");
        assert!(completions.contains(command));
    }
}

#[test]
fn the_demo_loses_edits_only_without_mflow_and_leaves_nothing_behind() {
    let folder = Scratch::folder(MFLOW, "plain");
    let tally = folder.mflow("demo --json").ok().data();
    assert!(
        tally["without"]["lost"].as_u64() > Some(0) && tally["with"]["refusals"].as_u64() > Some(0),
        "{tally}"
    );
    assert_eq!(
        (tally["with"]["reported"].as_u64(), tally["with"]["lost"].as_u64()),
        (Some(16), Some(0))
    );
    assert_eq!(
        folder.sh("ls -A . $TMPDIR | grep -c mflow").stdout.trim(),
        "1",
        "only the scratch folder's own name"
    );
}

#[test]
fn every_command_has_a_man_page_with_its_options() {
    let repo = repo();
    repo.mflow("man ../man").ok();
    assert!(repo.read("../man/mflow.1").contains("mflow\\-activate(1)"));
    assert!(repo.read("../man/mflow-session-send.1").contains("\\-\\-async"));
    repo.mflow("completions bash").ok().says("--async");
}
