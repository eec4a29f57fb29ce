//! Worktrees that mflow made or adopted. It changes no others, and loses no work in these.

mod create;
mod discard;
mod ignored;
mod include;
pub mod landing;
mod leftovers;
mod rebase;
mod snapshot;
mod status;
mod stored;
mod submodules;
mod trial;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use mflow_client::open_lock;
use mflow_client::worktree::Worktree;
use mflow_platform::files::{failed, resolve, shown};
use mflow_platform::git::{Git, branch};
use mflow_platform::os::Process;
use mflow_protocol::{Code, Error, RepoPath, Result, Root, Timestamp, limits, text};
use serde::Serialize;

use crate::session::Store;
pub use create::Blueprint;
pub use discard::{Discarded, SAVED_COPIES, Saved};
pub use ignored::Ignored;
use leftovers::Leftovers;
use snapshot::Snapshot;
pub use status::Standing;

const KIND: &str = "worktree";

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Managed {
    pub name: String,
    pub path: Root,
    /// The branch that mflow made for it, and deletes with it.
    pub own_branch: Option<String>,
    /// The branch that it lands on.
    pub target: String,
    pub created: Timestamp,
    /// Until then, it holds nobody's work.
    is_ready: bool,
    /// The hash of each file that was copied in.
    included: BTreeMap<RepoPath, String>,
    /// Files that were left with conflict markers for an agent.
    conflicted: Vec<RepoPath>,
    landing: Option<Underway>,
    leftovers: Option<Leftovers>,
}

/// How to put a worktree back if its landing fails, or its process dies.
#[derive(Clone, Debug, Serialize)]
struct Underway {
    runner: Process,
    before: Snapshot,
    rebased: String,
}

impl Managed {
    pub fn top(&self) -> PathBuf {
        self.path.to_path()
    }

    /// Without its `.git`, git would act on the repository around it.
    pub fn exists(&self) -> bool {
        self.top().join(".git").exists()
    }

    fn git(&self) -> Result<Git> {
        match self.exists() {
            true => Ok(Git::new(&self.top()).shielded()),
            false => {
                Err(Error::new(Code::Incomplete, format!("the worktree at {} is gone", self.path))
                    .hint(format!("`mflow worktree remove {}` forgets it", self.name)))
            }
        }
    }

    fn target_ref(&self) -> String {
        format!("refs/heads/{}", self.target)
    }
}

#[derive(Clone)]
pub struct Worktrees {
    pub store: Arc<Store>,
    /// The one that the caller is in.
    pub here: Worktree,
}

impl Worktrees {
    pub fn new(store: Arc<Store>, here: Worktree) -> Result<Self> {
        match here.git_common {
            Some(_) => Ok(Self { store, here }),
            None => Err(Error::usage(format!(
                "{} is not a git repository, so it can't have worktrees",
                shown(&here.top)
            ))
            .hint("run `git init`, and make a first commit")),
        }
    }

    fn git(&self) -> Git {
        Git::new(self.here.main()).shielded()
    }

    pub fn all(&self) -> Result<Vec<Managed>> {
        self.store.read(|db| db.documents(KIND))?.into_iter().map(|(_, managed)| managed).collect()
    }

    pub fn get(&self, name: &str) -> Result<Option<Managed>> {
        self.store.read(|db| db.document(KIND, name))
    }

    fn save(&self, managed: &Managed) -> Result<()> {
        self.store.write(|db| db.put(KIND, &managed.name, managed))
    }

    fn forget(&self, managed: &Managed) -> Result<()> {
        self.store.write(|db| db.forget(KIND, Some(&managed.name)))
    }

    /// Git fails rather than waits when two commands change its list of worktrees or its config.
    fn exclusively<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut lock = open_lock(&self.here.state, "worktrees.lock")?;
        let _turn = lock
            .write()
            .map_err(|error| failed(Code::Unavailable, "lock", self.here.state.path(), &error))?;
        work()
    }

    /// Any worktree of the repository, by mflow's name for it, its branch, its path or its folder's name.
    pub fn locate(&self, cwd: &Path, target: &str) -> Result<Worktree> {
        let path =
            self.get(target)?.map_or_else(|| resolve(&cwd.join(target)), |managed| managed.top());
        let all = self.here.all();
        let found = all.iter().find(|worktree| worktree.top == path);
        let found = found.or_else(|| {
            all.iter().find(|worktree| branch(&worktree.top).as_deref() == Some(target))
        });
        found.or_else(|| all.iter().find(|worktree| worktree.top.ends_with(target))).cloned().ok_or_else(|| {
            Error::usage(format!("there is no worktree `{}`", text::one_line(target)))
                .hint("`mflow worktree status` lists them, and `mflow worktree create NAME` makes one")
        })
    }

    /// One that mflow may change.
    pub fn managed(&self, cwd: &Path, target: &str) -> Result<Managed> {
        if let Some(managed) = self.get(target)? {
            return Ok(managed);
        }
        let root = self.locate(cwd, target)?.root();
        self.all()?.into_iter().find(|managed| managed.path == root).ok_or_else(|| {
            Error::refused(format!("mflow didn't make {root}, so it leaves it alone")).hint(
                format!(
                    "`mflow worktree adopt {}` puts it in mflow's care",
                    text::one_line(target)
                ),
            )
        })
    }
}

fn check_name(name: &str) -> Result<()> {
    const LONGEST: usize = 100;
    limits::NAME_BYTES.check(name.len())?;
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    let suits_git = !name.contains("..") && !name.ends_with(".lock") && !name.ends_with('.');
    match is_plain && suits_git && name.len() <= LONGEST && name.starts_with(char::is_alphanumeric)
    {
        true => Ok(()),
        false => Err(Error::usage(format!(
            "`{}` can't be a worktree's name",
            text::one_line(name)
        ))
        .hint(format!(
            "use up to {LONGEST} letters, digits, `-`, `_` and `.`, starting with a letter or digit"
        ))),
    }
}
