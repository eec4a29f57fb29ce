//! The variables of whoever asked for a turn, and the secrets among them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use mflow_protocol::text;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// It holds keys, so it is never stored or logged.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Environment(BTreeMap<String, String>);

impl FromIterator<(OsString, OsString)> for Environment {
    fn from_iter<T: IntoIterator<Item = (OsString, OsString)>>(variables: T) -> Self {
        let encode = |word: OsString| text::from_path(word.as_ref());
        Self(variables.into_iter().map(|(name, value)| (encode(name), encode(value))).collect())
    }
}

impl Environment {
    /// A variable's text, unless it is blank.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.0.insert(name.to_owned(), value.into());
    }

    /// A variable that names a folder, unless it is empty or relative.
    pub fn folder(&self, name: &str) -> Option<PathBuf> {
        self.get(name).map(text::to_path).filter(|path| path.is_absolute())
    }

    pub fn home(&self) -> Option<PathBuf> {
        self.folder("HOME")
    }

    pub fn config_home(&self) -> Option<PathBuf> {
        self.folder("XDG_CONFIG_HOME").or_else(|| Some(self.home()?.join(".config")))
    }

    /// Where mflow keeps what belongs to no repository.
    pub fn user_state(&self) -> Option<PathBuf> {
        let state = self.folder("XDG_STATE_HOME");
        state.or_else(|| Some(self.home()?.join(".local/state"))).map(|state| state.join("mflow"))
    }

    pub fn search_path(&self) -> Option<OsString> {
        self.get("PATH").map(|path| text::to_path(path).into())
    }

    pub fn find_program(&self, name: &str) -> Option<PathBuf> {
        which::which_in(name, self.search_path(), "/").ok()
    }

    #[must_use]
    pub fn without(&self, is_unwanted: impl Fn(&str) -> bool) -> Self {
        let wanted = self.0.iter().filter(|(name, _)| !is_unwanted(name));
        Self(wanted.map(|(name, value)| (name.clone(), value.clone())).collect())
    }

    /// It can be stored, since the keys can't be had from it.
    pub fn digest(&self) -> String {
        blake3::hash(&mflow_coordinator::client::frame(self)).to_string()
    }

    pub fn variables(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.0.iter().map(|(name, value)| (text::to_path(name).into(), text::to_path(value).into()))
    }
}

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
