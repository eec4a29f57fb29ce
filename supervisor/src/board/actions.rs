//! What a person can do from the board.

use mflow_agent::Clip;
use mflow_client::Choice;
use mflow_harness::Environment;
use mflow_platform::os;
use mflow_protocol::{
    Caller, ChangeId, FileDiff, LeaseId, Request, Result, Selection, Token, text,
};
use serde::{Deserialize, Serialize};

use crate::loops::Loop;
use crate::session::{Answer, Session, Settings};
use crate::turns::control::Control;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Cancel(String),
    Answer(String, Answer),
    Revoke(String),
    Unlock(LeaseId, Token),
    Undo(ChangeId),
    UndoTurn(String),
    Pause(String),
    Resume(String),
    Start { prompt: String, settings: Box<Settings> },
    Send { session: String, prompt: String },
}

#[derive(Clone, Debug, Serialize)]
pub struct Offer {
    pub key: char,
    pub label: &'static str,
    /// What to ask first, where work is at stake.
    pub question: Option<String>,
    pub action: Action,
}

impl Offer {
    pub(super) fn new(key: char, label: &'static str, action: Action) -> Self {
        Self { key, label, question: None, action }
    }

    pub(super) fn asking(key: char, label: &'static str, question: String, action: Action) -> Self {
        Self {
            question: Some(text::one_line(&question).into_owned()),
            ..Self::new(key, label, action)
        }
    }
}

#[derive(Serialize)]
pub struct Done {
    pub message: String,
    /// The one that was started.
    pub session: Option<String>,
}

impl Control {
    pub fn act(&self, action: Action, environment: &Environment) -> Result<Done> {
        let (all, caller) =
            (Selection::all(self.worktree.root()), Caller::Named("dashboard".parse()?));
        let undo = |selection| {
            let undone =
                self.client().undo(caller.clone(), Vec::new(), &Choice::new(selection, None))?;
            Ok(format!(
                "Took back the changes to {}.",
                text::some_of(undone.changes.iter().map(|change| &change.path))
            ))
        };
        let mut started = None;
        let message = match action {
            Action::Cancel(id) => format!("It is {}.", self.cancel(&id)?.state),
            Action::Answer(id, answer) => {
                let verb = if matches!(answer, Answer::Allow(_)) { "Approved" } else { "Denied" };
                format!("{verb}: {}", self.answer(Some(&id), answer)?.action)
            }
            Action::Revoke(id) => self.store.revoke(Some(&id)).map(|_| "Revoked.".to_owned())?,
            Action::Unlock(id, token) => self
                .client()
                .ask::<()>(&Request::Revoke { id, token, caller })
                .map(|()| "Unlocked.".to_owned())?,
            Action::Undo(change) => undo(Selection { changes: vec![change], ..all })?,
            Action::UndoTurn(agent) => undo(Selection { agent: Some(agent), turn: true, ..all })?,
            Action::Pause(id) => {
                format!("{} is paused.", self.change_loop(&id, Loop::pause)?.0.name)
            }
            Action::Resume(id) => {
                let it = self.change_loop(&id, |it| it.activate(os::now()))?.0;
                if it.is_served && !crate::loops::is_daemon_running(&self.worktree.state) {
                    self.hand_over_loop(&it.id, environment)?;
                }
                format!("{} is {}.", it.name, it.state)
            }
            Action::Start { prompt, settings } => {
                let session =
                    Session::new(self.worktree.root(), self.worktree.root(), *settings, os::now());
                let setup = self.checked_setup(&session, &prompt, environment.clone())?;
                self.store.create(&session)?;
                started = Some(self.send_in_background(&session, &setup, &prompt, true)?.id);
                "Started.".to_owned()
            }
            Action::Send { session, prompt } => {
                let session = self.store.session(&session)?;
                let setup = self.checked_setup(&session, &prompt, environment.clone())?;
                self.send_in_background(&session, &setup, &prompt, true)
                    .map(|_| "Sent.".to_owned())?
            }
        };
        Ok(Done { message: text::one_line(&message).into_owned(), session: started })
    }

    /// In whichever worktree it was made. Bounded, and safe to print.
    pub fn diff_of(&self, change: ChangeId) -> Result<String> {
        const MOST_BYTES: usize = 256 * 1024;
        let (mut client, worktrees) = (self.client(), self.worktree.all());
        let selections = worktrees.iter().flat_map(|it| {
            [false, true].map(|kept| Selection {
                changes: vec![change],
                kept,
                ..Selection::all(it.root())
            })
        });
        let found = selections.into_iter().find_map(|selection| {
            client.ask::<Vec<FileDiff>>(&Request::Diff(selection)).ok()?.pop()
        });
        let diff = found.map_or_else(
            || "The journal no longer has this change.".to_owned(),
            |it| Clip::of(&it.diff, MOST_BYTES),
        );
        Ok(text::printable(&diff.replace("\r\n", "\n")).into_owned())
    }
}
