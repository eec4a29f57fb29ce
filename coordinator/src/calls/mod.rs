//! The tool calls that are between their before-hook and their end, and the commands that they run.

mod command;
mod stored;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::time::Duration;

use mflow_platform::os::Process;
use mflow_protocol::{AgentId, ChangeId, Intent, LeaseId, Result, Timestamp};

use crate::store::{File, Known, Saved, Store};
pub use command::{Command, Phase, Suspects};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallKey {
    pub agent: AgentId,
    pub id: String,
}

/// A call between its before-hook and its end. It may outlive its lease.
#[derive(Clone, Debug)]
pub struct OpenCall {
    pub tool: String,
    pub tree: u32,
    pub began: Timestamp,
    /// The journal's position when it was checked.
    pub checked_at: ChangeId,
    pub lease: Option<LeaseId>,
    pub files: Vec<CallFile>,
    pub is_shell: bool,
    pub announces: Vec<Vec<String>>,
    pub delegates: bool,
    /// Kept so that a harness that runs it anyway is noticed.
    pub refused: bool,
    pub git: GitState,
}

/// What an open call's git commands need remembered.
#[derive(Clone, Debug, Default)]
pub struct GitState {
    /// The worktrees that it runs git in.
    pub trees: Vec<u32>,
    /// Set if it makes a stash: the latest one before that, or an empty string.
    pub stash_before: Option<String>,
}

#[derive(Clone, Debug)]
pub struct CallFile {
    pub file: File,
    /// Without the content of a whole-file write, which is `expected`.
    pub intent: Intent,
    pub checked: Known,
    /// What the file will hold if nothing else happens to it, where that can be told.
    pub expected: Option<Known>,
    pub landing: Landing,
}

/// Whether a call's write has been seen in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landing {
    NotSeen,
    /// As this change, which is unmistakably the call's.
    Seen(ChangeId),
}

impl OpenCall {
    pub fn may_run_mflow(&self) -> bool {
        !self.refused && (self.is_shell || !self.announces.is_empty())
    }

    pub fn writes(&self) -> impl Iterator<Item = &CallFile> {
        self.files.iter().filter(|file| file.intent.writes())
    }

    pub fn is_edit(&self) -> bool {
        !self.is_shell && self.writes().next().is_some()
    }

    fn with_files(&self, files: Vec<CallFile>) -> Self {
        let (tool, git) = (self.tool.clone(), self.git.clone());
        Self { tool, git, files, announces: Vec::new(), ..*self }
    }
}

/// The calls and commands that bear on one file, cut down to that file.
#[derive(Default)]
pub struct Writers {
    pub calls: BTreeMap<CallKey, OpenCall>,
    pub commands: BTreeMap<CallKey, Command>,
}

pub struct Calls {
    open: Saved<CallKey, OpenCall>,
    commands: Saved<CallKey, Command>,
    /// For each file, the calls that write it, and its place among their files.
    writers: BTreeMap<File, Vec<(CallKey, usize)>>,
}

impl Index<&CallKey> for Calls {
    type Output = OpenCall;

    fn index(&self, key: &CallKey) -> &OpenCall {
        &self.open[key]
    }
}

impl Calls {
    pub fn load(store: &Store) -> Result<Self> {
        let (open, commands) = (Saved::load(store, "call")?, Saved::load(store, "command")?);
        let mut calls = Self { open, commands, writers: BTreeMap::new() };
        for key in calls.open.keys().cloned().collect::<Vec<_>>() {
            calls.index_writes(&key);
        }
        Ok(calls)
    }

    pub fn save(&mut self, store: &Store) -> Result<()> {
        self.open.save(store)?;
        self.commands.save(store)
    }

    fn index_writes(&mut self, key: &CallKey) {
        for (at, target) in self.open[key].files.iter().enumerate() {
            if target.intent.writes() {
                self.writers.entry(target.file.clone()).or_default().push((key.clone(), at));
            }
        }
    }

    pub fn get(&self, key: &CallKey) -> Option<&OpenCall> {
        self.open.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&CallKey, &OpenCall)> {
        self.open.iter()
    }

    pub fn of(&self, agent: &AgentId) -> impl Iterator<Item = (&CallKey, &OpenCall)> {
        let first = CallKey { agent: agent.clone(), id: String::new() };
        self.open.range(first..).take_while(move |(key, _)| key.agent == *agent)
    }

    /// Replaces any call with that key.
    pub fn open(&mut self, key: CallKey, call: OpenCall) {
        self.close(&key);
        self.open.insert(key.clone(), call);
        self.index_writes(&key);
    }

    /// Its command stays.
    pub fn close(&mut self, key: &CallKey) -> Option<OpenCall> {
        let call = self.open.remove(key)?;
        for target in call.writes() {
            let writers = self.writers.remove(&target.file).into_iter().flatten();
            let others: Vec<_> = writers.filter(|(other, _)| other != key).collect();
            self.writers.extend((!others.is_empty()).then(|| (target.file.clone(), others)));
        }
        Some(call)
    }

    /// For a call that turns out to have written another file than it named.
    pub fn redirect(&mut self, key: &CallKey, actual: CallFile) {
        let is_elsewhere = |call: &&OpenCall| call.files.iter().all(|it| it.file != actual.file);
        if let Some(call) = self.get(key).filter(is_elsewhere).cloned() {
            self.open(key.clone(), OpenCall { files: vec![actual], ..call });
        }
    }

    pub fn is_written(&self, file: &File) -> bool {
        self.writers.contains_key(file)
    }

    pub fn note_landing(&mut self, key: &CallKey, file: &File, change: ChangeId) {
        /// A larger call is not saved anew for each file. After a crash, the journal tells the same.
        const FEW_FILES: usize = 64;
        let call = match self.open.get(key) {
            Some(call) if call.files.len() > FEW_FILES => self.open.get_mut_unsaved(key),
            _ => self.open.get_mut(key),
        };
        let Some(call) = call else { return };
        for (_, at) in self.writers.get(file).into_iter().flatten().filter(|(it, _)| it == key) {
            call.files[*at].landing = Landing::Seen(change);
        }
    }

    /// With the commands of `suspects`, if those are known.
    pub fn writers_of(&self, file: &File, suspects: Option<&Suspects>) -> Writers {
        let mut writers = Writers::default();
        for (key, at) in self.writers.get(file).into_iter().flatten() {
            let call = &self.open[key];
            let own =
                writers.calls.entry(key.clone()).or_insert_with(|| call.with_files(Vec::new()));
            own.files.push(call.files[*at].clone());
        }
        let Some(suspects) = suspects else { return writers };
        let keys: BTreeSet<_> = suspects.ever.iter().chain(writers.calls.keys()).cloned().collect();
        for key in keys {
            if let Some(call) = self.open.get(&key) {
                writers.calls.entry(key.clone()).or_insert_with(|| call.with_files(Vec::new()));
            }
            writers.commands.extend(self.commands.get(&key).map(|it| (key, it.only_for(file))));
        }
        writers
    }

    pub fn command(&self, key: &CallKey) -> Option<&Command> {
        self.commands.get(key)
    }

    /// Also in the background.
    pub fn has_command_running(&self, agent: &AgentId) -> bool {
        self.commands.iter().any(|(key, it)| key.agent == *agent && it.phase != Phase::Over)
    }

    pub fn add_command(&mut self, key: CallKey, command: Command) {
        self.commands.insert(key, command);
    }

    pub fn note_guess(&mut self, key: &CallKey, file: &File, change: ChangeId) {
        if let Some(command) = self.commands.get_mut(key) {
            command.note_guess(file, change);
        }
    }

    pub fn forget_guess(&mut self, change: ChangeId) {
        let guessed = self.commands.iter().find(|(_, it)| it.guesses().any(|id| id == change));
        let key = guessed.map(|(key, _)| key.clone());
        if let Some(command) = key.and_then(|key| self.commands.get_mut(&key)) {
            command.guesses.retain(|(_, id)| *id != change);
        }
    }

    /// Its call is ending. It can't have written anything before `ran_from`.
    pub fn end_command(&mut self, key: &CallKey, phase: Phase, ran_from: Timestamp) {
        if let Some(command) = self.commands.get_mut(key) {
            (command.phase, command.ran_from) = (phase, ran_from);
        }
    }

    /// For when no change is left that one of them could have made.
    pub fn forget_finished_commands(&mut self) {
        self.commands.retain(|_, command| command.phase != Phase::Over);
    }

    pub fn suspects_now(&self) -> Suspects {
        let in_phase = |is_in: fn(&Phase) -> bool| {
            self.commands
                .iter()
                .filter(|(_, it)| is_in(&it.phase))
                .map(|(key, _)| key.clone())
                .collect()
        };
        Suspects {
            always: in_phase(|phase| *phase == Phase::Running),
            ever: in_phase(|phase| *phase != Phase::Over),
            are_late: false,
        }
    }

    pub fn suspects_at(&self, time: Option<Timestamp>) -> Suspects {
        /// File times come from a coarser clock than ours.
        const TICK: Duration = Duration::from_millis(20);
        let mut suspects = Suspects { are_late: true, ..self.suspects_now() };
        for keys in [&mut suspects.always, &mut suspects.ever] {
            keys.retain(|key| time.is_none_or(|time| self.commands[key].began <= time + TICK));
        }
        suspects
    }

    /// The processes of background jobs, which a new coordinator must watch again.
    pub fn job_processes(&self) -> Vec<Process> {
        let processes = |command: &Command| match &command.phase {
            Phase::Background(processes) => processes.clone(),
            _ => Vec::new(),
        };
        self.commands.values().flat_map(processes).collect()
    }

    /// The background jobs that this process, or else this agent, keeps going.
    pub fn jobs_of(&self, process: Option<Process>, agent: Option<&AgentId>) -> Vec<CallKey> {
        let is_concerned = |(key, command): &(&CallKey, &Command)| match &command.phase {
            Phase::Background(all) if all.is_empty() => {
                agent.is_some_and(|agent| agent.covers(&key.agent))
            }
            Phase::Background(all) => process.is_some_and(|process| all.contains(&process)),
            _ => false,
        };
        self.commands.iter().filter(is_concerned).map(|(key, _)| key.clone()).collect()
    }

    /// The job is over unless it has processes other than `ended`.
    pub fn end_job(&mut self, key: &CallKey, ended: Option<Process>) {
        if let Some(command) = self.commands.get_mut(key)
            && let Phase::Background(all) = &mut command.phase
        {
            all.retain(|other| Some(*other) != ended);
            if all.is_empty() {
                command.phase = Phase::Over;
            }
        }
    }
}
