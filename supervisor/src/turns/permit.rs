//! Whether a tool may go ahead: by the policy, by a grant, or by asking.

use std::sync::Arc;

use mflow_agent::permissions::{Action, Ruling};
use mflow_protocol::{Code, Error, Result};

use super::Live;
use crate::session::{Answer, Approval, Entry, State};

impl Live {
    pub async fn permit(self: &Arc<Self>, action: Action, mut preview: String) -> Result<()> {
        let (policy, store) = (self.setup.policy, &self.supervisor.store);
        let (deed, mut action) = (action.deed(), action.to_string());
        [&mut action, &mut preview].into_iter().for_each(|text| self.setup.secrets.redact(text));
        let refused = |why: String| {
            Err(Error::refused(why)
                .hint("don't try it another way; do what you can without it, and say what is left"))
        };
        match policy.rule(deed) {
            Ruling::Allow => return Ok(()),
            Ruling::Deny => {
                return refused(format!("denied: {} doesn't allow this", policy.ceiling()));
            }
            Ruling::Ask if store.is_granted(&self.session, &action)? => return Ok(()),
            Ruling::Ask if !self.may_ask() => {
                return refused(format!(
                    "denied: in {} mode this needs approval, and nobody is there to ask",
                    policy.mode
                ));
            }
            Ruling::Ask => {}
        }
        // A turn that leaves to ask comes back with new subagents, so the request is the top session's.
        let asker = if self.leave.is_some() { self.session.top_id() } else { &self.session.id };
        let request = (asker.to_owned(), action.clone(), preview.clone());
        let Approval { id, answer: earlier, .. } =
            self.supervisor.write(move |store| store.ask(&request.0, request.1, request.2)).await?;
        if earlier.is_none() {
            self.enter(State::WaitingForApproval, Some(action.clone())).await?;
            self.log(Entry::Asked { id: id.clone(), action: action.clone(), preview }).await?;
        }
        let answer = loop {
            let answered = self.answered.notified();
            let asked = id.clone();
            match (
                self.supervisor.write(move |store| store.take_answer(&asked)).await?,
                &self.leave,
            ) {
                (Some(answer), _) => break answer,
                (None, Some(leave)) => {
                    let asked = Error::new(
                        Code::Unanswered,
                        format!("`mflow approve {id}` lets it {action}"),
                    )
                    .hint("answer that, or add --deny");
                    leave.because(asked.clone());
                    return Err(asked);
                }
                (None, None) => self.stop.unless_stopped(answered).await?,
            }
        };
        self.log(Entry::Answered { id, answer: answer.clone() }).await?;
        self.enter(State::Running, None).await?;
        match answer {
            Answer::Allow(_) => self.await_slot().await,
            Answer::Deny(None) => refused("the user denied this".to_owned()),
            Answer::Deny(Some(reason)) => {
                Err(Error::refused(format!("The user denied this, and said: {reason}")).hint(""))
            }
        }
    }
}
