//! Everything that mflow takes from its environment. The libraries are handed the results.

use std::env;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use mflow_agent::install::Installer;
use mflow_coordinator::client::{Client, Launcher};
use mflow_coordinator::files::{failed, shown};
use mflow_coordinator::worktree::Worktree;
use mflow_protocol::{AgentId, Caller, Code, Error, LeaseId, Result, text};

pub const AGENT: &str = "MFLOW_AGENT";
/// The locks of the enclosing `mflow lock -- COMMAND`s.
pub const LEASES: &str = "MFLOW_LEASES";

pub const LAUNCHER: Launcher = Launcher { program, environment: coordinator_environment };

/// This program's file. If it was replaced while this ran, that is the new one.
pub fn program() -> PathBuf {
    let path = text::from_path(&env::current_exe().unwrap_or_else(|_| "mflow".into()));
    text::to_path(path.trim_end_matches(" (deleted)"))
}

/// The coordinator outlives whoever starts it, so it gets none of their keys.
fn coordinator_environment() -> Vec<(OsString, OsString)> {
    let is_needed = |name: &str| {
        [
            "PATH",
            "HOME",
            "TMPDIR",
            "XDG_CONFIG_HOME",
            "XDG_STATE_HOME",
            "SSL_CERT_FILE",
            "SSL_CERT_DIR",
            "MFLOW_LOG",
        ]
        .contains(&name)
            || name.starts_with("GIT_CONFIG")
    };
    env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_needed)).collect()
}

/// A variable that names a folder, unless it is empty or relative.
pub fn folder_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// Where mflow keeps what belongs to no repository.
pub fn user_state() -> Option<PathBuf> {
    folder_in("XDG_STATE_HOME")
        .or_else(|| Some(folder_in("HOME")?.join(".local/state")))
        .map(|state| state.join("mflow"))
}

/// A variable's text, unless it is blank.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub fn has_piped_input() -> bool {
    !std::io::stdin().is_terminal()
}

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
            || Caller::Process { words: words(), parent: std::os::unix::process::parent_id() },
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
        // A package manager's link on PATH outlives the versioned file that it points to.
        let real = program();
        let program = which::which("mflow")
            .ok()
            .filter(|link| link.canonicalize().is_ok_and(|target| target == real))
            .unwrap_or(real);
        let not_text = || {
            Error::new(
                Code::Config,
                format!("settings can't name {}: it is not UTF-8", shown(&program)),
            )
            .hint("move mflow to another folder")
        };
        let home = folder_in("HOME");
        let in_home = |name| home.as_ref().map(|home| home.join(name));
        Ok(Installer {
            program: program.to_str().ok_or_else(not_text)?.to_owned(),
            codex_home: folder_in("CODEX_HOME").or_else(|| in_home(".codex")),
            user_state: user_state(),
            search_path: env::var_os("PATH"),
            home,
        })
    }
}
