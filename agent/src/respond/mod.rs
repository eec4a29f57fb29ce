//! The built-in agent: ask the model, run its tools, and repeat until it has no more calls.

mod compaction;
mod instructions;
mod step;

use std::collections::HashSet;

use mflow_protocol::{Code, Error, Result};

use crate::conversation::{Call, Conversation, Event, Message, Part};
use crate::models::Model;
use crate::provider::Prompt;
use crate::tools::Registry;
use crate::{AgentTurn, Clip};
use step::{Stepped, step};

/// Answers the session's latest message.
pub async fn respond(turn: &AgentTurn, registry: &Registry) -> Result<()> {
    const MOST_CONTINUATIONS: usize = 2;
    let (model, system, tools) =
        (&turn.model, instructions::system_prompt(turn), registry.offered(turn));
    let (mut conversation, mut continuations) = (Conversation::default(), 0);
    turn.catch_up(&mut conversation)?;
    registry.run_all(turn, &conversation.open_calls()).await?;
    loop {
        turn.workspace.check_present()?;
        turn.catch_up(&mut conversation)?;
        let can_shrink = conversation.messages.len() > 1;
        if can_shrink && conversation.tokens > model.context() * 4 / 5 {
            compaction::compact(turn, &conversation, model, u64::MAX).await?;
            continue;
        }
        let prompt = Prompt {
            system: &system,
            tools: &tools,
            effort: turn.effort,
            ..prompt(turn, model, &conversation.messages)
        };
        let mut reply = match step(turn, prompt, true).await? {
            Stepped::Replied(reply) => reply,
            Stepped::Overflowed(_) if can_shrink => {
                compaction::compact(
                    turn,
                    &conversation,
                    model,
                    (conversation.tokens / 2).max(2048),
                )
                .await?;
                continue;
            }
            Stepped::Overflowed(why) => {
                return Err(Error::new(
                    Code::Incomplete,
                    format!("the message doesn't fit the model's context; {why}"),
                )
                .hint("shorten it or AGENTS.md, or choose a --model with a larger context"));
            }
        };
        make_ids_unique(&mut reply.parts);
        let calls: Vec<Call> = Part::calls_of(&reply.parts).cloned().collect();
        turn.log(Event::Reply { parts: reply.parts, model: Some(model.id()), usage: reply.usage })
            .await?;
        if calls.is_empty() && !reply.is_cut_short {
            return Ok(());
        }
        turn.budget.check_spending()?;
        if calls.is_empty() {
            continuations += 1;
            if continuations > MOST_CONTINUATIONS {
                return Err(Error::new(
                    Code::Incomplete,
                    "the model's replies keep reaching its limit on output",
                )
                .hint("ask for less at a time"));
            }
            let text =
                "Your reply was cut off at the limit on output. Go on from there.".to_owned();
            turn.log(Event::Message { text }).await?;
        }
        registry.run_all(turn, &calls).await?;
    }
}

fn prompt<'a>(turn: &'a AgentTurn, model: &'a Model, messages: &'a [Message]) -> Prompt<'a> {
    Prompt {
        model,
        system: "",
        messages,
        tools: &[],
        effort: None,
        most_output: None,
        cache_key: &turn.session_id,
    }
}

/// Some servers number calls from zero in each chunk, or not at all.
fn make_ids_unique(parts: &mut [Part]) {
    let mut seen = HashSet::new();
    for (index, part) in parts.iter_mut().enumerate() {
        if let Part::Call(call) = part
            && (call.id.is_empty() || !seen.insert(call.id.clone()))
        {
            call.id = format!("{}_{index}", call.id);
        }
    }
}

/// A question outside the conversation. `None` if it is too long for the model.
async fn aside(
    turn: &AgentTurn,
    model: &Model,
    system: &str,
    question: String,
) -> Result<Option<String>> {
    let messages = [Message::User(question)];
    match step(turn, Prompt { system, ..prompt(turn, model, &messages) }, false).await? {
        Stepped::Replied(reply) => turn
            .log(Event::Used { usage: reply.usage })
            .await
            .map(|()| Some(Part::text_of(&reply.parts))),
        Stepped::Overflowed(_) => Ok(None),
    }
}

/// Summarises the conversation now.
pub async fn compact(turn: &AgentTurn) -> Result<()> {
    let mut conversation = Conversation::default();
    turn.catch_up(&mut conversation)?;
    compaction::compact(turn, &conversation, &turn.model, u64::MAX).await
}

/// A title for the task in `request`. `None` if that is too long for the model.
pub async fn suggest_title(
    turn: &AgentTurn,
    model: &Model,
    request: &str,
) -> Result<Option<String>> {
    const INSTRUCTIONS: &str =
        "Reply with a title of at most eight words for this coding task, and nothing else.";
    aside(turn, model, INSTRUCTIONS, Clip::of(request, 4000)).await
}
