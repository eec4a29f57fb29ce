//! Finds the worktree that a path belongs to, and that worktree's state.

use std::fs;
use std::io::ErrorKind::NotADirectory;
use std::path::{Path, PathBuf};

use mflow_platform::files::{
    create_private_folder, failed, is_private, remove_if_present, resolve, set_mode, shown,
};
use mflow_platform::git;
use mflow_platform::socket::Endpoint;
use mflow_protocol::{
    Code, Error, Glob, Place, RepoPath, Result, Root, SETTINGS, Selection, Shape, text,
};

pub const COORDINATOR: Endpoint = Endpoint { socket: "socket", address: "address" };
/// It is never deleted: a lock on a deleted file would keep nobody out.
pub const COORDINATOR_LOCK: &str = "coordinator.lock";
pub const COORDINATOR_LOG: &str = "coordinator.log";

/// A checkout of a repository, or a plain folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Worktree {
    pub top: PathBuf,
    /// The git folder that all of a repository's worktrees share.
    pub git_common: Option<PathBuf>,
    pub state: StateDir,
}

/// Where one coordinator keeps everything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateDir(PathBuf);

impl Worktree {
    fn of_git(top: &Path) -> Option<Self> {
        let common = git::common_dir(top)?;
        Some(Self {
            top: top.to_owned(),
            state: StateDir(common.join("mflow")),
            git_common: Some(common),
        })
    }

    fn plain(top: &Path) -> Self {
        Self { top: top.to_owned(), git_common: None, state: StateDir(top.join(".mflow/state")) }
    }

    /// A state folder that arrived with a clone or an archive is not private, and counts for nothing.
    fn of_folder(top: &Path) -> Option<Self> {
        Some(Self::plain(top)).filter(|Self { state, .. }| {
            let is_closed = |error: std::io::Error| error.kind() != NotADirectory;
            is_private(&state.0) || (state.0.is_dir() && state.0.read_dir().is_err_and(is_closed))
        })
    }

    /// The worktree whose top is `top`, whatever lies around it.
    pub fn at(top: &Path) -> Self {
        Self::of_git(top).unwrap_or_else(|| Self::plain(top))
    }

    /// The innermost worktree with mflow switched on that holds the resolved `path`.
    pub fn active_around(path: &Path) -> Option<Self> {
        let is_on = |worktree: &Self| worktree.state.is_active();
        path.ancestors().find_map(|top| {
            Self::of_git(top).filter(is_on).or_else(|| Self::of_folder(top).filter(is_on))
        })
    }

    /// The innermost worktree that holds the resolved `folder`, or else that folder as a plain one.
    pub fn around(folder: &Path) -> Self {
        let at = |top| {
            Self::of_folder(top)
                .filter(|plain| plain.state.is_active())
                .or_else(|| Self::of_git(top))
                .or_else(|| Self::of_folder(top))
        };
        folder.ancestors().find_map(at).unwrap_or_else(|| Self::plain(folder))
    }

    pub fn root(&self) -> Root {
        Root::new(&self.top)
    }

    /// The folder that stands for the repository: its main worktree, where git says which that is.
    pub fn main(&self) -> &Path {
        match &self.git_common {
            Some(common) if common.ends_with(".git") => common.parent().unwrap_or(common),
            Some(common) => common,
            None => &self.top,
        }
    }

    /// Every worktree of the repository that is still on disk, this one first.
    pub fn all(&self) -> Vec<Self> {
        let linked = self.git_common.iter().flat_map(|common| git::linked_worktrees(common));
        let others = std::iter::once(self.main().to_owned())
            .chain(linked)
            .filter_map(|top| Self::of_git(&top));
        std::iter::once(self.clone())
            .chain(others.filter(|other| other.state == self.state && other.top != self.top))
            .collect()
    }

    /// The resolved `path`, unless it is outside the worktree or belongs to git or mflow.
    pub fn place(&self, path: &Path, shape: Shape) -> Result<Option<Place>> {
        let Ok(relative) = path.strip_prefix(&self.top) else { return Ok(None) };
        if relative.iter().any(|name| name.eq_ignore_ascii_case(".git"))
            || path.starts_with(&self.state.0)
        {
            return Ok(None);
        }
        Ok(Some(Place { root: self.root(), path: RepoPath::from_relative(relative)?, shape }))
    }

    /// A file or folder that a person named from `cwd`, in any worktree of this repository.
    pub fn named(&self, cwd: &Path, name: &Path) -> Result<Place> {
        if name.as_os_str().is_empty() {
            return Err(Error::usage("a path can't be empty"));
        }
        if !self.state.is_active() {
            return Err(inactive(self));
        }
        let path = resolve(&cwd.join(name));
        let is_folder = name.as_os_str().as_encoded_bytes().ends_with(b"/") || path.is_dir();
        let owner = Self::active_around(&path).filter(|owner| owner.state == self.state);
        let place = owner
            .map(|owner| owner.place(&path, if is_folder { Shape::Folder } else { Shape::File }));
        place.transpose()?.flatten().ok_or_else(|| {
            Error::usage(format!(
                "{} is outside the worktree, so mflow doesn't guard it",
                shown(&path)
            ))
            .hint(format!(
                "name a path in {}, or choose another repository with -C",
                shown(&self.top)
            ))
        })
    }

    /// This worktree's journal, or the part of it that is about `names`.
    pub fn selection(&self, cwd: &Path, names: &[impl AsRef<Path>]) -> Result<Selection> {
        let paths = names.iter().map(|name| self.own(cwd, name.as_ref()).map(|place| place.path));
        Ok(Selection { paths: paths.collect::<Result<_>>()?, ..Selection::all(self.root()) })
    }

    /// Like [`Self::named`], in this worktree only.
    pub fn own(&self, cwd: &Path, name: &Path) -> Result<Place> {
        let place = self.named(cwd, name)?;
        match place.root == self.root() {
            true => Ok(place),
            false => Err(Error::usage(format!("{} is in another worktree", shown(name)))
                .hint("choose that one with -C")),
        }
    }

    /// A glob typed from `cwd`. Its literal folders are resolved like any path.
    pub fn globbed(&self, cwd: &Path, pattern: &Path) -> Result<Place> {
        let text = text::from_path(pattern);
        let names: Vec<_> = text.split('/').collect();
        let literal = names.iter().take_while(|name| Glob::is_literal(name)).count();
        // Frameworks name folders `[id]`, and whoever names one that exists means it.
        if literal == names.len() || (!text.contains(['*', '?']) && cwd.join(pattern).exists()) {
            return self.named(cwd, pattern);
        }
        let folder: String = names[..literal].iter().flat_map(|name| [name, "/"]).collect();
        let folder = self.named(cwd, &Path::new(".").join(text::to_path(&folder)))?;
        let mut rest = names[literal..].join("/");
        if rest.ends_with('/') {
            rest.push_str("**");
        }
        let prefix = Glob::escape(folder.path.as_str());
        let names: Vec<_> = prefix
            .split('/')
            .chain(rest.split('/'))
            .filter(|name| !matches!(*name, "" | "."))
            .collect();
        let place = Place { path: names.join("/").parse()?, shape: Shape::Glob, ..folder };
        place.scope().map(|_| place)
    }
}

pub fn inactive(worktree: &Worktree) -> Error {
    Error::new(Code::Inactive, format!("mflow is off in {}", shown(&worktree.top)))
        .hint("run `mflow activate`")
}

/// Whether the file at `path` in `top` is one of the [`SETTINGS`], or one is a link to it.
pub fn is_setting(top: &Path, path: &RepoPath) -> bool {
    let full = top.join(path.to_path());
    path.is_setting()
        || SETTINGS.iter().any(|setting| {
            let mut names = with_links_inside(top.join(setting));
            names.any(|name| full.starts_with(resolve(&name)))
        })
}

/// A folder of settings is often a real one, in which `settings.json` is a link.
fn with_links_inside(setting: PathBuf) -> impl Iterator<Item = PathBuf> {
    let entries = std::fs::read_dir(&setting).into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_symlink()));
    links.map(|entry| entry.path()).chain([setting])
}

impl StateDir {
    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn is_active(&self) -> bool {
        // State that can't be read may be on, and must not pass for off in silence.
        self.file("active").try_exists().unwrap_or_else(|error| error.kind() != NotADirectory)
    }

    pub fn create(&self) -> Result<()> {
        let create = || {
            fs::create_dir_all(self.0.parent().unwrap_or(&self.0))?;
            create_private_folder(&self.0)?;
            set_mode(&self.0, 0o700)?;
            // A plain folder may become a repository later.
            if self.file(".gitignore").exists() {
                Ok(())
            } else {
                fs::write(self.file(".gitignore"), "*\n")
            }
        };
        create().map_err(|error| failed(Code::Unavailable, "create", &self.0, &error))
    }

    pub fn switch(&self, on: bool) -> Result<()> {
        let marker = self.file("active");
        if on {
            self.create()?;
        }
        let switched = if on { fs::write(&marker, "") } else { remove_if_present(&marker) };
        switched.map_err(|error| failed(Code::Unavailable, "change", &marker, &error))
    }

    /// Stores that were found corrupt, and kept.
    pub fn set_aside_stores(&self) -> Vec<PathBuf> {
        let entries =
            fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path());
        entries
            .filter(|path| path.extension().is_some_and(|extension| extension == "corrupt"))
            .collect()
    }
}
