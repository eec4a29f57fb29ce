//! Every ceiling and fixed duration in mflow. `docs/limits.md` lists the ones that users can meet.

use std::time::Duration;

use crate::{Code, Error, Result};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;
const DAY: u64 = 24 * 60 * 60;

/// A ceiling that refuses by name.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub name: &'static str,
    pub most: usize,
    hint: &'static str,
}

impl Limit {
    const fn new(name: &'static str, most: usize, hint: &'static str) -> Self {
        Self { name, most, hint }
    }

    pub fn check(self, amount: usize) -> Result<()> {
        if amount <= self.most { Ok(()) } else { Err(self.exceeded()) }
    }

    pub fn exceeded(self) -> Error {
        Error::new(Code::Limit, format!("over the limit of {} {}", self.most, self.name))
            .hint(self.hint)
    }
}

pub const PATH_BYTES: Limit = Limit::new("bytes in a path", 4 * KIB, "use a shorter path");
pub const NAME_BYTES: Limit = Limit::new("bytes in a name", 512, "use a shorter name");
pub const REASON_BYTES: Limit = Limit::new("bytes in a reason", 4 * KIB, "shorten the reason");
pub const GLOB_CHARS: Limit = Limit::new(
    "characters in a glob with its braces expanded",
    4 * KIB,
    "claim a folder, or split the glob",
);
pub const PATHS_PER_REQUEST: Limit =
    Limit::new("paths in one request", 10_000, "name a folder or a glob instead");
pub const PATHS_PER_SELECTION: Limit =
    Limit::new("paths in a selection", 256, "name their folder instead");
pub const LEASES: Limit =
    Limit::new("leases held or awaited", 1_000_000, "free some: `mflow locks` lists them");
pub const CONNECTIONS: Limit =
    Limit::new("connections to the coordinator", 8192, "close some clients");
pub const PAYLOAD_BYTES: Limit =
    Limit::new("bytes in a hook payload or patch", 256 * MIB, "write the file in smaller parts");
pub const FRAME_BYTES: Limit =
    Limit::new("bytes in a frame", 512 * MIB, "send the change in smaller parts");
pub const CONFIG_BYTES: Limit =
    Limit::new("bytes in a settings file", 16 * MIB, "check that it is the file you meant");
pub const FILE_BYTES: Limit =
    Limit::new("bytes in a guarded file", 4096 * MIB, "keep such files out of the worktree");
pub const LOCK_DAYS: Limit = Limit::new("days in a lock or wait", 365, "ask for less time");
pub const PRIORITY: Limit = Limit::new("for a priority", 9, "use 0 to 9");

pub const RELAY_CONNECTIONS: Limit =
    Limit::new("connections to a relay", 20_000, "run another relay for some rooms");
pub const RELAY_ROOMS: Limit =
    Limit::new("rooms on a relay", 10_000, "run another relay for some rooms");
pub const ROOM_MEMBERS: Limit =
    Limit::new("members of a room", 1024, "split the team over more rooms");
pub const ROOM_LEASES: Limit =
    Limit::new("leases of one member of a room", 4096, "free some, or claim folders instead");
pub const ROOM_ENTRY_BYTES: Limit =
    Limit::new("bytes in a room's entry", 2 * MIB, "name a folder or a glob instead");
pub const ROOM_LOG_BYTES: Limit =
    Limit::new("bytes in a room's log", 256 * MIB, "its members trim it when they next connect");
pub const RELAY_FRAME_BYTES: Limit =
    Limit::new("bytes in a relay's frame", 32 * MIB, "rotate the room's secret to start afresh");
/// A member that sends faster is slowed down.
pub const MEMBER_ENTRIES_PER_SECOND: u32 = 200_000;
pub const MEMBER_BYTES_PER_SECOND: u32 = 64 * MIB as u32;
/// Connections that have yet to prove the token, and the bytes of the frame that does.
pub const RELAY_STRANGERS: usize = 2048;
pub const RELAY_JOIN_BYTES: usize = 1024;
pub const RELAY_HANDSHAKE: Duration = Duration::from_secs(10);
pub const RELAY_SILENCE: Duration = Duration::from_secs(60);
pub const ROOM_UNUSED: Duration = Duration::from_secs(30 * DAY);

/// A member trusts its room leases for this long after it sent its last entry that came back.
pub const ROOM_TRUST: Duration = Duration::from_secs(5);
/// Others evict a member that has leases after this much silence, and one without after `ROOM_ABSENCE`.
pub const ROOM_EVICTION: Duration = Duration::from_secs(8);
pub const ROOM_ABSENCE: Duration = Duration::from_secs(45);
/// How long an edit waits for a silent relay before it goes on, unconfirmed.
pub const ROOM_EDIT_PATIENCE: Duration = Duration::from_secs(1);
/// A checkout's unmerged changes stop counting once it has been idle for this long.
pub const OVERLAP_IDLE: Duration = Duration::from_secs(DAY);
/// A larger change is published by its hash alone, and conflicts like a binary one.
pub const OVERLAP_BYTES: usize = 32 * KIB;

/// Larger files are guarded by hash alone, and their bytes are not journaled.
pub const KEPT_FILE_BYTES: usize = 16 * MIB;
/// Work that reads more than this leaves the coordinator's deciding thread.
pub const QUICK_BYTES: usize = MIB;
/// An ignored file up to this size is kept when an agent's command replaces or removes it.
pub const KEPT_IGNORED_BYTES: usize = 256 * KIB;
/// How much that git can't supply is copied in advance, smallest files first, so that the journal
/// has a file's earlier bytes when a script overwrites it.
pub const SNAPSHOT_FILES: usize = 20_000;
pub const SNAPSHOT_BYTES: u64 = 128 * MIB as u64;
/// A longer or more deeply nested command is treated as one that can't be parsed.
pub const SHELL_BYTES: usize = MIB;
pub const SHELL_DEPTH: usize = 32;
/// How much diff a refusal or a note shows to a model.
pub const SHOWN_DIFF_BYTES: usize = 6 * KIB;
pub const NOTES_PER_AGENT: usize = 16;
/// Past this many open calls, an agent's oldest is taken to have ended.
pub const OPEN_CALLS_PER_AGENT: usize = 256;
/// Replies that a client may leave unread, beyond what its socket holds.
pub const PIPELINE: usize = 64;
/// Events or changes in one reply; clients ask again for more.
pub const PAGE: usize = 1024;
/// How many of a file's latest changes are searched for its uncommitted work.
pub const TRACED_CHANGES: usize = 10_000;
/// The same, for the work that a write has dropped.
pub const CHANGES_CHECKED_FOR_LOSS: usize = 512;
/// How many later requests may go ahead of a waiter.
pub const OVERTAKES: u32 = 8;
/// Refusals in a row on one file that earn a reservation.
pub const REFUSALS_BEFORE_RESERVATION: u32 = 2;

pub const SYNCED_FILES: Limit =
    Limit::new("synced files in a room", 30_000, "share this one by git");
/// How long a room remembers a synced file that nobody changes.
pub const SYNC_IDLE: Duration = Duration::from_secs(7 * DAY);

pub const PROMPT_BYTES: Limit =
    Limit::new("bytes in a prompt", 4 * MIB, "put the text in a file, and name the file");
pub const REPLY_BYTES: Limit =
    Limit::new("bytes in a model's reply", 32 * MIB, "check the provider's `base_url`");
pub const TASKS: Limit = Limit::new("tasks in a plan", 100_000, "split the plan");
pub const LOOPS: Limit = Limit::new("loops in a repository", 10_000, "delete some");
pub const SIGNALS: Limit =
    Limit::new("signals waiting for a loop", 1000, "let it run, or send fewer");
pub const SUBAGENT_DEPTH: Limit = Limit::new("levels of subagents", 3, "do this part yourself");
/// How much of a tool's output a model is shown.
pub const TOOL_OUTPUT_BYTES: usize = 48 * KIB;
pub const INSTRUCTIONS_BYTES: usize = 64 * KIB;
pub const SHELL_TIME: Duration = Duration::from_secs(120);
pub const LONGEST_SHELL_TIME: Duration = Duration::from_secs(3600);
/// How long a session is parked behind a lease before its model is told.
pub const PARKING: Duration = Duration::from_secs(30 * 60);
/// How long a provider may be silent, which a reasoning model can be for minutes.
pub const STREAM_SILENCE: Duration = Duration::from_secs(300);
pub const MODEL_ATTEMPTS: u32 = 6;
/// A provider that asks for a longer pause is taken to be unavailable.
pub const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
/// Sessions that one process runs at once. Those that wait don't count.
pub const RUNNING_SESSIONS: usize = 256;
pub const PARALLEL_SUBAGENTS: usize = 16;
pub const DEFAULT_STEPS: u64 = 200;
pub const DEFAULT_TIME: Duration = Duration::from_secs(3600);
pub const DEFAULT_TOKENS: u64 = 20_000_000;
pub const DEFAULT_DOLLARS: f64 = 20.0;
pub const RUN_TIME: Duration = Duration::from_secs(30 * 60);
pub const GOAL_RUNS: u64 = 10;
pub const DAILY_DOLLARS: f64 = 20.0;
pub const DAILY_TOKENS: u64 = 50_000_000;
/// Failures, or runs without progress, in a row that pause a loop.
pub const LOOP_SETBACKS: u32 = 3;
pub const KEPT_RUNS: u64 = 20;
/// How long a swarm that has not finished can be resumed.
pub const UNFINISHED_SWARM: Duration = Duration::from_secs(30 * DAY);

/// A removed worktree's ignored files are kept this long, but for a file or folder over this size.
pub const IGNORED_KEPT_FOR: Duration = Duration::from_secs(30 * DAY);
pub const IGNORED_GROUP_BYTES: u64 = 64 * MIB as u64;

pub const KEPT_EVENTS: u64 = 200_000;
pub const JOURNAL_MIB: u64 = 512;
pub const JOURNAL_DAYS: u32 = 30;
/// With less room than this, `status` calls the disk full.
pub const FREE_DISK_BYTES: u64 = MIB as u64;
pub const LOG_BYTES: usize = MIB;

pub const DEFAULT_LOCK: Duration = Duration::from_secs(30);
pub const DEFAULT_CLAIM: Duration = Duration::from_secs(30 * 60);
pub const DEFAULT_WAIT: Duration = Duration::from_secs(60);
pub const EDIT_LEASE: Duration = Duration::from_secs(10);
pub const HOOK_WAIT: Duration = Duration::from_secs(25);
/// When a hook gives up on a silent coordinator: before Codex's code mode moves on, at 30 s.
pub const HOOK_DEADLINE: Duration = Duration::from_secs(28);
/// The time-out that harnesses are given for a hook.
pub const HARNESS_TIMEOUT: Duration = Duration::from_secs(60);
pub const RESERVATION: Duration = Duration::from_secs(30);
/// How long after an edit a change to the file may be the work of its after-tool hooks.
pub const AFTER_HOOKS: Duration = Duration::from_secs(10);
/// How long a client waits for an answer that needs no lease.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// How long a harness that ran a refused call is reported as not enforcing.
pub const VIOLATION_MEMORY: Duration = Duration::from_secs(7 * DAY);
/// How long the coordinator lets git, with its filters, work on one question.
pub const GIT_PATIENCE: Duration = Duration::from_secs(20);
pub const IDLE_EXIT: Duration = Duration::from_secs(30 * 60);
/// An agent whose process is unknown counts as live for this long after its last call.
pub const AGENT_SILENCE: Duration = Duration::from_secs(DAY);

const _: () = {
    assert!(
        ROOM_TRUST.as_secs() < ROOM_EVICTION.as_secs()
            && ROOM_EVICTION.as_secs() < ROOM_ABSENCE.as_secs()
    );
    assert!(EDIT_LEASE.as_secs() < HOOK_WAIT.as_secs());
    assert!(GIT_PATIENCE.as_secs() < HOOK_WAIT.as_secs());
    assert!(HOOK_WAIT.as_secs() < HOOK_DEADLINE.as_secs());
    assert!(HOOK_DEADLINE.as_secs() < HARNESS_TIMEOUT.as_secs());
    assert!(KEPT_FILE_BYTES < PAYLOAD_BYTES.most && PAYLOAD_BYTES.most < FRAME_BYTES.most);
};

/// Refuses a lock's duration or wait that is zero or absurd.
pub fn check_lock_time(time: Duration) -> Result<()> {
    if time.as_millis() == 0 {
        return Err(Error::usage("a duration must be at least 1ms").hint("try 30s"));
    }
    LOCK_DAYS.check(usize::try_from(time.as_secs().div_ceil(DAY)).unwrap_or(usize::MAX))
}
