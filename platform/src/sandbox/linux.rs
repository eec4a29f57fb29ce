//! Confines this process, and so all that it starts.

use std::collections::BTreeMap;
use std::error::Error;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    Scope, path_beneath_rules,
};
use mflow_protocol::text;
use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use super::Rules;
use crate::os;

type Result = std::result::Result<(), Box<dyn Error>>;

fn existing(paths: &[String]) -> impl Iterator<Item = PathBuf> {
    paths.iter().map(|path| text::to_path(path)).filter(|path| path.exists())
}

/// Landlock can only allow whole trees, so exceptions inside one are read-only mounts.
pub fn protect(rules: &Rules) -> Result {
    os::unshare_mounts()?;
    rustix::mount::mount_change(
        "/",
        MountPropagationFlags::REC | MountPropagationFlags::DOWNSTREAM,
    )?;
    existing(&rules.exposed).try_for_each(|path| rustix::mount::mount_bind(&path, &path))?;
    existing(&rules.protected).try_for_each(|path| mount_read_only(&path))?;
    existing(&rules.hidden).try_for_each(|folder| hide(&folder, &rules.unhidden))
}

/// Covers `folder` with an empty one, into which the `unhidden` files are mounted.
fn hide(folder: &Path, unhidden: &[String]) -> Result {
    let open = |path: PathBuf| {
        Ok((rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, path))
    };
    let files = existing(unhidden).map(open).collect::<rustix::io::Result<Vec<_>>>()?;
    rustix::mount::mount("none", folder, "tmpfs", MountFlags::empty(), c"mode=0700,size=64k")?;
    for (file, path) in files {
        std::fs::write(&path, "")?;
        rustix::mount::mount_bind(format!("/proc/self/fd/{}", file.as_raw_fd()), &path)?;
        if path.is_file() {
            mount_read_only(&path)?;
        }
    }
    mount_read_only(folder)
}

fn mount_read_only(path: &Path) -> Result {
    rustix::mount::mount_bind_recursive(path, path)?;
    // In a user namespace, a remount must repeat these flags of the original.
    let kept = MountFlags::from_bits_retain(rustix::fs::statvfs(path)?.f_flag.bits() as u32)
        & (MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC);
    Ok(rustix::mount::mount_remount(path, MountFlags::BIND | MountFlags::RDONLY | kept, "")?)
}

pub fn confine(rules: &Rules) -> Result {
    /// Before this version, which came with Linux 6.2, any file could be truncated.
    const REQUIRED: ABI = ABI::V3;
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(REQUIRED))?
        .set_compatibility(CompatLevel::BestEffort)
        .scope(Scope::Signal)?
        .create()?
        .add_rules(path_beneath_rules(existing(&rules.readable), AccessFs::from_read(REQUIRED)))?
        .add_rules(path_beneath_rules(existing(&rules.listable), AccessFs::ReadDir))?
        .add_rules(path_beneath_rules(existing(&rules.writable), AccessFs::from_all(REQUIRED)))?
        .restrict_self()?;
    if rules.network { Ok(()) } else { deny_sockets(rules.local_sockets) }
}

fn deny_sockets(spares_local: bool) -> Result {
    let is_remote =
        SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, libc::AF_UNIX as u64)?;
    let when = if spares_local { vec![SeccompRule::new(vec![is_remote])?] } else { Vec::new() };
    // io_uring opens sockets without the system call.
    let denied = BTreeMap::from([(libc::SYS_socket, when), (libc::SYS_io_uring_setup, Vec::new())]);
    let refusal = SeccompAction::Errno(libc::EACCES as u32);
    let filter = SeccompFilter::new(
        denied,
        SeccompAction::Allow,
        refusal,
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
