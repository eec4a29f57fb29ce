//! Pure operations on file content: comparing, merging and applying edits.

mod anchor;
mod content;
mod diff;
mod merge;

pub use anchor::{HunkError, Matching, Miss, apply_hunks, apply_replacements, styled_like};
pub use content::{Content, is_same_but_for_layout};
pub use diff::{Hunk, hunks, lines, skeleton, unified};
pub use merge::{Conflict, Merged, merge, merge_text};
