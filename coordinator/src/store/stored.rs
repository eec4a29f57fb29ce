//! The records of the store's own types, and of the protocol's that it holds. The engine's parts declare theirs.

use mflow_platform::os::Process;
use mflow_platform::stored;
use mflow_platform::stored::{Codec, Stored};
use mflow_protocol::{
    AgentId, ChangeId, ChangeKind, Hash, Lines, Receipt, RepoPath, Reversal, Version,
};
use serde::{Deserialize, Serialize};

use super::{Author, File, Known, Refusal, View, Warned};

pub struct Records;

impl Codec for Records {}

stored! {
    Records;
    values ChangeKind;

    struct File { tree: u32, path: RepoPath }
    struct Process { pid: u32, started: u64 }
    struct Author {
        kind: ChangeKind,
        agent: Option<AgentId>,
        call: Option<String>,
        tool: Option<String>,
        #[serde(default)]
        candidates: Vec<AgentId>,
        #[serde(default)]
        owner: Option<AgentId>,
    }
    #[derive(Default)]
    #[serde(default)]
    struct View {
        base: Option<Known>,
        rivals: Vec<Known>,
        complete_to: ChangeId,
        read_at: Option<ChangeId>,
        is_partial: bool,
        own_to: ChangeId,
        told: Option<Known>,
        refusal: Option<Refusal>,
        partial: Option<(Known, Vec<Lines>)>,
        subagents_to: ChangeId,
        warned: Vec<Warned>,
    }
    struct Warned { checkout: String, result: Known, was_refused: bool }
    struct Refusal { in_a_row: u32, shown: Known, attempt: Option<Known>, read_since: bool }
    struct Known { version: Version }
    struct Lines { first: u64, last: u64 }
    struct Receipt {
        object: Option<String>,
        at: ChangeId,
        through: ChangeId,
        except: Reversal,
        moved_to: Option<(RepoPath, Option<String>)>,
    }
    #[derive(Default)]
    struct Reversal { undoes: Vec<ChangeId>, redoes: Vec<ChangeId> }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Hex(Hash);

impl TryFrom<String> for Hex {
    type Error = blake3::HexError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        Hash::from_hex(hex).map(Self)
    }
}

impl From<Hex> for String {
    fn from(Hex(hash): Hex) -> Self {
        hash.to_string()
    }
}

impl Stored<Records> for Hash {
    type Record = Hex;

    fn to_record(&self) -> Hex {
        Hex(*self)
    }

    fn from_record(Hex(hash): Hex) -> Self {
        hash
    }
}
