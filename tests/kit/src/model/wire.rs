//! Replies, in each provider's streaming format. Each uses 100 tokens in and 10 out.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

use super::{Format, Reply, ToolUse};

pub const THOUGHT: &str = "I should look first.";
pub const SIGNATURE: &str = "c2lnbmVkLXRob3VnaHQ=";

#[derive(Default)]
struct Content {
    is_reasoned: bool,
    text: Option<String>,
    calls: Vec<ToolUse>,
}

fn new_id() -> String {
    static IDS: AtomicU64 = AtomicU64::new(0);
    format!("call_{}", IDS.fetch_add(1, Ordering::Relaxed))
}

/// A string is sent as it is, so that a script can send arguments that are not JSON.
fn arguments(call: &ToolUse) -> String {
    call.input.as_str().map_or_else(|| call.input.to_string(), str::to_owned)
}

impl Format {
    pub(super) fn stream(self, reply: Reply) -> Vec<u8> {
        let is_whole = !matches!(reply, Reply::BrokenOff);
        let content = match reply {
            Reply::Calls(calls) => Content { calls, ..Content::default() },
            Reply::ReasonedCalls(calls) => Content { calls, is_reasoned: true, text: None },
            Reply::Text(text) => Content { text: Some(text), ..Content::default() },
            _ => Content { text: Some("half of".to_owned()), ..Content::default() },
        };
        let (body, ending) = match self {
            Self::Anthropic => anthropic(&content),
            Self::Responses => responses(&content),
            Self::Gemini => gemini(&content, is_whole),
            Self::Chat | Self::OpenRouter => chat(&content, self == Self::OpenRouter),
            Self::Ollama => ollama(&content),
            Self::Bedrock => bedrock(&content),
        };
        let events = body.into_iter().chain(ending.into_iter().filter(|_| is_whole));
        events.flat_map(|event| self.frame(&event)).collect()
    }

    fn frame(self, event: &Value) -> Vec<u8> {
        match (self, event["type"].as_str()) {
            (Self::Bedrock, _) => return event_stream_frame(event[0].as_str().unwrap(), &event[1]),
            (Self::Ollama, _) => format!("{event}\n"),
            _ if event.is_null() => "data: [DONE]\n\n".to_owned(),
            (_, Some(name)) => format!("event: {name}\ndata: {event}\n\n"),
            (_, None) => format!("data: {event}\n\n"),
        }
        .into_bytes()
    }
}

/// The events of the content, and those that end it.
type Events = (Vec<Value>, Vec<Value>);

fn anthropic(content: &Content) -> Events {
    let usage = json!({ "input_tokens": 100, "output_tokens": 10 });
    let thinking = json!([{ "type": "thinking", "thinking": "" }, { "type": "thinking_delta", "thinking": THOUGHT }, { "type": "signature_delta", "signature": SIGNATURE }]);
    let text =
        |text| json!([{ "type": "text", "text": "" }, { "type": "text_delta", "text": text }]);
    let call = |call: &ToolUse| json!([{ "type": "tool_use", "id": new_id(), "name": call.name, "input": {} }, { "type": "input_json_delta", "partial_json": arguments(call) }]);
    let blocks = content
        .is_reasoned
        .then_some(thinking)
        .into_iter()
        .chain(content.text.iter().map(text))
        .chain(content.calls.iter().map(call));
    let message = json!({ "id": new_id(), "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": usage });
    let mut events = vec![json!({ "type": "message_start", "message": message })];
    for (index, block) in blocks.enumerate() {
        let (start, deltas) = block.as_array().unwrap().split_first().unwrap();
        events
            .push(json!({ "type": "content_block_start", "index": index, "content_block": start }));
        events.extend(
            deltas.iter().map(
                |delta| json!({ "type": "content_block_delta", "index": index, "delta": delta }),
            ),
        );
        events.push(json!({ "type": "content_block_stop", "index": index }));
    }
    let stop = if content.calls.is_empty() { "end_turn" } else { "tool_use" };
    (
        events,
        vec![
            json!({ "type": "message_delta", "delta": { "stop_reason": stop }, "usage": usage }),
            json!({ "type": "message_stop" }),
        ],
    )
}

fn responses(content: &Content) -> Events {
    let call = |call: &ToolUse| {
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
    let reasoning = json!({ "type": "reasoning", "id": new_id(), "summary": [], "encrypted_content": SIGNATURE });
    let text = |text| json!({ "type": "message", "id": new_id(), "role": "assistant", "content": [{ "type": "output_text", "text": text }] });
    let items = content
        .is_reasoned
        .then_some(reasoning)
        .into_iter()
        .chain(content.text.iter().map(text))
        .chain(content.calls.iter().map(call));
    let usage = json!({ "input_tokens": 100, "output_tokens": 10, "total_tokens": 110 });
    let response = json!({ "id": new_id(), "status": "completed", "model": "scripted", "output": [], "usage": usage });
    let mut events = vec![json!({ "type": "response.created", "response": response })];
    for (index, item) in items.enumerate() {
        if let Some(text) = item["content"][0]["text"].as_str() {
            let mut empty = item.clone();
            empty["content"] = json!([]);
            events.push(json!({ "type": "response.output_item.added", "output_index": index, "item": empty }));
            events.push(json!({ "type": "response.output_text.delta", "output_index": index, "delta": text }));
        }
        events.push(
            json!({ "type": "response.output_item.done", "output_index": index, "item": item }),
        );
    }
    (events, vec![json!({ "type": "response.completed", "response": response })])
}

fn gemini(content: &Content, is_whole: bool) -> Events {
    let calls = content
        .calls
        .iter()
        .map(|call| json!({ "functionCall": { "name": call.name, "args": call.input } }));
    let mut parts: Vec<_> =
        content.text.iter().map(|text| json!({ "text": text })).chain(calls).collect();
    if content.is_reasoned {
        parts[0]["thoughtSignature"] = SIGNATURE.into();
    }
    let event = json!({
        "candidates": [{ "content": { "role": "model", "parts": parts }, "finishReason": is_whole.then_some("STOP"), "index": 0 }],
        "usageMetadata": { "promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 110 },
    });
    (vec![event], Vec::new())
}

fn chat(content: &Content, is_openrouter: bool) -> Events {
    let call = |(index, call): (usize, &ToolUse)| json!({ "tool_calls": [{ "index": index, "id": new_id(), "type": "function", "function": { "name": call.name, "arguments": arguments(call) } }] });
    let chunk = |delta: Value, finish: Option<&str>| json!({ "id": "chat", "object": "chat.completion.chunk", "model": "scripted", "choices": [{ "index": 0, "delta": delta, "finish_reason": finish }] });
    let (start, end) = THOUGHT.split_at(8);
    let reasoning = [(start, None), (end, Some(SIGNATURE))].map(|(text, signature)| match is_openrouter {
        true => json!({ "reasoning": text, "reasoning_details": [{ "type": "reasoning.text", "text": text, "signature": signature }] }),
        false => json!({ "reasoning_content": text }),
    });
    let deltas = reasoning
        .into_iter()
        .filter(|_| content.is_reasoned)
        .chain(content.text.iter().map(|text| json!({ "content": text })));
    let mut last =
        chunk(json!({}), Some(if content.calls.is_empty() { "stop" } else { "tool_calls" }));
    last["usage"] = json!({ "prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110, "cost": is_openrouter.then_some(0.25) });
    (
        deltas
            .chain(content.calls.iter().enumerate().map(call))
            .map(|delta| chunk(delta, None))
            .collect(),
        vec![last, Value::Null],
    )
}

fn ollama(content: &Content) -> Events {
    let calls: Vec<_> = content
        .calls
        .iter()
        .map(|call| json!({ "function": { "name": call.name, "arguments": call.input } }))
        .collect();
    let thinking = if content.is_reasoned { THOUGHT } else { "" };
    let message = json!({ "role": "assistant", "content": content.text.clone().unwrap_or_default(), "thinking": thinking, "tool_calls": calls });
    let end = json!({ "message": { "content": "" }, "done": true, "done_reason": "stop", "prompt_eval_count": 100, "eval_count": 10 });
    (vec![json!({ "message": message, "done": false })], vec![end])
}

fn bedrock(content: &Content) -> Events {
    let delta = |delta: Value| json!(["contentBlockDelta", { "delta": delta }]);
    let stop = json!(["contentBlockStop", {}]);
    let mut events = vec![json!(["messageStart", { "role": "assistant" }])];
    if content.is_reasoned {
        events.extend(
            [json!({ "text": THOUGHT }), json!({ "signature": SIGNATURE })]
                .map(|part| delta(json!({ "reasoningContent": part }))),
        );
        events.push(stop.clone());
    }
    events.extend(
        content.text.iter().flat_map(|text| [delta(json!({ "text": text })), stop.clone()]),
    );
    for call in &content.calls {
        let start = json!(["contentBlockStart", { "start": { "toolUse": { "toolUseId": new_id(), "name": call.name } } }]);
        events.extend([
            start,
            delta(json!({ "toolUse": { "input": arguments(call) } })),
            stop.clone(),
        ]);
    }
    let reason = if content.calls.is_empty() { "end_turn" } else { "tool_use" };
    let usage = json!({ "inputTokens": 100, "outputTokens": 10, "totalTokens": 110 });
    (
        events,
        vec![
            json!(["messageStop", { "stopReason": reason }]),
            json!(["metadata", { "usage": usage }]),
        ],
    )
}

/// AWS's binary framing: lengths, headers and payload, with a checksum of the lengths and one of it all.
fn event_stream_frame(kind: &str, payload: &Value) -> Vec<u8> {
    const STRING: u8 = 7;
    let header = |(name, value): (&str, &str)| {
        [
            &[name.len() as u8],
            name.as_bytes(),
            &[STRING],
            &(value.len() as u16).to_be_bytes(),
            value.as_bytes(),
        ]
        .concat()
    };
    let (headers, payload) = (
        [(":event-type", kind), (":message-type", "event")].map(header).concat(),
        payload.to_string(),
    );
    let checked = |bytes: Vec<u8>| [&bytes[..], &crc32fast::hash(&bytes).to_be_bytes()].concat();
    let lengths = [16 + headers.len() + payload.len(), headers.len()]
        .map(|length| (length as u32).to_be_bytes());
    checked([checked(lengths.concat()), headers, payload.into_bytes()].concat())
}
