//! The HTTP side.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use serde_json::json;
use tokio::sync::oneshot;

use super::{Format, Reply, Request, Rules};

/// It serves until the sender is dropped.
pub fn start(rules: Arc<Rules>) -> (SocketAddr, oneshot::Sender<()>) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(4096)
        .build()
        .unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let (address, (stop, stopped)) = (listener.local_addr().unwrap(), oneshot::channel());
    let router =
        axum::Router::new().fallback(serve).layer(DefaultBodyLimit::disable()).with_state(rules);
    std::thread::spawn(move || {
        runtime.spawn(
            axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), router)
                .into_future(),
        );
        let _ = runtime.block_on(stopped);
        runtime.shutdown_background();
    });
    (address, stop)
}

async fn serve(
    State(rules): State<Arc<Rules>>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let Some(format) = Format::of(uri.path()) else { return StatusCode::NOT_FOUND.into_response() };
    let request = Request {
        format,
        headers: format!("{headers:?}"),
        body: serde_json::from_slice(&body).unwrap_or_default(),
    };
    match tokio::task::spawn_blocking(move || rules.answer(request)).await.unwrap() {
        Reply::Error { status, retry_after, message } => {
            let body = json!({ "error": { "message": message } }).to_string();
            (
                StatusCode::from_u16(status).unwrap(),
                retry_after.map(|pause| [("retry-after", pause)]),
                body,
            )
                .into_response()
        }
        reply => ([("content-type", "text/event-stream")], format.stream(reply)).into_response(),
    }
}
