//! Runs a command under a keeper: a small process that confines it, and outlives all that it starts.

pub mod keeper;
#[cfg(target_os = "linux")]
mod linux;

use std::path::Path;
use std::sync::OnceLock;

use mflow_protocol::text;
use serde::{Deserialize, Serialize};

use crate::files::resolve;

/// What a command may touch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rules {
    pub readable: Vec<String>,
    pub writable: Vec<String>,
    /// Exceptions inside `writable`.
    pub protected: Vec<String>,
    /// Exceptions inside `protected`.
    pub exposed: Vec<String>,
    /// Folders that look empty, but for what is `unhidden`.
    pub hidden: Vec<String>,
    pub unhidden: Vec<String>,
    /// Folders whose names may be listed, though not all of their files may be read.
    pub listable: Vec<String>,
    pub network: bool,
    /// Through one, a command could have the coordinator or another server write for it.
    pub local_sockets: bool,
}

impl Rules {
    /// Landlock can only allow whole trees. So in place of a readable folder that holds a hidden
    /// one, each of its other entries is allowed. That can't be done for one that is written in.
    pub fn do_without_mounts(&mut self) {
        self.protected.clear();
        for hidden in std::mem::take(&mut self.hidden).iter().map(|path| text::to_path(path)) {
            let holds_it = |path: &mut String| hidden.starts_with(text::to_path(path));
            let above: Vec<_> = self.readable.extract_if(.., holds_it).collect();
            let is_allowed =
                |folder: &&Path| above.iter().any(|top| folder.starts_with(text::to_path(top)));
            for folder in hidden.ancestors().skip(1).filter(is_allowed) {
                let entries =
                    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
                // Landlock follows a link, which may lead back up.
                let others = entries.filter(|path| !hidden.starts_with(resolve(path)));
                self.readable.extend(others.map(|path| text::from_path(&path)));
            }
            self.listable.extend(above);
        }
    }
}

/// What the keeper is told to run. Paths and words are in the encoding of `text::encode`.
#[derive(Default, Serialize, Deserialize)]
pub struct Order {
    pub words: Vec<String>,
    pub input: String,
    pub merges_errors: bool,
    pub rules: Option<Rules>,
}

/// What this machine can enforce.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Isolation {
    /// Landlock limits the files, and seccomp the sockets.
    pub confined: bool,
    /// Git's files and the settings are mounted read-only inside a writable worktree.
    pub settings: bool,
}

impl Isolation {
    /// Found by trying, once.
    pub fn here(program: &Path) -> Self {
        static FOUND: OnceLock<Isolation> = OnceLock::new();
        *FOUND.get_or_init(|| {
            let probe =
                std::process::Command::new(program).args(["keeper", "probe"]).env_clear().output();
            probe
                .ok()
                .and_then(|probe| serde_json::from_slice(&probe.stdout).ok())
                .unwrap_or_default()
        })
    }
}
