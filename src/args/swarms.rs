//! The commands for swarms and worktrees.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::AgentFlags;

#[derive(Args)]
pub struct SwarmFlags {
    /// A TOML file of [[task]]s
    #[arg(required_unless_present = "tasks", conflicts_with_all = ["tasks", "check", "worktree"])]
    pub plan: Option<PathBuf>,
    /// A task of its own; may be repeated
    #[arg(long = "task", value_name = "PROMPT")]
    pub tasks: Vec<String>,
    /// Must pass after each --task
    #[arg(long, value_name = "CMD")]
    pub check: Option<String>,
    /// Each --task works apart, and then lands
    #[arg(long)]
    pub worktree: bool,
    /// How many run at once; those that wait don't count
    #[arg(long, short, value_name = "N", default_value = "4")]
    pub jobs: NonZeroUsize,
    /// Check the plan and show it, and run nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Start over, even if this plan's last swarm is unfinished
    #[arg(long)]
    pub fresh: bool,
    #[command(flatten)]
    pub agent: AgentFlags,
}

#[derive(Args)]
pub struct Target {
    /// A worktree's name, branch or path
    pub name: String,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum WorktreeCommand {
    /// Show each worktree: dirty, ahead, behind, and overlaps
    #[command(visible_alias = "list", after_help = "Example:\n  mflow worktree status")]
    Status,
    /// Show what `land` would do, or for a new name what `create` would
    #[command(after_help = "Example:\n  mflow worktree plan paging")]
    Plan {
        /// By default, every worktree in mflow's care
        name: Option<String>,
    },
    /// Make a worktree on a new branch, mflow/NAME
    #[command(after_help = "Example:\n  cd \"$(mflow worktree create paging)\"")]
    Create {
        /// Letters, digits, `-`, `_` and `.`
        name: String,
        /// Start here; a branch is also what it lands on [default: the current branch]
        #[arg(long, value_name = "REF")]
        from: Option<String>,
    },
    /// Print a worktree's path
    #[command(after_help = "Example:\n  cd \"$(mflow worktree open paging)\"")]
    Open(Target),
    /// Put a worktree that git made in mflow's care
    #[command(after_help = "Example:\n  mflow worktree adopt ../app-hotfix --name hotfix")]
    Adopt {
        /// Its path or branch
        target: String,
        /// By default, that of its folder
        #[arg(long)]
        name: Option<String>,
    },
    /// Start it over from its target
    #[command(after_help = "Example:\n  mflow worktree reset paging")]
    Reset {
        #[command(flatten)]
        target: Target,
        /// Even if it has work, which is first saved under a ref
        #[arg(long)]
        force: bool,
    },
    /// Delete it, and the branch that mflow made for it
    #[command(after_help = "Example:\n  mflow worktree remove paging")]
    Remove {
        #[command(flatten)]
        target: Target,
        /// Even if it has work, which is first saved under a ref
        #[arg(long)]
        force: bool,
    },
    /// Rebase its work on its target, check it there, and move that branch
    #[command(after_help = "Example:\n  mflow worktree land paging --check 'cargo test'")]
    Land {
        #[command(flatten)]
        target: Target,
        /// Must pass on the rebased work; may be repeated
        #[arg(long = "check", value_name = "CMD")]
        checks: Vec<String>,
        /// For the commit of what is uncommitted
        #[arg(long, short, value_name = "TEXT")]
        message: Option<String>,
        /// Land on this branch, now and from now on
        #[arg(long, value_name = "BRANCH")]
        onto: Option<String>,
        /// What to do with files that changed while an earlier check ran
        #[arg(long, value_parser = super::history::decision())]
        unsure: Option<mflow_protocol::Unsure>,
    },
    /// Finish what a killed mflow left half done, and list what is amiss or saved
    #[command(after_help = "Example:\n  mflow worktree doctor")]
    Doctor,
}
