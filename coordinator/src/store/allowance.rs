//! Bounds how much a piece of work may read, so that it can be tried on the deciding thread.

use mflow_protocol::{Code, Error, Result};

use super::Store;

/// A row takes about as long to read as this much content.
pub const ROW_BYTES: usize = 1024;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Allowance {
    #[default]
    Unlimited,
    Left(usize),
    Spent,
}

impl Store {
    /// `None` if `work` asked for more than `bytes`, even if it then made do without.
    pub fn within<T>(&self, bytes: usize, work: impl FnOnce() -> T) -> Option<T> {
        self.allowance.set(Allowance::Left(bytes));
        let result = work();
        (self.allowance.take() != Allowance::Spent).then_some(result)
    }

    pub fn allowance(&self) -> usize {
        match self.allowance.get() {
            Allowance::Unlimited => usize::MAX,
            Allowance::Left(bytes) => bytes,
            Allowance::Spent => 0,
        }
    }

    pub fn spend(&self, bytes: usize) -> Result<()> {
        let left = match self.allowance.get() {
            Allowance::Unlimited => return Ok(()),
            Allowance::Left(left) => left.checked_sub(bytes),
            Allowance::Spent => None,
        };
        self.allowance.set(left.map_or(Allowance::Spent, Allowance::Left));
        left.map(drop).ok_or_else(|| Error::new(Code::Internal, "this is work for a worker"))
    }
}
