//! Hooks a worktree as git makes it, for the harnesses that read only that worktree's own files.

use std::collections::BTreeSet;

use mflow_client::worktree::Worktree;
use mflow_platform::files::{resolve, shown};
use mflow_platform::git::Git;
use mflow_platform::settings::read_settings;

use super::Task;
use super::document::Addition;
use crate::Harness;

const HEADER: &str =
    "#!/bin/sh\n# Written by `mflow activate`: gives each new worktree the harnesses' hooks.\n";

/// Git's post-checkout hook, or if that is someone else's, what the user must do instead.
pub fn task(
    worktree: &Worktree,
    harnesses: &BTreeSet<Harness>,
    program: &str,
) -> Result<Option<Task>, String> {
    let is_needed =
        harnesses.iter().any(|harness| !matches!(harness, Harness::Claude | Harness::Gemini));
    let Some(common) = worktree.git_common.as_ref().filter(|_| is_needed) else { return Ok(None) };
    let Ok(path) = Git::new(&worktree.top).path("hooks/post-checkout").map(|path| resolve(&path))
    else {
        return Ok(None);
    };
    let existing = read_settings(&path).map_err(|error| error.message)?;
    if !path.starts_with(common)
        || existing.as_ref().is_some_and(|script| !script.starts_with(HEADER))
    {
        let is_added = existing.is_some_and(|script| script.contains("hook-worktrees"));
        let step = format!(
            "add `mflow hook-worktrees` to {}, or run `mflow activate` in each worktree that you make",
            shown(&path)
        );
        return if is_added { Ok(None) } else { Err(step) };
    }
    // In a new worktree, the previous HEAD is all zeros.
    let program = shlex::try_quote(program).unwrap_or_default();
    let script =
        format!("{HEADER}case $1 in *[!0]*) ;; *) {program} hook-worktrees || true ;; esac\n");
    Ok(Some(Task { path, is_shared: false, addition: Addition::File(script) }))
}
