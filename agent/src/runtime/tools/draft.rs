//! The `loop` tool. What it drafts is inert until a person activates it.

use mflow_platform::os;
use mflow_protocol::{Error, Result};

use super::specs::LoopDraft;
use crate::loops::{Draft, Loop, Trigger};
use crate::session::Settings;
use crate::supervisor::Live;

pub fn draft(live: &Live, asked: LoopDraft) -> Result<String> {
    let LoopDraft { name, objective, every, cron, check, max_turns, allow_edits } = asked;
    let (policy, own) = (live.setup.policy, &live.setup.settings);
    if allow_edits == Some(true) && !policy.may_write() {
        return Err(Error::refused(format!(
            "denied: {} can't draft a loop that edits",
            policy.ceiling()
        ))
        .hint("leave `allow_edits` out"));
    }
    let every = every.map(|every| every.parse().map(Trigger::Every));
    let draft = Draft {
        objective: Some(objective),
        trigger: every
            .or(cron.map(|pattern| Trigger::cron(&pattern, None, os::now())))
            .transpose()?,
        checks: check.into_iter().collect(),
        max_turns,
        allow_edits: allow_edits == Some(true),
        settings: Settings { model: own.model.clone(), ..Settings::default() },
        ..Draft::default()
    };
    let it = Loop::draft(name, live.setup.worktree.root(), draft.finish()?);
    live.supervisor.store.add_loop(&it)?;
    live.supervisor.post(it.state.event(), it.event_data());
    Ok(format!(
        "Drafted. It does nothing until the user has looked at it with `mflow loops show {0}` and run `mflow loops activate {0}`.",
        it.id
    ))
}
