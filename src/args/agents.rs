//! The commands that run agents.

use std::num::{NonZeroU64, NonZeroUsize};

use clap::{Args, Subcommand};
use mflow_agent::budget::{Dollars, Limits, Span};
use mflow_agent::models::Effort;
use mflow_agent::permissions::{Mode, Profile};
use mflow_protocol::{Error, Result};
use mflow_supervisor::session::{Driver, Lasting, Record, Settings};

use super::{LoopsCommand, SwarmFlags, WorktreeCommand};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum AgentCommand {
    /// Have an agent do one task, and stream its work
    #[command(
        after_help = "Examples:\n  mflow run 'fix the failing test' --mode auto\n  git diff | mflow run --read-only 'review this' -"
    )]
    Run {
        /// What to do; `-` stands for stdin
        #[arg(required = true)]
        prompt: Vec<String>,
        /// Work in this worktree: its name, branch or path
        #[arg(long, value_name = "TARGET")]
        worktree: Option<String>,
        #[command(flatten)]
        flags: AgentFlags,
    },
    /// Run many tasks at once, around each other's locks; limits are for all of them together
    #[command(
        after_help = "Examples:\n  mflow swarm plan.toml --jobs 8\n  mflow swarm --task 'add paging' --task 'document the API' --mode auto"
    )]
    Swarm(SwarmFlags),
    /// Make, land and remove worktrees without losing work
    #[command(
        subcommand,
        after_help = "Example:\n  mflow worktree create paging && mflow worktree land paging"
    )]
    Worktree(WorktreeCommand),
    /// Run objectives on a schedule or a signal, unattended
    #[command(
        subcommand,
        after_help = "Example:\n  mflow loops draft --name green --template ci-repair --check 'cargo test' --allow-edits"
    )]
    Loops(LoopsCommand),
    /// Create, drive and inspect sessions
    #[command(
        subcommand,
        after_help = "Example:\n  mflow session send ses_4f 'add tests' --async && mflow session wait ses_4f"
    )]
    Session(SessionCommand),
    /// Answer a session that waits for approval
    #[command(
        after_help = "Examples:\n  mflow approve\n  mflow approve apr_7k --deny --reason 'use pnpm'"
    )]
    Approve {
        /// The request or its session; needed if several wait
        id: Option<String>,
        /// Refuse it
        #[arg(long)]
        deny: bool,
        /// Tell the model why
        #[arg(long, value_name = "TEXT", requires = "deny")]
        reason: Option<String>,
        /// Don't ask again for this very action: once, session or project
        #[arg(
            long = "for",
            visible_alias = "scope",
            value_name = "SCOPE",
            default_value = "once",
            conflicts_with = "deny"
        )]
        lasting: Lasting,
    },
    /// Show what agents may do here, the waiting requests and the grants
    #[command(
        after_help = "Examples:\n  mflow permissions\n  mflow permissions grant 'run: cargo test'"
    )]
    Permissions {
        #[command(subcommand)]
        command: Option<PermissionsCommand>,
    },
    /// Show the providers and each role's model, or ask a provider for its models
    #[command(after_help = "Examples:\n  mflow models\n  mflow models ollama")]
    Models {
        /// Ask this one
        provider: Option<String>,
    },
    /// Show or switch prompt caching
    #[command(after_help = "Example:\n  mflow cache disable --provider anthropic")]
    Cache {
        #[command(subcommand)]
        command: Option<CacheCommand>,
    },
    /// The process that runs turns in the background, which clients start
    #[command(hide = true)]
    Supervisor,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Agent options")]
pub struct AgentFlags {
    /// mflow (the default), claude, codex, gemini or opencode
    #[arg(long, value_name = "NAME")]
    harness: Option<Driver>,
    /// Or a role; with a harness, its own name for the model
    #[arg(long, short, value_name = "PROVIDER/MODEL")]
    model: Option<String>,
    /// low, medium, high, xhigh or max
    #[arg(long)]
    effort: Option<Effort>,
    /// The most that it may do: read-only, review or workspace-dev (the default)
    #[arg(long)]
    profile: Option<Profile>,
    /// The same as --profile read-only
    #[arg(long)]
    read_only: bool,
    /// What is approved without asking: plan, manual (the default), accept-edits or auto
    #[arg(long)]
    mode: Option<Mode>,
    /// Deny whatever would ask
    #[arg(long)]
    pub non_interactive: bool,
    /// Shown to the model on every step
    #[arg(long, value_name = "TEXT")]
    goal: Option<String>,
    /// What "done" means; may be repeated
    #[arg(long = "criterion", visible_alias = "criteria", value_name = "TEXT")]
    criteria: Vec<String>,
    /// Model calls, its subagents' included [default: 200]
    #[arg(long, value_name = "N")]
    max_steps: Option<NonZeroU64>,
    /// Waits included [default: 1h]
    #[arg(long, value_name = "DURATION")]
    max_time: Option<Span>,
    /// Input and output together [default: 20000000]
    #[arg(long, value_name = "N")]
    max_tokens: Option<NonZeroU64>,
    /// [default: 20, where the cost is known]
    #[arg(long, value_name = "DOLLARS")]
    max_cost: Option<Dollars>,
}

impl AgentFlags {
    pub fn settings(&self) -> Result<Settings> {
        let Self {
            harness,
            model,
            effort,
            profile,
            mode,
            goal,
            criteria,
            max_steps,
            max_time,
            max_tokens,
            max_cost,
            ..
        } = self.clone();
        if let Some(wider) =
            profile.filter(|profile| self.read_only && *profile != Profile::ReadOnly)
        {
            return Err(Error::usage(format!("--read-only contradicts --profile {wider}"))
                .hint("pass only one of them"));
        }
        let profile = profile.or(self.read_only.then_some(Profile::ReadOnly));
        Ok(Settings {
            harness,
            model,
            effort,
            profile,
            mode,
            goal,
            criteria,
            limits: Limits { max_steps, max_time, max_tokens, max_cost },
        })
    }
}

#[derive(Args)]
pub struct Named {
    /// A session's id, or the start of it
    pub id: String,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum SessionCommand {
    /// Make a session, whose flags hold for each of its turns
    #[command(after_help = "Example:\n  mflow session create --title paging --mode accept-edits")]
    Create {
        /// By default, the start of its first prompt
        #[arg(long, value_name = "TEXT")]
        title: Option<String>,
        #[command(flatten)]
        flags: AgentFlags,
    },
    /// List sessions, the latest first
    #[command(after_help = "Example:\n  mflow session list --limit 5")]
    List {
        /// List the archived ones
        #[arg(long)]
        archived: bool,
        /// At most this many
        #[arg(long, value_name = "N", default_value = "100")]
        limit: NonZeroUsize,
    },
    /// Show a session's settings, state and usage
    #[command(after_help = "Example:\n  mflow session get ses_4f")]
    Get(Named),
    /// Show its messages, subagents and changed files too
    #[command(after_help = "Example:\n  mflow session inspect ses_4f")]
    Inspect(Named),
    /// Give it another title
    #[command(after_help = "Example:\n  mflow session rename ses_4f 'Add paging'")]
    Rename {
        #[command(flatten)]
        session: Named,
        /// The new one
        title: String,
    },
    /// Copy its conversation into an independent session
    #[command(after_help = "Example:\n  mflow session fork ses_4f --before evt_s120")]
    Fork {
        #[command(flatten)]
        session: Named,
        /// Leave out this message and all after it; `inspect` lists them
        #[arg(long, visible_alias = "message", value_name = "EVENT_ID", value_parser = Record::position_in)]
        before: Option<u64>,
        /// The copy's
        #[arg(long, value_name = "TEXT")]
        title: Option<String>,
    },
    /// Take it out of the list, until it is sent another message
    #[command(after_help = "Example:\n  mflow session archive ses_4f")]
    Archive(Named),
    /// Delete its log and its subagents'; its edits stay
    #[command(after_help = "Example:\n  mflow session delete ses_4f")]
    Delete(Named),
    /// Run a turn
    #[command(after_help = "Example:\n  mflow session send ses_4f 'now add tests' --async")]
    Send {
        #[command(flatten)]
        session: Named,
        /// What to do; `-` stands for stdin
        #[arg(required = true)]
        prompt: Vec<String>,
        /// Return at once, and let the supervisor run it
        #[arg(long = "async")]
        in_background: bool,
        #[command(flatten)]
        flags: AgentFlags,
    },
    /// Say what it is doing
    #[command(after_help = "Example:\n  mflow session status ses_4f --json | jq -r .data.state")]
    Status(Named),
    /// Wait for its turn to end, and exit as that did
    #[command(after_help = "Example:\n  mflow session wait ses_4f --timeout-ms 60000")]
    Wait {
        #[command(flatten)]
        session: Named,
        /// Give up after this long, with exit status 1
        #[arg(long, value_name = "N")]
        timeout_ms: Option<NonZeroU64>,
    },
    /// Stop its turn, and all that it started
    #[command(after_help = "Example:\n  mflow session cancel ses_4f")]
    Cancel(Named),
    /// Print its log and its subagents'
    #[command(after_help = "Example:\n  mflow session events ses_4f --follow")]
    Events {
        #[command(flatten)]
        session: Named,
        /// Go on until its turn ends
        #[arg(long, short)]
        follow: bool,
        /// Only those after this one
        #[arg(long, value_name = "EVENT_ID", value_parser = Record::position_in)]
        since: Option<u64>,
    },
    /// Print it as Markdown, or with --json as one object
    #[command(after_help = "Example:\n  mflow session export ses_4f > paging.md")]
    Export(Named),
    /// Find messages that have all of these words
    #[command(after_help = "Example:\n  mflow session search flaky test")]
    Search {
        /// In any order, case or form
        #[arg(required = true)]
        words: Vec<String>,
        /// At most this many
        #[arg(long, value_name = "N", default_value = "20")]
        limit: NonZeroUsize,
    },
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum PermissionsCommand {
    /// The default
    #[command(visible_alias = "show", after_help = "Example:\n  mflow permissions list")]
    List,
    /// Approve an action for this project, in advance
    #[command(after_help = "Example:\n  mflow permissions grant 'run with network: npm ci'")]
    Grant {
        /// Exactly as a request names it
        action: String,
    },
    /// Take grants back
    #[command(after_help = "Example:\n  mflow permissions revoke gra_9x2m4k7d1q")]
    Revoke {
        /// A grant's id or action
        #[arg(required_unless_present = "all")]
        grant: Option<String>,
        /// Every one
        #[arg(long, conflicts_with = "grant")]
        all: bool,
    },
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum CacheCommand {
    /// The default
    #[command(after_help = "Example:\n  mflow cache status")]
    Status,
    /// Ask providers to cache prompts, as is the default
    #[command(visible_alias = "on", after_help = "Example:\n  mflow cache enable --global")]
    Enable(CacheTarget),
    /// Stop asking them to
    #[command(
        visible_alias = "off",
        after_help = "Example:\n  mflow cache disable --provider openai"
    )]
    Disable(CacheTarget),
}

#[derive(Args)]
pub struct CacheTarget {
    /// In every project, not only this one
    #[arg(long)]
    pub global: bool,
    /// For this provider only
    #[arg(long, value_name = "NAME")]
    pub provider: Option<String>,
    /// For this model of it only
    #[arg(long, value_name = "NAME", requires = "provider")]
    pub model: Option<String>,
}
