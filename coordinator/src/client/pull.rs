//! `mflow pull`: reaches a commit of synced work, which `git pull` refuses while the files have it already.

use mflow_protocol::{Change, Error, RepoPath, Request, Result, Selection, text};

use super::Client;
use crate::git::Git;
use crate::text::{Content, merge};

fn committed(git: &Git, commit: &str, path: &RepoPath) -> Content {
    let mut name = std::ffi::OsString::from(format!("{commit}:"));
    name.push(path.to_path());
    git.run(["cat-file".into(), "--filters".into(), name]).map_or(Content::ABSENT, Content::new)
}

impl Client {
    /// Moves the branch forward to its upstream, which it returns. No changed file is touched.
    pub fn pull(&mut self) -> Result<String> {
        let git = Git::new(&self.worktree.top);
        git.run(["fetch", "--quiet"])?;
        let upstream = git.resolve("@{upstream}").ok_or_else(|| {
            Error::usage("this branch has no upstream")
                .hint("set one with `git branch --set-upstream-to`")
        })?;
        let is_before = |old, new| git.run(["merge-base", "--is-ancestor", old, new]).is_ok();
        if is_before(&upstream, "HEAD") {
            return Ok(upstream);
        } else if !is_before("HEAD", &upstream) {
            return Err(Error::refused("this branch has commits that its upstream lacks")
                .hint("run `git pull --rebase --autostash`"));
        }
        let (mut both, mut apart) = (Vec::new(), Vec::new());
        for file in git.uncommitted(Some(&git.changed_between("HEAD", &upstream)))? {
            let is_safe = !file.staged && self.has_version(&git, &upstream, &file.path)?;
            if is_safe { &mut both } else { &mut apart }.push(file.path);
        }
        if !apart.is_empty() {
            let files = text::some_of(&apart);
            return Err(Error::refused(format!(
                "the new commits change {files} in ways that the copy here lacks, or it is staged"
            ))
            .hint("run `git pull --autostash`, which merges them"));
        }
        // Git leaves a file alone if the index has the new commit's version of it already.
        let names: Vec<u8> = both
            .iter()
            .flat_map(|path| [&text::decode(path.as_str())[..], b"\0"].concat())
            .collect();
        let index = |commit| match names.is_empty() {
            true => Ok(()),
            false => git
                .feed(
                    ["reset", "--quiet", commit, "--pathspec-from-file=-", "--pathspec-file-nul"],
                    &names,
                )
                .map(drop),
        };
        index(&upstream)?;
        git.run(["merge", "--quiet", "--ff-only", "--no-autostash", &upstream])
            .inspect_err(|_| drop(index("HEAD")))?;
        Ok(upstream)
    }

    /// Whether the file is that commit's version, or was and has been changed since.
    fn has_version(&mut self, git: &Git, commit: &str, path: &RepoPath) -> Result<bool> {
        let here = std::fs::read(self.worktree.top.join(path.to_path()))
            .map_or(Content::ABSENT, Content::new);
        let theirs = committed(git, commit, path);
        if here == theirs || merge(&committed(git, "HEAD", path), &here, &theirs).equals(&here) {
            return Ok(true);
        }
        let selection =
            Selection { paths: vec![path.clone()], ..Selection::all(self.worktree.root()) };
        let changes: Vec<Change> = self.ask(&Request::Log(selection))?;
        Ok(changes.iter().any(|change| change.after == theirs.version()))
    }
}
