//! The commands for loops.

use std::num::NonZeroU64;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use mflow_agent::budget::{Dollars, Span};
use mflow_supervisor::loops::service::Manager;
use mflow_supervisor::loops::{Template, Term};

use super::AgentFlags;

#[derive(Args)]
pub struct LoopName {
    /// A loop's name or id
    pub name: String,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum LoopsCommand {
    /// Show the templates
    #[command(visible_alias = "templates", after_help = "Example:\n  mflow loops examples")]
    Examples,
    /// Describe a loop, which does nothing until it is activated; limits are for each run
    #[command(
        after_help = "Example:\n  mflow loops draft --name green --template ci-repair --check 'cargo test' --allow-edits"
    )]
    Draft(Box<DraftFlags>),
    /// Let it run, and start a daemon for it
    #[command(after_help = "Example:\n  mflow loops activate green")]
    Activate(Activation),
    /// Show whether a daemon runs, and each loop
    #[command(after_help = "Example:\n  mflow loops status")]
    Status,
    /// List the loops
    #[command(after_help = "Example:\n  mflow loops list")]
    List,
    /// Show one: its runs, their cost, why it stopped, and when it wakes
    #[command(after_help = "Example:\n  mflow loops show green --run 3")]
    Show {
        #[command(flatten)]
        it: LoopName,
        /// Show this run, with its check output and diff
        #[arg(long, value_name = "N")]
        run: Option<u64>,
    },
    /// Print the log of its latest run
    #[command(after_help = "Example:\n  mflow loops tail green --follow")]
    Tail {
        #[command(flatten)]
        it: LoopName,
        /// Go on until that run ends
        #[arg(long, short)]
        follow: bool,
    },
    /// Print a line whenever a loop's state changes
    #[command(after_help = "Example:\n  mflow loops monitor")]
    Monitor {
        /// Only this one, and only until it is no longer active
        name: Option<String>,
    },
    /// Say which loops are due, or with --execute run each once
    #[command(after_help = "Example:\n  mflow loops tick --execute")]
    Tick {
        /// Only this one
        name: Option<String>,
        /// Don't wait for its trigger
        #[arg(long, requires = "name")]
        force: bool,
        #[command(flatten)]
        execution: Execution,
    },
    /// Wake it; a signal that comes during a run is kept for the next
    #[command(
        after_help = "Example:\n  mflow loops signal green --key \"$COMMIT\" --message 'CI failed'"
    )]
    Signal {
        #[command(flatten)]
        it: LoopName,
        /// A second signal with the same key is dropped
        #[arg(long)]
        key: Option<String>,
        /// For the run's prompt, or its $MFLOW_LOOP_SIGNAL
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        message: String,
    },
    /// Start no more runs until it is resumed
    #[command(after_help = "Example:\n  mflow loops pause green")]
    Pause(LoopName),
    /// Let a paused, blocked or stopped loop go on
    #[command(after_help = "Example:\n  mflow loops resume green --max-turns 20")]
    Resume(Activation),
    /// End it, and cancel its run
    #[command(after_help = "Example:\n  mflow loops stop green")]
    Stop(LoopName),
    /// Delete it and its runs; their edits stay
    #[command(after_help = "Example:\n  mflow loops delete green")]
    Delete(LoopName),
    /// In the foreground, say which loops fall due, or with --execute run them
    #[command(after_help = "Example:\n  mflow loops daemon --execute")]
    Daemon {
        /// Also take the NAME=value lines of this file, if it exists
        #[arg(long, value_name = "PATH")]
        env_file: Option<PathBuf>,
        #[command(flatten)]
        execution: Execution,
    },
    /// Run the daemon as a systemd user unit or a launchd agent
    #[command(after_help = "Example:\n  mflow loops service install && mflow loops service start")]
    Service {
        /// What to do with it
        #[arg(value_enum)]
        verb: ServiceVerb,
        /// systemd or launchd [default: this system's]
        #[arg(long)]
        manager: Option<Manager>,
    },
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ServiceVerb {
    Install,
    Start,
    Stop,
    Restart,
    Status,
    Logs,
    Uninstall,
}

#[derive(Args)]
pub struct Execution {
    /// Really run them
    #[arg(long)]
    pub execute: bool,
    /// Run them read-only, whatever they were drafted with
    #[arg(long)]
    pub report_only: bool,
}

#[derive(Args)]
pub struct Activation {
    #[command(flatten)]
    pub it: LoopName,
    /// Start nothing; `tick` or `daemon` will run it
    #[arg(long)]
    pub no_service: bool,
    /// Make it read-only from now on
    #[arg(long)]
    pub report_only: bool,
    /// Its new count of runs, those so far included
    #[arg(long, value_name = "N")]
    pub max_turns: Option<NonZeroU64>,
}

#[derive(Args)]
pub struct DraftFlags {
    /// By default, its id
    #[arg(long)]
    pub name: Option<String>,
    /// One of `mflow loops examples`
    #[arg(long, value_parser = Template::named)]
    pub template: Option<&'static Template>,
    /// What its agent is to do on each run
    #[arg(long, value_name = "TEXT")]
    pub objective: Option<String>,
    /// Run this, and no agent
    #[arg(long, value_name = "CMD", conflicts_with_all = ["template", "objective", "context"])]
    pub command: Option<String>,
    /// Its output goes into each run's prompt
    #[arg(long, value_name = "CMD")]
    pub context: Option<String>,
    /// At once, and then at this interval
    #[arg(long, value_name = "DURATION", group = "trigger")]
    pub every: Option<Span>,
    /// Once a day
    #[arg(long, value_name = "HH:MM", groups = ["trigger", "zoned"])]
    pub daily: Option<String>,
    /// At the times of a cron pattern
    #[arg(long, value_name = "PATTERN", groups = ["trigger", "zoned"])]
    pub cron: Option<String>,
    /// For --daily and --cron [default: this machine's]
    #[arg(long, value_name = "ZONE", requires = "zoned")]
    pub tz: Option<String>,
    /// At each `mflow loops signal`; with no trigger at all, at each `tick`
    #[arg(long, group = "trigger")]
    pub on_signal: bool,
    /// fixed, max-goal or unbounded-monitor [default: as --check and --max-turns imply]
    #[arg(long, value_name = "KIND")]
    pub budget: Option<Term>,
    /// The count of a fixed loop, or the cap of a goal loop [default: 10]
    #[arg(long, value_name = "N")]
    pub max_turns: Option<NonZeroU64>,
    /// mflow runs this after each run; may be repeated
    #[arg(long = "check", value_name = "CMD")]
    pub checks: Vec<String>,
    /// Otherwise it is read-only
    #[arg(long)]
    pub allow_edits: bool,
    /// Read-only, even with --allow-edits
    #[arg(long)]
    pub report_only: bool,
    /// Work apart, and land through the queue
    #[arg(long)]
    pub worktree: bool,
    /// Past this it rests until its 24 hours are over [default: 20]
    #[arg(long, value_name = "DOLLARS")]
    pub max_daily_cost: Option<Dollars>,
    /// The same for tokens [default: 50000000]
    #[arg(long, value_name = "N")]
    pub max_daily_tokens: Option<NonZeroU64>,
    #[command(flatten)]
    pub agent: AgentFlags,
}
