//! The built-in agent: ask the model, run its tools, and repeat until it has no more calls.

mod compaction;
mod conversation;
mod instructions;
pub mod provider;
mod step;
pub(crate) mod tools;

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::{BoxFuture, FutureExt};
use mflow_protocol::{Code, Error, Result};

use crate::models::{Model, Role};
use crate::session::{Call, Entry, Part, headline};
use crate::supervisor::Live;
use conversation::{Conversation, Message};
use provider::Prompt;
use step::{Stepped, step};

/// On the low side, since code has more tokens than prose.
const BYTES_PER_TOKEN: usize = 3;

fn estimate_tokens(bytes: usize) -> u64 {
    (bytes / BYTES_PER_TOKEN) as u64
}

impl Conversation {
    /// The log is the only way in, so that a resumed session sees what a running one would.
    fn catch_up(&mut self, live: &Live) -> Result<()> {
        for record in live.supervisor.store.records(&live.session.id, self.position)? {
            self.position = record.position;
            self.add(record.entry);
        }
        Ok(())
    }
}

/// Answers the session's latest message. Boxed, since a subagent is another call of this.
pub fn respond(live: &Arc<Live>) -> BoxFuture<'_, Result<()>> {
    converse(live).boxed()
}

async fn converse(live: &Arc<Live>) -> Result<()> {
    const MOST_CONTINUATIONS: usize = 2;
    let model = live.setup.model(&live.session)?;
    let system = instructions::system_prompt(&live.setup, live.session.parent.is_some());
    let tools = tools::offered(live);
    let (mut conversation, mut continuations) = (Conversation::default(), 0);
    conversation.catch_up(live)?;
    tools::run_all(live, &conversation.open_calls()).await?;
    loop {
        conversation.catch_up(live)?;
        let can_shrink = conversation.messages.len() > 1;
        if can_shrink && conversation.tokens > model.context() * 4 / 5 {
            compaction::compact(live, &conversation, &model, u64::MAX).await?;
            continue;
        }
        let prompt = Prompt {
            system: &system,
            tools: &tools,
            effort: live.setup.settings.effort,
            ..prompt(live, &model, &conversation.messages)
        };
        let mut reply = match step(live, prompt, true).await? {
            Stepped::Replied(reply) => reply,
            Stepped::Overflowed(_) if can_shrink => {
                compaction::compact(
                    live,
                    &conversation,
                    &model,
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
        live.log(Entry::Reply { parts: reply.parts, model: Some(model.id()), usage: reply.usage })?;
        if calls.is_empty() && !reply.is_cut_short {
            return Ok(());
        }
        live.budget.check_spending()?;
        if calls.is_empty() {
            continuations += 1;
            if continuations > MOST_CONTINUATIONS {
                return Err(Error::new(
                    Code::Incomplete,
                    "the model's replies keep reaching its limit on output",
                )
                .hint("ask for less at a time"));
            }
            live.say("Your reply was cut off at the limit on output. Go on from there.")?;
        }
        tools::run_all(live, &calls).await?;
    }
}

fn prompt<'a>(live: &'a Live, model: &'a Model, messages: &'a [Message]) -> Prompt<'a> {
    Prompt {
        model,
        system: "",
        messages,
        tools: &[],
        effort: None,
        most_output: None,
        cache_key: &live.session.id,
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
    live: &Live,
    model: &Model,
    system: &str,
    question: String,
) -> Result<Option<String>> {
    let messages = [Message::User(question)];
    match step(live, Prompt { system, ..prompt(live, model, &messages) }, false).await? {
        Stepped::Replied(reply) => {
            live.log(Entry::Used { usage: reply.usage }).map(|()| Some(Part::text_of(&reply.parts)))
        }
        Stepped::Overflowed(_) => Ok(None),
    }
}

/// Summarises the conversation now.
pub async fn compact(live: &Live) -> Result<()> {
    let mut conversation = Conversation::default();
    conversation.catch_up(live)?;
    compaction::compact(live, &conversation, &live.setup.model(&live.session)?, u64::MAX).await
}

/// Where a model has that role, it names a session that so far has only its first line for a title.
pub async fn entitle(live: &Live) -> Result<()> {
    const INSTRUCTIONS: &str =
        "Reply with a title of at most eight words for this coding task, and nothing else.";
    let Some(id) = live.setup.models.chosen_for(Role::Title) else { return Ok(()) };
    let (store, mut conversation) = (&live.supervisor.store, Conversation::default());
    conversation.catch_up(live)?;
    if live.session.usage.steps > 0
        || store.session(&live.session.id)?.title != Some(headline(&conversation.request))
    {
        return Ok(());
    }
    let title = aside(
        live,
        &live.setup.models.named(id)?,
        INSTRUCTIONS,
        tools::Clip::of(&conversation.request, 4000),
    )
    .await?;
    store.update(&live.session.id, |_, session| {
        session.title = title.as_deref().map(headline).or(session.title.take());
        Ok(())
    })
}
