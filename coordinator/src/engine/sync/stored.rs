//! What sync knows of the files, as the store keeps it.

use mflow_platform::stored;
use mflow_protocol::ChangeId;

use super::Switch;
use super::track::Track;
use crate::room::{Clock, FileState, Stamp};
use crate::store::{Known, Records};

stored! {
    Records;
    values Clock;

    struct Switch { seed: u64, is_paused: bool }
    struct Track {
        branch: String,
        stamps: Vec<Stamp>,
        origin: Known,
        from_git: Option<FileState>,
        seen_to: ChangeId,
        conflict: Option<Stamp>,
    }
    struct Stamp { clock: Clock, state: FileState }
    struct FileState { content: Known, is_executable: bool }
}
