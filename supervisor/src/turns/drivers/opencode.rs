//! `opencode run`.

use serde_json::{Value, json};

use super::stream::{News, call, string, usage};
use super::{Dialect, Launch, Rights, option, words};

pub(super) const DIALECT: Dialect = Dialect {
    arguments,
    read,
    reports_cost: true,
    takes_effort: false,
    has_sandbox: false,
    hook_switch: Some("OPENCODE_PURE"),
};

fn arguments(launch: Launch<'_>) -> Vec<String> {
    let denied: &[&str] = match launch.rights {
        Rights::Read => &["edit", "bash"],
        Rights::Edit => &["bash"],
        Rights::EditAndRun => &[],
    };
    // The user's own rules stay, since they may deny more.
    let own = launch
        .environment
        .get("OPENCODE_PERMISSION")
        .and_then(|rules| serde_json::from_str(rules).ok());
    let mut rules = own.filter(Value::is_object).unwrap_or_else(|| json!({}));
    denied.iter().for_each(|tool| rules[tool] = "deny".into());
    launch.environment.set("OPENCODE_PERMISSION", rules.to_string());
    [
        words("run --format=json"),
        option("--model", launch.model),
        option("--session", launch.resume),
    ]
    .concat()
}

fn read(line: &Value) -> Vec<News> {
    let (part, state) = (&line["part"], &line["part"]["state"]);
    match line["type"].as_str().unwrap_or_default() {
        "step_start" => {
            vec![News::Named(string(&line["sessionID"])), News::Step(string(&part["id"]))]
        }
        "text" => vec![News::Text(string(&part["text"]))],
        "tool_use" => {
            let output = string(&state["output"]) + &string(&state["error"]);
            let returned = News::Returned {
                call: string(&part["callID"]),
                is_error: state["status"] != "completed",
                output,
            };
            vec![call(&part["callID"], &part["tool"], &state["input"]), returned]
        }
        "step_finish" => {
            let tokens = &part["tokens"];
            // It gives a model that it has no price for the cost 0.
            let cost = part["cost"].as_f64().filter(|cost| *cost > 0.0);
            let mut used = usage(
                [
                    &tokens["input"],
                    &tokens["output"],
                    &tokens["cache"]["read"],
                    &tokens["cache"]["write"],
                ],
                cost,
            );
            used.output_tokens += tokens["reasoning"].as_u64().unwrap_or(0);
            vec![News::Spent(used)]
        }
        "error" => {
            let error = &line["error"];
            vec![News::Failed(
                error["data"]["message"]
                    .as_str()
                    .map_or_else(|| string(&error["name"]), str::to_owned),
            )]
        }
        _ => Vec::new(),
    }
}
