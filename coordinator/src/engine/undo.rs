//! Works out which changes an undo takes back, and what it leaves out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mflow_protocol::{
    Change, ChangeId, ChangeKind, Code, Error, RepoPath, Result, Selection, Timestamp, limits, text,
};

use super::{Engine, Found};
use crate::store::{File, Filter};
use crate::text::{Content, merge};

pub struct Undoing {
    pub tree: u32,
    /// Newest first.
    pub changes: Vec<Change>,
    /// What the caller is told of the rest.
    pub left_out: Vec<String>,
}

fn paths<'a>(changes: impl IntoIterator<Item = &'a Change>) -> BTreeSet<&'a RepoPath> {
    changes.into_iter().map(|change| &change.path).collect()
}

/// Some files of one commit.
struct Versions(BTreeMap<RepoPath, Found>);

impl Versions {
    fn of(&self, path: &RepoPath) -> Content {
        self.0.get(path).map_or(Content::ABSENT, |found| found.content.clone())
    }
}

impl Engine {
    pub(super) fn plan_undo(&mut self, selection: &Selection) -> Result<Undoing> {
        let filter = Filter { kept: Some(false), ..self.filter(selection)? };
        let (tree, mut changes) = (filter.tree, self.store.changes(&filter)?);
        // Picked by position, an undo is undone. Picked by author or path, it stays, or the second
        // `undo --agent` would bring back what the first took out.
        let is_by_position = selection.last.is_some() || !selection.changes.is_empty();
        changes.retain(|change| {
            !change.settled && (is_by_position || change.kind != ChangeKind::Undo)
        });
        let mut spared = BTreeSet::new();
        if !is_by_position {
            spared = self.following_head(tree, &changes);
        }
        // An agent is sent here in place of `git reset --hard`, which stops at the last commit.
        if !is_by_position && !selection.turn {
            spared.extend(self.in_head(tree, &changes)?);
        }
        let spared: Vec<_> = changes.extract_if(.., |it| spared.contains(&it.id)).collect();
        let mut left_out = Vec::new();
        let mut mention = |changes: BTreeSet<_>, line: &dyn Fn(String) -> String| {
            left_out.extend((!changes.is_empty()).then(|| line(text::some_of(changes))));
        };
        mention(paths(&spared), &|files| {
            format!("Not covered: changes to {files} that only followed HEAD, or are committed.")
        });
        let Some(oldest) = changes.last() else {
            let hint = match spared[..] {
                [] => "`mflow log` shows what is on record, and what is undone already",
                _ => {
                    "HEAD has these changes; to undo them anyway, give their numbers from `mflow log`"
                }
            };
            return Err(Error::new(Code::Incomplete, "there is nothing to undo").hint(hint));
        };
        mention(paths(changes.iter().filter(|it| it.kind == ChangeKind::Shell)), &|files| {
            format!(
                "{files} changed while a command ran, which may have been someone else's doing; `mflow undo --last 1` takes this undo back.\n\
                Not covered: what shell commands did to ignored files, to git, or outside the worktree."
            )
        });
        let since = Filter {
            tree,
            after: oldest.id,
            kept: Some(false),
            limit: Some(limits::PAGE),
            ..Filter::default()
        };
        let later =
            if filter.agents.is_empty() { Vec::new() } else { self.store.changes(&since)? };
        mention(paths(later.iter().filter(|it| it.agent.is_none())), &|files| {
            format!("Not covered: changes by an unknown author to {files}.")
        });
        Ok(Undoing { tree, changes, left_out })
    }

    fn versions_at<'a>(
        &mut self,
        tree: u32,
        commit: &str,
        changes: impl IntoIterator<Item = &'a Change>,
    ) -> Versions {
        let paths: Vec<_> = paths(changes).into_iter().cloned().collect();
        Versions(self.host.committed_files(self.trees.root(tree), &paths, commit))
    }

    /// The commands' changes that took a file from an earlier HEAD's version to the present one's.
    fn following_head(&mut self, tree: u32, changes: &[Change]) -> BTreeSet<ChangeId> {
        const EARLIER_HEADS: usize = 4;
        let mut open: Vec<_> = changes.iter().filter(|it| it.kind == ChangeKind::Shell).collect();
        let head = self.versions_at(tree, "HEAD", open.iter().copied());
        open.retain(|change| {
            change.after.is_some() && head.of(&change.path).version() == change.after
        });
        let mut following = BTreeSet::new();
        for moves_ago in 1..=EARLIER_HEADS {
            let then =
                self.versions_at(tree, &format!("HEAD@{{{moves_ago}}}"), open.iter().copied());
            let began_there = open.extract_if(.., |it| then.of(&it.path).version() == it.before);
            following.extend(began_there.map(|change| change.id));
        }
        following
    }

    /// For each file, the latest change that a commit has taken in and that no uncommitted one comes
    /// before, with all the earlier ones.
    fn in_head(&mut self, tree: u32, changes: &[Change]) -> Result<BTreeSet<ChangeId>> {
        /// A commit's time is in whole seconds, and a change is journaled a moment after it is made.
        const SLACK: Duration = Duration::from_secs(2);
        let Some(oldest) = changes.last() else { return Ok(BTreeSet::new()) };
        let since = Timestamp(oldest.time.0.saturating_sub(SLACK.as_secs() * 1000));
        let times = self.host.commit_times(self.trees.root(tree), since);
        let changes: Vec<_> = changes.iter().filter(|it| times.contains_key(&it.path)).collect();
        let head = self.versions_at(tree, "HEAD", changes.iter().copied());
        let mut by_file = BTreeMap::<_, Vec<&Change>>::new();
        changes.iter().for_each(|change| by_file.entry(&change.path).or_default().push(change));
        let mut committed = BTreeSet::new();
        for (path, changes) in by_file {
            let (file, head) = (File { tree, path: path.clone() }, head.of(path));
            let current = self.observe(&file)?.content;
            let pending = self.attribute(&file, &head, &current, limits::TRACED_CHANGES)?.changes();
            let pending: BTreeSet<_> = pending.iter().map(|change| change.id).collect();
            let first =
                changes.iter().rposition(|it| pending.contains(&it.id)).map_or(0, |at| at + 1);
            // A later change may have reached HEAD's version by throwing work away.
            let earlier =
                (first..changes.len()).filter(|at| changes[*at].time < times[path] + SLACK);
            for at in earlier {
                let (before, after) = (
                    self.store.content(changes[at].before)?,
                    self.store.content(changes[at].after)?,
                );
                // With nothing of the file uncommitted, later commits may have rewritten the change.
                if head == current || merge(&before, &head, &after).equals(&head) {
                    committed.extend(changes[at..].iter().map(|change| change.id));
                    break;
                }
            }
        }
        Ok(committed)
    }
}
