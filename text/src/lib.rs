//! Compares, merges and patches the content of files. Nothing here does I/O.

mod anchor;
mod content;
mod diff;
pub mod layout;
mod merge;
mod neighbours;
pub mod patch;
pub mod sed;

pub use anchor::{HunkError, Matching, Miss, apply_hunks, apply_replacements, styled_like};
pub use content::{Content, lines};
pub use diff::{Hunk, file_diff, hunks, is_similar, skeleton, unified, words};
pub use merge::{Conflict, Merged, merge, merge_text};
pub use neighbours::{merge_apart, merge_neighbours};
