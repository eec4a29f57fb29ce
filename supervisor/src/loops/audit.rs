//! With no check to run, a second opinion decides whether a goal is met.

use std::sync::Arc;

use mflow_protocol::{Change, ChangeId, Request, Result, Selection};

use crate::turns::Live;

const MET: &str = "VERDICT: MET";

/// The journal's last change to the session's worktree, by anyone.
async fn last_change(live: &Arc<Live>) -> Result<Option<ChangeId>> {
    let selection = Selection { last: Some(1), ..Selection::all(live.setup.worktree.root()) };
    let changes: Vec<Change> = live.ask(Request::Log(selection)).await?;
    Ok(changes.first().map(|change| change.id))
}

/// Whether it is met, and what the auditor said. That is told nothing of what the worker claims.
pub async fn audit(live: &Arc<Live>, objective: &str) -> Result<(bool, String)> {
    let before = last_change(live).await?;
    let prompt = format!(
        "You are an auditor. Another agent was given the objective below. Don't work on it: \
        find out from the files whether it is met, with each of its criteria. Say what you saw, \
        then end with the line `{MET}` or `VERDICT: NOT MET`. In doubt, it is not met.\n\n{objective}"
    );
    let (done, summary) = live.run_subagent(Some("audit".to_owned()), true, prompt).await?;
    done?;
    let result = summary
        .text
        .lines()
        .rev()
        .map(|line| line.trim_matches([' ', '*', '`', '.', '#']))
        .find(|line| !line.is_empty());
    Ok(match result.is_some_and(|line| line.eq_ignore_ascii_case(MET)) {
        true if summary.tools.is_empty() => {
            (false, "The auditor called the goal met without looking at any file.".to_owned())
        }
        true if last_change(live).await? != before => {
            (false, "The files changed during the audit, so it doesn't count.".to_owned())
        }
        is_met => (is_met, summary.text),
    })
}
