//! Weighs what speaks for each possible author of a change that no call predicted.

use std::collections::BTreeSet;

use mflow_client::history::is_executable;
use mflow_protocol::{AgentId, Change, ChangeKind, FileHistory, Intent, Result, Reversal};
use mflow_text::layout::{Leeway, is_reformatted};

use super::carried::comeback;
use super::commands::may_guess;
use super::ways::Fit;
use super::{Inquiry, git};
use crate::calls::{CallKey, Suspects};
use crate::journal::Transition;
use crate::store::{Author, File};

/// How a change came about.
pub struct Origin {
    pub author: Author,
    /// It was part of a write that passed the guard, so the guard answers for what it drops.
    pub is_guarded: bool,
    /// A command that was taken for the last change's author, and turns out not to be the only writer.
    pub contested: Option<CallKey>,
    pub guessed_for: Option<CallKey>,
    pub reversal: Reversal,
    pub is_stashed: bool,
}

impl From<Author> for Origin {
    fn from(author: Author) -> Self {
        Self {
            author,
            is_guarded: false,
            contested: None,
            guessed_for: None,
            reversal: Reversal::default(),
            is_stashed: false,
        }
    }
}

impl Origin {
    /// Whether nobody answers for the change, though it may hold work that git had taken away.
    pub fn may_hide_work(&self, step: &Transition) -> bool {
        let is_open = match self.author.kind {
            ChangeKind::External => self.author.agent.is_none(),
            ChangeKind::Git => git::has_markers(&step.after),
            _ => false,
        };
        is_open && self.reversal.is_empty() && step.after.exists()
    }

    /// With any, the change is unsure.
    pub fn add_candidates(&mut self, mut agents: BTreeSet<AgentId>) {
        if !agents.is_empty() {
            agents.extend(self.author.candidates.drain(..));
            let call = self.author.call.take();
            self.author = Author { call, ..Author::unsure(agents.into_iter().collect()) };
        }
    }
}

pub fn hook_author(agent: &AgentId, call: &str) -> Author {
    Author::new(ChangeKind::Shell, Some(agent.clone())).in_call(call, "after-tool hook")
}

impl Inquiry<'_, '_> {
    pub(super) fn find_origin(
        &mut self,
        step: &Transition,
        suspects: &Suspects,
        history: &FileHistory,
    ) -> Result<Origin> {
        let file = &self.case.file;
        let returned = return_to_earlier(&history.changes, step);
        let mut fitting = self.commands_that_fit(file, step, suspects)?;
        fitting.retain(|(_, fit)| *fit != Fit::Layout || returned.is_none());
        let hooked = &self.case.hooked;
        let is_one_agents = fitting.windows(2).all(|pair| pair[0].0.agent == pair[1].0.agent);
        let best = fitting.iter().max_by_key(|(_, fit)| *fit).filter(|_| is_one_agents).cloned();
        let mut contested = None;
        match best {
            Some((key, fit @ (Fit::Exact | Fit::Layout))) => {
                return Ok(self.by_command(file, &key, fit));
            }
            _ if let Some(key) = self.importer_of(file, step, suspects, history)? => {
                return Ok(self.by_command(file, &key, Fit::Exact));
            }
            _ if let Some(origin) = self.by_git(step, suspects, history, returned.as_ref())? => {
                return Ok(origin);
            }
            Some((key, fit)) if may_guess(&self.case.writers.commands[&key], file, step) => {
                return Ok(Origin {
                    guessed_for: Some(key.clone()),
                    ..self.by_command(file, &key, fit)
                });
            }
            Some((key, _)) => contested = Some(key),
            None => {}
        }
        let is_formatted = returned.is_none()
            && is_reformatted(&file.path, &step.before, &step.after, Leeway::ImportFixer);
        if let ([(agent, call)], true, []) = (&hooked[..], is_formatted, &fitting[..]) {
            return Ok(hook_author(agent, call).into());
        }
        // A harness that ran a refused call, or chose another file than it was given, says so itself.
        let is_named = |key: &&CallKey| {
            let open = &self.case.writers.calls[key];
            !self.case.writers.commands.get(key).is_some_and(|command| command.names(file))
                && open.writes().any(|target| target.file == *file && target.expected.is_none())
        };
        if let Some(key) = self.case.closing.as_ref().filter(is_named) {
            return Ok(self.by_command(file, key, Fit::Exact));
        }
        let mut calls = self.calls_that_could_write(file, suspects);
        calls.extend(hooked.iter().map(|(agent, _)| (agent.clone(), None)));
        let candidates: BTreeSet<_> = calls.iter().map(|(agent, _)| agent.clone()).collect();
        let mut author = Author::unsure(candidates.into_iter().collect());
        // So that `--last 1` takes all that one script wrote.
        if let [(_, call)] = &calls[..] {
            author.call.clone_from(call);
        }
        let reversal = match returned {
            Some(reversal) => reversal,
            None if let Some(taking) = comeback(self.sources, history, step)? => taking.inverse(),
            None => self.taken_back(history, step)?,
        };
        Ok(Origin { contested, reversal, ..author.into() })
    }

    fn by_command(&self, file: &File, key: &CallKey, fit: Fit) -> Origin {
        let open = self.case.writers.calls.get(key);
        let tool = open.map_or_else(|| &self.case.writers.commands[key].tool, |open| &open.tool);
        let target = open.and_then(|open| open.writes().find(|target| target.file == *file));
        let target = target.filter(|_| fit != Fit::Layout);
        let kind = if target.is_some() { ChangeKind::Edit } else { ChangeKind::Shell };
        Origin {
            // The repair looks after a whole write; anything else may still take lines unseen.
            is_guarded: open.is_some_and(|open| !open.refused)
                && target.is_some_and(|target| target.intent != Intent::Amend),
            ..Author::new(kind, Some(key.agent.clone())).in_call(&key.id, tool).into()
        }
    }
}

/// If the file is back to an earlier version, what that does to the changes since.
pub fn return_to_earlier(changes: &[Change], step: &Transition) -> Option<Reversal> {
    let is_same = |change: &Change| {
        change.before == step.after.version()
            && (change.before.is_none()
                || is_executable(change.mode_before) == is_executable(step.modes[1]))
    };
    let first = changes.iter().rposition(is_same)?;
    Some(changes[first..].iter().map(Change::inverse).collect::<Reversal>())
        .filter(|it| !it.is_empty())
}
