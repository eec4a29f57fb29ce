//! Replaces a long conversation with a summary of it.

use mflow_protocol::{Code, Error, Result};

use super::aside;
use crate::conversation::{BYTES_PER_TOKEN, Conversation, Event, Message, Part};
use crate::models::{Model, Role};
use crate::{AgentTurn, Clip};

const INSTRUCTIONS: &str = "\
You write the summary from which a coding agent carries on once its conversation is dropped. Keep \
what the user asked for and ruled out, the decisions made, the files read and changed, what \
commands showed, and what is left to do. Keep names, paths and numbers exact. Reply with the \
summary alone.";

/// `room` is how many tokens the summariser is taken to have room for.
pub async fn compact(
    turn: &AgentTurn,
    conversation: &Conversation,
    own: &Model,
    mut room: u64,
) -> Result<()> {
    const TRIES: usize = 4;
    let model = turn
        .models
        .chosen_for(Role::Compaction)
        .map_or_else(|| Ok(own.clone()), |id| turn.models.named(id))?;
    room = room.min(model.context() * 3 / 4);
    for _ in 0..TRIES {
        let transcript = transcript(conversation, room as usize * BYTES_PER_TOKEN);
        if let Some(summary) = aside(turn, &model, INSTRUCTIONS, transcript).await? {
            let request =
                Clip::of(&conversation.request, own.context() as usize * BYTES_PER_TOKEN / 8);
            let summary = format!(
                "The conversation so far was replaced by this summary:\n\n{summary}\n\n\
                The user's latest message was:\n\n{request}\n\n\
                Carry on from here. Read a file again before you change it."
            );
            return turn.log(Event::Compacted { summary }).await;
        }
        room /= 2;
    }
    Err(Error::new(
        Code::Incomplete,
        "the conversation is too long for the model even to summarise",
    )
    .hint("choose a --model with a larger context, or fork the session at an earlier message"))
}

fn transcript(conversation: &Conversation, most_bytes: usize) -> String {
    const DETAIL: usize = 2000;
    let mut whole = Clip::new(most_bytes);
    let mut add = |who: &str, text: &str| whole.add(format!("[{who}]\n{text}\n\n").as_bytes());
    for message in &conversation.messages {
        match message {
            Message::User(text) => add("user", text),
            Message::Assistant { parts, .. } => {
                add("agent", &Part::text_of(parts));
                Part::calls_of(parts)
                    .for_each(|call| add(&call.tool, &Clip::of(&call.input.to_string(), DETAIL)));
            }
            Message::Results(results) => {
                results.iter().for_each(|result| add("result", &Clip::of(&result.output, DETAIL)))
            }
        }
    }
    whole.text()
}
