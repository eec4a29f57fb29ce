//! Whether a change is of the kind that a command is understood to make.

use std::collections::HashMap;

use bstr::ByteSlice;
use mflow_protocol::{RepoPath, Way, text};
use mflow_text::layout::{Leeway, is_reformatted};
use mflow_text::{Content, Matching, apply_hunks, sed, skeleton};

use crate::journal::Transition;

/// From the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// The command writes a program's output there, and that could be anything.
    Possible,
    /// All that it did is format the file.
    Layout,
    Exact,
}

/// What the file should hold after some of a command's writes.
enum Expected {
    Exactly(Content),
    LayoutOf(Content, Leeway),
    StartOf(Content),
    Anything,
}

/// `ways` are the command's writes to the file, in order. The change may be any run of them.
pub fn fit(path: &RepoPath, ways: &[Way<Content>], step: &Transition) -> Option<Fit> {
    /// A longer loop is followed only from its first writes.
    const MOST_STARTS: usize = 32;
    let sets_mode = |way: &Way<_>| {
        matches!(way, Way::ChangesMode | Way::Copies(_) | Way::Outputs { .. } | Way::Links(_))
    };
    if step.changes_mode() && !ways.iter().any(sets_mode) {
        return None;
    }
    (0..ways.len().min(MOST_STARTS)).filter_map(|start| fit_from(path, &ways[start..], step)).max()
}

fn fit_from(path: &RepoPath, ways: &[Way<Content>], step: &Transition) -> Option<Fit> {
    let (mut expected, mut best) = (Expected::Exactly(step.before.clone()), None);
    let after = &step.after;
    for way in ways {
        match (way, &expected) {
            (Way::Locks, _) if after.exists() => return Some(Fit::Exact),
            (Way::Requires(names), Expected::Exactly(manifest))
                if only_requires(manifest, after, names) =>
            {
                return Some(Fit::Exact);
            }
            (Way::Locks | Way::Requires(_) | Way::Unknown, _) => continue,
            _ => {}
        }
        let Some(next) = follow(expected, way) else { break };
        expected = next;
        best = best.max(match &expected {
            Expected::Exactly(content) => (content == after).then_some(Fit::Exact),
            Expected::LayoutOf(content, leeway) => is_reformatted(path, content, after, *leeway)
                .then_some(if *content == step.before { Fit::Layout } else { Fit::Exact }),
            Expected::StartOf(start) => continues(start, after).then_some(Fit::Possible),
            Expected::Anything => after.exists().then_some(Fit::Possible),
        });
    }
    best
}

pub fn continues(start: &Content, all: &Content) -> bool {
    all.exists()
        && start.bytes().zip(all.bytes()).is_some_and(|(start, all)| all.starts_with(start))
}

/// `None` where the result can't be told.
fn follow(expected: Expected, way: &Way<Content>) -> Option<Expected> {
    use Expected::{Anything, Exactly, LayoutOf, StartOf};

    let changed = |content: &Content, change: &dyn Fn(&[u8]) -> Option<Vec<u8>>| {
        Some(Exactly(Content::new(change(content.bytes()?)?)))
    };
    Some(match (way, expected) {
        (Way::Sets(text), _) => Exactly(text.as_str().into()),
        (Way::Copies(source), _) => Exactly(source.clone()),
        (Way::Removes, _) => Exactly(Content::ABSENT),
        (Way::Links(target), _) => Exactly(Content::link(text::decode(target).into_owned())),
        (Way::Outputs { appends: false, .. }, _) | (_, Anything) => Anything,
        (Way::Touches, Exactly(content)) if !content.exists() => Exactly("".into()),
        (Way::Touches | Way::ChangesMode, same) => same,
        (Way::Outputs { .. }, Exactly(content) | StartOf(content))
        | (Way::Appends(_), StartOf(content)) => StartOf(content),
        (Way::Appends(more), Exactly(content)) => {
            changed(&content, &|bytes| Some([bytes, &text::decode(more)].concat()))?
        }
        (Way::Edits { script, dialect }, Exactly(content)) => {
            changed(&content, &|bytes| sed::run(script, *dialect, bytes))?
        }
        (Way::Patches(hunks), Exactly(content)) => {
            changed(&content, &|bytes| apply_hunks(bytes, hunks, Matching::First).ok())?
        }
        (Way::Formats { fixes_imports: true }, Exactly(content) | LayoutOf(content, _)) => {
            LayoutOf(content, Leeway::ImportFixer)
        }
        (Way::Formats { .. }, Exactly(content)) => LayoutOf(content, Leeway::Formatter),
        (Way::Formats { .. }, same @ LayoutOf(..)) => same,
        _ => return None,
    })
}

/// Whether every line that differs is about one of these dependencies, or the list that they are in.
fn only_requires(before: &Content, after: &Content, names: &[String]) -> bool {
    let folded = |text: &[u8]| text.to_ascii_lowercase().replace("_", "-");
    let mut balance = HashMap::<_, (i64, &[u8])>::new();
    for (content, sign) in [(before, -1), (after, 1)] {
        for line in content.lines() {
            balance.entry(skeleton(line)).or_insert((0, line)).0 += sign;
        }
    }
    let is_about_them = |line: &[u8]| {
        let line = folded(line);
        let has_version = line
            .windows(3)
            .any(|it| it[0].is_ascii_digit() && it[1] == b'.' && it[2].is_ascii_digit());
        let key = line.split(|byte| b":=".contains(byte)).next().unwrap_or_default();
        let is_own_version = skeleton(key) == b" version ";
        mflow_text::words(&line).next().is_none()
            || ["dependenc", "require", "packagemanager", "// indirect", "dev = ["]
                .iter()
                .any(|word| line.contains_str(word))
            || names.iter().any(|name| line.contains_str(folded(name.as_bytes())))
            || (names.is_empty() && has_version && !is_own_version)
    };
    // It may also lay the rest out anew, which moves words between lines.
    let others = |content: &Content| -> Vec<Vec<u8>> {
        let lines = content.lines().into_iter().filter(|line| !is_about_them(line));
        lines.flat_map(mflow_text::words).map(<[u8]>::to_vec).collect()
    };
    after.exists()
        && after.text().is_some()
        && (balance.values().all(|(count, line)| *count == 0 || is_about_them(line))
            || others(before) == others(after))
}

#[cfg(test)]
mod tests {
    use mflow_protocol::Dialect;

    use super::*;

    fn fit_of(ways: &[Way<Content>], before: &str, after: &str) -> Option<Fit> {
        fit(&"f".parse().unwrap(), ways, &Transition::of(before.into(), after.into()))
    }

    #[test]
    fn any_run_of_a_commands_writes_fits_and_nothing_else_does() {
        let sed = Way::Edits { script: "s/a/b/".into(), dialect: Dialect::Basic };
        let ways = [sed, Way::Appends("z\n".into()), Way::Formats { fixes_imports: false }];
        assert_eq!(fit_of(&ways, "a=1\n", "b=1\n"), Some(Fit::Exact));
        assert_eq!(fit_of(&ways, "a=1\n", "b = 1\nz\n"), Some(Fit::Exact));
        assert_eq!(fit_of(&ways, "b=1\n", "b = 1\n"), Some(Fit::Layout));
        assert_eq!(fit_of(&ways, "a=1\n", "b=2\n"), None);
    }

    #[test]
    fn a_package_manager_answers_only_for_its_packages() {
        let ways = [Way::Requires(vec!["left_pad".into()])];
        let before = "{ \"name\":\n\"a\" }\n";
        let after =
            "{\n  \"name\": \"a\",\n  \"dependencies\": {\n    \"left-pad\": \"^1.3.0\"\n  }\n}\n";
        assert_eq!(fit_of(&ways, before, after), Some(Fit::Exact));
        assert_eq!(fit_of(&ways, before, &after.replace("\"a\"", "\"b\"")), None);
    }
}
