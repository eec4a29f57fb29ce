//! A worktree's submodules. Each is a clone of its own, which goes when the worktree does, so it is
//! filled from the main worktree's copy and its commits are kept there. No network is used.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use mflow_platform::git::Git;
use mflow_protocol::{Error, RepoPath, Result, text};

struct Submodule {
    name: String,
    path: RepoPath,
    top: PathBuf,
}

fn is_filled(top: &Path) -> bool {
    top.join(".git").exists()
}

impl Submodule {
    fn all_in(top: &Path) -> Vec<Self> {
        if !top.join(".gitmodules").exists() {
            return Vec::new();
        }
        let words = ["config", "-z", "-f", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$"];
        let parse = |record: &[u8]| {
            let (key, path) = record.split_once_str("\n")?;
            let name = key.strip_prefix(b"submodule.")?.strip_suffix(b".path")?.to_str().ok()?;
            let path: RepoPath = text::encode(path).parse().ok()?;
            Some(Self { name: name.to_owned(), top: top.join(path.to_path()), path })
        };
        Git::new(top).run(words).unwrap_or_default().split_str("\0").filter_map(parse).collect()
    }

    fn filled_in(top: &Path) -> impl Iterator<Item = Self> + use<> {
        Self::all_in(top).into_iter().filter(|it| is_filled(&it.top))
    }

    fn git(&self) -> Git {
        Git::new(&self.top).shielded()
    }

    /// Where `commit` of the repository at `outer` has it.
    fn pin(&self, outer: &Path, commit: &str) -> Option<String> {
        let entry = Git::new(outer).tree(commit, &self.path.to_path(), false).pop()?;
        entry.is_submodule().then_some(entry.object)
    }

    /// The same submodule in another checkout.
    fn copy_in(&self, other: &Path) -> Option<Git> {
        let top = other.join(self.path.to_path());
        is_filled(&top).then(|| Git::new(&top).shielded())
    }

    /// Whether `commit` outlives this clone.
    fn is_elsewhere(&self, commit: &str, main: &Path) -> bool {
        let reaches = |git: Git, refs| {
            git.run(["rev-list", "-1", commit, "--not", refs]).is_ok_and(|rest| rest.is_empty())
        };
        reaches(self.git(), "--remotes")
            || self.copy_in(main).is_some_and(|it| reaches(it, "--all"))
    }

    fn has_work(&self, main: &Path) -> Result<bool> {
        let git = self.git();
        let status =
            ["status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none"];
        let tips = git.word(["rev-list", "--no-walk", "--all", "--not", "--remotes"], &[])?;
        Ok(!git.run(status)?.is_empty()
            || tips.lines().any(|tip| !self.is_elsewhere(tip, main))
            || !with_work(&self.top, &main.join(self.path.to_path()))?.is_empty())
    }
}

fn has(git: &Git, commit: &str) -> bool {
    git.run(["cat-file", "-e", &format!("{commit}^{{commit}}")]).is_ok()
}

fn fetch(into: &Git, from: &Git, refspec: &str) -> Result<()> {
    let words =
        ["-c", "protocol.file.allow=always", "-c", "protocol.version=2", "fetch", "--quiet"];
    let words = words.into_iter().chain(["--prune", "--no-tags", "--no-recurse-submodules"]);
    into.run(words.map(Path::new).chain([from.top(), refspec.as_ref()])).map(drop)
}

/// With those inside them.
pub fn filled(top: &Path) -> Vec<PathBuf> {
    let with_inner = |it: Submodule| {
        let (path, inner) = (it.path.to_path(), filled(&it.top));
        inner.iter().map(|inner| path.join(inner)).chain([path.clone()]).collect::<Vec<_>>()
    };
    Submodule::filled_in(top).flat_map(with_inner).collect()
}

pub fn empty(top: &Path) -> Vec<RepoPath> {
    let all = Submodule::all_in(top).into_iter();
    all.filter(|it| it.top.is_dir() && !is_filled(&it.top)).map(|it| it.path).collect()
}

/// Those with uncommitted files, or with commits that nothing else keeps.
pub fn with_work(top: &Path, main: &Path) -> Result<Vec<RepoPath>> {
    let mut paths = Vec::new();
    for submodule in Submodule::filled_in(top) {
        paths.extend(submodule.has_work(main)?.then_some(submodule.path));
    }
    Ok(paths)
}

/// Those that `git status` lists.
pub fn changed(top: &Path) -> Result<Vec<RepoPath>> {
    let paths: Vec<_> = Submodule::filled_in(top).map(|it| it.path.to_path()).collect();
    if paths.is_empty() {
        return Ok(Vec::new());
    }
    let words = ["diff", "-z", "--name-only", "--ignore-submodules=dirty", "HEAD", "--"];
    Git::new(top).paths(words.map(PathBuf::from).into_iter().chain(paths))
}

/// Leaves empty those that `source` hasn't filled, or has without the commit that is needed.
pub fn fill(top: &Path, source: &Path) -> Result<()> {
    for submodule in Submodule::all_in(top) {
        let found = submodule.copy_in(source).zip(submodule.pin(top, "HEAD"));
        let Some((source, _)) = found.filter(|(source, pin)| has(source, pin)) else { continue };
        let url = format!("submodule.{}.url={}", submodule.name, source.top().display());
        let active = format!("submodule.{}.active=true", submodule.name);
        let words = ["-c", "protocol.file.allow=always", "-c", &url, "-c", &active, "submodule"];
        let words = words.into_iter().chain(["--quiet", "update", "--checkout", "--"]);
        Git::new(top).shielded().run(words.map(PathBuf::from).chain([submodule.path.to_path()]))?;
        // From here on it is as if it had been cloned from where the source was.
        if let Ok(origin) = source.word(["config", "remote.origin.url"], &[]) {
            submodule.git().run(["config", "--", "remote.origin.url", &origin])?;
            fetch(&submodule.git(), &source, "+refs/remotes/origin/*:refs/remotes/origin/*")?;
        }
        fill(&submodule.top, source.top())?;
    }
    Ok(())
}

/// Git leaves a submodule behind when it moves a checkout, and the next commit of everything would
/// then take the move back. This brings along those that stood where `from` has them.
pub fn follow(top: &Path, from: &str, to: &str, source: &Path) -> Result<()> {
    for submodule in Submodule::filled_in(top) {
        let (git, pins) = (submodule.git(), submodule.pin(top, from).zip(submodule.pin(top, to)));
        let is_behind =
            |(old, new): &(_, _)| old != new && git.resolve("HEAD").as_ref() == Some(old);
        let Some((old, new)) = pins.filter(is_behind) else { continue };
        if !has(&git, &new) {
            let source = submodule.copy_in(source).filter(|it| has(it, &new)).ok_or_else(|| {
                Error::refused(format!(
                    "the submodule {} needs commit {new:.10}, which isn't here",
                    submodule.path
                ))
                .hint("run `git submodule update` in the main worktree, then try again")
            })?;
            fetch(&git, &source, &new)?;
        }
        git.run(["checkout", "--quiet", "--detach", &new])?;
        follow(&submodule.top, &old, &new, &source.join(submodule.path.to_path()))?;
    }
    Ok(())
}

/// A landing takes only the commit at which each stands, so it has to be the one that is meant, and
/// has to outlive the worktree.
pub fn prepare_landing(top: &Path, main: &Path) -> Result<()> {
    for submodule in Submodule::filled_in(top) {
        let (git, outer, path) = (submodule.git(), Git::new(top), &submodule.path);
        let Some(head) = git.resolve("HEAD") else { continue };
        // The outer status knows which of a submodule's files the user has said don't count.
        let words = ["status", "--porcelain=v2", "--"].map(PathBuf::from);
        let status = outer.run(words.into_iter().chain([path.to_path()]))?;
        if status.fields().nth(2).is_some_and(|state| state.find_byteset("MU").is_some()) {
            return Err(Error::refused(format!(
                "the submodule {path} has uncommitted files, which can't land"
            ))
            .hint("commit them in the submodule, then land again"));
        }
        let is_ahead = |pin: &str| !has(&git, pin) || super::rebase::contains(&git, pin, &head);
        if outer.staged(path).is_some_and(|it| it.object != head && is_ahead(&it.object)) {
            return Err(Error::refused(format!(
                "the submodule {path} is behind the commit that the worktree records"
            ))
            .hint("run `git submodule update` there, or `git add` it if going back is meant"));
        }
        if !submodule.is_elsewhere(&head, main) {
            let kept = submodule.copy_in(main).ok_or_else(|| {
                Error::refused(format!(
                    "the submodule {path} is at a commit that only this worktree has"
                ))
                .hint("push it, or run `git submodule update --init` in the main worktree")
            })?;
            fetch(&kept, &git, &format!("{head}:refs/mflow/landed/{head}"))?;
        }
        prepare_landing(&submodule.top, &main.join(path.to_path()))?;
    }
    Ok(())
}
