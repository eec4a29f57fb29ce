//! One frame to a binary WebSocket message.

use std::future::ready;
use std::io;
use std::path::Path;
use std::pin::Pin;

use futures::{Sink, SinkExt, Stream, TryStreamExt};
use mflow_protocol::limits;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::tungstenite::http::Uri;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{Connector, WebSocketStream};

use super::{Duplex, Incoming, Wire, tls};

/// The library's default is 128 KiB, which thousands of connections can't afford.
const BUFFER: usize = 8 * 1024;

pub fn host_and_port(url: &str) -> Option<(String, u16)> {
    let uri: Uri = url.parse().ok()?;
    let host = uri.host().filter(|host| !host.is_empty())?.trim_matches(['[', ']']).to_owned();
    Some((host, uri.port_u16().unwrap_or(if uri.scheme_str() == Some("wss") { 443 } else { 80 })))
}

fn config(most_bytes: usize) -> Option<WebSocketConfig> {
    let config = WebSocketConfig::default().read_buffer_size(BUFFER).write_buffer_size(BUFFER);
    Some(config.max_message_size(Some(most_bytes)).max_frame_size(Some(most_bytes)))
}

fn wire<'a>(
    socket: impl Stream<Item = Result<Message, Error>> + Sink<Message, Error = Error> + Send + 'a,
) -> Pin<Box<dyn Duplex + 'a>> {
    // Text is no frame, and is passed on to be refused as one.
    let frames = socket.try_filter(|it| ready(it.is_binary() || it.is_text()));
    let frames = frames.map_ok(Message::into_data).map_err(io::Error::other);
    Box::pin(frames.sink_map_err(io::Error::other).with(|bytes| ready(Ok(Message::Binary(bytes)))))
}

pub async fn connect(url: &str, authority: Option<&Path>) -> io::Result<Wire> {
    let config = config(limits::RELAY_FRAME_BYTES.most);
    let connector = if url.starts_with("wss:") {
        Connector::Rustls(tls::client(authority)?)
    } else {
        Connector::Plain
    };
    let (socket, _) =
        tokio_tungstenite::connect_async_tls_with_config(url, config, true, Some(connector))
            .await
            .map_err(io::Error::other)?;
    Ok(wire(socket))
}

/// For a connection whose HTTP upgrade is done.
pub async fn accept(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> impl Incoming {
    WebSocketStream::from_raw_socket(stream, Role::Server, config(limits::RELAY_JOIN_BYTES)).await
}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Incoming for WebSocketStream<S> {
    fn wire(&mut self) -> Pin<Box<dyn Duplex + '_>> {
        wire(self)
    }

    /// A socket's limits can't be changed. Nothing is left in the old one's buffer, since a member
    /// waits for the answer to its join.
    async fn admit(self) -> Wire {
        let config = config(limits::RELAY_FRAME_BYTES.most);
        wire(Self::from_raw_socket(self.into_inner(), Role::Server, config).await)
    }
}
