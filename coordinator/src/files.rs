//! Reading and replacing files without ever leaving half of one.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use mflow_protocol::{Code, Error, Result, limits, text};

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
pub fn read_bounded(source: impl Read, limit: limits::Limit) -> io::Result<Result<Vec<u8>>> {
    let mut bytes = Vec::with_capacity(16 * 1024);
    source.take(limit.most as u64 + 1).read_to_end(&mut bytes)?;
    Ok(limit.check(bytes.len()).map(|()| bytes))
}

/// A settings file's text, or `None` if there is no such file.
pub fn read_settings(path: &Path) -> Result<Option<String>> {
    let unreadable = |error: io::Error| failed(Code::Config, "read", path, &error);
    let bytes = match fs::File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => {
            read_bounded(file.map_err(unreadable)?, limits::CONFIG_BYTES).map_err(unreadable)?
        }
    };
    let bytes = bytes.map_err(|error| Error {
        code: Code::Config,
        message: format!("{} is {error}", shown(path)),
        ..error
    })?;
    let not_text = |_| {
        Error::new(Code::Config, format!("{} is not UTF-8 text", shown(path)))
            .hint("save it as UTF-8")
    };
    String::from_utf8(bytes).map(Some).map_err(not_text)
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

pub fn is_executable(metadata: &Metadata) -> bool {
    metadata.mode() & 0o100 != 0
}

/// Gives the file at `path` this content, keeping its owner, its links and, without `mode`, its mode.
pub fn replace(path: &Path, bytes: &[u8], mode: Option<u32>) -> io::Result<()> {
    let path = crate::worktree::resolve(path);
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
