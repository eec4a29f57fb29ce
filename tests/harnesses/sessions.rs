//! Each harness under `mflow session`.

use mflow_harness::Harness;
use mflow_platform::os;
use mflow_testkit::lab::Lab;
use mflow_testkit::model::Reply;
use mflow_testkit::tools::succeeded;
use serde_json::json;

use crate::{MFLOW, for_each_harness};

fn guarded(harness: Harness) -> Lab {
    let lab = Lab::new(MFLOW, &[("a.txt", "one\ntwo\n")]);
    lab.guard(harness);
    lab
}

fn it_completes_resumes_and_is_cancelled(harness: Harness) {
    let lab = guarded(harness);
    let mflow = |words: &str| lab.mflow(&[harness], &format!("{words} --json"));
    let (thinking, is_thinking) = std::sync::mpsc::channel();
    let (cancelled, is_cancelled) = std::sync::mpsc::channel();
    let script = lab.script(harness, "main", move |tools| {
        tools.read("a.txt");
        assert!(succeeded(&tools.edit("a.txt", "one", "ONE")));
        assert!(tools.turn.reply(Reply::Text("first done".into())).contains("--second"));
        assert!(tools.turn.request.told().contains("two"));
        assert!(tools.shell("echo ran | tee b.txt").contains("ran"));
        tools.turn.reply(Reply::done());
        thinking.send(()).unwrap();
        is_cancelled.recv().unwrap()
    });
    let id = mflow(&format!("session create --harness {} --mode auto", harness.name())).ok().id();
    let first = mflow(&format!("session send {id} SCRIPT:main")).ok().data();
    assert_eq!(
        (&first["text"], &first["files"]),
        (&json!("first done"), &json!(["a.txt"])),
        "{first:#}"
    );
    assert_eq!(
        (&first["usage"]["steps"], &first["usage"]["inputTokens"]),
        (&json!(3), &json!(300)),
        "{first:#}"
    );
    assert_eq!(first["usage"]["cost"].is_null(), harness != Harness::Claude);

    lab.mflow(&[harness], &format!("session send {id} --async -- --second")).ok();
    let second = mflow(&format!("session wait {id}")).ok().data();
    assert_eq!(
        (&second["files"], &second["usage"]["inputTokens"]),
        (&json!(["b.txt"]), &json!(200)),
        "{second:#}"
    );

    mflow(&format!("session send {id} third --async")).ok();
    is_thinking.recv().unwrap();
    let supervisor = mflow(&format!("session get {id}")).data()["pid"].as_u64().unwrap() as u32;
    let running = os::family(supervisor);
    assert_eq!(mflow(&format!("session cancel {id}")).ok().data()["state"], "cancelled");
    assert!(
        running.len() > 2
            && running
                .into_iter()
                .all(|process| process.pid == supervisor || !os::is_running(process))
    );
    cancelled.send(()).unwrap();
    script.join().unwrap();
}
for_each_harness!(it_completes_resumes_and_is_cancelled: claude codex gemini opencode);

fn read_only_it_cannot_write(harness: Harness) {
    let lab = guarded(harness);
    let script = lab.script(harness, "main", |tools| {
        assert!(tools.read("a.txt").contains("two"));
        tools.edit("a.txt", "one", "ONE");
        tools.write("new", "x\n");
        tools.shell("touch new");
        tools.mcp(
            "apply_patch",
            json!({ "patch": "*** Begin Patch\n*** Add File: new\n+x\n*** End Patch" }),
        );
    });
    lab.mflow(
        &[harness],
        &format!("run SCRIPT:main --read-only --mode auto --harness {}", harness.name()),
    )
    .ok();
    script.join().unwrap();
    assert_eq!(lab.repo.sh("git status --porcelain").stdout, "");
}
for_each_harness!(read_only_it_cannot_write: claude codex gemini opencode);

fn a_step_limit_stops_it(harness: Harness) {
    let lab = guarded(harness);
    lab.script(harness, "main", |tools| {
        (0..50).for_each(|step| drop(tools.shell(&format!("echo {step}"))))
    });
    let run = lab.mflow(
        &[harness],
        &format!("run SCRIPT:main --mode auto --max-steps 3 --json --harness {}", harness.name()),
    );
    assert_eq!(run.exits(1).says("budget of 3 steps").data()["usage"]["steps"], 3);
}
for_each_harness!(a_step_limit_stops_it: claude codex gemini opencode);

fn kept_from_a_file_it_is_parked_and_then_resumed_with_what_changed(harness: Harness) {
    let lab = guarded(harness);
    lab.repo.mflow("claim a.txt --as rival").ok();
    let script = lab.script(harness, "main", |tools| {
        tools.read("a.txt");
        assert!(tools.edit("a.txt", "one", "ONE").contains("rival"));
        let resumed = tools.turn.reply(Reply::Text("I give up".into()));
        assert!(resumed.contains("now reserved for you") && resumed.contains("+TWO"), "{resumed}");
        tools.read("a.txt");
        assert!(succeeded(&tools.edit("a.txt", "one", "ONE")));
    });
    let id = lab
        .mflow(
            &[harness],
            &format!("session create --json --mode auto --harness {}", harness.name()),
        )
        .ok()
        .id();
    lab.mflow(&[harness], &format!("session send {id} SCRIPT:main --async")).ok();
    lab.repo.await_event("session.waiting_for_lock", 1);
    lab.repo
        .pipe(
            "apply-patch --as rival",
            "*** Begin Patch\n*** Update File: a.txt\n-two\n+TWO\n*** End Patch",
        )
        .ok();
    lab.repo.mflow("unlock --as rival").ok();
    lab.repo.mflow(&format!("session wait {id}")).ok();
    script.join().unwrap();
    assert_eq!(lab.repo.read("a.txt"), "ONE\nTWO\n");
}
for_each_harness!(kept_from_a_file_it_is_parked_and_then_resumed_with_what_changed: claude codex gemini opencode);

#[test]
fn claude_code_is_held_to_each_turns_own_cost_limit() {
    let (harness, lab) = (Harness::Claude, guarded(Harness::Claude));
    lab.model.rule("main", |request| {
        Reply::call("Bash", json!({ "command": format!("echo {}", request.step()) }))
    });
    let id = lab
        .mflow(&[harness], "session create --json --harness claude --mode auto --max-cost 0.003")
        .ok()
        .id();
    for _ in 0..2 {
        let error =
            lab.mflow(&[harness], &format!("session send {id} SCRIPT:main --json")).exits(1).data();
        let cost = error["usage"]["cost"].as_f64().unwrap();
        assert!(error["code"] == "budget" && (0.0029..0.004).contains(&cost), "{error:#}");
    }
}

#[test]
fn a_harness_that_would_run_unguarded_or_over_its_profile_is_not_started() {
    let lab = Lab::new(MFLOW, &[]);
    let run = |harness: Harness, flags| {
        lab.mflow(&[harness], &format!("run hello --harness {} {flags}", harness.name()))
    };
    run(Harness::Claude, "").exits(3).says("mflow activate --harness claude");
    lab.repo.mflow("activate --harness claude,codex").ok();
    run(Harness::Codex, "").exits(3).says("doesn't trust");
    run(Harness::Claude, "--profile review").exits(4);
    lab.repo.write(".claude/settings.json", r#"{"disableAllHooks":true}"#);
    run(Harness::Claude, "").exits(3).says("disableAllHooks");
    lab.repo.mflow("run hello --harness gemini").exits(3).says("not installed");
}
