//! `mflow keeper`: reads an order from stdin, runs it, and ends it if stdin closes.
//!
//! Orphans are handed to the keeper, so one that called `setsid` is still found. The keeper exits
//! only when all of them are gone.

use std::error::Error;
use std::io::{BufRead, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use mflow_protocol::text;
use rustix::process::{Pid, Signal, WaitOptions};

use super::{Isolation, Order, Rules};
use crate::os;

/// Returns the command's exit status.
pub fn keep() -> Result<u8, Box<dyn Error>> {
    let mut line = Vec::new();
    std::io::stdin().lock().read_until(b'\n', &mut line)?;
    let order: Order = serde_json::from_slice(&line)?;
    // A terminal's Ctrl-C is for the supervisor to act on, and the terminal is not the command's.
    let _ = rustix::process::setsid();
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    order.rules.as_ref().map(confine).transpose()?;

    let mut words = order.words.iter().map(|word| text::to_path(word));
    let mut command = Command::new(words.next().ok_or("the order is empty")?);
    command.args(words).process_group(0);
    command.stdin(if order.input.is_empty() { Stdio::null() } else { Stdio::piped() });
    if order.merges_errors {
        command.stderr(std::io::stdout().as_fd().try_clone_to_owned()?);
    }
    let mut child = os::die_with_parent(&mut command).spawn()?;
    let leader = Pid::from_child(&child);
    if let Some(mut input) = child.stdin.take() {
        std::thread::spawn(move || input.write_all(order.input.as_bytes()));
    }
    std::thread::spawn(move || {
        const GRACE: Duration = Duration::from_secs(2);
        // With no last word, the supervisor has died and its leases are about to be freed.
        if let Ok(1..) = std::io::copy(&mut std::io::stdin(), &mut std::io::sink()) {
            signal_all(Signal::TERM);
            std::thread::sleep(GRACE);
        }
        signal_all(Signal::KILL);
    });
    Ok(reap(leader))
}

fn reap(leader: Pid) -> u8 {
    let mut ending = None;
    while ending.is_none() {
        match rustix::process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid == leader => {
                ending =
                    status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
            }
            Err(rustix::io::Errno::CHILD) => break,
            _ => {}
        }
    }
    // Where orphans can't be adopted, this is all that finds them.
    let _ = rustix::process::kill_process_group(leader, Signal::KILL);
    while let Ok(reaped) = rustix::process::wait(WaitOptions::NOHANG) {
        if reaped.is_none() {
            signal_all(Signal::KILL);
            let _ = rustix::process::wait(WaitOptions::empty());
        }
    }
    ending.and_then(|status| u8::try_from(status).ok()).unwrap_or(128)
}

fn signal_all(signal: Signal) {
    let own = std::process::id();
    let descendants = os::family(own).into_iter().filter(|process| process.pid != own);
    descendants.for_each(|process| os::signal(process, signal));
}

#[cfg(target_os = "linux")]
fn confine(rules: &Rules) -> Result<(), Box<dyn Error>> {
    if !rules.protected.is_empty() || !rules.hidden.is_empty() {
        super::linux::protect(rules)?;
        // The working folder was entered before the mounts, and may lie under one.
        std::env::set_current_dir(std::env::current_dir()?)?;
    }
    super::linux::confine(rules)
}

#[cfg(not(target_os = "linux"))]
fn confine(_: &Rules) -> Result<(), Box<dyn Error>> {
    Err("commands can be confined only on Linux".into())
}

/// Confines this process as far as it can be, and says how far that was.
pub fn probe() -> Isolation {
    let settings =
        confine(&Rules { protected: vec!["/etc".to_owned()], ..Rules::default() }).is_ok();
    Isolation { settings, confined: settings || confine(&Rules::default()).is_ok() }
}
