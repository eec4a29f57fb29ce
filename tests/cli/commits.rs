//! `commit` and `undo` where plain git has been at work too.

use mflow_testkit::Scratch;

use crate::{ABC, abc_with, repo};

fn committed(repo: &Scratch) -> String {
    repo.sh("git show HEAD:a.txt").ok().stdout
}

#[test]
fn work_that_git_has_left_behind_is_never_committed_again() {
    for leave in [
        "git switch -q main",
        "git reset -q --hard HEAD~",
        "git checkout -q HEAD~ a.txt && git rm -q new && git commit -q --amend --allow-empty -m less",
        "git reset -q HEAD~ && git checkout -q . && rm new",
    ] {
        let repo = repo();
        let a = repo.agent("a");
        a.bash("git switch -qc feature");
        a.edit("a.txt", "two", "TWO");
        a.write("new", "feature\n");
        repo.mflow("commit --agent claude:a -m feature").ok();
        repo.sh(leave).ok();
        repo.mflow("commit --agent claude:a -m nothing").exits(1);
        a.edit("a.txt", "eight", "EIGHT");
        repo.mflow("commit --agent claude:a -m fix").ok();
        assert_eq!(
            (committed(&repo), repo.sh("git status -s").stdout),
            (abc_with(&["eight"]), String::new()),
            "{leave}"
        );
    }
}

#[test]
fn work_that_git_carries_to_another_branch_is_committed_there_alone() {
    for carry in [
        "git switch -qm main",
        "git stash -q && git switch -q main && git stash pop",
        "git rebase -q --autostash --onto main HEAD",
    ] {
        let repo = repo();
        let a = repo.agent("a");
        a.bash("git switch -qc feature");
        a.edit("a.txt", "two", "TWO");
        repo.sh("git commit -qam feature").ok();
        a.edit("a.txt", "eight", "EIGHT");
        repo.sh(carry).ok();
        repo.mflow("commit --agent claude:a -m fix").ok();
        assert_eq!(committed(&repo), abc_with(&["eight"]), "{carry}");
    }
}

/// The branch `other` is ahead of `main` by what `script` does, and agent `a` has two edits.
fn behind_other(script: &str) -> Scratch {
    let repo = repo();
    repo.sh(&format!(
        "git switch -qc other && {script} && git commit -qam other && git switch -q main"
    ))
    .ok();
    repo.agent("a").edit("a.txt", "two", "TWO");
    repo.agent("a").write("new", "x\n");
    repo
}

#[test]
fn work_that_git_carries_into_a_renamed_file_keeps_its_author_and_is_no_loss() {
    for carry in [
        &["git rebase -q --autostash other"][..],
        &["git stash", "git merge other", "git stash pop"],
    ] {
        let repo = behind_other("git mv a.txt b.txt");
        repo.agent("b").edit("a.txt", "eight", "EIGHT");
        carry.iter().for_each(|command| drop(repo.sh(&format!("{command} && mflow log")).ok()));
        repo.agent("a").read("new").silent();
        repo.mflow("commit --agent claude:a -m a").ok();
        assert_eq!(repo.sh("git show HEAD:b.txt").stdout, abc_with(&["two"]), "{carry:?}");
        repo.mflow("undo --agent claude:b").ok();
        assert_eq!(repo.sh("git status -s").stdout, "");
    }
}

#[test]
fn work_that_comes_back_from_the_stash_changed_is_never_passed_over() {
    for (script, pop) in [
        ("sed -i s/two/2/ a.txt", "git stash pop; mflow log; sed -i '/^[<=>2]/d' a.txt"),
        (
            "git mv a.txt b.txt && sed -i s/two/2/ b.txt",
            "git stash pop; mflow log; sed -i '/^[<=>2]/d' b.txt",
        ),
        ("sed -i s/nine/9/ a.txt", "git show stash:a.txt | sed s/five/5/ >../a && mv ../a a.txt"),
    ] {
        let repo = behind_other(script);
        repo.sh(&format!(
            "git stash && mflow log && git merge other && mflow log; {pop}; git reset"
        ))
        .ok();
        repo.mflow("commit --agent claude:a -m a").exits(4).says(".txt");
    }
}

#[test]
fn what_an_agents_git_brings_from_another_commit_is_that_agents() {
    for import in [
        "git checkout other -- a.txt",
        "git restore -s other .",
        "git cherry-pick -n other",
        "git merge --squash other",
    ] {
        let repo = repo();
        repo.sh("git switch -qc other && sed -i s/two/TWO/ a.txt && git commit -qam other && git switch -").ok();
        let call = repo.agent("a").running(import);
        call.before().silent();
        repo.sh(import).ok();
        repo.write("src/app.rs", "// a person's\n");
        call.after(serde_json::json!({}));
        repo.mflow("commit --agent claude:a -m a --unsure leave").ok();
        assert_eq!(committed(&repo), abc_with(&["two"]), "{import}");
        assert_eq!(repo.sh("git status -s").stdout, " M src/app.rs\n");
    }
}

#[test]
fn work_that_is_checked_out_away_after_a_partial_commit_is_not_committed() {
    let repo = repo();
    repo.agent("a").edit("a.txt", "two", "TWO");
    repo.agent("b").edit("a.txt", "eight", "EIGHT");
    repo.mflow("commit --agent claude:b -m b").ok();
    repo.sh("git checkout a.txt").ok();
    repo.mflow("commit --agent claude:a -m a").exits(1);
}

#[test]
fn undo_leaves_the_hunk_that_a_person_has_committed() {
    let repo = repo();
    repo.agent("a").write("a.txt", &abc_with(&["one", "nine"]));
    repo.sh("printf 's\\ny\\nn\\n' | git -c diff.context=9 add -p && git commit -qm part").ok();
    assert_eq!(committed(&repo), abc_with(&["one"]));
    repo.mflow("undo --agent claude:a").ok();
    assert_eq!(repo.read("a.txt"), abc_with(&["one"]));
}

#[test]
fn what_a_hook_makes_and_stages_is_committed_and_anothers_work_is_not() {
    let repo = repo();
    repo.write_script(".git/hooks/pre-commit", "echo 2 >version; git add -A");
    repo.agent("a").edit("src/app.rs", "main", "start");
    repo.write("a.txt", abc_with(&["two"]));
    repo.mflow("commit --agent claude:a -m a").ok().says("version");
    assert_eq!(
        (committed(&repo), repo.sh("git status -s").stdout),
        (ABC.into(), " M a.txt\n".into())
    );
}

#[test]
fn undoing_the_move_of_a_folder_leaves_no_empty_one() {
    let repo = repo();
    repo.agent("a").bash("mv src lib").silent();
    repo.mflow("undo --agent claude:a").ok();
    assert!(repo.has("src/app.rs") && !repo.has("lib"));
}

#[test]
fn a_staged_move_gets_the_committed_lines_too() {
    for mover in [Some("a"), None] {
        let repo = repo();
        repo.agent("a").edit("a.txt", "two", "TWO");
        match mover {
            Some(name) => drop(repo.agent(name).bash("git mv a.txt b.txt")),
            None => drop(repo.sh("git mv a.txt b.txt").ok()),
        }
        repo.mflow("commit --agent claude:a -m a").ok();
        assert_eq!(repo.sh("git show :b.txt; git diff").stdout, abc_with(&["two"]), "{mover:?}");
    }
}

#[test]
fn work_stays_its_authors_under_a_name_that_a_person_gave_and_committed() {
    for rename in [
        "git mv a.txt b.txt && git commit -qm mv",
        "git mv a.txt b.txt && mflow log && git commit -qm mv",
    ] {
        let repo = repo();
        repo.agent("a").edit("a.txt", "two", "TWO");
        repo.sh(rename).ok();
        repo.mflow("undo --agent claude:a --dry-run").ok().says("+two");
        repo.mflow("commit --agent claude:a -m a").ok();
        assert_eq!(repo.sh("git status -s; git show HEAD:b.txt").stdout, abc_with(&["two"]));
    }
}

#[test]
fn a_stale_save_under_a_new_name_is_a_loss() {
    for rename in
        ["git mv a.txt b.txt; mflow log", "git mv a.txt b.txt; mflow log; git commit -qm mv"]
    {
        let repo = repo();
        repo.agent("a").edit("a.txt", "two", "TWO");
        repo.sh(rename).ok();
        repo.write("b.txt", abc_with(&["nine"]));
        repo.mflow("log --kept").ok().says("buried");
    }
}

#[test]
fn after_history_is_rewritten_an_agent_commits_just_what_the_file_has_and_head_lacks() {
    for (rewrite, expected) in [
        (
            "git reset -q HEAD~2; printf 'n\\ny\\n' | git add -p; git commit -qm part",
            &["one", "nine"][..],
        ),
        (
            "GIT_SEQUENCE_EDITOR='sed -i 1{h\\;d}\\;2G' git rebase -i HEAD~2; git reset -q HEAD~",
            &["one", "nine"],
        ),
        (
            "GIT_SEQUENCE_EDITOR='sed -i 1d' git rebase -i HEAD~2; mflow log; git reset -q HEAD~",
            &[],
        ),
    ] {
        let repo = repo();
        for (name, old, new) in [("a", "one", "ONE"), ("b", "nine", "NINE")] {
            repo.agent(name).edit("a.txt", old, new);
            repo.mflow(&format!("commit --agent claude:{name} -m work")).ok();
        }
        repo.sh(rewrite).ok();
        repo.agent("a").write("new", "x\n");
        repo.mflow("commit --agent claude:a -m again").ok();
        assert_eq!(committed(&repo), abc_with(expected), "{rewrite}");
    }
}

#[test]
fn an_agents_checkout_of_an_older_version_is_its_change() {
    let repo = repo();
    let a = repo.agent("a");
    a.edit("a.txt", "two", "TWO");
    a.bash("git commit -qam two");
    a.bash("git checkout HEAD~ -- a.txt");
    repo.mflow("commit --agent claude:a -m back").ok();
    assert_eq!(committed(&repo), ABC);
}

#[test]
fn a_commit_resolves_no_conflict_and_names_what_it_cannot_take() {
    let repo = behind_other("sed -i s/nine/9/ a.txt");
    repo.agent("b").edit("a.txt", "nine", "NINE");
    repo.sh("git rebase --autostash other").ok();
    repo.mflow("commit --agent claude:a -m a").exits(4).says("conflict in a.txt");
    repo.sh("git status -s").says("UU a.txt");
    repo.mflow("commit --agent claude:a -m a --path new --path nwe").exits(2).says("nwe");
    repo.sh("git rm -q --cached src/app.rs").ok();
    repo.mflow("commit --agent claude:a -m a --path new").ok().says("removal of src/app.rs");
}

#[test]
fn a_commit_leaves_nothing_staged_that_its_agent_has_gone_beyond() {
    for script in [
        &["git mv a.txt b.txt", "echo shim >a.txt"][..],
        &[
            "echo debug >>a.txt",
            "echo x >new",
            "git add -A",
            "mv new newer",
            "sed -i /debug/d a.txt",
        ],
        &[
            "echo debug >>a.txt",
            "git add -A",
            "mflow undo --as claude:a",
            "sed -i s/two/TWO/ a.txt",
        ],
    ] {
        let repo = repo();
        repo.agent("a").read("a.txt");
        script.iter().for_each(|command| drop(repo.agent("a").bash(command)));
        let commit = repo.mflow("commit --agent claude:a -m a").ok();
        assert!(!commit.stdout.contains("Left out"), "{commit:?}");
        assert_eq!(repo.sh("git status -s").stdout, "", "{script:?}");
    }
}

#[test]
fn a_staged_mode_outlasts_a_commit_and_an_undo_says_what_stays_staged() {
    let repo = repo();
    repo.agent("a").edit("a.txt", "two", "TWO");
    repo.sh("chmod +x a.txt && git add a.txt").ok();
    repo.mflow("commit --agent claude:a -m a").ok();
    repo.sh("git ls-files -s a.txt").says("100755");
    repo.agent("a").bash("git mv src/app.rs src/main.rs");
    repo.mflow("undo --agent claude:a").ok().says("staged of src/app.rs, src/main.rs");
}

#[test]
fn a_path_stands_for_its_earlier_names_and_for_both_halves_of_a_move() {
    let repo = repo();
    repo.agent("a").edit("a.txt", "two", "TWO");
    repo.agent("a").write("src/new.rs", "new\n");
    repo.sh("git mv a.txt b.txt && git mv src lib && git commit -qm move").ok();
    repo.mflow("commit --agent claude:a -m a --path b.txt --path lib").ok();
    assert_eq!(repo.sh("git status -s").stdout, "");

    repo.agent("b").edit("b.txt", "nine", "NINE");
    repo.agent("a").read("b.txt");
    repo.agent("a").bash("mv b.txt c.txt").passed();
    repo.mflow("undo --agent claude:a --path c.txt").ok();
    assert_eq!((repo.read("b.txt"), repo.has("c.txt")), (abc_with(&["two", "nine"]), false));
}

#[test]
fn a_change_that_a_person_takes_back_is_not_committed_until_it_returns() {
    let repo = repo();
    repo.agent("a").edit("a.txt", "one", "ONE");
    repo.agent("a").edit("a.txt", "nine", "NINE");
    repo.sh("printf 'y\\nn\\n' | git stash -p").ok();
    repo.mflow("commit --agent claude:a -m kept").ok();
    assert_eq!(committed(&repo), abc_with(&["nine"]));
    repo.sh("git stash pop").ok();
    repo.mflow("commit --agent claude:a -m rest").ok();
    assert_eq!(committed(&repo), abc_with(&["one", "nine"]));
}

/// With two such headings in HEAD, git would later put the release's name on the wrong one.
#[test]
fn a_heading_that_earlier_work_had_for_a_while_is_not_committed_ahead_of_that_work() {
    let repo = mflow_testkit::Scratch::repository(crate::MFLOW, &[("log", "v1\n")]).activated();
    repo.agent("a").edit("log", "v1\n", "next\n* a\nv1\n").passed();
    repo.agent("b").edit("log", "next\n", "v2\n").passed();
    repo.agent("c").edit("log", "v2\n", "next\n* c\nv2\n").passed();
    repo.mflow("commit --agent claude:c -m c").exits(4).says("builds on uncommitted work");
    for agent in ["a", "b", "c"] {
        repo.mflow(&format!("commit --agent claude:{agent} -m {agent}")).ok();
    }
    assert_eq!(repo.sh("git status --porcelain").stdout, "");
}

/// Agent `a` has edited `a.txt` in one turn and `later` in the next. Git has then renamed `a.txt`.
fn carried_after_a_second_turn() -> Scratch {
    let repo = behind_other("git mv a.txt b.txt");
    repo.agent("a").event("Stop").event("UserPromptSubmit").write("later", "new\n").passed();
    repo.sh("git rebase -q --autostash other && mflow log").ok();
    repo
}

#[test]
fn work_that_git_carries_into_a_renamed_file_keeps_its_place_in_time() {
    for selector in ["--turn", "--last 1"] {
        let repo = carried_after_a_second_turn();
        repo.mflow(&format!("undo --agent claude:a {selector}")).ok();
        assert_eq!(repo.sh("git status -s").stdout, " M b.txt\n?? new\n", "{selector}");
    }
}

#[test]
fn work_that_git_carries_into_a_renamed_file_keeps_its_number() {
    for command in ["commit 1 -m one", "undo 1", "assign 1 --to me && mflow undo --agent person"] {
        let repo = carried_after_a_second_turn();
        repo.sh(&format!("mflow {command}")).ok();
        assert_eq!(repo.sh("git status -s").stdout, "?? later\n?? new\n", "{command}");
    }
}

#[test]
fn a_dropped_commits_lines_are_not_committed_again() {
    let repo = repo();
    repo.agent("a").edit("a.txt", "two", "TWO").passed();
    repo.mflow("commit --agent claude:a -m two").ok();
    repo.agent("b").edit("a.txt", "five", "FIVE").passed();
    repo.mflow("commit --agent claude:b -m five").ok();
    repo.agent("c").edit("a.txt", "nine", "NINE").passed();
    let coordinator = repo.coordinator_pid();
    // It sees the stash and the rebase as one change.
    repo.sh(&format!(
        "kill -STOP {coordinator}; git stash -q && git rebase -q --onto HEAD~2 HEAD~; kill -CONT {coordinator}"
    ))
    .ok();
    repo.sh("mflow log && git stash pop -q && mflow log && git reset -q HEAD~").ok();
    repo.mflow("commit --agent claude:a -m again").exits(1);
}

#[test]
fn work_that_comes_back_from_a_branch_is_its_agents_again() {
    for back in ["git merge -q --squash wip", "git cherry-pick -n wip"] {
        let repo = repo();
        repo.agent("a").edit("a.txt", "two", "TWO").passed();
        repo.sh("git switch -qc wip && git commit -qam wip && git switch -q main && mflow log")
            .ok();
        repo.sh(back).ok();
        repo.mflow("commit --agent claude:a -m two").ok();
        assert_eq!(repo.sh("git show HEAD:a.txt").stdout, abc_with(&["two"]), "{back}");
    }
}

#[test]
fn work_that_was_committed_alone_is_its_agents_again_after_a_reset_and_a_rebase() {
    let repo = behind_other("sed -i s/five/FIVE/ a.txt");
    repo.agent("b").edit("a.txt", "eight", "EIGHT").passed();
    repo.mflow("commit --agent claude:b -m eight").ok();
    let rebase =
        "git reset -q HEAD~ && git commit -qam wip && git rebase -q other && git reset -q HEAD~";
    let coordinator = repo.coordinator_pid();
    repo.sh(&format!("kill -STOP {coordinator}; {rebase}; kill -CONT {coordinator}")).ok();
    repo.mflow("commit --agent claude:b -m eight").ok();
    assert_eq!(repo.sh("git show HEAD:a.txt").stdout, abc_with(&["five", "eight"]));
}

#[test]
fn stashed_work_is_named_as_such() {
    let repo = repo();
    repo.agent("a").edit("a.txt", "two", "TWO").passed();
    repo.sh("git stash -q").ok();
    repo.mflow("commit --agent claude:a -m two").exits(1).says("git stash pop");
    repo.mflow("undo --agent claude:a").exits(1).says("git stash pop");
}

/// Agents `a` and `b` have each added a line, and one run of a formatter has changed both.
fn formatted_together() -> Scratch {
    let repo = repo();
    repo.agent("a").edit("a.txt", "one\n", "one\na=1\n").passed();
    repo.agent("b").edit("a.txt", "eight\n", "eight\nb=1\n").passed();
    repo.sh("sed -i 's/=/ = /' a.txt && mflow log").ok();
    repo
}

#[test]
fn work_that_was_committed_as_formatted_is_neither_committed_again_nor_undone() {
    for commit in [
        "mflow commit --agent claude:a -m a",
        "mflow commit --agent claude:a -m a && mflow commit --agent claude:b -m b",
        "printf 'y\\nn\\n' | git -c diff.context=1 add -p && git commit -qm a",
    ] {
        let repo = formatted_together();
        repo.sh(commit).ok();
        assert!(committed(&repo).contains("a = 1"), "{commit}");
        repo.mflow("commit --agent claude:a -m again").exits(1);
        repo.mflow("undo --agent claude:a").exits(1);
    }
}

#[test]
fn the_committed_part_of_an_agents_formatting_is_neither_undone_nor_in_the_way() {
    let repo = repo();
    repo.write_script(repo.outside("bin/prettier"), "sed -i 's/=/ = /' m.js");
    repo.sh("cp a.txt m.js && git add m.js && git commit -qm m").ok();
    let (a, b) = (repo.agent("a"), repo.agent("b"));
    a.edit("m.js", "one\n", "one\na=1\n").passed();
    b.edit("m.js", "eight\n", "eight\nb=1\n").passed();
    b.bash("prettier --write m.js").passed();
    repo.mflow("commit --agent claude:a -m a").ok();
    let undo = repo.mflow("undo --agent claude:b --dry-run").ok().says("-b = 1").stdout;
    assert!(!undo.contains("a=1"), "{undo}");

    a.edit("m.js", "a = 1", "a = 7").passed();
    repo.mflow("commit --agent claude:a -m seven").ok();
    repo.mflow("commit --agent claude:b -m b").ok();
    assert_eq!(repo.sh("git status -s").stdout, "");
}

#[test]
fn formatted_work_stays_out_once_its_commit_is_reverted() {
    let repo = formatted_together();
    repo.mflow("commit --agent claude:a -m a").ok();
    repo.sh("git stash -q && git revert --no-edit HEAD && git stash pop -q").ok();
    repo.mflow("commit --agent claude:a -m again").exits(1);
}

#[test]
fn work_that_was_set_aside_and_put_back_is_its_agents_again_after_a_reset() {
    let repo = repo();
    repo.agent("a").edit("a.txt", "two", "TWO").passed();
    let b = repo.agent("b");
    b.read("a.txt");
    b.write("a.txt", crate::ABC).passed();
    b.write("a.txt", &abc_with(&["two"])).passed();
    repo.mflow("commit --agent claude:a -m two").ok();
    b.edit("a.txt", "nine", "NINE").passed();
    repo.sh("git reset -q HEAD~").ok();
    repo.mflow("commit --agent claude:b -m nine").ok();
    assert_eq!(committed(&repo), abc_with(&["nine"]));
}

#[test]
fn a_rename_is_committed_whole_after_its_commit_is_reset_and_the_file_has_moved_on() {
    let repo = repo();
    repo.agent("b").bash("git mv a.txt b.txt").passed();
    repo.sh("git commit -qam b").ok();
    repo.agent("a").read("b.txt");
    repo.agent("a").bash("mv b.txt c.txt").passed();
    repo.sh("git reset -q HEAD~").ok();
    repo.mflow("commit --agent claude:a -m c").exits(4);
    repo.mflow("commit --agent claude:b -m b").ok();
    assert_eq!(repo.sh("git show HEAD:b.txt").stdout, crate::ABC);
}

#[test]
fn work_under_a_name_that_no_commit_has_is_committed_with_its_file() {
    let repo = repo();
    repo.sh("git mv a.txt b.txt && mflow log").ok();
    repo.agent("b").edit("b.txt", "two", "TWO").passed();
    repo.sh("git mv b.txt c.txt && mflow log && git commit -qam c").ok();
    repo.mflow("undo --agent claude:b").exits(1);
}

#[test]
fn a_move_whose_deletion_is_committed_takes_no_others_work_along_unasked() {
    let repo = repo();
    repo.agent("a").edit("a.txt", "two", "TWO").passed();
    repo.agent("b").read("a.txt");
    repo.agent("b").bash("mv a.txt b.txt").passed();
    repo.sh("git commit -qam deletion").ok();
    repo.mflow("commit --agent claude:b -m b").exits(4).says("claude:a");
    repo.mflow("commit --agent claude:b -m b --together").ok();
}
