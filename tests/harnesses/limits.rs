//! The machine's own limits, which a namespace can lower.

use mflow_testkit::Scratch;

use crate::MFLOW;

#[test]
fn a_full_disk_refuses_writes_is_reported_and_loses_nothing() {
    let repo = Scratch::repository(MFLOW, &[("a.txt", "one\ntwo\n")]);
    repo.sh("mkdir .git/mflow && mount -t tmpfs -o size=8m tmpfs .git/mflow").ok();
    let repo = repo.activated();
    let (a, b) = (repo.agent("a"), repo.agent("b"));
    a.read("a.txt").silent();
    b.edit("a.txt", "two", "TWO").silent();

    repo.sh("cat /dev/zero > .git/mflow/filler").exits(1);
    b.edit("a.txt", "one", "ONE").refused("free some space");
    repo.mflow("status").exits(5).says("unprotected").says("is full");
    assert_eq!(b.bash("rm .git/mflow/filler").silent().output, "");

    a.write("a.txt", "stale\n").refused("claude:b");
    repo.mflow("status").ok();
    repo.sh("mflow stop && umount --lazy .git/mflow").ok();
}

#[test]
fn past_the_watch_limit_changes_are_found_by_scanning() {
    let files: Vec<_> = (0..20).map(|number| format!("{number}/file")).collect();
    let repo = Scratch::repository(
        MFLOW,
        &files.iter().map(|file| (file.as_str(), "old\n")).collect::<Vec<_>>(),
    );
    repo.sh("unshare --user --map-root-user sh -c 'echo 5 > /proc/sys/user/max_inotify_watches && mflow start'").ok();
    repo.mflow("status").ok().says("max_user_watches");
    repo.write_script(
        repo.outside("change"),
        "sleep 0.05; for f in */file; do echo new > $f; done",
    );
    repo.agent("a").bash("../change").silent();
    let changes = repo.mflow("log --json").items();
    assert_eq!(changes.iter().filter(|it| it["candidates"][0] == "claude:a").count(), files.len());
    repo.mflow("undo --agent claude:a --unsure take").ok();
    assert_eq!(repo.sh("git status --porcelain").stdout, "");
}
