//! Hears of signals, with a runtime or without one.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithOrigin;

use super::Signal;

/// The signals of a process that only waits for its child.
pub struct ChildSignals(SignalDelivery<UnixStream, WithOrigin>);

impl ChildSignals {
    /// From now on, these signals no longer end this process.
    pub fn catch() -> io::Result<Self> {
        let ((read, write), all) =
            (UnixStream::pair()?, [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM]);
        SignalDelivery::with_pipe(read, write, WithOrigin::default(), all).map(Self)
    }

    /// Waits for a signal, the child's exit, `stream` or `deadline`. Says whether `stream` can be
    /// read, or has closed.
    pub fn wait(&self, stream: Option<&UnixStream>, deadline: Instant) -> io::Result<bool> {
        let sources = [self.0.get_read()].into_iter().chain(stream);
        let mut sources: Vec<_> = sources.map(|it| PollFd::new(it, PollFlags::IN)).collect();
        let timeout = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
        match rustix::event::poll(&mut sources, timeout.as_ref()) {
            Err(rustix::io::Errno::INTR) => Ok(false),
            Err(error) => Err(error.into()),
            Ok(_) => Ok(sources.get(1).is_some_and(|source| !source.revents().is_empty())),
        }
    }

    /// Those that another process has sent. A terminal signals the child itself.
    pub fn to_pass_on(&mut self) -> Vec<Signal> {
        let sent = self.0.pending().filter(|it| it.signal != SIGCHLD && it.process.is_some());
        sent.filter_map(|origin| Signal::from_named_raw(origin.signal)).collect()
    }
}

/// Some signals, which from now on are caught.
#[cfg(feature = "tokio")]
pub struct Signals(Vec<tokio::signal::unix::Signal>);

#[cfg(feature = "tokio")]
impl Signals {
    pub fn catch(signals: &[Signal]) -> mflow_protocol::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};

        let streams = signals.iter().map(|it| signal(SignalKind::from_raw(it.as_raw())));
        streams.collect::<io::Result<_>>().map(Self).map_err(|error| {
            mflow_protocol::Error::unavailable(format!("can't listen for signals: {error}"))
        })
    }

    /// Waits for the next of them.
    pub async fn next(&mut self) {
        use std::task::Poll;

        std::future::poll_fn(|context| {
            let has_come = self.0.iter_mut().any(|stream| stream.poll_recv(context).is_ready());
            if has_come { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}
