//! What git makes of the same changes, in a repository of its own.

use mflow_testkit::Scratch;

use crate::MFLOW;
use crate::files::{self, Files};

pub struct Oracle(pub Scratch);

impl Oracle {
    pub fn new() -> Self {
        let repo = Scratch::repository(MFLOW, &[]);
        // mflow follows a file that moves, and doesn't move a new one because its neighbours did.
        repo.sh("git config merge.directoryRenames false && git config gc.auto 0").ok();
        Self(repo)
    }

    fn store(&self, files: &Files) {
        files::write(&self.0.top, files);
        self.0.sh("git add -A && git commit -q --allow-empty -m step").ok();
    }

    /// A commit that goes from `before` to `after`.
    pub fn change(&self, before: &Files, after: &Files) -> String {
        self.store(before);
        self.store(after);
        self.0.sh("git rev-parse HEAD").ok().stdout.trim().into()
    }

    /// Runs `cherry-pick` or `revert` on HEAD, one commit after the other. `false` for a conflict.
    pub fn run(&self, verb: &str, commits: &[&str]) -> bool {
        let each = commits.iter().map(|commit| format!("git {verb} -n {commit} && "));
        let is_clean = self.0.sh(&format!("{}true", each.collect::<String>())).status == 0;
        if !is_clean {
            self.0.sh("git reset -q --hard").ok();
        }
        is_clean
    }

    pub fn apply(&self, verb: &str, commits: &[&str], onto: &Files) -> Option<Files> {
        self.store(onto);
        self.run(verb, commits).then(|| files::read(&self.0.top))
    }
}
