//! Which model plays which role, where it is served, and what it costs.

mod cache;
mod catalog;

use std::collections::BTreeMap;

use mflow_harness::Environment;
use mflow_protocol::{Error, Result, named, text};
use serde::{Deserialize, Serialize};

use crate::budget::Usage;
pub use cache::CacheRules;
use catalog::{PROVIDERS, Usual};

named! {
    /// A provider's wire format.
    pub enum Api("api") {
        Anthropic = "anthropic",
        OpenAi = "openai",
        OpenAiResponses = "openai-responses",
        OpenRouter = "openrouter",
        Gemini = "gemini",
        Bedrock = "bedrock",
        Ollama = "ollama",
    }
}

named! {
    pub enum Role("role") {
        Default = "default",
        Small = "small",
        Plan = "plan",
        Build = "build",
        Subagent = "subagent",
        Title = "title",
        Compaction = "compaction",
    }
}

named! {
    pub enum Effort("effort") {
        Low = "low",
        Medium = "medium",
        High = "high",
        ExtraHigh = "xhigh",
        Max = "max",
    }
}

/// A model's context in tokens, and its prices in dollars a million tokens.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all(serialize = "camelCase"))]
pub struct Facts {
    pub context: Option<u64>,
    pub input: Option<f64>,
    pub output: Option<f64>,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
}

impl Facts {
    pub fn cost(&self, usage: &Usage) -> Option<f64> {
        let input = self.input?;
        let fresh =
            usage.input_tokens.saturating_sub(usage.cache_read_tokens + usage.cache_write_tokens);
        let parts = [
            (fresh, input),
            (usage.output_tokens, self.output?),
            (usage.cache_read_tokens, self.cache_read.unwrap_or(input)),
            (usage.cache_write_tokens, self.cache_write.unwrap_or(input)),
        ];
        Some(parts.iter().map(|(tokens, price)| *tokens as f64 * price.max(0.0) / 1e6).sum())
    }
}

/// One `[providers.NAME]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderConfig {
    pub api: Option<Api>,
    pub base_url: Option<String>,
    pub api_key_env: Option<String>,
    pub models: BTreeMap<String, Facts>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Provider {
    pub name: String,
    pub api: Api,
    /// It may hold credentials.
    #[serde(skip)]
    pub url: String,
    pub key_variables: Vec<String>,
    #[serde(skip)]
    pub key: Option<String>,
    pub models: BTreeMap<String, Facts>,
}

impl Provider {
    pub fn is_ready(&self) -> bool {
        self.key.is_some() || self.key_variables.is_empty()
    }

    fn usual(usual: &Usual, environment: &Environment) -> Self {
        let region =
            ["AWS_REGION", "AWS_DEFAULT_REGION"].iter().find_map(|name| environment.get(name));
        let url = match environment.get(usual.url_variable).map(|url| url.trim_end_matches('/')) {
            None => usual.url.replace("{region}", region.unwrap_or("us-east-1")),
            // A key never goes out in clear text unless the address says so.
            Some(url) if url.contains("://") || !usual.key_variables.is_empty() => {
                let scheme = if url.contains("://") { "" } else { "https://" };
                format!("{scheme}{}{}", url.trim_end_matches(usual.url_suffix), usual.url_suffix)
            }
            // Ollama's variable is usually a bare host.
            Some(host) if host.contains(':') => format!("http://{host}"),
            Some(host) => format!("http://{host}:11434"),
        };
        Self {
            name: usual.name.to_owned(),
            api: usual.api,
            url,
            key_variables: usual.key_variables.iter().map(|name| (*name).to_owned()).collect(),
            key: None,
            models: catalog::models_of(usual.name)
                .map(|(name, facts)| (name.into(), facts))
                .collect(),
        }
    }

    fn configured(name: &str, config: &ProviderConfig, environment: &Environment) -> Result<Self> {
        let wrong = |what: &str| {
            Error::config(format!("[providers.{}] {what}", text::one_line(name)))
                .hint("correct it in ~/.config/mflow/config.toml")
        };
        let by_name = PROVIDERS.iter().find(|usual| usual.name == name);
        let api = config.api.or(by_name.map(|usual| usual.api)).unwrap_or(Api::OpenAi);
        let family = if api == Api::OpenAi { Api::OpenAiResponses } else { api };
        let usual =
            PROVIDERS.iter().find(|usual| usual.api == family).expect("each api has a provider");
        let mut provider = Self { name: name.to_owned(), api, ..Self::usual(usual, environment) };
        match &config.base_url {
            Some(url)
                if !reqwest::Url::parse(url).is_ok_and(|url| url.scheme().starts_with("http")) =>
            {
                return Err(wrong("has a `base_url` that is not an http:// or https:// URL"));
            }
            Some(url) => provider.url.clone_from(url),
            None if by_name.is_none() && config.api.is_none() => {
                return Err(wrong("needs `api` or `base_url`"));
            }
            None => {}
        }
        // Another server gets neither the usual provider's key nor its prices.
        if by_name.is_none() && config.base_url.is_some() {
            (provider.key_variables, provider.models) = Default::default();
        }
        if let Some(variable) = &config.api_key_env {
            if !variable.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(wrong("needs a variable's name in `api_key_env`, not the key itself"));
            }
            provider.key_variables = vec![variable.clone()];
        }
        provider.models.extend(config.models.clone());
        Ok(provider)
    }
}

/// One model of one provider, ready to be called.
#[derive(Clone)]
pub struct Model {
    pub provider: Provider,
    pub name: String,
    pub facts: Facts,
    pub asks_for_cache: bool,
}

impl Model {
    pub fn id(&self) -> String {
        format!("{}/{}", self.provider.name, self.name)
    }

    /// OpenRouter says what each reply cost.
    pub fn is_priced(&self) -> bool {
        self.provider.api == Api::OpenRouter || self.facts.cost(&Usage::default()).is_some()
    }

    pub fn context(&self) -> u64 {
        /// If it is less, the provider says so, and the conversation is compacted then.
        const ASSUMED: u64 = 128_000;
        self.facts.context.unwrap_or(ASSUMED)
    }
}

pub struct Models {
    pub providers: Vec<Provider>,
    roles: BTreeMap<Role, String>,
    /// The project's rules, then the user's.
    pub cache: [CacheRules; 2],
}

impl Models {
    pub fn new(
        configured: &BTreeMap<String, ProviderConfig>,
        mut roles: BTreeMap<Role, String>,
        cache: [CacheRules; 2],
        environment: &Environment,
    ) -> Result<Self> {
        let usual = PROVIDERS.iter().filter(|usual| !configured.contains_key(usual.name));
        let usual = usual.map(|usual| Ok(Provider::usual(usual, environment)));
        let configured =
            configured.iter().map(|(name, config)| Provider::configured(name, config, environment));
        let mut providers = configured.chain(usual).collect::<Result<Vec<_>>>()?;
        for provider in &mut providers {
            let key = provider.key_variables.iter().find_map(|name| environment.get(name));
            provider.key = key.map(str::to_owned);
        }
        let has_key = |name| providers.iter().any(|it| it.name == name && it.key.is_some());
        let mut keyed = PROVIDERS.iter().filter(|usual| has_key(usual.name));
        if let Some(model) =
            keyed.find_map(|usual| Some(format!("{}/{}", usual.name, usual.model?)))
        {
            roles.entry(Role::Default).or_insert(model);
        }
        Ok(Self { providers, roles, cache })
    }

    /// Every variable that may hold a provider's key.
    pub fn key_variables(&self) -> Vec<String> {
        let usual =
            PROVIDERS.iter().flat_map(|usual| usual.key_variables).map(|name| (*name).to_owned());
        usual.chain(self.providers.iter().flat_map(|it| it.key_variables.clone())).collect()
    }

    /// The model that was chosen for this very role. Titles also go to the small one.
    pub fn chosen_for(&self, role: Role) -> Option<&str> {
        let small = (role == Role::Title).then(|| self.roles.get(&Role::Small)).flatten();
        self.roles.get(&role).or(small).map(String::as_str)
    }

    pub fn for_role(&self, role: Role) -> Result<Model> {
        let name = self.chosen_for(role).or(self.chosen_for(Role::Default)).ok_or_else(|| {
            let keys: Vec<_> = PROVIDERS.iter().filter_map(|it| it.key_variables.first()).copied().collect();
            Error::config("no model provider is set up").hint(format!(
                "set one of {}; pass --model ollama/NAME; or run `mflow setup`, which writes ~/.config/mflow/config.toml",
                keys.join(", ")
            ))
        })?;
        self.named(name)
    }

    pub fn provider(&self, name: &str) -> Result<&Provider> {
        self.providers.iter().find(|provider| provider.name.eq_ignore_ascii_case(name)).ok_or_else(
            || {
                let names: Vec<_> =
                    self.providers.iter().map(|provider| &provider.name[..]).collect();
                Error::config(format!("there is no provider `{}`", text::one_line(name))).hint(
                    format!(
                        "use one of {}, or add it to ~/.config/mflow/config.toml",
                        names.join(", ")
                    ),
                )
            },
        )
    }

    pub fn asks_for_cache(&self, provider: &str, model: &str) -> bool {
        self.cache.iter().find_map(|rules| rules.verdict(provider, model)).unwrap_or(true)
    }

    /// `PROVIDER/MODEL`, or a role.
    pub fn named(&self, id: &str) -> Result<Model> {
        let id = id.parse().ok().and_then(|role| self.chosen_for(role)).unwrap_or(id).trim();
        let (provider, name) =
            id.split_once('/').filter(|(_, name)| !name.is_empty()).ok_or_else(|| {
                Error::usage(format!("`{}` is not PROVIDER/MODEL", text::one_line(id)))
                    .hint("`mflow models` lists the providers")
            })?;
        let provider = self.provider(provider)?.clone();
        if !provider.is_ready() {
            let variable = &provider.key_variables[0];
            return Err(Error::config(format!(
                "{} needs a key, and {variable} is not set",
                provider.name
            ))
            .hint(format!("export {variable}")));
        }
        let facts = provider.models.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        Ok(Model {
            facts: facts.map(|(_, facts)| *facts).unwrap_or_default(),
            asks_for_cache: self.asks_for_cache(&provider.name, name),
            name: name.to_owned(),
            provider,
        })
    }
}
