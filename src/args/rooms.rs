//! The commands of rooms, sync and the relay.

use std::path::PathBuf;

use clap::{Args, Subcommand};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum RoomCommand {
    /// Print an invite to this checkout's room; it holds the secret
    #[command(after_help = "Example:\n  mflow invite --signaling wss://relay.example.com")]
    Invite {
        /// The relay's address as teammates reach it, if that differs
        #[arg(long, value_name = "ADDRESS")]
        signaling: Option<String>,
    },
    /// Activate, and join a room with an invite
    #[command(after_help = "Example:\n  pbpaste | mflow join")]
    Join {
        /// From `mflow invite`; read from stdin if it is left out
        invite: Option<String>,
        /// As for `activate`
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        harness: Vec<String>,
        /// Trust this certificate authority for a wss:// relay
        #[arg(long, value_name = "PEM")]
        ca: Option<PathBuf>,
        /// Also sync this branch's files with the room
        #[arg(long)]
        sync: bool,
    },
    /// Leave the room, and forget its secret
    #[command(after_help = "Example:\n  mflow leave")]
    Leave,
    /// Print the room's secret
    #[command(after_help = "Example:\n  mflow secret --rotate && mflow invite")]
    Secret {
        /// Move to a new room with a new secret, which the others need a new invite for
        #[arg(long)]
        rotate: bool,
    },
    /// List the room's members
    #[command(after_help = "Example:\n  mflow peers")]
    Peers,
    /// List unmerged changes in teammates' checkouts and other worktrees
    #[command(after_help = "Example:\n  mflow overlaps")]
    Overlaps,
    /// Hold sync, both ways
    #[command(after_help = "Example:\n  mflow pause")]
    Pause,
    /// Go on syncing, and put back shared work that git took out of files
    #[command(after_help = "Example:\n  mflow resume")]
    Resume,
    /// Settle a synced file's conflict
    #[command(after_help = "Example:\n  mflow overlaps && mflow resolve --theirs src/db.rs")]
    #[command(group = clap::ArgGroup::new("side").required(true))]
    Resolve {
        /// Files that `mflow overlaps` shows in conflict
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// Give everyone the file as it is here, perhaps merged by hand
        #[arg(long, group = "side")]
        ours: bool,
        /// Take the room's version
        #[arg(long, group = "side")]
        theirs: bool,
    },
    /// Fetch, and move to a teammate's commit of synced work without touching it
    #[command(after_help = "Example:\n  mflow pull")]
    Pull,
    /// Add a pattern to .mflowignore, so that such files are never watched or shared
    #[command(after_help = "Example:\n  mflow ignore 'data/**'")]
    Ignore {
        /// As in .gitignore
        pattern: String,
    },
    /// Run a relay for rooms
    #[command(after_help = "Examples:\n  mflow relay\n  \
        MFLOW_RELAY_TOKEN=… mflow relay --listen 0.0.0.0:8787 --p2p /ip4/0.0.0.0/udp/8788/quic-v1")]
    Relay(RelayFlags),
}

#[derive(Args, Default)]
pub struct RoomFlags {
    /// Join this room, or start it; its secret is $MFLOW_SECRET, or is generated
    #[arg(long, value_name = "NAME")]
    pub room: Option<String>,
    /// local (the default: ws://localhost:8787, started if need be), public, or p2p
    #[arg(long, value_name = "KIND")]
    pub relay: Option<String>,
    /// The relay's URL or multiaddr, or several with commas; with --relay p2p and none, it is found by mDNS
    #[arg(long, value_name = "ADDRESS")]
    pub signaling: Option<String>,
    /// Trust this certificate authority for a wss:// relay
    #[arg(long, value_name = "PEM")]
    pub ca: Option<PathBuf>,
    /// Also sync this branch's files with the room
    #[arg(long)]
    pub sync: bool,
    /// Stay in the room, and stop syncing
    #[arg(long, conflicts_with = "sync")]
    pub no_sync: bool,
}

#[derive(Args)]
pub struct RelayFlags {
    /// For WebSocket, /health and /metrics [default: 127.0.0.1, port $PORT or 8787]
    #[arg(long, value_name = "HOST:PORT")]
    pub listen: Option<String>,
    /// Also listen here with libp2p; one that ends in /p2p-circuit listens through another relay
    #[arg(long, value_name = "MULTIADDR")]
    pub p2p: Vec<String>,
    /// The folder for the rooms' logs, or etcd://HOST:PORT,… to share them between relays [default: ~/.local/state/mflow/relay-PORT]
    #[arg(long, value_name = "DIR")]
    pub store: Option<PathBuf>,
    /// Let anyone who can reach it use it, with no $MFLOW_RELAY_TOKEN
    #[arg(long)]
    pub open: bool,
    /// Carry other relays' circuits even though there is a token, which can't guard them
    #[arg(long)]
    pub circuits: bool,
    /// Serve wss:// with this certificate chain
    #[arg(long, value_name = "PEM", requires = "key")]
    pub cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "PEM", requires = "cert")]
    pub key: Option<PathBuf>,
    /// Started by a coordinator, and gone once it has no members
    #[arg(long, hide = true)]
    pub on_demand: bool,
}
