//! The options of the journal's commands.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use mflow_protocol::Unsure;

// A doc comment here would become the first line of each command's help.
#[derive(Args)]
pub struct Select {
    /// Changes by their numbers in `mflow log`
    #[arg(value_name = "CHANGE")]
    pub changes: Vec<u64>,
    /// By this agent and its subagents: an id, a short name or an unambiguous prefix
    #[arg(long, value_name = "ID")]
    pub agent: Option<String>,
    /// To this file or folder; may be repeated
    #[arg(long = "path", value_name = "P", allow_hyphen_values = true)]
    pub paths: Vec<PathBuf>,
    /// By the last N tool calls
    #[arg(long, value_name = "N")]
    pub last: Option<NonZeroUsize>,
    /// In the latest turn that changed anything
    #[arg(long)]
    pub turn: bool,
}

impl Select {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
            && self.agent.is_none()
            && self.paths.is_empty()
            && self.last.is_none()
            && !self.turn
    }
}

#[derive(Args)]
pub struct Decide {
    /// What to do with unsure changes that the agent's commands may have made
    #[arg(long, value_parser = decision())]
    pub unsure: Option<Unsure>,
}

pub fn decision() -> impl TypedValueParser<Value = Unsure> {
    PossibleValuesParser::new(["take", "leave"]).try_map(|word| word.parse())
}

#[derive(Args)]
pub struct CommitFlags {
    /// The message; several are joined as paragraphs
    #[arg(short, long, required_unless_present = "dry_run", value_name = "TEXT")]
    pub message: Vec<String>,
    /// Skip the pre-commit and commit-msg hooks
    #[arg(long, short)]
    pub no_verify: bool,
    /// Where the edits build on others' uncommitted lines, commit those too
    #[arg(long)]
    pub together: bool,
    /// Show the diff that would be committed, and commit nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub select: Select,
    #[command(flatten)]
    pub decide: Decide,
}
