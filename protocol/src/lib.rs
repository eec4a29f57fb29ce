//! The vocabulary that every part of mflow shares: paths, scopes, requests, events and limits.
//!
//! Nothing here does I/O or reads a clock.

mod agent;
mod call;
mod command;
mod edit;
mod error;
mod event;
mod git;
mod glob;
mod history;
mod journal;
mod lease;
pub mod limits;
mod named;
mod path;
mod refusal;
mod request;
mod scope;
mod status;
pub mod text;
pub mod time;

pub use agent::{Agent, AgentId, Caller};
pub use call::{Call, CallEnd, Intent, Lines, Milestone, Outcome, Seen, Target};
pub use command::{Condition, Dialect, Shell, Way, Writing};
pub use edit::{Hunk, HunkLine, Replacement};
pub use error::{Code, Error, Result};
pub use event::{
    AgentEvent, AgentFacts, EditEvent, EditFacts, Event, EventId, Happening, LinkEvent, LinkFacts,
    LockEvent, LockFacts, LoopEvent, PeerEvent, PeerFacts, SessionEvent, SessionFacts, SyncEvent,
    SyncFacts, TaskEvent, WorkFacts, WorktreeEvent, WorktreeFacts,
};
pub use git::{GitUse, Import, Sweep, SweepEffect};
pub use glob::Glob;
pub use history::{FileHistory, Move, Receipt, Revert, Selected, Unsure};
pub use journal::{
    Applied, BlameLine, Change, ChangeId, ChangeKind, FileDiff, FilePatch, Hash, Reversal,
    Selection, Version, hex_version,
};
pub use lease::{AgentTerms, Ask, LeaseId, LeaseInfo, LeaseKind, LockRequest, Region, Token};
pub use path::{Key, RepoPath, Root, SETTINGS};
pub use refusal::{
    Authors, Excerpt, NextStep, Objection, Refusal, StaleFile, UnmergedChange, Verdict,
};
pub use request::{FromReply, Greeting, Reply, Request, Rewrite, Side, SyncCommand, Wanted};
pub use scope::{Place, Scope, Shape};
pub use status::{
    AgentInfo, HarnessActivity, Overlap, PeerInfo, RoomState, RoomStatus, Status, SyncStatus,
};
pub use time::Timestamp;
