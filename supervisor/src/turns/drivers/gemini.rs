//! `gemini`, headless. It doesn't say when it calls its model, so each tool call counts as a step.

use serde_json::Value;

use super::stream::{News, call, string, usage};
use super::{Dialect, Launch, Rights, option, words};

pub(super) const DIALECT: Dialect = Dialect {
    arguments,
    read,
    reports_cost: false,
    takes_effort: false,
    has_sandbox: false,
    hook_switch: None,
};

fn arguments(launch: Launch<'_>) -> Vec<String> {
    let mode = match launch.rights {
        Rights::Read => "default",
        Rights::Edit => "auto_edit",
        Rights::EditAndRun => "yolo",
    };
    [
        words("--output-format=stream-json"),
        option("--approval-mode", Some(mode)),
        option("--model", launch.model.map(|model| model.trim_start_matches("gemini/"))),
        option("--resume", launch.resume),
    ]
    .concat()
}

fn read(line: &Value) -> Vec<News> {
    let (id, failure) = (&line["tool_id"], string(&line["error"]["message"]));
    let is_error = line["status"] != "success";
    match line["type"].as_str().unwrap_or_default() {
        "init" => vec![News::Named(string(&line["session_id"]))],
        "message" if line["role"] == "assistant" => {
            vec![News::Step("reply".to_owned()), News::Text(string(&line["content"]))]
        }
        "tool_use" => {
            vec![News::Step(string(id)), call(id, &line["tool_name"], &line["parameters"])]
        }
        "tool_result" => {
            let output = if is_error { failure } else { string(&line["output"]) };
            vec![News::Returned { call: string(id), is_error, output }]
        }
        "result" => {
            let stats = &line["stats"];
            let used = News::Spent(usage(
                [&stats["input"], &stats["output_tokens"], &stats["cached"], &Value::Null],
                None,
            ));
            [used].into_iter().chain(is_error.then_some(News::Failed(failure))).collect()
        }
        _ => Vec::new(),
    }
}
