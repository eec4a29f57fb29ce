//! Two ways to carry the same frames.

pub mod p2p;
pub mod tls;
pub mod websocket;

use std::io;
use std::pin::Pin;

use bytes::Bytes;
use futures::{Sink, Stream};

pub trait Duplex: Sink<Bytes, Error = io::Error> + Stream<Item = io::Result<Bytes>> + Send {}

impl<T: Sink<Bytes, Error = io::Error> + Stream<Item = io::Result<Bytes>> + Send> Duplex for T {}

/// A connection that carries whole frames.
pub type Wire = Pin<Box<dyn Duplex>>;

/// A connection to the relay, which takes only small frames until it is admitted.
pub trait Incoming: Send {
    fn wire(&mut self) -> Pin<Box<dyn Duplex + '_>>;

    fn admit(self) -> impl Future<Output = Wire> + Send;
}
