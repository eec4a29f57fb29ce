//! Where file tools may go.

use std::path::{Path, PathBuf};

use mflow_client::worktree::{Worktree, is_setting};
use mflow_platform::files::{resolve, shown};
use mflow_protocol::{Error, Place, Result, Shape};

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
    if is_setting(&worktree.top, &place.path) { Err(off_limits(name)) } else { Ok(place) }
}

fn off_limits(name: &Path) -> Error {
    Error::refused(format!("{} belongs to git, mflow or a harness", shown(name)))
        .hint("leave it to the user, and say what you needed")
}
