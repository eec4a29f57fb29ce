//! Runs a reply's tool calls. Whatever goes wrong in one is the model's to hear about.

mod clip;
mod draft;
mod read;
mod search;
pub mod shell;
mod specs;
mod task;
mod write;

use std::sync::Arc;

use futures::future::join_all;
use mflow_protocol::{Code, Error, Result};

use crate::session::{Call, Ending, Entry};
use crate::supervisor::Live;
pub use clip::Clip;
use specs::Tool;
pub use specs::offered;

pub async fn run_all(live: &Arc<Live>, calls: &[Call]) -> Result<()> {
    let go_together =
        |a: &Call, b: &Call| Tool::is_concurrent(&a.tool) && Tool::is_concurrent(&b.tool);
    let groups: Vec<_> = calls.chunk_by(go_together).collect();
    for group in groups {
        live.await_slot().await?;
        // Each must get to its end, so that no process or subagent is left behind.
        join_all(group.iter().map(|call| run_logged(live, call)))
            .await
            .into_iter()
            .collect::<Result<()>>()?;
    }
    Ok(())
}

async fn run_logged(live: &Arc<Live>, call: &Call) -> Result<()> {
    let (id, tool) = (call.id.clone(), call.tool.clone());
    live.log(Entry::ToolStarted { call: id.clone(), tool: tool.clone(), subject: call.subject() })?;
    let mut ran = run(live, call).await;
    if ran.is_err() && live.regroup_after_deadlock().await? {
        ran = run(live, call).await;
    }
    let (ending, output) = match ran {
        Ok(output) => (Ending::Done, output),
        Err(error) => {
            live.check_not_stopped()?;
            let is_refusal =
                matches!(error.code, Code::Refused | Code::Held | Code::Timeout | Code::Deadlock);
            (if is_refusal { Ending::Refused } else { Ending::Failed }, for_model(&error))
        }
    };
    live.log(Entry::ToolFinished { call: id, tool, ending, output })
}

async fn run(live: &Arc<Live>, call: &Call) -> Result<String> {
    match Tool::parse(call)? {
        Tool::Read { file_path, offset, limit } => {
            read::read(live, &file_path, offset, limit).await
        }
        Tool::Write { file_path, content } => write::whole(live, &file_path, content).await,
        Tool::Edit { file_path, edit } => {
            write::edit(live, "edit", &file_path, vec![edit.into()]).await
        }
        Tool::Multiedit { file_path, edits } => {
            write::edit(live, "multiedit", &file_path, edits.into_iter().map(Into::into).collect())
                .await
        }
        Tool::ApplyPatch { patch } => write::patch(live, &patch).await,
        Tool::Grep(search) => live.blocking(move |live| search::grep(live, &search)).await?,
        Tool::Glob(search) => live.blocking(move |live| search::glob(live, &search)).await?,
        Tool::Shell(shell) => shell::for_model(live, shell).await,
        Tool::Loop(asked) => draft::draft(live, asked),
        Tool::Task(task) => task::delegate(live, task).await,
    }
}

/// The guard's refusals end with their own next step.
fn for_model(error: &Error) -> String {
    match error.code {
        _ if error.hint.is_empty() || error.message.contains("\nNext: ") => error.message.clone(),
        Code::Held | Code::Timeout => {
            format!("{error}.\nNext: work on something else, and try again later.")
        }
        _ => format!("{error}.\nNext: {}.", error.hint),
    }
}

fn with_notes(mut output: String, notes: impl IntoIterator<Item = String>) -> String {
    output.extend(notes.into_iter().map(|note| format!("\n\nmflow: {note}")));
    output
}
