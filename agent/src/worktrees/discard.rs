//! Removing and resetting worktrees, which never loses work.

use std::path::Path;

use mflow_coordinator::client::{Client, new_id};
use mflow_coordinator::files::failed;
use mflow_coordinator::os;
use mflow_protocol::{
    Caller, Code, Error, LeaseKind, LockRequest, Place, Result, Root, Shape, limits,
};
use serde::Serialize;

use super::snapshot::{Snapshot, tree_of};
use super::{Ignored, Managed, Worktrees, include};

const SAVED: &str = "refs/mflow/saved";
/// In the state folder.
pub const SAVED_COPIES: &str = "saved";

#[derive(Clone, Debug, Serialize)]
pub struct Saved {
    #[serde(rename = "ref")]
    pub reference: String,
    /// The command that brings it back.
    pub restore: String,
    /// Where the edited copies of included files are, since those are never committed.
    pub copies: Option<Root>,
}

impl Worktrees {
    pub fn remove(&self, managed: &Managed, force: bool) -> Result<(Option<Saved>, Ignored)> {
        self.exclusively(|| {
            let ignored = self.ignored_in(managed)?;
            let kept = (self.secure(managed, force)?, self.keep_ignored(managed, ignored)?);
            self.delete(managed).map(|()| kept)
        })
    }

    /// To where its target is now.
    pub fn reset(&self, managed: &Managed, force: bool) -> Result<Option<Saved>> {
        self.exclusively(|| {
            let (git, target) = (managed.git()?, self.target_commit(managed)?);
            let saved = self.secure(managed, force)?;
            for operation in ["rebase", "cherry-pick"] {
                // It fails if there is none to quit.
                let _ = git.run([operation, "--quit"]);
            }
            // First, so that it goes by the same ignore rules as what was saved.
            git.run(["clean", "--quiet", "--force", "-d"])?;
            match &managed.own_branch {
                Some(own) => git.run(["checkout", "--quiet", "--force", "-B", own, &target])?,
                None => git.run(["reset", "--quiet", "--hard", &target])?,
            };
            self.save(&Managed { conflicted: Vec::new(), landing: None, ..managed.clone() })
                .map(|()| saved)
        })
    }

    /// Keeps hooked agents from writing in it for as long as `client` is connected.
    pub fn keep_agents_out(managed: &Managed, client: &mut Client, caller: Caller) -> Result<()> {
        let all =
            Place { root: managed.path.clone(), path: Default::default(), shape: Shape::Folder };
        let request = LockRequest::new(
            new_id(),
            caller,
            LeaseKind::Command,
            vec![all],
            limits::DEFAULT_CLAIM,
        );
        let reason = Some("the worktree is being removed or reset".to_owned());
        client.lock(LockRequest { local: true, reason, ..request }).map(drop)
    }

    pub(super) fn target_commit(&self, managed: &Managed) -> Result<String> {
        self.git().resolve(&managed.target_ref()).ok_or_else(|| {
            Error::new(
                Code::Incomplete,
                format!(
                    "{}, which {} lands on, is gone",
                    mflow_protocol::text::one_line(&managed.target),
                    managed.name
                ),
            )
            .hint("make that branch again, or land with --onto")
        })
    }

    /// Refuses if there is work to lose. With `force`, saves that instead.
    fn secure(&self, managed: &Managed, force: bool) -> Result<Option<Saved>> {
        let (name, top) = (&managed.name, managed.top());
        if let Some(session) =
            self.store.busy()?.into_iter().find(|session| session.worktree == managed.path)
        {
            return Err(Error::refused(format!("{} is at work in {name}", session.id))
                .hint(format!("wait for it, or run `mflow session cancel {}`", session.id)));
        }
        if !managed.is_ready {
            return Ok(None);
        }
        if !managed.exists() && top.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(Error::refused(format!(
                "{} has files but is no worktree any more",
                managed.path
            ))
            .hint("take what you need, and delete the folder"));
        }
        let snapshot = managed.git().ok().map(|git| {
            let snapshot = Snapshot::take(&git, &format!("Uncommitted work of {name}"))?;
            snapshot.check_no_repository(&git, &top).map(|()| snapshot)
        });
        let snapshot = snapshot.transpose()?;
        match self.standing(managed)?.work() {
            None => Ok(None),
            Some(_) if force => self.save_work(managed, snapshot.as_ref()).map(Some),
            Some(work) => Err(Error::refused(format!("{name} has {work}, which would be lost"))
                .hint(format!("`mflow worktree land {name}` lands the work, and --force saves it under a ref first"))),
        }
    }

    /// One ref that reaches its files, what was staged, and its commits.
    pub(super) fn save_work(
        &self,
        managed: &Managed,
        snapshot: Option<&Snapshot>,
    ) -> Result<Saved> {
        let (git, name) = (self.git(), &managed.name);
        let mut tips = self.tips(&managed.top(), Some(managed));
        if let Some(Snapshot { head, staged, commit }) = snapshot {
            tips.retain(|tip| tip != head);
            tips.insert(0, commit.clone());
            let known = [tree_of(&git, head)?, tree_of(&git, commit)?];
            let staged = staged.iter().filter(|tree| !known.contains(tree));
            tips.extend(
                staged
                    .map(|tree| git.commit_tree(tree, &[head], b"What was staged"))
                    .next()
                    .transpose()?,
            );
        }
        let commit = match &tips[..] {
            [] => self.target_commit(managed)?,
            [only] => only.clone(),
            [first, ..] => {
                let parents: Vec<_> = tips.iter().map(String::as_str).collect();
                git.commit_tree(
                    &tree_of(&git, first)?,
                    &parents,
                    format!("All the work of {name}").as_bytes(),
                )?
            }
        };
        let label = format!("{name}-{}", os::now().0);
        let reference = format!("{SAVED}/{label}");
        git.run(["update-ref", &reference, &commit, ""])?;
        let (changed, folder) =
            (managed.changed_copies(), self.here.state.file(SAVED_COPIES).join(label));
        for path in &changed {
            include::copy_file(&managed.top().join(path.to_path()), &folder.join(path.to_path()))?;
        }
        let restore = format!("mflow worktree create {name}-restored --from {reference}");
        Ok(Saved { reference, restore, copies: (!changed.is_empty()).then(|| Root::new(&folder)) })
    }

    pub(super) fn delete(&self, managed: &Managed) -> Result<()> {
        let (git, top) = (self.git(), managed.top());
        // Git locks a worktree until it is made. Any other lock is the user's, and stands.
        let forces = if managed.is_ready { 1 } else { 2 };
        let words =
            ["worktree", "remove"].into_iter().chain(std::iter::repeat_n("--force", forces));
        match git.run(words.map(Path::new).chain([&*top])) {
            Err(error) if managed.is_ready && managed.exists() => return Err(error),
            Err(_) if top.exists() => std::fs::remove_dir_all(&top)
                .map_err(|error| failed(Code::Storage, "delete", &top, &error))?,
            _ => {}
        }
        if let Some(own) = &managed.own_branch {
            // It may never have been made, or be checked out elsewhere by now.
            let _ = git.run(["branch", "--quiet", "-D", own]);
        }
        self.forget(managed)
    }

    /// What keeps a worktree from landing, and only its owner can mend.
    pub fn problems(&self) -> Result<Vec<Error>> {
        Ok(self
            .all()?
            .iter()
            .filter_map(|it| it.git().and_then(|_| self.target_commit(it)).err())
            .collect())
    }

    pub fn saved_refs(&self) -> Result<Vec<String>> {
        Ok(self
            .git()
            .word(["for-each-ref", "--format=%(refname)", SAVED], &[])?
            .lines()
            .map(str::to_owned)
            .collect())
    }

    /// Finishes what a killed process left half done, and says what that was.
    pub fn repair(&self) -> Result<Vec<String>> {
        self.exclusively(|| {
            let mut repairs = Vec::new();
            for mut managed in self.all()? {
                let name = managed.name.clone();
                if !managed.is_ready {
                    self.delete(&managed)?;
                    repairs.push(format!("{name} was only half made, and is removed"));
                } else if managed.exists() && self.recover(&mut managed)? {
                    repairs.push(format!(
                        "{name} was in the middle of a landing, and is in order again"
                    ));
                }
            }
            Ok(repairs)
        })
    }
}
