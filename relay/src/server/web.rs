//! The relay's HTTP side: `/health`, `/metrics`, and the upgrade to a WebSocket.

use std::convert::Infallible;
use std::future::ready;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use super::strangers::Stranger;
use super::{Shared, session};
use crate::transport::websocket;

/// A proxy in front may add many headers.
const REQUEST_BYTES: usize = 16 * 1024;

pub async fn serve(tcp: TcpListener, tls: Option<TlsAcceptor>, shared: Arc<Shared>) {
    /// Accepting fails while the process has no descriptor left.
    const RETRY: Duration = Duration::from_millis(100);
    loop {
        match tcp.accept().await {
            Ok((stream, _)) => {
                let stranger = shared.strangers.arrive();
                tokio::spawn(serve_connection(stream, tls.clone(), Arc::clone(&shared), stranger));
            }
            Err(error) => {
                tracing::debug!(%error, "a connection was not accepted");
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

async fn serve_connection(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    shared: Arc<Shared>,
    stranger: Stranger,
) {
    let _ = stream.set_nodelay(true);
    // Boxed, so that a member doesn't carry the handshake's memory for as long as it stays.
    let handshake = Box::pin(async {
        match tls {
            Some(tls) => answer_until_upgraded(tls.accept(stream).await.ok()?, &shared).await,
            None => answer_until_upgraded(stream, &shared).await,
        }
    });
    if let Some(Some(upgraded)) = stranger.allow(handshake).await {
        session::serve(shared, stranger, websocket::accept(TokioIo::new(upgraded)).await).await;
    }
}

async fn answer_until_upgraded(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    shared: &Shared,
) -> Option<Upgraded> {
    let upgrade = OnceLock::<OnUpgrade>::new();
    let service = service_fn(|request| {
        let response = respond(&request, shared);
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            upgrade.get_or_init(|| hyper::upgrade::on(request));
        }
        ready(Ok::<_, Infallible>(response))
    });
    let mut http = http1::Builder::new();
    http.max_buf_size(REQUEST_BYTES);
    http.serve_connection(TokioIo::new(stream), service).with_upgrades().await.ok()?;
    upgrade.into_inner()?.await.ok()
}

fn respond<T>(request: &Request<T>, shared: &Shared) -> Response<String> {
    let (status, text) = match request.uri().path() {
        "/health" => (StatusCode::OK, "ok\n".to_owned()),
        "/metrics" => (StatusCode::OK, shared.hub.metrics()),
        // Only browsers send it, and a web page has no business with a relay on loopback.
        _ if request.headers().contains_key(header::ORIGIN) => {
            (StatusCode::FORBIDDEN, "browsers may not connect\n".to_owned())
        }
        _ => match create_response_with_body(request, String::new) {
            Ok(response) => return response,
            Err(error) => (StatusCode::BAD_REQUEST, format!("{error}\n")),
        },
    };
    let response = Response::builder().status(status);
    let response = response.header(header::CONTENT_TYPE, "text/plain; charset=utf-8");
    response.body(text).expect("the header is valid")
}
