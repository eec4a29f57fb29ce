//! Hooks fire wherever a session starts, and `status` tells the truth about them.

use mflow_harness::Harness;
use mflow_testkit::Scratch;
use mflow_testkit::lab::Lab;
use serde_json::Value;

use crate::for_each_harness;

fn health(repo: &Scratch, harness: Harness) -> Value {
    let all = repo.mflow("status --json").ok().data()["harnesses"].take();
    all.as_array().unwrap().iter().find(|health| health["name"] == harness.name()).unwrap().clone()
}

fn is_guarded_in(lab: &Lab, harness: Harness, folder: &Scratch) -> bool {
    folder.mflow("claim claimed.txt --as lead").ok();
    lab.run_in(harness, folder, |tools| tools.write("claimed.txt", "x\n"))
        .contains("lead has a claim")
}

fn a_session_in_a_subfolder_or_a_linked_worktree_is_guarded(harness: Harness) {
    let lab = Lab::new(crate::MFLOW, &[("sub/file", "")]);
    lab.repo.sh("git worktree add -q ../earlier").ok();
    lab.guard(harness);
    lab.repo.sh("git worktree add -q ../later").ok();
    for folder in ["sub", "../earlier/sub", "../later"].map(|folder| lab.repo.at(folder)) {
        assert!(is_guarded_in(&lab, harness, &folder), "{}", folder.top.display());
        let health = health(&folder, harness);
        assert!(health["lastHook"].is_u64() && health["installed"] == true, "{health:#}");
        assert_eq!(folder.sh("git status --porcelain").stdout, "");
    }
}
for_each_harness!(a_session_in_a_subfolder_or_a_linked_worktree_is_guarded: claude codex gemini opencode);

#[test]
fn status_calls_codex_trusted_exactly_when_it_runs_the_hooks() {
    let (lab, codex) = (Lab::new(crate::MFLOW, &[]), Harness::Codex);
    let agrees = |is_trusted: bool| {
        assert_eq!(health(&lab.repo, codex)["trusted"], is_trusted);
        assert_eq!(is_guarded_in(&lab, codex, &lab.repo), is_trusted);
    };
    lab.repo.mflow("activate --harness codex").ok();
    lab.trust_codex_project();
    agrees(false);
    lab.trust_codex_hooks();
    lab.repo.mflow("activate --harness codex").ok();
    agrees(true);
    lab.repo.write(".codex/hooks.json", lab.repo.read(".codex/hooks.json").replace(": 60", ": 61"));
    agrees(false);
}

fn an_agents_mflow_commands_and_tools_act_as_that_agent(harness: Harness) {
    let lab = Lab::new(crate::MFLOW, &[("a.txt", "one\n")]);
    lab.guard(harness);
    if harness == Harness::Codex {
        // What a user's "always allow" does.
        lab.repo.write(
            ".codex/config.toml",
            lab.repo.read(".codex/config.toml") + "default_tools_approval_mode = 'approve'\n",
        );
    }
    let told = lab.run(harness, |tools| {
        [
            tools.shell("mflow claim a.txt"),
            tools.write("a.txt", "two\n"),
            tools.mcp("claim", serde_json::json!({ "paths": ["docs/**"] })),
            tools.mcp("commit", serde_json::json!({ "message": "by tool" })),
        ]
    });
    let holders: Vec<_> = lab
        .repo
        .events("lock.granted")
        .into_iter()
        .filter(|event| event["kind"] == "claim")
        .map(|event| event["agent"].clone())
        .collect();
    assert!(
        holders.len() == 2
            && holders[0] == holders[1]
            && holders[0].as_str().unwrap().starts_with(harness.name()),
        "{holders:?} {told:#?}"
    );
    assert_eq!(lab.repo.sh("git show HEAD:a.txt").stdout, "two\n", "{told:#?}");
    lab.repo.mflow("lock . --wait").ok();
}
for_each_harness!(an_agents_mflow_commands_and_tools_act_as_that_agent: claude codex gemini opencode);
