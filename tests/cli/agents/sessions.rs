use mflow_testkit::model::{Reply, tool};
use mflow_testkit::{Signal, await_exit, signal};
use serde_json::json;

use super::{Builtin, assert_has, endless_command, is_gone, studio};

#[test]
fn a_session_goes_through_every_verb() {
    let studio = studio(&[]);
    assert!(studio.mflow("session list --json").ok().items().is_empty());
    let id = studio.mflow("session create --json").ok().id();
    let verb =
        |words: &str| studio.mflow(&format!("session {} --json", words.replace("ID", &id[..9])));
    assert_eq!(verb("status ID").ok().data()["state"], "idle");
    let sent = verb("send ID 'Rename the café \"parser\"'").ok();
    assert!(
        sent.json()
            .iter()
            .all(|line| line["sessionID"] == id && line["protocol"] == "mflow.cli.v1")
    );
    assert_eq!(verb("wait ID").ok().data()["text"], "done");
    assert_eq!(verb("get ID").ok().data()["title"], "Rename the café \"parser\"");
    assert_eq!(verb("rename ID paging").ok().data()["title"], "paging");
    assert_has(
        verb("search 'CAFE parsers\"'").ok().items()[0]["snippet"].as_str().unwrap(),
        "«café» \"«parser»",
    );
    assert!(verb("search 'café NOT ( *'").ok().items().is_empty());
    studio.mflow(&format!("session export {id}")).ok().says("# paging\n\n## User");

    let events = verb("events ID").ok().json();
    let names: Vec<_> = events.iter().map(|line| line["event"].as_str().unwrap()).collect();
    assert_eq!(
        names,
        [
            "session.queued",
            "message.user",
            "session.running",
            "message.assistant",
            "session.completed",
            "session.events"
        ]
    );
    assert_eq!(
        verb(&format!("events ID --since {}", events[3]["eventID"].as_str().unwrap()))
            .ok()
            .json()
            .len(),
        2
    );
    assert_eq!(verb("cancel ID").ok().data()["state"], "completed");

    verb("archive ID").ok();
    assert_eq!((verb("list").items().len(), verb("list --archived").items().len()), (0, 1));
    verb("delete ID").ok();
    verb("get ID").exits(2);
    assert!(verb("search café").ok().items().is_empty());
}

#[test]
fn a_fork_branches_before_a_message_and_outlives_its_origin() {
    let studio = studio(&[]);
    studio.model.rule("main", |request| Reply::Text(request.told().replace('\n', " ")));
    let id = studio.mflow("run SCRIPT:main first --json").ok().id();
    studio.mflow(&format!("session send {id} second")).ok();
    let second =
        studio.mflow(&format!("session inspect {id} --json")).ok().data()["messages"][2].take();
    assert_eq!(second["text"], "second");
    let fork =
        studio.mflow(&format!("session fork {id} --before {} --json", second["id"])).ok().id();
    studio.mflow(&format!("session fork {id} --before evt_s99999")).exits(2);
    studio.mflow(&format!("session delete {id}")).ok();
    assert_eq!(
        studio.mflow(&format!("session send {fork} third")).ok().stdout.trim(),
        "SCRIPT:main first third"
    );
}

#[test]
fn a_session_waits_for_a_lock_without_a_step_and_then_hears_what_changed() {
    let studio = studio(&[("a", "one\n\n\n\nfive\n")]);
    studio.mflow("claim a --as rival").ok();
    let script = studio.model.script("main", |model| {
        model.read("a");
        model.edit("a", "one", "ONE")
    });
    let id = studio.start("SCRIPT:main", "--mode accept-edits");
    let mut follower = studio.spawn(&format!("session events {id} --follow --json"));
    let mut lines = follower.lines();
    lines.find(|line| line.contains("session.waiting_for_lock")).unwrap();
    assert_eq!(studio.session(&id)["detail"], "a, held by rival");
    studio.mflow(&format!("session send {id} more")).exits(1).says("is waiting_for_lock");
    studio.mflow(&format!("session delete {id}")).exits(1);
    assert_eq!(
        studio.mflow(&format!("session wait {id} --timeout-ms 50 --json")).exits(1).data()["code"],
        "timeout"
    );

    studio
        .repo
        .pipe(
            "apply-patch --as rival",
            "*** Begin Patch\n*** Update File: a\n-five\n+FIVE\n*** End Patch",
        )
        .ok();
    studio.mflow("unlock a --as rival").ok();
    assert_eq!(studio.mflow(&format!("session wait {id} --json")).ok().data()["usage"]["steps"], 3);
    assert_has(&script.join().unwrap(), "+FIVE");
    assert_has(&lines.last().unwrap(), "\"state\":\"completed\"");
    assert_eq!(studio.repo.read("a"), "ONE\n\n\n\nFIVE\n");
}

#[test]
fn cancelling_reaps_the_processes_and_ends_the_waits_of_every_subagent() {
    let studio = studio(&[("a", "a\n")]);
    let (command, started) = endless_command(&studio);
    studio.mflow("claim a --as rival").ok();
    studio.model.rule("runs", move |_| Reply::call("shell", json!({ "command": command })));
    studio
        .model
        .rule("waits", |_| Reply::call("write", json!({ "file_path": "a", "content": "late" })));
    studio.model.rule("main", |_| {
        Reply::Calls(
            ["runs", "waits"]
                .map(|name| tool("task", json!({ "prompt": format!("SCRIPT:{name}") })))
                .into(),
        )
    });
    let (id, pids) = (studio.start("SCRIPT:main", "--mode auto"), started());
    studio.repo.await_event("session.waiting_for_lock", 1);

    assert_eq!(
        studio.mflow(&format!("session cancel {id} --json")).ok().data()["state"],
        "cancelled"
    );
    assert!(pids.iter().all(is_gone));
    assert_eq!(studio.mflow("locks --json").items().len(), 1);
    studio.mflow(&format!("session wait {id}")).exits(1);
    studio.mflow("unlock a --as rival").ok();
    assert_eq!(studio.repo.read("a"), "a\n");
}

#[test]
fn ctrl_c_cancels_a_run_and_closes_its_calls() {
    let studio = studio(&[]);
    let (command, started) = endless_command(&studio);
    studio.model.rule("main", move |_| Reply::call("shell", json!({ "command": command })));
    let (run, pids) = (studio.spawn("run SCRIPT:main --mode auto --json"), started());
    signal(run.pid(), Signal::INT);
    let run = run.finish().exits(1);
    assert!(pids.iter().all(is_gone));
    assert_eq!(
        (&run.data()["state"], &run.events("tool.finished")[0]["ending"]),
        (&json!("cancelled"), &json!("interrupted"))
    );
}

#[test]
fn after_kill_9_of_the_supervisor_no_process_is_left_and_the_session_resumes() {
    let studio = studio(&[("a", "a\n")]);
    let (command, started) = endless_command(&studio);
    let script = studio.model.script("main", move |model| {
        model.edit("a", "a", "b");
        model.calls(vec![
            tool("shell", json!({ "command": command })),
            tool("read", json!({ "file_path": "a" })),
        ]);
        model.request.told()
    });
    let (id, pids) = (studio.start("SCRIPT:main", "--mode auto"), started());
    let waiter = studio.spawn(&format!("session wait {id}"));
    signal(studio.session(&id)["pid"].as_u64().unwrap() as u32, Signal::KILL);
    pids.into_iter().for_each(await_exit);
    waiter.finish().exits(1).says("interrupted");

    studio.mflow(&format!("session send {id} 'go on' --async")).ok();
    studio.mflow(&format!("session wait {id}")).ok();
    let told = script.join().unwrap();
    assert!(
        told.contains("Changed a")
            && told.matches("was interrupted").count() == 2
            && told.contains("go on"),
        "{told}"
    );
}

#[test]
fn a_turn_outlives_its_coordinator() {
    let studio = studio(&[("a", "a\n")]);
    studio.mflow("claim a --as rival").ok();
    let script = studio.model.script("main", |model| model.edit("a", "a", "b"));
    let id = studio.start("SCRIPT:main", "--mode auto");
    studio.repo.await_event("session.waiting_for_lock", 1);
    studio.repo.kill_coordinator();
    studio.mflow("unlock a --as rival").ok();
    assert_eq!(
        studio.mflow(&format!("session wait {id} --json")).ok().data()["files"],
        json!(["a"])
    );
    assert_has(&script.join().unwrap(), "Changed a");
}

#[test]
fn of_racing_sends_one_runs_and_new_sessions_race_without_harm() {
    let studio = studio(&[]);
    let made: Vec<_> = (0..8).map(|_| studio.spawn("session create --json")).collect();
    let id = made.into_iter().map(|made| made.finish().ok().id()).next_back().unwrap();
    studio.model.rule("main", |_| Reply::call("write", json!({ "file_path": "a", "content": "" })));
    let sends: Vec<_> =
        (0..8).map(|_| studio.spawn(&format!("session send {id} SCRIPT:main --async"))).collect();
    let mut statuses: Vec<_> = sends.into_iter().map(|send| send.finish().status).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [0, 1, 1, 1, 1, 1, 1, 1]);
    studio.mflow(&format!("session cancel {id}")).ok().says("cancelled");
}
