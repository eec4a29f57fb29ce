//! What earlier releases stored still opens, and what later ones store is left alone.
//! `tests/fixtures/make` made the files.

use mflow_testkit::{Relay, Scratch};

use crate::MFLOW;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1");

/// The repository that they came from, with these of them in its state folder.
fn restored(files: &str) -> Scratch {
    let repo = Scratch::repository(MFLOW, &[("a", "one\ntwo\n")]);
    repo.write("a", "one\nTWO\n");
    repo.write(".mflow/config.toml", "[journal]\nmax_days = 100000");
    let copy =
        format!("for f in {files}; do sed s,/mnt/repo,$PWD,g {FIXTURES}/$f > .git/mflow/$f; done");
    let copy =
        if files.contains("sqlite") { format!("cp {FIXTURES}/{files} .git/mflow") } else { copy };
    repo.sh(&format!("mkdir -m 700 .git/mflow && touch .git/mflow/active && {copy}")).ok();
    repo
}

#[test]
fn the_journal_events_and_kept_versions_of_each_format_open() {
    for store in ["store.sqlite", "../format-2/store.sqlite"] {
        let repo = restored(store);
        repo.mflow("blame a").ok().says("claude:writer");
        repo.mflow("events").ok().says("docs");
        let refused = repo.mflow("log --kept --json").items()[0]["id"].clone();
        assert_eq!(repo.mflow(&format!("show {refused}")).stdout, "refused\n");
        repo.mflow("commit --dry-run --agent claude:writer").ok().says("+TWO");
        repo.mflow("undo --agent claude:writer").ok();
        assert_eq!(repo.read("a"), "one\ntwo\n");
    }
}

#[test]
fn what_format_1_put_down_to_a_command_becomes_unsure() {
    let repo = restored("store.sqlite");
    let store = rusqlite::Connection::open(repo.top.join(".git/mflow/store.sqlite")).unwrap();
    store.execute("UPDATE changes SET kind = 'shell' WHERE kind = 'edit'", []).unwrap();
    drop(store);
    repo.mflow("commit --agent claude:writer -m old").exits(4);
    repo.mflow("commit --agent claude:writer -m old --unsure take").ok();
    assert_eq!(repo.sh("git show HEAD:a").stdout, "one\nTWO\n");
}

#[test]
fn the_sessions_loops_and_worktrees_of_format_1_open() {
    let repo = restored("sessions.sqlite");
    repo.mflow("session list").ok().says("a kept session");
    repo.mflow("loops tail kept").ok().says("it ran");
    repo.mflow("worktree status").ok().says("/mnt/repo/.mflow/worktrees/kept");
}

#[test]
fn the_record_of_installed_hooks_of_format_1_still_takes_them_out() {
    let repo = restored("installed.json");
    repo.sh(&format!("install -D {FIXTURES}/claude-settings.json .claude/settings.local.json"))
        .ok();
    repo.mflow("remove").ok();
    assert!(!repo.has(".claude"));
}

#[test]
fn a_membership_an_invite_and_a_relays_log_of_format_1_open() {
    let invite = std::fs::read_to_string(format!("{FIXTURES}/invite")).unwrap();
    assert_eq!(mflow_coordinator::room::Invite::parse(&invite).unwrap().room, "team");
    let repo = restored("room.json");
    assert_eq!(repo.mflow("secret").ok().stdout.trim(), "of-the-team");

    let newcomer = Scratch::repository(MFLOW, &[("a", "one\ntwo\n")]);
    newcomer.sh(&format!("install -D -m 600 {FIXTURES}/rooms.sqlite ../store/rooms.sqlite")).ok();
    // A relay forgets a room that has long been unused.
    let log = rusqlite::Connection::open(newcomer.outside("store/rooms.sqlite")).unwrap();
    log.execute("UPDATE rooms SET used = unixepoch() * 1000", []).unwrap();
    drop(log);
    let relay = Relay::start(newcomer.command(MFLOW), "--listen 127.0.0.1:0 --store ../store", 1);
    newcomer.join(&relay.addresses[0], "");
    newcomer.mflow("peers").ok().says("Test@example");
}

#[test]
fn a_newer_format_is_refused_with_upgrade_and_never_rewritten() {
    // Byte 63 is the last of SQLite's `user_version`.
    let newer_database = r"printf '\x63' | dd of=$f bs=1 seek=63 conv=notrunc";
    let newer_record = r#"echo '{"format": 99, "other": []}' > $f"#;
    for (file, make_newer, words) in [
        ("store.sqlite", newer_database, "lock a"),
        ("sessions.sqlite", newer_database, "session create"),
        ("rooms.sqlite", newer_database, "relay --listen 127.0.0.1:0 --store .git/mflow"),
        ("installed.json", newer_record, "activate"),
        ("installed.json", newer_record, "remove"),
        ("room.json", newer_record, "start --room other"),
    ] {
        let (repo, file) = (restored(file), format!(".git/mflow/{file}"));
        repo.sh(&format!("f={file}; {make_newer} && cp $f ../before")).ok();
        repo.mflow(words).exits(5).says("upgrade");
        repo.sh(&format!("cmp {file} ../before")).ok();
    }
    crate::repo().mflow("join mflow2:AAAA").exits(5).says("upgrade");
}
