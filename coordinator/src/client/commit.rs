//! Commits one agent's lines, and leaves everyone else's work where it is.
//!
//! The commit is built in an index of its own on the current HEAD, and the branch moves only if it
//! is still there. The worktree is never touched.

use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use mflow_protocol::{
    Caller, Code, Error, GitUse, LeaseId, LeaseKind, LockRequest, RepoPath, Request, Result,
    Selection, Share, text,
};
use serde::Serialize;

use super::{Client, new_id};
use crate::files::{failed, is_executable};
use crate::git::{Entry, Git};
use crate::os;
use crate::text::{Content, merge};
use crate::worktree::Worktree;

pub struct CommitRequest {
    pub caller: Caller,
    pub inside: Vec<LeaseId>,
    /// With no agent, the caller's own work.
    pub selection: Selection,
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
}

/// A file's entry in HEAD, and in the new commit.
struct Update {
    path: RepoPath,
    old: Option<Entry>,
    new: Option<Entry>,
    is_whole: bool,
}

impl Client {
    pub fn commit(&mut self, request: CommitRequest) -> Result<Commit> {
        const LONGEST_COMMIT: Duration = Duration::from_secs(3600);
        const LONGEST_WAIT: Duration = Duration::from_secs(120);
        let CommitRequest { caller, inside, mut selection, message, runs_hooks, together } =
            request;
        let git = Git::new(&self.worktree.top);
        check_committable(&self.worktree, &message)?;
        let root = self.worktree.root();
        // The journal is not brought up to date while hooks may have the files.
        self.ask::<()>(&Request::CatchUp(root.clone()))?;
        let lease = self.lock(LockRequest {
            deadline: Some(os::now() + LONGEST_WAIT),
            reason: Some("mflow commit".into()),
            inside,
            git: Some(GitUse {
                root,
                name: "mflow commit".into(),
                sweep: None,
                runs_hooks,
                makes_stash: false,
                takes_stash: None,
            }),
            ..LockRequest::new(new_id(), caller, LeaseKind::Edit, Vec::new(), LONGEST_COMMIT)
        })?;
        selection.agent.get_or_insert_with(|| lease.holder.as_str().to_owned());
        let commit = self.commit_on_head(&git, &selection, &message, runs_hooks, together);
        self.drop_lease(&lease)?;
        commit
    }

    fn commit_on_head(
        &mut self,
        git: &Git,
        selection: &Selection,
        message: &str,
        runs_hooks: bool,
        together: bool,
    ) -> Result<Commit> {
        /// Only a person's own git can move HEAD meanwhile.
        const ATTEMPTS: usize = 5;
        let scratch = tempfile::tempdir_in(self.worktree.state.path());
        let scratch = scratch.map_err(|error| {
            failed(Code::Unavailable, "write in", self.worktree.state.path(), &error)
        })?;
        let own = git.with_index(&scratch.path().join("index"));
        let mut hooks = Hooks { git: &own, are_on: runs_hooks, output: String::new() };
        for _ in 0..ATTEMPTS {
            let head = git.resolve("HEAD");
            let shares: Vec<Share> = self.ask(&Request::Shares {
                selection: selection.clone(),
                head: head.clone(),
                together,
            })?;
            if shares.is_empty() {
                let who =
                    text::one_line(selection.agent.as_deref().unwrap_or_default()).into_owned();
                return Err(Error::new(
                    Code::Incomplete,
                    format!("{who} has no uncommitted edits"),
                )
                .hint("`mflow log` shows who edited what; choose with --agent"));
            }
            own.run(["read-tree", head.as_deref().unwrap_or("--empty")])?;
            let updates = shares
                .into_iter()
                .map(|share| store_share(&own, &self.worktree.top, share))
                .collect::<Result<Vec<_>>>()?;
            set_entries(
                &own,
                updates.iter().map(|update| (&update.path, update.new.as_ref())),
                &updates,
            )?;

            let tree = own.word(["write-tree"], &[])?;
            hooks.run("pre-commit", &[])?;
            let tree = tree_after_hook(&own, tree, &updates)?;
            let message = hooks.edit_message(&scratch.path().join("COMMIT_EDITMSG"), message)?;
            let id = git.commit_tree(&tree, head.as_deref().as_slice(), &message)?;
            let reason = format!(
                "commit: {}",
                String::from_utf8_lossy(&message).lines().next().unwrap_or_default()
            );
            if git.resolve("HEAD") != head {
                continue;
            }
            // The index goes first. Left behind HEAD by a crash, it would stage the commit's reversal.
            let updates: Vec<_> = updates
                .into_iter()
                .map(|update| Update { new: own.staged(&update.path), ..update })
                .collect();
            let staged = carry_into_index(git, &updates)?;
            let old = head.as_deref().unwrap_or("");
            if let Err(error) = git.run(["update-ref", "-m", &reason, "HEAD", &id, old]) {
                stage(git, &staged, &updates)?;
                if git.resolve("HEAD") == head {
                    return Err(error);
                }
                continue;
            }
            // As in git, this hook can't fail the commit.
            let mut after = Hooks { git, are_on: true, output: hooks.output };
            let _ = after.run("post-commit", &[]);
            return Ok(Commit {
                id,
                paths: updates.into_iter().map(|update| update.path).collect(),
                output: after.output,
            });
        }
        Err(Error::new(Code::Incomplete, "HEAD kept moving, so nothing was committed")
            .hint("try again"))
    }
}

/// A hook may format and stage a file. That is kept for files that are wholly the agent's; for
/// any other it would bring someone else's lines into the commit.
fn tree_after_hook(own: &Git, tree: String, updates: &[Update]) -> Result<String> {
    let staged = own.word(["write-tree"], &[])?;
    if staged == tree {
        return Ok(tree);
    }
    let is_whole =
        |path: &RepoPath| updates.iter().any(|update| update.path == *path && update.is_whole);
    let foreign: Vec<_> =
        own.changed_between(&tree, &staged).into_iter().filter(|path| !is_whole(path)).collect();
    let entries: Vec<_> =
        foreign.iter().map(|path| own.tree(&tree, &path.to_path(), false).pop()).collect();
    set_entries(own, foreign.iter().zip(entries.iter().map(Option::as_ref)), updates)?;
    own.word(["write-tree"], &[])
}

fn check_committable(worktree: &Worktree, message: &str) -> Result<()> {
    if worktree.git_common.is_none() {
        return Err(Error::usage("this folder is not a git repository")
            .hint("run `git init`, then `mflow deactivate` and `mflow activate`"));
    }
    if message.trim().is_empty() {
        return Err(Error::usage("the commit message is empty").hint("say what changed, with -m"));
    }
    crate::git::operation(&worktree.top).map_or(Ok(()), |what| {
        Err(Error::refused(format!("a {what} is in progress")).hint("finish it with git first"))
    })
}

fn with_path(args: &[&str], path: &RepoPath) -> Vec<OsString> {
    args.iter().map(OsString::from).chain([path.to_path().into_os_string()]).collect()
}

fn store_share(own: &Git, top: &Path, share: Share) -> Result<Update> {
    let Share { path, content, whole } = share;
    let old = own.staged(&path);
    let on_disk = top.join(path.to_path()).metadata();
    let object = match (content, &on_disk) {
        (Some(content), _) => Some(own.word(
            with_path(&["hash-object", "-w", "--stdin", "--path"], &path),
            &text::decode(&content),
        )?),
        (None, Ok(_)) if whole => {
            Some(own.word(with_path(&["hash-object", "-w", "--"], &path), &[])?)
        }
        (None, _) => None,
    };
    let trusts_mode = || {
        own.word(["config", "--type=bool", "core.fileMode"], &[])
            .map_or(true, |value| value == "true")
    };
    let was_executable = old.as_ref().is_some_and(Entry::is_executable);
    let executable = was_executable
        ^ (on_disk.is_ok_and(|file| is_executable(&file) != was_executable) && trusts_mode());
    let mode = if executable { "100755" } else { "100644" }.to_owned();
    Ok(Update {
        new: object.map(|object| Entry { mode, object, path: path.clone() }),
        old,
        path,
        is_whole: whole,
    })
}

/// Sets or removes entries of an index. `updates` only tells how long this repository's ids are.
fn set_entries<'a>(
    git: &Git,
    entries: impl Iterator<Item = (&'a RepoPath, Option<&'a Entry>)>,
    updates: &[Update],
) -> Result<()> {
    let digits = updates
        .iter()
        .find_map(|update| update.old.as_ref().or(update.new.as_ref()))
        .map_or(40, |entry| entry.object.len());
    let mut input = Vec::new();
    for (path, entry) in entries {
        let fields = entry.map_or_else(
            || format!("0 {}", "0".repeat(digits)),
            |entry| format!("{} {}", entry.mode, entry.object),
        );
        input.extend([fields.as_bytes(), b"\t", &text::decode(path.as_str()), b"\0"].concat());
    }
    git.feed(["update-index", "-z", "--index-info"], &input).map(drop)
}

/// Adds the committed lines to the real index, on top of whatever others have staged there.
/// Returns the entries as they were.
fn carry_into_index(git: &Git, updates: &[Update]) -> Result<Vec<Option<Entry>>> {
    let content = |entry: &Option<Entry>| {
        entry.as_ref().map_or(Ok(Content::ABSENT), |entry| {
            git.run(["cat-file", "blob", &entry.object]).map(Content::new)
        })
    };
    let (mut earlier, mut entries) = (Vec::new(), Vec::new());
    for Update { path, old, new, .. } in updates {
        let staged = git.staged(path);
        earlier.push(staged.clone());
        let entry = match (&staged, new) {
            _ if staged == *old || staged == *new => new.clone(),
            (Some(theirs), Some(_)) => {
                let merged = merge(&content(old)?, &content(&staged)?, &content(new)?).content;
                let object =
                    git.word(["hash-object", "-w", "--stdin"], merged.bytes().unwrap_or_default())?;
                Some(Entry { object, ..theirs.clone() })
            }
            _ => staged,
        };
        entries.push(entry);
    }
    stage(git, &entries, updates).map(|()| earlier)
}

/// Gives each update's file its entry in the real index.
fn stage(git: &Git, entries: &[Option<Entry>], updates: &[Update]) -> Result<()> {
    const LOCK_RETRIES: usize = 50;
    let paths = || updates.iter().map(|update| &update.path);
    let set = || set_entries(git, paths().zip(entries.iter().map(Option::as_ref)), updates);
    // An editor's `git status` takes the index's lock for a moment, and git doesn't wait for it.
    for _ in 0..LOCK_RETRIES {
        match set() {
            Err(error) if error.message.contains("index.lock") => {
                std::thread::sleep(Duration::from_millis(20))
            }
            done => return done,
        }
    }
    set()
}

struct Hooks<'a> {
    git: &'a Git,
    are_on: bool,
    output: String,
}

impl Hooks<'_> {
    fn run(&mut self, name: &str, args: &[&std::ffi::OsStr]) -> Result<()> {
        let is_skipped = !self.are_on && matches!(name, "pre-commit" | "commit-msg");
        let Some(hook) = self.git.hook(name).filter(|_| !is_skipped) else { return Ok(()) };
        // Through the shell, as git does for a script without a `#!` line.
        let mut command = self.git.program("sh");
        command
            .args(["-c", "\"$0\" \"$@\" 2>&1"])
            .arg(&hook)
            .args(args)
            .env("GIT_EDITOR", ":")
            .stderr(Stdio::null());
        let output =
            command.output().map_err(|error| failed(Code::Incomplete, "run", &hook, &error))?;
        let printed = text::printable(&text::encode(&output.stdout)).into_owned();
        if output.status.success() {
            self.output.push_str(&printed);
            return Ok(());
        }
        Err(Error::new(
            Code::Incomplete,
            format!("the {name} hook failed, so nothing was committed\n{}", printed.trim_end()),
        )
        .hint("put right what it reports, then commit again"))
    }

    fn edit_message(&mut self, file: &Path, message: &str) -> Result<Vec<u8>> {
        let unusable = |error: std::io::Error| failed(Code::Unavailable, "use", file, &error);
        std::fs::write(file, format!("{}\n", message.trim_end())).map_err(unusable)?;
        self.run("prepare-commit-msg", &[file.as_os_str(), "message".as_ref()])?;
        self.run("commit-msg", &[file.as_os_str()])?;
        self.git.feed(["stripspace"], &std::fs::read(file).map_err(unusable)?)
    }
}
