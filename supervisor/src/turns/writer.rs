//! Writes to the sessions' store on a thread of its own, so that a slow disk, or another process's
//! write, doesn't stop the thread that runs every session.

use std::sync::mpsc;

use mflow_protocol::{Code, Error, Result};
use tokio::sync::oneshot;

/// Each writer awaits its write, so no more are queued than there are writers.
pub struct StoreWriter(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl StoreWriter {
    pub fn start() -> Self {
        let (sender, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        std::thread::spawn(move || queue.iter().for_each(|write| write()));
        Self(sender)
    }

    /// Writes are made in order, and also if whoever asked has stopped waiting.
    pub async fn run<T: Send + 'static>(
        &self,
        write: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, result) = oneshot::channel();
        // If the thread is gone, so is `sender`.
        let _ = self.0.send(Box::new(move || drop(sender.send(write()))));
        result.await.map_err(|_| Error::new(Code::Internal, "the store's thread has stopped"))?
    }
}
