//! One frame to a binary WebSocket message.

use std::future::ready;
use std::io;
use std::path::Path;

use axum::extract::ws;
use futures::{SinkExt, TryStreamExt};
use mflow_protocol::limits;
use tokio_tungstenite::Connector;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::http::Uri;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

use super::{Wire, tls};

/// The library's default is 128 KiB, which thousands of connections can't afford.
const BUFFER: usize = 8 * 1024;

pub fn host_and_port(url: &str) -> Option<(String, u16)> {
    let uri: Uri = url.parse().ok()?;
    let host = uri.host().filter(|host| !host.is_empty())?.trim_matches(['[', ']']).to_owned();
    Some((host, uri.port_u16().unwrap_or(if uri.scheme_str() == Some("wss") { 443 } else { 80 })))
}

pub async fn connect(url: &str, authority: Option<&Path>) -> io::Result<Wire> {
    let most = Some(limits::RELAY_FRAME_BYTES.most);
    let config = WebSocketConfig::default()
        .read_buffer_size(BUFFER)
        .write_buffer_size(BUFFER)
        .max_message_size(most)
        .max_frame_size(most);
    let connector = if url.starts_with("wss:") {
        Connector::Rustls(tls::client(authority)?)
    } else {
        Connector::Plain
    };
    let (socket, _) =
        tokio_tungstenite::connect_async_tls_with_config(url, Some(config), true, Some(connector))
            .await
            .map_err(io::Error::other)?;
    let frames = socket.try_filter_map(|message| {
        ready(Ok(if let Message::Binary(bytes) = message { Some(bytes) } else { None }))
    });
    Ok(Box::pin(
        frames
            .map_err(io::Error::other)
            .sink_map_err(io::Error::other)
            .with(|bytes| ready(Ok(Message::Binary(bytes)))),
    ))
}

pub fn accept<F>(
    upgrade: ws::WebSocketUpgrade,
    serve: impl FnOnce(Wire) -> F + Send + 'static,
) -> axum::response::Response
where
    F: Future<Output = ()> + Send + 'static,
{
    let most = limits::RELAY_FRAME_BYTES.most;
    upgrade
        .read_buffer_size(BUFFER)
        .write_buffer_size(BUFFER)
        .max_message_size(most)
        .max_frame_size(most)
        .on_upgrade(|socket| {
            // Text is no frame, and is passed on to be refused as one.
            let frames = socket
                .try_filter(|message| {
                    ready(matches!(message, ws::Message::Binary(_) | ws::Message::Text(_)))
                })
                .map_ok(ws::Message::into_data);
            serve(Box::pin(
                frames
                    .map_err(io::Error::other)
                    .sink_map_err(io::Error::other)
                    .with(|bytes| ready(Ok(ws::Message::Binary(bytes)))),
            ))
        })
}
