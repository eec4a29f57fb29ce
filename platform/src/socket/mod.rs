//! Sockets that only this user can reach, each found from the folder of the process that serves it.

#[cfg(feature = "tokio")]
mod listener;

use std::os::unix::ffi::OsStrExt;
pub use std::os::unix::net::UnixStream as Stream;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use socket2::{Domain, SockAddr, Socket, Type};

use crate::files::{is_private, path_of};
#[cfg(feature = "tokio")]
pub use listener::{AsyncStream, Listener, ReadHalf, WriteHalf, hang_up, into_async, peer_pid};

/// A socket's name, where the state folder can hold it, and that of the file that says where it is.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub socket: &'static str,
    pub address: &'static str,
}

impl Endpoint {
    /// Its name in a shared folder, for when the state folder's own path is too long for a socket.
    fn shared_name(self, state: &Path) -> String {
        let own = state.join(self.socket);
        format!("{}.sock", &blake3::hash(own.as_os_str().as_bytes()).to_hex()[..24])
    }

    /// `patience` bounds each write, and the wait for a stuck server whose queue of callers is full.
    pub fn connect(self, state: &Path, patience: Duration) -> Option<Stream> {
        let connect = |path: &Path| -> io::Result<Stream> {
            let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
            socket.set_write_timeout(Some(patience))?;
            socket.connect(&SockAddr::unix(path)?)?;
            Ok(std::os::fd::OwnedFd::from(socket).into())
        };
        connect(&state.join(self.socket)).ok().or_else(|| {
            let address = fs::read(state.join(self.address)).ok()?;
            let path = path_of(&address);
            // A copy of a repository has the original's address.
            let is_ours = path.ends_with(self.shared_name(state)) && is_private(path.parent()?);
            is_ours.then(|| connect(path).ok())?
        })
    }
}
