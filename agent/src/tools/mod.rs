//! The agent's tools. Each is one type in a [`Registry`], and its schema comes from its arguments' type.

mod read;
mod registry;
mod schema;
mod search;
mod shell;
mod write;

use futures::future::{BoxFuture, FutureExt};
use mflow_protocol::{Error, Result, text};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::AgentTurn;
use crate::provider::ToolSpec;
pub use registry::Registry;

impl Registry {
    /// The tools that need nothing but a workspace.
    pub fn builtin() -> Self {
        Self::default()
            .with(read::Read)
            .with(search::Grep)
            .with(search::Glob)
            .with(write::Write)
            .with(write::Edit)
            .with(write::MultiEdit)
            .with(write::ApplyPatch)
            .with(shell::Shell)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It only looks, so it may run beside its neighbours in a reply.
    Reads,
    /// It is offered only to an agent that may write.
    Writes,
    /// It has another agent work, beside its neighbours in a reply.
    Delegates,
    /// It does something else, so it runs alone and in its place.
    Acts,
}

/// A tool whose arguments are known when mflow is built.
pub trait Tool: Send + Sync + 'static {
    /// The comments on its fields are what the model is told of them.
    type Arguments: DeserializeOwned + JsonSchema + Send;
    const NAME: &str;
    const DESCRIPTION: &str;
    const EFFECT: Effect;

    /// What the model is told in this turn. `None` leaves the tool out.
    fn offer(&self, _turn: &AgentTurn, usual: ToolSpec) -> Option<ToolSpec> {
        Some(usual)
    }

    /// Returns what the model is to read.
    fn run(
        &self,
        turn: &AgentTurn,
        arguments: Self::Arguments,
    ) -> impl Future<Output = Result<String>> + Send;
}

/// Any tool, also one whose name and schema are learnt while mflow runs.
pub trait AnyTool: Send + Sync {
    fn name(&self) -> &str;
    fn effect(&self) -> Effect;
    fn spec(&self, turn: &AgentTurn) -> Option<ToolSpec>;
    fn call<'a>(&'a self, turn: &'a AgentTurn, input: &'a Value) -> BoxFuture<'a, Result<String>>;
}

impl<T: Tool> AnyTool for T {
    fn name(&self) -> &str {
        T::NAME
    }

    fn effect(&self) -> Effect {
        T::EFFECT
    }

    fn spec(&self, turn: &AgentTurn) -> Option<ToolSpec> {
        let (name, description) = (T::NAME.to_owned(), T::DESCRIPTION.to_owned());
        self.offer(turn, ToolSpec { name, description, schema: schema::of::<T::Arguments>() })
    }

    fn call<'a>(&'a self, turn: &'a AgentTurn, input: &'a Value) -> BoxFuture<'a, Result<String>> {
        let arguments = serde_json::from_value(input.clone()).map_err(|why| bad_call(T::NAME, why));
        async move { self.run(turn, arguments?).await }.boxed()
    }
}

fn bad_call(tool: &str, why: impl std::fmt::Display) -> Error {
    Error::usage(format!("bad call of `{}`: {why}", text::one_line(tool)))
        .hint("correct the call, and make it again")
}
