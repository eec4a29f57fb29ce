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

use std::cell::RefCell;
use std::collections::HashMap;

use mflow_platform::files::{failed, private_scratch_folder};
use mflow_platform::git::{Git, Reader};
use mflow_protocol::{Code, Error, Request, Result, Version, text};
use mflow_text::Content;
use tempfile::TempDir;

use super::Client;
pub use choice::Choice;
pub use commit::{Commit, CommitRequest};
pub use preview::{FileStat, Preview};

/// The journal's versions, fetched as they are needed.
struct Versions {
    client: RefCell<Client>,
    /// With the bytes that they take.
    fetched: RefCell<(HashMap<Version, Content>, usize)>,
}

impl Versions {
    fn load(&self, version: Version) -> Result<Content> {
        const MOST_BYTES: usize = 128 << 20;
        let Some(hash) = version else { return Ok(Content::ABSENT) };
        let (known, bytes) = &mut *self.fetched.borrow_mut();
        if let Some(content) = known.get(&version) {
            return Ok(content.clone());
        }
        let text: Option<String> = self.client.borrow_mut().ask(&Request::Content(version))?;
        let content = match text {
            Some(text) => {
                Content::verified(hash, text::decode(&text).into_owned()).ok_or_else(|| {
                    Error::new(Code::Internal, format!("version {hash} came with other bytes"))
                })?
            }
            None => Content::opaque(hash),
        };
        *bytes += content.bytes().map_or(0, <[u8]>::len);
        if *bytes > MOST_BYTES {
            (*known, *bytes) = (HashMap::new(), 0);
        }
        known.insert(version, content.clone());
        Ok(content)
    }
}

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
        let client = Self::new(self.worktree.clone(), self.launcher.clone()).into();
        let versions = Versions { client, fetched: RefCell::default() };
        Ok(Toolkit { versions, git: git.transpose()?.map(Reader::new), scratch })
    }
}
