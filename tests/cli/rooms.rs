//! Rooms on loopback: joining, locks across checkouts, and overlaps.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;

use mflow_testkit::{Relay, Scratch, Signal, signal};

use crate::{ABC, MFLOW, abc_with, repo};

const BOTH_TRANSPORTS: &str = "--listen 127.0.0.1:0 --p2p /ip4/127.0.0.1/udp/0/quic-v1";

/// The first member is on WebSocket, and the second on QUIC.
fn team() -> (Relay, Scratch, Scratch) {
    let (first, second) = (repo(), repo());
    let relay = Relay::start(first.command(MFLOW), BOTH_TRANSPORTS, 2);
    first
        .mflow(&format!("activate --harness none --room team --signaling {}", relay.addresses[0]))
        .ok()
        .says("Everyone who has this room's secret will see")
        .says("alone");
    let invite = first.mflow(&format!("invite --signaling {}", relay.addresses[1])).ok();
    second.pipe("join --harness none", invite.says("loopback").stdout.replace('\n', "\r\n")).ok();
    first.await_event("peer.joined", 1);
    (relay, first, second)
}

/// Returns once `reader` has read all that `writer` has sent.
fn sync(writer: &Scratch, reader: &Scratch) {
    for member in [writer, reader] {
        member.mflow("lock barrier --wait -- true").ok();
    }
}

#[test]
fn locks_claims_waits_and_deadlocks_cross_checkouts() {
    let (_relay, first, second) = team();
    assert_eq!(second.mflow("peers --json").items().len(), 2);
    first.mflow("claim src --as a --reason tidying").ok();
    second.mflow("lock src/app.rs --as b").exits(1).says("Test@").says("tidying");
    second.mflow("lock src/app.rs --as b --local -- true").ok();
    second.agent("c").write("src/new.rs", "x").refused("Test@");
    second.mflow("lock a.txt --as b").ok();
    let waiter = second.spawn("lock src/app.rs --as b --wait");
    second.await_event("lock.waiting", 1);
    first.mflow("lock a.txt --as a --wait").exits(1).says("eadlock");
    first.mflow("unlock src --as a").ok();
    waiter.finish().ok();

    first.mflow("unlock a.txt --force").ok();
    first.mflow("lock a.txt --as a --wait").ok();
}

#[test]
fn a_teammates_unmerged_change_is_told_once_and_a_conflict_is_refused_once() {
    let (_relay, first, second) = team();
    first.agent("a").edit("a.txt", "two", "TWO").silent();
    first.agent("a").write(".env", "KEY=1\n").silent();
    sync(&first, &second);
    let b = second.agent("b");
    b.edit("a.txt", "nine", "NINE").noted("+TWO");
    b.edit("a.txt", "seven", "SEVEN").silent();
    assert_eq!(second.mflow("overlaps --json").items()[0]["conflicts"], false);
    b.edit("a.txt", "two", "2").refused("would conflict");
    b.edit("a.txt", "two", "2").passed();
    let overlaps = second.mflow("overlaps --json").items();
    assert!(overlaps.len() == 1 && overlaps[0]["conflicts"] == true, "{overlaps:?}");

    second.write("a.txt", abc_with(&["two", "nine"]));
    assert!(second.mflow("overlaps --json").items().is_empty());
}

#[test]
fn linked_worktrees_overlap_without_a_room_and_binary_files_always_conflict() {
    let repo = Scratch::repository(MFLOW, &[("a.txt", ABC), ("image", &format!("\0{ABC}"))]);
    let repo = repo.activated();
    repo.sh("git worktree add -q -b side ../side").ok();
    let (a, b) = (repo.agent("a"), repo.at("../side").agent("b"));
    for path in ["a.txt", "image"] {
        b.edit(path, "two", "TWO").silent();
    }
    a.edit("a.txt", "nine", "NINE").noted("on branch side");
    a.edit("image", "nine", "NINE").refused("would conflict");
    repo.mflow("overlaps").ok().says("also changed here");
}

#[test]
fn a_wrong_secret_says_so_and_the_right_one_stays_private() {
    let (relay, first, _second) = team();
    let secret = first.mflow("secret").ok().stdout.trim().to_owned();
    let third = repo();
    let start = |secret: &str| {
        let address = &relay.addresses[0];
        third.sh(&format!("MFLOW_SECRET='{secret}' mflow start --room team --signaling {address}"))
    };
    start("not the secret").exits(4).says("wrong secret");
    third.mflow("peers").says("in no room");
    start(&secret).ok().says("2 other members");

    let printed = first.sh("mflow status --json; mflow doctor; mflow events; mflow peers");
    assert!(!format!("{printed:?}").contains(&secret));
    let holders = first.sh(&format!("grep -rlF {secret} . ~")).stdout;
    assert_eq!(holders.lines().count(), 1, "{holders}");
    assert!(holders.starts_with("./.git/"));
    assert_eq!(
        first.top.join(holders.trim()).metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );

    first.mflow("secret --rotate").ok();
    first.mflow("status").says("alone");
    third.mflow("leave").ok();
    third.mflow("invite").says("in no room");
}

#[test]
fn a_committed_config_joins_nothing_until_its_user_asks() {
    let (relay, first, _second) = team();
    let config = format!("[sync]\nroom = \"team\"\nsignaling = \"{}\"\n", relay.addresses[0]);
    let clone = Scratch::repository(MFLOW, &[(".mflow/config.toml", &config)]);
    clone.mflow("activate --harness none").ok().says("To join");
    clone.agent("a").write("new", "x").silent();
    assert_eq!(clone.mflow("status --json").data()["room"]["connected"], false);
    assert!(get(&relay, "/metrics").contains("\nmflow_relay_connections 2\n"));

    let secret = first.mflow("secret").stdout;
    clone.sh(&format!("MFLOW_SECRET={} mflow start", secret.trim())).ok().says("2 other members");
}

fn get(relay: &Relay, path: &str) -> String {
    let mut stream = std::net::TcpStream::connect(&relay.addresses[0]["ws://".len()..]).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn without_its_relay_a_room_fails_locks_and_lets_edits_through() {
    let (relay, first, _second) = team();
    assert!(get(&relay, "/health").ends_with("ok\n"));
    signal(relay.process.pid(), Signal::TERM);
    relay.process.finish().ok();
    first.await_event("room.disconnected", 1);
    first.mflow("status").says("offline");
    first.mflow("lock a.txt").exits(5).says("--local");
    first.agent("a").edit("a.txt", "two", "TWO").passed();
}

#[test]
fn wss_needs_a_certificate_that_is_trusted() {
    let repo = repo();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    repo.write("../home/cert", made.cert.pem());
    repo.write("../home/key", made.signing_key.serialize_pem());
    let flags = "--listen 127.0.0.1:0 --cert ../home/cert --key ../home/key";
    let relay = Relay::start(repo.command(MFLOW), flags, 1);
    let start = format!("start --room team --signaling {}", relay.addresses[0]);
    repo.mflow(&start).says("offline").says("certificate");
    repo.mflow(&format!("{start} --ca ../home/cert")).ok().says("is connected");
}

#[test]
fn unsafe_or_impossible_relays_are_refused() {
    let repo = repo();
    repo.mflow("relay --listen 0.0.0.0:0").says("MFLOW_RELAY_TOKEN").says("--open");
    repo.mflow("start --room r --relay legacy-public").exits(2).says("mflow relay");
    repo.mflow("start --room r --signaling ftp://x").exits(2).says("not a relay's address");
    repo.pipe("join", "nonsense").exits(2).says("invite");
}

#[test]
fn a_secret_that_was_rotated_away_does_not_come_back_from_the_environment() {
    let (_relay, first, _second) = team();
    let secret = || first.mflow("secret").ok().stdout;
    let old = secret();
    first.mflow("secret --rotate").ok();
    let new = secret();
    first.sh(&format!("MFLOW_SECRET={} mflow start", old.trim())).ok().says("has replaced");
    assert!(secret() == new && new != old);
}
