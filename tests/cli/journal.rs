//! What the journal keeps under pressure, and what it makes of files that git doesn't look at.

use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};

use mflow_testkit::Scratch;

use crate::{ABC, MFLOW, abc_with, repo};

#[test]
fn a_busy_file_neither_fills_the_store_nor_evicts_uncommitted_work() {
    const MOST_BYTES: u64 = 16 << 20;
    let config = (".mflow/config.toml", "[journal]\nmax_mib = 16");
    let repo = Scratch::repository(MFLOW, &[("a.txt", ABC), config]).activated();
    let a = repo.agent("a");
    a.edit("a.txt", "two", "TWO");
    a.event("SessionEnd");
    repo.write("a.txt", abc_with(&["two", "nine"]));
    let (mut rng, mut noise) = (ChaCha8Rng::seed_from_u64(1), vec![0; 512 << 10]);
    for _ in 0..100 {
        rng.fill_bytes(&mut noise);
        repo.write("dev.db", &noise);
        repo.mflow("log --last 1").ok();
        let size =
            |name| repo.top.join(".git/mflow").join(name).metadata().map_or(0, |it| it.len());
        let size = size("store.sqlite") + size("store.sqlite-wal");
        assert!(size <= MOST_BYTES, "{size} bytes");
    }
    repo.mflow("commit --agent claude:a -m a").ok();
    repo.mflow("undo --path a.txt").ok();
    assert_eq!(repo.read("a.txt"), abc_with(&["two"]));
}

#[test]
fn an_event_of_an_unknown_kind_is_passed_over() {
    let repo = repo();
    repo.agent("a").edit("a.txt", "two", "TWO");
    repo.mflow("stop").ok();
    let store = rusqlite::Connection::open(repo.top.join(".git/mflow/store.sqlite")).unwrap();
    assert!(
        store
            .execute(
                "UPDATE events SET kind = 'of.a.later.release' WHERE kind = 'lock.granted'",
                []
            )
            .unwrap()
            > 0
    );
    drop(store);
    repo.mflow("events").ok().says("edit.applied");
    repo.mflow("blame a.txt").ok().says("claude:a");
}

#[test]
fn undo_brings_back_the_bytes_that_were_on_disk_and_never_the_blob() {
    for hide in [
        "git update-index --skip-worktree f",
        "git update-index --assume-unchanged f",
        "git config filter.strip.clean 'grep -v mine' && echo 'f filter=strip' >.gitattributes && git add f",
    ] {
        let repo = Scratch::repository(MFLOW, &[("f", "shared\n")]);
        repo.sh(&format!("echo mine >>f && {hide}")).ok();
        let repo = repo.activated();
        repo.write("f", "overwritten\n");
        repo.mflow("undo").ok();
        assert_eq!(repo.read("f"), "shared\nmine\n", "{hide}");
    }
}

#[test]
fn a_write_is_refused_while_the_state_folder_cannot_be_looked_into() {
    let repo = repo();
    repo.mflow("stop").ok();
    // Root may read any folder, but nobody can follow a link to itself.
    repo.sh("mv .git/mflow .git/moved && ln -s mflow .git/mflow").ok();
    repo.agent("a").write("a.txt", "new\n").refused("mflow");
}

#[test]
fn an_agent_cannot_reach_a_setting_through_apply_patch_and_a_person_can() {
    let repo = repo();
    let patch = "*** Begin Patch\n*** Add File: .claude/settings.json\n+{}\n*** End Patch\n";
    repo.agent("a").read("a.txt");
    repo.pipe("apply-patch --as claude:a", patch).exits(4).says(".claude/settings.json");
    repo.pipe("apply-patch", patch).ok();
}

#[test]
fn blame_names_no_wrong_author_where_the_bytes_of_versions_are_gone() {
    let repo = repo();
    for (agent, word) in [("a", "one"), ("b", "five"), ("a", "nine"), ("b", "two")] {
        repo.agent(agent).edit("a.txt", word, &word.to_uppercase()).passed();
    }
    repo.mflow("stop").ok();
    let store = rusqlite::Connection::open(repo.top.join(".git/mflow/store.sqlite")).unwrap();
    let prune = "DELETE FROM versions WHERE hash IN (SELECT after FROM changes WHERE id = 2)";
    assert_eq!(store.execute(prune, []), Ok(1));
    drop(store);
    let lines = repo.mflow("blame a.txt --json").items();
    let author = |line: usize| lines[line - 1]["agent"].as_str();
    assert_eq!([1, 2, 5, 9].map(author), [Some("claude:a"), Some("claude:b"), None, None]);
}
