//! Has git merge one file, exactly as `git cherry-pick` would.

use mflow_protocol::{RepoPath, Result};
use mflow_text::Content;

use super::{Reader, quoted};

impl Reader {
    /// `None` for a conflict. It writes objects, so the reader should have a folder of its own for them.
    ///
    /// Where lines repeat, the result depends on every detail of the diff, so only git's will do.
    /// `git merge-file` has another diff, and knows no merge drivers.
    pub fn merge(&mut self, path: &RepoPath, versions: [&Content; 3]) -> Result<Option<Content>> {
        let mut script = Vec::new();
        for (mark, version) in (1..).zip(versions) {
            let Some(bytes) = version.bytes().filter(|_| version.exists() && !version.is_link())
            else {
                return Ok(None);
            };
            let parent = if mark > 1 { "from :1\n" } else { "" };
            let (name, size) = (quoted(&path.to_path()), bytes.len());
            let commit = format!(
                "commit refs/mflow/merge\nmark :{mark}\ncommitter mflow <> 0 +0000\ndata 0\n\
                 {parent}M 100644 inline {name}\ndata {size}\n"
            );
            script.extend([commit.as_bytes(), bytes, b"\n"].concat());
        }
        // A branch that is left with no commit is never written.
        script.extend(b"\nget-mark :2\nget-mark :3\nreset refs/mflow/merge\n\n");
        let import =
            ["-c", "core.fsync=none", "-c", "fastimport.unpackLimit=0", "fast-import", "--quiet"];
        let commits = self.git.word(import, &script)?;
        let merge =
            ["merge-tree", "--write-tree", "--no-messages"].into_iter().chain(commits.lines());
        // Git has had this since 2.38. Without it, the caller's own merge has the only word.
        let Ok((tree, true)) = self.git.ask(merge) else { return Ok(None) };
        let entry = self.file(Some(String::from_utf8_lossy(&tree).trim()), path)?;
        Ok(Some(self.blob(entry.as_ref())?.0))
    }
}
