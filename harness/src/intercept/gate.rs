//! Resolves a call's paths, and asks the coordinator of each repository that it touches.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use mflow_client::worktree::Worktree;
use mflow_client::{Client, Launcher};
use mflow_platform::files::resolve;
use mflow_protocol::{
    Agent, Applied, Call, CallEnd, Caller, Code, Error, FilePatch, GitUse, Intent, Milestone,
    Outcome, Place, Refusal, Request, Result, Rewrite, Seen, Shape, Shell, Sweep, Target, Verdict,
    Way, Writing, limits,
};

use super::{Action, Ending, ToolCall};
use crate::shell::{self, Effects, GitCommand};

pub struct Gate<'a> {
    pub agent: &'a Agent,
    pub cwd: &'a Path,
    /// Where the session began, which its shell may have left.
    pub project: Option<&'a Path>,
    pub home: Option<&'a Path>,
    pub launcher: &'a Launcher,
    /// How long a call waits for its lease.
    pub wait: Duration,
    /// What the call's shell command does, if that has been worked out already.
    pub parsed: Option<&'a Effects>,
}

/// A call's part in each repository. Nearly always there is one.
struct Parts<'a> {
    call: &'a ToolCall,
    shell: Option<Shell>,
    leaves_job: bool,
    parts: Vec<(Worktree, Call)>,
}

impl Parts<'_> {
    fn of(&mut self, worktree: Worktree) -> &mut Call {
        let index =
            self.parts.iter().position(|(known, _)| known.state == worktree.state).unwrap_or_else(
                || {
                    let call = Call {
                        id: self.call.id.clone(),
                        tool: self.call.tool.clone(),
                        root: worktree.root(),
                        targets: Vec::new(),
                        shell: self.shell.clone(),
                        announces: Vec::new(),
                        delegates: self.call.action == Action::Delegate,
                    };
                    self.parts.push((worktree, call));
                    self.parts.len() - 1
                },
            );
        &mut self.parts[index].1
    }

    fn add_target(&mut self, path: &Path, intent: Intent) -> Result<()> {
        let Some(worktree) = Worktree::active_around(path) else { return Ok(()) };
        let is_folder = matches!(intent, Intent::Delete | Intent::MoveAway) && path.is_dir();
        if let Some(place) =
            worktree.place(path, if is_folder { Shape::Folder } else { Shape::File })?
        {
            self.of(worktree).targets.push(Target { place, intent });
        }
        Ok(())
    }

    fn add_writing(&mut self, Writing { place, endings, way }: Writing<PathBuf>) {
        let Some(worktree) = Worktree::active_around(&place) else { return };
        let locate = |path: PathBuf| worktree.place(&path, Shape::File).ok().flatten();
        // A copy from outside the worktree could hold anything.
        let way = way.located(locate).unwrap_or(Way::Outputs { appends: false, streams: false });
        if let Some(place) = locate(place) {
            self.of(worktree).shell.get_or_insert_default().writes.push(Writing {
                place,
                endings,
                way,
            });
        }
    }

    fn add_git(&mut self, git: GitCommand) {
        let folder = resolve(&git.folder);
        // In a nested repository, git works on that one, and a folder yet to be made may become one.
        if !folder.is_dir() {
            return;
        }
        let Some(worktree) =
            Worktree::active_around(&folder).filter(|active| *active == Worktree::around(&folder))
        else {
            return;
        };
        let places = |specs: &[shell::Pathspec]| {
            specs.iter().filter_map(|spec| spec.place(&worktree, &folder)).collect::<Vec<Place>>()
        };
        let sweep = git.sweep.map(|sweep| Sweep {
            places: places(&git.paths),
            except: places(&git.except),
            ..sweep
        });
        let GitCommand { name, runs_hooks, makes_stash, takes_stash, imports, .. } = git;
        let root = worktree.root();
        let git = GitUse { root, name, sweep, runs_hooks, makes_stash, takes_stash, imports };
        self.of(worktree).shell.get_or_insert_default().git.push(git);
    }
}

impl Gate<'_> {
    fn parts<'a>(&self, call: &'a ToolCall) -> Result<Parts<'a>> {
        let mut parts = Parts { call, shell: None, leaves_job: false, parts: Vec::new() };
        let here = || Worktree::active_around(&resolve(self.cwd));
        match &call.action {
            Action::Files(files) => {
                for (path, intent) in files {
                    parts.add_target(&resolve(&self.cwd.join(path)), intent.clone())?;
                }
            }
            Action::Shell { command, folder } => {
                let folder = folder
                    .as_ref()
                    .map_or_else(|| self.cwd.to_owned(), |folder| self.cwd.join(folder));
                let effects = self
                    .parsed
                    .cloned()
                    .unwrap_or_else(|| shell::analyse(command, &folder, self.home));
                parts.shell = Some(Shell {
                    is_opaque: effects.is_opaque,
                    checks_out: effects.checks_out,
                    condition: effects.condition,
                    ..Shell::default()
                });
                let ends_in = effects
                    .ends_in
                    .as_deref()
                    .and_then(|folder| Worktree::active_around(&resolve(folder)));
                if let Some(worktree) =
                    ends_in.or_else(|| Worktree::active_around(&resolve(&folder)))
                {
                    parts.of(worktree).announces = effects.announces;
                }
                for (path, intent) in effects.files {
                    // A word that can't be a path is the shell's to complain about.
                    let _ = parts.add_target(&path, intent);
                }
                effects.writes.into_iter().for_each(|writing| parts.add_writing(writing));
                parts.leaves_job = effects.leaves_job;
                effects.git.into_iter().for_each(|git| parts.add_git(git));
            }
            Action::Mcp(tool) => here()
                .into_iter()
                .for_each(|worktree| parts.of(worktree).announces.push(crate::mcp::words(tool))),
            Action::Delegate => drop(here().map(|worktree| parts.of(worktree))),
        }
        Ok(parts)
    }

    fn client(&self, worktree: Worktree) -> Client {
        Client::new(worktree, self.launcher.clone())
    }

    /// The verdict, and what went wrong if the call goes ahead unguarded.
    pub fn before(&self, call: &ToolCall) -> (Verdict, Option<Error>) {
        let deadline = Instant::now() + self.wait;
        let give_up = deadline + (limits::HOOK_DEADLINE - limits::HOOK_WAIT);
        let mut verdict = Verdict::default();
        let asked = self.parts(call).and_then(|Parts { parts, .. }| {
            for (worktree, call) in parts {
                let request =
                    Request::Begin { agent: self.agent.clone(), call, wait: left(deadline) };
                let answer: Verdict =
                    match self.client(worktree).ask_within(&request, Some(left(give_up))) {
                        Err(error) if error.code == Code::Inactive => continue,
                        answer => answer?,
                    };
                verdict.notes.extend(answer.notes);
                verdict.refusal = answer.refusal;
                if verdict.refusal.is_some() {
                    break;
                }
            }
            Ok(())
        });
        let writes = matches!(&call.action, Action::Files(files) if files.iter().any(|(_, intent)| intent.writes()));
        match asked {
            // The shell stays open, since it is the way to put things right.
            Err(error) if writes => {
                (Verdict { refusal: Some(Refusal::Unguarded(error)), ..verdict }, None)
            }
            asked => (verdict, asked.err()),
        }
    }

    pub fn after(&self, call: &ToolCall, ending: &Ending) -> (Verdict, Option<Error>) {
        let give_up = Instant::now() + limits::HOOK_DEADLINE;
        let mut verdict = Verdict::default();
        let told = self.parts(call).and_then(|Parts { parts, leaves_job, .. }| {
            let has_reads = parts
                .iter()
                .flat_map(|(_, call)| &call.targets)
                .any(|target| !target.intent.writes());
            let is_shell = matches!(call.action, Action::Shell { .. });
            let mut worktrees: Vec<_> = parts.into_iter().map(|(worktree, _)| worktree).collect();
            let written = ending.written.as_ref().map(|path| resolve(&self.cwd.join(path)));
            add_worktrees(
                &mut worktrees,
                self.project.filter(|_| is_shell).map(resolve).into_iter().chain(written.clone()),
            );
            for worktree in worktrees {
                let place = written
                    .as_ref()
                    .map(|path| worktree.place(path, Shape::File))
                    .transpose()?
                    .flatten();
                let end = CallEnd {
                    id: call.id.clone(),
                    // A command that exits with an error has still run.
                    outcome: if is_shell && matches!(ending.seen, Seen::Output(_)) {
                        Outcome::Done
                    } else {
                        ending.outcome
                    },
                    seen: if has_reads { ending.seen.clone() } else { Seen::Nothing },
                    ran_for: ending.ran_for,
                    leaves_job: leaves_job || ending.leaves_job,
                    has_succeeded: ending.has_succeeded,
                    actual: place
                        .map(|place| Target { place, intent: Intent::Amend })
                        .into_iter()
                        .collect(),
                };
                let request =
                    Request::End { agent: self.agent.clone(), root: worktree.root(), end };
                verdict.notes.extend(
                    self.client(worktree)
                        .ask_within::<Verdict>(&request, Some(left(give_up)))?
                        .notes,
                );
            }
            Ok(())
        });
        (verdict, told.err())
    }

    /// A write whose result is known in full, which the coordinator makes itself under the lease.
    pub fn write(&self, worktree: Worktree, tool: &str, patch: Vec<FilePatch>) -> Result<Applied> {
        let rewrite = Rewrite::Tool { tool: tool.to_owned(), patch, wait: self.wait };
        self.client(worktree).rewrite(Caller::Named(self.agent.id.clone()), Vec::new(), rewrite)
    }

    pub fn reached(&self, milestone: Milestone) -> Result<()> {
        /// Nothing waits for a lease here, so a person shouldn't wait long for a stuck coordinator.
        const PATIENCE: Duration = Duration::from_secs(5);
        let mut worktrees = Vec::new();
        add_worktrees(&mut worktrees, [self.cwd].into_iter().chain(self.project).map(resolve));
        worktrees.into_iter().try_for_each(|worktree| {
            let request =
                Request::Reached { agent: self.agent.clone(), root: worktree.root(), milestone };
            self.client(worktree).ask_within(&request, Some(PATIENCE))
        })
    }
}

fn add_worktrees(worktrees: &mut Vec<Worktree>, paths: impl Iterator<Item = PathBuf>) {
    for worktree in paths.filter_map(|path| Worktree::active_around(&path)) {
        if worktrees.iter().all(|known| known.state != worktree.state) {
            worktrees.push(worktree);
        }
    }
}

fn left(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now())
}
