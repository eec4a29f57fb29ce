//! Runs a command for as long as a lock is held, and no longer.

use std::io;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use mflow_platform::files::failed;
use mflow_platform::os::{self, ChildSignals, Signal};
use mflow_protocol::{Code, Error, LeaseInfo, Request, Result};

use crate::codec::{frame, unwrap_reply};
use crate::connection::Connection;
use crate::requests::Client;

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
        let mut signals = ChildSignals::catch().map_err(broken)?;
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
        signals: &mut ChildSignals,
    ) -> Result<ExitStatus> {
        /// Most commands end before it is worth asking to hear of a loss.
        const UNWATCHED: Duration = Duration::from_millis(20);
        const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
        let (id, token) = (lease.id, lease.token.unwrap_or_default());
        let mut trusted_until = Instant::now() + lease.left();
        let mut renew_at = Instant::now() + UNWATCHED.min(duration / 3);
        loop {
            let coordinator = self.connection.as_ref().map(Connection::stream);
            let has_news = signals.wait(coordinator, renew_at).map_err(broken)?;
            for signal in signals.to_pass_on() {
                os::process(child.id()).into_iter().for_each(|it| os::signal(it.process, signal));
            }
            let status = child.try_wait().map_err(broken)?;
            if let Some(mut connection) = self.connection.take_if(|_| has_news) {
                connection.receive(Some(trusted_until))?.map_or(Ok(()), unwrap_reply)?;
            }
            if let Some(status) = status.filter(|_| Instant::now() < trusted_until) {
                return Ok(status);
            }
            if has_news || Instant::now() >= renew_at {
                let asked_at = Instant::now();
                let patience =
                    trusted_until.saturating_duration_since(asked_at).max(SHORTEST_PAUSE * 10);
                let renewed = self.ask_within::<LeaseInfo>(
                    &Request::Renew { id, token, duration },
                    Some(patience),
                );
                // In a room, it may be good for less time than was asked.
                trusted_until = renewed
                    .iter()
                    .map(|lease| asked_at + lease.left())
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
}

fn end_family(child: &mut Child) {
    const GRACE: Duration = Duration::from_secs(2);
    let mut family = os::family(child.id());
    family.iter().for_each(|process| os::signal(*process, Signal::TERM));
    if let Some(info) = os::process(child.id()) {
        os::await_exit(info.process, Some(GRACE));
    }
    family.extend(os::family(child.id()));
    family.iter().for_each(|process| os::signal(*process, Signal::KILL));
    let _ = child.wait();
}
