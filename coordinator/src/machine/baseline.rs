//! What each file held when watching began. Git supplies that for most, so a large tree is never copied.

use std::collections::{HashMap, HashSet};

use mflow_client::history::with_executable;
use mflow_platform::git::{Conversion, Git, Marks, Reader};
use mflow_protocol::{RepoPath, Result};
use mflow_text::Content;

use crate::host::Found;

#[derive(Default)]
pub struct Baseline {
    pub commit: Option<String>,
    /// Files that git can't supply, and that were too many or too large to copy in advance.
    pub unknown: HashSet<RepoPath>,
    /// The size of each file that may differ from its blob; `None` where a sparse checkout lacks it.
    sizes: HashMap<RepoPath, Option<u64>>,
}

impl Baseline {
    /// Also returns the files that may hold what `git status` doesn't show.
    pub fn survey(git: &Git) -> Result<(Self, Vec<RepoPath>)> {
        let commit = git.resolve("HEAD");
        let (paths, marks): (Vec<_>, Vec<_>) = git.tracked()?.into_iter().unzip();
        let conversions = git.conversions(&paths)?;
        let (mut sizes, mut hidden) = (HashMap::new(), Vec::new());
        for (path, marks) in paths.into_iter().zip(marks) {
            let (conversion, is_marked) = (conversions.get(&path), marks != Marks::default());
            if conversion.is_none() && !is_marked {
                continue;
            }
            match git.top().join(path.to_path()).symlink_metadata() {
                // Git converts neither a link nor a submodule.
                Ok(found) if !found.is_file() && !is_marked => {}
                Ok(_) if is_marked || conversion == Some(&Conversion::Filter) => hidden.push(path),
                Ok(found) => drop(sizes.insert(path, Some(found.len()))),
                // One that is missing for no such reason has only just been deleted.
                Err(_) => drop(sizes.insert(path, (!marks.skips_worktree).then_some(u64::MAX))),
            }
        }
        Ok((Self { commit, unknown: HashSet::new(), sizes }, hidden))
    }

    /// With no `git`, every file that there was has been copied, or is unknown.
    pub fn original(&self, path: &RepoPath, git: Option<&mut Reader>) -> Result<Found> {
        let size = self.sizes.get(path).copied();
        let git = match git {
            _ if self.unknown.contains(path) => return Ok(Content::UNKNOWN.into()),
            Some(git) if size != Some(None) => git,
            _ => return Ok(Content::ABSENT.into()),
        };
        let Some(entry) = git.file(self.commit.as_deref(), path)? else {
            return Ok(Content::ABSENT.into());
        };
        let content = git.as_it_was(&entry, size.flatten())?;
        let has_mode = entry.is_file() && git.settings()?.trusts_modes;
        Ok(Found {
            mode: has_mode.then(|| with_executable(None, entry.is_executable())),
            ..content.into()
        })
    }
}
