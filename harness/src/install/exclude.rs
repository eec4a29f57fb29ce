//! Keeps files that are for this machine alone out of `git status`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use mflow_client::worktree::Worktree;

use super::document::Addition;
use super::ledger::Ledger;

/// Git's own local ignore file, and a line for each file that mflow made in a worktree.
pub fn addition(
    worktree: &Worktree,
    worktrees: &[Worktree],
    ledger: &Ledger,
) -> Option<(PathBuf, Addition)> {
    let common = worktree.git_common.as_ref()?;
    let line = |path: PathBuf| {
        let relative = worktrees
            .iter()
            .filter_map(|worktree| path.strip_prefix(&worktree.top).ok())
            .min_by_key(|relative| relative.as_os_str().len());
        Some(format!("/{}", relative?.to_str()?))
    };
    let mut lines: BTreeSet<_> =
        ledger.made().filter(|path| !path.starts_with(common)).filter_map(line).collect();
    lines.extend(
        ledger
            .harnesses
            .contains(&crate::Harness::Claude)
            .then(|| "/.claude/settings.local.json".to_owned()),
    );
    (!lines.is_empty())
        .then(|| (common.join("info/exclude"), Addition::Lines(lines.into_iter().collect())))
}
