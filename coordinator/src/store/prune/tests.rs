use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::store::{Author, Known, NewChange, View};
use mflow_protocol::ChangeKind;
use mflow_text::Content;

fn file(name: &str) -> File {
    File { tree: 1, path: name.parse().unwrap() }
}

/// 200 changes of 20 KB of noise, a second apart, each to the file that `name` gives.
fn filled(name: impl Fn(u64) -> String, kind: impl Fn(u64) -> ChangeKind) -> (Store, Vec<Content>) {
    let (mut store, mut rng) = (Store::in_memory().unwrap(), ChaCha8Rng::seed_from_u64(1));
    let versions: Vec<_> = (0..=200)
        .map(|_| Content::new((0..20_000).map(|_| rng.random()).collect::<Vec<u8>>()))
        .collect();
    for (number, pair) in (1..).zip(versions.windows(2)) {
        let (time, author) = (Timestamp(number * 1000), Author::new(kind(number), None));
        pair.iter().for_each(|version| store.keep(version, time).unwrap());
        let (file, turn, before, after) = (&file(&name(number)), ChangeId(0), &pair[0], &pair[1]);
        let reversal = mflow_protocol::Reversal::default();
        store
            .add_change(NewChange {
                time,
                file,
                author,
                turn,
                before,
                after,
                modes: [None; 2],
                head: None,
                reversal,
            })
            .unwrap();
    }
    (store, versions)
}

fn pruning(retention: Retention, now: Timestamp) -> Pruning {
    Pruning { retention, now, busy_since: now, live: Vec::new(), uncommitted: BTreeMap::new() }
}

impl Store {
    fn prune(&self, plan: Pruning) -> Result<()> {
        let mut pruner = Pruner::new(self, plan)?;
        while let deletions = pruner.next_deletions(self)?
            && !deletions.is_empty()
        {
            deletions.into_iter().try_for_each(|deletion| self.delete(deletion))?;
        }
        Ok(())
    }
}

fn has(store: &Store, content: &Content) -> bool {
    store.content(content.version()).unwrap().bytes().is_some()
}

#[test]
fn pruning_by_size_keeps_uncommitted_work_live_bases_and_unresolved_losses() {
    let kind = |number| if number == 2 { ChangeKind::Buried } else { ChangeKind::Edit };
    let (store, versions) = filled(|number| number.to_string(), kind);
    let agent: AgentId = "reader".parse().unwrap();
    let view = View { base: Some(Known { version: versions[10].version() }), ..View::default() };
    store.set_view(&agent, &file("10"), &view, Timestamp(1)).unwrap();
    let uncommitted = [(file("20"), ChangeId(20))].into();
    store
        .prune(Pruning {
            live: vec![agent],
            uncommitted,
            ..pruning(Retention::new(1, 30), Timestamp(201_000))
        })
        .unwrap();

    assert!(store.size().unwrap() <= 1 << 20);
    assert_eq!(
        [2, 10, 19, 20, 200, 11].map(|at| has(&store, &versions[at])),
        [true, true, true, true, true, false]
    );
}

#[test]
fn a_busy_file_pays_for_its_own_room_and_keeps_its_net_change() {
    let name = |number: u64| if number <= 3 { number.to_string() } else { "busy".into() };
    let (store, versions) = filled(name, |_| ChangeKind::External);
    let uncommitted = [(file("busy"), ChangeId(4))].into();
    store
        .prune(Pruning { uncommitted, ..pruning(Retention::new(1, 30), Timestamp(201_000)) })
        .unwrap();

    assert!(store.size().unwrap() <= 1 << 20 && store.change(ChangeId(1)).unwrap().is_some());
    let [net] = &store.history(&file("busy"), ChangeId(0), 200).unwrap().changes[..] else {
        panic!()
    };
    assert_eq!((net.before, net.after), (versions[3].version(), versions[200].version()));
    assert!(has(&store, &versions[3]) && has(&store, &versions[200]));
}

#[test]
fn pruning_by_age_drops_only_what_is_older_and_committed() {
    let (store, _) = filled(|number| (number % 2).to_string(), |_| ChangeKind::Edit);
    let now = Timestamp(151_000) + Retention::default().age;
    store
        .prune(Pruning {
            uncommitted: [(file("1"), ChangeId(1))].into(),
            ..pruning(Retention::default(), now)
        })
        .unwrap();
    let left = |name| store.history(&file(name), ChangeId(0), 200).unwrap().changes.len();
    assert_eq!((left("0"), left("1")), (25, 100));
}

#[test]
fn what_is_used_or_assigned_after_it_was_found_is_spared() {
    let (mut store, versions) = filled(|_| "busy".into(), |_| ChangeKind::External);
    let now = Timestamp(201_000);
    let mut pruner = Pruner::new(&store, pruning(Retention::new(1, 30), now)).unwrap();
    let deletions = pruner.next_deletions(&store).unwrap();

    store.keep(&versions[5], now).unwrap();
    let assigned = store.located(ChangeId(10)).unwrap().change;
    store.reattribute(&assigned, &Author::new(ChangeKind::Shell, "a".parse().ok())).unwrap();
    deletions.into_iter().for_each(|deletion| store.delete(deletion).unwrap());

    let left = store.history(&file("busy"), ChangeId(0), 200).unwrap().changes;
    assert!(has(&store, &versions[5]) && !has(&store, &versions[6]));
    assert!(left.len() < 100 && left.iter().any(|it| it.agent.is_some()));
    assert!(left.is_sorted_by(|a, b| a.after == b.before), "the chain has a gap");
}

#[test]
fn an_agents_changes_to_a_busy_file_stay_apart_and_refused_versions_go() {
    for (kind, most_left) in [(ChangeKind::Edit, 200..=200), (ChangeKind::Refused, 1..=40)] {
        let (store, versions) = filled(|_| "busy".into(), |_| kind);
        let uncommitted = [(file("busy"), ChangeId(1))].into();
        let plan = Pruning { uncommitted, ..pruning(Retention::new(1, 30), Timestamp(201_000)) };
        store.prune(plan).unwrap();
        let left = (1..=200).filter(|id| store.change(ChangeId(*id)).unwrap().is_some()).count();
        assert!(most_left.contains(&left), "{left} of {kind:?}");
        assert!(store.size().unwrap() <= 1 << 20 && has(&store, &versions[200]));
    }
}
