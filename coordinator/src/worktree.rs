//! Finds the worktree that a path belongs to, and that worktree's state.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::io::ErrorKind::NotADirectory;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use mflow_protocol::{
    Code, Error, Glob, Place, RepoPath, Result, Root, SETTINGS, Selection, Shape, text,
};

use crate::files::{failed, remove_if_present, shown};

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

/// Resolves an absolute path as the OS would, also where its tail doesn't exist yet.
pub fn resolve(path: &Path) -> PathBuf {
    const MOST_LINKS: usize = 40;
    if let Ok(real) = path.canonicalize() {
        return real;
    }
    let (mut resolved, mut links) = (PathBuf::from("/"), 0);
    let mut rest = path.to_owned();
    loop {
        let mut components = rest.components();
        let Some(component) = components.next() else { return resolved };
        let mut tail = components.as_path().to_owned();
        match component {
            Component::RootDir => resolved = PathBuf::from("/"),
            Component::ParentDir => drop(resolved.pop()),
            Component::Normal(name) => match resolved.join(name).read_link() {
                Ok(target) if links < MOST_LINKS => (tail, links) = (target.join(tail), links + 1),
                _ => resolved.push(name),
            },
            Component::CurDir | Component::Prefix(_) => {}
        }
        rest = tail;
    }
}

fn path_in(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes.trim_ascii()).into()
}

/// The folder that a `.git` file, as a linked worktree has, points to.
fn linked_git_dir(top: &Path) -> Option<PathBuf> {
    Some(top.join(path_in(fs::read(top.join(".git")).ok()?.strip_prefix(b"gitdir:")?)))
}

fn git_common_dir(top: &Path) -> Option<PathBuf> {
    let dot_git = top.join(".git");
    if dot_git.symlink_metadata().ok()?.is_dir() {
        return Some(dot_git);
    }
    let own = linked_git_dir(top).or(dot_git.is_dir().then_some(dot_git))?;
    Some(resolve(
        &fs::read(own.join("commondir")).map_or(own.clone(), |common| own.join(path_in(&common))),
    ))
}

pub fn git_dir(top: &Path) -> PathBuf {
    linked_git_dir(top).unwrap_or_else(|| top.join(".git"))
}

impl Worktree {
    fn of_git(top: &Path) -> Option<Self> {
        let common = git_common_dir(top)?;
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
        let listed = self
            .git_common
            .iter()
            .flat_map(|common| fs::read_dir(common.join("worktrees")))
            .flatten()
            .flatten();
        let linked = listed.filter_map(|entry| {
            let dot_git = entry
                .path()
                .join(OsStr::from_bytes(fs::read(entry.path().join("gitdir")).ok()?.trim_ascii()));
            Some(resolve(dot_git.parent()?))
        });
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
            return Err(crate::client::inactive(self));
        }
        let path = resolve(&cwd.join(name));
        let is_folder = name.as_os_str().as_bytes().ends_with(b"/") || path.is_dir();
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

/// Whether the file at `path` in `top` is one of the [`SETTINGS`], or one is a link to it.
pub fn is_setting(top: &Path, path: &RepoPath) -> bool {
    let full = top.join(path.to_path());
    path.is_setting()
        || SETTINGS.iter().any(|setting| full.starts_with(resolve(&top.join(setting))))
}

/// Whether `folder` is this user's alone.
pub fn is_private(folder: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    folder.symlink_metadata().is_ok_and(|metadata| {
        metadata.is_dir() && metadata.uid() == user && metadata.mode() & 0o077 == 0
    })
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
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            fs::set_permissions(&self.0, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_resolve_through_links_dots_and_missing_tails() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        fs::create_dir_all(top.join("real/deep")).unwrap();
        for (link, target) in [("link", "real/deep"), ("dangling", "real/new"), ("loop", "loop")] {
            std::os::unix::fs::symlink(target, top.join(link)).unwrap();
        }
        let resolved = |path| resolve(&top.join(path)).strip_prefix(&top).unwrap().to_owned();
        assert_eq!(resolved("link/../a/./b"), Path::new("real/a/b"));
        assert_eq!(resolved("dangling"), Path::new("real/new"));
        assert_eq!(resolved("missing/../link/x"), Path::new("real/deep/x"));
        assert_eq!(resolved("loop/x"), Path::new("loop/x"));
    }
}
