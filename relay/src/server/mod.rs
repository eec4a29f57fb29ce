//! The relay's process: its listeners, and how it stops.

mod feed;
mod hub;
mod peers;
mod room;
mod session;
mod strangers;
mod web;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use mflow_protocol::{Code, Error, Result};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::store::Store;
use crate::transport::{p2p, tls};
use hub::Hub;
use strangers::Strangers;

pub struct Options {
    pub listen: SocketAddr,
    /// A certificate chain and its key, as PEM files.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// An address that ends in `/p2p-circuit` listens through the relay that it names.
    pub p2p: Vec<p2p::Multiaddr>,
    /// The seed of its libp2p identity.
    pub identity: [u8; 32],
    pub token: Option<String>,
    /// Anyone who can reach it may use it.
    pub is_open: bool,
    /// It carries other relays' traffic even though it has a token, which can't guard that.
    pub serves_circuits: bool,
    /// It stops once it has had no member for this long.
    pub linger: Option<Duration>,
}

struct Shared {
    hub: Hub,
    strangers: Strangers,
    token: Option<String>,
    stopping: CancellationToken,
    departed: Notify,
}

impl Options {
    fn is_private(&self) -> bool {
        self.listen.ip().is_loopback()
            && self.p2p.iter().all(|address| p2p::is_loopback(address) && !p2p::is_circuit(address))
    }

    pub fn check(&self) -> Result<()> {
        if self.is_private() || self.is_open || self.token.is_some() {
            return Ok(());
        }
        Err(Error::new(Code::Config, "a relay that other machines can reach needs an access token")
            .hint("set MFLOW_RELAY_TOKEN, or pass --open to let anyone use it"))
    }
}

/// Serves until `stop` resolves. `announce` is called with each address once it is listened on.
pub async fn run(
    options: Options,
    store: Box<dyn Store>,
    stop: impl Future<Output = ()>,
    announce: impl Fn(String) + Sync,
) -> Result<()> {
    options.check()?;
    let shared = Arc::new(Shared {
        hub: Hub::new(store),
        strangers: Strangers::default(),
        token: options.token.clone(),
        stopping: CancellationToken::new(),
        departed: Notify::new(),
    });
    let cannot = |error: std::io::Error| {
        Error::unavailable(format!("can't listen on {}: {error}", options.listen))
            .hint("choose another address with --listen, or check --cert and --key")
    };
    let tcp = tokio::net::TcpListener::bind(options.listen).await.map_err(cannot)?;
    let url = format!(
        "{}://{}",
        if options.tls.is_some() { "wss" } else { "ws" },
        tcp.local_addr().map_err(cannot)?
    );
    let tls = options.tls.as_ref().map(|(certificate, key)| tls::acceptor(certificate, key));
    let web = tokio::spawn(web::serve(tcp, tls.transpose().map_err(cannot)?, Arc::clone(&shared)));
    announce(url);

    let mut peers = peers::serve(&options, &shared, &announce);
    tokio::select! {
        failed = &mut peers => return failed,
        () = stop => {}
        () = left_empty(&shared, options.linger) => {}
    }
    web.abort();
    shared.stopping.cancel();
    // Each session closes its connection, which on libp2p needs the swarm to go on running.
    tokio::select! {
        failed = peers => failed,
        () = left_empty(&shared, Some(Duration::ZERO)) => Ok(()),
    }
}

async fn left_empty(shared: &Shared, linger: Option<Duration>) {
    let Some(linger) = linger else { return std::future::pending().await };
    loop {
        let is_empty = || shared.hub.connections.load(Relaxed) == 0;
        if !is_empty() {
            shared.departed.notified().await;
        } else if tokio::time::timeout(linger, shared.departed.notified()).await.is_err()
            && is_empty()
        {
            return;
        }
    }
}
