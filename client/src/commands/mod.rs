//! `commit`, `undo`, `pull` and the previews. The coordinator says what happened to each file, and the
//! merging is done here, so that no hook waits for it.

mod choice;
mod commit;
mod hooks;
mod index;
mod merging;
mod pick;
mod preview;
mod pull;
mod undo;
mod versions;

use mflow_platform::files::{failed, private_scratch_folder};
use mflow_platform::git::{Git, Reader};
use mflow_protocol::{Code, Result};
use tempfile::TempDir;

use super::Client;
pub use choice::Choice;
pub use commit::{Commit, CommitRequest};
pub use preview::{FileStat, Preview};
use versions::Versions;

/// What one command works with.
struct Toolkit {
    versions: Versions,
    /// Absent in a plain folder. The objects that it writes go when the command ends.
    git: Option<Reader>,
    scratch: TempDir,
}

impl Client {
    fn toolkit(&self) -> Result<Toolkit> {
        let scratch = private_scratch_folder()
            .map_err(|error| failed(Code::Storage, "write in", "$TMPDIR".as_ref(), &error))?;
        let git = self.worktree.git_common.as_ref().map(|common| {
            Git::new(&self.worktree.top).with_objects_in(&scratch.path().join("objects"), common)
        });
        let versions = Versions::new(Self::new(self.worktree.clone(), self.launcher.clone()));
        Ok(Toolkit { versions, git: git.transpose()?.map(Reader::new), scratch })
    }
}
