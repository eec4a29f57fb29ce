//! Lands a worktree's work: in turn, rebased on its target, checked there, and only then on the branch.

use std::path::PathBuf;
use std::sync::Arc;

use bstr::ByteSlice;
use mflow_coordinator::git::{Git, branch};
use mflow_coordinator::os;
use mflow_coordinator::worktree::git_dir;
use mflow_protocol::{
    Code, Error, EventData, EventKind, Intent, Outcome, RepoPath, Result, Seen, limits, text,
};
use serde::Serialize;

use super::rebase::{Rebased, contains, rebase};
use super::snapshot::Snapshot;
use super::status::operation;
use super::{Managed, Underway, Worktrees, submodules};
use crate::intercept::{Action, Ending, ToolCall};
use crate::session::new_id;
use crate::supervisor::{Live, Setback, to_the_end};

pub struct Landing<'a> {
    pub name: &'a str,
    /// For the commit of what is uncommitted.
    pub message: &'a str,
    pub checks: &'a [String],
    /// After a setback the worktree stays rebased, with any conflict marked, for its agent to mend.
    pub is_for_agent: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Landed {
    pub commit: String,
    pub target: String,
    pub files: Vec<RepoPath>,
}

/// A worktree that has been moved to `commit`, which is on top of `onto`.
struct Prepared {
    onto: String,
    commit: String,
    files: Vec<RepoPath>,
}

/// Runs as `live`, whose folder is the worktree.
pub async fn land(live: &Arc<Live>, landing: &Landing<'_>) -> Result<Result<Landed, Setback>> {
    let worktrees = live.supervisor.worktrees()?;
    let managed = worktrees.managed(&live.setup.folder, landing.name)?;
    // Whoever lands before it may need what it has claimed.
    live.release_claims().await?;
    let place = live.join_queue(format!("the landing queue of {}", managed.target)).await?;
    let landed = in_turn(live, &worktrees, landing).await;
    let client = live.supervisor.client();
    to_the_end(move || { client }.drop_lease(&place)).await?;
    landed
}

async fn in_turn(
    live: &Arc<Live>,
    worktrees: &Worktrees,
    landing: &Landing<'_>,
) -> Result<Result<Landed, Setback>> {
    /// Only a commit that doesn't go through the queue can move the target meanwhile.
    const ATTEMPTS: usize = 5;
    let Landing { name, message, is_for_agent, .. } = *landing;
    for _ in 0..ATTEMPTS {
        let message = message.to_owned();
        let prepared = match worktrees
            .change(name, move |all, it| all.prepare(it, &message, is_for_agent))
            .await?
        {
            Ok(prepared) => prepared,
            Err(setback) => return Ok(Err(setback)),
        };
        let moved = match live.check(landing.checks).await {
            Ok(None) => move_target(live, worktrees, name, &prepared).await.map(Ok),
            failed => failed.map(|setback| setback.map_or(Ok(false), Err)),
        };
        let stays = matches!(moved, Ok(Ok(true))) || (is_for_agent && matches!(moved, Ok(Err(_))));
        let target = worktrees
            .change(name, move |all, it| all.conclude(it, stays).map(|()| it.target.clone()))
            .await?;
        match moved? {
            Err(setback) => return Ok(Err(setback)),
            Ok(false) => {}
            Ok(true) => {
                let paths = prepared
                    .files
                    .iter()
                    .map(|path| path.as_str().to_owned())
                    .take(limits::PAGE)
                    .collect();
                let data =
                    EventData { paths, name: Some(name.to_owned()), ..live.session.event_data() };
                live.supervisor.post(EventKind::WorktreeLanded, data);
                return Ok(Ok(Landed { commit: prepared.commit, target, files: prepared.files }));
            }
        }
    }
    Err(Error::new(Code::Incomplete, format!("{name} can't land: its target keeps moving"))
        .hint("try again"))
}

/// `false` if the target has moved on.
async fn move_target(
    live: &Arc<Live>,
    worktrees: &Worktrees,
    name: &str,
    prepared: &Prepared,
) -> Result<bool> {
    let managed = worktrees.managed(&live.setup.folder, name)?;
    let mut checkouts = worktrees.here.all().into_iter().map(|worktree| worktree.top);
    let checkout = checkouts.find(|top| branch(top).as_ref() == Some(&managed.target));
    let calls: Vec<_> = checkout
        .iter()
        .flat_map(|top| {
            prepared.files.chunks(limits::PATHS_PER_REQUEST.most).map(|files| writing(top, files))
        })
        .collect();
    for call in calls.clone() {
        // The guard refuses once where a third worktree's change would conflict with this one.
        let refusal = live
            .blocking(move |live| {
                live.gate()
                    .before(&call)
                    .0
                    .refusal
                    .and_then(|_| live.gate().before(&call).0.refusal)
            })
            .await?;
        refusal.map_or(Ok(()), |why| {
            Err(Error::new(Code::Held, format!("{name} can't land: {why}")).hint("try again later"))
        })?;
    }
    let (onto, commit, files, live) =
        (prepared.onto.clone(), prepared.commit.clone(), prepared.files.clone(), Arc::clone(live));
    worktrees
        .change(name, move |all, managed| {
            let moved = match &checkout {
                _ if all.target_commit(managed)? != onto => Ok(false),
                Some(top) if branch(top).as_ref() != Some(&managed.target) => Ok(false),
                Some(top) => {
                    fast_forward(&Git::new(top).shielded(), &commit, &files).inspect(|_| {
                        // It has landed. A submodule that can't follow stays as git would leave it.
                        let _ = submodules::follow(top, &onto, &commit, &managed.top());
                    })
                }
                None if all.is_rebasing(&managed.target_ref()) => Err(Error::refused(format!(
                    "{} is being rebased",
                    text::one_line(&managed.target)
                ))
                .hint("finish or abort that, then land again; the worktree is as it was")),
                None => all
                    .git()
                    .run(["update-ref", "-m", "mflow: land", &managed.target_ref(), &commit, &onto])
                    .map(|_| true),
            };
            let outcome = if moved == Ok(true) { Outcome::Done } else { Outcome::Failed };
            calls.iter().for_each(|call| {
                drop(live.gate().after(call, &Ending::new(outcome, Seen::Nothing)))
            });
            moved.or_else(
                |error| if all.target_commit(managed)? == onto { Err(error) } else { Ok(false) },
            )
        })
        .await
}

fn writing(top: &std::path::Path, files: &[RepoPath]) -> ToolCall {
    let files: Vec<(PathBuf, _)> = files
        .iter()
        .map(|path| (top.join(path.to_path()), Intent::Amend))
        .filter(|(path, _)| !path.is_dir())
        .collect();
    ToolCall { id: new_id("call"), tool: "land".into(), action: Action::Files(files) }
}

fn fast_forward(git: &Git, commit: &str, files: &[RepoPath]) -> Result<bool> {
    if let in_the_way @ [_, ..] = &git.uncommitted(Some(files))?[..] {
        let paths = text::some_of(in_the_way.iter().map(|file| &file.path));
        return Err(Error::refused(format!("the target's checkout has uncommitted changes to {paths}, which the landing changes too"))
            .hint("commit them, then land again; the worktree is as it was"));
    }
    git.run(["merge", "--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore", commit])
        .map(|_| true)
}

impl Worktrees {
    async fn change<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(&Self, &mut Managed) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (all, name) = (self.clone(), name.to_owned());
        to_the_end(move || work(&all, &mut all.managed(&all.here.top, &name)?)).await
    }

    /// Git puts such a branch back or moves it when it is done, whatever has landed on it since.
    fn is_rebasing(&self, reference: &str) -> bool {
        self.here.all().iter().any(|worktree| {
            ["rebase-merge/head-name", "rebase-apply/head-name"].iter().any(|file| {
                let name = std::fs::read(git_dir(&worktree.top).join(file)).unwrap_or_default();
                name.trim() == reference.as_bytes()
            })
        })
    }

    pub fn retarget(&self, managed: &Managed, target: &str) -> Result<()> {
        let managed = Managed { target: target.to_owned(), ..managed.clone() };
        self.target_commit(&managed).and_then(|_| self.save(&managed))
    }

    /// The files in which it would conflict with its target. Nothing is changed.
    pub fn conflicts(&self, managed: &Managed) -> Result<Vec<RepoPath>> {
        let git = managed.git()?;
        Ok(
            match rebase(
                &git,
                &Snapshot::take(&git, "trial")?.commit,
                &self.target_commit(managed)?,
            )? {
                Rebased::Conflict { paths, .. } => paths,
                Rebased::Commit(_) => Vec::new(),
            },
        )
    }

    fn prepare(
        &self,
        managed: &mut Managed,
        message: &str,
        is_for_agent: bool,
    ) -> Result<Result<Prepared, Setback>> {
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
            return Ok(Err(setback));
        }
        submodules::prepare_landing(&managed.top(), self.here.main())?;
        let before = Snapshot::take(&git, message)?;
        let (commit, conflicts) = match rebase(&git, &before.commit, &onto)? {
            Rebased::Commit(commit) => (commit, Vec::new()),
            Rebased::Conflict { paths, .. } if !is_for_agent => {
                return Ok(Err(conflict(managed, &paths)));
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
        managed.landing = Some(Underway {
            runner: os::own_process(),
            before: before.clone(),
            rebased: commit.clone(),
        });
        self.save(managed)?;
        let moved = git
            .run(["reset", "--quiet", &before.commit])
            .and_then(|_| git.run(["reset", "--quiet", "--keep", &commit]))
            .and_then(|_| submodules::follow(git.top(), &before.commit, &commit, self.here.main()));
        moved.or_else(|error| self.conclude(managed, false).and(Err(error)))?;
        if conflicts.is_empty() {
            return Ok(Ok(Prepared { onto, commit, files }));
        }
        git.run(["reset", "--quiet", &onto])?;
        managed.conflicted = conflicts;
        self.conclude(managed, true).map(|()| Err(conflict(managed, &managed.conflicted)))
    }

    /// Ends a landing. Unless the worktree `stays` as it is now, it is put back as it was.
    fn conclude(&self, managed: &mut Managed, stays: bool) -> Result<()> {
        if let Some(Underway { before, rebased, .. }) = managed.landing.take().filter(|_| !stays) {
            let git = managed.git()?;
            // Someone has committed on top meanwhile, and going back would drop that.
            let head = git.resolve("HEAD").unwrap_or_default();
            if ![&rebased, &before.commit, &before.head].contains(&&head) {
                return self.save(managed);
            }
            if git.run(["reset", "--quiet", "--keep", &before.commit]).is_err() {
                // A check, or a person, has changed a file that has to go back.
                self.save_work(
                    managed,
                    Some(&Snapshot::take(&git, "Changes made during a landing")?),
                )?;
                git.run(["reset", "--quiet", "--hard", &before.commit])?;
            }
            submodules::follow(git.top(), &rebased, &before.commit, self.here.main())?;
            git.run(["reset", "--quiet", &before.head])?;
            before.staged.map(|tree| git.run(["read-tree", &tree])).transpose()?;
        }
        self.save(managed)
    }

    /// Ends a landing whose process has died, and says whether there was one.
    pub(super) fn recover(&self, managed: &mut Managed) -> Result<bool> {
        let Some(Underway { rebased, .. }) =
            managed.landing.clone().filter(|it| !os::is_running(it.runner))
        else {
            return Ok(false);
        };
        let git = managed.git()?;
        // If HEAD is anywhere else, it never got there or someone has worked on from it.
        let is_halfway = git.resolve("HEAD").as_ref() == Some(&rebased)
            && !contains(&git, &managed.target_ref(), &rebased);
        self.conclude(managed, !is_halfway).map(|()| true)
    }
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
