//! `claude -p`.

use serde_json::Value;

use super::stream::{News, call, string, usage};
use super::{Dialect, Launch, Rights, option, words};

pub(super) const DIALECT: Dialect = Dialect {
    arguments,
    read,
    reports_cost: true,
    takes_effort: true,
    has_sandbox: false,
    hook_switch: Some("CLAUDE_CODE_SIMPLE"),
};

fn arguments(launch: Launch<'_>) -> Vec<String> {
    let rights = match launch.rights {
        Rights::Read => "--tools=Read,Grep,Glob --strict-mcp-config",
        Rights::Edit => "--permission-mode=acceptEdits",
        Rights::EditAndRun => "--permission-mode=acceptEdits --allowed-tools=Bash,mcp__mflow",
    };
    [
        words("-p --output-format=stream-json --verbose"),
        words(rights),
        option("--model", launch.model.map(|model| model.trim_start_matches("anthropic/"))),
        option("--effort", launch.effort),
        option("--resume", launch.resume),
        option("--max-budget-usd", launch.dollars),
    ]
    .concat()
}

fn read(line: &Value) -> Vec<News> {
    let message = &line["message"];
    let blocks = message["content"].as_array().into_iter().flatten();
    match line["type"].as_str() {
        Some("system") if line["subtype"] == "init" => {
            vec![News::Named(string(&line["session_id"]))]
        }
        Some("assistant") => {
            let counts = [
                "input_tokens",
                "output_tokens",
                "cache_read_input_tokens",
                "cache_creation_input_tokens",
            ];
            // The cost comes only at the end, as part of the total.
            let step = [
                News::Step(string(&message["id"])),
                News::Used(usage(counts.map(|name| &message["usage"][name]), Some(0.0))),
            ];
            let said = blocks.filter_map(|block| match block["type"].as_str()? {
                "text" if line["parent_tool_use_id"].is_null() => {
                    Some(News::Text(string(&block["text"])))
                }
                "tool_use" => Some(call(&block["id"], &block["name"], &block["input"])),
                _ => None,
            });
            step.into_iter().chain(said).collect()
        }
        Some("user") => {
            blocks.filter(|block| block["type"] == "tool_result").map(returned).collect()
        }
        Some("result") => {
            let mut total = usage([&Value::Null; 4], line["total_cost_usd"].as_f64());
            for model in
                line["modelUsage"].as_object().into_iter().flat_map(|models| models.values())
            {
                let counts = [
                    "inputTokens",
                    "outputTokens",
                    "cacheReadInputTokens",
                    "cacheCreationInputTokens",
                ];
                total += usage(counts.map(|name| &model[name]), Some(0.0));
            }
            let why = [&line["result"], &line["errors"][0], &line["subtype"]]
                .into_iter()
                .find(|why| why.is_string());
            [News::Total(total)]
                .into_iter()
                .chain(why.filter(|_| line["is_error"] == true).map(string).map(News::Failed))
                .collect()
        }
        _ => Vec::new(),
    }
}

fn returned(block: &Value) -> News {
    let pieces =
        block["content"].as_array().into_iter().flatten().map(|piece| string(&piece["text"]));
    let output = pieces.chain([string(&block["content"])]).collect();
    News::Returned {
        call: string(&block["tool_use_id"]),
        is_error: block["is_error"] == true,
        output,
    }
}
