use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use mflow_testkit::Studio;
use mflow_testkit::model::{Reply, tool};
use serde_json::json;

use super::{endless_command, is_gone, studio};

/// Counts the calls of a model that always gives this reply.
fn endless(studio: &Studio, reply: fn() -> Reply) -> Arc<AtomicUsize> {
    let calls = Arc::<AtomicUsize>::default();
    let counted = Arc::clone(&calls);
    studio.model.rule("main", move |_| {
        counted.fetch_add(1, Ordering::SeqCst);
        reply()
    });
    calls
}

#[test]
fn a_model_that_never_finishes_is_stopped_by_each_limit_and_by_default() {
    let studio = studio(&[]);
    for (flags, steps) in
        [("--max-steps 3", 3), ("--max-tokens 400", 4), ("--max-cost 0.0009", 5), ("", 200)]
    {
        let calls = endless(&studio, || Reply::call("glob", json!({ "pattern": "*" })));
        let error = studio.mflow(&format!("run SCRIPT:main --json {flags}")).exits(1).data();
        assert_eq!(
            (&error["code"], &error["state"], calls.load(Ordering::SeqCst)),
            (&json!("budget"), &json!("failed"), steps),
            "{flags}"
        );
    }
}

#[test]
fn the_time_limit_ends_a_running_command() {
    let studio = studio(&[]);
    let (command, started) = endless_command(&studio);
    studio.model.rule("main", move |_| Reply::call("shell", json!({ "command": command })));
    let (run, pids) = (studio.spawn("run SCRIPT:main --mode auto --max-time 3s"), started());
    run.finish().exits(1).says("budget of 3s");
    assert!(pids.iter().all(is_gone));
}

#[test]
fn subagents_that_each_spawn_two_more_meet_the_depth_cap_and_one_budget() {
    let studio = studio(&[]);
    let calls = endless(&studio, || {
        Reply::Calls([(); 2].map(|()| tool("task", json!({ "prompt": "SCRIPT:main" }))).into())
    });
    let id = studio.mflow("run SCRIPT:main --json --max-steps 40").exits(1).id();
    assert_eq!(calls.load(Ordering::SeqCst), 40);
    let subagents =
        studio.mflow(&format!("session inspect {id} --json")).ok().data()["subagents"].take();
    let depths = subagents
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["agent"].as_str().unwrap().matches('/').count());
    assert_eq!(depths.max(), Some(3));
}

#[test]
fn a_limit_that_is_zero_malformed_or_unmeasurable_is_a_usage_error() {
    let studio = studio(&[]);
    for flags in [
        "--max-steps 0",
        "--max-tokens=-1",
        "--max-time 0s",
        "--max-cost 0",
        "--max-cost inf",
        "--max-cost 1 --model scripted/free",
        "--max-cost 1 --harness codex",
        "--max-cost 1 --harness gemini",
    ] {
        studio.mflow(&format!("run hello {flags}")).exits(2);
    }
    assert!(studio.mflow("session list --json").items().is_empty());
}
