//! Length-prefixed frames on a libp2p stream: QUIC, TCP with Noise, or a circuit through a relay.

#![expect(unreachable_code, reason = "libp2p's derive handles events of a behaviour that has none")]

use std::io;
use std::pin::Pin;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::{Sink, SinkExt, Stream, StreamExt, TryStreamExt};
pub use libp2p::Multiaddr;
use libp2p::identity::Keypair;
use libp2p::multiaddr::Protocol;
use libp2p::swarm::behaviour::toggle::Toggle;
use libp2p::swarm::{NetworkBehaviour, SwarmEvent};
use libp2p::{PeerId, StreamProtocol, Swarm, SwarmBuilder, mdns, noise, relay, tcp, yamux};
use mflow_protocol::{Error, Result, limits, text};
use tokio_util::codec::{Framed, LengthDelimitedCodec};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt};

use super::{Duplex, Incoming, Wire};

pub const PROTOCOL: StreamProtocol = StreamProtocol::new("/mflow/room/1");

#[derive(NetworkBehaviour)]
pub struct Behaviour {
    pub streams: libp2p_stream::Behaviour,
    circuit_client: relay::client::Behaviour,
    circuits: Toggle<relay::Behaviour>,
    mdns: Toggle<mdns::tokio::Behaviour>,
}

pub fn parse_multiaddr(text: &str) -> Result<Multiaddr> {
    text.parse().map_err(|error| {
        Error::usage(format!("`{}` is not a multiaddr: {error}", text::one_line(text)))
            .hint("write it like /ip4/192.0.2.1/udp/8788/quic-v1")
    })
}

pub fn is_loopback(address: &Multiaddr) -> bool {
    matches!(address.iter().next(), Some(Protocol::Ip4(ip)) if ip.is_loopback())
        || matches!(address.iter().next(), Some(Protocol::Ip6(ip)) if ip.is_loopback())
}

pub fn is_circuit(address: &Multiaddr) -> bool {
    address.iter().any(|part| part == Protocol::P2pCircuit)
}

/// By default a circuit ends after two minutes or 128 KiB, and there are 16 at most.
fn circuit_service(peer: PeerId) -> relay::Behaviour {
    let most = limits::RELAY_CONNECTIONS.most;
    let config = relay::Config {
        max_circuits: most,
        max_circuits_per_peer: most,
        max_circuit_duration: Duration::from_secs(u32::MAX.into()),
        max_circuit_bytes: u64::MAX,
        // A team behind one address reconnects all at once.
        circuit_src_rate_limiters: Vec::new(),
        ..relay::Config::default()
    };
    let mut service = relay::Behaviour::new(peer, config);
    service.set_status(Some(relay::Status::Enable));
    service
}

pub fn swarm(key: Keypair, has_mdns: bool, serves_circuits: bool) -> io::Result<Swarm<Behaviour>> {
    let behaviour = |key: &Keypair, circuit_client| {
        let peer = key.public().to_peer_id();
        Ok(Behaviour {
            streams: libp2p_stream::Behaviour::new(),
            circuit_client,
            circuits: serves_circuits.then(|| circuit_service(peer)).into(),
            mdns: has_mdns
                .then(|| mdns::tokio::Behaviour::new(mdns::Config::default(), peer))
                .transpose()?
                .into(),
        })
    };
    let builder = SwarmBuilder::with_existing_identity(key).with_tokio();
    let builder = builder
        .with_tcp(tcp::Config::default().nodelay(true), noise::Config::new, yamux::Config::default)
        .map_err(io::Error::other)?;
    let builder = builder
        .with_quic()
        .with_relay_client(noise::Config::new, yamux::Config::default)
        .map_err(io::Error::other)?;
    Ok(builder.with_behaviour(behaviour).map_err(io::Error::other)?.build())
}

type Frames = Framed<Compat<libp2p::Stream>, LengthDelimitedCodec>;

fn frames(stream: libp2p::Stream, most_bytes: usize) -> Frames {
    LengthDelimitedCodec::builder().max_frame_length(most_bytes).new_framed(stream.compat())
}

fn wire<'a>(
    frames: impl Stream<Item = io::Result<BytesMut>> + Sink<Bytes, Error = io::Error> + Send + 'a,
) -> Pin<Box<dyn Duplex + 'a>> {
    Box::pin(frames.map_ok(BytesMut::freeze).with(|bytes: Bytes| std::future::ready(Ok(bytes))))
}

pub fn accept(stream: libp2p::Stream) -> impl Incoming {
    frames(stream, limits::RELAY_JOIN_BYTES)
}

impl Incoming for Frames {
    fn wire(&mut self) -> Pin<Box<dyn Duplex + '_>> {
        wire(self)
    }

    async fn admit(mut self) -> Wire {
        self.codec_mut().set_max_frame_length(limits::RELAY_FRAME_BYTES.most);
        wire(self)
    }
}

/// With no address, finds a relay by mDNS.
pub async fn connect(address: Option<&Multiaddr>) -> io::Result<Wire> {
    let mut swarm = swarm(Keypair::generate_ed25519(), address.is_none(), false)?;
    let peer = match address {
        Some(address) => dial(&mut swarm, address).await?,
        None => discover(&mut swarm).await,
    };
    let mut control = swarm.behaviour().streams.new_control();
    // The swarm runs for as long as the wire holds this set.
    let mut driver = tokio::task::JoinSet::new();
    driver.spawn(swarm.for_each(|_| std::future::ready(())));
    let stream = control.open_stream(peer, PROTOCOL).await.map_err(io::Error::other)?;
    Ok(wire(frames(stream, limits::RELAY_FRAME_BYTES.most).inspect(move |_| _ = &driver)))
}

/// The address need not name its peer.
async fn dial(swarm: &mut Swarm<Behaviour>, address: &Multiaddr) -> io::Result<PeerId> {
    let options = libp2p::swarm::dial_opts::DialOpts::from(address.clone());
    let dialled = options.connection_id();
    swarm.dial(options).map_err(io::Error::other)?;
    loop {
        match swarm.select_next_some().await {
            SwarmEvent::ConnectionEstablished { peer_id, connection_id, .. }
                if connection_id == dialled =>
            {
                return Ok(peer_id);
            }
            SwarmEvent::OutgoingConnectionError { error, .. } => {
                return Err(io::Error::other(error));
            }
            _ => {}
        }
    }
}

/// Other libp2p programs answer mDNS too. Of the relays, all members pick the same one.
async fn discover(swarm: &mut Swarm<Behaviour>) -> PeerId {
    const OTHERS_ANSWER: Duration = Duration::from_millis(300);
    let mut probes = futures::stream::FuturesUnordered::new();
    let (mut best, mut decided) =
        (None::<PeerId>, std::pin::pin!(tokio::time::sleep(Duration::ZERO)));
    loop {
        tokio::select! {
            event = swarm.select_next_some() => {
                if let SwarmEvent::Behaviour(BehaviourEvent::Mdns(mdns::Event::Discovered(found))) = event {
                    for peer in found.into_iter().map(|(peer, _)| peer).collect::<std::collections::BTreeSet<_>>() {
                        let mut control = swarm.behaviour().streams.new_control();
                        probes.push(async move { control.open_stream(peer, PROTOCOL).await.map(|_| peer) });
                    }
                }
            }
            Some(Ok(peer)) = probes.next() => {
                if best.is_none() {
                    decided.as_mut().reset(tokio::time::Instant::now() + OTHERS_ANSWER);
                }
                best = Some(best.map_or(peer, |best| best.min(peer)));
            }
            () = &mut decided, if best.is_some() => return best.expect("the branch is guarded by it"),
        }
    }
}
