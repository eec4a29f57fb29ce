//! The process that runs sessions: it stays responsive, and says what it does.

use mflow_testkit::model::Reply;
use mflow_testkit::{Signal, signal};
use serde_json::json;

use super::{Builtin, assert_has, endless_command, studio};

#[test]
fn the_background_supervisor_logs_each_turn_under_its_session() {
    let studio = studio(&[]);
    studio.model.rule("main", |_| Reply::Text("done".into()));
    let id = studio.start("SCRIPT:main", "");
    studio.mflow(&format!("session wait {id}")).ok();
    studio.repo.until(&format!("grep -q '{id}.*ended' .git/mflow/supervisor.log"));
}

#[test]
fn a_command_that_the_parser_never_finishes_leaves_nothing_spinning() {
    let studio = studio(&[]);
    let script = studio.model.script("main", |model| {
        model.shell(&format!("{}a", "(".repeat(40)));
        // With several samples, a thread that is only busy for a moment doesn't count.
        model.shell("for n in 1 2 3 4 5; do cat /proc/$(cat pid)/task/*/stat | grep -c ') R '; sleep .1; done")
    });
    let run = studio.spawn("run SCRIPT:main --mode auto --json");
    studio.repo.write("pid", run.pid().to_string());
    run.finish().ok();
    assert!(script.join().unwrap().lines().any(|running| running == "0"));
}

#[test]
fn a_store_that_another_process_holds_does_not_stop_a_commands_time_out() {
    let studio = studio(&[]);
    let (command, started) = endless_command(&studio);
    studio.model.rule("slow", move |_| {
        Reply::call("shell", json!({ "command": command, "timeout_ms": 3000 }))
    });
    studio.repo.sh("mkfifo gate").ok();
    let script = studio.model.script("main", |model| model.shell("cat gate"));
    let waiting = studio.start("SCRIPT:main", "--mode auto");
    let (_, pids) = (studio.start("SCRIPT:slow", "--mode auto"), started());

    let store =
        rusqlite::Connection::open(studio.repo.top.join(".git/mflow/sessions.sqlite")).unwrap();
    store.execute_batch("BEGIN IMMEDIATE").unwrap();
    // This session now has a result to store, and can't.
    studio.repo.sh("echo through > gate").ok();
    pids.into_iter().for_each(mflow_testkit::await_exit);
    drop(store);
    studio.mflow(&format!("session wait {waiting}")).ok();
    assert_has(&script.join().unwrap(), "through");
}

#[test]
fn a_supervisor_whose_socket_was_deleted_takes_the_next_turn_and_keeps_the_running_one() {
    let studio = studio(&[]);
    let (command, started) = endless_command(&studio);
    studio.model.rule("slow", move |_| Reply::call("shell", json!({ "command": command })));
    studio.model.rule("main", |_| Reply::Text("done".into()));
    let (slow, _) = (studio.start("SCRIPT:slow", "--mode auto"), started());
    studio.repo.sh("rm .git/mflow/supervisor.socket").ok();
    let quick = studio.start("SCRIPT:main", "");
    studio.mflow(&format!("session wait {quick}")).ok();
    assert_eq!(studio.session(&slow)["state"], "running");
    studio.mflow(&format!("session cancel {slow}")).ok();
}

#[test]
fn cancel_names_a_supervisor_that_hangs_and_ending_that_frees_the_session() {
    let studio = studio(&[]);
    let (command, started) = endless_command(&studio);
    studio.model.rule("slow", move |_| Reply::call("shell", json!({ "command": command })));
    let (slow, _) = (studio.start("SCRIPT:slow", "--mode auto"), started());
    let record: serde_json::Value =
        serde_json::from_str(&studio.repo.read(".git/mflow/supervisor.pid")).unwrap();
    let pid = u32::try_from(record["pid"].as_u64().unwrap()).unwrap();
    signal(pid, Signal::STOP);
    let cancelled = studio.mflow(&format!("session cancel {slow}"));
    signal(pid, Signal::KILL);
    cancelled.exits(1).says(&format!("kill -9 {pid}"));
    mflow_testkit::await_exit(pid);
    assert_ne!(studio.session(&slow)["state"], "running");
}

#[test]
fn a_turn_whose_worktree_is_deleted_fails_and_says_so() {
    let studio = studio(&[]);
    studio.repo.sh("git worktree add -q ../side").ok();
    let side = studio.repo.outside("side");
    studio.model.rule("main", move |_| match std::fs::remove_dir_all(&side) {
        Ok(()) => Reply::call("write", json!({ "path": "new.txt", "content": "new" })),
        Err(_) => Reply::Text("done".into()),
    });
    studio.mflow("-C ../side run SCRIPT:main --mode auto").exits(5).says("side is gone");
}
