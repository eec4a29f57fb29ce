//! One request to a model. No other part of mflow knows the library that makes it.

mod failure;
mod openrouter;
mod wire;

use std::time::Duration;

use futures::future::BoxFuture;
use mflow_protocol::Error;
use serde_json::Value;

use super::conversation::Message;
use crate::budget::Usage;
use crate::conversation::Part;
use crate::models::{Effort, Model};
pub use wire::Wire;

pub struct ToolSpec {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

pub struct Prompt<'a> {
    pub model: &'a Model,
    pub system: &'a str,
    pub messages: &'a [Message],
    pub tools: &'a [ToolSpec],
    pub effort: Option<Effort>,
    pub most_output: Option<u32>,
    /// Requests with the same key begin alike.
    pub cache_key: &'a str,
}

/// A piece of a reply that is still arriving.
#[derive(Clone, Copy, Debug)]
pub enum Delta<'a> {
    Text(&'a str),
    Reasoning(&'a str),
}

pub struct Reply {
    pub parts: Vec<Part>,
    pub usage: Usage,
    /// It reached the limit on output.
    pub is_cut_short: bool,
}

pub enum Failure {
    /// Worth another try, after the pause that the provider asked for.
    Passing {
        why: String,
        pause: Option<Duration>,
    },
    /// The conversation is longer than the model takes.
    Overflow(String),
    Lasting(Error),
}

pub trait Provider: Send + Sync {
    fn reply<'a>(
        &'a self,
        prompt: &'a Prompt<'a>,
        on_delta: &'a mut (dyn FnMut(Delta<'_>) + Send),
    ) -> BoxFuture<'a, Result<Reply, Failure>>;

    fn model_names<'a>(
        &'a self,
        provider: &'a crate::models::Provider,
    ) -> BoxFuture<'a, Result<Vec<String>, Error>>;
}
