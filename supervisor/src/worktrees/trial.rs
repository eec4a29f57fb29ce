//! Moves a worktree onto its target for a landing's checks, and back if it doesn't land.

use std::collections::HashSet;

use bstr::ByteSlice;
use mflow_platform::git::{Git, branch};

use mflow_protocol::{Code, Error, RepoPath, Result, Unsure, text};

use super::leftovers::{self, Leftovers};
use super::rebase::{Rebased, contains, dropped_start, has_work_of, rebase, rebase_from};
use super::snapshot::Snapshot;
use super::status::operation;
use super::{Managed, Saved, Underway, Worktrees, submodules};
use crate::turns::Setback;

pub struct TrialRules {
    pub message: String,
    pub is_for_agent: bool,
    pub unsure: Option<Unsure>,
    pub is_checked: bool,
    pub is_by_hand: bool,
}

/// A worktree that has been moved to `commit`, which is on top of `onto`.
pub struct Prepared {
    pub onto: String,
    pub commit: String,
    pub files: Vec<RepoPath>,
    /// The leftovers of an earlier check that had to make way.
    pub saved: Option<Saved>,
}

/// How a step of a landing went, if nothing was in its way that its agent couldn't mend.
pub enum Tried<T> {
    Done(T),
    SetBack(Setback),
}

impl Worktrees {
    pub(super) fn prepare(
        &self,
        managed: &mut Managed,
        terms: &TrialRules,
    ) -> Result<Tried<Prepared>> {
        let TrialRules { is_for_agent, is_checked, .. } = *terms;
        self.recover(managed)?;
        let (git, onto, name) =
            (managed.git()?, self.target_commit(managed)?, managed.name.clone());
        if let Some(operation) = operation(&managed.top()) {
            return Err(Error::refused(format!("{name} is in the middle of a {operation}"))
                .hint("finish or abort that first"));
        }
        if branch(&managed.top()).as_ref() == Some(&managed.target) {
            return Err(Error::usage(format!("{name} has its own target checked out"))
                .hint("choose another with --onto"));
        }
        if let Some(setback) = managed.unresolved() {
            return Ok(Tried::SetBack(setback));
        }
        submodules::prepare_landing(&managed.top(), self.here.main())?;
        let (before, left) = managed.work_to_land(&git, terms)?;
        if before.staged.is_none() {
            return Err(Error::refused(format!(
                "git has a conflict in {name} that is not resolved"
            ))
            .hint(format!(
                "in {}, `git status` lists the files; resolve and `git add` them",
                managed.path
            )));
        }
        let (commit, conflicts) =
            match managed.rebased(&git, &before.commit, &onto, terms.is_by_hand)? {
                Rebased::Commit(commit) => (commit, Vec::new()),
                Rebased::Conflict { paths, .. } if !is_for_agent => {
                    return Ok(Tried::SetBack(conflict(managed, &paths)));
                }
                Rebased::Conflict { tree, paths } => {
                    self.save_work(managed, Some(&before))?;
                    (git.commit_tree(&tree, &[&onto], b"Conflicts")?, paths)
                }
            };
        let files = git.changed_between(&onto, &commit);
        let touched =
            git.paths(["log", "--format=", "--name-only", "-z", &format!("{onto}..{commit}")])?;
        if let Some(path) = touched.iter().find(|path| managed.included.contains_key(path)) {
            return Err(Error::refused(format!(
                "{name} has committed {path}, which .worktreeinclude only lends it"
            ))
            .hint("take it out of the commits"));
        }
        managed.leftovers.take_if(|_| left.is_empty());
        managed.landing = Some(Underway {
            runner: self.store.runners.enlist()?,
            before: before.clone(),
            rebased: commit.clone(),
        });
        self.save(managed)?;
        let move_there = || {
            git.run(["reset", "--quiet", &before.commit])?;
            // A check must see just what would land.
            let in_the_way = if is_checked { left } else { also_changed(&git, left, &commit) };
            let saved = self.set_aside(managed, &git, &in_the_way)?;
            git.run(["reset", "--quiet", "--keep", &commit])?;
            submodules::follow(git.top(), &before.commit, &commit, self.here.main()).map(|()| saved)
        };
        let saved = move_there().or_else(|error| self.conclude(managed, false).and(Err(error)))?;
        if conflicts.is_empty() {
            return Ok(Tried::Done(Prepared { onto, commit, files, saved }));
        }
        git.run(["reset", "--quiet", &onto])?;
        managed.conflicted = conflicts;
        self.conclude(managed, true).map(|_| Tried::SetBack(conflict(managed, &managed.conflicted)))
    }

    /// Saves all that is uncommitted, then puts these files back as HEAD has them.
    fn set_aside(&self, managed: &Managed, git: &Git, paths: &[RepoPath]) -> Result<Option<Saved>> {
        if paths.is_empty() {
            return Ok(None);
        }
        let all = Snapshot::take(git, "Changes made during a landing")?;
        let saved = self.save_work(managed, Some(&all))?;
        leftovers::discard(git, paths).map(|()| Some(saved))
    }

    /// Ends a landing. Unless the worktree `stays` as it is now, it is put back as it was.
    /// Returns the changes since that were in the way of that.
    pub(super) fn conclude(&self, managed: &mut Managed, stays: bool) -> Result<Option<Saved>> {
        let mut saved = None;
        if let Some(Underway { before, rebased, .. }) = managed.landing.take().filter(|_| !stays) {
            let git = managed.git()?;
            // Someone has committed on top meanwhile, and going back would drop that.
            let head = git.resolve("HEAD").unwrap_or_default();
            if ![&rebased, &before.commit, &before.head].contains(&&head) {
                return self.save(managed).map(|()| None);
            }
            let go_back = || git.run(["reset", "--quiet", "--keep", &before.commit]);
            if go_back().is_err() {
                // A check, or a person, has changed a file that has to go back.
                let changed: Vec<_> =
                    git.uncommitted(None)?.into_iter().map(|it| it.path).collect();
                saved =
                    self.set_aside(managed, &git, &also_changed(&git, changed, &before.commit))?;
                go_back()?;
            }
            submodules::follow(git.top(), &rebased, &before.commit, self.here.main())?;
            git.run(["reset", "--quiet", &before.head])?;
            before.staged.map(|tree| git.run(["read-tree", &tree])).transpose()?;
        }
        self.save(managed).map(|()| saved)
    }

    /// Ends a landing whose process has died, and says whether there was one.
    pub(super) fn recover(&self, managed: &mut Managed) -> Result<bool> {
        let Some(Underway { rebased, .. }) =
            managed.landing.clone().filter(|it| !self.store.runners.is_alive(it.runner))
        else {
            return Ok(false);
        };
        let git = managed.git()?;
        // If HEAD is anywhere else, it never got there or someone has worked on from it.
        let is_halfway = git.resolve("HEAD").as_ref() == Some(&rebased)
            && !contains(&git, &managed.target_ref(), &rebased);
        if is_halfway {
            managed.leftovers = Leftovers::find(&git, &rebased)?;
        }
        self.conclude(managed, !is_halfway).map(|_| true)
    }
}

/// Those of `paths` in which `commit` differs from HEAD.
fn also_changed(git: &Git, mut paths: Vec<RepoPath>, commit: &str) -> Vec<RepoPath> {
    if !paths.is_empty() {
        let changed: HashSet<_> = git.changed_between("HEAD", commit).into_iter().collect();
        paths.retain(|path| changed.contains(path));
    }
    paths
}

fn conflict(managed: &Managed, paths: &[RepoPath]) -> Setback {
    let (files, target) = (text::some_of(paths), text::one_line(&managed.target));
    Setback {
        error: Error::new(
            Code::Incomplete,
            format!("{} conflicts with {target} in {files}", managed.name),
        )
        .hint(format!(
            "in {}, commit the work, run `git rebase {target}`, resolve them, and land again",
            managed.path
        )),
        for_agent: format!(
            "Your work conflicts with what has reached {target} since you began. Both are now in the files. Resolve the conflicts in {}, \
            keeping the intent of both sides, and remove the markers. Use no git command.",
            paths.iter().map(RepoPath::as_str).collect::<Vec<_>>().join(", ")
        ),
    }
}

impl Managed {
    /// If the target has dropped commits that the worktree started from, they may have been taken
    /// back, or moved here on purpose. Unless it has their work anyway, a person is asked.
    pub(super) fn rebased(
        &self,
        git: &Git,
        tip: &str,
        onto: &str,
        is_by_hand: bool,
    ) -> Result<Rebased> {
        let Some(start) = dropped_start(git, tip, &self.target_ref()) else {
            return rebase(git, tip, onto);
        };
        if !is_by_hand || has_work_of(git, onto, &start)? {
            return rebase_from(git, tip, onto, Some(&start));
        }
        let (target, start) = (text::one_line(&self.target), &start[..12]);
        Err(Error::refused(format!("{} started from {start}, which {target} no longer has", self.name))
            .hint(format!(
                "in {}, run `git rebase --autostash --onto {target} {start}` to land only its own work, \
                or `git rebase --autostash -f {target}` to land that too; then land again",
                self.path
            )))
    }

    /// Also returns the leftovers of a check that it leaves out.
    fn work_to_land(&self, git: &Git, terms: &TrialRules) -> Result<(Snapshot, Vec<RepoPath>)> {
        let TrialRules { ref message, unsure, is_by_hand, .. } = *terms;
        let all = Snapshot::take(git, message)?;
        let Some(leftovers) = &self.leftovers else { return Ok((all, Vec::new())) };
        let paths = leftovers.still_in(git, &all, is_by_hand)?;
        match unsure {
            _ if paths.is_empty() => Ok((all, paths)),
            Some(Unsure::Take) => Ok((all, Vec::new())),
            Some(Unsure::Leave) => {
                Ok((all.with_files_of(git, &leftovers.checked, &paths, message)?, paths))
            }
            None => Err(leftovers::undecided(&self.name, &paths)),
        }
    }

    fn unresolved(&self) -> Option<Setback> {
        let has_markers = |path: &&RepoPath| {
            let bytes = std::fs::read(self.top().join(path.to_path())).unwrap_or_default();
            bytes.lines().any(|line| line.starts_with(b"<<<<<<< ") || line.starts_with(b">>>>>>> "))
        };
        let marked: Vec<_> = self.conflicted.iter().filter(has_markers).cloned().collect();
        let mut setback = (!marked.is_empty()).then(|| conflict(self, &marked))?;
        setback.error.hint = format!("resolve what is marked in {}, and land again", self.path);
        Some(setback)
    }
}
