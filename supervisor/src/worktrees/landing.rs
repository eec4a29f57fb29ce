//! Lands a worktree's work: in turn, rebased on its target, checked there, and only then on the branch.

use std::path::PathBuf;
use std::sync::Arc;

use bstr::ByteSlice;
use mflow_agent::new_id;
use mflow_harness::intercept::{Action, Ending, ToolCall};
use mflow_platform::git::{Git, branch, git_dir};
use mflow_protocol::{
    Code, Error, Happening, Intent, Outcome, Refusal, RepoPath, Result, Seen, Unsure,
    WorktreeEvent, WorktreeFacts, limits, text,
};
use serde::Serialize;

use super::leftovers::Leftovers;
use super::rebase::Rebased;
use super::snapshot::Snapshot;
pub use super::trial::Tried;
use super::trial::{Prepared, TrialRules};
use super::{Managed, Saved, Worktrees, submodules};
use crate::turns::{Live, to_the_end};

pub struct Landing<'a> {
    pub name: &'a str,
    /// For the commit of what is uncommitted.
    pub message: &'a str,
    pub checks: &'a [String],
    /// After a setback the worktree stays rebased, with any conflict marked, for its agent to mend.
    pub is_for_agent: bool,
    /// For the files that changed while an earlier check ran. Without it, those are an error.
    pub unsure: Option<Unsure>,
    /// Not for a swarm or a loop.
    pub is_by_hand: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Landed {
    pub commit: String,
    pub target: String,
    pub files: Vec<RepoPath>,
}

/// What would stop a landing.
#[derive(Default)]
pub struct Obstacles {
    pub conflicts: Vec<RepoPath>,
    /// Files that it changes, and that have uncommitted changes in the target's checkout.
    pub in_the_way: Vec<RepoPath>,
    /// What it would ask first.
    pub question: Option<String>,
}

/// Runs as `live`, whose folder is the worktree.
pub async fn land(live: &Arc<Live>, landing: &Landing<'_>) -> Result<Tried<Landed>> {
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
) -> Result<Tried<Landed>> {
    /// Only a commit that doesn't go through the queue can move the target meanwhile.
    const ATTEMPTS: usize = 5;
    let Landing { name, message, is_for_agent, mut unsure, is_by_hand, .. } = *landing;

    for _ in 0..ATTEMPTS {
        let is_checked = !landing.checks.is_empty();
        let terms = TrialRules {
            message: message.to_owned(),
            is_for_agent,
            unsure,
            is_checked,
            is_by_hand,
        };
        let prepared = match worktrees.change(name, move |all, it| all.prepare(it, &terms)).await? {
            Tried::Done(prepared) => prepared,
            Tried::SetBack(setback) => return Ok(Tried::SetBack(setback)),
        };
        tell_of_saved(live, prepared.saved.as_ref()).await?;
        // What is to land was settled when the landing began.
        unsure = Some(Unsure::Leave);
        let moved = match live.check(landing.checks).await {
            Ok(None) => move_target(live, worktrees, name, &prepared).await.map(Tried::Done),
            Ok(Some(setback)) => Ok(Tried::SetBack(setback)),
            Err(error) => Err(error),
        };
        let stays = match moved {
            Ok(Tried::Done(has_moved)) => has_moved,
            Ok(Tried::SetBack(_)) => is_for_agent,
            Err(_) => false,
        };
        let checked = is_checked.then(|| prepared.commit.clone());
        let (saved, target) = worktrees
            .change(name, move |all, it| {
                if let Some(checked) = checked {
                    it.leftovers = Leftovers::find(&it.git()?, &checked)?;
                }
                Ok((all.conclude(it, stays)?, it.target.clone()))
            })
            .await?;
        tell_of_saved(live, saved.as_ref()).await?;
        match moved? {
            Tried::SetBack(setback) => return Ok(Tried::SetBack(setback)),
            Tried::Done(false) => {}
            Tried::Done(true) => {
                let paths = prepared
                    .files
                    .iter()
                    .map(|path| path.as_str().to_owned())
                    .take(limits::PAGE)
                    .collect();
                let (agent, session) = (live.session.agent.clone(), live.session.id.clone());
                let facts = WorktreeFacts { agent, paths, session, name: name.to_owned() };
                live.supervisor.post(Happening::Worktree(WorktreeEvent::Landed, facts));
                return Ok(Tried::Done(Landed {
                    commit: prepared.commit,
                    target,
                    files: prepared.files,
                }));
            }
        }
    }
    Err(Error::new(Code::Incomplete, format!("{name} can't land: its target keeps moving"))
        .hint("try again"))
}

async fn tell_of_saved(live: &Arc<Live>, saved: Option<&Saved>) -> Result<()> {
    const NEWS: &str = "files that changed during a check are saved and taken out";
    let Some(saved) = saved else { return Ok(()) };
    live.notice(format!("{NEWS}; to get them back: {}", saved.restore)).await
}

/// `false` if the target has moved on.
async fn move_target(
    live: &Arc<Live>,
    worktrees: &Worktrees,
    name: &str,
    prepared: &Prepared,
) -> Result<bool> {
    let managed = worktrees.managed(&live.setup.folder, name)?;
    let checkout = worktrees.checkout_of_target(&managed);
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
                let ask = || live.workspace.gate().before(&call).0.refusal;
                ask().and_then(
                    |it| if matches!(it, Refusal::Guard { .. }) { ask() } else { Some(it) },
                )
            })
            .await?;
        refusal.as_ref().map(mflow_client::wording::refusal).map_or(Ok(()), |why| {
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
                drop(live.workspace.gate().after(call, &Ending::new(outcome, Seen::Nothing)))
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

    fn checkout_of_target(&self, managed: &Managed) -> Option<PathBuf> {
        let mut tops = self.here.all().into_iter().map(|worktree| worktree.top);
        tops.find(|top| branch(top).as_ref() == Some(&managed.target))
    }

    /// Nothing is changed.
    pub fn obstacles(&self, managed: &Managed) -> Result<Obstacles> {
        let (git, onto) = (managed.git()?, self.target_commit(managed)?);
        let mut obstacles = Obstacles::default();
        match managed.rebased(&git, &Snapshot::take(&git, "trial")?.commit, &onto, true) {
            Err(error) if error.code == Code::Refused => obstacles.question = Some(error.message),
            Err(error) => return Err(error),
            Ok(Rebased::Conflict { paths, .. }) => obstacles.conflicts = paths,
            Ok(Rebased::Commit(commit)) => {
                let files = git.changed_between(&onto, &commit);
                if let Some(top) = self.checkout_of_target(managed).filter(|_| !files.is_empty()) {
                    let uncommitted = Git::new(&top).shielded().uncommitted(Some(&files))?;
                    obstacles.in_the_way = uncommitted.into_iter().map(|it| it.path).collect();
                }
            }
        }
        Ok(obstacles)
    }
}
