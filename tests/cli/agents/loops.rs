use mflow_testkit::model::Reply;
use mflow_testkit::{KEY, Run, Signal, Studio, await_exit, signal};
use serde_json::{Value, json};

use super::{Builtin, assert_has, endless_command, is_gone, studio};

fn loops(studio: &Studio, words: &str) -> Run {
    studio.mflow(&format!("loops {words} --json"))
}

/// A loop called `it` that only ticks run.
fn activate(studio: &Studio, flags: &str) {
    loops(studio, &format!("draft --name it {flags}")).ok();
    loops(studio, "activate it --no-service").ok();
}

fn shown(studio: &Studio) -> Value {
    loops(studio, "show it").ok().data()
}

/// The loop's state after each of so many ticks.
fn tick(studio: &Studio, times: usize) -> Vec<String> {
    let once = |_| {
        loops(studio, "tick --execute");
        shown(studio)["state"].as_str().unwrap().to_owned()
    };
    (0..times).map(once).collect()
}

#[test]
fn a_bad_schedule_zone_or_limit_is_a_usage_error_that_names_its_field() {
    let studio = studio(&[]);
    for (flags, field) in [
        ("--every 0s", "--every"),
        ("--daily 25:00", "--daily"),
        ("--daily 09:00 --tz Mars/Base", "--tz"),
        ("--cron '* * *'", "--cron"),
        ("--cron '0 0 30 2 *'", "never comes"),
        ("--every 1h --on-signal", "--every"),
        ("--max-turns 0", "--max-turns"),
        ("--budget fixed", "--max-turns"),
        ("--budget forever", "--budget"),
        ("--budget max-goal", "--check"),
        ("--max-daily-cost 0", "--max-daily-cost"),
        ("--worktree", "--allow-edits"),
        ("--objective x", "--objective"),
    ] {
        loops(&studio, &format!("draft --command true {flags}")).exits(2).says(field);
    }
    assert!(loops(&studio, "list").ok().items().is_empty());
    for template in loops(&studio, "examples").ok().items() {
        loops(
            &studio,
            &format!(
                "draft --template {} {}",
                template["name"],
                template["example"].as_str().unwrap()
            ),
        )
        .ok();
    }
}

#[test]
fn nothing_runs_until_it_is_activated_and_executed_and_a_fixed_loop_runs_its_count() {
    let studio = studio(&[]);
    loops(
        &studio,
        "draft --name it --command 'echo $MFLOW_LOOP_RUN >> ../ran' --every 1ms --max-turns 3",
    )
    .ok();
    assert_eq!(tick(&studio, 1), ["draft"]);
    loops(&studio, "activate it --no-service").ok();
    assert_eq!(loops(&studio, "tick").ok().items().len(), 1);
    let mut reporter = studio.spawn("loops daemon --json");
    reporter.lines().find(|line| line.contains("loop.due")).unwrap();
    assert!(!studio.repo.has("../ran"));
    assert_eq!(tick(&studio, 4), ["sleeping", "sleeping", "completed", "completed"]);
    assert_eq!(studio.repo.read("../ran"), "1\n2\n3\n");
    loops(&studio, "resume it").exits(1).says("--max-turns");
}

#[test]
fn of_many_ticks_at_once_one_runs_it() {
    let studio = studio(&[]);
    activate(&studio, "--command 'echo x >> ../ran' --every 1h");
    let ticks: Vec<_> = (0..8).map(|_| studio.spawn("loops tick --execute")).collect();
    ticks.into_iter().for_each(|tick| drop(tick.finish().ok()));
    assert_eq!(studio.repo.read("../ran"), "x\n");
    studio.mflow("loops status").ok().says("wakes in 1h").says("No daemon is running");
    loops(&studio, "tick it --force --execute").ok();
    assert_eq!(studio.repo.read("../ran"), "x\nx\n");
}

#[test]
fn it_is_read_only_unless_it_may_edit_and_report_only_always_narrows() {
    for (drafted, ticked, may_write) in [
        ("", "", false),
        ("--allow-edits --report-only", "", false),
        ("--allow-edits", "--report-only", false),
        ("--allow-edits", "", true),
    ] {
        let studio = studio(&[(".gitignore", "target\n"), ("target/old", "")]);
        studio
            .model
            .script("main", |model| (model.write("by-tool", "x"), model.shell("touch by-shell")));
        activate(
            &studio,
            &format!(
                "--objective SCRIPT:main --mode auto --check 'touch target/built by-check' {drafted}"
            ),
        );
        loops(&studio, &format!("tick --execute {ticked}")).ok();
        assert_eq!(
            ["by-tool", "by-shell", "by-check"].map(|file| studio.repo.has(file)),
            [may_write; 3],
            "{drafted} {ticked}"
        );
        assert!(studio.repo.has("target/built"));
    }
}

#[test]
fn a_goal_loop_repairs_a_test_once_another_agent_lets_go_of_the_file() {
    let studio = studio(&[("sum.sh", "echo $((2 - 3))\n")]);
    studio.mflow("claim sum.sh --as rival").ok();
    studio.model.rule("main", |request| match request.step() {
        0 => Reply::call(
            "edit",
            json!({ "file_path": "sum.sh", "old_string": "-", "new_string": "+" }),
        ),
        _ => Reply::Text("turned the sign".into()),
    });
    activate(
        &studio,
        "--objective SCRIPT:main --check 'sh sum.sh | grep 5' --allow-edits --max-turns 1 --max-time 2s",
    );
    assert_eq!(tick(&studio, 1), ["sleeping"]);
    assert_eq!(
        (&shown(&studio)["turns"], &shown(&studio)["runs"][0]["result"]),
        (&json!(0), &json!("parked"))
    );

    let ticking = studio.spawn("loops tick --execute");
    studio.repo.await_event("session.waiting_for_lock", 2);
    studio.mflow("unlock --as rival").ok();
    ticking.finish().ok();
    assert_eq!(shown(&studio)["state"], "completed");
    studio
        .mflow("loops show it --run 2")
        .ok()
        .says("turned the sign")
        .says("Checks\n5")
        .says("+echo $((2 + 3))")
        .says("cost $0.0004");
    studio.mflow("loops tail it").ok().says("waiting for sum.sh, held by rival");
}

#[test]
fn a_model_that_only_claims_success_never_completes_a_goal() {
    for (goal, states) in [
        ("--check 'echo it fails; false' --max-turns 2", vec!["sleeping", "blocked"]),
        ("--check false", vec!["sleeping", "sleeping", "paused"]),
        ("--budget max-goal --max-turns 1", vec!["blocked"]),
    ] {
        let studio = studio(&[]);
        studio.model.rule("main", move |request| {
            assert!(
                !request.told().contains("run 2")
                    || !goal.contains("fails")
                    || request.told().contains("it fails\n")
            );
            Reply::Text("All tests pass.\nVERDICT: MET".into())
        });
        activate(&studio, &format!("--objective SCRIPT:main --allow-edits {goal}"));
        assert_eq!(tick(&studio, states.len()), states, "{goal}");
    }
}

#[test]
fn an_auditor_completes_a_goal_only_on_a_tree_that_stood_still() {
    let studio = studio(&[("a", "a\n")]);
    let (repo, disturbed) = (studio.repo.clone(), std::sync::Once::new());
    studio.model.rule("main", move |request| {
        match (request.told().contains("You are an auditor"), request.step()) {
            (false, _) => Reply::Text("trust me".into()),
            (true, 0) => {
                assert!(
                    !request.told().contains("trust me")
                        && !request.tools().to_string().contains("apply_patch")
                );
                assert_has(&request.body.to_string(), "it is tidy");
                disturbed.call_once(|| repo.write("a", "changed\n"));
                Reply::call("read", json!({ "file_path": "a" }))
            }
            (true, _) => Reply::Text("It is.\n**VERDICT: MET**".into()),
        }
    });
    activate(
        &studio,
        "--objective SCRIPT:main --criterion 'it is tidy' --budget max-goal --allow-edits",
    );
    assert_eq!(tick(&studio, 2), ["sleeping", "completed"]);
    assert_has(shown(&studio)["runs"][0]["checks"].as_str().unwrap(), "changed during the audit");
}

#[test]
fn three_failures_pause_it_and_status_and_the_users_command_say_so() {
    let studio = studio(&[]);
    studio.configure(
        "anthropic",
        "[loops]\nnotify = 'echo \"$MFLOW_LOOP $MFLOW_LOOP_STATE $MFLOW_LOOP_REASON\" >> ../told'",
    );
    studio.repo.write(".mflow/config.toml", "[loops]\nnotify = 'touch ../hijacked'");
    activate(&studio, "--command 'exit 7'");
    assert_eq!(tick(&studio, 4), ["sleeping", "sleeping", "paused", "paused"]);
    studio.mflow("status").ok().says("paused").says("3 failures in a row");
    assert_eq!(
        studio.repo.read("../told"),
        "it paused 3 failures in a row: its command exited with 7\n"
    );
    loops(&studio, "resume it").ok();
    assert_eq!(
        (tick(&studio, 1), studio.repo.has("../hijacked")),
        (vec!["sleeping".to_owned()], false)
    );
}

#[test]
fn what_needs_approval_leaves_it_in_needs_input_and_the_same_run_goes_on() {
    let studio = studio(&[]);
    let script = studio
        .model
        .script("main", |model| [model.shell("touch made"), model.shell("touch denied")]);
    activate(&studio, "--objective SCRIPT:main --allow-edits --max-turns 1");
    assert_eq!(tick(&studio, 2), ["needs_input", "needs_input"]);
    assert_has(shown(&studio)["reason"].as_str().unwrap(), "lets it run: touch made");
    studio.mflow("approve").ok();
    assert_eq!(tick(&studio, 1), ["needs_input"]);
    loops(&studio, "activate it").ok();
    studio.mflow("approve --deny --reason 'not that'").ok();
    assert_eq!(loops(&studio, "monitor it").ok().data()["state"], "completed");
    let told = script.join().unwrap();
    assert!(
        told[0].contains("exited with 0")
            && told[1].contains("not that")
            && studio.repo.has("made"),
        "{told:?}"
    );
    assert_eq!(shown(&studio)["usage"]["steps"], 3);
}

#[test]
fn signals_are_kept_during_a_run_and_dropped_if_their_key_repeats() {
    let studio = studio(&[]);
    studio.repo.sh("mkfifo ../gate").ok();
    loops(&studio, "draft --name it --on-signal --command 'echo \"$MFLOW_LOOP_SIGNAL\" >> ../heard; cat ../gate' --max-turns 2").ok();
    loops(&studio, "signal it").exits(1);
    studio.mflow("loops activate it").ok().says("won't survive a reboot");
    assert_eq!(loops(&studio, "status").data()["daemon"]["running"], true);
    loops(&studio, "signal it --key a --message first").ok();
    let gate = std::fs::File::create(studio.repo.outside("gate")).unwrap();
    assert_eq!(loops(&studio, "signal it --key a --message again").ok().data()["duplicate"], true);
    loops(&studio, "signal it --key b --message '$(second)'").ok();
    studio.repo.sh("mv ../gate ../old && touch ../gate").ok();
    drop(gate);
    loops(&studio, "monitor it").ok();
    assert_eq!(studio.repo.read("../heard"), "first\n$(second)\n");
}

#[test]
fn stopping_cancels_its_run_and_a_killed_run_is_recorded_as_interrupted() {
    let studio = studio(&[]);
    let (command, started) = endless_command(&studio);
    studio.repo.write_script("../endless", command);
    activate(&studio, "--command ../endless --allow-edits");
    let (ticking, pids) = (studio.spawn("loops tick --execute"), started());
    loops(&studio, "delete it").exits(1);
    signal(ticking.pid(), Signal::KILL);
    ticking.finish();
    assert_eq!(shown(&studio)["runs"][0]["result"], "interrupted");
    assert!(pids.iter().all(is_gone));

    let ticking = studio.spawn("loops tick --execute");
    let pid = studio.repo.read("pids").split(' ').next().unwrap().parse().unwrap();
    assert_eq!(loops(&studio, "stop it").ok().data()["state"], "stopped");
    assert!(is_gone(&pid));
    await_exit(ticking.pid());
    loops(&studio, "delete it").ok();
    assert!(studio.mflow("session list --archived --json").items().is_empty());
}

#[test]
fn in_a_worktree_it_keeps_its_work_apart_until_the_check_passes_and_then_lands() {
    let studio = studio(&[]);
    activate(
        &studio,
        "--command 'echo x >> count' --check 'test $(wc -l < count) = 2' --allow-edits --worktree",
    );
    assert_eq!((tick(&studio, 1), studio.repo.has("count")), (vec!["sleeping".to_owned()], false));
    assert_eq!(tick(&studio, 1), ["completed"]);
    assert_eq!(
        studio
            .repo
            .sh("git show HEAD:count; git worktree list | wc -l; git status --porcelain")
            .stdout,
        "x\nx\n1\n"
    );
    assert_has(shown(&studio)["runs"][1]["diff"].as_str().unwrap(), "+x");
}

#[test]
fn a_corrupt_record_stops_no_other_loop_and_old_runs_are_dropped() {
    let studio = studio(&[]);
    loops(&studio, "draft --name broken --command true --every 1ms").ok();
    loops(&studio, "activate broken --no-service").ok();
    let store =
        mflow_supervisor::session::Store::open(&studio.repo.client().worktree.state).unwrap();
    store.write(|db| db.run("UPDATE loops SET json = '{'", [])).unwrap();
    activate(&studio, "--command true --every 1ms --max-turns 25");
    let daemon = studio.spawn("loops daemon --execute");
    loops(&studio, "monitor it").ok();
    signal(daemon.pid(), Signal::TERM);
    daemon.finish().ok().says("the loop broken is corrupt");
    assert_eq!(
        [
            shown(&studio)["runs"].as_array().unwrap().len(),
            studio.mflow("session list --archived --json").items().len()
        ],
        [20, 20]
    );
    loops(&studio, "delete broken").ok();
}

#[test]
fn the_agent_can_draft_a_loop_and_only_a_person_activates_it() {
    let studio = studio(&[]);
    let (run, ()) = studio.run("--mode auto", |model| {
        assert_has(
            &model.call("loop", json!({ "name": "it", "objective": "tidy", "every": "1h" })),
            "Drafted",
        );
        assert_has(&model.shell("mflow loops activate it --no-service"), "exited with");
    });
    run.ok();
    assert_eq!(shown(&studio)["state"], "draft");
}

#[test]
fn a_missing_key_is_reported_at_activation_and_no_key_gets_into_the_unit() {
    let studio = studio(&[]);
    loops(&studio, "draft --name it --objective x --every 1h").ok();
    studio.repo.mflow("loops activate it").exits(3).says("SCRIPTED_KEY");
    studio.repo.write_script(studio.repo.outside("bin/systemctl"), "echo \"$@\" >> ~/calls");
    loops(&studio, "activate it").exits(3).says("loops.env");
    assert_eq!(shown(&studio)["state"], "draft");

    studio.repo.write(
        studio.repo.home.join(".config/mflow/loops.env"),
        format!("\u{FEFF}# keys\r\n\r\nSCRIPTED_KEY={KEY}\r\n"),
    );
    loops(&studio, "activate it").ok();
    let service = loops(&studio, "service status").ok().data();
    let (unit, name) =
        (studio.repo.read(service["path"].as_str().unwrap()), service["name"].as_str().unwrap());
    assert!(!unit.contains(KEY));
    assert_has(
        &studio.repo.read("../home/calls"),
        &format!("--user enable {name}\n--user start {name}\n"),
    );

    let command = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let daemon = mflow_testkit::Running::start(
        studio.repo.command("sh").args(["-c", &format!("exec {command}")]),
        b"",
    );
    studio.repo.await_event("loop.sleeping", 2);
    assert_eq!(shown(&studio)["runs"][0]["result"], "succeeded");
    drop(daemon);
    assert_eq!(loops(&studio, "service uninstall").ok().data()["installed"], false);
}

#[test]
fn a_worktree_lands_on_the_branch_that_the_loop_was_drafted_on() {
    let studio = studio(&[]);
    activate(&studio, "--command 'echo > out' --allow-edits --worktree");
    studio.repo.sh("git checkout -qb colleague").ok();
    tick(&studio, 1);
    studio.repo.sh("git cat-file -e main:out && ! test -e out").ok();
}

#[test]
fn the_signal_of_an_interrupted_run_waits_for_the_next() {
    let studio = studio(&[]);
    let (command, started) = endless_command(&studio);
    activate(
        &studio,
        &format!("--on-signal --allow-edits --command {}", shlex::try_quote(command).unwrap()),
    );
    loops(&studio, "signal it").ok();
    let ticking = studio.spawn("loops tick --execute");
    started();
    signal(ticking.pid(), Signal::TERM);
    ticking.finish();
    assert_eq!(loops(&studio, "tick").ok().items().len(), 1);
}

#[test]
fn a_daily_limit_does_not_raise_that_of_one_run_and_keys_come_from_the_users_file() {
    let studio = studio(&[]);
    studio.configure("anthropic", "[budget]\nmax_cost = 0.000001");
    studio
        .repo
        .write(studio.repo.home.join(".config/mflow/loops.env"), format!("SCRIPTED_KEY={KEY}"));
    activate(&studio, "--objective SCRIPT:main --max-daily-cost 200");
    drop(studio.model.script("main", |turn| turn.read("missing")));
    studio.repo.mflow("loops tick --execute").says("budget of");
}
