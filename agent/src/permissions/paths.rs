//! Where file tools may go.

use std::path::{Path, PathBuf};

use mflow_coordinator::files::shown;
use mflow_coordinator::worktree::{Worktree, resolve};
use mflow_protocol::{Error, Place, Result, SETTINGS, Shape};

/// The real path of `name`, if it is in the worktree and not in git's or mflow's own folder.
pub fn readable(worktree: &Worktree, cwd: &Path, name: &Path) -> Result<PathBuf> {
    let path = resolve(&cwd.join(name));
    match worktree.place(&path, Shape::File)? {
        Some(_) => Ok(path),
        None if path.starts_with(&worktree.top) => Err(off_limits(name)),
        None => Err(Error::refused(format!("{} is outside the worktree", shown(name)))
            .hint(format!("file tools work only in {}", shown(&worktree.top)))),
    }
}

pub fn writable(worktree: &Worktree, cwd: &Path, name: &Path) -> Result<Place> {
    let path = readable(worktree, cwd, name)?;
    let place = worktree.place(&path, Shape::File)?.ok_or_else(|| off_limits(name))?;
    let folded = format!("/{}/", place.path.key().names().collect::<Vec<_>>().join("/"));
    // A setting may be a link to a file that has an innocent name.
    let is_setting = |setting: &&str| {
        folded.contains(&format!("/{setting}/"))
            || path.starts_with(resolve(&worktree.top.join(setting)))
    };
    if SETTINGS.iter().any(is_setting) { Err(off_limits(name)) } else { Ok(place) }
}

fn off_limits(name: &Path) -> Error {
    Error::refused(format!("{} belongs to git, mflow or a harness", shown(name)))
        .hint("leave it to the user, and say what you needed")
}
