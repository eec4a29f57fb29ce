//! Runs a command for as long as a lock is held, and no longer.

use std::io;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use mflow_protocol::{Code, Error, LeaseInfo, Request, Result};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::Signal;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithOrigin;

use super::{Client, frame, unwrap_reply};
use crate::files::failed;
use crate::os;

type Signals = SignalDelivery<UnixStream, WithOrigin>;

fn broken(error: io::Error) -> Error {
    Error::unavailable(format!("can't wait for the command: {error}"))
}

impl Client {
    /// Renews `lease` while `command` runs and frees it afterwards. If the lease is lost, the
    /// command and its descendants are ended.
    pub fn run_holding(
        &mut self,
        lease: &LeaseInfo,
        duration: Duration,
        command: &mut Command,
    ) -> Result<ExitStatus> {
        let signals = UnixStream::pair().and_then(|(read, write)| {
            Signals::with_pipe(
                read,
                write,
                WithOrigin::default(),
                [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM],
            )
        });
        let mut signals = signals.map_err(broken)?;
        let mut child = os::die_with_parent(command).spawn().map_err(|error| {
            failed(Code::Usage, "run", command.get_program().as_ref(), &error)
                .hint("check the command after `--`")
        })?;
        let status = self.supervise(lease, duration, &mut child, &mut signals);
        match status {
            // Closing the connection would free it too, but not before this process is seen to end.
            Ok(_) => drop(self.drop_lease(lease)),
            Err(_) => end_family(&mut child),
        }
        self.connection = None;
        status
    }

    fn supervise(
        &mut self,
        lease: &LeaseInfo,
        duration: Duration,
        child: &mut Child,
        signals: &mut Signals,
    ) -> Result<ExitStatus> {
        /// Most commands end before it is worth asking to hear of a loss.
        const UNWATCHED: Duration = Duration::from_millis(20);
        const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
        let (id, token) = (lease.id, lease.token.unwrap_or_default());
        let mut trusted_until = Instant::now() + lease.expires_at.since(os::now());
        let mut renew_at = Instant::now() + UNWATCHED.min(duration / 3);
        loop {
            let has_news = self.await_news(signals, renew_at).map_err(broken)?;
            // A terminal signals the command itself; a signal from a process is passed on.
            for origin in signals
                .pending()
                .filter(|origin| origin.signal != SIGCHLD && origin.process.is_some())
            {
                if let (Some(info), Some(signal)) =
                    (os::process(child.id()), Signal::from_named_raw(origin.signal))
                {
                    os::signal(info.process, signal);
                }
            }
            let status = child.try_wait().map_err(broken)?;
            if let Some(mut connection) = self.connection.take_if(|_| has_news) {
                connection.receive(Some(trusted_until))?.map_or(Ok(()), unwrap_reply)?;
            }
            if let Some(status) = status.filter(|_| Instant::now() < trusted_until) {
                return Ok(status);
            }
            if has_news || Instant::now() >= renew_at {
                let (asked_at, asked_on) = (Instant::now(), os::now());
                let patience =
                    trusted_until.saturating_duration_since(asked_at).max(SHORTEST_PAUSE * 10);
                let renewed = self.ask_within::<LeaseInfo>(
                    &Request::Renew { id, token, duration },
                    Some(patience),
                );
                // In a room, it may be good for less time than was asked.
                trusted_until = renewed
                    .iter()
                    .map(|lease| asked_at + lease.expires_at.since(asked_on))
                    .fold(trusted_until, Instant::max);
                match renewed {
                    Err(error)
                        if error.code == Code::NotHeld || Instant::now() >= trusted_until =>
                    {
                        return Err(error);
                    }
                    Ok(lease) if lease.unconfirmed && Instant::now() >= trusted_until => {
                        return Err(Error::new(
                            Code::NotHeld,
                            "the lock is over: the room went out of reach",
                        ));
                    }
                    // The lease stands until its time is up, whatever has become of the coordinator.
                    _ => {}
                }
                renew_at = asked_at
                    + (trusted_until.saturating_duration_since(asked_at) / 3)
                        .max(SHORTEST_PAUSE.min(duration / 3));
                self.connection.take_if(|connection| {
                    connection.send(&frame(&Request::Watch { id, token })).is_err()
                });
            }
        }
    }

    /// Waits for a signal, the coordinator or `deadline`. Says whether the coordinator has spoken or gone.
    fn await_news(&self, signals: &Signals, deadline: Instant) -> io::Result<bool> {
        let mut sources = vec![PollFd::new(signals.get_read(), PollFlags::IN)];
        sources.extend(
            self.connection.iter().map(|connection| PollFd::new(connection, PollFlags::IN)),
        );
        let timeout = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
        match rustix::event::poll(&mut sources, timeout.as_ref()) {
            Err(rustix::io::Errno::INTR) => Ok(false),
            polled => Ok(polled
                .map(|_| sources.get(1).is_some_and(|source| !source.revents().is_empty()))?),
        }
    }
}

fn end_family(child: &mut Child) {
    const GRACE: Duration = Duration::from_secs(2);
    let mut family = os::family(child.id());
    family.iter().for_each(|process| os::signal(*process, Signal::TERM));
    if let Ok(mut exit) = waitpid_any::WaitHandle::open(child.id().cast_signed()) {
        let _ = exit.wait_timeout(GRACE);
    }
    family.extend(os::family(child.id()));
    family.iter().for_each(|process| os::signal(*process, Signal::KILL));
    let _ = child.wait();
}
