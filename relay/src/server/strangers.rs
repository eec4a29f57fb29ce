//! Connections that have not proved the token yet. They get little time, and there are only so many.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use mflow_protocol::limits;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

#[derive(Default)]
struct Waiting {
    /// By their order of arrival.
    all: BTreeMap<u64, CancellationToken>,
    arrivals: u64,
}

#[derive(Clone, Default)]
pub struct Strangers(Arc<Mutex<Waiting>>);

pub struct Stranger {
    number: u64,
    deadline: Instant,
    pushed_out: CancellationToken,
    among: Strangers,
}

impl Strangers {
    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The oldest makes room. If the newest had to go, idle connections could keep every member out.
    pub fn arrive(&self) -> Stranger {
        let (mut waiting, pushed_out) = (self.waiting(), CancellationToken::new());
        if waiting.all.len() >= limits::RELAY_STRANGERS
            && let Some((_, oldest)) = waiting.all.pop_first()
        {
            oldest.cancel();
        }
        waiting.arrivals += 1;
        let number = waiting.arrivals;
        waiting.all.insert(number, pushed_out.clone());
        let deadline = Instant::now() + limits::RELAY_HANDSHAKE;
        Stranger { number, deadline, pushed_out, among: self.clone() }
    }
}

impl Stranger {
    /// `None` if its time runs out first, or it has to make room.
    pub async fn allow<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        timeout_at(self.deadline, self.pushed_out.run_until_cancelled(work)).await.ok()?
    }
}

impl Drop for Stranger {
    fn drop(&mut self) {
        self.among.waiting().all.remove(&self.number);
    }
}
