//! A room's log: sealed entries, put in order and fanned out, over WebSocket or libp2p.
//!
//! The relay never sees a path, a name or a file's content, and knows nothing of leases.

pub mod client;
pub mod frames;
pub mod server;
pub mod store;
mod transport;

pub use transport::p2p::{Multiaddr, parse_multiaddr};
pub use transport::tls::Listener as TlsListener;
