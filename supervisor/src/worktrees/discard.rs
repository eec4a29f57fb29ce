//! Removing and resetting worktrees, which never loses work.

use std::path::Path;

use mflow_client::{Client, new_id};
use mflow_platform::files::failed;
use mflow_platform::git::{branch, git_dir};
use mflow_platform::os;
use mflow_protocol::{
    Caller, Code, Error, LeaseKind, LockRequest, Place, Result, Root, Shape, limits,
};
use serde::Serialize;

use super::snapshot::{Snapshot, stand_ins, tree_of};
use super::{Ignored, Managed, Worktrees, include, submodules};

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

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Discarded {
    pub saved: Option<Saved>,
    pub ignored: Ignored,
    /// The branch that has what was committed while the worktree was being removed.
    pub kept_branch: Option<String>,
}

impl Worktrees {
    pub fn remove(&self, managed: &Managed, force: bool) -> Result<Discarded> {
        self.exclusively(|| {
            // Taken first, so that any later commit counts as one that nobody has looked at.
            let seen = self.tips(&managed.top(), Some(managed));
            let ignored = self.ignored_in(managed)?;
            let (saved, _) = self.secure(managed, force)?;
            let ignored = self.keep_ignored(managed, ignored)?;
            let kept_branch = match managed.is_ready {
                true => self.delete(managed, &seen, saved.is_some())?,
                false => self.delete_unready(managed).map(|()| None)?,
            };
            Ok(Discarded { saved, ignored, kept_branch })
        })
    }

    /// To where its target is now.
    pub fn reset(&self, managed: &Managed, force: bool) -> Result<Discarded> {
        self.exclusively(|| {
            let (git, target) = (managed.git()?, self.target_commit(managed)?);
            let seen = self.tips(&managed.top(), Some(managed));
            let (saved, snapshot) = self.secure(managed, force)?;
            let before = snapshot.map_or_else(|| Snapshot::take(&git, "before"), Ok)?.commit;
            let has_news = saved.is_none() && !seen.contains(&before);
            if has_news || self.tips(&managed.top(), Some(managed)) != seen {
                return Err(Error::refused(format!(
                    "{} changed while it was being reset",
                    managed.name
                ))
                .hint("nothing was done; try again once nobody works there"));
            }
            for operation in ["rebase", "cherry-pick"] {
                // It fails if there is none to quit.
                let _ = git.run([operation, "--quit"]);
            }
            // Without anything saved, git itself refuses to write over what is new since the look.
            if saved.is_some() {
                // First, so that it goes by the same ignore rules as what was saved.
                let spared = stand_ins(&git)?
                    .into_iter()
                    .map(|it| format!("--exclude={}", include::pattern(&it)));
                git.run(
                    ["clean", "--quiet", "--force", "-d"]
                        .map(String::from)
                        .into_iter()
                        .chain(spared),
                )?;
            }
            let (checkout, reset) =
                if saved.is_some() { ("--force", "--hard") } else { ("--no-force", "--keep") };
            match &managed.own_branch {
                Some(own) => git.run(["checkout", "--quiet", checkout, "-B", own, &target])?,
                None => git.run(["reset", "--quiet", reset, &target])?,
            };
            let (conflicted, landing, leftovers) = Default::default();
            self.save(&Managed { conflicted, landing, leftovers, ..managed.clone() })?;
            submodules::follow(git.top(), &before, &target, self.here.main())?;
            Ok(Discarded { saved, ..Discarded::default() })
        })
    }

    /// Keeps hooked agents from writing in it for as long as `client` is connected. Without `force`,
    /// refuses if another is in the middle of a turn there.
    pub fn keep_agents_out(
        managed: &Managed,
        client: &mut Client,
        caller: Caller,
        force: bool,
    ) -> Result<()> {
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
        let me = client.lock(LockRequest { local: true, reason, ..request })?.holder;
        let mut agents = client.status()?.agents.into_iter();
        match agents.find(|it| !force && it.id != me && it.working_in.contains(&managed.path)) {
            None => Ok(()),
            Some(agent) => Err(Error::refused(format!(
                "{} is in the middle of a turn in {}",
                agent.name, managed.name
            ))
            .hint("wait for it; if it was interrupted, add --force")),
        }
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

    /// Refuses if there is work to lose. With `force`, saves that instead. Also returns the state
    /// that it went by.
    fn secure(&self, managed: &Managed, force: bool) -> Result<(Option<Saved>, Option<Snapshot>)> {
        let (name, top) = (&managed.name, managed.top());
        if let Some(session) =
            self.store.busy()?.into_iter().find(|session| session.worktree == managed.path)
        {
            return Err(Error::refused(format!("{} is at work in {name}", session.id))
                .hint(format!("wait for it, or run `mflow session cancel {}`", session.id)));
        }
        if !managed.is_ready {
            return Ok((None, None));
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
            snapshot.check_no_repository(&git, self.here.main()).map(|()| snapshot)
        });
        let snapshot = snapshot.transpose()?;
        let (standing, copies) = (self.standing(managed)?, managed.changed_copies());
        let Some(work) = standing.work() else { return Ok((None, snapshot)) };
        if force {
            return Ok((Some(self.save_work(managed, snapshot.as_ref())?), snapshot));
        }
        if !copies.is_empty() {
            let copies = mflow_protocol::text::some_of(copies);
            return Err(Error::refused(format!(
                "{name} has edited copies of {copies}, which never land"
            ))
            .hint("take what you need of them, or add --force, which saves them first"));
        }
        let hint = match managed.exists() {
            true => format!(
                "`mflow worktree land {name}` lands the work, and --force saves it under a ref first"
            ),
            false => "its folder is gone; --force saves the work under a ref first".to_owned(),
        };
        Err(Error::refused(format!("{name} has {work}, which would be lost")).hint(hint))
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

    /// Returns a branch that is kept, because it has moved on from the commits in `seen`.
    fn delete(&self, managed: &Managed, seen: &[String], is_saved: bool) -> Result<Option<String>> {
        let (git, top, own) = (self.git(), managed.top(), managed.git().ok());
        // A commit on a detached HEAD would go with the worktree, so it gets a branch to be on.
        let detached = own.as_ref().filter(|_| branch(&top).is_none());
        let net = detached.map(|_| format!("mflow/{}-{}", managed.name, os::now().0));
        if let Some((own, net)) = detached.zip(net.as_ref()) {
            own.run(["branch", net])?;
            own.run(["symbolic-ref", "HEAD", &format!("refs/heads/{net}")])?;
        }
        // Unforced, git has a last look for new files. It can't tell that these others hold no work.
        let has_links = own.as_ref().map(stand_ins).transpose()?.is_some_and(|it| !it.is_empty());
        let is_forced = is_saved
            || has_links
            || git_dir(&top).join("modules").exists()
            || !submodules::filled(&top).is_empty();
        let words = ["worktree", "remove"].into_iter().chain(is_forced.then_some("--force"));
        let removed = git.run(words.map(Path::new).chain([&*top]));
        let has_failed = removed.is_err() && managed.exists();
        if let Some(own) = detached.filter(|_| has_failed) {
            own.run(["update-ref", "--no-deref", "HEAD", "HEAD"])?;
        }
        let mut kept = None;
        for name in net.iter().chain(managed.own_branch.iter().filter(|_| !has_failed)) {
            match git.resolve(&format!("refs/heads/{name}")) {
                Some(tip) if !seen.contains(&tip) && !has_failed => kept = Some(name.clone()),
                // It may be checked out elsewhere by now.
                _ => drop(git.run(["branch", "--quiet", "-D", name])),
            }
        }
        match removed {
            Err(error) if has_failed => Err(error),
            Err(_) => remove_folder(&top).and_then(|()| self.forget(managed)).map(|()| kept),
            Ok(_) => self.forget(managed).map(|()| kept),
        }
    }

    pub(super) fn delete_unready(&self, managed: &Managed) -> Result<()> {
        let (git, top) = (self.git(), managed.top());
        // Git locks a worktree until it is made, hence the second force. Either may never have been made.
        let _ = git.run(
            ["worktree", "remove", "--force", "--force"].map(Path::new).into_iter().chain([&*top]),
        );
        remove_folder(&top)?;
        if let Some(own) = &managed.own_branch {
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
                    self.delete_unready(&managed)?;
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

fn remove_folder(top: &Path) -> Result<()> {
    match top.exists() {
        true => std::fs::remove_dir_all(top)
            .map_err(|error| failed(Code::Storage, "delete", top, &error)),
        false => Ok(()),
    }
}
