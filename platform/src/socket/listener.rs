//! The serving side of a socket.

use std::path::{Path, PathBuf};
use std::{fs, io};

use mflow_protocol::{Code, Result};
use tokio::net::UnixListener;
pub use tokio::net::UnixStream as AsyncStream;
pub use tokio::net::unix::{OwnedReadHalf as ReadHalf, OwnedWriteHalf as WriteHalf};

use super::Endpoint;
use crate::files::{
    create_private_folder, failed, inode, is_private, remove_if_present, replace, set_mode,
};
use crate::os;

pub fn into_async(stream: super::Stream) -> io::Result<AsyncStream> {
    stream.set_nonblocking(true)?;
    AsyncStream::from_std(stream)
}

/// The process at the other end, if this one can see it.
pub fn peer_pid(stream: &AsyncStream) -> Option<u32> {
    u32::try_from(stream.peer_cred().ok()?.pid()?).ok().filter(|pid| *pid > 0)
}

/// Ends both directions, so that whoever reads the other half stops too.
pub fn hang_up(writer: &WriteHalf) {
    // It fails only if the other side has gone already.
    let _ = rustix::net::shutdown(writer.as_ref(), rustix::net::Shutdown::Both);
}

pub struct Listener {
    listener: UnixListener,
    path: PathBuf,
    inode: Option<u64>,
}

impl Listener {
    /// Only the holder of the process's lock may call this, since it replaces a stale socket.
    pub fn bind(endpoint: Endpoint, state: &Path, temp: &Path) -> Result<Self> {
        let own = state.join(endpoint.socket);
        let folder = format!("mflow-{}", os::user_id());
        let shared = [temp, Path::new("/tmp")]
            .map(|temp| temp.join(&folder).join(endpoint.shared_name(state)));
        let fits = |path: &&PathBuf| path.as_os_str().len() <= os::SOCKET_PATH_BYTES;
        // Some file systems can't hold a socket.
        let socket = Some(&own).filter(fits).and_then(|own| Self::bind_at(own).ok());
        let socket = socket.map_or_else(
            || {
                let path = shared.iter().find(fits).unwrap_or(&shared[1]);
                Self::bind_shared(path).map_err(|error| {
                    failed(Code::Unavailable, "bind the socket", path, &error)
                        .hint("set TMPDIR to a short, writable folder, then run `mflow start`")
                })
            },
            Ok,
        )?;
        let address = state.join(endpoint.address);
        replace(&address, socket.path.as_os_str().as_encoded_bytes(), None)
            .map_err(|error| failed(Code::Storage, "write", &address, &error))?;
        Ok(socket)
    }

    pub async fn accept(&self) -> io::Result<AsyncStream> {
        Ok(self.listener.accept().await?.0)
    }

    /// Whether its file has been deleted or replaced, so that nobody can connect.
    pub fn is_gone(&self) -> bool {
        inode(&self.path) != self.inode
    }

    fn bind_shared(path: &Path) -> io::Result<Self> {
        let folder = path.parent().unwrap_or(path);
        create_private_folder(folder)?;
        if !is_private(folder) {
            return Err(io::Error::other("its folder is not private to this user"));
        }
        Self::bind_at(path)
    }

    fn bind_at(path: &Path) -> io::Result<Self> {
        remove_if_present(path)?;
        let listener = UnixListener::bind(path)?;
        set_mode(path, 0o600)?;
        Ok(Self { listener, path: path.to_owned(), inode: inode(path) })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // A new repository at the same path has a socket of its own. One that is left is harmless.
        if !self.is_gone() {
            let _ = fs::remove_file(&self.path);
        }
    }
}
