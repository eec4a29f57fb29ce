//! Offers tools to the model, and runs its calls. Whatever goes wrong in one is the model's to hear about.

use std::sync::Arc;

use futures::future::join_all;
use mflow_protocol::{Code, Error, Result, text};

use tracing::Instrument;

use super::{AnyTool, Effect, bad_call};
use crate::AgentTurn;
use crate::conversation::{Call, Ending, Event};
use crate::provider::ToolSpec;

#[derive(Default)]
pub struct Registry {
    tools: Vec<Box<dyn AnyTool>>,
}

impl Registry {
    #[must_use]
    pub fn with(mut self, tool: impl AnyTool + 'static) -> Self {
        self.tools.push(Box::new(tool));
        self
    }

    /// A tool that is left out can still be called, and then says why it is denied.
    pub(crate) fn offered(&self, turn: &AgentTurn) -> Vec<ToolSpec> {
        let usable =
            self.tools.iter().filter(|it| it.effect() != Effect::Writes || turn.policy.may_write());
        usable.filter_map(|tool| tool.spec(turn)).collect()
    }

    fn find(&self, name: &str) -> Option<&dyn AnyTool> {
        self.tools.iter().find(|tool| tool.name() == name).map(Box::as_ref)
    }

    pub(crate) async fn run_all(&self, turn: &AgentTurn, calls: &[Call]) -> Result<()> {
        let is_concurrent = |call: &Call| {
            self.find(&call.tool)
                .is_some_and(|it| matches!(it.effect(), Effect::Reads | Effect::Delegates))
        };
        let groups: Vec<_> = calls.chunk_by(|a, b| is_concurrent(a) && is_concurrent(b)).collect();
        for group in groups {
            turn.host.await_slot().await?;
            // Each must get to its end, so that no process or subagent is left behind.
            let results = join_all(
                group.iter().map(|call| self.run_logged(turn, call).instrument(span(call))),
            )
            .await;
            results.into_iter().collect::<Result<()>>()?;
        }
        Ok(())
    }

    async fn run_logged(&self, turn: &AgentTurn, call: &Call) -> Result<()> {
        let (id, tool, subject) = (call.id.clone(), call.tool.clone(), call.subject());
        turn.log(Event::ToolStarted { call: id.clone(), tool: tool.clone(), subject }).await?;
        let mut ran = self.run(turn, call).await;
        if ran.is_err() && Arc::clone(&turn.host).recover_from_deadlock().await? {
            ran = self.run(turn, call).await;
        }
        let (ending, output) = match ran {
            Ok(output) => (Ending::Done, output),
            Err(error) => {
                turn.workspace.stop.check()?;
                let is_refusal = matches!(
                    error.code,
                    Code::Refused | Code::Held | Code::Timeout | Code::Deadlock
                );
                (if is_refusal { Ending::Refused } else { Ending::Failed }, for_model(&error))
            }
        };
        tracing::debug!(?ending, "finished");
        turn.log(Event::ToolFinished { call: id, tool, ending, output }).await
    }

    async fn run(&self, turn: &AgentTurn, call: &Call) -> Result<String> {
        if !call.input.is_object() {
            return Err(bad_call(
                &call.tool,
                "its arguments are not a JSON object, or were cut off",
            ));
        }
        let Some(tool) = self.find(&call.tool) else {
            let names: Vec<_> = self.offered(turn).into_iter().map(|spec| spec.name).collect();
            let (name, names) = (text::one_line(&call.tool), names.join(", "));
            return Err(bad_call(
                &call.tool,
                format!("unknown variant `{name}`, expected one of {names}"),
            ));
        };
        tool.call(turn, &call.input).await
    }
}

fn span(call: &Call) -> tracing::Span {
    tracing::info_span!("tool", name = %text::one_line(&call.tool))
}

fn for_model(error: &Error) -> String {
    match error.code {
        _ if error.hint.is_empty() => error.message.clone(),
        Code::Held | Code::Timeout => {
            format!("{error}.\nNext: work on something else, and try again later.")
        }
        _ => format!("{error}.\nNext: {}.", error.hint),
    }
}
