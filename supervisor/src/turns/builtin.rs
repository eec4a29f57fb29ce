//! Has the built-in agent do a session's work.

use std::sync::Arc;

use async_trait::async_trait;
use mflow_agent::conversation::Event;
use mflow_agent::models::Role;
use mflow_agent::permissions::Action;
use mflow_agent::provider::Delta;
use mflow_agent::workspace::Keepers;
use mflow_agent::{AgentTurn, Host};
use mflow_platform::os;
use mflow_protocol::Result;
use mflow_protocol::text::headline;

use super::Live;
use crate::session::{Entry, State};

impl Live {
    fn agent_turn(self: &Arc<Self>) -> Result<AgentTurn> {
        let (setup, is_subagent) = (&self.setup, self.session.parent.is_some());
        let whose =
            if is_subagent { "The goal of the agent that you work for" } else { "Your goal" };
        Ok(AgentTurn {
            host: Arc::clone(self) as _,
            workspace: Arc::clone(&self.workspace),
            session_id: self.session.id.clone(),
            policy: setup.policy,
            has_network: setup.config.permissions.network,
            goal: setup.settings.goal_text(whose),
            provider: Arc::clone(&self.supervisor.provider),
            model: setup.model(&self.session)?,
            models: Arc::clone(&setup.models),
            effort: setup.settings.effort,
            budget: Arc::clone(&self.budget),
        })
    }

    pub(super) async fn respond_builtin(self: &Arc<Self>) -> Result<()> {
        mflow_agent::respond(&self.agent_turn()?, &(self.supervisor.tools_of)(self)).await
    }

    /// Summarises the conversation now.
    pub async fn compact(self: Arc<Self>) -> Result<()> {
        mflow_agent::compact(&self.agent_turn()?).await
    }

    /// Where a model has that role, it names a session that so far has only its first line for a title.
    pub(super) async fn give_title(self: &Arc<Self>) -> Result<()> {
        let (store, models, id) = (&self.supervisor.store, &self.setup.models, &self.session.id);
        let Some(model) = models.chosen_for(Role::Title).filter(|_| self.session.usage.steps == 0)
        else {
            return Ok(());
        };
        let request = self.latest_message()?;
        if store.session(id)?.title != Some(headline(&request)) {
            return Ok(());
        }
        let title =
            mflow_agent::suggest_title(&self.agent_turn()?, &models.named(model)?, &request)
                .await?;
        self.update(move |_, session| {
            session.title = title.as_deref().map(headline).or(session.title.take());
            Ok(())
        })
        .await
    }

    pub(super) fn latest_message(&self) -> Result<String> {
        let records = self.supervisor.store.records(&self.session.id, self.session.turn_start)?;
        let message = records.into_iter().rev().find_map(|record| match record.entry {
            Entry::Message { text } => Some(text),
            _ => None,
        });
        Ok(message.unwrap_or_default())
    }
}

#[async_trait]
impl Keepers for Live {
    async fn record_keeper(&self, pid: u32) -> Result<()> {
        self.update(move |_, session| {
            if let Some(turn) = &mut session.turn {
                turn.keepers.retain(|keeper| os::is_running(*keeper));
                turn.keepers.extend(os::process(pid).map(|info| info.process));
            }
            Ok(())
        })
        .await
    }

    async fn limit_writes_under(&self, pid: u32) -> Result<()> {
        self.set_terms(Some(pid)).await
    }
}

#[async_trait]
impl Host for Live {
    async fn log(self: Arc<Self>, event: Event) -> Result<()> {
        Self::log(&self, event.into()).await
    }

    fn events_after(&self, position: u64) -> Result<Vec<(u64, Event)>> {
        let records = self.supervisor.store.records(&self.session.id, position)?.into_iter();
        Ok(records.filter_map(|it| Some((it.position, it.entry.into_agents()?))).collect())
    }

    fn show(&self, delta: Delta<'_>) {
        self.show(delta);
    }

    async fn set_retrying(self: Arc<Self>, reason: Option<String>) -> Result<()> {
        self.enter(if reason.is_some() { State::Retrying } else { State::Running }, reason).await
    }

    async fn await_slot(&self) -> Result<()> {
        self.await_slot().await
    }

    async fn permit(self: Arc<Self>, action: Action, preview: String) -> Result<()> {
        Self::permit(&self, action, preview).await
    }

    async fn recover_from_deadlock(self: Arc<Self>) -> Result<bool> {
        self.regroup_after_deadlock().await
    }
}
