//! What model calls have used.

use std::fmt;
use std::ops::AddAssign;

use mflow_protocol::text;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub steps: u64,
    /// Cached ones included.
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    /// In dollars. Absent if any part has no price.
    pub cost: Option<f64>,
}

impl Default for Usage {
    fn default() -> Self {
        Self {
            steps: 0,
            input_tokens: 0,
            output_tokens: 0,
            cache_read_tokens: 0,
            cache_write_tokens: 0,
            cost: Some(0.0),
        }
    }
}

impl Usage {
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// What a running total has gained over `earlier`.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            steps: self.steps.saturating_sub(earlier.steps),
            input_tokens: self.input_tokens.saturating_sub(earlier.input_tokens),
            output_tokens: self.output_tokens.saturating_sub(earlier.output_tokens),
            cache_read_tokens: self.cache_read_tokens.saturating_sub(earlier.cache_read_tokens),
            cache_write_tokens: self.cache_write_tokens.saturating_sub(earlier.cache_write_tokens),
            cost: self.cost.map(|cost| (cost - earlier.cost.unwrap_or(0.0)).max(0.0)),
        }
    }

    pub fn shown_tokens(&self) -> String {
        match self.tokens() {
            tokens @ ..1000 => tokens.to_string(),
            tokens @ ..1_000_000 => format!("{:.1}k", tokens as f64 / 1e3),
            tokens => format!("{:.1}M", tokens as f64 / 1e6),
        }
    }

    pub fn shown_cost(&self) -> String {
        match self.cost {
            None => "unknown".to_owned(),
            Some(cost @ ..0.1) => format!("${cost:.4}"),
            Some(cost) => format!("${cost:.2}"),
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.steps += more.steps;
        self.input_tokens += more.input_tokens;
        self.output_tokens += more.output_tokens;
        self.cache_read_tokens += more.cache_read_tokens;
        self.cache_write_tokens += more.cache_write_tokens;
        self.cost = self.cost.zip(more.cost).map(|(a, b)| a + b);
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = text::count(self.steps as usize, "step");
        write!(f, "{steps}, {} tokens, cost {}", self.shown_tokens(), self.shown_cost())
    }
}
