//! What watching a worktree has found out, which the workers need too.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use mflow_platform::files::TEMPORARY_PREFIX;
use mflow_protocol::{Error, Root};

use super::baseline::Baseline;
use super::inbox::lock;
use super::rules::Rules;

pub struct Coverage {
    top: PathBuf,
    pub rules: Rules,
    pub nested: Vec<PathBuf>,
    pub git_problem: Option<Error>,
    /// Set by the first scan.
    pub baseline: Option<Arc<Baseline>>,
    /// Rises when a `.gitattributes` changes, which a running git doesn't notice.
    pub attributes: u64,
}

impl Coverage {
    fn new(root: &Root) -> Arc<Mutex<Self>> {
        let top = root.to_path();
        let rules = Rules::new(&top);
        Arc::new(Mutex::new(Self {
            top,
            rules,
            nested: Vec::new(),
            git_problem: None,
            baseline: None,
            attributes: 0,
        }))
    }

    pub fn is_ignored(&mut self, relative: &Path, is_folder: bool) -> bool {
        let is_private = |name: &std::ffi::OsStr| {
            name == ".git" || name.as_encoded_bytes().starts_with(TEMPORARY_PREFIX.as_bytes())
        };
        relative.iter().any(is_private)
            || relative.starts_with(".mflow/state")
            || self.rules.ignore(relative, is_folder)
    }

    pub fn is_nested(&self, relative: &Path) -> bool {
        self.nested.iter().any(|nested| self.top.join(relative).starts_with(nested))
    }

    /// Absent where it can't be told what the file held.
    pub fn baseline_for(&mut self, relative: &Path) -> Option<Arc<Baseline>> {
        let is_covered = self.git_problem.is_none()
            && !self.is_ignored(relative, false)
            && !self.is_nested(relative);
        self.baseline.clone().filter(|_| is_covered)
    }
}

#[derive(Clone, Default)]
pub struct Coverages(Arc<Mutex<BTreeMap<Root, Arc<Mutex<Coverage>>>>>);

impl Coverages {
    pub fn of(&self, root: &Root) -> Arc<Mutex<Coverage>> {
        let mut all = lock(&self.0);
        if !all.contains_key(root) {
            all.insert(root.clone(), Coverage::new(root));
        }
        Arc::clone(&all[root])
    }

    /// Another worktree may take its place.
    pub fn forget(&self, root: &Root) {
        lock(&self.0).remove(root);
    }
}
