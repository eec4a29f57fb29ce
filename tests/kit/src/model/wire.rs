//! The four streaming formats that the harnesses speak.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

use super::ToolUse;

#[derive(Clone, Copy)]
pub enum Format {
    Anthropic,
    Responses,
    Gemini,
    Chat,
}

fn new_id() -> String {
    static IDS: AtomicU64 = AtomicU64::new(0);
    format!("call_{}", IDS.fetch_add(1, Ordering::Relaxed))
}

/// The strings in `value` that a model would read, in order.
fn texts(value: &Value, out: &mut String) {
    const LABELS: [&str; 8] =
        ["role", "type", "id", "name", "call_id", "tool_use_id", "tool_call_id", "cache_control"];
    match value {
        Value::String(text) => out.extend([text, "\n"]),
        Value::Array(items) => items.iter().for_each(|item| texts(item, out)),
        Value::Object(fields) => fields
            .iter()
            .filter(|(name, _)| !LABELS.contains(&name.as_str()))
            .for_each(|(_, field)| texts(field, out)),
        _ => {}
    }
}

fn is_models(message: &Value) -> bool {
    matches!(message["role"].as_str(), Some("assistant" | "model"))
        || matches!(message["type"].as_str(), Some("function_call" | "custom_tool_call"))
}

impl Format {
    pub fn of(url: &str) -> Option<Self> {
        let endings = [
            ("/messages", Self::Anthropic),
            ("/responses", Self::Responses),
            (":streamGenerateContent", Self::Gemini),
            ("/chat/completions", Self::Chat),
        ];
        endings
            .into_iter()
            .find(|(ending, _)| url.split('?').next().unwrap().ends_with(ending))
            .map(|(_, format)| format)
    }

    fn messages(self, body: &Value) -> &[Value] {
        let key = match self {
            Self::Anthropic | Self::Chat => "messages",
            Self::Responses => "input",
            Self::Gemini => "contents",
        };
        body[key].as_array().map_or(&[], Vec::as_slice)
    }

    pub fn script_name(self, body: &Value) -> Option<String> {
        let mut text = String::new();
        self.messages(body)
            .iter()
            .filter(|message| !is_models(message))
            .for_each(|message| texts(message, &mut text));
        Some(
            text.split_once("SCRIPT:")?.1.chars().take_while(char::is_ascii_alphanumeric).collect(),
        )
    }

    /// What came after the model last spoke.
    pub fn news(self, body: &Value) -> String {
        let mut text = String::new();
        self.messages(body)
            .rsplit(is_models)
            .next()
            .unwrap()
            .iter()
            .for_each(|message| texts(message, &mut text));
        text
    }

    /// With no calls, the model says "done".
    pub fn stream(self, calls: &[ToolUse]) -> String {
        let events = match self {
            Self::Anthropic => anthropic(calls),
            Self::Responses => responses(calls),
            Self::Gemini => vec![gemini(calls)],
            Self::Chat => chat(calls),
        };
        let event = |event: &Value| {
            format!(
                "{}data: {event}\n\n",
                event["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default()
            )
        };
        events
            .iter()
            .map(event)
            .chain(matches!(self, Self::Chat).then(|| "data: [DONE]\n\n".to_owned()))
            .collect()
    }
}

fn or_done(items: impl Iterator<Item = Value>, done: Value) -> Vec<Value> {
    Some(items.collect::<Vec<_>>()).filter(|items| !items.is_empty()).unwrap_or(vec![done])
}

fn anthropic(calls: &[ToolUse]) -> Vec<Value> {
    let usage = json!({ "input_tokens": 100, "output_tokens": 10 });
    let block = |call: &ToolUse| json!([{ "type": "tool_use", "id": new_id(), "name": call.name, "input": {} }, { "type": "input_json_delta", "partial_json": call.input.to_string() }]);
    let blocks = or_done(
        calls.iter().map(block),
        json!([{ "type": "text", "text": "" }, { "type": "text_delta", "text": "done" }]),
    );
    let message = json!({ "id": new_id(), "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": usage });
    let mut events = vec![json!({ "type": "message_start", "message": message })];
    for (index, block) in blocks.iter().enumerate() {
        events.push(
            json!({ "type": "content_block_start", "index": index, "content_block": block[0] }),
        );
        events.push(json!({ "type": "content_block_delta", "index": index, "delta": block[1] }));
        events.push(json!({ "type": "content_block_stop", "index": index }));
    }
    let stop = if calls.is_empty() { "end_turn" } else { "tool_use" };
    events.extend([
        json!({ "type": "message_delta", "delta": { "stop_reason": stop }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ]);
    events
}

fn responses(calls: &[ToolUse]) -> Vec<Value> {
    let item = |call: &ToolUse| {
        let (namespace, name) = call
            .name
            .split_once('.')
            .map_or((None, &call.name[..]), |(namespace, name)| (Some(namespace), name));
        match &call.input {
            Value::String(text) => {
                json!({ "type": "custom_tool_call", "call_id": new_id(), "name": name, "input": text })
            }
            input => {
                json!({ "type": "function_call", "call_id": new_id(), "name": name, "namespace": namespace, "arguments": input.to_string() })
            }
        }
    };
    let done = json!({ "type": "message", "id": new_id(), "role": "assistant", "content": [{ "type": "output_text", "text": "done" }] });
    let response = json!({ "id": new_id(), "usage": { "input_tokens": 100, "output_tokens": 10, "total_tokens": 110 } });
    let items = or_done(calls.iter().map(item), done)
        .into_iter()
        .map(|item| json!({ "type": "response.output_item.done", "item": item }));
    [json!({ "type": "response.created", "response": response })]
        .into_iter()
        .chain(items)
        .chain([json!({ "type": "response.completed", "response": response })])
        .collect()
}

fn gemini(calls: &[ToolUse]) -> Value {
    let parts = or_done(
        calls
            .iter()
            .map(|call| json!({ "functionCall": { "name": call.name, "args": call.input } })),
        json!({ "text": "done" }),
    );
    json!({
        "candidates": [{ "content": { "role": "model", "parts": parts }, "finishReason": "STOP", "index": 0 }],
        "usageMetadata": { "promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 110 },
    })
}

fn chat(calls: &[ToolUse]) -> Vec<Value> {
    let delta = |(index, call): (usize, &ToolUse)| json!({ "tool_calls": [{ "index": index, "id": new_id(), "type": "function", "function": { "name": call.name, "arguments": call.input.to_string() } }] });
    let chunk = |delta: Value, finish: Option<&str>| json!({ "id": "chat", "object": "chat.completion.chunk", "model": "scripted", "choices": [{ "index": 0, "delta": delta, "finish_reason": finish }] });
    let mut events: Vec<_> =
        or_done(calls.iter().enumerate().map(delta), json!({ "content": "done" }))
            .into_iter()
            .map(|delta| chunk(delta, None))
            .collect();
    events.push(chunk(json!({}), Some(if calls.is_empty() { "stop" } else { "tool_calls" })));
    events
}
