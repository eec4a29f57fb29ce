//! Losses that mflow can't prevent, and must notice and keep.

use mflow_testkit::Scratch;

use crate::{ABC, MFLOW, abc_with, repo};

fn last_kept(repo: &Scratch) -> u64 {
    repo.mflow("log --kept --json").ok().items()[0]["id"].as_u64().unwrap()
}

fn losses(repo: &Scratch) -> u64 {
    repo.mflow("log").ok();
    repo.mflow("status --json").data()["journal"]["unresolvedLosses"].as_u64().unwrap()
}

#[test]
fn a_stale_save_is_a_loss_also_if_the_line_stands_elsewhere_or_was_only_deleted() {
    for (old, new) in [("eight\n", "eight\ntwo\n"), ("five\n", "")] {
        let (repo, edited) = (repo(), ABC.replace(old, new));
        let a = repo.agent("a");
        a.edit("a.txt", old, new).silent();
        repo.write("a.txt", ABC);
        a.read("a.txt").noted("mflow restore");
        repo.mflow(&format!("restore {}", last_kept(&repo))).ok();
        assert_eq!(repo.read("a.txt"), edited);
    }
}

#[test]
fn a_save_during_an_agents_command_is_not_taken_for_its_own() {
    let repo = repo();
    let a = repo.agent("a");
    a.read("a.txt");
    let tests = a.running("./run-the-tests");
    tests.before().silent();
    repo.write("a.txt", abc_with(&["nine"]));
    tests.finish().silent();
    a.write("a.txt", &abc_with(&["one"])).refused("NINE");
    assert_eq!((losses(&repo), repo.read("a.txt")), (0, abc_with(&["nine"])));
}

#[test]
fn a_loss_that_was_meant_can_be_dismissed() {
    let repo = repo();
    repo.agent("a").edit("a.txt", "two", "TWO").silent();
    repo.write("a.txt", ABC);
    assert_eq!(losses(&repo), 1);
    repo.mflow("restore 1 --dismiss").exits(2);
    repo.mflow(&format!("restore {} --dismiss", last_kept(&repo))).ok();
    assert_eq!((losses(&repo), repo.read("a.txt")), (0, ABC.to_owned()));
}

#[test]
fn a_change_whose_loss_was_meant_is_not_committed_for_its_agent() {
    let repo = repo();
    repo.agent("a").edit("a.txt", "two", "TWO").silent();
    repo.write("a.txt", abc_with(&["nine"]));
    repo.mflow(&format!("restore {} --dismiss", last_kept(&repo))).ok();
    repo.agent("a").edit("a.txt", "five", "FIVE").passed();
    repo.mflow("commit --agent claude:a -m five").ok();
    assert_eq!(repo.sh("git show HEAD:a.txt").stdout, abc_with(&["five"]));
    repo.mflow("commit 2 -m nine").ok();
    assert_eq!(repo.sh("git status --short a.txt").stdout, "");
}

#[test]
fn a_loss_is_listed_for_each_agent_that_lost_lines() {
    let repo = repo();
    repo.agent("a").edit("a.txt", "two", "TWO").silent();
    repo.agent("b").edit("a.txt", "five", "FIVE").passed();
    repo.write("a.txt", abc_with(&["nine"]));
    for agent in ["claude:a", "claude:b"] {
        let kept = repo.mflow(&format!("log --kept --json --agent {agent}")).ok().items();
        assert_eq!(kept.len(), 1, "{agent}");
    }
}

#[test]
fn an_ignored_file_that_a_command_replaces_or_removes_can_be_restored() {
    let repo = Scratch::repository(MFLOW, &[(".gitignore", ".env\n")]).activated();
    repo.write(".env", "KEY=1\n");
    for command in ["echo > .env", "rm .env"] {
        repo.agent("a").bash(command).silent();
        assert_eq!(losses(&repo), 0);
        repo.mflow(&format!("restore {} --force", last_kept(&repo))).ok();
        assert_eq!(repo.read(".env"), "KEY=1\n");
        repo.mflow("remove --purge").ok();
        repo.mflow("start").ok();
    }
}

#[test]
fn a_late_write_loses_no_line_that_both_new_functions_have() {
    let repo = repo();
    let test = |name| format!("def {name}():\n    db = connect()\n    check({name})\n");
    let a = repo.agent("a");
    a.read("a.txt");
    let late = a.writing("a.txt", &format!("{ABC}{}", test("first")));
    late.before().silent();
    repo.mflow("unlock --force a.txt").ok();
    repo.agent("b").edit("a.txt", "nine\n", &format!("nine\n{}", test("second"))).passed();
    late.finish().noted("put the overwritten lines back");
    let text = repo.read("a.txt");
    assert!(text.contains(&test("first")) && text.contains(&test("second")), "{text}");
}

#[test]
fn taking_out_a_committed_line_is_no_loss_though_an_equal_one_is_uncommitted() {
    let repo = repo();
    let a = repo.agent("a");
    a.edit("a.txt", "one\n", "one\ncheck\n").silent();
    a.bash("git commit -qam check").silent();
    a.edit("a.txt", "nine\n", "nine\ncheck\n").silent();
    repo.write("a.txt", format!("{ABC}check\n"));
    assert_eq!(losses(&repo), 0);
}

#[test]
fn a_command_that_changes_every_line_loses_only_the_edit_that_it_takes_back() {
    let rows: String = (0..40).map(|number| format!("{number},row\n")).collect();
    let repo = mflow_testkit::Scratch::repository(crate::MFLOW, &[("d.csv", &rows)]).activated();
    repo.agent("c").edit("d.csv", "\n20,", "\n20c,").silent();
    repo.agent("a").bash("sed -i s/row/ROW/ d.csv").passed();
    assert!(repo.mflow("log --kept --json").items().is_empty(), "{}", repo.mflow("log").stdout);

    repo.agent("c").edit("d.csv", "\n30,", "\n30c,").passed();
    repo.agent("a").bash("sed -i 's/ROW/Row/; s/30c/30/' d.csv").passed();
    let lost = repo.mflow("log --kept --json").items()[0]["id"].clone();
    repo.mflow(&format!("restore {lost}")).exits(4);
    repo.mflow(&format!("restore {lost} --force")).ok();
    assert!(repo.read("d.csv").contains("29,Row\n30c,ROW\n31,Row\n"), "{}", repo.read("d.csv"));
}

#[test]
fn a_line_that_a_stale_save_rewrote_too_is_restored_only_by_force() {
    let repo = crate::repo();
    repo.agent("a").edit("a.txt", "two", "TWO");
    repo.write("a.txt", ABC.replace("two", "second"));
    let id = repo.mflow("log --kept --json").items()[0]["id"].clone();
    repo.agent("a").read("a.txt").noted("--force");
    repo.mflow(&format!("restore {id}")).exits(4);
    repo.mflow(&format!("restore {id} --force")).ok();
    assert_eq!(repo.read("a.txt"), abc_with(&["two"]));
}
