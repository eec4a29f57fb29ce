//! Works out what the journal should say of a file, and answers questions about it.
//!
//! Nothing here writes. The [`Backlog`] holds what is still to be looked at, and the rest only reads.

mod authors;
mod backlog;
mod loss;
pub mod questions;
mod transition;

pub use authors::{
    Attribution, Case, Explanation, Finding, Late, comeback, examine, hook_author,
    return_to_earlier,
};
pub use backlog::{Backlog, Batch, Clues};
pub use loss::{LossReport, returned_losses};
pub use transition::Transition;
