//! The MCP server, driven by the official SDK's client.

use mflow_testkit::{Running, Scratch};
use serde_json::{Value, json};

use crate::MFLOW;

/// Lists the tools, then makes each call, and returns all of the answers.
fn session(repo: &Scratch, calls: &Value) -> Vec<Value> {
    let client = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/harnesses/mcp-client.js");
    Running::start(
        repo.command("node").args([client, &calls.to_string(), "mflow", "mcp", "--as", "claude:a"]),
        b"",
    )
    .finish()
    .ok()
    .json()
}

#[test]
fn the_official_client_drives_every_tool() {
    let repo = Scratch::repository(MFLOW, &[("a.txt", "one\ntwo\nthree\nfour\n")]).activated();
    repo.link_host_program("node");
    repo.agent("a").read("a.txt");
    repo.agent("b").edit("a.txt", "four", "FOUR");
    let patch = |old: &str, new: &str| json!(["apply_patch", { "patch": format!("*** Begin Patch\n*** Update File: a.txt\n@@\n-{old}\n+{new}\n*** End Patch") }]);
    let calls = json!([
        ["changes", {}], ["claim", { "paths": ["*.txt"], "reason": "tidying" }], ["locks", {}], ["status", {}],
        patch("one", "ONE"), patch("two", "TWO"), ["undo", {}], ["commit", { "message": "mine" }], ["unlock", {}],
        patch("absent", "x"), ["claim", { "paths": ["x"], "duration": "0s" }],
        ["log", { "agent": "claude:b" }], ["diff", { "agent": "claude:b" }], ["assign", { "changes": [1] }],
    ]);
    let answers = session(&repo, &calls);

    let mut names: Vec<_> = answers[0]["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| tool["name"].as_str().unwrap())
        .collect();
    names.sort_unstable();
    assert_eq!(
        names,
        [
            "apply_patch",
            "assign",
            "changes",
            "claim",
            "commit",
            "diff",
            "locks",
            "log",
            "status",
            "undo",
            "unlock"
        ]
    );
    let text = |index: usize| answers[index]["content"][0]["text"].as_str().unwrap();
    assert!(
        text(1).contains("+FOUR")
            && text(10).contains("a.txt was changed")
            && text(11).contains("duration"),
        "{answers:#?}"
    );
    assert_eq!(answers[3]["structuredContent"]["items"][0]["holder"], "claude:a");
    assert_eq!(answers[4]["structuredContent"]["agents"].as_array().unwrap().len(), 2);
    let failed: Vec<_> =
        (1..answers.len()).filter(|index| answers[*index]["isError"] == true).collect();
    assert_eq!(failed, [10, 11, 14]);
    assert_eq!(answers[12]["structuredContent"]["items"][0]["id"], 1);
    assert!(text(13).contains("+FOUR") && text(14).contains("claude:b"), "{answers:#?}");
    assert_eq!(
        repo.sh("git show HEAD:a.txt; cat a.txt").stdout,
        "ONE\ntwo\nthree\nfour\nONE\ntwo\nthree\nFOUR\n"
    );
    assert!(repo.mflow("locks --json").items().is_empty());
}
