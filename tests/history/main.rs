//! Authors, commits and undos under random work, with git as the oracle. A seed replays a run;
//! `MFLOW_SEEDS=FROM..TO` chooses the seeds.

mod authors;
mod edits;
mod files;
mod landings;
mod oracle;
mod orders;
mod plain_git;
mod replay;
mod setups;

use mflow_protocol::{Change, Request, Root, Selection};
use mflow_testkit::{Answer, Call, Scratch};

const MFLOW: &str = env!("CARGO_BIN_EXE_mflow");

/// The changes after number `last`, oldest first. `last` moves past them.
fn news(repo: &Scratch, last: &mut u64) -> Vec<Change> {
    let (mut client, mut changes) = (repo.client(), Vec::<Change>::new());
    while changes.last().is_none_or(|oldest| oldest.id.0 > *last) {
        let before = changes.last().map(|oldest| oldest.id);
        let page: Vec<_> = client
            .ask(&Request::Log(Selection { before, ..Selection::all(Root::new(&repo.top)) }))
            .unwrap();
        if page.is_empty() {
            break;
        }
        changes.extend(page);
    }
    changes.retain(|change| change.id.0 > *last);
    changes.reverse();
    *last = changes.last().map_or(*last, |change| change.id.0);
    changes
}

fn numbers(changes: &[Change]) -> String {
    changes.iter().map(|change| change.id.to_string()).collect::<Vec<_>>().join(" ")
}

/// As a model does that is told to repeat a call if it means it.
#[track_caller]
fn insist(call: impl Fn() -> Call) -> Answer {
    let answer = call().make();
    if answer.refusal.is_some() { call().make().passed() } else { answer }
}
