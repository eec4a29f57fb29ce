//! The private sockets of the coordinator and the supervisor.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use mflow_protocol::{Code, Result};
use tokio::net::UnixListener;

use crate::files::{failed, remove_if_present, replace};
use crate::os;
use crate::worktree::{StateDir, is_private};

/// A socket's name, where the state folder can hold it, and that of the file that says where it is.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub socket: &'static str,
    pub address: &'static str,
}

impl Endpoint {
    pub const COORDINATOR: Self = Self { socket: "socket", address: "address" };

    /// Its name in a shared folder, for when the state folder's own path is too long for a socket.
    fn shared_name(self, state: &StateDir) -> String {
        let own = state.file(self.socket);
        format!("{}.sock", &blake3::hash(own.as_os_str().as_bytes()).to_hex()[..24])
    }

    /// Calls `connect` with each path at which the socket may be.
    pub fn reach<T>(self, state: &StateDir, connect: impl Fn(&Path) -> io::Result<T>) -> Option<T> {
        connect(&state.file(self.socket)).ok().or_else(|| {
            let address = fs::read(state.file(self.address)).ok()?;
            let path = Path::new(OsStr::from_bytes(&address));
            // A copy of a repository has the original's address.
            let is_ours = path.ends_with(self.shared_name(state)) && is_private(path.parent()?);
            is_ours.then(|| connect(path).ok())?
        })
    }
}

pub struct Socket {
    pub listener: UnixListener,
    path: PathBuf,
    inode: Option<u64>,
}

fn inode(path: &Path) -> Option<u64> {
    path.symlink_metadata().ok().as_ref().map(std::os::unix::fs::MetadataExt::ino)
}

impl Socket {
    /// Only the holder of the process's lock may call this, since it replaces a stale socket.
    pub fn bind(endpoint: Endpoint, state: &StateDir, temp: &Path) -> Result<Self> {
        let own = state.file(endpoint.socket);
        let folder = format!("mflow-{}", rustix::process::geteuid().as_raw());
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
        let address = state.file(endpoint.address);
        replace(&address, socket.path.as_os_str().as_encoded_bytes(), None)
            .map_err(|error| failed(Code::Storage, "write", &address, &error))?;
        Ok(socket)
    }

    fn bind_shared(path: &Path) -> io::Result<Self> {
        let folder = path.parent().unwrap_or(path);
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        if !is_private(folder) {
            return Err(io::Error::other("its folder is not private to this user"));
        }
        Self::bind_at(path)
    }

    fn bind_at(path: &Path) -> io::Result<Self> {
        remove_if_present(path)?;
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        Ok(Self { listener, path: path.to_owned(), inode: inode(path) })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // A new repository at the same path has a socket of its own. One that is left is harmless.
        if inode(&self.path) == self.inode {
            let _ = fs::remove_file(&self.path);
        }
    }
}
