//! The `loop` tool. What it drafts is inert until a person activates it.

use std::num::NonZeroU64;
use std::sync::Arc;

use mflow_agent::AgentTurn;
use mflow_agent::provider::ToolSpec;
use mflow_agent::tools::{Effect, Tool};
use mflow_platform::os;
use mflow_protocol::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Draft, Loop, Trigger};
use crate::session::Settings;
use crate::turns::Live;

pub struct DraftLoop(pub Arc<Live>);

#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// What an agent is to do on each run
    objective: String,
    /// A short name
    name: Option<String>,
    /// An interval, like 30m
    every: Option<String>,
    /// Or a cron pattern
    cron: Option<String>,
    /// A command that passes once the goal is met
    check: Option<String>,
    /// The most runs
    max_turns: Option<NonZeroU64>,
    /// Otherwise it is read-only
    allow_edits: Option<bool>,
}

impl Tool for DraftLoop {
    type Arguments = Arguments;
    const NAME: &str = "loop";
    const DESCRIPTION: &str =
        "Drafts a loop, if the user asks for recurring work. Only the user can activate it.";
    const EFFECT: Effect = Effect::Acts;

    fn offer(&self, _: &AgentTurn, spec: ToolSpec) -> Option<ToolSpec> {
        self.0.session.parent.is_none().then_some(spec)
    }

    async fn run(&self, _: &AgentTurn, arguments: Arguments) -> Result<String> {
        draft(&self.0, arguments).await
    }
}

async fn draft(live: &Live, asked: Arguments) -> Result<String> {
    let Arguments { name, objective, every, cron, check, max_turns, allow_edits } = asked;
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
    let it = live.supervisor.write(move |store| store.add_loop(&it).map(|_| it)).await?;
    live.supervisor.post(it.happening());
    Ok(format!(
        "Drafted. It does nothing until the user has looked at it with `mflow loops show {0}` and run `mflow loops activate {0}`.",
        it.id
    ))
}
