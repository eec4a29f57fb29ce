//! What this checkout remembers of one synced file.

use mflow_protocol::{ChangeId, Timestamp};
use mflow_text::{Content, merge};

use crate::host::Found;
use crate::room::{Clock, FileState, Latest, Stamp};
use crate::store::Known;

#[derive(Clone, Debug, PartialEq)]
pub struct Track {
    pub branch: String,
    /// The versions that the file has been built from, oldest first. Never empty.
    pub(super) stamps: Vec<Stamp>,
    /// The committed version that they build on.
    pub origin: Known,
    /// What git has put in the file, in place of the last of them.
    pub from_git: Option<FileState>,
    /// The journal up to here has been looked at.
    pub seen_to: ChangeId,
    /// The version that it doesn't merge with, as last shown to the user.
    pub conflict: Option<Stamp>,
}

/// A file's state, with its bytes.
#[derive(Clone)]
pub struct Copy {
    pub content: Content,
    pub is_executable: bool,
}

impl From<&Found> for Copy {
    fn from(found: &Found) -> Self {
        let is_executable =
            found.content.exists() && found.mode.is_some_and(|mode| mode & 0o100 != 0);
        Self { content: found.content.clone(), is_executable }
    }
}

impl Copy {
    pub fn state(&self) -> FileState {
        FileState { content: (&self.content).into(), is_executable: self.is_executable }
    }

    /// `None` for a conflict.
    pub fn merged(&self, base: Option<&Self>, theirs: &Self) -> Option<Self> {
        let base = base.or((self.content == theirs.content).then_some(self))?;
        let content = merge(&base.content, &self.content, &theirs.content).clean()?;
        let has_new_mode = self.content.exists() && self.is_executable != base.is_executable;
        let is_executable =
            content.exists() && if has_new_mode { self } else { theirs }.is_executable;
        Some(Self { content, is_executable })
    }
}

impl Track {
    pub fn new(branch: &str, committed: FileState) -> Self {
        Self {
            branch: branch.to_owned(),
            stamps: vec![Stamp { clock: Clock::default(), state: committed }],
            origin: committed.content,
            from_git: None,
            seen_to: ChangeId(0),
            conflict: None,
        }
    }

    pub fn last(&self) -> &Stamp {
        self.stamps.last().expect("a track starts with the committed version")
    }

    /// Nothing of it has been sent or received yet.
    pub fn is_new(&self) -> bool {
        self.last().clock.is_empty()
    }

    pub fn has_been(&self, content: Known) -> bool {
        self.origin == content || self.stamps.iter().any(|stamp| stamp.state.content == content)
    }

    /// The version at which this file and the room's parted. Any older one would repeat changes.
    pub fn parting(&self, latest: &Latest) -> Option<FileState> {
        let shared = self.last().clock.meet(&latest.offer.stamp.clock);
        let state = self.stamps.iter().find(|stamp| stamp.clock == shared)?.state;
        (!shared.is_empty() || state.content == latest.offer.origin).then_some(state)
    }

    /// Notes a change of this checkout's own.
    pub fn advance(&mut self, state: FileState, writer: u64, now: Timestamp) {
        let clock = self.last().clock.after(&Clock::default(), writer, now);
        self.stamps.push(Stamp { clock, state });
    }

    /// Notes that the file, now `result`, has taken in `theirs`.
    pub fn take(&mut self, theirs: &Stamp, result: FileState, writer: u64, now: Timestamp) {
        let own = self.last().clock.clone();
        self.stamps.retain(|stamp| stamp.clock != theirs.clock);
        self.stamps.push(theirs.clone());
        if !theirs.clock.contains(&own) {
            self.stamps.push(Stamp { clock: own.after(&theirs.clock, writer, now), state: result });
        }
        self.conflict = None;
    }

    /// Of those that the room has, a few stay in case its log is lost.
    pub fn forget_before(&mut self, latest: &Clock) {
        const KEPT: usize = 8;
        let settled = self.stamps.iter().rposition(|stamp| latest.contains(&stamp.clock));
        self.stamps.drain(..settled.unwrap_or(0).saturating_sub(KEPT));
    }
}
