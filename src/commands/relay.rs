//! `mflow relay`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::Path;
use std::time::Duration;

use mflow_platform::files::{create_private_folder, failed, replace};
use mflow_platform::os::{self, Signal};
use mflow_protocol::{Code, Error, Result, text};
use mflow_relay::server::{self, Options};
use mflow_relay::store::{Sqlite, Store};
use serde_json::json;

use super::joining::TOKEN;
use crate::args::RelayFlags;
use crate::context::{Context, environment, variable};
use crate::output::Output;

fn listen_address(flags: &RelayFlags) -> Result<SocketAddr> {
    let named = flags.listen.clone().unwrap_or_else(|| {
        format!("127.0.0.1:{}", variable("PORT").unwrap_or_else(|| "8787".into()))
    });
    let found = named.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| {
        Error::usage(format!("`{}` is not an address to listen on", text::one_line(&named)))
            .hint("write it like 127.0.0.1:8787, and check PORT")
    })
}

/// Members' addresses name the relay's libp2p identity, so it is kept with the store.
fn identity(folder: &Path) -> Result<[u8; 32]> {
    let path = folder.join("identity");
    if let Some(seed) = std::fs::read(&path).ok().and_then(|bytes| bytes.try_into().ok()) {
        return Ok(seed);
    }
    let seed: [u8; 32] = rand::random();
    replace(&path, &seed, Some(0o600))
        .map(|()| seed)
        .map_err(|error| failed(Code::Unavailable, "write", &path, &error))
}

#[cfg(feature = "etcd")]
async fn etcd(url: &str) -> Result<Box<dyn Store>> {
    let [authority, certificate, key, user, password] = ["CA", "CERT", "KEY", "USER", "PASSWORD"]
        .map(|name| variable(&format!("MFLOW_ETCD_{name}")));
    if certificate.is_some() != key.is_some() || user.is_some() != password.is_some() {
        return Err(Error::config("half of the credentials for etcd are missing")
            .hint("set MFLOW_ETCD_CERT with _KEY, and MFLOW_ETCD_USER with _PASSWORD"));
    }
    let access = mflow_relay::store::EtcdAccess {
        url: url.to_owned(),
        authority: authority.map(Into::into),
        identity: certificate.map(Into::into).zip(key.map(Into::into)),
        user: user.zip(password),
    };
    Ok(Box::new(mflow_relay::store::Etcd::open(&access).await?))
}

#[cfg(not(feature = "etcd"))]
async fn etcd(_url: &str) -> Result<Box<dyn Store>> {
    Err(Error::config("this mflow was built without etcd, so --store takes a folder").hint(
        "install protoc, and then mflow with `cargo install --locked --path . --features etcd`",
    ))
}

pub fn run(context: &Context, flags: &RelayFlags, out: &mut Output) -> Result<u8> {
    const LINGER: Duration = Duration::from_secs(30);
    if flags.on_demand {
        os::detach();
    }
    os::allow_many_files();
    let listen = listen_address(flags)?;
    let url =
        flags.store.as_ref().and_then(|store| store.to_str()).filter(|store| store.contains("://"));
    let folder = flags
        .store
        .as_ref()
        .filter(|_| url.is_none())
        .map(|store| context.cwd.join(store))
        .or_else(|| Some(environment().user_state()?.join(format!("relay-{}", listen.port()))));
    let folder = folder.ok_or_else(|| {
        Error::new(Code::Config, "there is no HOME for the relay's store")
            .hint("name a folder with --store")
    })?;
    let mut options = Options {
        listen,
        tls: flags
            .cert
            .as_ref()
            .zip(flags.key.as_ref())
            .map(|(cert, key)| (context.cwd.join(cert), context.cwd.join(key))),
        p2p: flags
            .p2p
            .iter()
            .map(|address| mflow_relay::parse_multiaddr(address))
            .collect::<Result<_>>()?,
        identity: [0; 32],
        token: variable(TOKEN),
        is_open: flags.open,
        serves_circuits: flags.circuits,
        linger: flags.on_demand.then_some(LINGER),
    };
    options.check()?;
    create_private_folder(&folder)
        .map_err(|error| failed(Code::Unavailable, "create", &folder, &error))?;
    options.identity = identity(&folder)?;
    let level =
        variable("MFLOW_LOG").and_then(|level| level.parse().ok()).unwrap_or(tracing::Level::WARN);
    let _ = tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(level).try_init();

    let broken =
        |error: std::io::Error| Error::unavailable(format!("can't start the relay: {error}"));
    let is_json = out.is_json;
    tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(broken)?.block_on(
        async {
            let store: Box<dyn Store> = match url {
                Some(url) => etcd(url).await?,
                None => Box::new(Sqlite::open(&folder.join("rooms.sqlite"))?),
            };
            let mut signals = os::Signals::catch(&[Signal::TERM, Signal::INT])?;
            let stop = signals.next();
            let announce = |address: String| {
                Output::new(is_json).progress(
                    "relay.listening",
                    &json!({ "address": address }),
                    &format!("Listening on {address}"),
                )
            };
            server::run(options, store, stop, announce).await
        },
    )?;
    Ok(out.result("relay.stopped", &json!({}), String::new))
}
