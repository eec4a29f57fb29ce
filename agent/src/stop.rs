//! Cancellation, which says why.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use mflow_protocol::time::format_duration;
use mflow_protocol::{Code, Error, Result};
use tokio_util::sync::CancellationToken;

use super::budget;
use crate::budget::Span;

pub fn cancelled() -> Error {
    Error::new(Code::Cancelled, "it was cancelled")
        .hint("what it had done is kept, and it can be resumed")
}

/// A request to stop, with its cause, which also reaches those below.
#[derive(Clone, Default)]
pub struct Stop {
    token: CancellationToken,
    cause: Arc<OnceLock<Error>>,
    parent: Option<Box<Self>>,
}

impl Stop {
    #[must_use]
    pub fn child(&self) -> Self {
        Self {
            token: self.token.child_token(),
            cause: Arc::default(),
            parent: Some(self.clone().into()),
        }
    }

    pub fn because(&self, cause: Error) {
        let _ = self.cause.set(cause);
        self.token.cancel();
    }

    pub fn cause(&self) -> Option<Error> {
        self.cause.get().cloned().or_else(|| self.parent.as_ref()?.cause())
    }

    pub async fn wait(&self) -> Error {
        self.token.cancelled().await;
        self.cause().unwrap_or_else(cancelled)
    }

    pub fn check(&self) -> Result<()> {
        self.cause().map_or(Ok(()), Err)
    }

    /// Drops `work` if a stop comes first.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            cause = self.wait() => Err(cause),
            done = work => Ok(done),
        }
    }

    /// Runs `work` to its end, and asks it to stop once `time` is up.
    pub async fn within<T>(&self, time: Option<Span>, work: impl Future<Output = T>) -> T {
        let (mut work, time) = (std::pin::pin!(work), time.map_or(Duration::MAX, |span| span.0));
        if let Ok(done) = tokio::time::timeout(time, &mut work).await {
            return done;
        }
        self.because(budget::spent(&format_duration(time), "max-time"));
        work.await
    }
}
