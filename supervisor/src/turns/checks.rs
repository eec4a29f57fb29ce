//! The user's own commands, by which mflow and not a model decides whether work is done.

use std::sync::Arc;

use mflow_agent::conversation::Ending;
use mflow_agent::workspace::{Ran, Reach};
use mflow_agent::{Clip, new_id};
use mflow_protocol::text::{self, headline};
use mflow_protocol::{Code, Error, Result};

use super::Live;
use crate::session::Entry;

/// A failure that an agent may be able to mend.
pub struct Setback {
    pub error: Error,
    pub for_agent: String,
}

impl Live {
    /// Its output and exit status. It is the user's own, so a read-only session keeps it only from the repository.
    pub async fn command(self: &Arc<Self>, tool: &str, command: &str) -> Result<(String, i32)> {
        let reach = (!self.setup.policy.may_write()).then(|| {
            if self.workspace.isolation().settings { Reach::Outside } else { Reach::Verify }
        });
        if reach.is_some() && !self.workspace.isolation().confined {
            return Err(Error::refused(
                "commands can't be confined on this machine, so none can run read-only",
            )
            .hint("allow edits"));
        }
        self.await_slot().await?;
        let (call, tool) = (new_id("call"), tool.to_owned());
        self.log(Entry::ToolStarted {
            call: call.clone(),
            tool: tool.clone(),
            subject: headline(command),
        })
        .await?;
        let mut ran = self.workspace.run(Arc::clone(self) as _, command, reach, None).await;
        if ran.is_err() && self.regroup_after_deadlock().await? {
            ran = self.workspace.run(Arc::clone(self) as _, command, reach, None).await;
        }
        let Ran { mut output, status } = ran?;
        self.setup.secrets.redact(&mut output);
        let ending = if status == Some(0) { Ending::Done } else { Ending::Failed };
        self.log(Entry::ToolFinished { call, tool, ending, output: output.clone() }).await?;
        Ok((output, status.unwrap_or(1)))
    }

    /// The first that fails.
    pub async fn check(self: &Arc<Self>, checks: &[String]) -> Result<Option<Setback>> {
        for check in checks {
            let (output, status) = self.command("check", check).await?;
            if status != 0 {
                return Ok(Some(Setback {
                    error: self.failed(
                        &format!("the check `{}`", text::one_line(check)),
                        &output,
                        status,
                    ),
                    for_agent: format!(
                        "The check `{check}` exited with {status}. Mend the cause, not the check.\n\n{output}"
                    ),
                }));
            }
        }
        Ok(None)
    }

    pub fn failed(&self, what: &str, output: &str, status: i32) -> Error {
        const SHOWN: usize = 1500;
        let message = format!("{what} exited with {status}\n{}", Clip::of(output, SHOWN));
        Error::new(Code::Incomplete, message.trim_end())
            .hint(format!("`mflow session export {}` has all of its output", self.session.id))
    }
}
