//! Applies anchored edits, changing only the bytes that they ask for.

use std::borrow::Cow;

use bstr::ByteSlice;
use mflow_protocol::{Hunk, HunkLine, Replacement, text};

const BOM: &[u8] = b"\xEF\xBB\xBF";

/// A replacement, counted from 1, whose old text is not there exactly once.
#[derive(Debug, PartialEq, Eq)]
pub struct Miss {
    pub number: usize,
    pub is_ambiguous: bool,
}

/// The result of the replacements, if each one's old text is there exactly, and only once unless it
/// replaces all. Harnesses show a CRLF file to the model with LF, so that counts as exact.
pub fn apply_replacements(content: &[u8], replacements: &[Replacement]) -> Result<Vec<u8>, Miss> {
    let mut content = Cow::Borrowed(content);
    for (number, replacement) in (1..).zip(replacements) {
        let (mut old, mut new) = (text::decode(&replacement.old), text::decode(&replacement.new));
        if line_end(&content) == b"\r\n" && !old.contains(&b'\r') {
            let crlf = old.replace("\n", "\r\n");
            if content.contains_str(&crlf) {
                (old, new) = (crlf.into(), new.replace("\r\n", "\n").replace("\n", "\r\n").into());
            }
        }
        content = match content.find_iter(&old).take(2).count() {
            _ if old.is_empty() && content.is_empty() => new.to_vec().into(),
            _ if old.is_empty() => return Err(Miss { number, is_ambiguous: false }),
            1 => content.replacen(old, new, 1).into(),
            2 if replacement.all => content.replace(old, new).into(),
            found => return Err(Miss { number, is_ambiguous: found > 1 }),
        };
    }
    Ok(content.into_owned())
}

/// `text` with the byte-order mark and the line ends of the `earlier` content that it replaces.
pub fn styled_like(earlier: &[u8], text: &str) -> String {
    let needs_mark = earlier.starts_with(BOM) && !text.as_bytes().starts_with(BOM);
    let needs_returns = line_end(earlier) == b"\r\n" && !text.contains('\r');
    let text = if needs_returns { text.replace('\n', "\r\n") } else { text.to_owned() };
    if needs_mark { format!("\u{FEFF}{text}") } else { text }
}

fn line_end(content: &[u8]) -> &'static [u8] {
    let first = content.lines_with_terminator().next().unwrap_or_default();
    if first.ends_with(b"\r\n") { b"\r\n" } else { b"\n" }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Matching {
    /// Exact lines, and the first place that has them, as harnesses do.
    First,
    /// One place only. It may differ in spacing and typographic punctuation if none is exact.
    Unique,
}

/// Why a hunk, counted from 1, doesn't apply.
#[derive(Debug, PartialEq, Eq)]
pub enum HunkError {
    NotFound { hunk: usize, first_line: String },
    Ambiguous { hunk: usize, lines: Vec<usize> },
}

type Comparison = fn(&[u8], &[u8]) -> bool;

/// Ways to compare two lines, from the strictest.
const COMPARISONS: [Comparison; 4] = [
    |a, b| a == b,
    |a, b| a.trim_ascii_end() == b.trim_ascii_end(),
    |a, b| a.trim_ascii() == b.trim_ascii(),
    |a, b| a.trim().chars().map(plain_punctuation).eq(b.trim().chars().map(plain_punctuation)),
];

fn plain_punctuation(c: char) -> char {
    match c {
        '\u{2010}'..='\u{2015}' | '\u{2212}' => '-',
        '\u{2018}'..='\u{201B}' => '\'',
        '\u{201C}'..='\u{201F}' => '"',
        c if c.is_whitespace() => ' ',
        c => c,
    }
}

pub fn apply_hunks(
    content: &[u8],
    hunks: &[Hunk],
    matching: Matching,
) -> Result<Vec<u8>, HunkError> {
    let body = content.strip_prefix(BOM).unwrap_or(content);
    let raw: Vec<_> = body.lines_with_terminator().collect();
    let bare: Vec<_> = body.lines().collect();
    let usual_end = line_end(body);
    let end_of =
        |index: usize| Some(&raw.get(index)?[bare[index].len()..]).filter(|end| !end.is_empty());

    let mut out: Vec<(Cow<'_, [u8]>, &[u8])> = Vec::new();
    let kept = |index: usize| (Cow::Borrowed(bare[index]), end_of(index).unwrap_or(usual_end));
    let mut final_newline = body.last().is_none_or(|last| *last == b'\n');
    let (mut at, mut drift) = (0, 0);
    for (number, hunk) in (1..).zip(hunks) {
        let start = locate(&bare, at, hunk, drift, matching, number)?;
        drift = hunk.at.map_or(drift, |expected| start.cast_signed() - expected.cast_signed());
        out.extend((at..start).map(kept));
        at = start;
        for line in &hunk.lines {
            match line {
                HunkLine::Keep(_) => out.push(kept(at)),
                HunkLine::Remove(_) => {}
                HunkLine::Add(line) => {
                    out.push((line_bytes(line), end_of(at.saturating_sub(1)).unwrap_or(usual_end)));
                }
            }
            at += usize::from(!matches!(line, HunkLine::Add(_)));
        }
        final_newline = hunk.final_newline.unwrap_or(final_newline);
    }
    out.extend((at..bare.len()).map(kept));
    if let (Some((_, end)), false) = (out.last_mut(), final_newline) {
        *end = b"";
    }
    let mut bytes = content[..content.len() - body.len()].to_vec();
    for (line, end) in &out {
        bytes.extend_from_slice(line);
        bytes.extend_from_slice(end);
    }
    Ok(bytes)
}

/// A diff of a file with a byte-order mark has the mark in its first line.
fn line_bytes(line: &str) -> Cow<'_, [u8]> {
    text::decode(line.trim_start_matches('\u{FEFF}'))
}

/// The index of the line, not before `from`, at which `hunk` applies.
fn locate(
    lines: &[&[u8]],
    mut from: usize,
    hunk: &Hunk,
    drift: isize,
    matching: Matching,
    number: usize,
) -> Result<usize, HunkError> {
    let not_found =
        |line: &[u8]| HunkError::NotFound { hunk: number, first_line: text::encode(line) };
    let search = |wanted: &[Cow<'_, [u8]>], from: usize, strictness: usize| {
        let found = COMPARISONS[..strictness].iter().map(|same| {
            let windows = lines.windows(wanted.len()).enumerate().skip(from);
            let matches =
                windows.filter(|(_, window)| window.iter().zip(wanted).all(|(a, b)| same(a, b)));
            matches.map(|(index, _)| index).collect::<Vec<_>>()
        });
        found.into_iter().find(|found| !found.is_empty()).unwrap_or_default()
    };
    // A heading only narrows the search and is never rewritten, so it may always match loosely.
    for heading in &hunk.after {
        let wanted = [line_bytes(heading)];
        from = search(&wanted, from, COMPARISONS.len())
            .first()
            .ok_or_else(|| not_found(&wanted[0]))?
            + 1;
    }
    let expected = hunk.at.map(|at| at.saturating_add_signed(drift));
    let old: Vec<_> = (hunk.lines.iter())
        .filter_map(|line| match line {
            HunkLine::Keep(line) | HunkLine::Remove(line) => Some(line_bytes(line)),
            HunkLine::Add(_) => None,
        })
        .collect();
    if old.is_empty() {
        let below_heading =
            (matching == Matching::Unique && !hunk.after.is_empty() && !hunk.at_end)
                .then_some(from);
        return Ok(expected.or(below_heading).unwrap_or(lines.len()).clamp(from, lines.len()));
    }
    let is_at = |at: &usize| {
        *at >= from
            && lines.get(*at..).is_some_and(|rest| {
                rest.iter().take(old.len()).copied().eq(old.iter().map(AsRef::<[u8]>::as_ref))
            })
    };
    if let Some(at) = expected.filter(is_at) {
        return Ok(at);
    }
    // Models often repeat the heading as the hunk's first line.
    let from = from - usize::from(!hunk.after.is_empty() && matching == Matching::Unique);
    let found = search(&old, from, if matching == Matching::First { 1 } else { COMPARISONS.len() });
    match found[..] {
        [] => Err(not_found(&old[0])),
        [.., last] if hunk.at_end && last + old.len() == lines.len() => Ok(last),
        [only] => Ok(only),
        [first, ..] if matching == Matching::First || !hunk.after.is_empty() => Ok(first),
        _ => Err(HunkError::Ambiguous {
            hunk: number,
            lines: found.iter().map(|at| at + 1).collect(),
        }),
    }
}
