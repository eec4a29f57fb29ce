use std::sync::{Arc, Barrier};

use mflow_testkit::model::Reply;
use mflow_testkit::{Run, Signal, Studio, await_exit, signal};
use serde_json::{Value, json};

use super::{Builtin, assert_has, endless_command, is_gone, studio};

/// Each line of `tasks` is one task's keys, separated by `|`.
pub fn plan(studio: &Studio, tasks: &str) {
    let tasks: String = tasks
        .lines()
        .map(|keys| format!("[[task]]\n{}\n", keys.trim().replace(" | ", "\n")))
        .collect();
    studio.repo.write(studio.repo.outside("plan.toml"), tasks);
}

fn swarm(studio: &Studio, flags: &str) -> Run {
    studio.mflow(&format!("swarm ../plan.toml --json {flags}"))
}

fn states(run: &Run) -> Vec<Value> {
    run.items().iter().map(|item| item["state"].clone()).collect()
}

#[test]
fn a_bad_plan_is_refused_with_its_line_before_anything_starts() {
    let studio = studio(&[]);
    for (task, cause) in [
        (
            "id = 'b' | command = 'true' | needs = ['c']\nid = 'c' | command = 'true' | needs = ['b']",
            "line 5: a cycle: b needs c needs b",
        ),
        (
            "id = 'b' | command = 'true' | needs = ['z']",
            "line 7: `b` needs `z`, which is an unknown task",
        ),
        ("id = 'A' | command = 'true'", "line 5: the id `A` is a duplicate"),
        ("id = 'b' | command = 'true' | scope = ['src/[a']", "line 7: bad glob"),
        ("id = 'b' | command = 'true' | scope = ['../x']", "line 7: bad glob"),
        ("id = 'b' | comand = 'true'", "line 6: unknown field `comand`"),
        ("id = 'b'", "line 5: `b` needs either"),
        ("id = 'b' | prompt = 'x' | harness = 'clod'", "line 7: unknown harness"),
    ] {
        plan(&studio, &format!("id = 'a' | command = 'touch ran'\n{task}"));
        swarm(&studio, "").exits(2).says(&format!("plan.toml, {cause}"));
    }
    plan(&studio, "id = 'a' | command = 'touch ran'\nid = 'b' | prompt = 'x' | harness = 'claude'");
    swarm(&studio, "").exits(3).says("task `b`");
    assert_eq!(swarm(&studio, "--dry-run").ok().items().len(), 2);
    assert!(!studio.repo.has("ran"));
}

#[test]
fn a_plan_is_read_as_people_save_it() {
    let studio = studio(&[]);
    let text = "\u{FEFF}[[Task]]\r\nID = 'é'\r\nCommand = 'echo 1 >> log'\r\n\r\n\r\n\
        [[task]]\r\nid = 'b'\r\ncommand = 'echo 2 >> log'\r\nNEEDS = ['É']\r\n";
    studio.repo.write(studio.repo.outside("plan.toml"), text);
    swarm(&studio, "").ok();
    assert_eq!(studio.repo.read("log"), "1\n2\n");
}

#[test]
fn a_failure_skips_its_dependants_and_the_same_command_resumes_from_it() {
    let studio = studio(&[]);
    plan(
        &studio,
        "id = 'a' | command = 'echo a >> ran'
        id = 'b' | command = 'test -e mended' | needs = ['a']
        id = 'c' | command = 'echo c >> ran' | needs = ['b']
        id = 'd' | command = 'echo d >> ran' | needs = ['a']",
    );
    assert_eq!(
        states(&swarm(&studio, "").exits(1)),
        ["completed", "failed", "skipped", "completed"]
    );
    studio.repo.write("mended", "");
    swarm(&studio, "").ok();
    assert_eq!(studio.repo.read("ran"), "a\nd\nc\n");
    swarm(&studio, "").ok();
    assert_eq!(studio.repo.read("ran").lines().count(), 6);
}

#[test]
fn the_critical_path_goes_first_and_overlapping_scopes_never_run_together() {
    let studio = studio(&[]);
    plan(
        &studio,
        "id = 'leaf' | command = 'true'\nid = 'root' | command = 'true'\nid = 'next' | command = 'true' | needs = ['root']",
    );
    assert_eq!(swarm(&studio, "--jobs 1").ok().events("task.started")[0]["id"], "root");

    plan(
        &studio,
        "id = 'a' | command = 'true' | scope = ['src/**']\n\
        id = 'b' | command = 'true' | scope = ['src/b.rs']\n\
        id = 'c' | command = 'true' | scope = ['docs/']",
    );
    let lines = swarm(&studio, "").ok().json();
    let at = |event: &str, id: &str| {
        lines.iter().position(|line| line["event"] == event && line["data"]["id"] == id).unwrap()
    };
    assert!(
        at("task.started", "c") < at("task.completed", "a")
            && at("task.completed", "a") < at("task.started", "b")
    );
}

#[test]
fn a_task_that_waits_for_a_lock_frees_its_slot_and_says_for_whom() {
    let studio = studio(&[("a", "a\n")]);
    studio.mflow("claim a --as rival").ok();
    studio.model.script("waits", |model| model.edit("a", "a", "b"));
    plan(
        &studio,
        "id = 'waits' | prompt = 'SCRIPT:waits'\nid = 'frees' | command = 'mflow unlock --force a'",
    );
    let run = studio.mflow("swarm ../plan.toml --jobs 1").ok();
    assert_has(&run.stderr, "waits  waiting for a, held by rival");
    assert_has(&run.stdout, "waited");
    assert_eq!(studio.repo.read("a"), "b\n");
}

#[test]
fn a_deadlock_has_one_victim_and_both_tasks_finish() {
    let studio = studio(&[("a", "a\n"), ("b", "b\n")]);
    let both_hold = Arc::new(Barrier::new(2));
    for (name, other) in [("a", "b"), ("b", "a")] {
        let both_hold = Arc::clone(&both_hold);
        studio.model.script(name, move |model| {
            both_hold.wait();
            model.edit(other, other, name)
        });
    }
    plan(
        &studio,
        "id = 'a' | prompt = 'SCRIPT:a' | scope = ['a']\nid = 'b' | prompt = 'SCRIPT:b' | scope = ['b']",
    );
    assert_eq!(swarm(&studio, "").ok().data()["usage"]["steps"], 4);
    assert_eq!(
        (studio.repo.read("a") + &studio.repo.read("b"), studio.repo.events("lock.deadlock").len()),
        ("b\na\n".to_owned(), 1)
    );
}

#[test]
fn summaries_go_forward_and_a_failed_check_goes_back_a_bounded_number_of_times() {
    let studio = studio(&[]);
    studio.model.script("first", |model| {
        assert_has(&model.reply(Reply::Text("all done, honestly".into())), "made is missing");
        model.write("made", "");
        model.end(Reply::Text("use the paging API".into()));
    });
    let second = studio.model.script("second", |model| model.request.told());
    plan(
        &studio,
        "id = 'first' | prompt = 'SCRIPT:first' | check = 'test -e made || ! echo made is missing'
        id = 'second' | prompt = 'SCRIPT:second' | needs = ['first'] | check = 'false'",
    );
    let run = swarm(&studio, "").exits(1);
    assert_has(&second.join().unwrap(), "It changed made, and reported:\nuse the paging API");
    assert_eq!(
        (states(&run), &run.items()[1]["usage"]["steps"]),
        (vec![json!("completed"), json!("failed")], &json!(3))
    );
}

#[test]
fn tasks_share_one_budget() {
    let studio = studio(&[]);
    studio.model.rule("main", |_| Reply::call("glob", json!({ "pattern": "*" })));
    let error = studio
        .mflow(&format!("swarm --json --max-steps 10 {}", "--task SCRIPT:main ".repeat(6)))
        .exits(1)
        .data();
    assert_eq!((&error["code"], &error["usage"]["steps"]), (&json!("budget"), &json!(10)));
}

#[test]
fn a_conflict_goes_back_to_its_agent_and_a_worktree_sees_what_it_needs() {
    let studio = studio(&[("list", "start\n")]);
    let both_began = Arc::new(Barrier::new(2));
    for name in ["a", "b"] {
        let both_began = Arc::clone(&both_began);
        studio.model.script(name, move |model| {
            assert_has(&model.read("base"), "shared");
            both_began.wait();
            // The first try may be refused, to warn of the other's change.
            while !model.edit("list", "start\n", &format!("start\n{name}\n")).contains("Changed") {}
            assert_has(&model.reply(Reply::done()), "Resolve the conflicts in list");
            assert_has(&model.reply(Reply::done()), "Resolve the conflicts in list");
            assert_has(&model.read("list"), "<<<<<<<");
            while !model.write("list", "start\na\nb\n").contains("Changed") {}
        });
    }
    studio.repo.write("mine", "uncommitted\n");
    plan(
        &studio,
        "id = 'base' | command = 'echo shared > base'
        id = 'a' | prompt = 'SCRIPT:a' | worktree = true | needs = ['base']
        id = 'b' | prompt = 'SCRIPT:b' | worktree = true | needs = ['base']",
    );
    swarm(&studio, "").ok();
    assert_eq!(
        studio
            .repo
            .sh("git show HEAD:list; git status --porcelain; git branch; git worktree list | wc -l")
            .stdout,
        "start\na\nb\n?? mine\n* main\n1\n"
    );
}

#[test]
fn stopped_or_killed_it_leaves_no_process_lease_or_worktree_and_redoes_nothing() {
    for stop in [Signal::INT, Signal::KILL] {
        let studio = studio(&[]);
        let (command, started) = endless_command(&studio);
        studio.repo.write_script(
            studio.repo.outside("slow"),
            &format!("echo half >> work\ncd {:?}\ntest -e ../go || {command}", studio.repo.top),
        );
        plan(
            &studio,
            &format!(
                "id = 'done' | command = 'echo ran >> ../log'
            id = 'slow' | command = '{}' | needs = ['done'] | worktree = true | scope = ['work']
            id = 'last' | command = 'cp work ../seen' | needs = ['slow']",
                studio.repo.outside("slow").display()
            ),
        );
        let (run, pids) = (studio.spawn("swarm ../plan.toml --json"), started());
        swarm(&studio, "").exits(1).says("being run already");
        signal(run.pid(), stop);
        let run = run.finish();
        if stop == Signal::INT {
            assert!(pids.iter().all(is_gone));
            assert_eq!(states(&run.exits(1)), ["completed", "cancelled", "cancelled"]);
        }
        pids.into_iter().for_each(await_exit);
        studio.repo.write(studio.repo.outside("go"), "");
        swarm(&studio, "").ok();
        assert_eq!(
            studio.repo.sh("cat ../log ../seen; git branch; git worktree list | wc -l").stdout,
            "ran\nhalf\nhalf\n* main\n1\n"
        );
        assert!(studio.mflow("locks --json").items().is_empty());
    }
}

#[test]
fn a_script_in_a_plan_saved_with_crlf_runs_as_it_does_with_lf() {
    let studio = studio(&[]);
    let task = "[[task]]\nid = 'a'\ncommand = \'\'\'\necho > out\n\'\'\'\ncheck = \'\'\'\nset -e\nfalse\ntrue\n\'\'\'\n";
    studio.repo.write("../plan.toml", task.replace('\n', "\r\n"));
    assert_eq!(states(&swarm(&studio, "").exits(1)), ["failed"]);
    assert!(studio.repo.has("out"));
}

#[test]
fn neither_a_tasks_profile_nor_its_worktree_widens_what_was_configured() {
    let studio = studio(&[]);
    studio.configure("anthropic", "[permissions]\nprofile = 'read-only'");
    plan(&studio, "id = 'a' | command = 'echo > out' | profile = 'workspace-dev'");
    swarm(&studio, "").exits(1);
    studio.configure("anthropic", "");
    studio.repo.write(".mflow/config.toml", "[permissions]\nprofile = 'read-only'");
    plan(&studio, "id = 'b' | command = 'echo > out' | worktree = true");
    swarm(&studio, "").exits(1);
    assert!(!studio.repo.has("out"));
}

#[test]
fn a_swarm_goes_on_when_its_reader_has_had_enough() {
    let studio = studio(&[]);
    plan(&studio, "id = 'a' | command = 'true'\nid = 'b' | command = 'echo > out' | needs = ['a']");
    studio.repo.sh("set -o pipefail; mflow swarm ../plan.toml --json | true").ok();
    assert!(studio.repo.has("out"));
}
