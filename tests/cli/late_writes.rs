//! Writes that land after their lease has ended, as after a long permission prompt.

use mflow_testkit::{Agent, Call, Scratch};

use crate::{ABC, abc_with, repo};

/// `a`'s write of `content` has passed the guard and lost its lease.
fn at_a_prompt(content: &str) -> (Scratch, Call, Agent) {
    let repo = repo();
    repo.agent("a").read("a.txt");
    let late = repo.agent("a").writing("a.txt", content);
    late.before().silent();
    repo.mflow("unlock --force a.txt").ok();
    let b = repo.agent("b");
    (repo, late, b)
}

#[test]
fn an_edit_lease_expires_and_what_the_late_write_drops_is_put_back() {
    let repo = repo();
    let (late, b) = (repo.agent("a").writing("a.txt", &abc_with(&["eight"])), repo.agent("b"));
    late.before().silent();
    b.edit("a.txt", "two", "TWO").silent();
    assert_eq!(repo.events("lock.expired").len(), 1);
    late.finish().noted("put the overwritten lines back");
    assert_eq!(repo.read("a.txt"), abc_with(&["two", "eight"]));
    b.read("src/app.rs").noted("put the overwritten lines back");
    assert_eq!(repo.mflow("blame a.txt --json").items()[1]["agent"], "claude:b");
}

#[test]
fn a_late_write_that_is_itself_overwritten_is_put_back() {
    let (repo, late, b) = at_a_prompt(&abc_with(&["eight"]));
    let prompt = b.writing("a.txt", &abc_with(&["two"]));
    prompt.before().silent();
    let response = late.run();
    prompt.finish().passed();
    late.after(response).noted("put the overwritten lines back");
    assert_eq!(repo.read("a.txt"), abc_with(&["two", "eight"]));
}

#[test]
fn two_appends_are_both_kept_once() {
    let (repo, late, b) = at_a_prompt(&format!("{ABC}late\n"));
    b.write("a.txt", &format!("{ABC}prompt\n")).silent();
    late.finish();
    assert_eq!(repo.read("a.txt"), format!("{ABC}prompt\nlate\n"));
}

#[test]
fn where_the_changes_overlap_both_versions_are_kept_and_both_agents_told() {
    let (repo, late, b) = at_a_prompt(&ABC.replace("two", "late"));
    b.write("a.txt", &abc_with(&["two", "eight"])).silent();
    late.finish().noted("--force");
    assert_eq!(repo.read("a.txt"), abc_with(&["eight"]).replace("two", "late"));
    let id = &repo.events("edit.lost")[0]["change"];
    b.read("src/app.rs").noted(&format!("mflow restore {id}"));
    repo.mflow(&format!("restore {id}")).exits(4);
    repo.mflow(&format!("restore {id} --force")).ok();
    assert_eq!(repo.read("a.txt"), abc_with(&["two", "eight"]));
}

#[test]
fn a_late_anchored_edit_needs_no_repair() {
    let repo = repo();
    let late = repo.agent("a").editing("a.txt", "eight", "EIGHT");
    late.before().silent();
    repo.mflow("unlock --force a.txt").ok();
    repo.agent("b").edit("a.txt", "seven", "SEVEN").silent();
    late.finish().passed();
    assert_eq!(repo.read("a.txt"), abc_with(&["seven", "eight"]));
    assert!(repo.events("edit.repaired").is_empty());
}

#[test]
fn a_person_who_edits_during_the_prompt_loses_nothing() {
    let (repo, late, _) = at_a_prompt(&abc_with(&["eight"]));
    repo.write("a.txt", abc_with(&["two"]));
    repo.await_event("edit.external", 1);
    late.finish().noted("outside mflow");
    assert_eq!(repo.read("a.txt"), abc_with(&["two", "eight"]));
}

#[test]
fn a_write_that_was_denied_is_not_repaired_into_the_file() {
    let (repo, _, b) = at_a_prompt(&abc_with(&["eight"]));
    b.edit("a.txt", "two", "TWO").silent();
    repo.agent("a").event("UserPromptSubmit");
    assert_eq!(repo.read("a.txt"), abc_with(&["two"]));
}

#[test]
fn a_repair_outlives_the_coordinator_and_the_late_agents_session() {
    let (repo, late, b) = at_a_prompt(&abc_with(&["eight"]));
    b.edit("a.txt", "two", "TWO").silent();
    repo.kill_coordinator();
    late.run();
    repo.agent("a").event("SessionEnd");
    assert_eq!(repo.read("a.txt"), abc_with(&["two", "eight"]));
}
