//! What members and a relay say to each other, on either transport. `docs/protocol.md` has the rules.

use std::time::Duration;

use bytes::Bytes;
use mflow_protocol::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;

/// A hash of the room's name.
pub type RoomId = [u8; 32];
/// The public half of the key that the room's secret gives.
pub type RoomKey = [u8; 32];

/// A place in a log, and a hash of all that comes before it. The default is the empty log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub position: u64,
    pub chain: [u8; 16],
}

impl Cursor {
    #[must_use]
    pub fn after(self, entry: &[u8]) -> Self {
        let mut chain = [0; 16];
        blake3::Hasher::new().update(&self.chain).update(entry).finalize_xof().fill(&mut chain);
        Self { position: self.position + 1, chain }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Join {
    pub room: RoomId,
    pub key: RoomKey,
    /// Of [`challenge_text`].
    pub signature: Bytes,
    /// From [`token_proof`].
    pub proof: Option<[u8; 32]>,
    pub after: Cursor,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToRelay {
    Join(Box<Join>),
    Append(Bytes),
    /// The room's state up to `at`, so that the entries before it can go.
    Snapshot {
        at: Cursor,
        sealed: Bytes,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joined {
    /// The entries that follow carry on from the member's cursor. If not, they start from a
    /// snapshot or from nothing.
    pub is_resumed: bool,
    pub head: u64,
    /// For how long the log has certainly lost nothing.
    pub steady_for: Duration,
}

/// The first two variants never change, so that any two versions can tell that they differ.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToMember {
    Challenge { version: u32, nonce: [u8; 32] },
    Refused(Error),
    Joined(Joined),
    Snapshot { at: Cursor, sealed: Bytes },
    Entry { position: u64, sealed: Bytes },
}

pub fn encode(frame: &impl Serialize) -> Bytes {
    postcard::to_vec(frame).expect("frames have known lengths").into()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| Error::usage(format!("malformed frame: {error}")))
}

pub fn challenge_text(room: &RoomId, nonce: &[u8; 32]) -> Vec<u8> {
    [&b"mflow join 1"[..], room, nonce].concat()
}

/// Shows that a member has the relay's access token, without sending it.
pub fn token_proof(token: &str, nonce: &[u8; 32]) -> blake3::Hash {
    blake3::keyed_hash(&blake3::derive_key("mflow relay access token 1", token.as_bytes()), nonce)
}
