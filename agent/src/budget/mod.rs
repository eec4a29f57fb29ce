//! Hard limits on steps, time, tokens and cost.

mod usage;

use std::num::NonZeroU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use mflow_protocol::time::{format_duration, parse_duration};
use mflow_protocol::{Code, Error, Result, limits};
use serde::{Deserialize, Serialize};

pub use usage::Usage;

/// An amount above zero.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Dollars(pub f64);

impl TryFrom<f64> for Dollars {
    type Error = Error;

    fn try_from(amount: f64) -> Result<Self> {
        let is_valid = amount.is_finite() && amount > 0.0;
        is_valid
            .then_some(Self(amount))
            .ok_or_else(|| Error::usage("not an amount of dollars above zero, such as 1.50"))
    }
}

impl std::str::FromStr for Dollars {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.trim().trim_start_matches('$').parse().unwrap_or(f64::NAN).try_into()
    }
}

/// A duration that is written like `30m`, and read back to the millisecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Duration);

impl std::str::FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_duration(text).and_then(|time| limits::check_lock_time(time).map(|()| Self(time)))
    }
}

impl TryFrom<String> for Span {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        let short = format_duration(span.0);
        if short.parse() == Ok(span) { short } else { format!("{}ms", span.0.as_millis()) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub max_steps: Option<NonZeroU64>,
    pub max_time: Option<Span>,
    pub max_tokens: Option<NonZeroU64>,
    pub max_cost: Option<Dollars>,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        max_steps: NonZeroU64::new(limits::DEFAULT_STEPS),
        max_time: Some(Span(limits::DEFAULT_TIME)),
        max_tokens: NonZeroU64::new(limits::DEFAULT_TOKENS),
        max_cost: Some(Dollars(limits::DEFAULT_DOLLARS)),
    };

    #[must_use]
    pub fn or(self, base: Self) -> Self {
        Self {
            max_steps: self.max_steps.or(base.max_steps),
            max_time: self.max_time.or(base.max_time),
            max_tokens: self.max_tokens.or(base.max_tokens),
            max_cost: self.max_cost.or(base.max_cost),
        }
    }

    #[must_use]
    pub fn within(self, ceiling: Self) -> Self {
        fn lower<T: PartialOrd>(a: Option<T>, b: Option<T>) -> Option<T> {
            a.into_iter().chain(b).reduce(|a, b| if b < a { b } else { a })
        }
        Self {
            max_steps: lower(self.max_steps, ceiling.max_steps),
            max_time: lower(self.max_time, ceiling.max_time),
            max_tokens: lower(self.max_tokens, ceiling.max_tokens),
            max_cost: lower(self.max_cost, ceiling.max_cost),
        }
    }
}

pub fn spent(what: &str, flag: &str) -> Error {
    Error::new(Code::Budget, format!("the budget of {what} is spent"))
        .hint(format!("resume it, or raise --{flag}"))
}

#[derive(Clone, Copy, Default)]
struct Spent {
    steps: u64,
    tokens: u64,
    dollars: f64,
}

/// What is spent here is spent in its parents too. Time is for the session's own timer.
pub struct Budget {
    pub limits: Limits,
    spent: Mutex<Spent>,
    parent: Option<Arc<Self>>,
}

impl Budget {
    pub fn new(limits: Limits, parent: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { limits, spent: Mutex::default(), parent })
    }

    /// Always from the child up, so that two of these can't wait for each other.
    fn levels(&self) -> Vec<(Limits, MutexGuard<'_, Spent>)> {
        let levels = std::iter::successors(Some(self), |budget| budget.parent.as_deref());
        levels
            .map(|budget| {
                (budget.limits, budget.spent.lock().unwrap_or_else(PoisonError::into_inner))
            })
            .collect()
    }

    /// Whether tokens and money are left.
    pub fn check_spending(&self) -> Result<()> {
        self.levels().iter().try_for_each(|(limits, used)| used.check_spending(limits))
    }

    /// Whether another step could be taken.
    pub fn check(&self) -> Result<()> {
        self.levels().iter().try_for_each(|(limits, used)| used.check(limits))
    }

    /// A step is counted before it is taken, so that sessions that share the last one can't both have it.
    pub fn take_step(&self) -> Result<()> {
        let mut levels = self.levels();
        levels.iter().try_for_each(|(limits, used)| used.check(limits))?;
        levels.iter_mut().for_each(|(_, used)| used.steps += 1);
        Ok(())
    }

    /// Its tokens and cost, which are known only afterwards.
    pub fn charge(&self, usage: &Usage) {
        for (_, mut used) in self.levels() {
            used.tokens += usage.tokens();
            used.dollars += usage.cost.unwrap_or(0.0);
        }
    }

    /// What an earlier process spent.
    pub fn carry_over(&self, usage: &Usage) {
        self.charge(usage);
        self.levels().iter_mut().for_each(|(_, used)| used.steps += usage.steps);
    }

    pub fn tokens_left(&self) -> Option<u64> {
        self.levels()
            .iter()
            .filter_map(|(limits, used)| Some(limits.max_tokens?.get().saturating_sub(used.tokens)))
            .min()
    }

    pub fn dollars_left(&self) -> Option<f64> {
        self.levels()
            .iter()
            .filter_map(|(limits, used)| Some(limits.max_cost?.0 - used.dollars))
            .reduce(f64::min)
    }
}

impl Spent {
    fn check_spending(&self, limits: &Limits) -> Result<()> {
        match (limits.max_tokens, limits.max_cost) {
            (Some(most), _) if self.tokens >= most.get() => {
                Err(spent(&format!("{most} tokens"), "max-tokens"))
            }
            (_, Some(Dollars(most))) if self.dollars >= most => {
                Err(spent(&format!("${most}"), "max-cost"))
            }
            _ => Ok(()),
        }
    }

    fn check(&self, limits: &Limits) -> Result<()> {
        match limits.max_steps {
            Some(most) if self.steps >= most.get() => {
                Err(spent(&mflow_protocol::text::count(most.get() as usize, "step"), "max-steps"))
            }
            _ => self.check_spending(limits),
        }
    }
}
