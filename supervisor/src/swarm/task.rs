//! One task, from its worktree and its claim to its check and its landing.

use std::path::Path;
use std::sync::Arc;

use mflow_agent::Clip;
use mflow_client::{Choice, CommitRequest};
use mflow_platform::os;
use mflow_protocol::text::{self, headline};
use mflow_protocol::{Caller, Result, Root, Selection, Unsure};

use super::{Outcome, Report, Swarm, Task, Work};
use crate::delivery::Assignment;
use crate::session::Session;
use crate::turns::{Live, Opening, Setup, Ticket, TurnOptions, to_the_end};

/// How much of a task's last words those that need it are told.
const SUMMARY_BYTES: usize = 8 * 1024;

impl Swarm<'_> {
    pub(super) async fn perform(
        &self,
        task: &Task,
        ticket: &Arc<Ticket>,
        report: &mut Report,
    ) -> Result<()> {
        let (supervisor, store) = (self.supervisor, &self.supervisor.store);
        if matches!(task.work, Work::Prompt(_)) && !report.has_worked {
            self.budget.check()?;
        }
        (report.state, report.error) = (Outcome::Started, None);
        let root = if task.worktree {
            self.worktree_for(task, report).await?
        } else {
            supervisor.worktree.root()
        };
        let settings = self.options.settings_for(task)?;
        let earlier = report.session.as_ref().and_then(|id| store.session(id).ok());
        let is_resumed = earlier.is_some();
        let session = earlier.unwrap_or_else(|| Session {
            title: Some(task.id.clone()),
            ..Session::new(root.clone(), root, settings.clone(), os::now())
        });
        let mut setup = Setup::new(&session, settings, Arc::clone(&self.options.environment))?;
        setup.edit_unless_told_otherwise();
        if !is_resumed {
            let new = session.clone();
            supervisor.write(move |store| store.create(&new)).await?;
        }
        report.session = Some(session.id.clone());
        self.save(report).await?;
        self.announce(report);

        let opening = Opening::Now { is_new: false, prompt: None, may_ask: self.options.may_ask };
        let terms = TurnOptions {
            budget: Some(Arc::clone(&self.budget)),
            ..supervisor.terms_with(Arc::clone(&self.listener) as _, Arc::clone(ticket))
        };
        let progress = &mut *report;
        let work = |live| async move { self.work(&live, task, is_resumed, progress).await };
        let done = supervisor.run_turn(session.clone(), setup, opening, terms, work).await?.outcome;
        let printed = std::mem::take(&mut report.summary.text);
        report.summary = store.summary(&session, 0)?;
        report.summary.text = Clip::of(
            if matches!(task.work, Work::Command(_)) { &printed } else { &report.summary.text },
            SUMMARY_BYTES,
        );
        done
    }

    async fn worktree_for(&self, task: &Task, report: &mut Report) -> Result<Root> {
        const LONGEST: usize = 40;
        let plain: String = task
            .id
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() { c } else { '-' })
            .take(LONGEST)
            .collect();
        let unique =
            blake3::hash([&*self.record.id, &task.id, &report.definition].join("\0").as_bytes());
        let name = format!("{}-{}", plain.trim_matches('-'), &unique.to_hex()[..6])
            .trim_start_matches('-')
            .to_owned();
        report.worktree = Some(name.clone());
        self.save(report).await?;
        let (root, is_new) = self
            .supervisor
            .worktree_named(name, &self.supervisor.worktree.root(), None, &self.options.environment)
            .await?;
        report.has_worked &= !is_new;
        Ok(root)
    }

    async fn work(
        &self,
        live: &Arc<Live>,
        task: &Task,
        is_resumed: bool,
        report: &mut Report,
    ) -> Result<()> {
        let worktree = &live.setup.worktree;
        let scope = task
            .scope
            .iter()
            .map(|glob| worktree.globbed(&worktree.top, Path::new(glob)))
            .collect::<Result<Vec<_>>>()?;
        live.claim(scope.clone()).await?;
        if !report.has_worked {
            match &task.work {
                Work::Prompt(prompt) => {
                    live.say(&self.briefing(task, prompt, is_resumed)).await?;
                    live.respond().await?;
                }
                Work::Command(command) => {
                    let (output, status) = live.command("command", command).await?;
                    if status != 0 {
                        return Err(live.failed("its command", &output, status));
                    }
                    report.summary.text = output;
                }
            }
            report.has_worked = true;
            self.save(report).await?;
        }
        let (Work::Prompt(what) | Work::Command(what)) = &task.work;
        let message = format!("{}: {}", task.id, headline(what));
        let is_agents = matches!(task.work, Work::Prompt(_));
        let assignment = Assignment {
            scope,
            checks: task.check.as_slice(),
            worktree: report.worktree.as_deref(),
            message: &message,
            retries: if is_agents { task.retries } else { 0 },
        };
        let setback = live.deliver(&assignment).await?;
        // What failed its check in place has to be done again; a worktree has only to land.
        report.has_worked = setback.is_none() || is_agents || task.worktree;
        if let Some(setback) = setback {
            return Err(setback.error);
        }
        if task.commits { commit(live, message, task.unsure).await } else { Ok(()) }
    }

    fn briefing(&self, task: &Task, prompt: &str, is_resumed: bool) -> String {
        let mut parts = vec![prompt.to_owned()];
        for need in task.needs.iter().filter_map(|need| self.reports[*need].get()) {
            let files = Some(text::some_of(&need.summary.files))
                .filter(|files| !files.is_empty())
                .unwrap_or_else(|| "no file".to_owned());
            parts.push(format!(
                "The task `{}` came before yours. It changed {files}, and reported:\n{}",
                need.id, need.summary.text
            ));
        }
        parts.extend((!task.scope.is_empty()).then(|| {
            format!(
                "These paths are reserved for you: {}. Others may be at work elsewhere.",
                task.scope.join(", ")
            )
        }));
        parts.extend(
            task.check
                .iter()
                .map(|check| format!("When you stop, `{check}` is run, and must pass.")),
        );
        parts.extend(is_resumed.then(|| {
            "You were stopped while at this task. See what is done already, and finish it."
                .to_owned()
        }));
        parts.join("\n\n")
    }

    /// A worktree stays only if it holds work that didn't land.
    pub(super) async fn tidy(&self, report: &mut Report) -> Result<()> {
        if let Some(name) = report.worktree.clone() {
            // What a check left behind in a landed one is saved under a ref.
            let is_gone =
                self.supervisor.discard_worktree(name, report.state == Outcome::Completed).await?;
            report.worktree.take_if(|_| is_gone);
        }
        Ok(())
    }
}

/// Commits the task's own changes, and leaves everyone else's uncommitted.
async fn commit(live: &Arc<Live>, message: String, unsure: Option<Unsure>) -> Result<()> {
    let (session, mut client) =
        (live.supervisor.store.session(&live.session.id)?, live.supervisor.client());
    live.supervisor.settle().await;
    let selection =
        Selection { agent: Some(session.author()), ..Selection::all(session.worktree.clone()) };
    let how_to_decide = "say whose each is with `mflow assign N --to AGENT`, or give the task \
        `unsure = \"take\"` or `\"leave\"`; then run the swarm again";
    let choice = Choice { how_to_decide, ..Choice::new(selection, unsure) };
    to_the_end(move || {
        if client.has_uncommitted(&choice)? {
            let caller = Caller::Named(session.agent);
            let (inside, runs_hooks, together) = (Vec::new(), true, false);
            client.commit(CommitRequest {
                caller,
                inside,
                choice,
                message,
                runs_hooks,
                together,
            })?;
        }
        Ok(())
    })
    .await
}
