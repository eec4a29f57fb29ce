//! Times mflow against the machine's floor and against itself at scale, as ratios in one run.
//!
//! `cargo bench` runs every group; `cargo bench -- hooks peers` runs those. The group `harnesses`
//! needs the real ones, and runs only as `tests/harnesses/run --bench`.

mod aged;
mod agents;
mod dashboards;
mod etcd;
mod goals;
mod hooks;
mod idle;
mod interfaces;
mod leases;
mod lockers;
mod loops;
mod peers;
mod rooms;
mod servers;
mod stalls;
mod swarms;
mod sync;
mod timing;
mod tree;

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

const MFLOW: &str = env!("CARGO_BIN_EXE_mflow");

/// A round trip across cores costs several times one on the same, and varies more.
#[derive(PartialEq)]
enum Cores {
    One,
    All,
}

fn main() {
    let groups: [(&str, Cores, fn()); 16] = [
        ("hooks", Cores::One, hooks::run),
        ("peers", Cores::One, peers::run),
        ("leases", Cores::One, leases::run),
        ("rooms", Cores::All, rooms::run),
        ("aged", Cores::One, aged::run),
        ("interfaces", Cores::One, interfaces::run),
        ("idle", Cores::One, idle::run),
        ("tree", Cores::One, tree::run),
        ("stalls", Cores::All, stalls::run),
        ("sync", Cores::All, sync::run),
        ("sessions", Cores::All, agents::many),
        ("swarms", Cores::All, swarms::run),
        ("scheduling", Cores::All, swarms::scheduling),
        ("loops", Cores::All, loops::run),
        ("dashboards", Cores::All, dashboards::run),
        ("harnesses", Cores::All, agents::beside_harnesses),
    ];
    let (all, mut one) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    one.set(sched_getcpu());
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, cores, run) in groups {
        if (chosen.is_empty() && name != "harnesses") || chosen.iter().any(|word| word == name) {
            println!("\n{name}");
            // The threads and processes that it starts are pinned with it.
            sched_setaffinity(None, if cores == Cores::One { &one } else { &all }).unwrap();
            run();
        }
    }
    goals::report();
}
