//! Loops to start from.

use std::time::Duration;

use mflow_agent::budget::Span;
use mflow_protocol::{Error, Result, text};
use serde::Serialize;

use super::Trigger;

#[derive(Debug, Serialize)]
pub struct Template {
    pub name: &'static str,
    pub description: &'static str,
    /// The flags that it is meant to be drafted with.
    pub example: &'static str,
    pub objective: &'static str,
    pub context: Option<&'static str>,
    #[serde(skip)]
    pub has_goal: bool,
    #[serde(skip)]
    minutes: u64,
}

pub const TEMPLATES: [Template; 4] = [
    Template {
        name: "ci-repair",
        description: "Mends the code until the checks pass",
        example: "--check 'cargo test' --allow-edits --mode auto --worktree",
        objective: "Make this project's tests and checks pass. Find the cause of the first failure, and mend it with the smallest \
            change. Don't weaken, skip or delete a test. If the cause is outside this repository, say so and change nothing.",
        context: None,
        has_goal: true,
        minutes: 5,
    },
    Template {
        name: "pr-watch",
        description: "Reports what is new in the open pull requests; needs `gh`",
        example: "--every 30m",
        objective: "Report what has changed in the pull requests since the last run: new ones, reviews, failing checks and \
            conflicts. Say who has to act on each. If nothing has changed, say only that, and list the open ones for the next run.",
        context: Some(
            "gh pr list --json number,title,author,updatedAt,reviewDecision,mergeable,statusCheckRollup",
        ),
        has_goal: false,
        minutes: 30,
    },
    Template {
        name: "research-digest",
        description: "Sums up what is new in a source, by default the week's commits",
        example: "--daily 08:00 --context 'curl -s https://example.com/feed.xml'",
        objective: "Write a short digest of what is new in the material below, as far as it bears on this repository. Give the \
            source of each point, and leave out what the last digest covered.",
        context: Some("git log --since='7 days ago' --stat"),
        has_goal: false,
        minutes: 24 * 60,
    },
    Template {
        name: "repo-maintenance",
        description: "Finds one small thing to tidy, and with --allow-edits tidies it",
        example: "--cron '0 6 * * mon' --allow-edits --worktree",
        objective: "Find one small, safe improvement: a stale document, dead code, a broken link or a finished TODO. Make it if \
            you may edit, and otherwise describe it. Change no behaviour, and don't repeat the last run's.",
        context: None,
        has_goal: false,
        minutes: 24 * 60,
    },
];

impl Template {
    pub fn named(name: &str) -> Result<&'static Self> {
        TEMPLATES.iter().find(|it| it.name.eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            let names = TEMPLATES.each_ref().map(|it| it.name).join(", ");
            Error::usage(format!("unknown template `{}`; use one of {names}", text::one_line(name)))
        })
    }

    pub fn trigger(&self) -> Trigger {
        Trigger::Every(Span(Duration::from_secs(self.minutes * 60)))
    }
}
