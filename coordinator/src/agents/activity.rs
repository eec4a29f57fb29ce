//! Whether each harness's hooks run, and are obeyed.

use mflow_protocol::{AgentId, HarnessActivity, Timestamp};

use super::Agents;
use crate::trees::Roots;

/// What has been seen of one harness in one worktree.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    pub(super) last_hook: Timestamp,
    pub(super) last_violation: Option<Timestamp>,
}

impl Agents {
    pub(super) fn note_activity(&mut self, agent: &AgentId, tree: u32, now: Timestamp) {
        let Some(harness) = agent.harness() else { return };
        let key = (harness.to_owned(), tree);
        match self.activity.get_mut_unsaved(&key) {
            // The time is saved about once a minute.
            Some(activity) if activity.last_hook.0 / 60_000 == now.0 / 60_000 => {
                activity.last_hook = now
            }
            known => {
                let last_violation = known.and_then(|activity| activity.last_violation);
                self.activity.insert(key, Activity { last_hook: now, last_violation });
            }
        }
    }

    /// A call that was refused ran all the same.
    pub fn note_violation(&mut self, agent: &AgentId, tree: u32, now: Timestamp) {
        let key = (agent.harness().unwrap_or_default().to_owned(), tree);
        if let Some(activity) = self.activity.get_mut(&key) {
            activity.last_violation = Some(now);
        }
    }

    pub fn forget_activity_in(&mut self, tree: u32) {
        self.activity.retain(|(_, other), _| *other != tree);
    }

    pub fn harnesses(&self, roots: &Roots) -> Vec<HarnessActivity> {
        let describe = |((harness, tree), activity): (&(String, u32), &Activity)| HarnessActivity {
            harness: harness.clone(),
            root: roots.of(*tree).clone(),
            last_hook: activity.last_hook,
            last_violation: activity.last_violation,
        };
        self.activity.iter().map(describe).collect()
    }
}
