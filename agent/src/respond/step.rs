//! One step of a model: counted against the budget, and tried again where that can help.

use std::time::Duration;

use mflow_protocol::time::format_duration;
use mflow_protocol::{Code, Error, Result, limits};

use tracing::Instrument;

use crate::AgentTurn;
use crate::conversation::{Event, Part};
use crate::provider::{Delta, Failure, Prompt, Reply};

pub enum Stepped {
    Replied(Reply),
    Overflowed(String),
}

/// The caller logs the reply, and with it its usage. With `is_shown`, it is streamed to the front end.
pub async fn step(turn: &AgentTurn, mut prompt: Prompt<'_>, is_shown: bool) -> Result<Stepped> {
    /// Every model can give this many tokens; a smaller remainder of the budget is passed on.
    const SMALL_OUTPUT: u64 = 4096;
    const MOST_EMPTY: u32 = 3;
    turn.set_retrying(None).await?;
    turn.host.await_slot().await?;
    turn.budget.take_step()?;
    prompt.most_output = turn
        .budget
        .tokens_left()
        .filter(|left| *left < SMALL_OUTPUT)
        .map(|left| left.max(16) as u32);
    let mut attempt = 0;
    loop {
        attempt += 1;
        let span = tracing::info_span!("request", model = prompt.model.id(), attempt);
        let (why, pause) = match stream(turn, &prompt, is_shown).instrument(span.clone()).await {
            Ok(reply) => {
                tracing::debug!(parent: &span, tokens = reply.usage.tokens(), "replied");
                turn.budget.charge(&reply.usage);
                if reply.parts.iter().any(|part| matches!(part, Part::Text(_) | Part::Call(_))) {
                    return Ok(Stepped::Replied(reply));
                }
                turn.log(Event::Used { usage: reply.usage }).await?;
                turn.budget.take_step()?;
                if attempt >= MOST_EMPTY {
                    return Err(Error::new(
                        Code::Incomplete,
                        "the model keeps giving an empty reply",
                    )
                    .hint("send another message, or choose another --model"));
                }
                ("the model gave an empty reply".to_owned(), None)
            }
            Err(Failure::Overflow(why)) => return Ok(Stepped::Overflowed(why)),
            Err(Failure::Lasting(error)) => return Err(error),
            Err(Failure::Passing { why, pause }) => (why, pause),
        };
        let backoff = Duration::from_millis(250 << attempt).mul_f64(rand::random_range(0.75..1.0));
        let (pause, mut cause) = (pause.unwrap_or(backoff), why.clone());
        turn.workspace.secrets.redact(&mut cause);
        tracing::warn!(parent: &span, cause, "failed");
        if attempt == limits::MODEL_ATTEMPTS || pause > limits::LONGEST_RETRY_AFTER {
            let when = if pause > backoff {
                format!("in {}", format_duration(pause))
            } else {
                "later".to_owned()
            };
            return Err(Error::unavailable(why).hint(format!(
                "resume it {when}: `mflow session send {} continue`",
                turn.session_id
            )));
        }
        turn.set_retrying(Some(format!("{why}; trying again in {}", format_duration(pause))))
            .await?;
        turn.workspace.stop.unless_stopped(tokio::time::sleep(pause)).await?;
        turn.set_retrying(None).await?;
    }
}

async fn stream(turn: &AgentTurn, prompt: &Prompt<'_>, is_shown: bool) -> Result<Reply, Failure> {
    let (mut text, mut reasoning) = (String::new(), String::new());
    let secrets = &turn.workspace.secrets;
    let mut on_delta = |delta: Delta<'_>| match delta {
        _ if !is_shown => {}
        Delta::Text(piece) => {
            turn.host.show(Delta::Reasoning(&std::mem::take(&mut reasoning)));
            text.push_str(piece);
            turn.host.show(Delta::Text(&secrets.take_safe(&mut text)));
        }
        Delta::Reasoning(piece) => {
            reasoning.push_str(piece);
            turn.host.show(Delta::Reasoning(&secrets.take_safe(&mut reasoning)));
        }
    };
    let replied =
        turn.workspace.stop.unless_stopped(turn.provider.reply(prompt, &mut on_delta)).await;
    let reply = replied.map_err(Failure::Lasting)??;
    turn.host.show(Delta::Reasoning(&reasoning));
    turn.host.show(Delta::Text(&text));
    Ok(reply)
}
