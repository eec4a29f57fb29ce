//! Times anything that can lock a name: alone, with 64 clients, and passed from hand to hand.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use mflow_client::new_id;
use mflow_protocol::{Caller, LeaseKind, LockRequest, Place, Request, Shape};
use mflow_testkit::Scratch;

use crate::timing::Samples;

pub const CLIENTS: u8 = 64;

/// Locks a name, calls back, and unlocks it.
pub type Locker = Box<dyn FnMut(&str, &mut dyn FnMut()) + Send>;

#[derive(Clone, Copy, PartialEq)]
pub enum Release {
    Awaited,
    /// It is sent, and its answer isn't waited for.
    Pipelined,
}

pub fn request(repo: &Scratch, holder: &str, name: &str) -> LockRequest {
    let (root, path) = (mflow_protocol::Root::new(&repo.top), name.parse().unwrap());
    let (places, time) =
        (vec![Place { root, path, shape: Shape::File }], Duration::from_secs(3600));
    let caller = Caller::Named(holder.parse().unwrap());
    LockRequest {
        wait: Some(time),
        ..LockRequest::new(new_id(), caller, LeaseKind::Lock, places, time)
    }
}

pub fn mflow(repo: &Scratch, release: Release) -> Locker {
    let (repo, mut client, holder) = (repo.clone(), repo.client(), String::from(new_id()));
    let is_in_room = repo.has(".git/mflow/room.json");
    Box::new(move |name, when_held| {
        let lease = client.lock(request(&repo, &holder, name)).unwrap();
        when_held();
        assert_eq!(lease.room_token.is_some(), is_in_room);
        match release {
            Release::Pipelined => client.drop_lease(&lease),
            Release::Awaited => {
                client.ask(&Request::Release { id: lease.id, token: lease.token.unwrap() })
            }
        }
        .unwrap();
    })
}

/// With `alone`, the time until it is held is reported too.
pub fn latency(rounds: usize, alone: bool, mut lockers: Vec<(&str, Locker)>) -> Samples {
    let mut samples = Samples::default();
    // In blocks, so that one's work after a release is not timed as another's.
    for _ in 0..10 {
        for (name, locker) in &mut lockers {
            for round in 0..rounds / 10 {
                let (file, start, mut held) =
                    (format!("src/f{round}"), Instant::now(), Duration::ZERO);
                locker(&file, &mut || held = start.elapsed());
                samples.add(name, start.elapsed());
                if alone {
                    samples.add(&format!("{name}: the lock alone"), held);
                }
            }
        }
    }
    samples.report();
    samples
}

/// Each works on a thread of its own, for about a second. Says how many pairs that made a second.
fn together(lockers: &mut [Locker], work: impl Fn(&mut Locker, usize, usize) + Sync) -> f64 {
    let start = Instant::now();
    let run = |client, locker: &mut Locker| {
        let rounds = (0..).take_while(|_| start.elapsed() < Duration::from_secs(1));
        rounds.map(|round| work(locker, client, round)).count()
    };
    let pairs: usize = std::thread::scope(|scope| {
        let spawn = |(client, locker)| scope.spawn(move || run(client, locker));
        let threads: Vec<_> = lockers.iter_mut().enumerate().map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    pairs as f64 / start.elapsed().as_secs_f64()
}

/// The time for each lock and release, when all clients are at it on names of their own.
pub fn throughput(mut teams: Vec<(&str, Vec<Locker>)>) -> Samples {
    println!("  with {CLIENTS} clients, the time for each pair:");
    let mut samples = Samples::default();
    for _ in 0..3 {
        for (name, lockers) in &mut teams {
            let rate = together(lockers, |locker, client, round| {
                locker(&format!("client{client}-{round}"), &mut || ())
            });
            samples.add(name, Duration::from_secs_f64(1.0 / rate));
        }
    }
    samples.report();
    samples
}

/// From the moment that one begins to release a name until the next knows that it has it.
pub fn hand_off(mut teams: Vec<(&str, Vec<Locker>)>) -> Samples {
    println!("  the hand-off among {}:", teams[0].1.len());
    let samples = Mutex::new(Samples::default());
    for _ in 0..3 {
        for (name, lockers) in &mut teams {
            let released = Mutex::new(None::<(usize, Instant)>);
            together(lockers, |locker, client, _| {
                locker("contended", &mut || {
                    let mut released = released.try_lock().expect("there is one holder");
                    if let Some((_, at)) = released.filter(|(last, _)| *last != client) {
                        samples.lock().unwrap().add(name, at.elapsed());
                    }
                    *released = Some((client, Instant::now()));
                })
            });
        }
    }
    let samples = samples.into_inner().unwrap();
    samples.report();
    samples
}
