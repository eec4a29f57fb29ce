//! Frames that parse, with values that no client of mflow's would send, against the real engine.

use std::time::Duration;

use mflow_coordinator::engine::{Client, Engine, Settings};
use mflow_coordinator::store::{Retention, Store};
use mflow_protocol::{
    Agent, Call, CallEnd, Caller, ChangeId, EventId, FilePatch, Intent, LeaseId, LeaseKind, Lines,
    LockRequest, Outcome, Place, Receipt, Request, Revert, Rewrite, Seen, Selection, Shape, Shell,
    Target, Timestamp, Token,
};
use mflow_testkit::disk::{Disk, root};
use rand::RngExt;
use serde_json::json;

use crate::fuzz;

const NOW: Timestamp = Timestamp(1_000_000);

fn valid(name: &str, id: LeaseId) -> Vec<Request> {
    let place = |path: &str, shape| Place { root: root(), path: path.parse().unwrap(), shape };
    let (file, caller) = (place("a", Shape::File), Caller::Named(name.parse().unwrap()));
    let flags = json!({ "id": name, "pid": 1, "serial_edits": true, "shared_identity": false,
        "hears_before": true, "after_hooks": false, "formats_edits": false });
    let agent: Agent = serde_json::from_value(flags).unwrap();
    let (wait, duration, token) = (Duration::from_secs(9), Duration::from_secs(1), Token(1));
    let begin = |intent, shell| {
        let targets = vec![Target { place: file.clone(), intent }];
        let (id, tool, announces) = ("call".into(), "tool".into(), Vec::new());
        let call = Call { id, tool, root: root(), targets, shell, announces, delegates: false };
        Request::Begin { agent: agent.clone(), call, wait }
    };
    let end = |seen| {
        let end =
            CallEnd { seen, ran_for: Some(duration), ..CallEnd::new("call".into(), Outcome::Done) };
        Request::End { agent: agent.clone(), root: root(), end }
    };
    let lock = |place| {
        let request = LockRequest::new(id, caller.clone(), LeaseKind::Lock, vec![place], duration);
        Request::Lock(LockRequest { wait: Some(wait), ..request })
    };
    let rewrite =
        |rewrite| Request::Rewrite { id, caller: caller.clone(), inside: vec![id], rewrite };
    let patch =
        mflow_text::patch::parse("--- a/a\n+++ b/a\n@@ -1,1 +1,2 @@\n one\n+new\n").unwrap();
    let patch = patch.into_iter().map(|part| part.try_map(|_| Ok::<_, ()>(file.clone())).unwrap());
    let patch: Vec<FilePatch> = patch.collect();
    let (change, paths) = (ChangeId(1), vec![file.path.clone()]);
    let some =
        Selection { last: Some(2), paths, before: Some(ChangeId(9)), ..Selection::all(root()) };
    let one =
        Selection { changes: vec![change], agent: Some(name.into()), ..Selection::all(root()) };
    let version = mflow_text::Content::from("one\n").version();
    let revert = Revert {
        path: file.path.clone(),
        at: change,
        version,
        content: Some("one\n".into()),
        mode: Some(0o644),
        changes: vec![change],
    };
    let receipt = Receipt {
        object: None,
        at: change,
        through: change,
        except: Default::default(),
        moved_to: None,
    };
    vec![
        begin(Intent::Read(Lines { first: 1, last: 2 }), None),
        begin(Intent::Replace(Some("one\nother\n".into())), None),
        begin(Intent::Amend, Some(Shell::default())),
        end(Seen::Lines(Lines { first: 1, last: 2 })),
        end(Seen::Output("one\n".into())),
        lock(file.clone()),
        lock(place("src/{a,b}/**/[a-c]*", Shape::Glob)),
        Request::Renew { id, token, duration },
        Request::Release { id, token },
        Request::Unlock { caller: caller.clone(), places: vec![file.clone()], force: true },
        Request::Events { after: EventId(1), wait: false },
        Request::Log(one.clone()),
        Request::Diff(some.clone()),
        Request::Select { selection: some, with_earlier: true, caller: Some(agent.id.clone()) },
        Request::Assign { caller: caller.clone(), changes: vec![change], agent: Some(name.into()) },
        Request::Select { selection: one, with_earlier: false, caller: None },
        Request::Contents(vec![mflow_protocol::Wanted(version)]),
        Request::Committed { root: root(), receipts: vec![(file.path.clone(), receipt)] },
        Request::HooksRan { root: root(), agent: agent.id.clone(), paths: vec![file.path.clone()] },
        Request::Show(change),
        Request::Blame(file.clone()),
        Request::Status,
        rewrite(Rewrite::Tool { tool: "patch".into(), patch, wait }),
        rewrite(Rewrite::Undo { root: root(), files: vec![revert] }),
        rewrite(Rewrite::Restore { change, force: true }),
        rewrite(Rewrite::Dismiss(change)),
    ]
}

#[test]
fn no_request_stops_the_engine() {
    fuzz(1, |mutator, trace| {
        let settings = Settings {
            main: root(),
            retention: Retention::default(),
            seed: 1,
            has_forgotten: false,
        };
        let disk = Disk::with_commit("one\ntwo\n");
        let store = Store::in_memory().unwrap();
        let mut engine = Engine::resume(store, Box::new(disk.clone()), settings, NOW).unwrap();
        for step in 0..60 {
            let (name, id) =
                (*mutator.pick(&["x:a", "x:b"]), LeaseId(mutator.0.random_range(0..6)));
            let mut frame = json!(mutator.pick(&valid(name, id)));
            if mutator.0.random_bool(0.6) {
                mutator.json(&mut frame);
            }
            if mutator.0.random_bool(0.2) {
                disk.put("a", mutator.text(&["one\ntwo\nthree\n"]));
            }
            let Ok(request) = serde_json::from_str(&frame.to_string()) else { continue };
            trace(frame.to_string().as_bytes());
            let client = Client { id: mutator.0.random_range(0..3), pid: None, shares_pids: false };
            engine.handle(NOW + Duration::from_millis(300 * step), client, request).unwrap();
            engine.commit().unwrap();
        }
    });
}
