//! Room-wide locks, from a client's socket through its coordinator and the relay, beside etcd.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use mflow_relay::client::{Access, Address};
use mflow_testkit::{Relay, Scratch};

use crate::etcd::Etcd;
use crate::lockers::{CLIENTS, Locker, Release, latency, mflow, throughput};
use crate::timing::memory;
use crate::{MFLOW, goals};

fn member(room: &str, address: &str) -> Scratch {
    let repo = Scratch::repository(MFLOW, &[]);
    let flags = format!("--harness none --room {room} --signaling {address}");
    repo.sh(&format!(
        "MFLOW_SECRET=benchmark mflow activate {flags} && mflow lock a --wait -- true"
    ))
    .ok();
    repo
}

fn locker(repo: &Scratch) -> Locker {
    mflow(repo, Release::Awaited)
}

/// A way to `url` for one connection, with 10 ms of delay in each direction.
fn distant(url: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (own, target) = (listener.local_addr().unwrap(), url.replace("ws://", ""));
    let carry = |mut from: TcpStream, mut to: TcpStream| {
        let (sender, in_flight) = std::sync::mpsc::channel::<(Instant, Vec<u8>)>();
        to.set_nodelay(true).unwrap();
        std::thread::spawn(move || {
            in_flight.iter().try_for_each(|(sent, bytes)| {
                std::thread::sleep(Duration::from_millis(10).saturating_sub(sent.elapsed()));
                to.write_all(&bytes)
            })
        });
        std::thread::spawn(move || {
            let mut buffer = [0; 65_536];
            while let Ok(count @ 1..) = from.read(&mut buffer) {
                let _ = sender.send((Instant::now(), buffer[..count].to_vec()));
            }
        });
    };
    std::thread::spawn(move || {
        let (near, far) = (listener.accept().unwrap().0, TcpStream::connect(target).unwrap());
        carry(near.try_clone().unwrap(), far.try_clone().unwrap());
        carry(far, near);
    });
    format!("ws://{own}")
}

fn many_connections(relay: &Relay) {
    mflow_platform::os::allow_many_files();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let join = |number: u32| {
        let access = Access {
            address: Address::parse(&relay.addresses[0]).unwrap(),
            authority: None,
            token: None,
            room: [(number % 250) as u8; 32],
            signing_seed: [1; 32],
        };
        runtime.block_on(access.join(Default::default())).unwrap()
    };
    let joined: Vec<_> = (0..5000).map(join).collect();
    let peak = memory(relay.process.pid(), "VmHWM");
    println!("  the relay's peak memory with {} more connections: {peak:.0} MiB", joined.len());
}

pub fn run() {
    let scratch = Scratch::folder(MFLOW, "servers");
    let flags = "--listen 127.0.0.1:0 --p2p /ip4/127.0.0.1/udp/0/quic-v1";
    let relay = Relay::start(scratch.command(MFLOW), flags, 2);
    // A relay forces nothing to the disk, so etcd is also given a place where that is free.
    let nodes = [("etcd", env!("CARGO_TARGET_TMPDIR")), ("etcd in memory", "/dev/shm")]
        .map(|(name, parent)| (name, Etcd::start(&scratch, parent)));
    let [websocket, quic] = [0, 1]
        .map(|index| [(); 2].map(|()| member(&format!("pair{index}"), &relay.addresses[index])));
    let alone = latency(
        3000,
        true,
        vec![
            (nodes[0].0, Box::new(nodes[0].1.locker(127))),
            (nodes[1].0, Box::new(nodes[1].1.locker(127))),
            ("WebSocket", locker(&websocket[0])),
            ("QUIC", locker(&quic[0])),
        ],
    );
    let of_etcd = nodes.iter().map(|(name, etcd)| {
        (*name, (1..=CLIENTS).map(|lease| Box::new(etcd.locker(lease)) as Locker).collect())
    });
    let ours = [("WebSocket", &websocket), ("QUIC", &quic)]
        .map(|(name, pair)| (name, pair.iter().cycle().take(CLIENTS.into()).map(locker).collect()));
    let many = throughput(of_etcd.chain(ours).collect());
    for (name, samples, factor) in [
        ("Room locks, against half of etcd's latency", alone, 2.0),
        ("Room locks, against three times etcd's throughput", many, 3.0),
    ] {
        goals::record(name, samples.median("WebSocket"), samples.median("etcd") / factor);
    }

    let far = member("far", &distant(&relay.addresses[0]));
    latency(100, true, vec![("a round trip of 20 ms", locker(&far))]);

    let crowd: Vec<_> = (0..200).map(|_| member("crowd", &relay.addresses[0])).collect();
    assert_eq!(crowd[0].mflow("peers --json").items().len(), crowd.len());
    latency(300, true, vec![("200 members on this machine", locker(&crowd[0]))]);
    many_connections(&relay);
}
