//! Joins changes to neighbouring lines, which git calls a conflict. It never drops or invents a line.

use std::collections::HashSet;

use bstr::ByteSlice;

use super::merge::is_subsequence;
use super::{Content, Hunk, hunks, lines, words};

/// One side replaces some of the base's lines with these.
struct Edit<'a> {
    hunk: Hunk,
    lines: &'a [&'a [u8]],
    is_ours: bool,
}

/// `None` if the sides change the same line, or one's lines make no sense without the other's.
/// Two insertions at one point go in the order that one of `versions` has them in, if any does.
pub fn merge_neighbours(
    base: &Content,
    ours: &Content,
    theirs: &Content,
    versions: &[Content],
) -> Option<Content> {
    if ours == base || ours == theirs {
        return Some(theirs.clone());
    } else if theirs == base {
        return Some(ours.clone());
    }
    let [Some(base), Some(ours), Some(theirs)] =
        [base, ours, theirs].map(|it| it.text().filter(|_| it.exists()))
    else {
        return None;
    };
    // Appending to a file without a final line break would otherwise change its last line too.
    let is_open = |text: &[u8]| text.last().is_some_and(|last| *last != b'\n');
    let stays_open = is_open(if is_open(ours) == is_open(base) { theirs } else { ours });
    let end: &[u8] = if ours.contains_str("\r\n") { b"\r\n" } else { b"\n" };
    let closed = [base, ours, theirs].map(|it| [it, if is_open(it) { end } else { b"" }].concat());
    let [base, ours, theirs] = closed.each_ref().map(|text| lines(text));

    let mut edits: Vec<_> = [(&ours, true), (&theirs, false)]
        .into_iter()
        .flat_map(|(side, is_ours)| {
            hunks(&base, side).into_iter().map(move |hunk| Edit {
                lines: &side[hunk.after.clone()],
                hunk,
                is_ours,
            })
        })
        .collect();
    edits.sort_by_key(|edit| (edit.hunk.before.start, edit.hunk.before.end));
    let is_same = |a: &Edit<'_>, b: &Edit<'_>| a.hunk.before == b.hunk.before && a.lines == b.lines;
    // One side only moves a line that the other takes out, so joining them would bring it back.
    let shared = edits.windows(2).filter(|pair| is_same(&pair[0], &pair[1]));
    let gone: HashSet<_> = shared
        .flat_map(|pair| {
            base[pair[0].hunk.before.clone()].iter().filter(|line| !pair[0].lines.contains(line))
        })
        .collect();
    if edits
        .iter()
        .flat_map(|edit| edit.lines)
        .any(|line| gone.contains(line) && !line.trim_ascii().is_empty())
    {
        return None;
    }
    edits.dedup_by(|a, b| is_same(a, b));
    for at in 1..edits.len() {
        let (first, second) = (&edits[at - 1], &edits[at]);
        if second.hunk.before.start < first.hunk.before.end || is_orphaned(&base, first, second) {
            return None;
        }
        let are_side_by_side = first.hunk.before != second.hunk.before
            && first.hunk.before.end == second.hunk.before.start;
        if are_side_by_side && is_repeated(first.lines, second.lines) {
            return None;
        }
        let is_found = |a: &Edit<'_>, b: &Edit<'_>| {
            let (a, b) = (a.lines.concat(), b.lines.concat());
            let only_place = |text: &[u8], lines: &[u8]| {
                text.find(lines).filter(|at| text.rfind(lines) == Some(*at))
            };
            versions.iter().filter_map(Content::text).any(|text| {
                text.contains_str([&*a, &*b].concat())
                    || only_place(text, &a)
                        .zip(only_place(text, &b))
                        .is_some_and(|(first, second)| first + a.len() <= second)
            })
        };
        if first.hunk.before == second.hunk.before && !is_found(first, second) {
            if is_found(second, first) {
                edits.swap(at - 1, at);
            } else if is_repeated(first.lines, second.lines) {
                return None;
            }
        }
    }
    if edits.windows(3).any(|three| is_adrift(&base, three)) {
        return None;
    }
    let (mut merged, mut at) = (Vec::<&[u8]>::new(), 0);
    for Edit { hunk, lines, .. } in &edits {
        merged.extend(&base[at..hunk.before.start]);
        merged.extend(*lines);
        at = hunk.before.end;
    }
    merged.extend(&base[at..]);
    let mut bytes = merged.concat();
    if stays_open && bytes.ends_with(end) {
        bytes.truncate(bytes.len() - end.len());
    }
    // One side's lines may belong in the middle of the other's, which only a real version can show.
    let merged = Content::new(bytes);
    let is_it = |version: &&Content| is_other_order(version, &merged, [&ours, &theirs]);
    Some(versions.iter().find(is_it).cloned().unwrap_or(merged))
}

/// Whether `version` has just the lines of `merged`, and those of each side in that side's order.
fn is_other_order(version: &Content, merged: &Content, sides: [&[&[u8]]; 2]) -> bool {
    let (order, joined) = (version.lines(), merged.lines());
    let keeps_order = |side: &[&[u8]]| {
        let gone: HashSet<_> = hunks(side, &joined).into_iter().flat_map(|it| it.before).collect();
        let kept: Vec<_> =
            (0..side.len()).filter(|at| !gone.contains(at)).map(|at| side[at]).collect();
        is_subsequence(&kept, &order)
    };
    version.exists()
        && version.line_counts() == merged.line_counts()
        && sides.into_iter().all(keeps_order)
}

/// The merge of changes that lie so far apart that every diff gives the same, so git needn't be asked.
///
/// Git's diff first pairs the longest run of common lines that holds a unique one. Between the two
/// sides' changes there must be such a run, longer than anything that a change could imitate.
pub fn merge_apart(base: &Content, ours: &Content, theirs: &Content) -> Option<Content> {
    let ([old, mine, other], counts) =
        ([base, ours, theirs].map(Content::lines), base.line_counts());
    let mut all = Vec::new();
    for (side, new) in [&mine, &other].into_iter().enumerate() {
        let changes = hunks(&old, new);
        let added = changes.iter().flat_map(|hunk| &new[hunk.after.clone()]);
        if added.into_iter().any(|line| counts.get(line) == Some(&1)) {
            return None;
        }
        all.extend(changes.into_iter().map(|hunk| (hunk, side, new)));
    }
    all.sort_by_key(|(hunk, ..)| hunk.before.start);
    let repeated = |lines: &[&[u8]]| {
        let runs = lines.split(|line| counts.get(line).is_none_or(|count| *count == 1));
        runs.map(<[_]>::len).max().unwrap_or(0)
    };
    let longest = [&old, &mine, &other].map(|lines| repeated(lines)).into_iter().max()?;
    let are_apart = all.windows(2).filter(|pair| pair[0].1 != pair[1].1).all(|pair| {
        old.get(pair[0].0.before.end..pair[1].0.before.start)
            .is_some_and(|between| between.len() > 2 * longest + 1)
    });
    let is_text = [base, ours, theirs].iter().all(|it| it.exists() && it.text().is_some());
    (is_text && are_apart).then(|| {
        let (mut merged, mut at) = (Vec::<&[u8]>::new(), 0);
        for (hunk, _, new) in &all {
            merged.extend(&old[at..hunk.before.start]);
            merged.extend(&new[hunk.after.clone()]);
            at = hunk.before.end;
        }
        merged.extend(&old[at..]);
        Content::new(merged.concat())
    })
}

/// Whether `second` goes on with a block whose first line `first` takes away.
fn is_orphaned(base: &[&[u8]], first: &Edit<'_>, second: &Edit<'_>) -> bool {
    let indent = |lines: &[&[u8]]| {
        let line = lines.iter().find(|line| !line.trim_ascii().is_empty())?;
        Some(line.len() - line.trim_ascii_start().len())
    };
    let indents = indent(&base[first.hunk.before.clone()]).zip(indent(second.lines));
    first.hunk.before.end == second.hunk.before.start
        && second.hunk.before.is_empty()
        && first.lines.is_empty()
        && indents.is_some_and(|(outer, inner)| inner > outer)
}

/// Whether the middle one is an insertion with no line left to go by: the other side changes those
/// before and after it, and a diff pairs blank lines and brackets with any others.
fn is_adrift(base: &[&[u8]], three: &[Edit<'_>]) -> bool {
    let [above, middle, below] = three else { return false };
    let between = &base[above.hunk.before.end..below.hunk.before.start];
    middle.hunk.before.is_empty()
        && [above, below]
            .iter()
            .all(|it| it.is_ours != middle.is_ours && !it.hunk.before.is_empty())
        && between.iter().all(|line| words(line).next().is_none())
}

/// Whether all of one insertion is in the other, so that it may be meant once or twice.
fn is_repeated(a: &[&[u8]], b: &[&[u8]]) -> bool {
    let is_within = |part: &[&[u8]], whole: &[&[u8]]| {
        part.iter().any(|line| !line.trim_ascii().is_empty())
            && part.iter().all(|line| whole.contains(line))
    };
    is_within(a, b) || is_within(b, a)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a line; a capital is indented.
    fn merged(base: &str, ours: &str, theirs: &str, version: &str) -> Option<String> {
        let line = |c: char| format!("{}{c}\n", if c.is_uppercase() { " " } else { "" });
        let file = |letters: &str| Content::from(&*letters.chars().map(line).collect::<String>());
        let merged = merge_neighbours(&file(base), &file(ours), &file(theirs), &[file(version)])?;
        Some(String::from_utf8_lossy(merged.bytes()?).replace(['\n', ' '], ""))
    }

    #[test]
    fn neighbouring_changes_are_joined_and_overlapping_ones_are_not() {
        assert_eq!(merged("abc", "xbc", "ayc", "").as_deref(), Some("xyc"));
        assert_eq!(merged("abc", "axc", "axyc", ""), None);
        assert_eq!(merged("abcd", "ad", "abxcd", ""), None);
        assert_eq!(merged("bc", "ac", "axbc", ""), None);
        assert_eq!(merged("ab.cd", "a.d", "ab.xcd", ""), None);
        assert_eq!(merged("axbcd", "abcd", "abcdx", ""), None);
    }

    #[test]
    fn insertions_at_one_point_keep_the_order_that_the_file_had() {
        assert_eq!(merged("az", "axz", "ayz", "ayxz").as_deref(), Some("ayxz"));
        assert_eq!(merged("az", "axz", "ayz", "axyz").as_deref(), Some("axyz"));
        assert_eq!(merged("az", "axz", "ayz", "aywxz").as_deref(), Some("ayxz"));
        assert_eq!(merged("az", "axz", "axyz", ""), None);
        assert_eq!(merged("az", "axwz", "ayz", "axywz").as_deref(), Some("axywz"));
        assert_eq!(merged("az", "axwz", "ayz", "awyxz").as_deref(), Some("axwyz"));
    }

    #[test]
    fn a_line_that_goes_on_with_a_block_needs_that_block() {
        assert_eq!(merged("afB", "a", "afBC", ""), None);
        assert_eq!(merged("afB", "a", "afBgC", "").as_deref(), Some("agC"));
    }
}
