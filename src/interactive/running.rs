//! Runs a turn in this process, or follows one in another, while its view has the terminal.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use mflow_agent::cancelled;
use mflow_agent::provider::Delta;
use mflow_protocol::{Code, Error, Result};
use mflow_supervisor::session::{Record, Session};
use mflow_supervisor::turns::{Listener, Live, Opening, Setup, TurnOptions};

use super::Chat;
use super::turn::{TurnView, Update};
use crate::context::environment;
use crate::output::{DIM, WARN, paint};

const FRAME: Duration = Duration::from_millis(33);

/// The view empties it on every frame, on the thread that fills most of it, so it can have no bound.
struct Feed(Sender<Update>);

impl Listener for Feed {
    fn record(&self, _: &Session, record: &Record) {
        drop(self.0.send(Update::Record(record.clone())));
    }

    fn delta(&self, session: &Session, delta: Delta<'_>) {
        match delta {
            _ if session.parent.is_some() => {}
            Delta::Text(text) => drop(self.0.send(Update::Text(text.to_owned()))),
            Delta::Reasoning(text) => drop(self.0.send(Update::Reasoning(text.to_owned()))),
        }
    }
}

/// `cancel` is called when the user asks, or the terminal fails. `work` runs to its end either way.
async fn watch<T>(
    view: &mut TurnView<'_>,
    updates: &Receiver<Update>,
    cancel: impl Fn(),
    work: impl Future<Output = T>,
) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        let done = tokio::time::timeout(FRAME, &mut work).await;
        updates.try_iter().for_each(|update| view.take(update));
        match done {
            Ok(done) => return done,
            Err(_) if view.frame().unwrap_or(true) => cancel(),
            Err(_) => {}
        }
    }
}

impl Chat<'_> {
    pub(super) fn send(&mut self, prompt: &str) -> Result<()> {
        let setup = self.control.checked_setup(&self.session, prompt, environment())?;
        self.store()?;
        let opening =
            Opening::Now { is_new: false, prompt: Some(prompt.to_owned()), may_ask: self.may_ask };
        self.run_turn(setup, opening, Live::converse)
    }

    pub(super) fn compact(&mut self) -> Result<()> {
        let setup = self.setup()?;
        if !self.is_stored || setup.driver().harness().is_some() {
            return Err(Error::usage("there is no conversation of mflow's own to summarise")
                .hint("a harness compacts its own"));
        }
        self.run_turn(
            setup,
            Opening::Now { is_new: false, prompt: None, may_ask: false },
            Live::compact,
        )
    }

    fn run_turn<Work: Future<Output = Result<()>>>(
        &mut self,
        setup: Setup,
        opening: Opening,
        work: impl FnOnce(Arc<Live>) -> Work,
    ) -> Result<()> {
        let (sender, updates) = channel();
        let context = setup
            .model(&self.session)
            .ok()
            .filter(|_| setup.driver().harness().is_none())
            .map(|model| model.context());
        let stop = self.supervisor.stop.child();
        let terms = TurnOptions {
            stays: true,
            stop: stop.clone(),
            ..self.supervisor.terms(Arc::new(Feed(sender)))
        };
        let mut view = TurnView::open(&self.control, &self.session.id, self.showing, context)?;
        let turn = self.supervisor.run_turn(self.session.clone(), setup, opening, terms, work);
        let ended =
            self.runtime.block_on(watch(&mut view, &updates, || stop.because(cancelled()), turn));
        self.typed = view.close();
        self.conclude(ended?.outcome.err())
    }

    pub(super) fn attach(&mut self, session: &Session) -> Result<()> {
        let (sender, updates) = channel();
        let [follower, canceller] =
            [self.context.control()?, self.context.control()?].map(Arc::new);
        let (id, start) = (session.id.clone(), session.turn_start);
        let mut view = TurnView::open(&self.control, &session.id, self.showing, None)?;
        let follow = mflow_supervisor::turns::to_the_end(move || {
            follower.follow(&id, Some(start), None, |record| {
                drop(sender.send(Update::Record(record.clone())))
            })
        });
        let ended = self.runtime.block_on(watch(
            &mut view,
            &updates,
            || drop(canceller.ask_to_cancel(&session.id)),
            follow,
        ));
        self.typed = view.close();
        if let Err(error) = self.conclude(ended?.error) {
            self.out.fail(&error, serde_json::json!({}));
        }
        Ok(())
    }

    fn conclude(&mut self, error: Option<Error>) -> Result<()> {
        let session = self.control.store.session(&self.session.id)?;
        let summary = self.control.store.summary(&session, session.turn_start)?;
        let is_cancelled = error.as_ref().is_some_and(|error| error.code == Code::Cancelled);
        let note = if is_cancelled { paint(WARN, "Cancelled. ") } else { String::new() };
        self.out.say(&format!("{note}{}", paint(DIM, summary.describe())));
        error.filter(|_| !is_cancelled).map_or(Ok(()), Err)
    }
}
