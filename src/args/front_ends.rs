//! The flags of the interactive agent and of the web page.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::Args;
use mflow_protocol::Result;
use mflow_supervisor::session::Settings;
use serde_json::json;

use super::AgentFlags;

#[derive(Args)]
#[command(next_help_heading = "Interactive agent")]
pub struct Conversation {
    /// Continue this worktree's latest session
    #[arg(short = 'c', long = "continue", conflicts_with = "resume")]
    pub is_continuing: bool,
    /// Resume or attach to a session; without an id, pick one
    #[arg(short, long, value_name = "ID")]
    pub resume: Option<Option<String>>,
    #[command(flatten)]
    pub agent: AgentFlags,
}

impl Conversation {
    pub fn is_given(&self) -> Result<bool> {
        let has_flags = self.is_continuing || self.resume.is_some() || self.agent.non_interactive;
        Ok(has_flags || json!(self.agent.settings()?) != json!(Settings::default()))
    }
}

#[derive(Args)]
pub struct RemoteFlags {
    /// Another address than loopback needs --cert, or --allow-insecure-http
    #[arg(long, default_value = "127.0.0.1", value_name = "IP")]
    pub host: IpAddr,
    /// 0 picks a free one
    #[arg(long, default_value_t = 8790)]
    pub port: u16,
    /// Also answer to this name; addresses and localhost need no mention
    #[arg(long = "hostname", value_name = "NAME")]
    pub hostnames: Vec<String>,
    /// Serve HTTPS with this certificate chain
    #[arg(long, value_name = "PEM", requires = "key")]
    pub cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "PEM", requires = "cert")]
    pub key: Option<PathBuf>,
    /// Send the password and the code over the network unencrypted
    #[arg(long)]
    pub allow_insecure_http: bool,
}
