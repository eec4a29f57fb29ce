//! The relay's libp2p side.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use libp2p::identity::Keypair;
use libp2p::swarm::SwarmEvent;
use mflow_protocol::{Error, Result};

use super::{Options, Shared, session};
use crate::transport::p2p;

/// Returns only if it fails. Boxed, so that libp2p is compiled here, and not again in the caller's crate.
pub fn serve<'a>(
    options: &'a Options,
    shared: &'a Arc<Shared>,
    announce: &'a (dyn Fn(String) + Sync),
) -> BoxFuture<'a, Result<()>> {
    Box::pin(listen(options, shared, announce))
}

async fn listen(
    options: &Options,
    shared: &Arc<Shared>,
    announce: &(dyn Fn(String) + Sync),
) -> Result<()> {
    const RETRY: Duration = Duration::from_secs(1);
    if options.p2p.is_empty() {
        return std::future::pending().await;
    }
    let cannot = |what: &dyn std::fmt::Display, error: &dyn std::fmt::Debug| {
        Error::unavailable(format!("can't listen on {what}: {error:?}"))
            .hint("check the --p2p address")
    };
    let key = Keypair::ed25519_from_bytes(options.identity).expect("any 32 bytes are a seed");
    let is_on_lan =
        options.p2p.iter().any(|address| !p2p::is_loopback(address) && !p2p::is_circuit(address));
    let mut swarm = p2p::swarm(key, is_on_lan, options.token.is_none() || options.serves_circuits)
        .map_err(|error| cannot(&"libp2p", &error))?;
    let mut streams = swarm
        .behaviour()
        .streams
        .new_control()
        .accept(p2p::PROTOCOL)
        .expect("the protocol is registered once");
    let mut listeners = HashMap::new();
    for address in &options.p2p {
        listeners.insert(
            swarm.listen_on(address.clone()).map_err(|error| cannot(address, &error))?,
            address,
        );
    }
    let mut retries = FuturesUnordered::new();
    loop {
        tokio::select! {
            // Streams that aren't taken at once are dropped.
            biased;
            Some((_, stream)) = streams.next() => {
                let stranger = shared.strangers.arrive();
                tokio::spawn(session::serve(Arc::clone(shared), stranger, p2p::accept(stream)));
            }
            Some(address) = retries.next() => {
                listeners.insert(swarm.listen_on(Clone::clone(address)).map_err(|error| cannot(address, &error))?, address);
            }
            event = swarm.select_next_some() => match event {
                SwarmEvent::NewListenAddr { address, .. } => {
                    // A reservation on this relay is answered with these.
                    if !p2p::is_circuit(&address) {
                        swarm.add_external_address(address.clone());
                    }
                    announce(address.with_p2p(*swarm.local_peer_id()).unwrap_or_else(|address| address).to_string());
                }
                // A circuit's listener ends whenever the relay that carries it goes away.
                SwarmEvent::ListenerClosed { listener_id, reason, .. } => {
                    tracing::warn!(?reason, "a listener closed, and will be opened again");
                    retries.extend(listeners.remove(&listener_id).map(|address: &p2p::Multiaddr| async move {
                        tokio::time::sleep(RETRY).await;
                        address
                    }));
                }
                _ => {}
            },
        }
    }
}
