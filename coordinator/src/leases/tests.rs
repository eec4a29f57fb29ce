use mflow_protocol::{RepoPath, Scope};

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const NOW: Timestamp = Timestamp(1000);

fn lock(id: u64, holder: &str) -> Lease {
    let key = "f".parse::<RepoPath>().unwrap().key();
    let region = Region { space: 1, scope: Scope::File(key), label: "f".into() };
    let ask = Ask::new(LeaseId(id), holder.parse().unwrap(), LeaseKind::Lock, vec![region]);
    Lease::new(ask, Purpose::Named, SECOND, NOW, NOW + 60 * SECOND)
}

/// Returns the ids that were granted.
fn grant_all(leases: &mut Leases, now: Timestamp) -> Vec<u64> {
    let mut granted = Vec::new();
    while let Some(decision) = leases.poll_decision() {
        if let Decision::Granted(id, token) = decision {
            leases.grant(id, token, now);
            granted.push(id.0);
        }
    }
    granted
}

fn asking_for(store: &Store, all: impl IntoIterator<Item = Lease>) -> Leases {
    let mut leases = Leases::load(store).unwrap();
    for lease in all {
        let id = lease.ask.id;
        leases.add(lease).unwrap();
        leases.put_in_line(id);
    }
    leases
}

#[test]
fn a_leases_time_starts_at_its_grant_and_not_when_it_was_asked_for() {
    let mut leases = asking_for(&Store::in_memory().unwrap(), [lock(1, "a"), lock(2, "b")]);
    assert_eq!(grant_all(&mut leases, NOW), [1]);
    assert_eq!(leases.next_deadline(), Some((NOW + SECOND, LeaseId(1))));

    leases.remove(LeaseId(1), None);
    assert_eq!(grant_all(&mut leases, NOW + 30 * SECOND), [2]);
    assert_eq!(leases.next_deadline(), Some((NOW + 31 * SECOND, LeaseId(2))));
}

#[test]
fn held_leases_and_the_token_outlast_a_restart() {
    let store = Store::in_memory().unwrap();
    let mut leases = asking_for(&store, [lock(1, "a")]);
    grant_all(&mut leases, NOW);
    leases.save(&store).unwrap();

    let mut leases = asking_for(&store, [lock(2, "b")]);
    assert!(grant_all(&mut leases, NOW).is_empty());
    let first = leases.remove(LeaseId(1), None).unwrap();
    assert_eq!(grant_all(&mut leases, NOW), [2]);
    assert!(leases[LeaseId(2)].token > first.token);
}

#[test]
fn changes_are_hidden_only_while_a_commits_lease_is_held() {
    let commit = Lease { hides_changes_in: vec![1], ..lock(2, "committer") };
    let mut leases = asking_for(&Store::in_memory().unwrap(), [lock(1, "a"), commit]);
    let mut hidden_after_removing = |id| {
        leases.remove(LeaseId(id), None);
        grant_all(&mut leases, NOW);
        leases.trees_with_hidden_changes()
    };
    assert_eq!([0, 1, 2].map(&mut hidden_after_removing), [vec![], vec![1], vec![]]);
}

#[test]
fn only_an_end_that_its_holder_did_not_ask_for_is_remembered() {
    let mut leases = asking_for(&Store::in_memory().unwrap(), [lock(1, "a"), lock(2, "a")]);
    leases.remove(LeaseId(1), Some("it expired"));
    leases.remove(LeaseId(2), None);
    let why = |id| leases.ended(|ask| ask.id == LeaseId(id)).map(|ended| ended.why.as_str());
    assert_eq!([why(1), why(2)], [Some("it expired"), None]);
}
