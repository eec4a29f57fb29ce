//! What `mflow status` says of mflow's own agents.

use mflow_agent::workspace;
use mflow_protocol::{Error, Result};
use mflow_supervisor::loops::{Loop, Phase};
use mflow_supervisor::session::{Session, Store};
use serde_json::{Value, json};

use super::permissions::isolation;
use super::{loops, session};
use crate::context::Context;
use crate::output::{section, table};

#[derive(Default)]
pub struct Overview {
    /// Those with a turn under way.
    sessions: Vec<Session>,
    loops: Vec<Loop>,
    pub problems: Vec<Error>,
}

impl Overview {
    pub fn of(context: &Context) -> Self {
        let read = || -> Result<Self> {
            let store = context.control()?.store;
            let (loops, problems) = store.checked_loops()?;
            Ok(Self { sessions: store.busy()?, loops, problems })
        };
        let read =
            if Store::exists(&context.worktree.state) { read() } else { Ok(Self::default()) };
        read.unwrap_or_else(|problem| Self { problems: vec![problem], ..Self::default() })
    }

    pub fn add_to(&self, status: &mut Value) {
        status["isolation"] = json!(isolation());
        status["sessions"] = self.sessions.iter().map(session::as_json).collect();
        status["loops"] = self.loops.iter().map(loops::as_json).collect();
    }

    pub fn sections(&self) -> String {
        const MOST_LOOPS: usize = 20;
        let sessions = self.sessions.iter().map(|it| {
            vec![format!("{}{}", "  ".repeat(it.depth()), it.id), it.label(), session::state(it)]
        });
        let mut shown: Vec<_> = self
            .loops
            .iter()
            .filter(|it| !matches!(it.state, Phase::Draft | Phase::Completed | Phase::Stopped))
            .collect();
        // Those that need a person come first.
        shown.sort_by_key(|it| matches!(it.state, Phase::Sleeping | Phase::Working));
        let more = (shown.len() > MOST_LOOPS).then(|| {
            format!("  … and {} more; `mflow loops list` lists them\n", shown.len() - MOST_LOOPS)
        });
        section(
            "Isolation of the built-in agent's commands",
            &format!("  {}\n", workspace::describe(isolation())),
        ) + &section("Sessions", &table(2, sessions))
            + &section(
                "Loops",
                &(table(2, shown.into_iter().take(MOST_LOOPS).map(loops::row))
                    + &more.unwrap_or_default()),
            )
    }
}
