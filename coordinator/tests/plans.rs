//! A large patch is written in slices, so someone else can write its files half-way.

use mflow_coordinator::engine::{Client, Engine, Settings};
use mflow_coordinator::store::{Retention, Store};
use mflow_protocol::{
    Caller, Error, FilePatch, LeaseId, Place, Replacement, Reply, Request, Rewrite, Shape,
    Timestamp,
};
use mflow_testkit::disk::{Disk, root};

const OLD: &str = "old\n\nend\n";
const NOW: Timestamp = Timestamp(1_000_000);
const CLIENT: Client = Client { id: 1, pid: None, shares_pids: false };

fn resume(store: Store, disk: &Disk) -> Engine {
    let settings =
        Settings { main: root(), retention: Retention::default(), seed: 1, has_forgotten: false };
    Engine::resume(store, Box::new(disk.clone()), settings, NOW).unwrap()
}

/// Turns `old` into `new` in the files `10` to `99`.
fn patch() -> Request {
    let edit = |number: u32| FilePatch::Edit {
        path: Place { root: root(), path: number.to_string().parse().unwrap(), shape: Shape::File },
        replacements: vec![Replacement { old: "old".into(), new: "new".into(), all: false }],
    };
    let (caller, rewrite) =
        (Caller::Named("a".parse().unwrap()), Rewrite::Patch((10..100).map(edit).collect()));
    Request::Rewrite { id: LeaseId(1), caller, inside: Vec::new(), rewrite }
}

fn step(engine: &mut Engine) -> Option<Reply> {
    engine.work(NOW).unwrap();
    let reply = engine.commit().unwrap().pop().map(|(_, reply)| reply);
    for job in engine.take_jobs() {
        let done = engine.run_job(job);
        engine.finish_job(NOW, done).unwrap();
    }
    reply
}

/// The patch has written its first file, and a person has changed the same line of its last.
fn half_way() -> (Engine, Disk) {
    let disk = Disk::with_commit(OLD);
    let mut engine = resume(Store::in_memory().unwrap(), &disk);
    engine.handle(NOW, CLIENT, patch()).unwrap();
    while disk.text("10") == OLD {
        assert_eq!(step(&mut engine), None);
    }
    assert_eq!(disk.text("99"), OLD);
    disk.put("99", "mine\n\nend\n".into());
    (engine, disk)
}

fn failure(engine: &mut Engine) -> Error {
    match (0..1000).find_map(|_| step(engine)) {
        Some(Reply::Failed(error)) => error,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_patch_that_fails_is_taken_back_also_from_a_file_that_was_added_to() {
    let (mut engine, disk) = half_way();
    disk.put("10", "new\n\nend\nmore\n".into());
    assert!(failure(&mut engine).message.contains("nothing was written"));
    assert_eq!([disk.text("10"), disk.text("11")], ["old\n\nend\nmore\n", OLD]);
}

#[test]
fn a_file_from_which_it_cannot_be_taken_back_is_named() {
    let (mut engine, disk) = half_way();
    disk.put("10", "newer\n\nend\n".into());
    assert!(failure(&mut engine).message.starts_with("only 10 was written"));
    assert_eq!([disk.text("10"), disk.text("11")], ["newer\n\nend\n", OLD]);
}

#[test]
fn a_patch_that_is_finished_after_a_crash_names_the_file_that_it_could_not_write() {
    let (engine, disk) = half_way();
    let mut engine = resume(engine.into_store(), &disk);
    engine.handle(NOW, CLIENT, patch()).unwrap();
    assert!(failure(&mut engine).message.contains("but for 99"));
    assert_eq!([disk.text("98"), disk.text("99")], ["new\n\nend\n", "mine\n\nend\n"]);
}
