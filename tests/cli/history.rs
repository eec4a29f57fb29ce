//! `log`, `diff`, `blame` and `undo`.

use mflow_testkit::Scratch;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::{ABC, MFLOW, abc_with, repo};

fn logged(repo: &Scratch, flags: &str) -> Vec<u64> {
    repo.mflow(format!("log --json {flags}").trim_end())
        .ok()
        .items()
        .iter()
        .map(|change| change["id"].as_u64().unwrap())
        .collect()
}

#[test]
fn changes_are_selected_by_agent_path_count_and_turn() {
    let repo = repo();
    let (a, b) = (repo.agent("6fff3b74-5fe4-43e3-9ac1-27b1dd262f06"), repo.agent("6aaa"));
    a.edit("a.txt", "one", "ONE");
    b.edit("src/app.rs", "main", "start");
    a.event("Stop").event("UserPromptSubmit");
    a.subagent("1").write("src/new.rs", "");
    a.edit("a.txt", "two", "TWO");
    assert_eq!(logged(&repo, ""), [4, 3, 2, 1]);
    assert_eq!(logged(&repo, "--agent claude:6f"), [4, 3, 1]);
    assert_eq!(logged(&repo, "--agent claude:6fff3b74/1"), [3]);
    assert_eq!(logged(&repo.at("src"), "--path ."), [3, 2]);
    assert_eq!(logged(&repo, "--turn"), [4, 3]);
    assert_eq!(logged(&repo, "--path a.txt --last 1"), [4]);
    repo.mflow("log --agent claude:6").exits(2).says("could be");
    repo.mflow("log --agent nobody").exits(2).says("no agent");
}

#[test]
fn a_diff_can_be_applied_by_git() {
    let repo = repo();
    repo.agent("a").edit("a.txt", "two", "TWO");
    repo.agent("a").write("with space.txt", "no line end");
    repo.agent("b").edit("a.txt", "nine", "NINE");
    repo.sh("git clone -q . ../other && mflow diff --agent claude:a | git -C ../other apply").ok();
    assert_eq!(
        repo.read("../other/a.txt") + &repo.read("../other/with space.txt"),
        abc_with(&["two"]) + "no line end"
    );
}

#[test]
fn blame_follows_lines_as_they_move() {
    let repo = repo();
    repo.agent("a").edit("a.txt", "two", "TWO");
    repo.agent("b").edit("a.txt", "one\n", "zero\nhalf\none\n");
    repo.sh("git stash -q && mflow log && git stash pop -q").ok();
    let authors: Vec<_> = repo
        .mflow("blame a.txt --json")
        .items()
        .iter()
        .map(|line| line["agent"].as_str().unwrap_or("-").to_owned())
        .collect();
    assert_eq!(authors[..5], ["claude:b", "claude:b", "-", "claude:a", "-"]);
}

#[test]
fn undo_keeps_other_agents_later_edits_and_can_itself_be_undone() {
    let repo = repo();
    let (a, b) = (repo.agent("a"), repo.agent("b"));
    a.edit("a.txt", "two", "TWO");
    a.write("new.txt", "new\n");
    a.bash("chmod +x src/app.rs && rm src/app.rs");
    b.edit("a.txt", "three", "THREE");
    repo.mflow("undo --agent claude:a").ok();
    assert_eq!(
        (repo.read("a.txt"), repo.has("new.txt"), repo.has("src/app.rs")),
        (abc_with(&["three"]), false, true)
    );
    a.read("a.txt").noted("undid your change to a.txt");
    repo.mflow("undo --agent claude:a").exits(1).says("nothing to undo");

    repo.mflow("undo").ok();
    assert_eq!(
        (repo.read("a.txt"), repo.has("new.txt"), repo.has("src/app.rs")),
        (abc_with(&["two", "three"]), true, false)
    );
    repo.mflow("undo --agent claude:a --path a.txt").ok();
    assert_eq!(repo.read("a.txt"), abc_with(&["three"]));
}

#[test]
fn an_undo_that_would_take_a_later_edit_with_it_changes_nothing() {
    let repo = repo();
    repo.agent("a").edit("a.txt", "two", "2");
    repo.agent("a").write("new.txt", "new\n");
    repo.agent("b").edit("a.txt", "2", "TWO");
    repo.mflow("undo --agent claude:a").exits(4).says("claude:b changed the same lines");
    assert!(repo.has("new.txt") && repo.read("a.txt") == abc_with(&["two"]));
}

#[test]
fn an_agents_undo_means_its_own_last_change_and_respects_claims() {
    let repo = repo();
    let a = repo.agent("a");
    a.edit("a.txt", "two", "TWO");
    repo.agent("b").edit("a.txt", "nine", "NINE");
    repo.mflow("claim a.txt --as lead").ok();
    assert!(a.bash("mflow undo").output.contains("lead has a claim"));
    repo.mflow("unlock a.txt --as lead").ok();
    a.bash("mflow undo").silent();
    assert_eq!(repo.read("a.txt"), abc_with(&["nine"]));
}

#[test]
fn undo_says_what_it_could_not_cover() {
    let repo = Scratch::repository(MFLOW, &[(".gitignore", "out\n"), ("a.txt", ABC)]).activated();
    repo.write_script(repo.outside("build"), "echo built > out; echo generated > gen.txt");
    repo.agent("a").bash("../build");
    repo.write("a.txt", "a person's\n");
    repo.mflow("undo --agent claude:a --unsure take")
        .ok()
        .says("ignored files")
        .says("unknown author to a.txt");
    assert!(repo.has("out") && !repo.has("gen.txt"));
}

#[test]
fn an_agent_can_ask_what_changed_since_it_read() {
    let repo = repo();
    let a = repo.agent("a");
    a.read("a.txt");
    a.read("src/app.rs");
    repo.agent("b").edit("a.txt", "two", "TWO");
    let report = a.bash("mflow diff --unseen").output;
    assert!(
        report.contains("+TWO") && report.contains("claude:b") && !report.contains("app.rs"),
        "{report}"
    );
}

/// Three authors insert, change and delete lines at random, each only its own or original ones.
#[test]
fn undoing_authors_in_any_order_leaves_exactly_the_others_work() {
    let repo = repo();
    for seed in 0..6 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let file = format!("{seed}.txt");
        // Each place has its first text, and the author and text of its one change.
        let mut places: Vec<(String, Option<(usize, String)>)> =
            (0..12).map(|line| (format!("line {line}\n"), None)).collect();
        let text = |places: &[(String, Option<(usize, String)>)]| -> String {
            places
                .iter()
                .map(|(first, change)| change.as_ref().map_or(first, |(_, text)| text).as_str())
                .collect()
        };
        repo.write(&file, text(&places));
        let mut order: Vec<_> = (0..places.len()).collect();
        order.shuffle(&mut rng);
        let mut last_deleted = None;
        for (step, place) in order.into_iter().take(9).enumerate() {
            let (author, old) = (step % 3, places[place].0.clone());
            // Two deletions side by side have no order to be put back in.
            let may_delete = last_deleted.is_none() && rng.random_bool(0.3);
            let new = if may_delete {
                String::new()
            } else if rng.random() {
                format!("{old}added {step}\n")
            } else {
                format!("changed {step}\n")
            };
            last_deleted = last_deleted.or(may_delete.then_some(place));
            repo.agent(&format!("{seed}-{author}")).edit(&file, &old, &new).passed();
            places[place].1 = Some((author, new));
        }
        let mut authors = [0, 1, 2];
        authors.shuffle(&mut rng);
        for author in authors {
            repo.mflow(&format!("undo --agent claude:{seed}-{author}")).ok();
            places.iter_mut().for_each(|(_, change)| drop(change.take_if(|(by, _)| *by == author)));
            let sorted = |text: String| {
                text.lines().map(str::to_owned).collect::<std::collections::BTreeSet<_>>()
            };
            assert_eq!(sorted(repo.read(&file)), sorted(text(&places)), "seed {seed}");
        }
        assert_eq!(repo.read(&file), text(&places), "seed {seed}");
    }
}

#[test]
fn an_undone_deletion_has_its_mode_back_even_where_a_file_took_its_folders_place() {
    let repo = repo();
    repo.sh("chmod 600 src/app.rs").ok();
    let a = repo.agent("a");
    a.read("src/app.rs");
    a.bash("rm -rf src").silent();
    a.write("src", "a file\n").silent();
    repo.sh("mflow undo --agent claude:a && ls -l src").ok().says("-rw-------");
}

#[test]
fn undoing_a_turn_leaves_what_a_merge_brought() {
    let repo = repo();
    repo.sh("git checkout -qb other && echo o > o.txt && git add -A && git commit -qm o && git checkout -q main").ok();
    let a = repo.agent("a");
    a.bash("git merge -q other").silent();
    a.edit("a.txt", "two", "TWO").silent();
    repo.mflow("undo --agent claude:a").ok().says("o.txt that only followed HEAD");
    assert_eq!(repo.sh("git status --porcelain").stdout, "");
}

#[test]
fn undoing_an_agents_edits_stops_at_the_last_commit() {
    let repo = repo();
    let a = repo.agent("a");
    a.edit("a.txt", "two", "TWO").silent();
    a.bash("find src/app.rs -delete").silent();
    a.bash("git commit -qam two").silent();
    repo.mflow("undo --agent claude:a").exits(1).says("HEAD has these changes");
    a.edit("a.txt", "nine\n", "nine\nten\n").silent();
    a.edit("a.txt", "ten", "TEN").silent();
    repo.mflow("undo --agent claude:a").ok().says("are committed");
    assert_eq!((repo.read("a.txt"), repo.has("src/app.rs")), (abc_with(&["two"]), false));
}

#[test]
fn undoing_brings_back_a_persons_uncommitted_line_that_an_agent_took_out() {
    let repo = repo();
    repo.sh("GIT_COMMITTER_DATE=2020-01-01T00:00 git commit -q --amend -m old; echo mine >> a.txt")
        .ok();
    repo.agent("a").edit("a.txt", "mine\n", "").silent();
    repo.mflow("undo --agent claude:a").ok();
    assert_eq!(repo.read("a.txt"), format!("{ABC}mine\n"));
}

#[test]
fn a_commit_that_git_refuses_leaves_nothing_staged() {
    let repo = repo();
    repo.agent("a").edit("a.txt", "two", "TWO").silent();
    repo.write(".git/refs/heads/main.lock", "");
    repo.mflow("commit --agent claude:a -m two").exits(1);
    assert_eq!(repo.sh("git status --porcelain").stdout, " M a.txt\n");
}

#[test]
fn git_applies_the_diff_of_an_empty_file_and_refuses_that_of_a_binary_one() {
    let repo = repo();
    repo.sh(": > empty; echo x >> a.txt; git clone -q . ../copy").ok();
    repo.sh(
        "mflow diff | git -C ../copy apply && test -e ../copy/empty && cmp a.txt ../copy/a.txt",
    )
    .ok();
    repo.sh(r"printf 'a\0' > binary; git -C ../copy checkout -q .; rm ../copy/empty").ok();
    repo.sh("mflow diff | git -C ../copy apply").exits(1).says("binary");
}

#[test]
fn a_file_is_followed_through_a_second_move_that_brings_back_its_first_content() {
    let repo = repo();
    repo.agent("a").edit("a.txt", "two", "TWO").silent();
    for step in ["mv a.txt b.txt", "echo more >> b.txt", "sed /more/d b.txt > c.txt && rm b.txt"] {
        repo.sh(&format!("{step} && mflow log")).ok();
    }
    repo.mflow("undo --agent claude:a").ok();
    assert_eq!(repo.read("c.txt"), ABC);
}
