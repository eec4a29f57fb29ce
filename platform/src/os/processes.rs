//! Finds, watches and ends processes.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use mflow_protocol::Timestamp;
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

use super::now;

const HAS_PROC: bool = cfg!(target_os = "linux");

/// A process, told apart from a later one with the same pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub started: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessInfo {
    pub process: Process,
    pub parent: u32,
    pub name: String,
}

/// A process that is still running.
pub fn process(pid: u32) -> Option<ProcessInfo> {
    if HAS_PROC { from_proc(pid) } else { from_ps(&["-p", &pid.to_string()]).pop() }
}

pub fn own_process() -> Process {
    let pid = std::process::id();
    process(pid).map_or(Process { pid, started: 0 }, |info| info.process)
}

fn processes() -> Vec<ProcessInfo> {
    if !HAS_PROC {
        return from_ps(&["-A"]);
    }
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| from_proc(entry.file_name().to_str()?.parse().ok()?)).collect()
}

fn from_proc(pid: u32) -> Option<ProcessInfo> {
    let mut buffer = [0; 1024];
    let length = std::io::Read::read(
        &mut std::fs::File::open(format!("/proc/{pid}/stat")).ok()?,
        &mut buffer,
    )
    .ok()?;
    let stat = String::from_utf8_lossy(&buffer[..length]);
    // The name is in brackets, and may hold brackets and spaces itself.
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let mut fields = rest.split(' ');
    let (state, parent, started) = (fields.next()?, fields.next()?, fields.nth(17)?);
    let process = Process { pid, started: started.parse().ok()? };
    (state != "Z").then_some(ProcessInfo {
        process,
        parent: parent.parse().ok()?,
        name: name.to_owned(),
    })
}

fn ps(which: &[&str], columns: &[&str]) -> String {
    let columns = columns.iter().flat_map(|column| ["-o", column]);
    let output =
        Command::new("ps").args(which).args(columns).env("LC_ALL", "C").env("TZ", "UTC").output();
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}

fn from_ps(which: &[&str]) -> Vec<ProcessInfo> {
    let parse = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [pid, parent, state, rest @ ..] = &fields[..] else { return None };
        let (start, command) = rest.split_at_checked(5)?;
        let started =
            u64::from_le_bytes(*blake3::hash(start.concat().as_bytes()).as_bytes().first_chunk()?)
                >> 11;
        let name = command.join(" ").rsplit('/').next()?.trim_start_matches('-').to_owned();
        let process = Process { pid: pid.parse().ok()?, started };
        (!state.starts_with('Z')).then_some(ProcessInfo {
            process,
            parent: parent.parse().ok()?,
            name,
        })
    };
    ps(which, &["pid=", "ppid=", "state=", "lstart=", "comm="]).lines().filter_map(parse).collect()
}

/// The words of each running `program` whose working folder is, or may be, inside `folder`.
pub fn commands_in(program: &str, folder: &Path) -> Vec<Vec<String>> {
    let running =
        processes().into_iter().filter(|info| info.name == program).map(|info| info.process.pid);
    let words = |pid: u32| {
        if !HAS_PROC {
            return Some(
                ps(&["-p", &pid.to_string()], &["args="])
                    .split_whitespace()
                    .map(str::to_owned)
                    .collect(),
            );
        }
        let proc = PathBuf::from(format!("/proc/{pid}"));
        let line = std::fs::read(proc.join("cmdline")).ok()?;
        let is_inside = proc.join("cwd").read_link().ok()?.starts_with(folder);
        is_inside.then(|| String::from_utf8_lossy(&line).split('\0').map(str::to_owned).collect())
    };
    running.filter_map(words).collect()
}

/// The processes that began at or after `since`, each with whether it works inside `folder`.
/// `None` where that can't be told.
pub fn started_since(since: Timestamp, folder: &Path) -> Option<Vec<(ProcessInfo, bool)>> {
    /// The length of the ticks in which `/proc` counts, on every architecture that mflow runs on.
    const TICK_MILLIS: u64 = 10;
    let uptime = std::fs::read_to_string("/proc/uptime").ok()?;
    let ticks: u64 = uptime.split(' ').next()?.replace('.', "").parse().ok()?;
    let ago = u64::try_from(now().since(since).as_millis()).ok()? / TICK_MILLIS;
    let is_inside =
        |pid| std::fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|it| it.starts_with(folder));
    let recent = processes().into_iter().filter(|info| info.process.started + ago + 2 >= ticks);
    Some(recent.map(|info| (info.clone(), is_inside(info.process.pid))).collect())
}

/// The process `pid` and all that descend from it.
pub fn family(pid: u32) -> Vec<Process> {
    let (mut family, mut others): (Vec<_>, Vec<_>) =
        processes().into_iter().partition(|info| info.process.pid == pid);
    let mut next = 0;
    while let Some(parent) = family.get(next).map(|info| info.process.pid) {
        family.extend(others.extract_if(.., |info| info.parent == parent));
        next += 1;
    }
    family.into_iter().map(|info| info.process).collect()
}

/// Signals `target`, unless its pid has since gone to another process.
pub fn signal(target: Process, signal: Signal) {
    let pid = Pid::from_raw(target.pid.cast_signed()).filter(|_| is_running(target));
    if let Some(pid) = pid {
        // It may have exited in the meantime, which is as good.
        let _ = rustix::process::kill_process(pid, signal);
    }
}

/// Kills all that descends from `keeper`, and waits for that to exit, as it then does.
pub fn reap(keeper: Process) {
    if is_running(keeper) {
        let descendants = family(keeper.pid).into_iter().filter(|it| *it != keeper);
        descendants.for_each(|it| signal(it, Signal::KILL));
        await_exit(keeper, Some(mflow_protocol::limits::PATIENCE));
    }
}

/// Waits until `target` has exited, or `patience` is over. Says whether it has exited.
pub fn await_exit(target: Process, patience: Option<Duration>) -> bool {
    // The pid is checked after it is opened, in case it had gone to another process.
    let handle = waitpid_any::WaitHandle::open(target.pid.cast_signed()).ok();
    let wait = |mut handle: waitpid_any::WaitHandle| match patience {
        Some(patience) => handle.wait_timeout(patience).is_ok_and(|exit| exit.is_some()),
        None => handle.wait().is_ok(),
    };
    handle.filter(|_| is_running(target)).is_some_and(wait) || !is_running(target)
}

/// As a shell gives it: 128 and the signal's number, for a process that one has ended.
pub fn exit_code(status: ExitStatus) -> Option<u8> {
    u8::try_from(status.code().or(status.signal().map(|signal| 128 + signal))?).ok()
}

pub fn is_running(target: Process) -> bool {
    process(target.pid).is_some_and(|info| info.process == target)
}

/// Has the command killed if this process is. macOS has no such thing.
#[allow(unsafe_code, reason = "it runs between fork and exec")]
pub fn die_with_parent(command: &mut Command) -> &mut Command {
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe {
        let arm = || Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?);
        std::os::unix::process::CommandExt::pre_exec(command, arm);
    }
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ps_describes_a_process_as_the_system_does() {
        let pid = std::process::id();
        let [listed] = &from_ps(&["-p", &pid.to_string()])[..] else {
            panic!("ps lists one process")
        };
        assert_eq!((listed.process.pid, listed.parent), (pid, std::os::unix::process::parent_id()));
        assert_eq!(listed.name, process(pid).unwrap().name);
    }

    #[test]
    fn a_reused_pid_is_not_the_same_process() {
        let own = process(std::process::id()).unwrap().process;
        assert!(is_running(own) && !is_running(Process { started: own.started + 1, ..own }));
    }
}
