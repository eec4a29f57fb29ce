//! Fifty loops and two daemons that are killed at random. `MFLOW_SOAK_RUNS` says for how many runs.

use std::collections::BTreeSet;
use std::sync::mpsc::channel;

use mflow_testkit::{Running, Signal, Studio, signal};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::studio;

const LOOPS: usize = 50;

/// A run's lock is held by all that it starts, so an orphan would make the next run report an overlap.
const RUN: &str = "exec 9> ../locks/$MFLOW_LOOP
flock -n 9 || echo overlap $MFLOW_LOOP >> ../log
echo $MFLOW_LOOP $MFLOW_LOOP_RUN >> ../log
setsid sleep 600 &
sleep 0.05";

fn daemon(studio: &Studio, ended: &std::sync::mpsc::Sender<()>) -> Running {
    let (mut daemon, ended) = (studio.spawn("loops daemon --execute --json"), ended.clone());
    let lines = daemon.lines();
    std::thread::spawn(move || {
        lines.filter(|line| line.contains("\"run\":")).try_for_each(|_| ended.send(()))
    });
    daemon
}

#[test]
fn no_run_overlaps_or_is_doubled_and_none_leaves_an_orphan() {
    let wanted: usize = std::env::var("MFLOW_SOAK_RUNS").map_or(200, |runs| runs.parse().unwrap());
    let (studio, mut rng) = (studio(&[]), ChaCha8Rng::seed_from_u64(7));
    studio.repo.sh("mkdir ../locks").ok();
    studio.repo.write_script("../run", RUN);
    for number in 0..LOOPS {
        studio.mflow(&format!("loops draft --name l{number} --command ../run --every 200ms")).ok();
        studio.mflow(&format!("loops activate l{number} --no-service")).ok();
    }
    let (ended, endings) = channel();
    let (mut daemons, mut runs, mut kills) = ([(); 2].map(|()| daemon(&studio, &ended)), 0, 0);
    while runs < wanted {
        runs += (0..rng.random_range(1..60))
            .map(|_| endings.recv_timeout(std::time::Duration::from_secs(60)).unwrap())
            .count();
        daemons[rng.random_range(0..2)] = daemon(&studio, &ended);
        kills += 1;
    }
    for daemon in daemons {
        signal(daemon.pid(), Signal::KILL);
    }

    let loops = studio.mflow("loops list --json").ok().items();
    assert!(
        loops.iter().all(|it| it["state"] == "sleeping" && it["turns"].as_u64() > Some(0)),
        "{loops:#?}"
    );
    studio.repo.sh("for lock in ../locks/*; do flock -n $lock true || exit; done").ok();
    let log = studio.repo.read("../log");
    assert!(!log.contains("overlap"), "{log}");
    assert_eq!(log.lines().collect::<BTreeSet<_>>().len(), log.lines().count());
    assert!((0..LOOPS).any(|number| {
        studio.mflow(&format!("loops show l{number}")).stdout.contains("interrupted")
    }));
    assert!(studio.mflow("locks --json").items().is_empty());
    println!("{} runs, {kills} kills", log.lines().count());
}
