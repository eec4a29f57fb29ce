//! Decides whose a change on disk is, and journals it.
//!
//! An author is known only from the bytes: a call predicted them, or exactly one running command
//! is understood to make this kind of change to this file. Any other change is unsure, and has as
//! candidates the agents that could have made it. Being the only agent at work proves nothing.

mod assign;
mod carried;
mod commands;
mod git;
mod imports;
mod predicted;
mod ways;

use std::collections::BTreeSet;

use mflow_client::history::is_executable;
use mflow_protocol::{
    AgentId, Change, ChangeId, ChangeKind, FileHistory, Intent, Result, Reversal, Timestamp, limits,
};
use mflow_text::Content;
use mflow_text::layout::{Leeway, is_reformatted};

use super::calls::{CallKey, Landing};
use super::observe::Transition;
use super::repair::Late;
use super::{Engine, Found};
use crate::store::{Author, File};
pub use commands::{Command, Suspects};
use ways::Fit;

/// How a change came about.
struct Origin {
    author: Author,
    /// It was part of a write that passed the guard, so the guard answers for what it drops.
    is_guarded: bool,
    /// A command was taken for the last change's author, and turns out not to be the only writer.
    is_contested: bool,
    reversal: Reversal,
    /// What it took out of the file is in git's stash.
    is_stashed: bool,
}

impl From<Author> for Origin {
    fn from(author: Author) -> Self {
        Self {
            author,
            is_guarded: false,
            is_contested: false,
            reversal: Reversal::default(),
            is_stashed: false,
        }
    }
}

impl Origin {
    /// Whether nobody answers for the change, though it may hold work that git had taken away.
    fn may_hide_work(&self, step: &Transition) -> bool {
        let is_open = match self.author.kind {
            ChangeKind::External => self.author.agent.is_none(),
            ChangeKind::Git => git::has_markers(&step.after),
            _ => false,
        };
        is_open && self.reversal.is_empty() && step.after.exists()
    }

    /// With any, the change is unsure.
    fn add_candidates(&mut self, mut agents: BTreeSet<AgentId>) {
        if !agents.is_empty() {
            agents.extend(self.author.candidates.drain(..));
            let call = self.author.call.take();
            self.author = Author { call, ..Author::unsure(agents.into_iter().collect()) };
        }
    }
}

fn hook_author(agent: &AgentId, call: &str) -> Author {
    Author::new(ChangeKind::Shell, Some(agent.clone())).in_call(call, "after-tool hook")
}

impl Engine {
    /// Journals the changes that lead from `earlier` to what was found, and returns the last version.
    pub(super) fn explain(
        &mut self,
        file: &File,
        earlier: Found,
        found: &Found,
        closing: Option<&CallKey>,
    ) -> Result<Content> {
        let (before, is_under_way) = self.journal_predicted(file, earlier, found, closing)?;
        let step = Transition::between(&before, found);
        // A hook that runs beside ours may have emptied the file, and be about to fill it.
        let is_emptied = found.content.exists()
            && found.content.bytes() == Some(&[])
            && found.changed_at.is_some_and(|at| self.now.since(at) < predicted::WRITE_TIME)
            && !self.agents_with_hooks_on(file).is_empty();
        if is_under_way || is_emptied || !step.is_change() {
            return Ok(before.content);
        }
        let reported = self.report_on(file)?;
        let time =
            found.changed_at.filter(|_| reported.is_none()).unwrap_or(self.now).min(self.now);
        let suspects = reported.unwrap_or_else(|| self.suspects_at(found.changed_at));
        let history = self.store.history(file, ChangeId(0), limits::CHANGES_CHECKED_FOR_LOSS)?;
        let (mut origin, guess) =
            self.find_origin(file, &step, found, &suspects, &history, closing)?;
        if origin.may_hide_work(&step) {
            let renamed = self.before_rename(file, &before.content)?;
            if let Some(renamed) = &renamed
                && self.journal_renamed_work(file, renamed, &before, found)?
            {
                return Ok(found.content.clone());
            }
            let histories = renamed.iter().map(|(earlier, _)| earlier).chain([&history]);
            let mut authors = self.authors_of_comeback(histories, &step)?;
            // Whoever resolves a conflict finishes the change that brought it.
            let conflict = history.changes.last().filter(|_| git::has_markers(&step.before));
            authors.extend(conflict.into_iter().flat_map(|it| it.candidates.clone()));
            origin.add_candidates(authors);
        }
        let id = self.record(file, origin, &step, time, None)?;
        if let Some(command) = guess.and_then(|key| self.commands.get_mut(&key)) {
            command.note_guess(file, id);
        }
        Ok(found.content.clone())
    }

    /// Also returns the command that it is put down to, if only its being unpredictable speaks for that.
    fn find_origin(
        &mut self,
        file: &File,
        step: &Transition,
        found: &Found,
        suspects: &Suspects,
        history: &FileHistory,
        closing: Option<&CallKey>,
    ) -> Result<(Origin, Option<CallKey>)> {
        let returned = return_to_earlier(&history.changes, step);
        let mut fitting = self.commands_that_fit(file, step, suspects)?;
        fitting.retain(|(_, fit)| *fit != Fit::Layout || returned.is_none());
        let hooked = self.agents_with_hooks_on(file);
        let is_one_agents = fitting.windows(2).all(|pair| pair[0].0.agent == pair[1].0.agent);
        let best = fitting.iter().max_by_key(|(_, fit)| *fit).filter(|_| is_one_agents).cloned();
        let mut is_contested = false;
        match best {
            Some((key, fit @ (Fit::Exact | Fit::Layout))) => {
                return Ok((self.by_command(file, &key, fit), None));
            }
            _ if let Some(key) = self.importer_of(file, step, suspects, history)? => {
                return Ok((self.by_command(file, &key, Fit::Exact), None));
            }
            _ if let Some(origin) =
                self.by_git(file, step, found, suspects, history, returned.as_ref())? =>
            {
                return Ok((origin, None));
            }
            Some((key, fit)) if self.commands[&key].may_guess(file, step) => {
                return Ok((self.by_command(file, &key, fit), Some(key)));
            }
            Some((key, _)) => is_contested = self.take_back_guesses(&key, Some(file), |_| true)?,
            None => {}
        }
        let is_formatted = returned.is_none()
            && is_reformatted(&file.path, &step.before, &step.after, Leeway::ImportFixer);
        if let ([(agent, call)], true, []) = (&hooked[..], is_formatted, &fitting[..]) {
            return Ok((hook_author(agent, call).into(), None));
        }
        // A harness that ran a refused call, or chose another file than it was given, says so itself.
        let is_named = |key: &&CallKey| {
            let open = &self.calls[key];
            !self.commands.get(key).is_some_and(|command| command.names(file))
                && open.writes().any(|target| target.file == *file && target.expected.is_none())
        };
        if let Some(key) = closing.filter(is_named) {
            return Ok((self.by_command(file, key, Fit::Exact), None));
        }
        let mut calls = self.calls_that_could_write(file, suspects, found.changed_at);
        calls.extend(hooked.into_iter().map(|(agent, _)| (agent, None)));
        let candidates: BTreeSet<_> = calls.iter().map(|(agent, _)| agent.clone()).collect();
        let mut author = Author::unsure(candidates.into_iter().collect());
        // So that `--last 1` takes all that one script wrote.
        if let [(_, call)] = &calls[..] {
            author.call.clone_from(call);
        }
        let reversal = match returned {
            Some(reversal) => reversal,
            None if let Some(taking) = self.comeback(history, step)? => taking.inverse(),
            None => self.taken_back(history, step)?,
        };
        Ok((Origin { is_contested, reversal, ..author.into() }, None))
    }

    fn by_command(&self, file: &File, key: &CallKey, fit: Fit) -> Origin {
        let open = self.calls.get(key);
        let tool = open.map_or_else(|| &self.commands[key].tool, |open| &open.tool);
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

    fn record(
        &mut self,
        file: &File,
        origin: Origin,
        step: &Transition,
        time: Timestamp,
        late: Option<Late>,
    ) -> Result<ChangeId> {
        let Origin { author, is_guarded, is_contested, reversal, is_stashed } = origin;
        let writer = author.agent.clone();
        let loss = match is_guarded || is_stashed {
            true => None,
            false => self.find_loss(file, &author, step, is_contested)?,
        };
        let change = self.journal(file, author, step, reversal, time)?;
        if is_stashed {
            self.tell_of_stash(&change)?;
        }
        if let Some(loss) = loss {
            self.report_loss(file, writer.as_ref(), &change.candidates, &loss)?;
        }
        self.carry_debt(file, &step.before, &step.after, writer.as_ref(), late).map(|()| change.id)
    }

    /// The agents whose after-tool hooks may be at work on `file`, each with the call that they follow.
    fn agents_with_hooks_on(&self, file: &File) -> Vec<(AgentId, String)> {
        let has_hooks = |agent: &AgentId| {
            self.agents.get(agent).is_some_and(|it| it.agent.formats_edits || it.agent.after_hooks)
        };
        let landed = self.calls.iter().filter(|(key, open)| {
            has_hooks(&key.agent)
                && !open.is_shell
                && open
                    .writes()
                    .any(|target| target.file == *file && target.landing != Landing::NotSeen)
        });
        let trailing = self.agents.iter().filter_map(|(id, state)| {
            let trail = state.trail.as_ref().filter(|trail| self.now < trail.until)?;
            (state.agent.after_hooks && trail.files.contains(file))
                .then(|| (id.clone(), trail.call.clone()))
        });
        landed.map(|(key, _)| (key.agent.clone(), key.id.clone())).chain(trailing).collect()
    }

    /// The agent has moved on, so its after-tool hooks are done.
    pub(super) fn end_trail(&mut self, agent: &AgentId) -> Result<()> {
        let Some(state) = self.agents.get(agent) else { return Ok(()) };
        let Some(trail) = &state.trail else { return Ok(()) };
        if state.agent.after_hooks && self.now < trail.until {
            trail.files.clone().iter().try_for_each(|file| self.observe(file).map(drop))?;
        }
        self.agents.get_mut(agent).into_iter().for_each(|state| state.trail = None);
        Ok(())
    }

    /// The harness says that the agent's after-tool hooks have only just finished, so formatting
    /// of the edited files since the edit is their work, and any other change may be.
    pub(super) fn claim_trail(&mut self, agent: &AgentId) -> Result<()> {
        let trail = self.agents.get(agent).and_then(|state| state.trail.clone());
        for trail in trail.iter().filter(|trail| self.now < trail.until).collect::<Vec<_>>() {
            for file in &trail.files {
                self.observe(file)?;
                for change in self.store.history(file, trail.after, limits::PAGE)?.changes {
                    let is_free =
                        change.is_unsure() && change.candidates.iter().all(|other| other == agent);
                    if !is_free {
                        continue;
                    }
                    let author = match mflow_client::history::is_only_layout(&change, &|it| {
                        self.store.content(it)
                    })? {
                        true => hook_author(agent, &trail.call),
                        false => Author::unsure(vec![agent.clone()]),
                    };
                    self.store.reattribute(&change, &author)?;
                }
            }
        }
        self.end_trail(agent)
    }
}

/// If the file is back to an earlier version, what that does to the changes since.
pub(super) fn return_to_earlier(changes: &[Change], step: &Transition) -> Option<Reversal> {
    let is_same = |change: &Change| {
        change.before == step.after.version()
            && (change.before.is_none()
                || is_executable(change.mode_before) == is_executable(step.modes[1]))
    };
    let first = changes.iter().rposition(is_same)?;
    Some(changes[first..].iter().map(Change::inverse).collect::<Reversal>())
        .filter(|it| !it.is_empty())
}
