//! This process, and the machine that it runs on.

use std::path::{Path, PathBuf};

use mflow_protocol::text;

/// This program's file. If it was replaced while this ran, that is the new one.
pub fn own_program() -> PathBuf {
    let path = text::from_path(&std::env::current_exe().unwrap_or_else(|_| "mflow".into()));
    text::to_path(path.trim_end_matches(" (deleted)"))
}

/// A variable that names a folder, unless it is empty or relative.
pub fn folder_in(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}

pub fn parent_pid() -> u32 {
    std::os::unix::process::parent_id()
}

pub fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Gives this process mounts of its own, which needs no privilege where user namespaces are allowed.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "rustix marks all of `unshare` so")]
pub fn unshare_mounts() -> std::io::Result<()> {
    use rustix::thread::UnshareFlags;
    let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    // Root may do without a user namespace, in which it couldn't write other users' files.
    // SAFETY: the hazard is in unsharing the table of descriptors, which these flags don't.
    let unshare = |flags| unsafe { rustix::thread::unshare_unsafe(flags) };
    if user == 0 && unshare(UnshareFlags::NEWNS).is_ok() {
        return Ok(());
    }
    unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
    std::fs::write("/proc/self/setgroups", "deny")?;
    std::fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    std::fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

/// Cuts this process loose from the terminal and the pipes of whatever started it, which would
/// otherwise wait for it. Must come before anything is opened.
#[allow(unsafe_code, reason = "inherited descriptors have no owner to drop")]
pub fn detach() {
    // This fails only for a process that leads its group already.
    let _ = rustix::process::setsid();
    let entries = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let open: Vec<i32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // The listing's own descriptor is in the list, and closed by now.
    for fd in open.into_iter().filter(|fd| *fd > 2 && Path::new(&format!("/dev/fd/{fd}")).exists())
    {
        // SAFETY: it is open, and nothing in this process has been given it.
        unsafe { rustix::io::close(fd) };
    }
    allow_many_files();
}

/// Raises the limit on open files, of which each connection is one.
pub fn allow_many_files() {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    // macOS refuses more than this, whatever its hard limit says.
    let wanted = limit
        .maximum
        .unwrap_or(u64::MAX)
        .min(if cfg!(target_os = "macos") { 10_240 } else { 65_536 })
        .max(limit.current.unwrap_or(0));
    let _ = rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: Some(wanted), ..limit },
    );
}
