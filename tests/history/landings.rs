//! Worktrees of repositories that need more than plain git.

use mflow_testkit::Scratch;

use crate::MFLOW;

/// Edits `secret.txt` in a worktree, and lands that.
fn land_in(repo: &Scratch) {
    repo.write("secret.txt", "one\n");
    repo.sh("git add -A && git commit -qm start && mflow activate --harness none && mflow worktree create w").ok();
    let tree = repo.at(".mflow/worktrees/w");
    assert_eq!(tree.read("secret.txt"), "one\n");
    tree.write("secret.txt", "two\n");
    repo.sh("git commit -qm meanwhile --allow-empty && mflow worktree land w && mflow worktree remove w").ok();
    assert_eq!(
        (repo.read("secret.txt"), repo.sh("git status --porcelain").ok().stdout),
        ("two\n".into(), String::new())
    );
}

#[test]
#[ignore = "needs git-crypt; see tests/history/run"]
fn with_git_crypt() {
    let repo = Scratch::folder(MFLOW, "repo");
    repo.link_host_program("git-crypt");
    repo.sh("git init -q && git-crypt init && echo 'secret.txt filter=git-crypt' >.gitattributes")
        .ok();
    land_in(&repo);
    repo.sh("git cat-file blob HEAD:secret.txt").says("GITCRYPT");
}

#[test]
#[ignore = "needs git-lfs; see tests/history/run"]
fn with_lfs() {
    let repo = Scratch::folder(MFLOW, "repo");
    repo.link_host_program("git-lfs");
    repo.sh("git init -q && git lfs install --local && git lfs track secret.txt").ok();
    land_in(&repo);
    repo.sh("git cat-file blob HEAD:secret.txt").says("oid sha256");
}

#[test]
#[ignore = "needs git 2.45; see tests/history/run"]
fn with_reftable() {
    let repo = Scratch::folder(MFLOW, "repo");
    repo.sh("git init -q --ref-format=reftable").ok();
    land_in(&repo);
}
