//! What mflow knows without being told: the usual providers, and some models' list prices.

use super::{Api, Facts};

pub struct Usual {
    pub name: &'static str,
    pub api: Api,
    pub url: &'static str,
    /// The variable with which the provider's own SDK is pointed elsewhere.
    pub url_variable: &'static str,
    /// What that SDK adds to it.
    pub url_suffix: &'static str,
    pub key_variables: &'static [&'static str],
    pub model: Option<&'static str>,
}

/// With no model configured, the first that has a key is used.
pub const PROVIDERS: [Usual; 6] = [
    Usual {
        name: "anthropic",
        api: Api::Anthropic,
        url: "https://api.anthropic.com/v1",
        url_variable: "ANTHROPIC_BASE_URL",
        url_suffix: "/v1",
        key_variables: &["ANTHROPIC_API_KEY"],
        model: Some("claude-sonnet-5-5"),
    },
    Usual {
        name: "openai",
        api: Api::OpenAiResponses,
        url: "https://api.openai.com/v1",
        url_variable: "OPENAI_BASE_URL",
        url_suffix: "",
        key_variables: &["OPENAI_API_KEY"],
        model: Some("gpt-6.2-sol"),
    },
    Usual {
        name: "gemini",
        api: Api::Gemini,
        url: "https://generativelanguage.googleapis.com/v1beta",
        url_variable: "GOOGLE_GEMINI_BASE_URL",
        url_suffix: "/v1beta",
        key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        model: Some("gemini-3.8-flash"),
    },
    Usual {
        name: "openrouter",
        api: Api::OpenRouter,
        url: "https://openrouter.ai/api/v1",
        url_variable: "OPENROUTER_BASE_URL",
        url_suffix: "",
        key_variables: &["OPENROUTER_API_KEY"],
        model: Some("openrouter/auto"),
    },
    Usual {
        name: "bedrock",
        api: Api::Bedrock,
        url: "https://bedrock-runtime.{region}.amazonaws.com",
        url_variable: "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        url_suffix: "",
        key_variables: &["AWS_BEARER_TOKEN_BEDROCK"],
        model: Some("global.anthropic.claude-sonnet-5-5"),
    },
    Usual {
        name: "ollama",
        api: Api::Ollama,
        url: "http://localhost:11434",
        url_variable: "OLLAMA_HOST",
        url_suffix: "",
        key_variables: &[],
        model: None,
    },
];

/// Provider, model, context, then dollars a million tokens: input, output, cache read, cache write.
/// Where a longer prompt costs more, the context ends there. From LiteLLM's table, January 2027.
const MODELS: [(&str, &str, u64, [f64; 4]); 14] = [
    ("anthropic", "claude-fable-5-2", 1_000_000, [8.0, 40.0, 0.2, 10.0]),
    ("anthropic", "claude-opus-5-5", 1_000_000, [4.0, 20.0, 0.2, 5.0]),
    ("anthropic", "claude-sonnet-5-5", 1_000_000, [2.0, 10.0, 0.1, 2.5]),
    ("anthropic", "claude-haiku-5-5", 100_000, [0.1, 0.5, 0.01, 0.125]),
    ("anthropic", "claude-haiku-4-5", 200_000, [1.0, 5.0, 0.1, 1.25]),
    ("bedrock", "global.anthropic.claude-opus-5-5", 1_000_000, [4.0, 20.0, 0.2, 5.0]),
    ("bedrock", "global.anthropic.claude-sonnet-5-5", 1_000_000, [2.0, 10.0, 0.1, 2.5]),
    ("openai", "gpt-6.3-astra", 272_000, [8.0, 40.0, 0.4, 10.0]),
    ("openai", "gpt-6.2-sol", 272_000, [2.0, 10.0, 0.1, 2.5]),
    ("openai", "gpt-6.1-terra", 272_000, [1.0, 5.0, 0.05, 1.25]),
    ("openai", "gpt-6-luna", 272_000, [0.1, 0.5, 0.01, 0.125]),
    ("gemini", "gemini-3.8-flash", 1_048_576, [0.75, 3.75, 0.075, 0.75]),
    ("gemini", "gemini-3.5-flash-lite", 1_048_576, [0.3, 2.5, 0.03, 0.3]),
    ("gemini", "gemini-3.1-pro-preview", 200_000, [2.0, 12.0, 0.2, 2.0]),
];

pub fn models_of(provider: &str) -> impl Iterator<Item = (&'static str, Facts)> {
    MODELS.iter().filter(move |(owner, ..)| *owner == provider).map(|(_, name, context, prices)| {
        let [input, output, cache_read, cache_write] = prices.map(Some);
        (*name, Facts { context: Some(*context), input, output, cache_read, cache_write })
    })
}
