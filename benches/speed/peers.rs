//! Locks on an open connection, beside Redis, PostgreSQL and a socket that only echoes.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use mflow_testkit::Scratch;

use crate::lockers::Release::{Awaited, Pipelined};
use crate::lockers::{CLIENTS, Locker, hand_off, latency, mflow, throughput};
use crate::servers::{Postgres, Redis};
use crate::{MFLOW, goals};

/// Like mflow, it has a change in its log before it answers, and doesn't wait for a release.
const REDIS: &str = "Redis with a log, release pipelined";
const OURS: &str = "mflow, release pipelined";

/// One round trip, which is the least that any lock server needs.
fn echo() -> Locker {
    let (mut near, mut far) = UnixStream::pair().unwrap();
    std::thread::spawn(move || {
        while far.read_exact(&mut [0]).and_then(|()| far.write_all(b".")).is_ok() {}
    });
    Box::new(move |_, when_held| {
        near.write_all(b".").and_then(|()| near.read_exact(&mut [0])).unwrap();
        when_held();
    })
}

pub fn run() {
    let repo = Scratch::repository(MFLOW, &[]).activated();
    let scratch = Scratch::folder(MFLOW, "servers");
    let [redis, durable] = [false, true].map(|is_durable| Redis::start(&scratch, is_durable));
    let postgres = Postgres::start(&scratch);
    let kinds: [(&str, &dyn Fn() -> Locker); 8] = [
        ("Redis", &|| redis.locker(Awaited)),
        ("Redis, release pipelined", &|| redis.locker(Pipelined)),
        ("Redis with a log", &|| durable.locker(Awaited)),
        (REDIS, &|| durable.locker(Pipelined)),
        ("PostgreSQL", &|| postgres.locker()),
        ("mflow", &|| mflow(&repo, Awaited)),
        (OURS, &|| mflow(&repo, Pipelined)),
        ("one bare round trip", &echo),
    ];
    let team = |make: &dyn Fn() -> Locker, size| (0..size).map(|_| make()).collect::<Vec<_>>();

    let alone = latency(20_000, false, kinds.map(|(name, make)| (name, make())).into());
    goals::record(
        "Lock and release, against Redis with its log",
        alone.median(OURS),
        alone.median(REDIS),
    );
    let many = throughput(kinds.map(|(name, make)| (name, team(make, CLIENTS))).into());
    goals::record("64 clients, against Redis with its log", many.median(OURS), many.median(REDIS));
    let passed = hand_off(vec![
        ("Redis", redis.queue(8)),
        ("Redis with a log", durable.queue(8)),
        ("PostgreSQL", team(&|| postgres.locker(), 8)),
        (OURS, team(&|| mflow(&repo, Pipelined), 8)),
    ]);
    goals::record(
        "Hand-off, against Redis with its log",
        passed.median(OURS),
        passed.median("Redis with a log"),
    );
}
