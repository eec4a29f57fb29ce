//! A swarm of the built-in agent, Claude Code and Codex.

use std::sync::mpsc::channel;

use mflow_harness::Harness::{Claude, Codex};
use mflow_platform::os;
use mflow_testkit::lab::Lab;
use mflow_testkit::model::Reply;
use mflow_testkit::tools::succeeded;
use mflow_testkit::{Running, Signal, await_exit, signal};
use serde_json::json;

use crate::MFLOW;

const SHARED: &str = "claude\n1\n2\n3\n4\ncodex\n5\n6\n7\n8\nmflow\n";

/// Each edits a file in its scope and its own line of a shared one. The swarm is killed once the
/// built-in agent is done, and the other two are between their edits.
fn killed_in_the_middle_and_resumed(in_worktrees: bool) {
    let lab = Lab::new(MFLOW, &[("shared", SHARED)]);
    [Claude, Codex].into_iter().for_each(|harness| lab.guard(harness));
    let task = |name: &str| {
        let check = format!("grep -q {} shared && test -e {name}/made", name.to_uppercase());
        format!(
            "[[task]]\nid = '{name}'\nharness = '{name}'\nprompt = 'SCRIPT:{name}'\nscope = ['{name}/**']\ncheck = '{check}'\nworktree = {in_worktrees}\n"
        )
    };
    lab.repo.write(lab.repo.outside("plan.toml"), ["mflow", "claude", "codex"].map(task).concat());
    let own = lab.model.script("mflow", |model| {
        model.call("write", json!({ "file_path": "mflow/made", "content": "x\n" }));
        model.call(
            "edit",
            json!({ "file_path": "shared", "old_string": "mflow", "new_string": "MFLOW" }),
        );
    });
    let (halfway, are_halfway) = channel();
    let scripts = [Claude, Codex].map(|harness| {
        let (name, halfway, (killed, is_killed)) = (harness.name(), halfway.clone(), channel());
        let script = lab.script(harness, name, move |tools| {
            let folder = tools.shell("echo in:$PWD:");
            tools.top = folder
                .split("in:")
                .filter_map(|rest| Some(rest.split_once(':')?.0))
                .find(|path| path.starts_with('/'))
                .unwrap()
                .into();
            assert!(succeeded(&tools.write(&format!("{name}/made"), "x\n")));
            halfway.send(()).unwrap();
            let () = is_killed.recv().unwrap();
            assert!(tools.turn.reply(Reply::done()).contains("You were stopped"));
            tools.read("shared");
            let result = tools.edit("shared", name, &name.to_uppercase());
            assert!(succeeded(&result), "{result}");
        });
        (script, killed)
    });
    let words = "swarm ../plan.toml --mode auto --json";
    let swarm = Running::start(&mut lab.mflow_command(&[Claude, Codex], words), b"");
    assert_eq!(are_halfway.iter().take(2).count(), 2);
    lab.repo.await_event("task.completed", 1);
    own.join().unwrap();
    let family = os::family(swarm.pid());
    signal(swarm.pid(), Signal::KILL);
    swarm.finish();
    assert!(family.len() >= 5);
    family.iter().for_each(|process| await_exit(process.pid));

    lab.model.rule("mflow", |_| panic!("a finished task was done again"));
    let scripts = scripts.map(|(script, killed)| killed.send(()).map(|()| script).unwrap());
    let run = lab.mflow(&[Claude, Codex], words).ok();
    scripts.into_iter().for_each(|script| script.join().unwrap());
    assert!(run.items().iter().all(|item| item["state"] == "completed"));
    assert_eq!(lab.repo.read("shared"), SHARED.to_uppercase());
    assert_eq!(
        lab.repo.sh("ls */made | wc -l; git worktree list | wc -l; git branch | wc -l").stdout,
        "3\n1\n1\n"
    );
    assert!(lab.repo.mflow("locks --json").items().is_empty());
    assert!(lab.repo.events("lock.refused").is_empty(), "a task's claim admits its own harness");
}

#[test]
fn in_one_worktree_it_finishes_after_a_kill_and_leaves_nothing_behind() {
    killed_in_the_middle_and_resumed(false);
}

#[test]
fn in_a_worktree_each_it_finishes_after_a_kill_and_leaves_nothing_behind() {
    killed_in_the_middle_and_resumed(true);
}
