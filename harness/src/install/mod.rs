//! Puts mflow's hooks into each harness's settings, and takes them out again.

mod document;
mod exclude;
mod ledger;
mod new_worktrees;
mod recipes;
mod trust;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use mflow_client::worktree::Worktree;
use mflow_platform::files::shown;
use mflow_platform::git::Git;
use mflow_platform::settings::read_settings;
use mflow_protocol::{Error, RepoPath, Result};
use serde::Serialize;

use crate::{Environment, Harness};
use document::Addition;
use ledger::Ledger;
pub use recipes::has_other_after_hooks;
use recipes::{Recipe, UserFile};
pub use trust::Trust;

const HOOK_PROGRAM: &str = "mflow-hook";

/// The user's side of things.
pub struct Installer {
    /// The path by which harnesses will run mflow.
    pub program: String,
    /// The same for the small hook program, if that is installed beside it.
    pub hook_program: Option<String>,
    pub home: Option<PathBuf>,
    pub codex_home: Option<PathBuf>,
    /// Where mflow notes what it changed in the user's own settings.
    pub user_state: Option<PathBuf>,
    pub search_path: Option<OsString>,
}

#[derive(Debug, Default)]
pub struct Installed {
    pub written: Vec<PathBuf>,
    /// What is left for the user to do.
    pub steps: Vec<String>,
}

/// How well one harness is set up in one worktree.
#[derive(Debug, Serialize)]
pub struct Coverage {
    pub installed: bool,
    pub trust: Trust,
    /// Why it is not installed, or has stopped working.
    pub problem: Option<String>,
}

/// One addition to one file.
struct Task {
    path: PathBuf,
    /// The file is the user's, and other repositories may rely on it too.
    is_shared: bool,
    addition: Addition,
}

impl Installer {
    /// `real` is this program's file.
    pub fn new(real: &Path, environment: &Environment) -> Result<Self> {
        // A package manager's link on PATH outlives the versioned file that it points to.
        let link = environment.find_program("mflow");
        let program = link
            .as_deref()
            .filter(|link| link.canonicalize().is_ok_and(|to| to == real))
            .unwrap_or(real);
        let not_text = || {
            Error::config(format!("settings can't name {}: it is not UTF-8", shown(program)))
                .hint("move mflow to another folder")
        };
        let home = environment.home();
        let beside = [program, real].map(|path| path.with_file_name(HOOK_PROGRAM));
        let hook_program = beside.iter().find(|path| path.is_file()).and_then(|path| path.to_str());
        Ok(Self {
            hook_program: hook_program.map(str::to_owned),
            program: program.to_str().ok_or_else(not_text)?.to_owned(),
            codex_home: environment
                .folder("CODEX_HOME")
                .or_else(|| Some(home.as_ref()?.join(".codex"))),
            user_state: environment.user_state(),
            search_path: environment.search_path(),
            home,
        })
    }

    /// The harnesses that are on this machine. None of them is run to find out.
    pub fn found(&self) -> BTreeSet<Harness> {
        let is_found = |harness: &Harness| {
            let (programs, folder) = recipes::traces(*harness);
            programs
                .iter()
                .any(|program| which::which_in(program, self.search_path.as_ref(), "/").is_ok())
                || self.home.as_ref().is_some_and(|home| home.join(folder).is_dir())
        };
        Harness::ALL.into_iter().filter(is_found).collect()
    }

    /// The harnesses that were chosen for this repository.
    pub fn chosen(&self, worktree: &Worktree) -> Result<BTreeSet<Harness>> {
        Ok(Ledger::load(worktree.state.path())?.harnesses)
    }

    fn user_path(&self, file: UserFile) -> Option<PathBuf> {
        match file {
            UserFile::Home(name) => Some(self.home.as_ref()?.join(name)),
            UserFile::Codex(name) => Some(self.codex_home.as_ref()?.join(name)),
        }
    }

    /// The words before the harness's name.
    fn hook_command(&self, is_small: bool) -> Vec<&str> {
        match &self.hook_program {
            Some(program) if is_small => vec![program],
            _ => vec![&self.program, "hook"],
        }
    }

    /// A file that git tracks is the team's, and no place for a path of this machine.
    fn tasks(
        &self,
        harness: Harness,
        worktree: &Worktree,
        hook: &[&str],
        steps: &mut Vec<String>,
    ) -> Vec<Task> {
        let mut tasks = Vec::new();
        for Recipe { project, user, needs_user, addition } in
            recipes::recipes(harness, &self.program, hook)
        {
            let is_tracked = |name: RepoPath| {
                worktree.top.join(project).exists()
                    && Git::new(&worktree.top).staged(&name).is_some()
            };
            let is_tracked = user_may_choose(project)
                && worktree.git_common.is_some()
                && project.parse().is_ok_and(is_tracked);
            let user =
                user.filter(|_| needs_user || is_tracked).and_then(|file| self.user_path(file));
            if is_tracked && user.is_none() {
                steps.push(format!(
                    "{harness}: {project} is tracked by git, so mflow's MCP server was left out; \
                    register `{} mcp` yourself if you want it",
                    self.program
                ));
            }
            tasks.extend((!is_tracked).then(|| Task {
                path: worktree.top.join(project),
                is_shared: false,
                addition: addition.clone(),
            }));
            tasks.extend(user.map(|path| Task { path, is_shared: true, addition }));
        }
        tasks
    }

    /// Hooks `harnesses`, and those chosen earlier, in every worktree. If any settings file can't be
    /// parsed, none is written.
    pub fn install(&self, worktree: &Worktree, harnesses: &BTreeSet<Harness>) -> Result<Installed> {
        self.put_hooks(worktree, harnesses, true)
    }

    /// Gives new worktrees the hooks. Those that run `mflow hook` stay so: nobody is there to
    /// approve another command, and until then Codex would skip it.
    pub fn refresh(&self, worktree: &Worktree) -> Result<Installed> {
        let main = Worktree { top: worktree.main().to_owned(), ..worktree.clone() };
        let runs_mflow = |harness| {
            self.hooks_file(harness, &main)
                .is_ok_and(|found| found.is_some_and(|it| it.1 == self.program))
        };
        let is_small = !self.chosen(worktree)?.into_iter().any(runs_mflow);
        self.put_hooks(worktree, &BTreeSet::new(), is_small)
    }

    fn put_hooks(
        &self,
        worktree: &Worktree,
        harnesses: &BTreeSet<Harness>,
        is_small: bool,
    ) -> Result<Installed> {
        let hook = self.hook_command(is_small);
        let mut installed = Installed::default();
        worktree.state.create()?;
        let mut own = Ledger::open(worktree.state.path())?;
        own.harnesses.extend(harnesses);
        own.forget_deleted();
        let worktrees = worktree.all();
        let places = own
            .harnesses
            .iter()
            .flat_map(|harness| worktrees.iter().map(move |worktree| (*harness, worktree)));
        let mut tasks: Vec<_> = places
            .flat_map(|(harness, worktree)| {
                self.tasks(harness, worktree, &hook, &mut installed.steps)
            })
            .collect();
        let new_worktrees = new_worktrees::task(worktree, &own.harnesses, &self.program);
        tasks.extend(new_worktrees.map_err(|step| installed.steps.push(step)).ok().flatten());
        for task in &tasks {
            task.addition.add(&task.path, read_settings(&task.path)?.as_deref())?;
        }
        let user_state =
            self.user_state.as_ref().filter(|_| tasks.iter().any(|task| task.is_shared));
        let mut shared = user_state.map(|folder| Ledger::open(folder)).transpose()?;
        for task in &tasks {
            let ledger = shared.as_mut().filter(|_| task.is_shared).unwrap_or(&mut own);
            if ledger.apply(&task.path, &task.addition, worktree.state.path())?
                && !installed.written.contains(&task.path)
            {
                installed.written.push(task.path.clone());
            }
        }
        if let Some((path, addition)) = exclude::addition(worktree, &worktrees, &own) {
            installed
                .written
                .extend(own.apply(&path, &addition, worktree.state.path())?.then_some(path));
        }
        own.save()?;
        for harness in &own.harnesses {
            installed.steps.extend(
                self.trust(*harness, worktree).step().map(|step| format!("{harness}: {step}")),
            );
        }
        installed.steps.dedup();
        Ok(installed)
    }

    /// Takes out what `install` put in, and returns the files that changed.
    pub fn remove(&self, worktree: &Worktree) -> Result<Vec<PathBuf>> {
        let folders = [worktree.state.path()].into_iter().chain(self.user_state.as_deref());
        let mut changed = Vec::new();
        for folder in folders.filter(|folder| Ledger::exists(folder)) {
            changed.extend(Ledger::open(folder)?.withdraw(worktree.state.path())?);
        }
        Ok(changed)
    }

    pub fn coverage(&self, harness: Harness, worktree: &Worktree) -> Coverage {
        let problem = match self.hooks_file(harness, worktree) {
            Err(error) => Some(error.message),
            Ok(None) => Some("its hooks are not installed".to_owned()),
            Ok(Some((_, program))) if !Path::new(&program).is_file() && program.contains('/') => {
                Some(format!("its hooks run {}, which is gone", shown(program.as_ref())))
            }
            Ok(Some(_)) => trust::switched_off(harness, self, worktree),
        };
        Coverage { installed: problem.is_none(), trust: self.trust(harness, worktree), problem }
    }

    /// The file that has the harness's hooks, and the program that they run.
    fn hooks_file(
        &self,
        harness: Harness,
        worktree: &Worktree,
    ) -> Result<Option<(PathBuf, String)>> {
        let Recipe { project, user, addition, .. } =
            recipes::recipes(harness, &self.program, &self.hook_command(true)).remove(0);
        // In a linked worktree, Claude Code also reads the main one's personal settings.
        let inherited = (harness == Harness::Claude).then(|| worktree.main().join(project));
        for path in [worktree.top.join(project)]
            .into_iter()
            .chain(inherited)
            .chain(user.and_then(|file| self.user_path(file)))
        {
            if let Some(program) = read_settings(&path)?
                .map(|text| addition.program_in(&path, &text))
                .transpose()?
                .flatten()
            {
                return Ok(Some((path, program)));
            }
        }
        Ok(None)
    }
}

/// The settings files that mflow made in any of the repository's worktrees.
pub fn made_files(worktree: &Worktree) -> Result<BTreeSet<PathBuf>> {
    Ok(Ledger::load(worktree.state.path())?.made().collect())
}

/// Files that are personal by their name, or mflow's own, are written even if git tracks them.
fn user_may_choose(project: &str) -> bool {
    !project.contains(".local.") && !project.contains("mflow")
}
