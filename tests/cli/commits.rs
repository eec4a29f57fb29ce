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
