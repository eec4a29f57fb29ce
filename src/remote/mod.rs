//! `mflow remote`: the board in a browser.

mod api;
mod guard;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::serve::ListenerExt;
use mflow_protocol::{Error, Result};
use serde_json::json;
use tokio::net::TcpListener;

use crate::args::RemoteFlags;
use crate::commands::setup::switch_on_if_new;
use crate::context::{Context, variable};
use crate::output::{BOLD, Output, paint};
use guard::Guard;

macro_rules! assets {
    ($($route:literal => $file:literal as $kind:literal,)*) => {
        Router::new()$(.route($route, get(async || ([(CONTENT_TYPE, $kind)], include_str!(concat!("page/", $file))))))*
    };
}

fn page() -> Router {
    assets! {
        "/" => "index.html" as "text/html; charset=utf-8",
        "/style.css" => "style.css" as "text/css",
        "/icon.svg" => "icon.svg" as "image/svg+xml",
        "/app.js" => "app.js" as "text/javascript",
        "/dom.js" => "dom.js" as "text/javascript",
        "/server.js" => "server.js" as "text/javascript",
        "/session.js" => "session.js" as "text/javascript",
        "/tables.js" => "tables.js" as "text/javascript",
        "/timeline.js" => "timeline.js" as "text/javascript",
    }
}

pub fn run(context: &Context, flags: &RemoteFlags, out: &mut Output) -> Result<u8> {
    const SHORTEST_PASSWORD: usize = 8;
    let tls = flags.cert.as_deref().zip(flags.key.as_deref());
    if !flags.host.is_loopback() && tls.is_none() && !flags.allow_insecure_http {
        return Err(Error::refused(format!(
            "on {} the password and your code would cross the network in the clear",
            flags.host
        ))
        .hint(
            "give --cert and --key, use an SSH tunnel to loopback, or pass --allow-insecure-http",
        ));
    }
    let chosen = variable("MFLOW_REMOTE_PASSWORD");
    if chosen.as_ref().is_some_and(|password| password.chars().count() < SHORTEST_PASSWORD)
        && !flags.host.is_loopback()
    {
        return Err(Error::config(format!(
            "beyond loopback, MFLOW_REMOTE_PASSWORD needs at least {SHORTEST_PASSWORD} characters"
        ))
        .hint("unset it to have one generated"));
    }
    let generated = chosen.is_none().then(|| format!("{:032x}", rand::random::<u128>()));
    switch_on_if_new(context, out)?;
    let address = SocketAddr::new(flags.host, flags.port);
    let unavailable = |error: std::io::Error| {
        Error::unavailable(format!("can't serve on {address}: {error}"))
            .hint("choose another --port, and check --cert and --key")
    };
    mflow_supervisor::turns::block_on(async {
        let listener = TcpListener::bind(address).await.map_err(unavailable)?;
        let address = listener.local_addr().map_err(unavailable)?;
        let password =
            chosen.as_ref().or(generated.as_ref()).expect("one is generated unless one is chosen");
        let guard = Arc::new(Guard::new(
            password,
            &context.worktree.state,
            address.port(),
            flags.hostnames.clone(),
            tls.is_some(),
        )?);
        let service = guard
            .around(page(), api::routes(context)?)
            .into_make_service_with_connect_info::<SocketAddr>();
        let url = format!("http{}://{address}/", if tls.is_some() { "s" } else { "" });
        let text = format!(
            "Open {}{}",
            paint(BOLD, &url),
            generated
                .iter()
                .map(|it| format!("\nThe password, shown only now: {it}"))
                .collect::<String>()
        );
        let mut announce = || {
            out.progress(
                "remote.listening",
                &json!({ "url": url, "port": address.port(), "password": generated }),
                &text,
            )
        };
        match tls {
            Some((certificate, key)) => {
                let listener = mflow_relay::TlsListener::new(listener, certificate, key)
                    .map_err(unavailable)?;
                announce();
                axum::serve(listener.tap_io(|_| {}), service).await
            }
            None => {
                announce();
                axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), service).await
            }
        }
        .map_err(unavailable)
    })??;
    Ok(0)
}
