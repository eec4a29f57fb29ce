//! Everything that mflow takes from its environment. The libraries are handed the results.

use std::env;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mflow_client::worktree::Worktree;
use mflow_client::{Client, Launcher};
use mflow_harness::Environment;
use mflow_harness::install::Installer;
use mflow_platform::files::failed;
use mflow_platform::os;
pub use mflow_platform::os::own_program as program;
use mflow_protocol::{AgentId, Caller, Code, LeaseId, Result, text};
use mflow_supervisor::turns::Supervisor;
use mflow_supervisor::turns::control::Control;
use mflow_supervisor::worktrees::Worktrees;

pub const AGENT: &str = "MFLOW_AGENT";
/// The locks of the enclosing `mflow lock -- COMMAND`s.
pub const LEASES: &str = "MFLOW_LEASES";

pub const LAUNCHER: Launcher = Launcher::of(program);

/// Its work goes on if whoever reads the output leaves, as `head` does.
pub fn supervisor(worktree: &Worktree, jobs: usize) -> Result<Arc<Supervisor>> {
    crate::output::outlive_reader();
    mflow_supervisor::start(worktree.clone(), LAUNCHER, jobs)
}

pub fn environment() -> Environment {
    env::vars_os().collect()
}

/// A variable's text, unless it is blank.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn has_piped_input() -> bool {
    !std::io::stdin().is_terminal()
}

#[derive(Clone)]
pub struct Context {
    pub cwd: PathBuf,
    pub worktree: Worktree,
    name: Option<AgentId>,
}

impl Context {
    pub fn new(folder: Option<&Path>, name: Option<AgentId>) -> Result<Self> {
        let folder = folder.unwrap_or(Path::new("."));
        let cwd = folder.join("").canonicalize();
        let cwd = cwd.map_err(|error| {
            failed(Code::Usage, "work in", folder, &error).hint("name a folder that exists")
        })?;
        let from_variable = || {
            env::var(AGENT)
                .ok()
                .filter(|name| !name.trim().is_empty())
                .map(AgentId::try_from)
                .transpose()
        };
        Ok(Self {
            worktree: Worktree::active_around(&cwd).unwrap_or_else(|| Worktree::around(&cwd)),
            cwd,
            name: name.map_or_else(from_variable, |name| Ok(Some(name)))?,
        })
    }

    /// For switching mflow on: a repository inside another that has it on gets its own.
    pub fn innermost(self) -> Self {
        Self { worktree: Worktree::around(&self.cwd), ..self }
    }

    pub fn client(&self) -> Client {
        Client::new(self.worktree.clone(), LAUNCHER)
    }

    pub fn name(&self) -> Option<AgentId> {
        self.name.clone()
    }

    pub fn caller(&self) -> Caller {
        let words = || env::args_os().skip(1).map(|word| text::from_path(word.as_ref())).collect();
        self.name().map_or_else(
            || Caller::Process { words: words(), parent: os::parent_pid() },
            Caller::Named,
        )
    }

    pub fn enclosing_leases(&self) -> Vec<LeaseId> {
        env::var(LEASES)
            .unwrap_or_default()
            .split(',')
            .filter_map(|id| id.to_owned().try_into().ok())
            .collect()
    }

    pub fn installer(&self) -> Result<Installer> {
        Installer::new(&program(), &environment())
    }

    pub fn worktrees(&self) -> Result<Worktrees> {
        Worktrees::new(self.control()?.store, self.worktree.clone())
    }

    pub fn in_worktree(self, target: Option<&str>) -> Result<Self> {
        let Some(target) = target else { return Ok(self) };
        let worktree = self.worktrees()?.locate(&self.cwd, target)?;
        Ok(Self { cwd: worktree.top.clone(), worktree, ..self })
    }

    pub fn control(&self) -> Result<Control> {
        Control::open(self.worktree.clone(), LAUNCHER)
    }
}
