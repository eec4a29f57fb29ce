//! A request's cost with and without 100,000 unrelated leases.

use std::time::Duration;

use mflow_coordinator::client::{Client, new_id};
use mflow_coordinator::table::Table;
use mflow_protocol::{
    Ask, Caller, LeaseId, LeaseInfo, LeaseKind, LockRequest, Place, Region, RepoPath, Request,
    Scope, Shape,
};
use mflow_testkit::Scratch;

use crate::MFLOW;
use crate::timing::Samples;

const UNRELATED: u64 = 100_000;
const NAMES: [&str; 2] = ["with no other lease", "with 100,000 unrelated leases"];

/// Held paths are in the same folders as the timed ones.
fn path(stem: &str, number: u64) -> RepoPath {
    format!("src/module{}/{stem}{number}.rs", number % 300).parse().unwrap()
}

pub fn lock(client: &mut Client, holder: &str, path: RepoPath) -> LeaseInfo {
    let place = Place { root: client.worktree.root(), path, shape: Shape::File };
    let caller = Caller::Named(holder.parse().unwrap());
    client
        .lock(LockRequest::new(
            new_id(),
            caller,
            LeaseKind::Lock,
            vec![place],
            Duration::from_secs(3600),
        ))
        .unwrap()
}

pub fn run() {
    let repos = [(); 2].map(|()| Scratch::repository(MFLOW, &[]).activated());
    let mut clients = repos.each_ref().map(Scratch::client);
    let mut tables = [Table::default(), Table::default()];
    let ask = |id, holder: &str, path: RepoPath| {
        let region = Region { space: 1, scope: Scope::File(path.key()), label: String::new() };
        Ask::new(LeaseId(id), holder.parse().unwrap(), LeaseKind::Lock, vec![region])
    };
    for number in 0..UNRELATED {
        lock(&mut clients[1], &format!("holder{}", number % 100), path("held", number));
        tables[1].ask(ask(number, "holder", path("held", number)));
        tables[1].poll_decision();
    }

    let (mut over_socket, mut in_table) = (Samples::default(), Samples::default());
    for number in UNRELATED..UNRELATED + 20_000 {
        for (client, name) in clients.iter_mut().zip(NAMES) {
            over_socket.time(&format!("lock and release, {name}"), || {
                let lease = lock(client, "bench", path("timed", number));
                client
                    .ask::<()>(&Request::Release { id: lease.id, token: lease.token.unwrap() })
                    .unwrap();
            });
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
