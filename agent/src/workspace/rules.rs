//! What a command may touch.

use std::path::{Path, PathBuf};

use ignore::gitignore::Gitignore;
use mflow_client::worktree::{COORDINATOR, Worktree};
use mflow_harness::Environment;
use mflow_platform::sandbox::Rules;
use mflow_protocol::{SETTINGS, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Reads the worktree and the system's programs.
    Look,
    /// Reads anything, and writes build output.
    Verify,
    /// Anything but the repository, whose build output is again open. It needs mounts.
    Outside,
    Develop {
        git: bool,
        network: bool,
    },
}

const SYSTEM: [&str; 13] = [
    "/bin",
    "/sbin",
    "/usr",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/opt",
    "/nix",
    "/proc",
    "/sys",
    "/dev/urandom",
    "/dev/random",
];
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/ptmx", "/dev/pts"];
const CACHES: [&str; 7] = [
    ".cache",
    ".npm",
    ".cargo/registry",
    ".cargo/git",
    "go/pkg",
    ".m2/repository",
    ".gradle/caches",
];

pub fn rules_for(
    reach: Reach,
    worktree: &Worktree,
    environment: &Environment,
    scratch: &Path,
    also_writable: &[PathBuf],
) -> Rules {
    let (top, home) = (&worktree.top, environment.home());
    let in_home = |name: &Path| home.as_ref().map(|home| home.join(name));
    let mut readable = vec![PathBuf::from("/")];
    let mut writable: Vec<_> = DEVICES.iter().map(PathBuf::from).chain([scratch.into()]).collect();
    let (mut protected, mut exposed) = (Vec::new(), Vec::new());
    match reach {
        Reach::Look => {
            readable = SYSTEM.iter().map(PathBuf::from).chain([top.clone()]).collect();
            readable.extend(worktree.git_common.clone());
            readable.extend(environment.search_path().iter().flat_map(std::env::split_paths));
            readable.extend(in_home(".gitconfig".as_ref()));
            readable.extend(environment.config_home().map(|config| config.join("git")));
        }
        Reach::Verify => writable.extend(build_output(top)),
        Reach::Outside => {
            writable = vec![PathBuf::from("/")];
            protected.extend([top.clone()].into_iter().chain(worktree.git_common.clone()));
            exposed.extend(build_output(top));
        }
        Reach::Develop { git, .. } => {
            writable.push(top.clone());
            writable.extend(CACHES.iter().filter_map(|name| in_home(name.as_ref())));
            let is_apart = |shared: &&Path| {
                !top.starts_with(shared)
                    && !home.as_ref().is_some_and(|home| home.starts_with(shared))
            };
            writable.extend(
                ["/tmp", "/dev/shm"]
                    .map(Path::new)
                    .into_iter()
                    .filter(is_apart)
                    .map(Path::to_owned),
            );
            writable.extend(also_writable.iter().filter_map(|path| match path.strip_prefix("~") {
                Ok(rest) => in_home(rest),
                Err(_) => Some(top.join(path)),
            }));
            match git {
                true => writable.extend(worktree.git_common.clone()),
                false => protected.extend(SETTINGS.map(|name| top.join(name))),
            }
        }
    }
    let encode = |paths: Vec<PathBuf>| paths.iter().map(|path| text::from_path(path)).collect();
    Rules {
        readable: encode(readable),
        writable: encode(writable),
        protected: encode(protected),
        exposed: encode(exposed),
        // The state holds the room's keys, every journaled file, and the way to the supervisor.
        hidden: encode(vec![worktree.state.path().to_owned()]),
        unhidden: encode(
            ["active", COORDINATOR.socket, COORDINATOR.address]
                .map(|it| worktree.state.file(it))
                .into(),
        ),
        listable: Vec::new(),
        network: matches!(reach, Reach::Outside | Reach::Develop { network: true, .. }),
        local_sockets: matches!(reach, Reach::Develop { .. }),
    }
}

/// The folders at the top that git ignores, such as `target`.
fn build_output(top: &Path) -> impl Iterator<Item = PathBuf> {
    let (ignored, _) = Gitignore::new(top.join(".gitignore"));
    let entries = std::fs::read_dir(top).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| {
        entry.file_type().is_ok_and(|kind| kind.is_dir())
            && SETTINGS.iter().all(|name| !Path::new(name).starts_with(entry.file_name()))
    });
    folders.map(|entry| entry.path()).filter(move |path| ignored.matched(path, true).is_ignore())
}
