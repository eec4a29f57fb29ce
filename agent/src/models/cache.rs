//! Whether requests ask the provider to cache their prompt.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// From `all`, `PROVIDER` or `PROVIDER/MODEL` to whether it is on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CacheRules(pub BTreeMap<String, bool>);

impl CacheRules {
    pub fn key(provider: Option<&str>, model: Option<&str>) -> String {
        let parts: Vec<_> = provider.into_iter().chain(model).collect();
        if parts.is_empty() { "all".to_owned() } else { parts.join("/").to_ascii_lowercase() }
    }

    /// The narrowest rule decides.
    pub fn verdict(&self, provider: &str, model: &str) -> Option<bool> {
        let keys = [(Some(provider), Some(model)), (Some(provider), None), (None, None)];
        keys.into_iter()
            .find_map(|(provider, model)| self.0.get(&Self::key(provider, model)))
            .copied()
    }
}
