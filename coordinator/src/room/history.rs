//! A synced file's one history: which version comes after which, and the room's latest.

use std::collections::{BTreeMap, VecDeque};

use mflow_protocol::{AgentId, RepoPath, Timestamp, limits};
use serde::{Deserialize, Serialize};

use super::MemberId;
use crate::store::Known;

/// For each checkout, the last of its changes that a version contains. It is a version vector, so
/// it still orders versions after the room's log has been lost.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock(BTreeMap<u64, u64>);

impl Clock {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn of(&self, writer: u64) -> u64 {
        self.0.get(&writer).copied().unwrap_or(0)
    }

    pub fn contains(&self, other: &Self) -> bool {
        other.0.iter().all(|(writer, count)| self.of(*writer) >= *count)
    }

    /// What both contain.
    #[must_use]
    pub fn meet(&self, other: &Self) -> Self {
        let both = self.0.iter().map(|(writer, count)| (*writer, other.of(*writer).min(*count)));
        Self(both.filter(|(_, count)| *count > 0).collect())
    }

    /// What both contain between them, and one more change. Counting by the time keeps a checkout
    /// that has lost its last moments from using a number twice.
    #[must_use]
    pub fn after(&self, other: &Self, writer: u64, now: Timestamp) -> Self {
        let writers = self.0.keys().chain(other.0.keys());
        let mut next = Self(writers.map(|it| (*it, self.of(*it).max(other.of(*it)))).collect());
        next.0.insert(writer, next.of(writer).saturating_add(1).max(now.0));
        next
    }
}

/// All of a file that travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileState {
    pub content: Known,
    pub is_executable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub clock: Clock,
    pub state: FileState,
}

/// A version that a member puts forward. It counts only if it contains the room's latest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub stamp: Stamp,
    /// The committed version that it builds on.
    pub origin: Known,
    pub agent: Option<AgentId>,
    pub time: Timestamp,
}

/// The room's latest version of a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Latest {
    pub offer: Offer,
    pub member: MemberId,
    pub checkout: String,
    /// The starts of its forerunners' hashes, by which a checkout knows a commit of shared work.
    forerunners: VecDeque<[u8; 8]>,
}

fn short(content: Known) -> [u8; 8] {
    content.version.and_then(|hash| hash.as_bytes().first_chunk().copied()).unwrap_or_default()
}

impl Latest {
    pub fn builds_on(&self, content: Known) -> bool {
        self.offer.origin == content || self.forerunners.contains(&short(content))
    }

    pub fn author(&self) -> Option<AgentId> {
        let agent = self.offer.agent.iter().map(|agent| format!(" {}", agent.as_str()));
        let name = self.checkout.clone() + &agent.collect::<String>();
        name[..name.floor_char_boundary(limits::NAME_BYTES.most)].parse().ok()
    }
}

/// By branch, and then by path.
#[derive(Default, Serialize, Deserialize)]
pub struct SharedFiles(pub BTreeMap<String, BTreeMap<RepoPath, Latest>>);

impl SharedFiles {
    pub fn get(&self, branch: &str, path: &RepoPath) -> Option<&Latest> {
        self.0.get(branch)?.get(path)
    }

    pub fn is_full(&self) -> bool {
        self.0.values().map(BTreeMap::len).sum::<usize>() >= limits::SYNCED_FILES.most
    }

    /// Says whether it counted.
    pub fn consider(
        &mut self,
        from: (MemberId, &str),
        branch: &str,
        path: &RepoPath,
        offer: &Offer,
    ) -> bool {
        const FORERUNNERS: usize = 16;
        let clock = &offer.stamp.clock;
        let mut forerunners = VecDeque::new();
        match self.get(branch, path) {
            None if self.is_full() => return false,
            None => {}
            Some(Latest { offer: Offer { stamp, .. }, forerunners: earlier, .. }) => {
                if *clock == stamp.clock || !clock.contains(&stamp.clock) {
                    return false;
                }
                forerunners
                    .extend([short(stamp.state.content)].iter().chain(earlier).take(FORERUNNERS));
            }
        }
        let latest = Latest {
            offer: offer.clone(),
            member: from.0,
            checkout: from.1.to_owned(),
            forerunners,
        };
        self.0.entry(branch.to_owned()).or_default().insert(path.clone(), latest);
        true
    }

    /// A member that still has one uncommitted offers it again.
    pub fn forget_idle(&mut self, now: Timestamp) {
        self.0.retain(|_, files| {
            files.retain(|_, latest| now.since(latest.offer.time) < limits::SYNC_IDLE);
            !files.is_empty()
        });
    }
}
