//! Commits the chosen changes, and leaves everyone else's work where it is.
//!
//! The commit is built in an index of its own on the current HEAD, and the branch moves only if it
//! is still there. The worktree is never touched.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use mflow_platform::git::{Committed, Git, TreeEntry, Uncommitted};
use mflow_protocol::{
    AgentId, Caller, Change, Code, Error, GitUse, LeaseId, LeaseKind, LockRequest, RepoPath,
    Request, Result, Selected, Selection, Unsure, text,
};
use serde::Serialize;

use super::hooks::Hooks;
use super::index::{Staged, set_entries, store};
use super::pick::{Pick, Picked, Picker, nothing_to_commit};
use super::{Choice, Preview, Toolkit};
use crate::{Client, new_id};

pub struct CommitRequest {
    pub caller: Caller,
    pub inside: Vec<LeaseId>,
    /// With no agent and no numbers, the caller's own work.
    pub choice: Choice,
    pub message: String,
    pub runs_hooks: bool,
    /// Where the work builds on others' uncommitted lines, takes those too.
    pub together: bool,
}

#[derive(Debug, Serialize)]
pub struct Commit {
    pub id: String,
    pub paths: Vec<RepoPath>,
    /// What the hooks printed.
    pub output: String,
    pub notes: Vec<String>,
}

impl CommitRequest {
    fn default_to(&mut self, caller: &AgentId) {
        let selection = &mut self.choice.selection;
        if selection.changes.is_empty() {
            selection.agent.get_or_insert_with(|| caller.as_str().to_owned());
        }
    }
}

/// `git rm --cached` changes no file, so it is no change of anyone's.
fn untracked_by_hand(git: &Git, commit: &str, picked: &[Picked]) -> Option<String> {
    let mut paths = git.staged_since(commit, &["--diff-filter=D"]).ok()?;
    let recreated: BTreeSet<_> =
        picked.iter().filter(|it| it.passed.contains(&None)).map(|it| &it.path).collect();
    paths.retain(|path| git.top().join(path.to_path()).is_file() && !recreated.contains(path));
    (!paths.is_empty()).then(|| {
        format!(
            "Left out: the staged removal of {}, which is still on disk. If that is meant, \
            `git commit` takes it; if not, `git reset -- FILE` drops it.",
            text::some_of(paths)
        )
    })
}

/// One try at a commit, on one HEAD.
struct Attempt<'a> {
    request: &'a CommitRequest,
    head: Option<String>,
    git: &'a Git,
    /// With the commit's own index.
    own: Git,
    toolkit: Toolkit,
}

impl Client {
    pub fn commit(&mut self, mut request: CommitRequest) -> Result<Commit> {
        const LONGEST_COMMIT: Duration = Duration::from_secs(3600);
        const LONGEST_WAIT: Duration = Duration::from_secs(120);
        self.check_committable()?;
        if request.message.trim().is_empty() {
            return Err(
                Error::usage("the commit message is empty").hint("say what changed, with -m")
            );
        }
        let root = self.worktree.root();
        let caller: AgentId = self.ask(&Request::Identify(request.caller.clone()))?;
        request.default_to(&caller);
        // This brings the journal up to date, which isn't done while hooks may have the files.
        let latest = Selection { last: Some(1), ..request.choice.selection.clone() };
        self.ask::<Vec<Change>>(&Request::Log(latest))?;
        let lease = self.lock(LockRequest {
            wait: Some(LONGEST_WAIT),
            reason: Some("mflow commit".into()),
            inside: request.inside.clone(),
            git: Some(GitUse {
                root,
                name: "mflow commit".into(),
                sweep: None,
                runs_hooks: request.runs_hooks,
                makes_stash: false,
                takes_stash: None,
                imports: Vec::new(),
            }),
            ..LockRequest::new(
                new_id(),
                request.caller.clone(),
                LeaseKind::Edit,
                Vec::new(),
                LONGEST_COMMIT,
            )
        })?;

        let commit = self.commit_on_head(&request, &lease.holder);
        self.drop_lease(&lease)?;
        commit
    }

    /// The diff from HEAD to the commit that would be made, before any hook.
    pub fn preview_commit(&mut self, mut request: CommitRequest) -> Result<Preview> {
        self.check_committable()?;
        let caller: AgentId = self.ask(&Request::Identify(request.caller.clone()))?;
        request.default_to(&caller);
        let head = Git::new(&self.worktree.top).resolve("HEAD");
        Ok(self
            .pick(&mut self.toolkit()?, &request.choice, head.as_deref(), request.together)?
            .0
            .into())
    }

    fn check_committable(&self) -> Result<()> {
        if self.worktree.git_common.is_none() {
            return Err(Error::usage("this folder is not a git repository")
                .hint("run `git init`, then `mflow deactivate` and `mflow activate`"));
        }
        mflow_platform::git::operation(&self.worktree.top).map_or(Ok(()), |what| {
            Err(Error::refused(format!("a {what} is in progress")).hint("finish it with git first"))
        })
    }

    /// Whether a commit of the choice would change anything.
    pub fn has_uncommitted(&mut self, choice: &Choice) -> Result<bool> {
        self.check_committable()?;
        let head = Git::new(&self.worktree.top).resolve("HEAD");
        let (pick, _) = self.pick_any(&mut self.toolkit()?, choice, head.as_deref(), false)?;
        Ok(pick.files.iter().any(Picked::is_changed))
    }

    fn pick_any(
        &mut self,
        toolkit: &mut Toolkit,
        choice: &Choice,
        commit: Option<&str>,
        together: bool,
    ) -> Result<(Pick, Selected)> {
        let selection = choice.selection.clone();
        let mut selected: Selected =
            self.ask(&Request::Select { selection, with_earlier: true, caller: None })?;
        for change in &selected.unfinished {
            selected.changes.remove(&change.id);
        }
        let latest = selected.files.iter().filter_map(|file| file.changes.last());
        let uncommitted = latest.filter(|change| change.head.as_deref() == commit);
        toolkit.versions.read_ahead(uncommitted.map(|change| change.after))?;
        let load = &|version| toolkit.versions.load(version);
        let git = toolkit.git.as_mut().expect("a commit is made in a repository");
        Ok((Picker { choice, selected: &selected, commit, together, load }.pick(git)?, selected))
    }

    /// Fails if that would change nothing.
    pub(super) fn pick(
        &mut self,
        toolkit: &mut Toolkit,
        choice: &Choice,
        commit: Option<&str>,
        together: bool,
    ) -> Result<(Pick, Selected)> {
        let (mut pick, selected) = self.pick_any(toolkit, choice, commit, together)?;
        let git = Git::new(&self.worktree.top);
        pick.notes.extend(commit.and_then(|commit| untracked_by_hand(&git, commit, &pick.files)));
        match pick.files.iter().any(Picked::is_changed) {
            true => Ok((pick, selected)),
            false => Err(nothing_to_commit(&selected, &pick.notes)),
        }
    }

    fn commit_on_head(&mut self, request: &CommitRequest, caller: &AgentId) -> Result<Commit> {
        /// Only a person's own git can move HEAD meanwhile.
        const ATTEMPTS: usize = 5;
        let git = Git::new(&self.worktree.top);
        for _ in 0..ATTEMPTS {
            let toolkit = self.toolkit()?;
            let own = git.with_index_copy(&toolkit.scratch.path().join("index"))?;
            let attempt = Attempt { request, head: git.resolve("HEAD"), git: &git, own, toolkit };
            if let Some(commit) = self.try_commit(attempt, caller)? {
                return Ok(commit);
            }
        }
        Err(Error::new(Code::Incomplete, "HEAD kept moving, so nothing was committed")
            .hint("try again"))
    }

    /// `None` if HEAD has moved.
    fn try_commit(&mut self, mut attempt: Attempt<'_>, caller: &AgentId) -> Result<Option<Commit>> {
        let Attempt { request, git, .. } = attempt;
        let (head, own) = (attempt.head.clone(), attempt.own.clone());
        let (Pick { mut files, notes }, selected) =
            self.pick(&mut attempt.toolkit, &request.choice, head.as_deref(), request.together)?;
        let mut tree = attempt.write_tree(&files)?;
        let mut hooks = Hooks { git: &own, are_on: request.runs_hooks, output: String::new() };
        if let Some(hook) = hooks.find("pre-commit") {
            let dirty = git.uncommitted(None)?;
            let checked = hooks.run_at(&hook, "pre-commit", &[]);
            let agent = selected.agents.last().unwrap_or(caller).clone();
            let paths =
                files.iter().filter(|it| it.is_changed()).map(|it| it.path.clone()).collect();
            self.ask::<()>(&Request::HooksRan { root: self.worktree.root(), agent, paths })?;
            checked?;
            tree = self.keep_hooks_work(&mut attempt, &mut files, &dirty, tree)?;
        }
        let message = hooks.edit_message(
            &attempt.toolkit.scratch.path().join("COMMIT_EDITMSG"),
            &request.message,
        )?;
        let id = git.commit_tree(&tree, head.as_deref().as_slice(), &message)?;
        if git.resolve("HEAD") != head {
            return Ok(None);
        }

        let reader = attempt.toolkit.git.as_mut().expect("a commit is made in a repository");
        let entries = files.iter().map(|file| Ok((file, reader.file(Some(&id), &file.path)?)));
        let entries = entries.collect::<Result<Vec<_>>>()?;
        let changed = entries.iter().filter(|(file, new)| file.old != *new);
        let paths: Vec<_> = changed.map(|(file, _)| file.path.clone()).collect();
        // The index goes first. Left behind HEAD by a crash, it would stage the commit's reversal.
        let staged = Staged::read(git, id.len())?;
        staged.check_merged(&paths)?;
        let updated = staged.carry_over(git, reader, &entries)?;
        let reason = format!(
            "commit: {}",
            String::from_utf8_lossy(&message).lines().next().unwrap_or_default()
        );
        if let Err(error) =
            git.run(["update-ref", "-m", &reason, "HEAD", &id, head.as_deref().unwrap_or("")])
        {
            staged.put_back(git, updated.iter())?;
            return if git.resolve("HEAD") == head { Err(error) } else { Ok(None) };
        }
        self.send_receipts(&entries)?;
        // As in git, this hook can't fail the commit.
        let mut after = Hooks { git, are_on: true, output: hooks.output };
        let _ = after.run("post-commit", &[]);
        Ok(Some(Commit { id, paths, output: after.output, notes }))
    }

    /// A hook may write and stage a file. That is kept for a file that is wholly in the commit, or was
    /// not `dirty` before. Any other would bring along someone else's lines, so only formatting is taken.
    fn keep_hooks_work(
        &mut self,
        attempt: &mut Attempt<'_>,
        files: &mut Vec<Picked>,
        dirty: &[Uncommitted],
        tree: String,
    ) -> Result<String> {
        let staged = attempt.own.word(["write-tree"], &[])?;
        if staged == tree {
            return Ok(tree);
        }
        let touched = attempt.own.changed_between(&tree, &staged);
        let reader = attempt.toolkit.git.as_mut().expect("a commit is made in a repository");
        for path in touched.iter().filter(|path| dirty.iter().all(|it| it.path != **path)) {
            if let Err(at) = files.binary_search_by(|file| file.path.cmp(path)) {
                files.insert(at, Picked::unchanged(path, attempt.head.as_deref(), reader)?);
            }
        }
        let mut kept = Vec::new();
        for file in files.iter().filter(|file| file.is_whole && touched.contains(&file.path)) {
            kept.push((file.path.clone(), reader.file(Some(&staged), &file.path)?));
        }
        if files.iter().any(|file| !file.is_whole && touched.contains(&file.path)) {
            let CommitRequest { choice, together, .. } = attempt.request;
            let choice = Choice { unsure: choice.unsure.or(Some(Unsure::Leave)), ..choice.clone() };
            let again = self
                .pick(&mut attempt.toolkit, &choice, attempt.head.as_deref(), *together)?
                .0
                .files;
            for file in files.iter_mut().filter(|file| !file.is_whole) {
                if let Some(formatted) = again.iter().find(|it| it.path == file.path) {
                    *file = formatted.clone();
                }
            }
        }
        attempt.write_tree(files)?;
        set_entries(&attempt.own, &kept, tree.len())?;
        attempt.own.word(["write-tree"], &[])
    }

    fn send_receipts(&mut self, files: &[(&Picked, Option<TreeEntry>)]) -> Result<()> {
        let blobs: BTreeMap<_, _> =
            files.iter().map(|(file, new)| (&file.path, Committed::name(new.as_ref()))).collect();
        let receipt = |(file, _): &(&Picked, _)| {
            let mut receipt = file.receipt.clone()?;
            receipt.object.clone_from(&blobs[&file.path]);
            if let Some((path, blob)) = &mut receipt.moved_to {
                *blob = blobs.get(&*path).cloned().flatten();
            }
            Some((file.path.clone(), receipt))
        };
        self.ask(&Request::Committed {
            root: self.worktree.root(),
            receipts: files.iter().filter_map(receipt).collect(),
        })
    }
}

impl Attempt<'_> {
    /// HEAD's tree with these files, which the commit's own index then holds too.
    fn write_tree(&self, files: &[Picked]) -> Result<String> {
        let files: Vec<_> = files.iter().filter(|file| file.is_changed()).collect();
        match &self.head {
            Some(head) => self.own.run(["read-tree", "--reset", "-i", head])?,
            None => self.own.run(["read-tree", "--empty"])?,
        };
        let mut updates = store(self.git, &files)?;
        // Removals go first, in case a file takes the place of a folder.
        updates.sort_by_key(|(_, entry)| entry.is_some());
        let any_id = self
            .head
            .as_ref()
            .or(updates.iter().find_map(|(_, entry)| Some(&entry.as_ref()?.object)));
        set_entries(&self.own, &updates, any_id.map_or(0, String::len))?;
        let tree = self.own.word(["write-tree"], &[])?;
        // Git silently drops a file that stands where a new one needs a folder, and the other way round.
        let mut others = self
            .head
            .iter()
            .flat_map(|head| self.git.changed_between(head, &tree))
            .collect::<Vec<_>>();
        others.retain(|path| files.binary_search_by(|file| file.path.cmp(path)).is_err());
        match others.is_empty() {
            true => Ok(tree),
            false => Err(Error::refused(format!(
                "these changes take the place of {}, whose removal is not among them",
                text::some_of(others)
            ))
            .hint("nothing was committed; commit that removal first")),
        }
    }
}
