//! Who may use the page: a password, and defences against other sites in the same browser.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::{ConnectInfo, DefaultBodyLimit, Request, State};
use axum::http::header::{COOKIE, HOST, ORIGIN, RETRY_AFTER, SET_COOKIE};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use mflow_client::worktree::StateDir;
use mflow_platform::files::{failed, replace};
use mflow_platform::os;
use mflow_platform::settings::read_settings;
use mflow_protocol::{Code, Error, Result};
use serde::Deserialize;

const LOGIN: Duration = Duration::from_secs(7 * 24 * 3600);
/// Wrong passwords in a minute: from one address, and from all.
const GUESSES: usize = 5;
const ALL_GUESSES: usize = 100;
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
        frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub struct Guard {
    password: blake3::Hash,
    /// It signs cookies. Made from the password, so that they outlive a restart and not a new password.
    key: [u8; 32],
    /// A browser sends a host's cookies to all of its ports.
    cookie: String,
    hostnames: Vec<String>,
    is_tls: bool,
    guesses: Mutex<VecDeque<(Instant, IpAddr)>>,
}

#[derive(Deserialize)]
struct Login {
    password: String,
}

fn refuse(status: StatusCode, message: &str, hint: &str) -> Response {
    (status, Json(Error::refused(message).hint(hint))).into_response()
}

impl Guard {
    pub fn new(
        password: &str,
        state: &StateDir,
        port: u16,
        hostnames: Vec<String>,
        is_tls: bool,
    ) -> Result<Self> {
        // With it, a stolen cookie is no help in guessing the password.
        let path = state.file("remote.salt");
        let salt = read_settings(&path)?.unwrap_or_else(|| format!("{:x}", rand::random::<u128>()));
        replace(&path, salt.as_bytes(), Some(0o600))
            .map_err(|error| failed(Code::Storage, "write", &path, &error))?;
        let key = blake3::derive_key(
            "mflow remote cookie 1",
            [&salt, "\0", password].concat().as_bytes(),
        );
        Ok(Self {
            password: blake3::hash(password.as_bytes()),
            key,
            cookie: format!("mflow_{port}"),
            hostnames,
            is_tls,
            guesses: Mutex::default(),
        })
    }

    /// All under `/api/` but the login needs a cookie, whether or not it exists.
    pub fn around(self: Arc<Self>, page: Router, api: Router) -> Router {
        let login = Router::new()
            .route("/api/login", post(login).layer(DefaultBodyLimit::max(4096)))
            .route("/api/logout", post(logout));
        page.merge(api)
            .merge(login.with_state(Arc::clone(&self)))
            .layer(from_fn_with_state(self, admit))
    }

    fn signature(&self, claim: &str) -> blake3::Hash {
        blake3::keyed_hash(&self.key, claim.as_bytes())
    }

    fn set_cookie(&self, value: &str, lasts: Duration) -> Response {
        let secure = if self.is_tls { "; Secure" } else { "" };
        let cookie = format!(
            "{}={value}; Path=/api; Max-Age={}; HttpOnly; SameSite=Strict{secure}",
            self.cookie,
            lasts.as_secs()
        );
        ([(SET_COOKIE, cookie)], Json(())).into_response()
    }

    fn is_logged_in(&self, headers: &HeaderMap) -> bool {
        let cookies = headers
            .get_all(COOKIE)
            .iter()
            .filter_map(|header| header.to_str().ok())
            .flat_map(|header| header.split(';'));
        let is_valid = |cookie: &str| {
            let (expiry, signature) =
                cookie.trim().strip_prefix(&self.cookie)?.strip_prefix('=')?.split_once('.')?;
            // Hashes are compared in constant time.
            Some(
                self.signature(expiry) == blake3::Hash::from_hex(signature).ok()?
                    && os::now().0 < expiry.parse().ok()?,
            )
        };
        cookies.filter_map(is_valid).any(|is_valid| is_valid)
    }

    /// Another site can point a name of its own at this machine, but not an address or `localhost`.
    fn is_own_host(&self, host: &str) -> bool {
        host.parse::<Authority>().is_ok_and(|authority| {
            let name = authority.host();
            name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || self
                    .hostnames
                    .iter()
                    .map(String::as_str)
                    .chain(["localhost"])
                    .any(|own| own.eq_ignore_ascii_case(name))
        })
    }
}

async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let (headers, path) = (request.headers(), request.uri().path());
    let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let is_own_origin = |origin: &HeaderValue| {
        origin
            .to_str()
            .ok()
            .and_then(|origin| origin.split_once("://"))
            .is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(host))
    };
    let mut response = if !guard.is_own_host(host) {
        refuse(
            StatusCode::FORBIDDEN,
            "this server doesn't go by that name",
            "start it with --hostname NAME",
        )
    } else if !headers.get(ORIGIN).is_none_or(is_own_origin) {
        refuse(StatusCode::FORBIDDEN, "the request comes from another site", "open the page itself")
    } else if path.starts_with("/api") && path != "/api/login" && !guard.is_logged_in(headers) {
        refuse(StatusCode::UNAUTHORIZED, "you are not logged in", "give the password")
    } else {
        next.run(request).await
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| {
        (axum::http::HeaderName::from_static(name), HeaderValue::from_static(value))
    }));
    response
}

async fn login(
    State(guard): State<Arc<Guard>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Json(login): Json<Login>,
) -> Response {
    const MINUTE: Duration = Duration::from_secs(60);
    let mut guesses = guard.guesses.lock().unwrap_or_else(PoisonError::into_inner);
    guesses.retain(|(time, _)| time.elapsed() < MINUTE);
    if guesses.len() >= ALL_GUESSES
        || guesses.iter().filter(|(_, address)| *address == peer.ip()).count() >= GUESSES
    {
        return (
            [(RETRY_AFTER, "60")],
            refuse(StatusCode::TOO_MANY_REQUESTS, "too many wrong passwords", "wait a minute"),
        )
            .into_response();
    }
    if blake3::hash(login.password.trim().as_bytes()) != guard.password {
        guesses.push_back((Instant::now(), peer.ip()));
        return refuse(
            StatusCode::UNAUTHORIZED,
            "that is not the password",
            "it is in MFLOW_REMOTE_PASSWORD, or was printed at the start",
        );
    }
    let expiry = (os::now() + LOGIN).0.to_string();
    guard.set_cookie(&format!("{expiry}.{}", guard.signature(&expiry)), LOGIN)
}

async fn logout(State(guard): State<Arc<Guard>>) -> Response {
    guard.set_cookie("", Duration::ZERO)
}
