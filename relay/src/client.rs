//! A member's way to its relay.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use ed25519_dalek::{Signer, SigningKey};
use futures::future::BoxFuture;
use futures::{SinkExt, StreamExt};
use mflow_protocol::{Code, Error, Result, text};

use crate::frames::{self, Cursor, Join, Joined, RoomId, ToMember, ToRelay};
pub use crate::transport::Wire;
use crate::transport::{p2p, websocket};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    WebSocket(String),
    P2p(p2p::Multiaddr),
    /// Whichever relay answers on the local network.
    Mdns,
}

impl Address {
    /// A URL, a multiaddr, or `mdns`. `http` and `https` mean `ws` and `wss`.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.starts_with('/') {
            return p2p::parse_multiaddr(text).map(Self::P2p);
        }
        let invalid = || {
            Error::usage(format!("`{}` is not a relay's address", text::one_line(text)))
                .hint("write it like wss://relay.example.com or /ip4/192.0.2.1/udp/8788/quic-v1")
        };
        let url = match text.split_once("://").map(|(scheme, rest)| (scheme.to_lowercase(), rest)) {
            None if text == "mdns" => return Ok(Self::Mdns),
            Some((scheme, rest)) if scheme == "ws" || scheme == "http" => format!("ws://{rest}"),
            Some((scheme, rest)) if scheme == "wss" || scheme == "https" => format!("wss://{rest}"),
            _ => return Err(invalid()),
        };
        websocket::host_and_port(&url).map(|_| Self::WebSocket(url)).ok_or_else(invalid)
    }

    /// Several relays of one store, with commas between them. There is at least one.
    pub fn parse_all(text: &str) -> Result<Vec<Self>> {
        text.split(',').map(Self::parse).collect()
    }

    pub fn list(addresses: &[Self]) -> String {
        addresses.iter().map(Self::to_string).collect::<Vec<_>>().join(",")
    }

    /// Whether only this machine can reach it.
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::WebSocket(url) => websocket::host_and_port(url).is_some_and(|(host, _)| {
                host == "localhost"
                    || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
            }),
            Self::P2p(address) => p2p::is_loopback(address),
            Self::Mdns => false,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WebSocket(url) => f.write_str(url),
            Self::P2p(address) => address.fmt(f),
            Self::Mdns => f.write_str("mdns"),
        }
    }
}

#[derive(Clone)]
pub struct Access {
    pub address: Address,
    /// Certificates to trust besides the system's, for `wss://`.
    pub authority: Option<PathBuf>,
    pub token: Option<String>,
    pub room: RoomId,
    /// The seed of the key that answers the relay's challenge.
    pub signing_seed: [u8; 32],
}

impl Access {
    /// Connects and joins. What follows on the wire is the log after `after`, or a snapshot.
    pub async fn join(&self, after: Cursor) -> Result<(Joined, Wire)> {
        const PATIENCE: Duration = Duration::from_secs(5);
        let joined = tokio::time::timeout(PATIENCE, async {
            self.answer_challenge(self.connect().await?, after).await
        })
        .await;
        joined.unwrap_or_else(|_| {
            Err(self.unreachable(&if self.address == Address::Mdns {
                "none answers on this network"
            } else {
                "it doesn't answer"
            }))
        })
    }

    /// Boxed, so that the transports are compiled here, and not again in each crate that awaits this.
    pub fn connect(&self) -> BoxFuture<'_, Result<Wire>> {
        Box::pin(async move {
            match &self.address {
                Address::WebSocket(url) => websocket::connect(url, self.authority.as_deref()).await,
                Address::P2p(address) => p2p::connect(Some(address)).await,
                Address::Mdns => p2p::connect(None).await,
            }
            .map_err(|error| self.unreachable(&error))
        })
    }

    pub fn unreachable(&self, why: &dyn fmt::Display) -> Error {
        Error::unavailable(format!(
            "can't reach the relay at {}: {}",
            self.address,
            text::one_line(&why.to_string())
        ))
        .hint("check that `mflow relay` runs there")
    }

    /// The answer to one challenge.
    pub fn sign(&self, nonce: &[u8; 32], after: Cursor) -> ToRelay {
        let key = SigningKey::from_bytes(&self.signing_seed);
        ToRelay::Join(Box::new(Join {
            room: self.room,
            key: key.verifying_key().to_bytes(),
            signature: Bytes::copy_from_slice(
                &key.sign(&frames::challenge_text(&self.room, nonce)).to_bytes(),
            ),
            proof: self.token.as_ref().map(|token| frames::token_proof(token, nonce).into()),
            after,
        }))
    }

    async fn answer_challenge(&self, mut wire: Wire, after: Cursor) -> Result<(Joined, Wire)> {
        let ToMember::Challenge { version, nonce } = self.receive(&mut wire).await? else {
            return Err(self.unreachable(&"it sent no challenge"));
        };
        if version != frames::VERSION {
            let older = if version < frames::VERSION { "the relay" } else { "this mflow" };
            return Err(Error::new(
                Code::Upgrade,
                format!("the relay speaks version {version}, and this mflow {}", frames::VERSION),
            )
            .hint(format!("upgrade {older}")));
        }
        wire.send(frames::encode(&self.sign(&nonce, after)))
            .await
            .map_err(|error| self.unreachable(&error))?;
        let ToMember::Joined(joined) = self.receive(&mut wire).await? else {
            return Err(self.unreachable(&"it didn't answer the join"));
        };
        Ok((joined, wire))
    }

    /// The next frame. A refusal and the connection's end are errors.
    pub async fn receive(
        &self,
        wire: &mut (impl StreamExt<Item = std::io::Result<Bytes>> + Unpin),
    ) -> Result<ToMember> {
        let bytes =
            wire.next().await.ok_or_else(|| self.unreachable(&"it closed the connection"))?;
        match frames::decode(&bytes.map_err(|error| self.unreachable(&error))?)
            .map_err(|error| self.unreachable(&error))?
        {
            // Its words are shown to people, and its code must not pass for a failure of our own store.
            ToMember::Refused(Error { code, message, hint }) => {
                let tame = |words: &str| {
                    text::one_line(&words[..words.floor_char_boundary(500)]).into_owned()
                };
                Err(Error::new(
                    if code == Code::Refused { code } else { Code::Unavailable },
                    tame(&message),
                )
                .hint(tame(&hint)))
            }
            frame => Ok(frame),
        }
    }
}
