//! Three-way merge.
//!
//! It gives what `git merge-file` gives wherever that is clean. It also joins changes that only
//! touch, and keeps both of two insertions at one point, since agents append to the same lists.

use std::ops::Range;

use super::{Content, hunks, lines};

type Line<'a> = &'a [u8];

pub struct Merged {
    /// Where the sides conflict, this has ours.
    pub content: Content,
    pub conflicts: Vec<Conflict>,
}

/// Lines that the two sides changed in different ways. Empty when they can't be shown as text.
#[derive(Default)]
pub struct Conflict {
    pub base: Vec<Vec<u8>>,
    pub ours: Vec<Vec<u8>>,
    pub theirs: Vec<Vec<u8>>,
}

impl Merged {
    pub fn clean(self) -> Option<Content> {
        self.conflicts.is_empty().then_some(self.content)
    }

    /// Whether merging added nothing to `ours` and left nothing out.
    pub fn equals(&self, ours: &Content) -> bool {
        self.conflicts.is_empty() && self.content == *ours
    }
}

pub fn merge(base: &Content, ours: &Content, theirs: &Content) -> Merged {
    let taking = |content: &Content, conflicts| Merged { content: content.clone(), conflicts };
    if ours == base {
        return taking(theirs, Vec::new());
    }
    if theirs == base || theirs == ours {
        return taking(ours, Vec::new());
    }
    match (base.text(), ours.text(), theirs.text()) {
        (Some(b), Some(o), Some(t)) if base.exists() && ours.exists() && theirs.exists() => {
            merge_text(b, o, t)
        }
        _ => taking(ours, vec![Conflict::default()]),
    }
}

pub fn merge_text(base: &[u8], ours: &[u8], theirs: &[u8]) -> Merged {
    // Appending to a file without a final line break would otherwise change its last line too.
    let is_open = |text: &[u8]| text.last().is_some_and(|last| *last != b'\n');
    let stays_open = is_open(if is_open(ours) == is_open(base) { theirs } else { ours });
    let line_end: &[u8] =
        if lines(base).first().is_some_and(|l| l.ends_with(b"\r\n")) { b"\r\n" } else { b"\n" };
    let closed = [base, ours, theirs]
        .map(|text| [text, if is_open(text) { line_end } else { b"" }].concat());
    let [base, ours, theirs] = closed.each_ref().map(|text| lines(text));

    let mut edits = edits_of(Side::Theirs, &base, &theirs);
    edits.extend(edits_of(Side::Ours, &base, &ours));
    edits.sort_by_key(|edit| (edit.range.start, edit.range.end));

    let (mut out, mut conflicts, mut at) = (Vec::new(), Vec::new(), 0);
    let mut rest = edits.as_slice();
    while let Some(first) = rest.first() {
        let mut span = first.range.clone();
        let touching = rest.iter().take_while(|edit| {
            let touches = edit.range.start <= span.end;
            span.end = if touches { span.end.max(edit.range.end) } else { span.end };
            touches
        });
        let group;
        (group, rest) = rest.split_at(touching.count());
        out.extend(&base[at..span.start]);
        at = span.end;
        out.extend(join(&base, &span, group).unwrap_or_else(|| {
            let version = |side| apply(&base, &span, group.iter().filter(|edit| edit.side == side));
            let owned = |lines: &[Line<'_>]| lines.iter().map(|line| line.to_vec()).collect();
            let (ours, theirs) = (version(Side::Ours), version(Side::Theirs));
            conflicts.push(Conflict {
                base: owned(&base[span.clone()]),
                ours: owned(&ours),
                theirs: owned(&theirs),
            });
            ours
        }));
    }
    out.extend(&base[at..]);
    let mut bytes = out.concat();
    if stays_open && bytes.ends_with(line_end) {
        bytes.truncate(bytes.len() - line_end.len());
    }
    Merged { content: Content::new(bytes), conflicts }
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Ours,
    Theirs,
}

/// One side replaces the base's lines in `range` with `lines`.
#[derive(Clone)]
struct Edit<'a> {
    side: Side,
    range: Range<usize>,
    lines: Vec<Line<'a>>,
}

fn edits_of<'a>(side: Side, base: &[Line<'_>], changed: &[Line<'a>]) -> Vec<Edit<'a>> {
    let edit =
        |hunk: super::Hunk| Edit { side, range: hunk.before, lines: changed[hunk.after].to_vec() };
    hunks(base, changed).into_iter().map(edit).collect()
}

fn apply<'a: 'b, 'b>(
    base: &[Line<'a>],
    span: &Range<usize>,
    edits: impl IntoIterator<Item = &'b Edit<'a>>,
) -> Vec<Line<'a>> {
    let (mut out, mut at) = (Vec::new(), span.start);
    for edit in edits {
        out.extend(&base[at..edit.range.start.max(at)]);
        out.extend(&edit.lines);
        at = at.max(edit.range.end);
    }
    out.extend(&base[at..span.end]);
    out
}

/// The lines for a group of touching edits, unless they conflict.
fn join<'a>(base: &[Line<'a>], span: &Range<usize>, group: &[Edit<'a>]) -> Option<Vec<Line<'a>>> {
    let of = |side| group.iter().filter(move |edit| edit.side == side);
    let added = |side| of(side).flat_map(|edit| edit.lines.iter().copied()).collect::<Vec<_>>();
    let (ours, theirs) = (added(Side::Ours), added(Side::Theirs));
    let our_version = apply(base, span, of(Side::Ours));
    if of(Side::Theirs).count() == 0 || our_version == apply(base, span, of(Side::Theirs)) {
        return Some(our_version);
    }
    let crosses = of(Side::Ours).any(|a| {
        of(Side::Theirs).any(|b| a.range.start < b.range.end && b.range.start < a.range.end)
    });
    // One side deleted what the other rewrote.
    if crosses && ours.is_empty() != theirs.is_empty() {
        return None;
    }
    // What one side inserted or rewrote may be part of the other's, and then appears once. Lines
    // that merely look alike, in two new functions or in place of two neighbours, are both kept.
    let is_within = |side, part: &[Line<'_>], whole: &[Line<'_>]| {
        (crosses || of(side).all(|edit| edit.range.is_empty())) && is_subsequence(part, whole)
    };
    let yielding = if is_within(Side::Theirs, &theirs, &ours) {
        Side::Theirs
    } else if is_within(Side::Ours, &ours, &theirs) {
        Side::Ours
    } else {
        return (!crosses).then(|| apply(base, span, &without_repeated_start(group)));
    };
    let mut group = group.to_vec();
    group.iter_mut().filter(|edit| edit.side == yielding).for_each(|edit| edit.lines.clear());
    Some(apply(base, span, &group))
}

/// Two insertions that begin with the same paragraphs, such as a helper, have those once. A line
/// alone is no such sign: two tests or two tables begin alike.
fn without_repeated_start<'a>(group: &[Edit<'a>]) -> Vec<Edit<'a>> {
    let mut group = group.to_vec();
    if let [first, second] = &mut group[..]
        && first.range == second.range
    {
        let is_blank = |line: &Line<'_>| line.trim_ascii().is_empty();
        let same = first.lines.iter().zip(&second.lines).take_while(|(a, b)| a == b).count();
        let text = first.lines[..same].iter().position(|line| !is_blank(line)).unwrap_or(same);
        let mut gaps = (text..same).filter(|at| is_blank(&first.lines[*at]));
        let end = gaps.rfind(|at| !is_blank(&first.lines[at - 1]));
        second.lines.drain(..end.unwrap_or(0));
    }
    group
}

pub fn is_subsequence(part: &[Line<'_>], whole: &[Line<'_>]) -> bool {
    let mut whole = whole.iter();
    part.iter().all(|line| whole.any(|other| other == line))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a line.
    fn merged(base: &str, ours: &str, theirs: &str) -> Option<String> {
        let file = |letters: &str| letters.chars().map(|c| format!("{c}\n")).collect::<String>();
        let merged =
            merge_text(file(base).as_bytes(), file(ours).as_bytes(), file(theirs).as_bytes());
        Some(String::from_utf8_lossy(merged.clean()?.bytes()?).replace('\n', ""))
    }

    #[test]
    fn changes_that_only_touch_are_joined() {
        assert_eq!(merged("abc", "Abc", "aBc").as_deref(), Some("ABc"));
        assert_eq!(merged("abc", "ac", "abxc").as_deref(), Some("axc"));
    }

    #[test]
    fn two_insertions_at_one_point_are_both_kept_and_none_is_doubled() {
        assert_eq!(merged("az", "axz", "ayz").as_deref(), Some("ayxz"));
        assert_eq!(merged("az", "axyz", "ayz").as_deref(), Some("axyz"));
        assert_eq!(merged("az", "ayZ", "ayz").as_deref(), Some("ayZ"));
        assert_eq!(merged("a}", "a}x}", "a}y}").as_deref(), Some("a}y}x}"));
    }

    #[test]
    fn lines_that_only_look_alike_are_both_kept() {
        assert_eq!(merged("az", "axwz", "aywz").as_deref(), Some("aywxwz"));
        assert_eq!(merged("apqz", "a0qz", "ap0z").as_deref(), Some("a00z"));
    }

    #[test]
    fn a_paragraph_that_both_insertions_begin_with_appears_once() {
        assert_eq!(merged("a", "a hi x", "a hi y").as_deref(), Some("a hi y x"));
        assert_eq!(merged("a", "a tx", "a ty").as_deref(), Some("a ty tx"));
    }

    #[test]
    fn different_changes_to_one_line_conflict() {
        assert_eq!(merged("abc", "aXc", "aYc"), None);
        assert_eq!(merged("abc", "aXc", "ac"), None);
    }

    #[test]
    fn appends_to_a_file_without_a_final_line_break_are_joined() {
        let merged = merge_text(b"a", b"a\nb", b"a\nc").clean().unwrap();
        assert_eq!(merged.bytes().unwrap(), b"a\nc\nb");
    }
}
