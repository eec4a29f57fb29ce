//! Every provider's wire format, through `genai`.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use genai::adapter::AdapterKind;
use genai::chat::{
    CacheControl, ChatMessage, ChatOptions, ChatRequest, ChatStreamEvent, ContentPart, CustomPart,
    MessageContent, ReasoningEffort, StopReason, StreamEnd, Tool, ToolCall, ToolResponse,
};
use genai::resolver::{AuthData, Endpoint, ProviderConfig};
use genai::{ModelIden, ServiceTarget};
use mflow_protocol::{Code, Error, limits};
use serde_json::{Value, json};

use super::failure::classify;
use super::openrouter::Extras;
use super::{Delta, Failure, Prompt, Provider, Reply};
use crate::budget::Usage;
use crate::conversation::{Call, Message, Part, estimate_tokens};
use crate::models::{self, Api, Effort};

/// Reading the system's certificates takes longer than a turn with a local server, so plain HTTP
/// has a client without them.
#[derive(Default)]
pub struct Wire {
    plain: OnceLock<Result<genai::Client, String>>,
    secure: OnceLock<Result<genai::Client, String>>,
}

impl Wire {
    fn client(&self, url: &str) -> Result<&genai::Client, Error> {
        let is_plain = url.starts_with("http://");
        let client = if is_plain { &self.plain } else { &self.secure }.get_or_init(|| {
            let builder = reqwest::Client::builder()
                // A redirect would take the key's header to another host.
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(Duration::from_secs(30))
                .user_agent(concat!("mflow/", env!("CARGO_PKG_VERSION")));
            let builder = if is_plain { builder.tls_certs_only([]) } else { builder };
            let http = builder.build().map_err(|error| error.to_string())?;
            genai::Client::builder().with_reqwest(http).build().map_err(|error| error.to_string())
        });
        client.as_ref().map_err(|why| {
            Error::unavailable(format!("can't set up HTTPS: {why}"))
                .hint("install the system's CA certificates")
        })
    }

    async fn stream(
        &self,
        prompt: &Prompt<'_>,
        on_delta: &mut (dyn FnMut(Delta<'_>) + Send),
    ) -> Result<Reply, Failure> {
        let provider = &prompt.model.provider;
        let client = self.client(&provider.url).map_err(Failure::Lasting)?;
        let (kind, endpoint, auth) = address(provider);
        let target = ServiceTarget {
            endpoint,
            auth,
            model: ModelIden::new(kind, prompt.model.name.clone()),
        };
        let (mut options, extras) = (options(prompt), Arc::<Mutex<Extras>>::default());
        if provider.api == Api::OpenRouter {
            let extras = Arc::clone(&extras);
            options = options.with_raw_frame_fn(move |_, frame| {
                extras
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .read(&frame.json().unwrap_or_default());
            });
        }
        let response = client.exec_chat_stream(target, request(prompt), Some(&options)).await;
        let mut stream = response.map_err(|error| classify(&error, provider))?.stream;
        let mut size = 0;
        while let Some(event) = stream.next().await {
            match event.map_err(|error| classify(&error, provider))? {
                ChatStreamEvent::Chunk(chunk) => {
                    size += chunk.content.len();
                    on_delta(Delta::Text(&chunk.content));
                }
                ChatStreamEvent::ReasoningChunk(chunk) => {
                    size += chunk.content.len();
                    on_delta(Delta::Reasoning(&chunk.content));
                }
                // The library also ends a stream that was merely cut off, but with no reason.
                ChatStreamEvent::End(end) if end.captured_stop_reason.is_some() => {
                    let extras =
                        std::mem::take(&mut *extras.lock().unwrap_or_else(PoisonError::into_inner));
                    return reply(prompt, end, extras);
                }
                _ => {}
            }
            limits::REPLY_BYTES
                .check(size)
                .map_err(|error| Failure::Lasting(Error { code: Code::Unavailable, ..error }))?;
        }
        Err(Failure::Passing { why: format!("{}'s reply broke off", provider.name), pause: None })
    }
}

impl Provider for Wire {
    fn reply<'a>(
        &'a self,
        prompt: &'a Prompt<'a>,
        on_delta: &'a mut (dyn FnMut(Delta<'_>) + Send),
    ) -> BoxFuture<'a, Result<Reply, Failure>> {
        self.stream(prompt, on_delta).boxed()
    }

    fn model_names<'a>(
        &'a self,
        provider: &'a models::Provider,
    ) -> BoxFuture<'a, Result<Vec<String>, Error>> {
        async {
            let (kind, endpoint, auth) = address(provider);
            let config = ProviderConfig::from_endpoint(endpoint).with_auth(auth);
            let names = tokio::time::timeout(
                limits::PATIENCE,
                self.client(&provider.url)?.all_model_names(kind, config),
            );
            let names = names
                .await
                .map_err(|_| Error::unavailable(format!("{} doesn't answer", provider.name)))?;
            names.map_err(|error| match classify(&error, provider) {
                Failure::Lasting(error) => error,
                Failure::Passing { why, .. } | Failure::Overflow(why) => {
                    Error::unavailable(why).hint("try again later")
                }
            })
        }
        .boxed()
    }
}

fn address(provider: &models::Provider) -> (AdapterKind, Endpoint, AuthData) {
    let kind = match provider.api {
        Api::Anthropic => AdapterKind::Anthropic,
        Api::OpenAi => AdapterKind::OpenAI,
        Api::OpenAiResponses => AdapterKind::OpenAIResp,
        Api::OpenRouter => AdapterKind::OpenRouter,
        Api::Gemini => AdapterKind::Gemini,
        Api::Bedrock => AdapterKind::BedrockApi,
        Api::Ollama => AdapterKind::Ollama,
    };
    let (base, query) = provider.url.split_at(provider.url.find('?').unwrap_or(provider.url.len()));
    let endpoint = Endpoint::from_owned(format!("{}/{query}", base.trim_end_matches('/')));
    // The library insists on a key, and would look in the environment for one.
    (kind, endpoint, AuthData::Key(provider.key.clone().unwrap_or_else(|| "none".to_owned())))
}

fn options(prompt: &Prompt<'_>) -> ChatOptions {
    let model = prompt.model;
    let mut options = ChatOptions::default()
        .with_capture_content(true)
        .with_capture_reasoning_content(true)
        .with_capture_tool_calls(true)
        .with_capture_usage(true)
        .with_stream_header_timeout(limits::STREAM_SILENCE)
        .with_stream_read_timeout(limits::STREAM_SILENCE);
    options.max_tokens = prompt.most_output;
    options.reasoning_effort = prompt.effort.map(|effort| match effort {
        Effort::Low => ReasoningEffort::Low,
        Effort::Medium => ReasoningEffort::Medium,
        Effort::High => ReasoningEffort::High,
        Effort::ExtraHigh => ReasoningEffort::XHigh,
        Effort::Max => ReasoningEffort::Max,
    });
    match model.provider.api {
        _ if !model.asks_for_cache => options,
        Api::OpenAiResponses => options.with_prompt_cache_key(prompt.cache_key),
        // A compatible server may refuse a field that it doesn't know.
        Api::OpenAi if model.provider.url.starts_with("https://api.openai.com/") => {
            options.with_prompt_cache_key(prompt.cache_key)
        }
        Api::OpenRouter if model.name.starts_with("anthropic/") => {
            options.with_extra_body(json!({ "cache_control": { "type": "ephemeral" } }))
        }
        _ => options,
    }
}

fn request(prompt: &Prompt<'_>) -> ChatRequest {
    let model = prompt.model.id();
    let mut messages = vec![ChatMessage::system(prompt.system)];
    for message in prompt.messages {
        match message {
            Message::User(text) => messages.push(ChatMessage::user(text.clone())),
            Message::Assistant { parts, model: author } => {
                let is_own = author.as_ref() == Some(&model);
                let parts: Vec<_> = parts.iter().filter_map(|part| content(part, is_own)).collect();
                messages.push(ChatMessage::assistant(MessageContent::from_parts(parts)));
            }
            Message::Results(results) => {
                let responses = results
                    .iter()
                    .map(|it| ToolResponse::new(&it.call, &it.output).with_fn_name(&it.tool));
                match prompt.model.provider.api {
                    // Of several results in one message, the library would send Ollama only the last.
                    Api::Ollama => messages.extend(responses.map(ChatMessage::from)),
                    _ => messages.push(responses.collect::<Vec<_>>().into()),
                }
            }
        }
    }
    if prompt.model.asks_for_cache && prompt.model.provider.api == Api::Anthropic {
        // The part that sessions share, where the last request ended, and where this one does.
        let last = messages.len() - 1;
        for index in [0, last.saturating_sub(2), last] {
            messages[index].options = Some(CacheControl::Ephemeral.into());
        }
    }
    let tools = prompt.tools.iter().map(|tool| {
        Tool::new(tool.name.clone())
            .with_description(&tool.description)
            .with_schema(tool.schema.clone())
    });
    let mut request = ChatRequest::new(messages);
    request.tools = (!prompt.tools.is_empty()).then(|| tools.collect());
    request
}

/// Reasoning goes back exactly as it came, and only to the model that it came from.
fn content(part: &Part, is_own: bool) -> Option<ContentPart> {
    Some(match part.clone() {
        Part::Text(text) => ContentPart::Text(text),
        Part::Call(Call { id, tool, input, signatures }) => ContentPart::ToolCall(ToolCall {
            call_id: id,
            fn_name: tool,
            fn_arguments: if input.is_object() { input } else { json!({ "malformed": input }) },
            thought_signatures: signatures.filter(|_| is_own),
        }),
        _ if !is_own => return None,
        Part::Reasoning(text) => ContentPart::ReasoningContent(text),
        Part::Signature(signature) => ContentPart::ThoughtSignature(signature),
        Part::Opaque(data) => ContentPart::Custom(CustomPart { model_iden: None, data }),
    })
}

fn reply(prompt: &Prompt<'_>, end: StreamEnd, extras: Extras) -> Result<Reply, Failure> {
    if let Some(StopReason::ContentFilter(reason)) = &end.captured_stop_reason {
        let error =
            Error::new(Code::Incomplete, format!("the provider withheld the reply: {reason}"));
        return Err(Failure::Lasting(
            error.hint("reword the request, or fork the session before it"),
        ));
    }
    let part = |content| match content {
        ContentPart::Text(text) => (!text.trim().is_empty()).then_some(Part::Text(text)),
        ContentPart::ReasoningContent(text) => Some(Part::Reasoning(text)),
        ContentPart::ThoughtSignature(signature) => Some(Part::Signature(signature)),
        ContentPart::Custom(custom) => Some(Part::Opaque(custom.data)),
        ContentPart::ToolCall(call) => Some(Part::Call(Call {
            id: call.call_id,
            tool: call.fn_name,
            input: if call.fn_arguments == "" {
                Value::Object(Default::default())
            } else {
                call.fn_arguments
            },
            signatures: call.thought_signatures,
        })),
        _ => None,
    };
    let mut parts: Vec<_> = extras.reasoning.into_iter().map(Part::Opaque).collect();
    parts.extend(end.captured_content.into_iter().flatten().filter_map(part));
    if !parts.iter().any(|part| matches!(part, Part::Reasoning(_))) {
        parts.splice(..0, end.captured_reasoning_content.map(Part::Reasoning));
    }
    let counted = end.captured_usage.unwrap_or_default();
    let cache = counted.prompt_tokens_details.unwrap_or_default();
    let count = |tokens: Option<i32>| tokens.and_then(|tokens| u64::try_from(tokens).ok());
    // A server that counts nothing must not get past a budget.
    let sent = || {
        prompt.messages.iter().map(Message::tokens).sum::<u64>()
            + estimate_tokens(prompt.system.len())
    };
    let received = || Message::Assistant { parts: parts.clone(), model: None }.tokens();
    let mut usage = Usage {
        steps: 1,
        input_tokens: count(counted.prompt_tokens).unwrap_or_else(sent),
        output_tokens: count(counted.completion_tokens).unwrap_or_else(received),
        cache_read_tokens: count(cache.cached_tokens).unwrap_or(0),
        cache_write_tokens: count(cache.cache_creation_tokens).unwrap_or(0),
        cost: None,
    };
    usage.cost = extras.cost.or_else(|| prompt.model.facts.cost(&usage));
    Ok(Reply {
        parts,
        usage,
        is_cut_short: matches!(end.captured_stop_reason, Some(StopReason::MaxTokens(_))),
    })
}
