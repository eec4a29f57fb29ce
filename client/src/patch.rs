//! Puts a patch's paths in a worktree.

use std::path::Path;

use mflow_platform::files::shown;
use mflow_protocol::{Code, Error, FilePatch, Result, text};
use mflow_text::patch::parse;

use crate::worktree::Worktree;

/// Parses a patch whose paths start at `cwd`, and confines it to the worktree.
pub fn place_patch(patch: &str, worktree: &Worktree, cwd: &Path) -> Result<Vec<FilePatch>> {
    let confine = |error: Error| match error.code {
        Code::Usage => Error { code: Code::Refused, ..error }
            .hint("nothing was written; a patch can change only the worktree's own files"),
        _ => error,
    };
    let place = |file: FilePatch<String>| {
        let is_removal =
            matches!(file, FilePatch::Delete { .. } | FilePatch::Update { move_to: Some(_), .. });
        file.try_map(|name| {
            let name = text::to_path(&name);
            if is_removal && cwd.join(&name).is_symlink() {
                return Err(Error::refused(format!(
                    "{} is a link, which a patch can't delete or move",
                    shown(&name)
                ))
                .hint("nothing was written; use `rm` or `mv`"));
            }
            worktree.own(cwd, &name).map_err(confine)
        })
    };
    parse(patch)?.into_iter().map(place).collect()
}
