//! Git commands beside other agents' work, and `mflow commit`.

use mflow_testkit::{Agent, Scratch};

use crate::{ABC, MFLOW, abc_with, repo};

/// `a` has changed "eight" and made `mine.txt`; `b` has changed "two" and made `src/theirs.rs`.
fn shared() -> (Scratch, Agent, Agent) {
    let repo = repo();
    let (a, b) = (repo.agent("a"), repo.agent("b"));
    a.edit("a.txt", "eight", "EIGHT").silent();
    a.write("mine.txt", "A\n").silent();
    b.edit("a.txt", "two", "TWO").silent();
    b.write("src/theirs.rs", "B\n").silent();
    (repo, a, b)
}

fn git(repo: &Scratch, words: &str) -> String {
    repo.sh(&format!("git {words}")).ok().stdout
}

#[test]
fn commands_that_would_take_another_agents_work_are_refused_with_the_safe_one() {
    let (repo, a, _) = shared();
    let discards = [
        "git reset --hard",
        "git stash",
        "git checkout .",
        "git checkout HEAD -- a.txt",
        "git restore '*.txt'",
        "cd src; git clean -fd",
        "sh -c 'git -C src switch -f main'",
    ];
    for command in discards {
        a.bash(command).refused("claude:b").refused("mflow undo --agent claude:a");
    }
    for command in [
        "git add -A",
        "git add src",
        "true && git commit -am 'all of it'",
        "env X=1 git commit -m x a.txt",
    ] {
        a.bash(command).refused("claude:b").refused("mflow commit");
    }
    assert_eq!(repo.read("a.txt"), abc_with(&["two", "eight"]));
}

#[test]
fn commands_that_take_only_ones_own_work_pass() {
    let (_repo, a, b) = shared();
    a.bash("git add -A -- . ':!a.txt' ':(exclude)src' && git commit -m 'git reset --hard'")
        .silent();
    a.bash("git checkout -b topic && git restore src/app.rs && git clean -f mine.txt").silent();
    b.bash("git add src").silent();
    a.bash("git commit -m staged").refused("src/theirs.rs");
}

#[test]
fn work_that_is_committed_or_ones_subagents_or_a_finished_sessions_is_no_obstacle() {
    let (repo, a, b) = shared();
    repo.sh("git add -A && git commit -qm all").ok();
    a.subagent("1").edit("a.txt", "one", "ONE").silent();
    a.bash("git reset --hard").passed();

    b.subagent("1").edit("a.txt", "one", "ONE").silent();
    b.subagent("1").event("SubagentStop");
    a.bash("git reset --hard").refused("claude:b/1");
    b.event("SessionEnd");
    a.bash("git reset --hard").silent();
}

#[test]
fn popping_another_agents_stash_is_refused_also_from_another_worktree() {
    let repo = repo();
    git(&repo, "worktree add -q ../linked");
    let (b, linked) = (repo.agent("b"), repo.at("../linked"));
    b.edit("a.txt", "two", "TWO").silent();
    b.bash("git stash").silent();
    for command in
        ["git stash pop", "git stash drop stash@{0}", "git stash clear", "git stash; git stash pop"]
    {
        repo.agent("a").bash(command).refused("a stash made by claude:b");
        linked.agent("c").bash(command).refused("a stash made by claude:b");
    }
    linked.agent("c").edit("a.txt", "one", "ONE").silent();
    linked.agent("c").bash("git stash && git stash pop").silent();
    b.bash("git stash pop").silent();
}

#[test]
fn index_operations_take_turns() {
    let (repo, a, b) = shared();
    let first = a.running("git add mine.txt");
    first.before().silent();
    let waiting = b.running("git add src/theirs.rs").start();
    assert_eq!(repo.await_event("lock.waiting", 1)["paths"][0], "the git index");
    first.finish();
    waiting().silent();
}

#[test]
fn nobody_reads_the_tree_while_a_commit_hook_has_parked_it() {
    for commit in ["git add mine.txt && git commit -m mine", "mflow commit -m mine --path mine.txt"]
    {
        let (repo, a, b) = shared();
        repo.sh("mkfifo ../parked ../resume").ok();
        repo.write_script(".git/hooks/pre-commit", "cp a.txt ../saved; git show HEAD:a.txt > a.txt; echo > ../parked; cat ../resume; cp ../saved a.txt");
        std::thread::scope(|scope| {
            scope.spawn(|| a.bash(commit).silent());
            repo.sh("cat ../parked").ok();
            let reader = scope.spawn(|| b.read("a.txt").silent());
            repo.await_event("lock.waiting", 1);
            repo.sh("echo > ../resume").ok();
            assert_eq!(reader.join().unwrap().output, abc_with(&["two", "eight"]));
        });
        assert!(repo.events("edit.lost").is_empty());
        assert_eq!(git(&repo, "show HEAD:mine.txt"), "A\n");
    }
}

#[test]
fn each_agent_commits_only_its_hunks_on_top_of_the_others_commit() {
    let (repo, a, _) = shared();
    repo.mflow("commit --agent claude:b -m theirs").ok();
    assert_eq!(git(&repo, "show HEAD:a.txt"), abc_with(&["two"]));
    assert_eq!(git(&repo, "status --porcelain"), " M a.txt\n?? mine.txt\n");
    assert!(a.bash("mflow commit -m mine").silent().output.contains("Committed"));
    assert_eq!(git(&repo, "log --format=%s"), "mine\ntheirs\nstart\n");
    assert_eq!(
        (git(&repo, "status --porcelain"), repo.read("a.txt")),
        (String::new(), abc_with(&["two", "eight"]))
    );
    repo.mflow("commit --agent claude:a -m again").exits(1).says("no uncommitted edits");
}

#[test]
fn neighbouring_lines_go_to_the_right_commit() {
    let repo = repo();
    let (a, b) = (repo.agent("a"), repo.agent("b"));
    a.edit("a.txt", "two", "TWO");
    b.edit("a.txt", "three", "THREE");
    a.edit("a.txt", "four\n", "");
    b.edit("a.txt", "eight", "EIGHT");
    repo.mflow("commit --agent claude:b -m b").ok();
    assert_eq!(git(&repo, "show HEAD:a.txt"), abc_with(&["three", "eight"]));
}

#[test]
fn a_commit_leaves_what_others_staged_as_it_was() {
    let repo = repo();
    repo.write("a.txt", abc_with(&["two"]));
    repo.write("staged.txt", "a person's\n");
    git(&repo, "add -A");
    let a = repo.agent("a");
    a.edit("a.txt", "eight", "EIGHT");
    a.bash("rm src/app.rs; printf '#!/bin/sh' > run; chmod +x run");
    repo.mflow("commit --agent claude:a -m mine").ok();
    assert_eq!(git(&repo, "show HEAD:a.txt"), abc_with(&["eight"]));
    assert_eq!(git(&repo, "status --porcelain"), "M  a.txt\nA  staged.txt\n");
    assert!(
        git(&repo, "ls-tree -r HEAD").ends_with("\trun\n")
            && git(&repo, "ls-tree HEAD run").starts_with("100755")
    );
}

#[test]
fn a_commit_runs_the_repositorys_hooks_but_takes_no_one_elses_lines_from_them() {
    let (repo, ..) = shared();
    repo.write_script(".git/hooks/pre-commit", "echo not today; exit 1");
    repo.mflow("commit --agent claude:a -m mine").exits(1).says("not today");
    repo.write_script(".git/hooks/pre-commit", "echo formatted > mine.txt; git add -A");
    repo.write_script(".git/hooks/commit-msg", "echo trailer >> \"$1\"");
    repo.write_script(".git/hooks/post-commit", "touch ../committed");
    repo.mflow("commit --agent claude:a -m mine").ok();
    assert_eq!(
        git(&repo, "log -1 --format=%B --name-only"),
        "mine\ntrailer\n\n\na.txt\nmine.txt\n"
    );
    assert_eq!(git(&repo, "show HEAD:a.txt HEAD:mine.txt"), abc_with(&["eight"]) + "formatted\n");
    assert!(repo.outside("committed").exists());
}

#[test]
fn a_commit_that_a_person_makes_meanwhile_survives() {
    let (repo, ..) = shared();
    repo.write_script(
        ".git/hooks/pre-commit",
        "rm \"$0\"; unset GIT_INDEX_FILE; echo x > other; git add other; git commit -qm person",
    );
    repo.mflow("commit --agent claude:a -m mine").ok();
    assert_eq!(git(&repo, "log --format=%s"), "mine\nperson\nstart\n");
    assert_eq!(git(&repo, "show HEAD:other"), "x\n");
}

#[test]
fn the_first_commit_and_converted_line_ends_work() {
    let repo = Scratch::folder(MFLOW, "repo");
    repo.sh("git init -q && git config core.autocrlf true").ok();
    let repo = repo.activated();
    repo.agent("a").write("a.txt", &ABC.replace('\n', "\r\n"));
    repo.mflow("commit --agent claude:a -m first").ok();
    repo.agent("a").edit("a.txt", "one", "ONE");
    repo.agent("b").edit("a.txt", "nine", "NINE");
    repo.mflow("commit --agent claude:b -m second").ok();
    assert_eq!(git(&repo, "show HEAD:a.txt"), abc_with(&["nine"]));
}

#[test]
fn looking_at_the_repository_never_takes_gits_index_lock() {
    let (repo, a, _) = shared();
    std::thread::scope(|scope| {
        let commits = scope.spawn(|| repo.sh("set -e; for i in $(seq 100); do echo $i > n; touch a.txt; git add n; git commit -qm $i; done"));
        while !commits.is_finished() {
            repo.mflow("status").ok();
            a.bash("git reset --hard").refused("claude:b");
        }
        commits.join().unwrap().ok();
    });
}

#[test]
fn edits_that_build_on_each_other_are_committed_in_order_or_together() {
    let repo = repo();
    let (a, b) = (repo.agent("a"), repo.agent("b"));
    a.write("new.rs", "if x {\n  go()\n}\n");
    b.edit("new.rs", "if x {", "if x && y {");
    repo.mflow("commit --agent claude:b -m b").exits(4).says("uncommitted work by claude:a");
    repo.mflow("commit --agent claude:a -m a").ok();
    assert_eq!(git(&repo, "show HEAD:new.rs"), "if x {\n  go()\n}\n");
    a.edit("new.rs", "y {", "z {");
    repo.mflow("commit --agent claude:a -m a").exits(4).says("claude:b");
    repo.mflow("commit --agent claude:a -m a --together").ok();
    assert_eq!(git(&repo, "status --porcelain"), "");
}

#[test]
fn lines_that_went_away_and_came_back_are_still_their_authors() {
    for detour in [
        "git stash -q; mflow log; git stash pop -q",
        "mflow undo; mflow undo",
        "git checkout a.txt; mflow restore 3",
    ] {
        let repo = repo();
        repo.agent("b").edit("a.txt", "two", "TWO").silent();
        repo.sh(detour).ok();
        repo.agent("a").bash("git reset --hard").refused("claude:b");
        repo.mflow("commit --agent claude:b -m b").ok();
        assert_eq!(git(&repo, "show HEAD:a.txt"), abc_with(&["two"]), "{detour}");
    }
}

#[test]
fn lines_keep_their_author_when_another_agent_moves_the_file() {
    let repo = repo();
    let a = repo.agent("a");
    repo.agent("b").edit("a.txt", "two", "TWO").silent();
    a.read("a.txt");
    a.bash("mv a.txt z.txt").silent();
    assert_eq!(repo.mflow("blame z.txt --json").items()[1]["agent"], "claude:b");
    a.bash("git clean -fd").refused("z.txt");
    repo.mflow("commit --agent claude:a -m a").ok();
    assert_eq!(git(&repo, "show HEAD:z.txt"), ABC);
    repo.mflow("commit --agent claude:b -m b").ok();
    assert_eq!(git(&repo, "status --porcelain"), "");
}

#[test]
fn paths_that_are_gone_or_come_from_another_command_are_covered() {
    let repo = repo();
    let a = repo.agent("a");
    repo.agent("b").bash("rm a.txt").silent();
    for command in [
        "git checkout a.txt",
        "git checkout -- $(git diff --name-only)",
        "git ls-files -m | xargs git restore",
    ] {
        a.bash(command).refused("claude:b");
    }
    a.bash("git checkout -q $(git branch --show-current); mkdir q && cd q && git init -q && git add -A").silent();
}

#[test]
fn hooks_that_an_agents_git_clean_deletes_are_put_back() {
    let repo = repo();
    repo.mflow("activate --harness claude").ok();
    repo.agent("a").bash("git clean -fdx").silent();
    repo.mflow("doctor").ok();
}

#[test]
fn a_clean_that_is_forced_twice_may_not_take_a_worktree_in_which_another_works() {
    let repo = repo();
    repo.mflow("worktree create w").ok();
    repo.at(".mflow/worktrees/w").agent("b").edit("a.txt", "two", "TWO").silent();
    repo.agent("a").bash("git clean -ffdx").refused("claude:b");
    repo.agent("a").bash("git clean -ffdx src && git clean -fd").silent();
}

#[test]
fn a_checkout_is_gits_also_if_it_is_slow_to_move_head() {
    let repo = repo();
    repo.sh("git switch -qc other && sed -i s/two/TWO/ a.txt && git commit -qam two && mflow log")
        .ok();
    // Git runs this once it has written the files and the index.
    repo.write_script(".git/hooks/post-index-change", "sleep 0.3");
    repo.sh("git switch -q main").ok();
    assert_eq!(repo.mflow("log --json").items()[0]["kind"], "git");
}
