//! A request's cost with and without 100,000 unrelated leases.

use mflow_coordinator::table::Table;
use mflow_protocol::{Ask, LeaseId, LeaseKind, Region, RepoPath, Scope};
use mflow_testkit::Scratch;

use crate::MFLOW;
use crate::lockers::{self, Release};
use crate::timing::Samples;

const UNRELATED: u64 = 100_000;
const NAMES: [&str; 2] = ["with no other lease", "with 100,000 unrelated leases"];

/// Held paths are in the same folders as the timed ones.
fn path(stem: &str, number: u64) -> RepoPath {
    format!("src/module{}/{stem}{number}.rs", number % 300).parse().unwrap()
}

pub fn run() {
    let repos = [(); 2].map(|()| Scratch::repository(MFLOW, &[]).activated());
    let mut lockers = repos.each_ref().map(|repo| lockers::mflow(repo, Release::Awaited));
    let mut holders = repos[1].client();
    let mut tables = [Table::default(), Table::default()];
    let ask = |id, holder: &str, path: RepoPath| {
        let region = Region { space: 1, scope: Scope::File(path.key()), label: String::new() };
        Ask::new(LeaseId(id), holder.parse().unwrap(), LeaseKind::Lock, vec![region])
    };
    for number in 0..UNRELATED {
        let holder = format!("holder{}", number % 100);
        holders.lock(lockers::request(&repos[1], &holder, path("held", number).as_str())).unwrap();
        tables[1].ask(ask(number, "holder", path("held", number)));
        tables[1].poll_decision();
    }

    let (mut over_socket, mut in_table) = (Samples::default(), Samples::default());
    for number in UNRELATED..UNRELATED + 20_000 {
        for (locker, name) in lockers.iter_mut().zip(NAMES) {
            let path = path("timed", number);
            over_socket
                .time(&format!("lock and release, {name}"), || locker(path.as_str(), &mut || ()));
        }
    }
    for number in UNRELATED..UNRELATED + 20_000 {
        for (table, name) in tables.iter_mut().zip(NAMES) {
            let ask = ask(number, "bench", path("timed", number));
            in_table.time(&format!("the table alone, {name}"), || {
                (table.ask(ask), table.poll_decision(), table.remove(LeaseId(number)))
            });
        }
    }
    over_socket.report();
    in_table.report();
}
