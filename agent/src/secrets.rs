//! Keeps keys out of commands, logs and prompts.

use mflow_harness::Environment;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// What must not reach a shell, a log or a model.
#[derive(Clone, Default)]
pub struct Secrets {
    variables: Vec<String>,
    values: Vec<String>,
}

impl Secrets {
    /// mflow's own, which even a harness doesn't get.
    pub const OWN: [&str; 3] = ["MFLOW_SECRET", "MFLOW_RELAY_TOKEN", "MFLOW_REMOTE_PASSWORD"];
    const OF_HARNESSES: [&str; 3] =
        ["ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN", "CODEX_API_KEY"];
    pub const MASK: &str = "[redacted]";

    pub fn new(environment: &Environment, keys: Vec<String>, stored: Vec<String>) -> Self {
        /// Local servers take placeholders such as `none`, which are ordinary words elsewhere.
        const SHORTEST: usize = 8;
        let fixed = Self::OWN.into_iter().chain(Self::OF_HARNESSES).map(str::to_owned);
        let variables: Vec<_> = fixed.chain(keys).collect();
        let set = variables.iter().filter_map(|name| environment.get(name)).map(str::to_owned);
        let values = set.chain(stored).filter(|value| value.len() >= SHORTEST).collect();
        Self { variables, values }
    }

    pub fn is_variable(&self, name: &str) -> bool {
        self.variables.iter().any(|secret| secret == name)
    }

    pub fn redact(&self, text: &mut String) {
        for secret in &self.values {
            if text.contains(secret) {
                *text = text.replace(secret, Self::MASK);
            }
        }
    }

    /// `value`, with every text in it redacted.
    pub fn scrub<T: Serialize + DeserializeOwned>(&self, value: T) -> T {
        if self.values.is_empty() {
            return value;
        }
        let mut json = serde_json::json!(value);
        self.redact_json(&mut json);
        // This fails only for a secret that is one of the format's own words, which is no secret.
        serde_json::from_value(json).unwrap_or(value)
    }

    fn redact_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.redact(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.redact_json(field)),
            _ => {}
        }
    }

    /// Takes from a stream's `pending` text all that can't be the start of a secret.
    pub fn take_safe(&self, pending: &mut String) -> String {
        self.redact(pending);
        let may_start_one =
            |at: &usize| self.values.iter().any(|secret| secret.starts_with(&pending[*at..]));
        let held_from = pending.char_indices().map(|(at, _)| at).find(may_start_one);
        pending.drain(..held_from.unwrap_or(pending.len())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_that_is_streamed_in_pieces_is_never_shown() {
        let secrets = Secrets::new(&Environment::default(), vec![], vec!["sk-12345678".into()]);
        let (mut pending, mut shown) = (String::new(), String::new());
        for piece in ["é is s", "k-1234", "5678, so."] {
            pending.push_str(piece);
            shown += &secrets.take_safe(&mut pending);
        }
        assert_eq!(shown, "é is [redacted], so.");
    }
}
