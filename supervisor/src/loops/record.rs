//! Closes a run: what it did goes on record, and its loop moves on.

use mflow_agent::Clip;
use mflow_client::Client;
use mflow_platform::os;
use mflow_protocol::text::headline;
use mflow_protocol::{Code, Error, FileDiff, Request, Result, Selection};

use super::run::Ending;
use super::{Loop, Run, RunResult, Running};
use crate::session::{Entry, Session, Store};

const HANDED_ON_BYTES: usize = 4 * 1024;
const DIFF_BYTES: usize = 64 * 1024;

/// `None` if another process has closed that run first.
pub fn close(
    store: &Store,
    client: Option<Client>,
    id: &str,
    running: &Running,
    ending: Ending,
) -> Result<Option<(Loop, Run)>> {
    let session = store.session(&running.session).ok();
    let summary_from = |position| {
        session
            .as_ref()
            .map(|session| store.summary(session, position))
            .transpose()
            .map(Option::unwrap_or_default)
    };
    // A run that was resumed has had its earlier part charged already.
    let (mut summary, charged) =
        (summary_from(0)?, summary_from(session.as_ref().map_or(0, |it| it.turn_start))?.usage);
    let records = store.records(&running.session, 0)?;
    let output_of = |wanted: &str| -> String {
        let outputs = records.iter().filter_map(|record| match &record.entry {
            Entry::ToolFinished { tool, output, .. } if tool == wanted => Some(output.as_str()),
            _ => None,
        });
        Clip::of(&outputs.collect::<String>(), HANDED_ON_BYTES)
    };
    summary.text = Clip::of(&summary.text, HANDED_ON_BYTES) + &output_of("command");
    let changed = session.as_ref().zip(client).filter(|_| !summary.files.is_empty());
    let run = Run {
        number: running.number,
        session: running.session.clone(),
        began: running.began,
        ended: os::now(),
        result: ending.result,
        error: ending.error,
        checks: ending
            .audit
            .map_or_else(|| output_of("check"), |said| Clip::of(&said, HANDED_ON_BYTES)),
        // The journal has it too, so a run is not lost for want of its diff.
        diff: changed.and_then(|(session, client)| diff(client, session).ok()).unwrap_or_default(),
        summary,
    };
    let (it, is_closed) = store.update_loop(id, |db, it| {
        if it
            .running
            .as_ref()
            .is_none_or(|own| (own.number, own.runner) != (running.number, running.runner))
        {
            return Ok(false);
        }
        it.finish(
            run.ended,
            run.result,
            run.error.as_ref().map(|error| headline(&error.message)),
            !run.summary.files.is_empty(),
            charged,
        );
        if !db.has_unanswered(&run.session)? {
            it.answered();
        }
        if run.result != RunResult::Asked {
            let result = run.error.iter().map(|error| {
                format!("\n\nIts result: {}\n{}", headline(&error.message), run.checks)
            });
            it.summary = run.summary.text.clone() + &result.collect::<String>();
        }
        if let Ok(session) = db.find(&run.session) {
            // `mflow loops` lists runs, which would crowd people's own sessions out.
            db.save(&Session { archived: true, ..session })?;
        }
        db.add_run(id, &run).map(|()| true)
    })?;
    Ok(is_closed.then_some((it, run)))
}

fn diff(mut client: Client, session: &Session) -> Result<String> {
    let selection =
        Selection { agent: Some(session.author()), ..Selection::all(session.worktree.clone()) };
    let diffs: Vec<FileDiff> = client.ask(&Request::Diff(selection))?;
    Ok(Clip::of(&diffs.iter().rev().map(|it| &it.diff[..]).collect::<String>(), DIFF_BYTES))
}

impl Loop {
    pub(super) fn is_abandoned(&self, store: &Store) -> bool {
        let runner = self.running.as_ref().and_then(|running| running.runner);
        runner.is_some_and(|runner| !store.runners.is_alive(runner))
    }
}

/// If the process that ran it has died, records the run as interrupted, once nothing of it is left.
pub fn close_if_abandoned(store: &Store, it: &Loop) -> Result<Option<(Loop, Run)>> {
    let Some(running) = it.running.as_ref().filter(|_| it.is_abandoned(store)) else {
        return Ok(None);
    };
    let error = Error::new(Code::Incomplete, "the process that ran it ended")
        .hint("it runs again when it is next due");
    close(store, None, &it.id, running, Ending::of(RunResult::Interrupted, Some(error)))
}
