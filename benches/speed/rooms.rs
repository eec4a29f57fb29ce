//! Room-wide locks, from a client's socket through its coordinator and the relay, beside etcd.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use mflow_protocol::Request;
use mflow_relay::client::{Access, Address};
use mflow_testkit::{Relay, Scratch};

use crate::MFLOW;
use crate::etcd::Etcd;
use crate::leases::lock;
use crate::timing::{Samples, memory};

const CLIENTS: u8 = 64;

/// Locks a name, calls back, and unlocks it.
type Locker = Box<dyn FnMut(&str, &mut dyn FnMut()) + Send>;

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
    let mut client = repo.client();
    Box::new(move |name, when_held| {
        let lease = lock(&mut client, "bench", name.parse().unwrap());
        when_held();
        assert!(lease.room_token.is_some());
        client.ask::<()>(&Request::Release { id: lease.id, token: lease.token.unwrap() }).unwrap();
    })
}

fn latency(rounds: usize, mut lockers: Vec<(&str, Locker)>) {
    let mut samples = Samples::default();
    // In blocks, so that one's work after a release is not timed as another's.
    for _ in 0..10 {
        for (name, locker) in &mut lockers {
            for round in 0..rounds / 10 {
                let (start, mut held) = (Instant::now(), Duration::ZERO);
                locker(&format!("file{round}"), &mut || held = start.elapsed());
                samples.add(&format!("{name}: lock and release"), start.elapsed());
                samples.add(&format!("{name}: the lock alone"), held);
            }
        }
    }
    samples.report();
}

fn throughput(name: &str, lockers: impl Iterator<Item = Locker>) {
    let (lockers, start) = (lockers.collect::<Vec<_>>(), Instant::now());
    let run = |(index, mut locker): (usize, Locker)| {
        std::thread::spawn(move || {
            let rounds = (0..).take_while(|_| start.elapsed() < Duration::from_secs(3));
            rounds.fold(0, |count, round| {
                locker(&format!("client{index}-{round}"), &mut || ());
                count + 1
            })
        })
    };
    let threads: Vec<_> = lockers.into_iter().enumerate().map(run).collect();
    let pairs: u32 = threads.into_iter().map(|thread| thread.join().unwrap()).sum();
    let rate = f64::from(pairs) / start.elapsed().as_secs_f64();
    println!("  {name}, {CLIENTS} clients: {rate:.0} locks and releases a second");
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
    mflow_coordinator::os::allow_many_files();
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
    latency(
        3000,
        vec![
            (nodes[0].0, Box::new(nodes[0].1.locker(127))),
            (nodes[1].0, Box::new(nodes[1].1.locker(127))),
            ("WebSocket", locker(&websocket[0])),
            ("QUIC", locker(&quic[0])),
        ],
    );
    for (name, etcd) in &nodes {
        throughput(name, (1..=CLIENTS).map(|lease| Box::new(etcd.locker(lease)) as Locker));
    }
    for (name, pair) in [("WebSocket", &websocket), ("QUIC", &quic)] {
        throughput(name, pair.iter().cycle().take(CLIENTS.into()).map(locker));
    }

    let far = member("far", &distant(&relay.addresses[0]));
    latency(100, vec![("a round trip of 20 ms", locker(&far))]);

    let crowd: Vec<_> = (0..200).map(|_| member("crowd", &relay.addresses[0])).collect();
    assert_eq!(crowd[0].mflow("peers --json").items().len(), crowd.len());
    latency(300, vec![("200 members on this machine", locker(&crowd[0]))]);
    many_connections(&relay);
}
