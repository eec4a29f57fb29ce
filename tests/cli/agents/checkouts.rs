//! Worktrees of repositories that are not plain.

use mflow_testkit::Scratch;

use super::worktrees::create;
use crate::{ABC, MFLOW, repo};

fn with_a_submodule() -> Scratch {
    let repo = repo();
    repo.sh("git init -q ../lib && cd ../lib && echo one >s && echo out >.gitignore && git add . && git commit -qm one").ok();
    repo.sh("git -c protocol.file.allow=always submodule -q add ../lib lib && git commit -qm lib")
        .ok();
    // Nothing may need its origin.
    repo.sh("mv ../lib ../unreachable").ok();
    repo
}

#[test]
fn a_submodule_is_filled_and_its_work_lands_or_keeps_the_worktree() {
    let repo = with_a_submodule();
    let tree = create(&repo, "w");
    let origin = "git -C lib config remote.origin.url";
    assert_eq!(
        (tree.read("lib/s"), tree.sh(origin).stdout),
        ("one\n".into(), repo.sh(origin).stdout)
    );
    tree.write("lib/s", "two\n");
    repo.mflow("worktree land w").exits(4).says("submodule lib");
    tree.sh("git -C lib commit -qam two").ok();
    repo.mflow("worktree remove w --force").exits(4).says("lib");

    repo.mflow("worktree land w").ok();
    tree.write("lib/out", "ignored\n");
    let kept = repo.mflow("worktree remove w --json").ok().data()["ignored"]["keptIn"].take();
    assert_eq!(repo.read(format!("{}/lib/out", kept.as_str().unwrap())), "ignored\n");
    assert_eq!(
        (repo.read("lib/s"), repo.sh("git status --porcelain").stdout),
        ("two\n".into(), String::new())
    );
}

#[test]
fn a_landing_never_takes_back_a_submodules_move() {
    let repo = with_a_submodule();
    let (landing, rebased, reset) =
        (create(&repo, "landing"), create(&repo, "rebased"), create(&repo, "reset"));
    repo.sh("echo two >lib/s && git -C lib commit -qam two && git commit -qam bump").ok();
    for turn in ["first", "second"] {
        landing.write(turn, "work\n");
        repo.sh("mflow worktree land landing --check 'grep two lib/s'").ok();
    }
    rebased.sh("git rebase -q main && echo work >more").ok();
    repo.mflow("worktree land rebased").exits(4).says("git submodule update");
    repo.mflow("worktree reset reset").ok();
    assert_eq!(
        (reset.read("lib/s"), repo.sh("git status --porcelain").stdout),
        ("two\n".into(), String::new())
    );
}

#[test]
fn a_generated_folder_of_hooks_comes_along() {
    let repo = repo();
    repo.write(".husky/_/.gitignore", "*\n");
    repo.write_script(".husky/_/pre-commit", "exit 1");
    repo.sh("git config core.hooksPath .husky/_").ok();
    create(&repo, "w").sh("git commit -q --allow-empty -m x").exits(1);
    repo.mflow("worktree remove w").ok();
}

#[test]
fn a_link_that_stands_in_for_an_ignored_folder_is_not_work() {
    let repo = Scratch::repository(MFLOW, &[(".gitignore", "node_modules/\n"), ("web/a.txt", ABC)])
        .activated();
    repo.write(repo.outside("cache/index.js"), "x\n");
    let tree = create(&repo, "w");
    let link = format!(
        "ln -s {} web/node_modules && ln -s a.txt web/meant",
        repo.outside("cache").display()
    );
    tree.agent("a").bash(&link).silent();
    tree.mflow("commit --agent claude:a -m links").ok();
    tree.write("new", "work\n");
    repo.mflow("worktree land w").ok();
    assert_eq!(repo.sh("git ls-files").stdout, ".gitignore\nnew\nweb/a.txt\nweb/meant\n");
    tree.agent("a").event("Stop");
    repo.mflow("worktree remove w").ok();
    assert!(repo.has(repo.outside("cache/index.js")));
}

#[test]
fn a_commit_that_is_made_during_the_removal_is_kept() {
    for prepare in ["true", "git switch -q --detach"] {
        let repo = repo();
        let tree = create(&repo, "w");
        tree.sh(prepare).ok();
        let git = repo.outside("bin/git");
        let real = git.read_link().unwrap();
        let (real, top) = (real.display(), tree.top.display());
        let late = format!("{real} -C {top} commit -qm late --allow-empty");
        std::fs::remove_file(&git).unwrap();
        repo.write_script(
            git,
            &format!(r#"case "$*" in *"worktree remove"*) {late} ;; esac; exec {real} "$@""#),
        );
        repo.mflow("worktree remove w").ok().says("is kept");
        repo.sh("git log --all --format=%s").ok().says("late");
    }
}

#[test]
fn one_with_a_hooked_agent_in_the_middle_of_a_turn_is_kept() {
    let repo = repo();
    let agent = create(&repo, "w").agent("a");
    agent.event("UserPromptSubmit").read("a.txt");
    for verb in ["remove", "reset"] {
        repo.mflow(&format!("worktree {verb} w")).exits(4).says("claude:a");
    }
    agent.event("Stop");
    repo.mflow("worktree remove w").ok();
}

#[test]
fn a_landing_is_no_lost_edit() {
    let repo = repo();
    let tree = create(&repo, "w");
    tree.agent("a").edit("a.txt", "two", "TWO");
    repo.sh("sed -i s/eight/EIGHT/ a.txt && git commit -qam eight").ok();
    repo.mflow("worktree land w").ok();
    repo.mflow("worktree remove w --force").ok();
    repo.mflow("log").ok();
    assert!(repo.events("edit.lost").is_empty());
}
