//! Sessions: append-only logs, and the few facts about each that a listing needs.

mod approvals;
mod documents;
mod entry;
mod export;
mod history;
mod store;
mod stored;
mod summary;

use mflow_agent::budget::{Limits, Usage};
use mflow_agent::models::Effort;
use mflow_agent::new_id;
use mflow_agent::permissions::{Mode, Profile};
use mflow_harness::Harness;
use mflow_platform::os::Process;
use mflow_protocol::{
    AgentId, Error, Happening, Root, SessionEvent, SessionFacts, Timestamp, named, text,
};
use serde::{Deserialize, Serialize};

pub use approvals::{Answer, Approval, Grant, Lasting};
pub use entry::{Entry, Record};
pub use export::markdown;
pub use history::Hit;
pub use store::{Db, Store};
pub use stored::Records;
pub use summary::Summary;

named! {
    pub enum State("state") {
        Idle = "idle",
        Queued = "queued",
        Running = "running",
        Retrying = "retrying",
        WaitingForInput = "waiting_for_input",
        WaitingForApproval = "waiting_for_approval",
        WaitingForLock = "waiting_for_lock",
        WaitingForSubagent = "waiting_for_subagent",
        Completed = "completed",
        Failed = "failed",
        Cancelled = "cancelled",
    }
}

impl State {
    /// Whether a turn is under way.
    pub fn is_busy(self) -> bool {
        !matches!(
            self,
            Self::Idle | Self::WaitingForInput | Self::Completed | Self::Failed | Self::Cancelled
        )
    }

    pub fn event(self) -> SessionEvent {
        match self {
            Self::Idle => SessionEvent::Idle,
            Self::Queued => SessionEvent::Queued,
            Self::Running => SessionEvent::Running,
            Self::Retrying => SessionEvent::Retrying,
            Self::WaitingForInput => SessionEvent::WaitingForInput,
            Self::WaitingForApproval => SessionEvent::WaitingForApproval,
            Self::WaitingForLock => SessionEvent::WaitingForLock,
            Self::WaitingForSubagent => SessionEvent::WaitingForSubagent,
            Self::Completed => SessionEvent::Completed,
            Self::Failed => SessionEvent::Failed,
            Self::Cancelled => SessionEvent::Cancelled,
        }
    }
}

named! {
    /// What runs a session's turns.
    pub enum Driver("harness") {
        Mflow = "mflow",
        Claude = "claude",
        Codex = "codex",
        Gemini = "gemini",
        OpenCode = "opencode",
    }
}

impl Driver {
    pub fn harness(self) -> Option<Harness> {
        self.name().parse().ok()
    }
}

/// What was asked for. Whatever is absent comes from the configuration.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub harness: Option<Driver>,
    pub model: Option<String>,
    pub effort: Option<Effort>,
    pub profile: Option<Profile>,
    pub mode: Option<Mode>,
    pub limits: Limits,
    pub goal: Option<String>,
    pub criteria: Vec<String>,
}

impl Settings {
    /// These, with `base` for what they leave open.
    #[must_use]
    pub fn over(self, base: &Self) -> Self {
        let base = base.clone();
        Self {
            harness: self.harness.or(base.harness),
            model: self.model.or(base.model),
            effort: self.effort.or(base.effort),
            profile: self.profile.or(base.profile),
            mode: self.mode.or(base.mode),
            limits: self.limits.or(base.limits),
            goal: self.goal.or(base.goal),
            criteria: if self.criteria.is_empty() { base.criteria } else { self.criteria },
        }
    }

    /// The goal and its criteria, for a model.
    pub fn goal_text(&self, whose: &str) -> Option<String> {
        let goal = self.goal.iter().map(|goal| format!("{whose}: {goal}"));
        let criteria = (!self.criteria.is_empty())
            .then(|| format!("It is done when:\n- {}", self.criteria.join("\n- ")));
        goal.chain(criteria).reduce(|goal, criteria| format!("{goal}\n{criteria}"))
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Session {
    pub id: String,
    /// Its name in leases and in the journal. A subagent's begins with its parent's.
    pub agent: AgentId,
    pub parent: Option<String>,
    pub title: Option<String>,
    pub state: State,
    /// What it waits for, or does again.
    pub detail: Option<String>,
    /// Why its last turn didn't complete.
    pub error: Option<Error>,
    pub worktree: Root,
    pub folder: Root,
    pub settings: Settings,
    /// The harness's own id for the conversation, and what it has reported for all of it.
    pub native: Option<String>,
    pub native_usage: Usage,
    /// Its own, without its subagents'.
    pub usage: Usage,
    pub created: Timestamp,
    pub updated: Timestamp,
    pub archived: bool,
    /// The position in the logs after which its last turn's entries come.
    pub turn_start: u64,
    pub turn: Option<Turn>,
}

/// The turn that is under way.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    pub runner: Process,
    pub settings: Settings,
    /// Somebody may answer a request for approval. Otherwise it is denied.
    pub may_ask: bool,
    pub is_cancelling: bool,
    /// The hash of the environment with which the supervisor may take it over.
    pub environment: Option<String>,
    /// Those of its commands, which must be gone before it is closed.
    pub keepers: Vec<Process>,
}

impl Session {
    pub fn new(worktree: Root, folder: Root, settings: Settings, now: Timestamp) -> Self {
        Self::with_id(new_id("ses"), worktree, folder, settings, now)
    }

    pub fn with_id(
        id: String,
        worktree: Root,
        folder: Root,
        settings: Settings,
        now: Timestamp,
    ) -> Self {
        Self {
            agent: format!("mflow:{id}").parse().expect("it is short and not empty"),
            id,
            parent: None,
            title: None,
            state: State::Idle,
            detail: None,
            error: None,
            worktree,
            folder,
            settings,
            native: None,
            native_usage: Usage::default(),
            usage: Usage::default(),
            created: now,
            updated: now,
            archived: false,
            turn_start: 0,
            turn: None,
        }
    }

    #[must_use]
    pub fn subagent(&self, settings: Settings, now: Timestamp) -> Self {
        let child = Self::new(self.worktree.clone(), self.folder.clone(), settings, now);
        let agent = format!("{}/{}", self.agent.as_str(), child.id).parse();
        Self { agent: agent.expect("depth is limited"), parent: Some(self.id.clone()), ..child }
    }

    pub fn depth(&self) -> usize {
        self.agent.with_parents().count() - 1
    }

    /// The id of the session that it and its parents descend from.
    pub fn top_id(&self) -> &str {
        self.agent.as_str().split([':', '/']).nth(1).unwrap_or(&self.id)
    }

    pub fn happening(&self, kind: SessionEvent, reason: Option<String>) -> Happening {
        Happening::Session(
            kind,
            SessionFacts { agent: self.agent.clone(), session: self.id.clone(), reason },
        )
    }

    /// Whose name its model's edits have in the journal.
    pub fn author(&self) -> String {
        self.native
            .as_ref()
            .map_or_else(|| self.agent.as_str().to_owned(), |id| format!("{}:{id}", self.driver()))
    }

    pub fn driver(&self) -> Driver {
        self.settings.harness.unwrap_or(Driver::Mflow)
    }

    /// Safe to print.
    pub fn label(&self) -> String {
        text::one_line(self.title.as_deref().unwrap_or("untitled")).into_owned()
    }
}
