//! `codex exec`. It doesn't say when it calls its model, so each item counts as a step.

use mflow_agent::budget::Usage;
use serde_json::{Value, json};

use super::stream::{News, call, string, usage};
use super::{Dialect, Launch, Rights, option, words};

pub(super) const DIALECT: Dialect = Dialect {
    arguments,
    read,
    reports_cost: false,
    takes_effort: false,
    has_sandbox: true,
    hook_switch: None,
};

fn arguments(launch: Launch<'_>) -> Vec<String> {
    let sandbox = if launch.rights == Rights::Read { "read-only" } else { "workspace-write" };
    [
        words("exec --json --skip-git-repo-check"),
        option("--sandbox", Some(sandbox)),
        option("--model", launch.model.map(|model| model.trim_start_matches("openai/"))),
        launch
            .resume
            .into_iter()
            .flat_map(|id| ["resume", id])
            .chain(["-"])
            .map(str::to_owned)
            .collect(),
    ]
    .concat()
}

fn read(line: &Value) -> Vec<News> {
    let item = &line["item"];
    let step = || News::Step(string(&item["id"]));
    let called = || {
        call(
            &item["id"],
            &item["type"],
            &json!({ "command": item["command"], "file_path": item["changes"][0]["path"], "name": item["tool"] }),
        )
    };
    match (line["type"].as_str().unwrap_or_default(), item["type"].as_str().unwrap_or_default()) {
        ("thread.started", _) => vec![News::Named(string(&line["thread_id"]))],
        (_, "reasoning" | "error" | "todo_list") => Vec::new(),
        ("item.completed", "agent_message") => vec![step(), News::Text(string(&item["text"]))],
        ("item.started", _) => vec![step(), called()],
        ("item.completed", _) => {
            let (call, output) = (string(&item["id"]), string(&item["aggregated_output"]));
            vec![
                step(),
                called(),
                News::Returned { call, is_error: item["status"] != "completed", output },
            ]
        }
        ("turn.completed", _) => {
            let counts = &line["usage"];
            let total = usage(
                [
                    &Value::Null,
                    &counts["output_tokens"],
                    &counts["cached_input_tokens"],
                    &counts["cache_write_input_tokens"],
                ],
                None,
            );
            vec![News::Total(Usage {
                input_tokens: counts["input_tokens"].as_u64().unwrap_or(0),
                ..total
            })]
        }
        ("turn.failed", _) => vec![News::Failed(string(&line["error"]["message"]))],
        _ => Vec::new(),
    }
}
