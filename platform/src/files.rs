//! Reading and replacing files without ever leaving half of one.

use std::ffi::OsStr;
use std::fs::{self, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use mflow_protocol::{Code, Error, Result, Timestamp, limits, text};
use rustix::fs::{Mode, OFlags};

/// A path as it is shown in a message.
pub fn shown(path: &Path) -> String {
    text::one_line(&text::from_path(path)).into_owned()
}

/// An I/O error with the file that it is about.
pub fn failed(code: Code, verb: &str, path: &Path, error: &io::Error) -> Error {
    let hint = match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space",
        _ => "check the path and its permissions",
    };
    Error::new(code, format!("can't {verb} {}: {error}", shown(path))).hint(hint)
}

/// All of `source`, unless it is over `limit`.
pub fn read_bounded(
    source: impl Read,
    limit: limits::Limit,
    unreadable: impl FnOnce(io::Error) -> Error,
) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(16 * 1024);
    source.take(limit.most as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    limit.check(bytes.len()).map(|()| bytes)
}

/// Resolves an absolute path as the OS would, also where its tail doesn't exist yet.
pub fn resolve(path: &Path) -> PathBuf {
    const MOST_LINKS: usize = 40;
    if let Ok(real) = path.canonicalize() {
        return real;
    }
    let (mut resolved, mut links) = (PathBuf::from("/"), 0);
    let mut rest = path.to_owned();
    loop {
        let mut components = rest.components();
        let Some(component) = components.next() else { return resolved };
        let mut tail = components.as_path().to_owned();
        match component {
            Component::RootDir => resolved = PathBuf::from("/"),
            Component::ParentDir => drop(resolved.pop()),
            Component::Normal(name) => match resolved.join(name).read_link() {
                Ok(target) if links < MOST_LINKS => (tail, links) = (target.join(tail), links + 1),
                _ => resolved.push(name),
            },
            Component::CurDir | Component::Prefix(_) => {}
        }
        rest = tail;
    }
}

/// The path that is spelt with these bytes.
pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// What tells one state of a file from another, short of reading it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stamp {
    device: u64,
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::from)
    }
}

impl From<&Metadata> for Stamp {
    fn from(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.len(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

/// The inode's change time, which unlike the modification time can't be set.
pub fn changed_at(metadata: &Metadata) -> Timestamp {
    Timestamp(
        u64::try_from(metadata.ctime() * 1000 + metadata.ctime_nsec() / 1_000_000).unwrap_or(0),
    )
}

/// Its permission bits.
pub fn mode(metadata: &Metadata) -> u32 {
    metadata.mode() & 0o7777
}

/// It differs for a file that has taken another's place.
pub fn inode(path: &Path) -> Option<u64> {
    path.symlink_metadata().ok().as_ref().map(MetadataExt::ino)
}

/// The room that is left on the disk that holds `path`.
pub fn free_bytes(path: &Path) -> Option<u64> {
    rustix::fs::statvfs(path).ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Whether `folder` is this user's alone.
pub fn is_private(folder: &Path) -> bool {
    let user = crate::os::user_id();
    folder.symlink_metadata().is_ok_and(|metadata| {
        metadata.is_dir() && metadata.uid() == user && metadata.mode() & 0o077 == 0
    })
}

/// Also makes the folders above it. One that exists is left as it is.
pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// One in `$TMPDIR` that only this user can enter.
pub fn private_scratch_folder() -> io::Result<tempfile::TempDir> {
    tempfile::Builder::new().prefix("mflow-").permissions(Permissions::from_mode(0o700)).tempdir()
}

/// Fails for a link, and doesn't wait for a FIFO's writer.
pub fn open_unfollowed(path: &Path) -> io::Result<fs::File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

pub fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

pub fn is_executable(metadata: &Metadata) -> bool {
    metadata.mode() & 0o100 != 0
}

/// Gives the file at `path` this content, keeping its owner, its links and, without `mode`, its mode.
pub fn replace(path: &Path, bytes: &[u8], mode: Option<u32>) -> io::Result<()> {
    let path = resolve(path);
    let existing = fs::metadata(&path).ok();
    let mode = mode.or(existing.as_ref().map(MetadataExt::mode)).map(Permissions::from_mode);
    // A rename would part the file from its other names.
    if existing.as_ref().is_some_and(|existing| existing.nlink() > 1 && existing.is_file()) {
        fs::write(&path, bytes)?;
        return mode.map_or(Ok(()), |mode| fs::set_permissions(&path, mode));
    }
    let folder = path.parent().unwrap_or(Path::new("/"));
    fs::create_dir_all(folder)?;
    let mut builder = tempfile::Builder::new();
    let prefix = format!("{TEMPORARY_PREFIX}{}-", std::process::id());
    builder.prefix(&prefix).permissions(mode.clone().unwrap_or(Permissions::from_mode(0o666)));
    let mut file = builder.tempfile_in(folder)?;
    file.write_all(bytes)?;
    if let Some(existing) = existing {
        // Only root may give a file away, and only then is there anything to keep.
        let _ =
            std::os::unix::fs::fchown(file.as_file(), Some(existing.uid()), Some(existing.gid()));
    }
    // The umask has had its say in the mode so far.
    mode.map(|mode| file.as_file().set_permissions(mode)).transpose()?;
    file.persist(path).map(drop).map_err(|error| error.error)
}

/// Puts what `make` creates in the place of whatever is at `path`, even if that is a link.
pub fn replace_with(path: &Path, make: impl Fn(&Path) -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("/"));
    fs::create_dir_all(folder)?;
    let prefix = format!("{TEMPORARY_PREFIX}{}-", std::process::id());
    let made = tempfile::Builder::new().prefix(&prefix).make_in(folder, |new| make(new))?;
    made.persist(path).map_err(|error| error.error)
}

/// How the files that [`replace`] writes are named until they are complete.
pub const TEMPORARY_PREFIX: &str = ".mflow-tmp-";

/// Deletes those whose writers have died. Any that can't be deleted is only litter.
pub fn remove_temporaries(folder: &Path) {
    let writer = |name: &str| name.strip_prefix(TEMPORARY_PREFIX)?.split_once('-')?.0.parse().ok();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let writer = entry.file_name().to_str().and_then(writer);
        if writer.is_some_and(|pid| crate::os::process(pid).is_none()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

pub fn remove_if_present(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Clears the way for a file, if all that stands at `path` is folders.
pub fn remove_empty_folders(path: &Path) -> io::Result<()> {
    if !path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
        return Ok(());
    }
    fs::read_dir(path)?.try_for_each(|entry| remove_empty_folders(&entry?.path()))?;
    fs::remove_dir(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_resolve_through_links_dots_and_missing_tails() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        fs::create_dir_all(top.join("real/deep")).unwrap();
        for (link, target) in [("link", "real/deep"), ("dangling", "real/new"), ("loop", "loop")] {
            std::os::unix::fs::symlink(target, top.join(link)).unwrap();
        }
        let resolved = |path| resolve(&top.join(path)).strip_prefix(&top).unwrap().to_owned();
        assert_eq!(resolved("link/../a/./b"), Path::new("real/a/b"));
        assert_eq!(resolved("dangling"), Path::new("real/new"));
        assert_eq!(resolved("missing/../link/x"), Path::new("real/deep/x"));
        assert_eq!(resolved("loop/x"), Path::new("loop/x"));
    }
}
