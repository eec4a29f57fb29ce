//! The commands that may be writing files: those of open calls, and the jobs that they leave behind.

use std::collections::BTreeSet;

use mflow_platform::os::Process;
use mflow_protocol::{
    AgentId, Call, CallEnd, Change, ChangeId, GitUse, Outcome, RepoPath, Result, Root, SweepEffect,
    Timestamp, Way, Writing, limits,
};
use mflow_text::Content;
use serde::{Deserialize, Serialize};

use super::ways::{self, Fit};
use crate::engine::calls::{CallKey, Landing, OpenCall};
use crate::engine::observe::Transition;
use crate::engine::{Client, Engine, Freshness};
use crate::store::{Author, File, Filter};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    pub tool: String,
    pub began: Timestamp,
    trees: Vec<u32>,
    is_opaque: bool,
    pub checks_out: bool,
    /// It has git delete untracked files.
    pub cleans: bool,
    writes: Vec<Writing<File>>,
    /// Its git commands that bring in a commit's work.
    #[serde(default)]
    pub importing: Vec<GitUse>,
    /// The changes that were put down to it only because its output could be anything.
    guesses: Vec<(File, ChangeId)>,
    phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Phase {
    Running,
    /// It goes on until these processes have ended; with none, until its agent has.
    Background(Vec<Process>),
    /// It is kept until the changes that were reported in its time are journaled.
    Over,
}

/// The commands that were running when a file changed.
#[derive(Clone, Default)]
pub struct Suspects {
    /// In the foreground, each time that it changed.
    pub always: BTreeSet<CallKey>,
    ever: BTreeSet<CallKey>,
    /// Nothing reported the change as it happened.
    are_late: bool,
}

impl Suspects {
    /// For a file that changed again before anyone looked.
    pub fn add(&mut self, later: &Self) {
        self.always.retain(|key| later.always.contains(key));
        self.ever.extend(later.ever.iter().cloned());
    }
}

impl Command {
    fn writes_to(&self, file: &File) -> impl Iterator<Item = &Writing<File>> {
        self.writes.iter().filter(|Writing { place, endings, .. }| {
            place.tree == file.tree
                && file.path.is_within(&place.path)
                && (endings.is_empty() || endings.iter().any(|it| file.path.as_str().ends_with(it)))
        })
    }

    pub fn names(&self, file: &File) -> bool {
        self.writes_to(file).next().is_some()
    }

    pub fn reaches(&self, file: &File) -> bool {
        self.trees.contains(&file.tree)
    }

    fn could_write(&self, file: &File) -> bool {
        ((self.is_opaque || self.checks_out) && self.reaches(file)) || self.names(file)
    }

    /// Whether it has an output left to account for this change. One more would be someone else's.
    pub fn may_guess(&self, file: &File, step: &Transition) -> bool {
        let outputs = self.writes_to(file).filter_map(|it| match it.way {
            Way::Outputs { streams, .. } => Some(streams),
            _ => None,
        });
        let outputs: Vec<_> = outputs.collect();
        let is_just_opened = step.before.bytes().is_some_and(<[u8]>::is_empty);
        self.guesses.iter().filter(|(other, _)| other == file).count() < outputs.len()
            || is_just_opened
            || (outputs.contains(&true) && ways::continues(&step.before, &step.after))
    }

    pub fn note_guess(&mut self, file: &File, id: ChangeId) {
        self.guesses.extend(
            (self.guesses.len() < limits::PATHS_PER_REQUEST.most).then(|| (file.clone(), id)),
        );
    }
}

impl Engine {
    /// `None` for a call that can't write anything but what it predicts.
    pub(in crate::engine) fn command_of(
        &mut self,
        call: &Call,
        open: &OpenCall,
    ) -> Option<Command> {
        let shell = call.shell.clone().unwrap_or_default();
        let mut writes = Vec::new();
        for Writing { place, endings, way } in shell.writes {
            let (place, way) = (self.file(&place), way.located(|source| Some(self.file(&source))));
            writes.extend(way.map(|way| Writing { place, endings, way }));
        }
        let unpredicted =
            open.writes().filter(|target| !open.is_shell && target.expected.is_none());
        writes.extend(unpredicted.map(|target| Writing {
            place: target.file.clone(),
            endings: Vec::new(),
            way: Way::Outputs { appends: false, streams: false },
        }));
        let mut trees: Vec<_> = open.files.iter().map(|target| target.file.tree).collect();
        trees.extend(open.git.trees.iter().chain([&open.tree]));
        trees.sort_unstable();
        trees.dedup();
        let mut sweeps = shell.git.iter().filter_map(|git| git.sweep.as_ref());
        (shell.is_opaque || shell.checks_out || !writes.is_empty()).then(|| Command {
            tool: call.tool.clone(),
            began: self.now,
            trees,
            is_opaque: shell.is_opaque,
            checks_out: shell.checks_out,
            cleans: sweeps.any(|sweep| sweep.untracked && sweep.effect == SweepEffect::Discard),
            writes,
            importing: shell.git.iter().filter(|it| !it.imports.is_empty()).cloned().collect(),
            guesses: Vec::new(),
            phase: Phase::Running,
        })
    }

    pub(in crate::engine) fn suspects_now(&self) -> Suspects {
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

    pub(super) fn suspects_at(&self, time: Option<Timestamp>) -> Suspects {
        /// File times come from a coarser clock than ours.
        const TICK: std::time::Duration = std::time::Duration::from_millis(20);
        let mut suspects = Suspects { are_late: true, ..self.suspects_now() };
        for keys in [&mut suspects.always, &mut suspects.ever] {
            keys.retain(|key| time.is_none_or(|time| self.commands[key].began <= time + TICK));
        }
        suspects
    }

    pub(super) fn commands_that_fit(
        &mut self,
        file: &File,
        step: &Transition,
        suspects: &Suspects,
    ) -> Result<Vec<(CallKey, Fit)>> {
        let mut fitting = Vec::new();
        for key in &suspects.always {
            let writes: Vec<_> =
                self.commands.get(key).iter().flat_map(|it| it.writes_to(file)).cloned().collect();
            let mut ways = Vec::new();
            for Writing { place, way, .. } in writes {
                let source = match &way {
                    // What others added while the call sat at a prompt must not count as seen by it.
                    Way::Copies(source) if self.is_overtaken(key, source)? => None,
                    Way::Copies(source) => self.copied(source, &place, file, &step.after)?,
                    _ => None,
                };
                ways.extend(way.located(|_| source));
            }
            fitting.extend(ways::fit(&file.path, &ways, step).map(|fit| (key.clone(), fit)));
        }
        Ok(fitting)
    }

    /// Whether someone else has changed `file` since the call was checked.
    fn is_overtaken(&self, key: &CallKey, file: &File) -> Result<bool> {
        let Some(open) = self.calls.get(key) else { return Ok(false) };
        let changes = self.store.changes(&Filter::applied(file, open.checked_at))?;
        Ok(changes.iter().any(|it| it.after.is_some() && it.agent.as_ref() != Some(&key.agent)))
    }

    /// What `file` would hold if `source` had been copied or moved to `target`, which it lies in.
    fn copied(
        &mut self,
        source: &File,
        target: &File,
        file: &File,
        found: &Content,
    ) -> Result<Option<Content>> {
        let rest = &file.path.as_str()[target.path.as_str().len()..];
        let path = format!("{}/{}", source.path.as_str(), rest.trim_start_matches('/'));
        let Ok(path) = path.trim_matches('/').parse::<RepoPath>() else { return Ok(None) };
        let source = File { tree: source.tree, path };
        let last = self
            .store
            .changes(&Filter { limit: Some(1), ..Filter::applied(&source, ChangeId(0)) })?;
        let mut versions = vec![self.read(&source).content];
        match self.store.head(&source)? {
            Some(head) => versions.push(self.store.content(head.version)?),
            None => versions
                .push(self.host.original(self.trees.root(source.tree), &source.path).content),
        }
        for change in last {
            versions.push(self.store.content(change.before)?);
        }
        versions.retain(Content::exists);
        Ok(versions.iter().find(|it| *it == found).or(versions.first()).cloned())
    }

    /// Each with its agent, and its id where that is known.
    pub(super) fn calls_that_could_write(
        &self,
        file: &File,
        suspects: &Suspects,
        time: Option<Timestamp>,
    ) -> Vec<(AgentId, Option<String>)> {
        let commands = suspects
            .ever
            .iter()
            .filter(|key| self.commands.get(key).is_some_and(|it| it.could_write(file)));
        let tools = self.calls.iter().filter(|(_, open)| {
            !open.refused
                && open
                    .writes()
                    .any(|target| target.file == *file && target.landing == Landing::NotSeen)
        });
        let keys: BTreeSet<_> = commands.chain(tools.map(|(key, _)| key)).collect();
        let was_running = |spans: &[(Timestamp, Timestamp)]| {
            suspects.are_late
                && time
                    .is_some_and(|time| spans.iter().any(|(from, to)| (*from..*to).contains(&time)))
        };
        let earlier = self.agents.iter().filter(|(_, state)| was_running(&state.shells));
        let keys = keys.into_iter().map(|key| (key.agent.clone(), Some(key.id.clone())));
        keys.chain(earlier.map(|(id, _)| (id.clone(), None))).collect()
    }

    /// Makes those of a command's guessed changes unsure that `is_wrong` picks, and says whether there were any.
    pub(super) fn take_back_guesses(
        &mut self,
        key: &CallKey,
        only: Option<&File>,
        is_wrong: impl Fn(&Change) -> bool,
    ) -> Result<bool> {
        let guesses =
            self.commands.get(key).map(|command| command.guesses.clone()).unwrap_or_default();
        let mut has_any = false;
        for (_, id) in guesses.iter().filter(|(file, _)| only.is_none_or(|only| only == file)) {
            if let Some(change) = self.store.change(*id)?.map(|it| it.change).filter(&is_wrong) {
                let author =
                    Author { call: change.call.clone(), ..Author::unsure(vec![key.agent.clone()]) };
                self.store.reattribute(&change, &author)?;
                has_any = true;
            }
        }
        Ok(has_any)
    }

    /// For a call that is closing, once what it wrote has been reported.
    pub(in crate::engine) fn end_command(
        &mut self,
        client: Option<Client>,
        key: &CallKey,
        end: &CallEnd,
    ) -> Result<()> {
        /// Covers the time that hooks and the harness take around the tool.
        const SLACK: std::time::Duration = std::time::Duration::from_secs(2);
        const REMEMBERED: usize = 16;
        let Some(command) = self.commands.get(key) else { return Ok(()) };
        let (now, began, root) =
            (self.now, command.began, self.trees.root(command.trees[0]).clone());
        // It sat at a prompt then, or never ran.
        self.take_back_guesses(key, None, |change| {
            end.outcome != Outcome::Done
                || end.ran_for.is_some_and(|ran| now.since(change.time) > ran.saturating_add(SLACK))
        })?;
        let phase = self.phase_after(client, &key.agent, &root, began, end);
        self.commands.get_mut(key).into_iter().for_each(|command| command.phase = phase.clone());
        if let Some(state) = self.agents.get_mut(&key.agent) {
            state.shells.drain(..state.shells.len().saturating_sub(REMEMBERED));
            state.shells.push((began, now + std::time::Duration::from_millis(1)));
        }
        self.forget_commands();
        Ok(())
    }

    fn phase_after(
        &mut self,
        client: Option<Client>,
        agent: &AgentId,
        root: &Root,
        began: Timestamp,
        end: &CallEnd,
    ) -> Phase {
        // Codex says nothing of a command that it has stopped waiting for.
        if !end.leaves_job && end.outcome != Outcome::Unknown {
            return Phase::Over;
        }
        let harness = self.agents.get(agent).and_then(|state| state.process);
        let is_in_sight = client.map_or(harness.is_some(), |client| client.shares_pids);
        let Some(started) = self.host.processes_since(root, began).filter(|_| is_in_sight) else {
            return if end.leaves_job { Phase::Background(Vec::new()) } else { Phase::Over };
        };
        let hook: Vec<_> =
            client.into_iter().flat_map(|it| self.lineage(it).collect::<Vec<_>>()).collect();
        let is_job = |(info, is_inside): &&(mflow_platform::os::ProcessInfo, bool)| {
            let is_child = harness.is_some_and(|harness| info.parent == harness.pid);
            !hook.contains(info) && (is_child || (end.leaves_job && *is_inside))
        };
        let processes: Vec<_> =
            started.iter().filter(is_job).map(|(info, _)| info.process).collect();
        processes.iter().for_each(|process| self.host.watch_process(*process));
        if processes.is_empty() { Phase::Over } else { Phase::Background(processes) }
    }

    /// The processes of background jobs, which a new coordinator must watch again.
    pub(in crate::engine) fn job_processes(&self) -> Vec<Process> {
        let processes = |command: &Command| match &command.phase {
            Phase::Background(processes) => processes.clone(),
            _ => Vec::new(),
        };
        self.commands.values().flat_map(processes).collect()
    }

    /// Ends the jobs that only this process, or only this agent, kept going.
    pub(in crate::engine) fn end_jobs(
        &mut self,
        process: Option<Process>,
        agent: Option<&AgentId>,
    ) -> Result<()> {
        let is_concerned = |(key, command): &(&CallKey, &Command)| match &command.phase {
            Phase::Background(all) if all.is_empty() => {
                agent.is_some_and(|agent| agent.covers(&key.agent))
            }
            Phase::Background(all) => process.is_some_and(|process| all.contains(&process)),
            _ => false,
        };
        let keys: Vec<_> =
            self.commands.iter().filter(is_concerned).map(|(key, _)| key.clone()).collect();
        if keys.is_empty() {
            return Ok(());
        }
        self.take_news(Freshness::Complete)?;
        for key in keys {
            if let Some(command) = self.commands.get_mut(&key)
                && let Phase::Background(all) = &mut command.phase
            {
                all.retain(|other| Some(*other) != process);
                if all.is_empty() {
                    command.phase = Phase::Over;
                }
            }
        }
        self.forget_commands();
        Ok(())
    }

    pub(in crate::engine) fn forget_commands(&mut self) {
        if !self.backlog.has_reports() {
            self.commands.retain(|_, command| command.phase != Phase::Over);
        }
    }

    /// A commit's hooks have just run. Their formatting of its files is the committing agent's.
    pub(in crate::engine) fn journal_commit_hooks(
        &mut self,
        root: &Root,
        agent: AgentId,
        paths: Vec<RepoPath>,
    ) -> Result<()> {
        let (tree, key) = (self.tree(root), CallKey { agent, id: format!("hooks-{}", self.now.0) });
        self.take_news(Freshness::Complete)?;
        for file in paths.into_iter().map(|path| File { tree, path }) {
            let place = file.clone();
            let command = Command {
                tool: "commit hook".into(),
                began: Timestamp(0),
                trees: vec![tree],
                is_opaque: false,
                checks_out: false,
                cleans: false,
                writes: vec![Writing {
                    place,
                    endings: Vec::new(),
                    way: Way::Formats { fixes_imports: true },
                }],
                importing: Vec::new(),
                guesses: Vec::new(),
                phase: Phase::Running,
            };
            self.commands.insert(key.clone(), command);
            if let Some(suspects) = self.backlog.suspects_of(&file) {
                suspects.always.insert(key.clone());
                suspects.ever.insert(key.clone());
            }
            let observed = self.observe(&file);
            self.commands.remove(&key);
            observed?;
        }
        Ok(())
    }
}
