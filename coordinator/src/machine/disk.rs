//! Reads files for the guard.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use mflow_platform::files::{Stamp, changed_at, failed, mode, open_unfollowed};
use mflow_platform::os;
use mflow_protocol::{Code, Hash, limits};
use mflow_text::Content;

use super::inbox::lock;
use crate::host::{Found, TooLarge};

/// Its clones share the hashes of large files.
#[derive(Clone, Default)]
pub struct Disk {
    large: Arc<Mutex<HashMap<Stamp, Hash>>>,
}

impl Disk {
    pub fn read(&self, path: &Path, most: usize) -> Result<Found, TooLarge> {
        let is_missing = |error: &io::Error| {
            matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
        };
        let read = match open_unfollowed(path).and_then(|file| Ok((file.metadata()?, file))) {
            Ok((metadata, _)) if self.cost(&metadata) > most => {
                return Err(TooLarge(self.cost(&metadata)));
            }
            Ok((metadata, file)) => self.read_open(&file, &metadata),
            Err(error) => Err(error),
        };
        Ok(match read {
            Ok(found) => found,
            Err(error) if is_missing(&error) => Content::ABSENT.into(),
            Err(_) if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file()) => {
                link(path).unwrap_or_else(|_| special())
            }
            Err(error) => Found {
                problem: Some(failed(Code::Unavailable, "read", path, &error)),
                ..Content::UNKNOWN.into()
            },
        })
    }

    /// How many bytes reading it goes through.
    fn cost(&self, metadata: &Metadata) -> usize {
        let size = size_of(metadata);
        let is_hashed =
            size > limits::KEPT_FILE_BYTES && lock(&self.large).contains_key(&metadata.into());
        if !metadata.is_file() || is_hashed || size > limits::FILE_BYTES.most { 0 } else { size }
    }

    fn read_open(&self, file: &File, metadata: &Metadata) -> io::Result<Found> {
        if !metadata.is_file() {
            return Ok(special());
        }
        let size = size_of(metadata);
        if let Err(problem) = limits::FILE_BYTES.check(size) {
            return Ok(Found { problem: Some(problem), ..Content::UNKNOWN.into() });
        }
        let content = if size <= limits::KEPT_FILE_BYTES {
            let mut bytes = Vec::with_capacity(size + 1);
            file.take(limits::KEPT_FILE_BYTES as u64).read_to_end(&mut bytes)?;
            Content::new(bytes)
        } else {
            Content::opaque(self.hash_large(file, metadata)?)
        };
        Ok(Found {
            mode: Some(mode(metadata)),
            changed_at: Some(changed_at(metadata)),
            ..content.into()
        })
    }

    fn hash_large(&self, file: &File, metadata: &Metadata) -> io::Result<Hash> {
        /// A file can change again within one tick of its clock, and keep its stamp.
        const COARSEST_TICK: Duration = Duration::from_secs(2);
        const REMEMBERED: usize = 4096;
        if let Some(hash) = lock(&self.large).get(&metadata.into()) {
            return Ok(*hash);
        }
        let is_at_rest = os::now().since(changed_at(metadata)) > COARSEST_TICK;
        let hash = blake3::Hasher::new().update_reader(file)?.finalize();
        let mut large = lock(&self.large);
        if large.len() == REMEMBERED {
            large.clear();
        }
        large.extend(is_at_rest.then_some((metadata.into(), hash)));
        Ok(hash)
    }
}

fn size_of(metadata: &Metadata) -> usize {
    usize::try_from(metadata.len()).unwrap_or(usize::MAX)
}

fn link(path: &Path) -> io::Result<Found> {
    let target = path.read_link()?.into_os_string().into_encoded_bytes();
    let changed_at = Some(changed_at(&path.symlink_metadata()?));
    Ok(Found { changed_at, ..Content::link(target).into() })
}

fn special() -> Found {
    Found { is_special: true, ..Content::ABSENT.into() }
}
