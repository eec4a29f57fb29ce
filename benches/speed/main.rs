//! Times mflow against the machine's floor and against itself at scale, as ratios in one run.
//!
//! `cargo bench` runs every group; `cargo bench -- hooks leases` runs those. Pin it to one core
//! with `taskset -c 0` for the steadiest figures. The group `harnesses` needs the real ones,
//! and runs only as `tests/harnesses/run --bench`.

mod agents;
mod dashboards;
mod etcd;
mod hooks;
mod idle;
mod leases;
mod loops;
mod rooms;
mod swarms;
mod sync;
mod timing;
mod tree;

const MFLOW: &str = env!("CARGO_BIN_EXE_mflow");

fn main() {
    let groups: [(&str, fn()); 12] = [
        ("hooks", hooks::run),
        ("leases", leases::run),
        ("idle", idle::run),
        ("tree", tree::run),
        ("rooms", rooms::run),
        ("sync", sync::run),
        ("sessions", agents::many),
        ("swarms", swarms::run),
        ("scheduling", swarms::scheduling),
        ("loops", loops::run),
        ("dashboards", dashboards::run),
        ("harnesses", agents::beside_harnesses),
    ];
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, run) in groups.into_iter().filter(|(name, _)| {
        (chosen.is_empty() && *name != "harnesses") || chosen.iter().any(|word| word == name)
    }) {
        println!("\n{name}");
        run();
    }
}
