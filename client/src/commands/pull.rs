//! `mflow pull`: reaches a commit of synced work, which `git pull` refuses while the files have it already.

use mflow_platform::git::{Git, Reader};
use mflow_protocol::{Change, Error, RepoPath, Request, Result, Selection, text};
use mflow_text::{Content, merge};

use crate::Client;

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
        let (mut both, mut apart, mut reader) = (Vec::new(), Vec::new(), Reader::new(git.clone()));
        for file in git.uncommitted(Some(&git.changed_between("HEAD", &upstream)))? {
            let is_safe = !file.staged && self.has_version(&mut reader, &upstream, &file.path)?;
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
        let names = mflow_platform::git::listing(&both);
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
    fn has_version(&mut self, git: &mut Reader, commit: &str, path: &RepoPath) -> Result<bool> {
        let here = std::fs::read(self.worktree.top.join(path.to_path()))
            .map_or(Content::ABSENT, Content::new);
        let theirs = git.committed(Some(commit), path)?.content;
        let base = git.committed(Some("HEAD"), path)?.content;
        if here == theirs || merge(&base, &here, &theirs).equals(&here) {
            return Ok(true);
        }
        let selection =
            Selection { paths: vec![path.clone()], ..Selection::all(self.worktree.root()) };
        let changes: Vec<Change> = self.ask(&Request::Log(selection))?;
        Ok(changes.iter().any(|change| change.after == theirs.version()))
    }
}
