//! Line diffs.

use std::fmt::Write;
use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput};
use mflow_protocol::{RepoPath, text};

use super::{Content, lines};

const CONTEXT: usize = 3;

/// Lines `before` of one version became lines `after` of the other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hunk {
    pub before: Range<usize>,
    pub after: Range<usize>,
}

pub fn hunks(before: &[&[u8]], after: &[&[u8]]) -> Vec<Hunk> {
    // Most of a large file is unchanged, and comparing it is far cheaper than interning it.
    // Some of the common part stays, so that hunks can still slide to where they read best.
    const SLIDE: usize = 100;
    let same = |(a, b): &(&&[u8], &&[u8])| a == b;
    let head = before.iter().zip(after).take_while(same).count();
    let tail = before[head..].iter().rev().zip(after[head..].iter().rev()).take_while(same).count();
    let (head, tail) = (head.saturating_sub(SLIDE), tail.saturating_sub(SLIDE));

    let mut input = InternedInput::default();
    input.update_before(before[head..before.len() - tail].iter().copied());
    input.update_after(after[head..after.len() - tail].iter().copied());
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_lines(&input);
    let shift = |range: Range<u32>| head + range.start as usize..head + range.end as usize;
    diff.hunks().map(|hunk| Hunk { before: shift(hunk.before), after: shift(hunk.after) }).collect()
}

/// The hunks of a unified diff, in the encoding of [`text::encode`].
pub fn unified(before: &[u8], after: &[u8]) -> String {
    let (before, after) = (lines(before), lines(after));
    let mut out = String::new();
    let hunks = hunks(&before, &after);
    for group in hunks.chunk_by(|a, b| b.before.start - a.before.end <= 2 * CONTEXT) {
        let (first, last) = (&group[0], &group[group.len() - 1]);
        let lead = first.before.start.min(CONTEXT);
        let trail = (before.len() - last.before.end).min(CONTEXT);
        let span = |start: usize, end: usize| match end + trail - (start - lead) {
            0 => format!("{start},0"),
            count => format!("{},{count}", start - lead + 1),
        };
        let (old, new) =
            (span(first.before.start, last.before.end), span(first.after.start, last.after.end));
        let _ = writeln!(out, "@@ -{old} +{new} @@");
        let mut at = first.before.start - lead;
        for hunk in group {
            push_lines(&mut out, ' ', &before[at..hunk.before.start]);
            push_lines(&mut out, '-', &before[hunk.before.clone()]);
            push_lines(&mut out, '+', &after[hunk.after.clone()]);
            at = hunk.before.end;
        }
        push_lines(&mut out, ' ', &before[at..at + trail]);
    }
    out
}

/// A change as `git apply` reads it. Each side is a version, and whether that is executable.
pub fn file_diff(path: &RepoPath, before: (&Content, bool), after: (&Content, bool)) -> String {
    let mode = |(content, is_executable): (&Content, bool)| match content.is_link() {
        true => "120000",
        false if is_executable => "100755",
        false => "100644",
    };
    let (old_mode, new_mode, (before, _), (after, _)) = (mode(before), mode(after), before, after);
    if before.exists() && after.exists() && before.is_link() != after.is_link() {
        let (absent, new) = ((&Content::ABSENT, false), (after, new_mode == "100755"));
        return file_diff(path, (before, old_mode == "100755"), absent)
            + &file_diff(path, absent, new);
    }
    let modes = match (before.exists(), after.exists()) {
        (false, _) => format!("new file mode {new_mode}\n"),
        (_, false) => format!("deleted file mode {old_mode}\n"),
        _ if old_mode != new_mode => format!("old mode {old_mode}\nnew mode {new_mode}\n"),
        _ => String::new(),
    };
    let side = |prefix, content: &Content| {
        if content.exists() { format!("{prefix}/{path}") } else { "/dev/null".to_owned() }
    };
    let (old, new) = (side("a", before), side("b", after));
    let header = format!("diff --git a/{path} b/{path}\n{modes}");
    let [old_text, new_text] =
        [before, after].map(|it| if it.is_link() { it.bytes() } else { it.text() });
    match old_text.zip(new_text).map(|(before, after)| unified(before, after)) {
        _ if before == after => header,
        Some(diff) if diff.is_empty() => header,
        Some(diff) => format!("{header}--- {old}\n+++ {new}\n{diff}"),
        None if *before == Content::UNKNOWN => format!("{new} changed before mflow had seen it\n"),
        None => format!("{header}Binary files {old} and {new} differ\n"),
    }
}

/// Whether one could be the other under a new name. As in git, half of the larger must be in both.
pub fn is_similar(a: &Content, b: &Content) -> bool {
    let (Some(one), Some(other)) = (a.text(), b.text()) else { return a == b };
    let counts = b.line_counts();
    let shared = |(line, count): (&[u8], usize)| {
        line.len() * count.min(counts.get(line).copied().unwrap_or(0))
    };
    let shared: usize = a.line_counts().into_iter().map(shared).sum();
    !one.is_empty() && 2 * shared >= one.len().max(other.len())
}

fn push_lines(out: &mut String, sign: char, lines: &[&[u8]]) {
    for line in lines {
        out.push(sign);
        out.push_str(&text::encode(line));
        if !line.ends_with(b"\n") {
            out.push_str("\n\\ No newline at end of file\n");
        }
    }
}

pub(super) fn is_letter(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii()
}

pub fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| !is_letter(byte)).filter(|word| !word.is_empty())
}

/// The words and signs of `text`, each between spaces, without the spacing, quotes, commas and
/// brackets that formatters change.
pub fn skeleton(text: &[u8]) -> Vec<u8> {
    let is_layout = |byte: &u8| byte.is_ascii_whitespace() || b"\"'`,;(){}".contains(byte);
    let mut out = Vec::with_capacity(text.len());
    for token in
        text.chunk_by(|a, b| is_letter(a) && is_letter(b)).filter(|token| !is_layout(&token[0]))
    {
        if out.is_empty() {
            out.push(b' ');
        }
        out.extend_from_slice(token);
        out.push(b' ');
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unified_diff_has_the_form_that_git_prints() {
        assert_eq!(unified(b"", b"a\n"), "@@ -0,0 +1,1 @@\n+a\n");
        assert_eq!(
            unified(b"1\n2\n3\n4\n5\n", b"1\n2\n3\n4\nfive"),
            "@@ -2,4 +2,4 @@\n 2\n 3\n 4\n-5\n+five\n\\ No newline at end of file\n"
        );
    }
}
