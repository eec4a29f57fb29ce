//! Takes finished work through its checks and, from a worktree, onto its target.

use std::sync::Arc;

use mflow_client::worktree::Worktree;
use mflow_harness::Environment;
use mflow_harness::install::Installer;
use mflow_protocol::text::headline;
use mflow_protocol::{Code, Place, Request, Result, Root, Unsure};

use crate::turns::{Live, Setback, Supervisor, to_the_end};
use crate::worktrees::Worktrees;
use crate::worktrees::landing::{Landing, Tried, land};

pub struct Assignment<'a> {
    pub scope: Vec<Place>,
    pub checks: &'a [String],
    /// The one that the session works in, and that is to land.
    pub worktree: Option<&'a str>,
    pub message: &'a str,
    /// How often a setback goes back to the agent.
    pub retries: u8,
}

impl Live {
    /// Returns the failed check or the conflict that the agent didn't mend, if there is one.
    pub async fn deliver(self: &Arc<Self>, assignment: &Assignment<'_>) -> Result<Option<Setback>> {
        let Assignment { checks, message, .. } = *assignment;
        let mut retries = assignment.retries;
        loop {
            let setback = match assignment.worktree {
                Some(name) => {
                    // The agent is idle while a check runs, so what changes then is not its work.
                    let (is_for_agent, unsure) = (retries > 0, Some(Unsure::Leave));
                    let landing =
                        Landing { name, message, checks, is_for_agent, unsure, is_by_hand: false };
                    match land(self, &landing).await? {
                        Tried::Done(_) => None,
                        Tried::SetBack(setback) => Some(setback),
                    }
                }
                None => self.check(checks).await?,
            };
            let Some(setback) = setback else { return Ok(None) };
            if retries == 0 {
                return Ok(Some(setback));
            }
            retries -= 1;
            self.notice(format!("{}; it goes back to the agent", headline(&setback.error.message)))
                .await?;
            if assignment.worktree.is_some() {
                self.claim(assignment.scope.clone()).await?;
            }
            self.say(&setback.for_agent).await?;
            self.respond().await?;
        }
    }
}

impl Supervisor {
    pub fn worktrees(&self) -> Result<Worktrees> {
        Worktrees::new(Arc::clone(&self.store), self.worktree.clone())
    }

    /// Makes it if need be, and says whether it did.
    pub async fn worktree_named(
        &self,
        name: String,
        from: &Root,
        target: Option<String>,
        environment: &Environment,
    ) -> Result<(Root, bool)> {
        let (worktrees, installer, mut client) = (
            Worktrees::new(Arc::clone(&self.store), Worktree::at(&from.to_path()))?,
            Installer::new(&self.program(), environment)?,
            self.client(),
        );
        to_the_end(move || {
            if worktrees.get(&name)?.is_some() {
                worktrees.repair()?;
            }
            let earlier = worktrees.get(&name)?;
            let is_new = earlier.is_none();
            let managed = earlier
                .map_or_else(|| worktrees.create(&name, target.as_deref(), &installer), Ok)?;
            client
                .ask::<()>(&Request::CatchUp(managed.path.clone()))
                .map(|()| (managed.path, is_new))
        })
        .await
    }

    /// Says whether it is gone. Without `force`, one that holds work stays.
    pub async fn discard_worktree(&self, name: String, force: bool) -> Result<bool> {
        let worktrees = self.worktrees()?;
        to_the_end(move || {
            match worktrees.get(&name)?.map(|managed| worktrees.remove(&managed, force)) {
                Some(Err(error)) if error.code == Code::Refused => Ok(false),
                removed => removed.transpose().map(|_| true),
            }
        })
        .await
    }
}
