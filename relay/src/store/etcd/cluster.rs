//! The way to an etcd cluster: one node at a time, and the next when that fails.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
use mflow_protocol::{Code, Error, Result, text};
use tokio::sync::OnceCell;

/// An election takes up to two of etcd's default time-outs, of a second each.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct EtcdAccess {
    /// As in `etcd://HOST:PORT,HOST:PORT/PREFIX`, or `etcds://` for TLS.
    pub url: String,
    pub authority: Option<PathBuf>,
    /// A client's certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// A name and a password.
    pub user: Option<(String, String)>,
}

pub struct Cluster {
    nodes: Vec<(String, OnceCell<Client>)>,
    options: ConnectOptions,
    current: AtomicUsize,
    pub prefix: String,
}

fn read(path: &PathBuf) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| {
        Error::new(Code::Config, format!("can't read {}: {error}", path.display()))
    })
}

impl Cluster {
    pub fn new(access: &EtcdAccess) -> Result<Self> {
        let invalid = || {
            Error::usage("--store takes a folder, or etcd://HOST:PORT,HOST:PORT/PREFIX")
                .hint("use etcds:// for TLS, and MFLOW_ETCD_USER and MFLOW_ETCD_PASSWORD to log in")
        };
        let (scheme, rest) = access.url.trim().split_once("://").ok_or_else(invalid)?;
        let (hosts, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let has_certificates = access.authority.is_some() || access.identity.is_some();
        let scheme = match scheme.to_lowercase().as_str() {
            _ if hosts.contains('@') || hosts.split(',').any(|host| !host.contains(':')) => {
                return Err(invalid());
            }
            "etcd" if !has_certificates => "http",
            "etcd" | "etcds" => "https",
            _ => return Err(invalid()),
        };
        let mut options = ConnectOptions::new()
            .with_connect_timeout(PATIENCE)
            .with_keep_alive(Duration::from_secs(10), PATIENCE)
            .with_require_leader(true)
            .with_auto_token_refresh(true);
        if let Some((name, password)) = &access.user {
            options = options.with_user(name, password);
        }
        if scheme == "https" {
            let mut tls = match &access.authority {
                Some(path) => TlsOptions::new().ca_certificate(Certificate::from_pem(read(path)?)),
                None => TlsOptions::new().with_native_roots(),
            };
            if let Some((certificate, key)) = &access.identity {
                tls = tls.identity(Identity::from_pem(read(certificate)?, read(key)?));
            }
            options = options.with_tls(tls);
        }
        let nodes =
            hosts.split(',').map(|host| (format!("{scheme}://{}", host.trim()), OnceCell::new()));
        let prefix = Some(prefix.trim_matches('/')).filter(|it| !it.is_empty()).unwrap_or("mflow");
        Ok(Self {
            nodes: nodes.collect(),
            options,
            current: AtomicUsize::new(0),
            prefix: format!("/{prefix}/"),
        })
    }

    /// A request that failed may have been carried out, so each must be safe to repeat.
    pub async fn ask<T, Answer>(&self, request: impl Fn(Client) -> Answer) -> Result<T>
    where
        Answer: Future<Output = Result<T, etcd_client::Error>>,
    {
        let (first, mut why) = (self.current.load(Ordering::Relaxed), String::new());
        for index in (first..first + self.nodes.len()).map(|index| index % self.nodes.len()) {
            let (url, client) = &self.nodes[index];
            let connect = || Client::connect([url], Some(self.options.clone()));
            let answer = async { request(client.get_or_try_init(connect).await?.clone()).await };
            why = match tokio::time::timeout(PATIENCE, answer).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(etcd_client::Error::GRpcStatus(status))) => status.message().to_owned(),
                Ok(Err(error)) => error.to_string(),
                Err(_) => "it doesn't answer".to_owned(),
            };
            tracing::warn!(url, why, "trying the next node of etcd");
            self.current.store((index + 1) % self.nodes.len(), Ordering::Relaxed);
        }
        Err(Error::unavailable(format!("the relay can't use etcd: {}", text::one_line(&why)))
            .hint("check that most of its nodes run, and the relay's credentials for it"))
    }
}
