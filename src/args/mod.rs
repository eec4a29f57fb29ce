//! The command line.

mod agents;
mod front_ends;
mod history;
mod loops;
mod rooms;
mod swarms;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use mflow_harness::Harness;
use mflow_protocol::time::parse_duration;
use mflow_protocol::{AgentId, EventId};

pub use agents::*;
pub use front_ends::*;
pub use history::*;
pub use loops::*;
pub use rooms::*;
pub use swarms::*;

/// Lets many coding agents work in one repository without losing each other's edits.
/// With no command, it starts the interactive agent.
#[derive(Parser)]
#[command(name = "mflow", version, after_help = "Examples:\n  mflow demo\n  mflow activate")]
pub struct Cli {
    /// Run as if started in DIR
    #[arg(short = 'C', global = true, value_name = "DIR", help_heading = "Global options")]
    pub folder: Option<PathBuf>,
    /// Print one JSON object a line, errors included
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    /// `--format json` is the same as --json
    #[arg(long, global = true, value_enum, help_heading = "Global options")]
    pub format: Option<Format>,
    /// Act as NAME, not as $MFLOW_AGENT, the calling agent or the calling shell
    #[arg(long = "as", global = true, value_name = "NAME", help_heading = "Global options")]
    pub caller: Option<AgentId>,
    /// Run the command in this worktree: its name, branch or path
    #[arg(long, value_name = "TARGET")]
    pub worktree: Option<String>,
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub conversation: Conversation,
}

impl Cli {
    pub fn wants_json(&self) -> bool {
        self.json || self.format == Some(Format::Json)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Watch agents lose edits without mflow, and keep them with it
    #[command(after_help = "Example:\n  mflow demo --agents 8")]
    Demo {
        /// How many agents work at once
        #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(2..=32))]
        agents: u8,
    },
    /// Switch mflow on here, and hook the harnesses on this machine
    #[command(after_help = "Examples:\n  mflow activate\n  mflow activate --harness claude,codex")]
    Activate {
        /// claude, codex, gemini, opencode, mendcode, cursor, copilot, all or none
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        harness: Vec<String>,
        #[command(flatten)]
        room: RoomFlags,
    },
    /// Activate, join a room and connect a model, by answering questions
    #[command(after_help = "Example:\n  mflow setup")]
    Setup,
    /// Switch mflow off, and keep its files
    #[command(after_help = "Example:\n  mflow deactivate")]
    Deactivate,
    /// Switch mflow off, and take out exactly what it put in
    #[command(after_help = "Example:\n  mflow remove")]
    Remove {
        /// Also delete the journal, which holds refused and overwritten work
        #[arg(long)]
        purge: bool,
    },
    /// Show what is protected, who is at work, and what is held
    #[command(after_help = "Example:\n  mflow status --json | jq .data.coordinator.pid")]
    Status {
        /// Keep a live dashboard on the screen
        #[arg(long, short)]
        watch: bool,
    },
    /// Show the tree of agents and subagents, live
    #[command(after_help = "Example:\n  mflow tree")]
    Tree,
    /// Serve the dashboard to a browser
    #[command(after_help = "Example:\n  mflow remote --port 8790")]
    Remote(RemoteFlags),
    /// Check the set-up, and say how to mend what is wrong
    #[command(after_help = "Example:\n  mflow doctor")]
    Doctor,
    /// Switch mflow on without hooking anything, and start its coordinator
    #[command(after_help = "Example:\n  mflow start")]
    Start {
        #[command(flatten)]
        room: RoomFlags,
    },
    /// Stop the coordinator; the next call starts it again, with its leases
    #[command(after_help = "Example:\n  mflow stop")]
    Stop,

    #[command(flatten)]
    Agent(AgentCommand),

    /// Lock files or folders, or hold a lock while a command runs
    #[command(
        after_help = "Examples:\n  mflow lock src/db.rs --duration 2m\n  mflow lock Cargo.lock -- cargo update"
    )]
    Lock {
        /// Literal files or folders; write ./-name for one that starts with a dash
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        flags: LockFlags,
        /// Wait for the lock, run this, and exit with its status
        #[arg(last = true, value_name = "COMMAND")]
        command: Vec<OsString>,
    },
    /// Reserve part of the tree for a longer piece of work
    #[command(after_help = "Example:\n  mflow claim 'src/api/**' --reason 'adding paging'")]
    Claim {
        /// Files, folders or globs; `*` does not cross `/`
        #[arg(required = true, value_name = "GLOB")]
        globs: Vec<PathBuf>,
        #[command(flatten)]
        flags: LockFlags,
    },
    /// Free locks and claims
    #[command(
        after_help = "Examples:\n  mflow unlock 'src/api/**'\n  mflow unlock --force src/db.rs"
    )]
    Unlock {
        /// As they were locked or claimed; with none, all of yours
        #[arg(value_name = "PATH|GLOB")]
        names: Vec<PathBuf>,
        /// Also free what others hold there
        #[arg(long, requires = "names")]
        force: bool,
    },
    /// List the leases that are held or awaited
    #[command(after_help = "Example:\n  mflow locks")]
    Locks,
    /// Print the kept events, oldest first
    #[command(after_help = "Example:\n  mflow events --follow --since evt_120")]
    Events {
        /// Go on printing new ones
        #[arg(long, short)]
        follow: bool,
        /// Only those after this one
        #[arg(long, value_name = "EVENT_ID")]
        since: Option<EventId>,
    },

    /// List the journal's changes, newest first
    #[command(
        after_help = "Examples:\n  mflow log --agent claude:6fff --last 5\n  mflow log --kept"
    )]
    Log {
        #[command(flatten)]
        select: Select,
        /// List refused and buried versions, for `restore`
        #[arg(long, visible_aliases = ["refused", "buried"])]
        kept: bool,
    },
    /// Show the journal's changes as diffs, oldest first
    #[command(
        after_help = "Examples:\n  mflow diff --turn\n  mflow diff 42\n  mflow diff --net --stat --agent claude:6fff"
    )]
    Diff {
        #[command(flatten)]
        select: Select,
        /// Show what others changed in the files that you, an agent, have read
        #[arg(long, conflicts_with = "Select")]
        unseen: bool,
        /// Show the one diff that the changes add up to
        #[arg(long, conflicts_with = "unseen")]
        net: bool,
        /// With --net, only count each file's added and removed lines
        #[arg(long, requires = "net")]
        stat: bool,
        #[command(flatten)]
        decide: Decide,
    },
    /// Print a file as a change left it, or as a refused write had it
    #[command(after_help = "Example:\n  mflow show 42 > theirs.rs")]
    Show {
        /// From `mflow log`
        change: u64,
    },
    /// Say which agent wrote each line of a file
    #[command(after_help = "Example:\n  mflow blame src/main.rs")]
    Blame {
        /// A text file
        path: PathBuf,
    },
    /// Take back changes, keeping what others did since; with no selection, the last
    #[command(
        after_help = "Examples:\n  mflow undo --agent claude:6fff --turn\n  mflow undo --last 1"
    )]
    Undo {
        #[command(flatten)]
        select: Select,
        #[command(flatten)]
        decide: Decide,
        /// Show the diff that it would make, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Put a refused or buried version back
    #[command(after_help = "Example:\n  mflow restore 42")]
    Restore {
        /// From `mflow log --kept`
        change: u64,
        /// Let it win where it overlaps what the file holds now
        #[arg(long)]
        force: bool,
        /// It was meant to go: leave the file alone, and stop reporting the loss
        #[arg(long, conflicts_with = "force")]
        dismiss: bool,
    },
    /// Commit one agent's edits, and leave the others' uncommitted
    #[command(
        after_help = "Examples:\n  mflow commit --agent codex:12707e28 -m 'Add paging'\n  mflow \
            commit --agent codex:12707e28 --unsure take --dry-run"
    )]
    Commit(CommitFlags),
    /// Say whose changes are, where mflow is unsure
    #[command(
        after_help = "Examples:\n  mflow assign 41 42 --to claude:6fff\n  mflow assign 43 --to me"
    )]
    Assign {
        /// From `mflow log`
        #[arg(required = true, value_name = "CHANGE")]
        changes: Vec<u64>,
        /// An agent, or `me`
        #[arg(long, value_name = "AGENT")]
        to: String,
    },
    /// Apply a `*** Begin Patch` text or a unified diff, all or nothing
    #[command(after_help = "Example:\n  git diff main fix | mflow apply-patch")]
    ApplyPatch {
        /// The patch; stdin if it is left out or `-`
        file: Option<PathBuf>,
    },

    #[command(flatten)]
    Room(RoomCommand),

    /// What harnesses call: their payload on stdin, the answer on stdout
    #[command(after_help = "Example:\n  mflow hook claude < payload.json")]
    Hook {
        /// claude, codex, gemini, opencode, mendcode, cursor or copilot
        harness: Harness,
    },
    /// Serve mflow's tools to an MCP client on stdio
    #[command(after_help = "Example:\n  claude mcp add mflow -- mflow mcp")]
    Mcp,
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  mflow completions zsh > ~/.zfunc/_mflow")]
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Write the man pages
    #[command(after_help = "Example:\n  mflow man ~/.local/share/man/man1")]
    Man {
        /// Where they go; it is made if need be
        #[arg(id = "into", value_name = "DIR")]
        folder: PathBuf,
    },
    /// Gives a new worktree the hooks that its repository has; git's post-checkout hook runs it
    #[command(hide = true)]
    HookWorktrees,
    /// The coordinator itself, which clients start
    #[command(hide = true)]
    Coordinator,
}

#[derive(Args)]
pub struct LockFlags {
    /// How long it lasts [default: 30s for a lock, 30m for a claim]
    #[arg(long, value_parser = parse_duration)]
    pub duration: Option<Duration>,
    /// Wait if it is held
    #[arg(long)]
    pub wait: bool,
    /// How long to wait; implies --wait [default: 60s]
    #[arg(long, value_parser = parse_duration)]
    pub timeout: Option<Duration>,
    /// Waiters with a higher one go first
    #[arg(long, default_value_t = 0, value_name = "0-9", value_parser = clap::value_parser!(u8).range(0..=9))]
    pub priority: u8,
    /// Admit other shared locks, and no edit
    #[arg(long)]
    pub shared: bool,
    /// Hold it in this worktree only, without asking the room
    #[arg(long)]
    pub local: bool,
    /// Shown to whoever it stops
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
}
