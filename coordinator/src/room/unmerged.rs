//! One checkout's unmerged change to a file, in a form that another can hold against its own copy.

use bstr::ByteSlice;
use mflow_protocol::{AgentId, Hunk, HunkLine, RepoPath, Timestamp, limits, text};
use mflow_text::{Content, Matching, apply_hunks, hunks, lines};
use serde::{Deserialize, Serialize};

use crate::store::Known;

const CONTEXT: usize = 3;
/// Put around a file, so that a change at either end has context there too.
const EDGES: [&[u8]; 2] = [b"\0start\n", b"\0end\n"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unmerged {
    /// The latest author, if that is known.
    pub agent: Option<AgentId>,
    pub branch: Option<String>,
    pub time: Timestamp,
    pub result: Known,
    /// Absent for a binary file, a deletion, or a change too large to send.
    hunks: Option<Vec<Hunk>>,
}

/// A change, and the checkout that has it.
pub struct Elsewhere {
    pub checkout: String,
    pub change: Unmerged,
}

/// How a copy of the file stands to the change.
#[derive(Debug, PartialEq)]
pub enum Standing {
    Contains,
    /// It could take the change without conflict.
    Lacks,
    Conflicts,
}

fn with_edges(text: &[u8]) -> Vec<u8> {
    [EDGES[0], text, if text.is_empty() || text.ends_with(b"\n") { b"" } else { b"\n" }, EDGES[1]]
        .concat()
}

fn line_text(line: &HunkLine) -> &str {
    let (HunkLine::Keep(text) | HunkLine::Remove(text) | HunkLine::Add(text)) = line;
    text
}

fn describe(before: &[u8], after: &[u8]) -> Vec<Hunk> {
    let (before, after) = (with_edges(before), with_edges(after));
    let (before, after) = (lines(&before), lines(&after));
    let changes = hunks(&before, &after);
    let marked = |lines: &[&[u8]], mark: fn(String) -> HunkLine| {
        lines
            .iter()
            .map(|line| mark(text::encode(line.lines().next().unwrap_or_default())))
            .collect::<Vec<_>>()
    };
    let describe = |(index, change): (usize, &mflow_text::Hunk)| {
        let start = change
            .before
            .start
            .saturating_sub(CONTEXT)
            .max(index.checked_sub(1).map_or(0, |previous| changes[previous].before.end));
        let end = (change.before.end + CONTEXT)
            .min(changes.get(index + 1).map_or(before.len(), |next| next.before.start));
        let lines = [
            marked(&before[start..change.before.start], HunkLine::Keep),
            marked(&before[change.before.clone()], HunkLine::Remove),
            marked(&after[change.after.clone()], HunkLine::Add),
            marked(&before[change.before.end..end], HunkLine::Keep),
        ];
        Hunk { lines: lines.concat(), ..Hunk::default() }
    };
    changes.iter().enumerate().map(describe).collect()
}

/// Git calls it a conflict when the line on either side of a change has changed too.
fn fits(text: &[u8], lines: &[HunkLine]) -> bool {
    let is_change = |line: &HunkLine| !matches!(line, HunkLine::Keep(_));
    let (first, last) = (
        lines.iter().position(is_change).unwrap_or(0),
        lines.iter().rposition(is_change).unwrap_or(0),
    );
    let close = Hunk {
        lines: lines[first.saturating_sub(1)..lines.len().min(last + 2)].to_vec(),
        ..Hunk::default()
    };
    apply_hunks(text, &[close], Matching::First).is_ok()
}

impl Unmerged {
    pub fn new(
        before: &Content,
        after: &Content,
        agent: Option<AgentId>,
        branch: Option<String>,
        time: Timestamp,
    ) -> Self {
        let hunks = before
            .text()
            .zip(after.text())
            .filter(|_| after.exists())
            .map(|(before, after)| describe(before, after));
        let change = Self { agent, branch, time, result: after.into(), hunks };
        if change.size(&RepoPath::default()) > limits::OVERLAP_BYTES {
            change.without_lines()
        } else {
            change
        }
    }

    /// Roughly what it takes in a snapshot.
    pub fn size(&self, path: &RepoPath) -> usize {
        let lines = self
            .hunks
            .iter()
            .flatten()
            .flat_map(|hunk| &hunk.lines)
            .map(|line| line_text(line).len() + 8);
        let names =
            [self.agent.as_ref().map(AgentId::as_str), self.branch.as_deref(), Some(path.as_str())];
        128 + names.into_iter().flatten().map(str::len).chain(lines).sum::<usize>()
    }

    #[must_use]
    pub fn without_lines(self) -> Self {
        Self { hunks: None, ..self }
    }

    pub fn has_lines(&self) -> bool {
        self.hunks.is_some()
    }

    pub fn standing(&self, copy: &Content) -> Standing {
        let (Some(hunks), Some(text), false) =
            (&self.hunks, copy.text(), self.result == copy.into())
        else {
            return if self.result == copy.into() {
                Standing::Contains
            } else {
                Standing::Conflicts
            };
        };
        let text = with_edges(text);
        let own: std::collections::HashSet<_> = text.lines().collect();
        let has = |line: &HunkLine| own.contains(&*text::decode(line_text(line)));
        let mut standing = Standing::Contains;
        for Hunk { lines, .. } in hunks {
            if fits(&text, lines) {
                standing = Standing::Lacks;
            } else if !lines.iter().all(|line| match line {
                HunkLine::Keep(_) => true,
                HunkLine::Add(_) => has(line),
                HunkLine::Remove(removed) => {
                    !has(line) || mflow_text::skeleton(removed.as_bytes()).is_empty()
                }
            }) {
                return Standing::Conflicts;
            }
        }
        standing
    }

    /// In the manner of a unified diff.
    pub fn diff(&self) -> Option<String> {
        let line = |line: &HunkLine| match line {
            HunkLine::Keep(text) if text.starts_with('\0') => String::new(),
            HunkLine::Keep(text) => format!(" {text}\n"),
            HunkLine::Remove(text) => format!("-{text}\n"),
            HunkLine::Add(text) => format!("+{text}\n"),
        };
        Some(
            self.hunks
                .as_ref()?
                .iter()
                .flat_map(|hunk| ["@@\n".to_owned()].into_iter().chain(hunk.lines.iter().map(line)))
                .collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a line.
    fn standing(before: &str, after: &str, copy: &str) -> Standing {
        let file = |letters: &str| {
            Content::from(letters.chars().flat_map(|c| [c, '\n']).collect::<String>().as_str())
        };
        Unmerged::new(&file(before), &file(after), None, None, Timestamp(0)).standing(&file(copy))
    }

    #[test]
    fn a_copy_contains_lacks_or_conflicts_with_a_change_as_git_would_find() {
        assert_eq!(standing("abcde", "aBcde", "abcde"), Standing::Lacks);
        assert_eq!(standing("abcde", "aBcde", "abcDe"), Standing::Lacks);
        assert_eq!(standing("abcde", "aBcde", "aBCde"), Standing::Contains);
        assert_eq!(standing("abcde", "acde", "acdE"), Standing::Contains);
        assert_eq!(standing("abcde", "aBcde", "abCde"), Standing::Conflicts);
        assert_eq!(standing("abc", "abcx", "abcy"), Standing::Conflicts);
        assert_eq!(standing("", "x", ""), Standing::Lacks);
        assert_eq!(standing("\0", "\0x", "\0"), Standing::Conflicts);
    }
}
