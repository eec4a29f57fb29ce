//! How each worktree stands to the branch that it lands on.

use std::collections::BTreeSet;
use std::path::Path;

use mflow_platform::git::{self, Git, branch, git_dir};
use mflow_protocol::{RepoPath, Result, Root};
use serde::Serialize;

use super::{Managed, Worktrees, submodules};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    /// Absent for one that is not in mflow's care.
    pub name: Option<String>,
    pub managed: bool,
    pub path: Root,
    pub exists: bool,
    /// Absent if HEAD is detached.
    pub branch: Option<String>,
    pub target: Option<String>,
    pub dirty: bool,
    pub dirty_files: Vec<RepoPath>,
    pub ahead: u64,
    pub behind: u64,
    /// Such as `rebase`.
    pub operation: Option<&'static str>,
    /// Files that another worktree has changed too.
    pub overlaps: Vec<RepoPath>,
    #[serde(skip)]
    changed: BTreeSet<RepoPath>,
}

impl Standing {
    /// What is here and not on its target, in words.
    pub fn work(&self) -> Option<String> {
        let amounts = [
            (self.dirty_files.len(), "uncommitted file"),
            (self.ahead as usize, "unlanded commit"),
        ];
        let amounts = amounts
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, noun)| mflow_protocol::text::count(count, noun));
        amounts
            .chain(self.operation.map(|operation| format!("an unfinished {operation}")))
            .reduce(|a, b| format!("{a} and {b}"))
    }
}

pub fn operation(top: &Path) -> Option<&'static str> {
    git::operation(top).or_else(|| git_dir(top).join("BISECT_LOG").exists().then_some("bisection"))
}

impl Worktrees {
    /// Every worktree, the main one first.
    pub fn standings(&self) -> Result<Vec<Standing>> {
        let (managed, main) = (self.all()?, self.here.main());
        let mut others: Vec<_> = self.here.all().into_iter().map(|worktree| worktree.top).collect();
        others.retain(|top| managed.iter().all(|it| it.top() != *top));
        others.sort_by_key(|top| (top != main, top.clone()));
        let others = others.iter().map(|top| self.standing_at(top, None));
        let mut all =
            others.chain(managed.iter().map(|it| self.standing(it))).collect::<Result<Vec<_>>>()?;
        let (mut once, mut twice) = (BTreeSet::new(), BTreeSet::new());
        twice.extend(
            all.iter().flat_map(|it| &it.changed).filter(|path| !once.insert(*path)).cloned(),
        );
        all.iter_mut()
            .for_each(|it| it.overlaps = it.changed.intersection(&twice).cloned().collect());
        Ok(all)
    }

    pub fn standing(&self, managed: &Managed) -> Result<Standing> {
        self.standing_at(&managed.top(), Some(managed))
    }

    /// The commits that only this worktree, or the branch that goes with it, may be keeping.
    pub(super) fn tips(&self, top: &Path, managed: Option<&Managed>) -> Vec<String> {
        let head = top.join(".git").exists().then(|| Git::new(top).resolve("HEAD")).flatten();
        let own = managed
            .and_then(|it| self.git().resolve(&format!("refs/heads/{}", it.own_branch.as_ref()?)));
        let mut tips: Vec<_> = head.into_iter().chain(own).collect();
        tips.dedup();
        tips
    }

    fn dirty_files(&self, top: &Path) -> Result<Vec<RepoPath>> {
        let (git, mut files) = (Git::new(top), BTreeSet::from_iter(submodules::changed(top)?));
        let uncommitted = git.uncommitted(None)?;
        let new = uncommitted.iter().filter(|it| it.untracked).map(|it| it.path.clone());
        let links = git.stand_ins(&new.collect::<Vec<_>>())?;
        files.extend(uncommitted.into_iter().map(|it| it.path).filter(|it| !links.contains(it)));
        files.extend(submodules::with_work(top, self.here.main())?);
        Ok(files.into_iter().collect())
    }

    fn standing_at(&self, top: &Path, managed: Option<&Managed>) -> Result<Standing> {
        let (git, exists, tips) = (self.git(), top.join(".git").exists(), self.tips(top, managed));
        let target = managed.map(|it| it.target.clone()).or_else(|| branch(self.here.main()));
        // With its target deleted, nothing counts as landed.
        let landed: Vec<_> = target
            .iter()
            .filter_map(|target| git.resolve(&format!("refs/heads/{target}")))
            .collect();
        let count = |these: &[String], not: &[String]| match these {
            [] => Ok(0),
            _ => {
                let words = ["rev-list", "--count"]
                    .into_iter()
                    .chain(these.iter().map(String::as_str))
                    .chain(["--not"]);
                git.word(words.chain(not.iter().map(String::as_str)), &[])
                    .map(|count| count.parse().unwrap_or(u64::MAX))
            }
        };
        let mut dirty_files = if exists { self.dirty_files(top)? } else { Vec::new() };
        dirty_files.extend(managed.iter().flat_map(|it| it.changed_copies()));
        let committed = landed.first().zip(tips.first()).map(|(landed, tip)| {
            git.paths(["diff", "--name-only", "-z", "--no-renames", &format!("{landed}...{tip}")])
                .unwrap_or_default()
        });
        Ok(Standing {
            name: managed.map(|it| it.name.clone()),
            managed: managed.is_some(),
            path: Root::new(top),
            exists,
            branch: branch(top),
            target,
            dirty: !dirty_files.is_empty(),
            ahead: count(&tips, &landed)?,
            behind: if tips.is_empty() { 0 } else { count(&landed, &tips[..1])? },
            operation: operation(top),
            overlaps: Vec::new(),
            changed: committed.into_iter().flatten().chain(dirty_files.clone()).collect(),
            dirty_files,
        })
    }
}
