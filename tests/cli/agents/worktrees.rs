use std::os::unix::fs::PermissionsExt;

use mflow_testkit::{Running, Scratch, Signal, await_exit, signal};
use serde_json::{Value, json};

use super::{Builtin, studio};
use crate::{ABC, abc_with, repo};

pub fn create(repo: &Scratch, name: &str) -> Scratch {
    repo.at(repo.mflow(&format!("worktree create {name} --json")).ok().data()["path"]
        .as_str()
        .unwrap())
}

fn commit(repo: &Scratch, path: &str, content: &str) {
    repo.write(path, content);
    repo.sh(&format!("git add {path} && git commit -qm 'change {path}'")).ok();
}

fn standing(repo: &Scratch, name: &str) -> Value {
    repo.mflow("worktree status --json")
        .ok()
        .items()
        .into_iter()
        .find(|item| item["name"] == name)
        .unwrap()
}

/// HEAD, the index and the files.
fn state(worktree: &Scratch) -> String {
    worktree
        .sh("git rev-parse HEAD; git status --porcelain; git diff; git diff --cached")
        .ok()
        .stdout
}

#[test]
fn eight_are_created_at_once_with_no_stray_branch_and_the_checkout_stays_clean() {
    let repo = repo();
    repo.sh("git config branch.autoSetupMerge always && mflow activate --harness opencode").ok();
    let makers: Vec<_> = (0..8)
        .chain(0..2)
        .map(|number| repo.spawn(&format!("worktree create w{number}")))
        .collect();
    assert_eq!(
        makers.into_iter().filter_map(|maker| (maker.finish().status == 0).then_some(())).count(),
        8
    );
    repo.mflow("worktree create ../up").exits(2);
    repo.mflow("worktree create w9 --from nowhere").exits(2);
    assert_eq!(repo.sh("git branch | wc -l; git status --porcelain").stdout, "9\n");
    assert!(repo.has(".mflow/worktrees/w7/.opencode/plugins/mflow.js"));
    repo.mflow("worktree remove w7").ok();
}

#[test]
fn one_that_is_old_dirty_detached_or_lost_its_upstream_is_never_taken_for_merged() {
    let repo = repo();
    repo.sh("git init -q --bare ../origin && git remote add origin ../origin").ok();
    let pushed = format!(
        "git push -qu {0} HEAD:gone && git push -q {0} :gone",
        repo.outside("origin").display()
    );
    for (name, setup) in [
        (
            "old",
            "GIT_COMMITTER_DATE=2001-01-01T00:00:00 git commit -qam work && touch -d 2001-01-01 . *",
        ),
        ("dirty", "true"),
        ("staged", "git add work && rm work"),
        ("detached", "git checkout -q --detach && git commit -qam work"),
        ("left", "git commit -qam work && git checkout -q --detach main"),
        ("upstream", &format!("git commit -qam work && {pushed}")),
    ] {
        let worktree = create(&repo, name);
        worktree.sh(&format!("echo precious > work && git add -N work && {setup}")).ok();
        let before = state(&worktree);
        for verb in ["remove", "reset"] {
            repo.mflow(&format!("worktree {verb} {name}")).exits(4).says("would be lost");
        }
        assert_eq!(state(&worktree), before);
        let saved =
            repo.mflow(&format!("worktree remove {name} --force --json")).ok().data()["saved"]
                .take();
        repo.sh(&format!("git gc -q --prune=now && git log -p {}", saved["ref"]))
            .ok()
            .says("+precious");
        repo.sh(saved["restore"].as_str().unwrap()).ok();
    }
    assert_eq!(repo.read(".mflow/worktrees/dirty-restored/work"), "precious\n");
}

#[test]
fn only_worktrees_in_mflows_care_are_changed() {
    let repo = repo();
    repo.sh("git worktree add -q -b topic ../theirs").ok();
    for verb in [
        "remove theirs --force",
        "reset topic --force",
        "land ../theirs",
        "remove main --force",
        "adopt main",
    ] {
        repo.mflow(&format!("worktree {verb}")).exits(4);
    }
    repo.mflow("worktree adopt ../theirs").ok();
    repo.mflow("worktree remove theirs").ok();
    repo.sh("git rev-parse topic").ok();

    create(&repo, "nest").sh("git init -q inner && git -C inner commit -q --allow-empty -m x").ok();
    repo.mflow("worktree remove nest --force").exits(4).says("inner");
}

#[test]
fn landing_keeps_the_targets_new_commits_and_its_uncommitted_work() {
    let repo = repo();
    let worktree = create(&repo, "w");
    worktree.write("a.txt", abc_with(&["one"]));
    worktree.sh("git commit -qam mine --author 'Agent <agent@example.com>'").ok();
    worktree.write("new", "uncommitted\n");
    commit(&repo, "a.txt", &abc_with(&["nine"]));
    repo.sh("echo staged >> src/app.rs && git add src && echo unstaged >> src/app.rs && touch untracked").ok();
    let standing = standing(&repo, "w");
    assert_eq!(
        [&standing["dirty"], &standing["ahead"], &standing["behind"]],
        [&json!(true), &json!(1), &json!(1)]
    );

    repo.sh("mflow worktree land w --check 'grep NINE a.txt && test -e new' -m rest").ok();
    assert_eq!(repo.read("a.txt"), abc_with(&["one", "nine"]));
    assert_eq!(
        repo.sh("git log --format='%s %an'; git status --porcelain").stdout,
        "rest Test\nmine Agent\nchange a.txt Test\nstart Test\nMM src/app.rs\n?? untracked\n"
    );
    repo.mflow("worktree land w").ok().says("nothing");
    repo.mflow("worktree remove w").ok();
}

#[test]
fn a_conflict_a_failed_check_or_work_in_the_way_leaves_both_sides_as_they_were() {
    let repo = repo();
    let worktree = create(&repo, "w");
    worktree.sh("sed -i '1i fn twice' a.txt && git add a.txt && echo draft > notes").ok();
    let refuses = |flags: &str, status, cause| {
        let before = (state(&repo), state(&worktree));
        repo.sh(&format!("mflow worktree land w {flags}")).exits(status).says(cause);
        assert_eq!((state(&repo), state(&worktree)), before);
    };
    commit(&repo, "a.txt", &format!("{ABC}fn twice\n"));
    refuses("--check 'test $(grep -c twice a.txt) = 1'", 1, "the check");
    refuses("--check 'echo x >> a.txt; false'", 1, "the check");
    repo.write("notes", "the person's own\n");
    repo.mflow("worktree plan w").ok().says("main has uncommitted changes to notes");
    refuses("", 4, "uncommitted changes to notes");
    commit(&repo, "notes", "committed\n");
    assert_eq!(standing(&repo, "w")["overlaps"], json!([]));
    assert_eq!(repo.mflow("worktree plan w --json").ok().items()[0]["conflicts"], json!(["notes"]));
    refuses("", 1, "conflicts with main in notes");
}

#[test]
fn what_a_check_writes_lands_only_after_a_decision() {
    for (decision, landed) in [("leave", "work\n"), ("take", "a.txt\nreport\nsrc/app.rs\nwork\n")] {
        let repo = repo();
        let worktree = create(&repo, "w");
        worktree.write("work", "x\n");
        repo.sh(
            "mflow worktree land w --check 'date >report; echo x >>a.txt; rm src/app.rs; false'",
        )
        .exits(1);
        worktree.write("report", "from a run by hand\n");
        repo.mflow("worktree land w").exits(4).says("a.txt, report, src/app.rs").says("--unsure");
        repo.mflow(&format!("worktree land w --unsure {decision}")).ok();
        assert_eq!(repo.sh("git diff --name-only HEAD~").stdout, landed);
        assert!(worktree.has("report"));
    }
}

#[test]
fn a_checks_output_does_not_land_when_the_target_moves_and_is_saved_if_it_is_in_the_way() {
    let repo = repo();
    let worktree = create(&repo, "w");
    worktree.write("work", "x\n");
    repo.write_script(
        repo.outside("bin/sneak"),
        &format!(
            "grep -q theirs a.txt && exit; echo check | tee report new >>a.txt
            cd {}; echo theirs | tee new >a.txt; git add new; git commit -qam theirs",
            repo.top.display()
        ),
    );
    repo.mflow("worktree land w --check sneak").ok().says("--from refs/mflow/saved/");
    assert_eq!(repo.sh("git diff --name-only HEAD~").stdout, "work\n");
    assert_eq!(worktree.sh("git status --porcelain").stdout, "");
    let saved = "git show $(git for-each-ref --format='%(refname)' refs/mflow/saved):a.txt";
    assert_eq!(repo.sh(saved).stdout, format!("{ABC}check\n"));
}

#[test]
fn a_check_never_passes_on_files_that_do_not_land() {
    let repo = repo();
    create(&repo, "w").write("work", "rough\n");
    repo.write_script(repo.outside("bin/mend"), "grep neat work || ! echo neat >work");
    let land = "mflow worktree land w --unsure leave --check mend";
    repo.sh(land).exits(1);
    repo.sh(land).exits(1);
    assert!(!repo.has("work"));
}

#[test]
fn a_conflict_that_an_autostash_left_does_not_land() {
    let repo = repo();
    let worktree = create(&repo, "w");
    worktree.write("a.txt", "ours\n");
    commit(&repo, "a.txt", "theirs\n");
    worktree.sh("git rebase --autostash main").ok();
    repo.mflow("worktree land w").exits(4).says("conflict");
}

#[test]
fn landings_queue_and_wait_for_the_leases_in_their_target() {
    let repo = repo();
    repo.mflow("claim f0 --as rival").ok();
    let land = |number: usize| {
        create(&repo, &format!("w{number}")).write(format!("f{number}"), "x");
        let landing = repo.spawn(&format!("worktree land w{number} -m {number}"));
        repo.await_event("session.waiting_for_lock", number + 1);
        landing
    };
    let landings: Vec<_> = (0..5).map(land).collect();
    assert!(!repo.has("f0"));
    repo.mflow("unlock --as rival").ok();
    landings.into_iter().for_each(|landing| drop(landing.finish().ok()));
    assert_eq!(
        repo.sh("git log --format=%s --reverse; git status --porcelain").stdout,
        "start\n0\n1\n2\n3\n4\n"
    );
}

#[test]
fn a_target_that_moves_during_the_check_is_checked_again_and_one_that_is_not_checked_out_lands_too()
{
    let repo = repo();
    create(&repo, "w").write("mine", "x");
    repo.write_script(repo.outside("bin/sneak"), &format!("ls >> {0}/../seen; cd {0}; test -e theirs || {{ touch theirs; git add theirs; git commit -qm theirs; }}", repo.top.display()));
    repo.mflow("worktree land w --check sneak").ok();
    assert!(repo.has("mine") && repo.read("../seen").contains("theirs"));

    repo.at(".mflow/worktrees/w").write("more", "x");
    repo.sh("git switch -qc elsewhere && mflow worktree land w && git cat-file -e main:more && test ! -e more").ok();
}

#[test]
fn a_landing_that_is_killed_is_taken_back() {
    let repo = repo();
    let worktree = create(&repo, "w");
    worktree.sh("echo staged > new && git add new && echo more >> new").ok();
    commit(&repo, "a.txt", "moved\n");
    repo.sh("mkfifo ../started").ok();
    repo.write_script(
        repo.outside("bin/hang"),
        &format!("echo $$ > {}; exec sleep 600", repo.outside("started").display()),
    );
    let (before, landing) = (state(&worktree), repo.spawn("worktree land w --check hang"));
    let check = repo.read("../started").trim().parse().unwrap();
    repo.mflow("worktree remove w --force").exits(4).says("at work");
    signal(landing.pid(), Signal::KILL);
    landing.finish();
    await_exit(check);
    repo.mflow("worktree doctor").ok().says("in the middle of a landing");
    assert_eq!(state(&worktree), before);
    repo.mflow("worktree land w").ok();
}

#[test]
fn a_name_that_is_used_again_starts_from_todays_main_as_does_a_reset() {
    let repo = repo();
    commit(&create(&repo, "w"), "old", "x");
    repo.mflow("worktree remove w --force").ok();
    commit(&repo, "today", "x");
    let worktree = create(&repo, "w");
    assert!(worktree.has("today") && !worktree.has("old"));
    commit(&repo, "tomorrow", "x");
    worktree.write("draft", "x");
    repo.mflow("worktree reset w --force").ok().says("refs/mflow/saved/w-");
    assert_eq!(state(&worktree), state(&repo));

    std::fs::remove_dir_all(&worktree.top).unwrap();
    repo.mflow("worktree doctor").exits(1).says("is gone");
    repo.mflow("worktree remove w").ok();
    create(&repo, "w");
}

#[test]
fn included_files_are_copied_with_their_mode_and_never_committed() {
    let repo = repo();
    commit(&repo, ".worktreeinclude", "\u{FEFF}.env\r\n\r\nconfig/*.local\r\n");
    commit(&repo, ".gitignore", ".env\n");
    repo.sh("mkdir config && echo hunter2 | tee .env 'config/a [1].local' && chmod 600 .env").ok();
    let worktree = create(&repo, "w");
    assert_eq!(worktree.top.join(".env").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    worktree
        .sh("cat config/* && touch work && git add -A && git commit -qm work")
        .ok()
        .says("hunter2");
    repo.mflow("worktree land w").ok();

    worktree.sh("echo more >> .env && git add -f .env && git commit -qm oops").ok();
    repo.mflow("worktree land w").exits(4).says(".env");
    worktree.sh("git reset -q HEAD~").ok();
    repo.mflow("worktree remove w").exits(4);
    let saved = repo.mflow("worktree remove w --force --json").ok().data()["saved"].take();
    assert_eq!(repo.read(format!("{}/.env", saved["copies"].as_str().unwrap())), "hunter2\nmore\n");
    assert!(!repo.sh("git log --all -p").stdout.contains("hunter2"));
}

#[test]
fn commands_and_agents_work_in_a_worktree_by_its_name() {
    let studio = studio(&[("a", "a\n")]);
    let worktree = create(&studio.repo, "w");
    studio
        .run("--worktree w --mode auto", |model| {
            (model.edit("a", "a", "b"), model.shell("git status && touch made"))
        })
        .0
        .ok();
    assert!(worktree.read("a") == "b\n" && worktree.has("made") && studio.repo.read("a") == "a\n");
    assert_eq!(studio.mflow("--worktree mflow/w log --json").ok().items().len(), 2);
    studio.repo.write("a", "c\n");
    assert_eq!(standing(&studio.repo, "w")["overlaps"], json!(["a"]));
    studio.mflow("run hello --worktree nowhere").exits(2);
}

#[test]
fn a_commit_made_during_a_failed_landing_stays() {
    let repo = repo();
    let worktree = create(&repo, "w");
    worktree.write("work", "x\n");
    let mut landing = repo.command(&repo.program);
    let check = "bash ./check.pipe";
    repo.sh("mkfifo .mflow/worktrees/w/{ready,go}.pipe; echo '*.pipe' >> .git/info/exclude").ok();
    worktree.write("check.pipe", "echo > ready.pipe; cat go.pipe; false");
    let landing = Running::start(landing.args(["worktree", "land", "w", "--check", check]), b"");
    worktree.read("ready.pipe");
    commit(&worktree, "late", "x\n");
    worktree.write("go.pipe", "");
    landing.finish().exits(1);
    assert_eq!(worktree.sh("git ls-tree --name-only HEAD late work").stdout, "late\nwork\n");
}

#[test]
fn nothing_lands_on_a_branch_that_is_being_rebased() {
    let repo = repo();
    commit(&repo, "b.txt", "b\n");
    create(&repo, "w").write("work", "x\n");
    repo.sh("GIT_SEQUENCE_EDITOR='sed -i s/pick/edit/' git rebase -qi HEAD~").ok();
    repo.mflow("worktree land w").exits(4).says("being rebased");
    repo.sh("git rebase --abort && mflow worktree land w && test -e work").ok();
}

#[test]
fn what_git_does_not_look_at_is_kept_when_a_worktree_is_removed() {
    let repo = repo();
    commit(&repo, ".gitignore", "out/\nvendor/\nnode_modules/\n");
    let worktree = create(&repo, "w");
    worktree.sh("git init -q vendor/lib && git -C vendor/lib commit -q --allow-empty -m x").ok();
    repo.mflow("worktree remove w").exits(4).says("vendor/lib");
    worktree
        .sh("rm -rf vendor; git clone -q . vendor/lib; git update-index --skip-worktree a.txt")
        .ok();
    ["out/report", "node_modules/x", "a.txt"].iter().for_each(|path| worktree.write(path, "x"));
    let removed = repo.mflow("worktree remove w --json").ok().data();
    let kept = repo.at(removed["ignored"]["keptIn"].as_str().unwrap());
    assert_eq!(kept.sh("find . -type f | sort").stdout, "./a.txt\n./out/report\n");
}

#[test]
fn a_forced_reset_deletes_no_file_that_it_has_not_saved() {
    let repo = repo();
    let worktree = create(&repo, "w");
    commit(&worktree, ".gitignore", "data/\n");
    worktree.write("data/x", "x");
    repo.mflow("worktree reset w --force").ok();
    assert!(worktree.has("data/x"));
}

#[test]
fn one_in_which_a_hooked_agent_is_writing_is_not_removed() {
    let repo = repo();
    let write = create(&repo, "w").agent("a").writing("new", "x");
    write.before().silent();
    repo.mflow("worktree remove w").exits(1).says("claude:a");
}

#[test]
fn a_purge_keeps_the_only_copy_of_a_saved_file() {
    let repo = repo();
    repo.sh("echo .env > .worktreeinclude; echo old > .env").ok();
    create(&repo, "w").write(".env", "new\n");
    repo.sh("mflow worktree remove w --force && mflow remove --purge").ok().says("still in");
    assert_eq!(repo.sh("ls -A .git/mflow; cat .git/mflow/saved/*/.env").stdout, "saved\nnew\n");
}

#[test]
fn a_commit_that_the_target_has_dropped_lands_again_only_after_a_decision() {
    for (answer, files) in [(0, "own\n"), (1, "dropped\nown\n")] {
        let repo = repo();
        repo.write("dropped", "x\n");
        repo.sh("git add dropped && GIT_COMMITTER_DATE=2020-01-01T00:00Z git commit -qm x").ok();
        let worktree = create(&repo, "w");
        worktree.write("own", "x\n");
        repo.sh("git reset -q --hard HEAD~ && git tag before").ok();
        repo.mflow("worktree plan w").ok().says("main no longer has");
        let refusal = repo.mflow("worktree land w -m own").exits(4).stderr;
        worktree.sh(refusal.split('`').nth(1 + 2 * answer).unwrap()).ok();
        repo.mflow("worktree land w -m own").ok();
        assert_eq!(repo.sh("git diff --name-only before").stdout, files);
    }
}

#[test]
fn a_target_whose_commits_were_only_reworded_needs_no_decision() {
    let repo = repo();
    commit(&repo, "notes", "x\n");
    create(&repo, "w").write("notes", "x\nown\n");
    repo.sh("git commit -q --amend -m reworded").ok();
    repo.mflow("worktree land w -m own").ok();
    assert_eq!(repo.sh("git log -2 --format=%s").stdout, "own\nreworded\n");
}
