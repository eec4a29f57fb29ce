//! What a model was sent, in any wire format.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Anthropic,
    Responses,
    Gemini,
    Chat,
    /// Chat, with OpenRouter's additions.
    OpenRouter,
    Ollama,
    Bedrock,
}

impl Format {
    pub fn of(path: &str) -> Option<Self> {
        let endings = [
            ("/messages", Self::Anthropic),
            ("/responses", Self::Responses),
            (":streamGenerateContent", Self::Gemini),
            ("/api/v1/chat/completions", Self::OpenRouter),
            ("/chat/completions", Self::Chat),
            ("/api/chat", Self::Ollama),
            ("/converse-stream", Self::Bedrock),
        ];
        endings.into_iter().find(|(ending, _)| path.ends_with(ending)).map(|(_, format)| format)
    }
}

#[derive(Clone)]
pub struct Request {
    pub format: Format,
    pub headers: String,
    pub body: Value,
}

/// The strings in `value` that a model would read, in order.
fn texts(value: &Value, out: &mut String) {
    const LABELS: [&str; 11] = [
        "role",
        "type",
        "id",
        "name",
        "call_id",
        "tool_use_id",
        "tool_call_id",
        "toolUseId",
        "tool_name",
        "status",
        "cache_control",
    ];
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

fn text_of<'a>(messages: impl IntoIterator<Item = &'a Value>) -> String {
    let mut text = String::new();
    messages.into_iter().for_each(|message| texts(message, &mut text));
    text
}

fn is_models(message: &Value) -> bool {
    matches!(message["role"].as_str(), Some("assistant" | "model"))
        || matches!(message["type"].as_str(), Some("function_call" | "custom_tool_call"))
}

impl Request {
    pub fn messages(&self) -> &[Value] {
        let key = match self.format {
            Format::Responses => "input",
            Format::Gemini => "contents",
            _ => "messages",
        };
        self.body[key].as_array().map_or(&[], Vec::as_slice)
    }

    pub fn tools(&self) -> &Value {
        if self.format == Format::Bedrock {
            &self.body["toolConfig"]["tools"]
        } else {
            &self.body["tools"]
        }
    }

    /// All that the model was told.
    pub fn told(&self) -> String {
        text_of(self.messages().iter().filter(|message| !is_models(message)))
    }

    pub(super) fn script_name(&self) -> Option<String> {
        Some(
            self.told()
                .split_once("SCRIPT:")?
                .1
                .chars()
                .take_while(char::is_ascii_alphanumeric)
                .collect(),
        )
    }

    /// What came after the model last spoke.
    pub fn news(&self) -> String {
        text_of(self.messages().rsplit(is_models).next().unwrap())
    }

    /// How often the model has spoken.
    pub fn step(&self) -> usize {
        let runs = self.messages().chunk_by(|a, b| is_models(a) == is_models(b));
        runs.filter(|run| is_models(&run[0])).count()
    }
}
