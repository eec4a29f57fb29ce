//! Whether a tool may go ahead: by the policy, by a grant, or by asking.

use mflow_protocol::{Error, Result};

use super::Live;
use crate::permissions::{Deed, Ruling};
use crate::session::{Answer, Entry, State};

impl Live {
    pub async fn permit(&self, deed: Deed, mut action: String, mut preview: String) -> Result<()> {
        let (policy, store) = (self.setup.policy, &self.supervisor.store);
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
        let id = store.ask(&self.session.id, action.clone(), preview.clone())?.id;
        self.enter(State::WaitingForApproval, Some(action.clone()))?;
        self.log(Entry::Asked { id: id.clone(), action, preview })?;
        let answer = loop {
            let answered = self.answered.notified();
            match store.take_answer(&id)? {
                Some(answer) => break answer,
                None => self.unless_stopped(answered).await?,
            }
        };
        self.log(Entry::Answered { id, answer: answer.clone() })?;
        self.enter(State::Running, None)?;
        match answer {
            Answer::Allow(_) => self.await_slot().await,
            Answer::Deny(None) => refused("the user denied this".to_owned()),
            Answer::Deny(Some(reason)) => {
                Err(Error::refused(format!("The user denied this, and said: {reason}")).hint(""))
            }
        }
    }
}
