//! A container shares the repository, but sees none of the machine's processes.

use mflow_testkit::model::Reply;
use mflow_testkit::{Signal, Studio, await_exit, signal};

use crate::MFLOW;

#[test]
fn a_container_tells_a_running_turn_from_one_whose_runner_died() {
    let studio = Studio::new(MFLOW, &[("a", "a\n")]);
    studio.mflow("claim a --as rival").ok();
    let write = serde_json::json!({ "file_path": "a", "content": "b" });
    studio.model.rule("main", move |_| Reply::call("write", write.clone()));
    let id = studio.start("SCRIPT:main", "--mode auto");
    studio.repo.await_event("session.waiting_for_lock", 1);
    let state_from_inside = || {
        let list = "unshare --pid --fork --mount-proc mflow session list --json";
        studio.repo.sh(list).ok().items()[0]["state"].take()
    };
    assert_eq!(state_from_inside(), "waiting_for_lock");

    let runner = studio.session(&id)["pid"].as_u64().unwrap() as u32;
    signal(runner, Signal::KILL);
    await_exit(runner);
    assert_eq!(state_from_inside(), "failed");
}
