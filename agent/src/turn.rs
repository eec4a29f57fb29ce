//! What the agent works with during one turn, and what it needs of whoever runs it.

use std::sync::Arc;

use async_trait::async_trait;
use mflow_protocol::Result;

use crate::budget::Budget;
use crate::conversation::{Conversation, Event};
use crate::models::{Effort, Model, Models};
use crate::permissions::{Action, Policy};
use crate::provider::{Delta, Provider};
use crate::workspace::{Keepers, Workspace};

/// The session that a turn belongs to.
#[async_trait]
pub trait Host: Keepers {
    async fn log(self: Arc<Self>, event: Event) -> Result<()>;

    /// The logged events after `position`, each with its own.
    fn events_after(&self, position: u64) -> Result<Vec<(u64, Event)>>;

    /// Passes a piece of a reply on to the front end.
    fn show(&self, delta: Delta<'_>);

    /// With a reason, the agent is waiting to ask the model again. Without one, it is at work.
    async fn set_retrying(self: Arc<Self>, reason: Option<String>) -> Result<()>;

    /// Waits until the session may run beside the others.
    async fn await_slot(&self) -> Result<()>;

    /// Fails unless the policy, a grant or a person allows the action.
    async fn permit(self: Arc<Self>, action: Action, preview: String) -> Result<()>;

    /// Says whether the call that just failed was a deadlock's victim, and can now be made again.
    async fn recover_from_deadlock(self: Arc<Self>) -> Result<bool>;
}

pub struct AgentTurn {
    pub host: Arc<dyn Host>,
    pub workspace: Arc<Workspace>,
    pub session_id: String,
    pub policy: Policy,
    /// Commands may use the network without asking.
    pub has_network: bool,
    /// For the system prompt.
    pub goal: Option<String>,
    pub provider: Arc<dyn Provider>,
    pub model: Model,
    /// For the other roles, such as compaction.
    pub models: Arc<Models>,
    pub effort: Option<Effort>,
    pub budget: Arc<Budget>,
}

impl AgentTurn {
    pub(crate) async fn log(&self, event: Event) -> Result<()> {
        Arc::clone(&self.host).log(event).await
    }

    pub(crate) async fn set_retrying(&self, reason: Option<String>) -> Result<()> {
        Arc::clone(&self.host).set_retrying(reason).await
    }

    pub async fn permit(&self, action: Action, preview: String) -> Result<()> {
        Arc::clone(&self.host).permit(action, preview).await
    }

    /// The log is the only way in, so that a resumed session sees what a running one would.
    pub(crate) fn catch_up(&self, conversation: &mut Conversation) -> Result<()> {
        for (position, event) in self.host.events_after(conversation.position)? {
            conversation.position = position;
            conversation.add(event);
        }
        Ok(())
    }
}
