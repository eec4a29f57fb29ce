//! What a change does to a file.

use mflow_client::history::is_executable;
use mflow_text::Content;

use crate::host::Found;

pub struct Transition {
    pub before: Content,
    pub after: Content,
    /// Before and after, where they are known. A deleted file keeps its last.
    pub modes: [Option<u32>; 2],
}

impl Transition {
    pub fn of(before: Content, after: Content) -> Self {
        Self { before, after, modes: [None; 2] }
    }

    pub fn between(before: &Found, after: &Found) -> Self {
        let is_file = |found: &Found| found.content.exists() && !found.content.is_link();
        let old = before.mode.or(after.mode).filter(|_| is_file(before));
        let new = if after.content.exists() { after.mode } else { before.mode };
        Self { modes: [old, new], ..Self::of(before.content.clone(), after.content.clone()) }
    }

    /// Like git, the journal cares only whether a file is executable.
    pub fn changes_mode(&self) -> bool {
        self.modes.iter().all(Option::is_some)
            && is_executable(self.modes[0]) != is_executable(self.modes[1])
    }

    pub fn is_change(&self) -> bool {
        self.before != self.after || self.changes_mode()
    }
}
