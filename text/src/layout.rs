//! Tells formatting from other changes.

use std::collections::HashSet;

use bstr::ByteSlice;
use mflow_protocol::RepoPath;

use super::diff::is_letter;
use super::{Content, Hunk, hunks, lines};

/// How much may differ between two layouts of one text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leeway {
    /// Anyone may have made the change, so it must be unable to alter what the code does.
    Anyone,
    /// A formatter is known to have run. It may also move brackets, and respell numbers and markup.
    Formatter,
    /// So is a tool that adds and removes imports.
    ImportFixer,
}

/// A bracket after one of these groups, and calls nothing.
const KEYWORDS: &str =
    "and assert await case elif else except for if import in not or return switch while with yield";

/// The words and signs that every layout of `text` has.
fn tokens(text: &[u8], leeway: Leeway) -> Vec<&[u8]> {
    let all: Vec<_> = text
        .chunk_by(|a, b| is_letter(a) && is_letter(b))
        .filter(|token| !token[0].is_ascii_whitespace() && !b";\\".contains(&token[0]))
        .collect();
    let is_operator = |token: &[u8]| b"+-*/%&|!<>^~.".contains(&token[0]);
    let is_callable = |token: &[u8]| {
        b")]".contains(&token[0])
            || (is_letter(&token[0]) && !KEYWORDS.split(' ').any(|word| word.as_bytes() == token))
    };
    let meant = meaningful_signs(&all, is_callable);
    let kept = |at: usize| {
        let (last, next) = (at.checked_sub(1).map(|at| all[at]), all.get(at + 1).copied());
        let is_number = |token: Option<&[u8]>| token.is_some_and(|it| it[0].is_ascii_digit());
        let is_quote = next.is_some_and(|next| b"\"'".contains(&next[0]));
        let is_kept = match (all[at], leeway) {
            _ if meant.contains(&at) => true,
            (b"'" | b"\"", Leeway::Anyone) => return Some(&b"\""[..]),
            (b"(", Leeway::Anyone) => last.is_some_and(|last| {
                let is_arrow = last == b">" && at > 1 && all[at - 2] == b"=";
                (is_operator(last) && !is_arrow) || is_callable(last)
            }),
            (b")", Leeway::Anyone) => next.is_some_and(is_operator),
            (b",", Leeway::Anyone) => next.is_some_and(|next| !b")]}".contains(&next[0])),
            (_, Leeway::Anyone) => true,
            // These come from `u''`, joined strings, `.5`, `1.50` and `1e+9`.
            (b"u" | b"U", _) if is_quote => false,
            (b"b" | b"f" | b"r", _) if is_quote && matches!(last, Some(b"\"" | b"'")) => false,
            (b"0", _) if next == Some(b".") => false,
            (b".", _) => !is_number(last) && !is_number(next),
            (b"+", _) if is_number(last) => {
                !last.is_some_and(|it| it.ends_with(b"e") || it.ends_with(b"E"))
            }
            (digits, _) if last == Some(b".") && is_number(Some(digits)) => {
                return Some(digits.trim_end_with(|c| c == '0')).filter(|it| !it.is_empty());
            }
            (token, _) => !b"\"'`,(){}|*-".contains(&token[0]),
        };
        is_kept.then_some(all[at])
    };
    (0..all.len()).filter_map(kept).collect()
}

/// The brackets of `(a + b) * c` and the comma of `(a,)`, which no formatter adds or drops.
fn meaningful_signs(all: &[&[u8]], is_callable: impl Fn(&[u8]) -> bool) -> HashSet<usize> {
    let (mut found, mut open) = (HashSet::new(), Vec::<(usize, usize, bool)>::new());
    let multiplies = |at: Option<usize>| {
        at.and_then(|at| all.get(at)).is_some_and(|it| matches!(*it, b"*" | b"/"))
    };
    for (at, token) in all.iter().enumerate() {
        match (*token, open.last_mut()) {
            (b"(" | b"[" | b"{", _) => open.push((at, 0, false)),
            (b",", Some((_, commas, _))) => *commas += 1,
            (b"+" | b"-", Some((.., adds))) => *adds |= is_callable(all[at - 1]),
            (b")" | b"]" | b"}", Some(&mut (start, commas, adds))) => {
                open.pop();
                let before = start.checked_sub(1);
                if all[start] == b"("
                    && !before.is_some_and(|it| {
                        is_callable(all[it]) || matches!(all[it], b">" | b"!" | b"import" | b"with")
                    })
                {
                    found.extend((commas == 1 && all[at - 1] == b",").then_some(at - 1));
                    found.extend(
                        (adds && commas == 0 && (multiplies(before) || multiplies(Some(at + 1))))
                            .then_some(start),
                    );
                }
            }
            _ => {}
        }
    }
    found
}

/// Formatters respell `0XAB` and `*emphasis*`.
fn spelling(token: &[u8], leeway: Leeway) -> Vec<u8> {
    match leeway {
        Leeway::Anyone => token.to_vec(),
        _ if token[0].is_ascii_digit() => token.to_ascii_lowercase(),
        _ => token.trim_with(|c| c == '_').to_vec(),
    }
}

fn spelt(text: &[u8], leeway: Leeway) -> Vec<Vec<u8>> {
    let all = tokens(text, leeway).into_iter().map(|token| spelling(token, leeway));
    all.filter(|token| !token.is_empty()).collect()
}

/// The text's import statements, which formatters sort, and the rest of it.
fn split_imports(text: &[u8]) -> (Vec<u8>, Vec<u8>) {
    const STARTS: [&str; 10] = [
        "import ",
        "from ",
        "use ",
        "pub use ",
        "pub(crate) use ",
        "mod ",
        "pub mod ",
        "#include ",
        "using ",
        "extern crate ",
    ];
    let (mut imports, mut rest, mut depth) = (Vec::new(), Vec::new(), 0);
    for line in lines(text) {
        let code = line.trim_ascii();
        let is_module = code.contains_str("mod ") && code.ends_with(b"{");
        if depth > 0 || (STARTS.iter().any(|start| code.starts_with_str(start)) && !is_module) {
            depth += balance(line, b"({", b")}");
            imports.extend(line);
        } else {
            rest.extend(line);
        }
    }
    (imports, rest)
}

fn balance(text: &[u8], openers: &[u8], closers: &[u8]) -> isize {
    text.iter()
        .map(|it| isize::from(openers.contains(it)) - isize::from(closers.contains(it)))
        .sum()
}

fn is_same_code(before: &[u8], after: &[u8], leeway: Leeway) -> bool {
    let [(old_imports, old), (new_imports, new)] = [before, after].map(split_imports);
    let names = |imports: &[u8]| {
        let mut names = spelt(imports, Leeway::Formatter);
        names.sort_unstable();
        names.dedup();
        names
    };
    let code = |text: &[u8]| match leeway {
        Leeway::Anyone => spelt(text, leeway),
        // A formatter may join two strings, or two `derive` attributes.
        _ => vec![spelt(text, leeway).concat().replace("]#[derive", "")],
    };
    // Prose can pass for an import, and a formatter that sorts none needs no such split.
    code(before) == code(after)
        || (code(&old) == code(&new)
            && (leeway == Leeway::ImportFixer || names(&old_imports) == names(&new_imports)))
}

/// Whether a line went into or out of a block, in a language where indentation makes the blocks.
fn has_moved_between_blocks(path: &RepoPath, before: &[u8], after: &[u8]) -> bool {
    const INDENTED: [&str; 7] = [".py", ".pyi", ".yml", ".yaml", ".hs", ".nim", "Makefile"];
    let steps = |text: &[u8]| {
        let (mut depth, mut indents) = (0, Vec::new());
        for line in text.lines().filter(|line| !line.trim_ascii().is_empty()) {
            indents.extend((depth <= 0).then(|| line.len() - line.trim_ascii_start().len()));
            depth += balance(line, b"([{", b")]}");
        }
        let mut open = Vec::new();
        let level = |indent: usize| {
            open.retain(|outer| *outer < indent);
            open.push(indent);
            open.len()
        };
        indents.into_iter().map(level).collect::<Vec<_>>()
    };
    INDENTED.iter().any(|ending| path.as_str().ends_with(ending)) && {
        let (old, new) = (steps(before), steps(after));
        old.len() == new.len() && old != new
    }
}

/// In markup and style sheets, a formatter changes letter case and signs freely, and no word.
fn is_same_markup(path: &RepoPath, before: &[u8], after: &[u8]) -> bool {
    const MARKUP: [&str; 9] =
        [".css", ".less", ".scss", ".hbs", ".htm", ".html", ".md", ".svelte", ".vue"];
    let words = |text: &[u8]| {
        let mut words = spelt(text, Leeway::Formatter).concat().to_ascii_lowercase();
        words.retain(is_letter);
        words
    };
    MARKUP.iter().any(|ending| path.as_str().ends_with(ending)) && words(before) == words(after)
}

/// Whether the two are layouts of one text.
pub fn is_reformatted(path: &RepoPath, before: &Content, after: &Content, leeway: Leeway) -> bool {
    let Some((old, new)) = before.text().zip(after.text()) else { return false };
    before.exists()
        && after.exists()
        && before != after
        && (is_same_code(old, new, leeway)
            || (leeway != Leeway::Anyone && is_same_markup(path, old, new)))
        && !has_moved_between_blocks(path, old, new)
}

/// The stretches of a change in which only the layout differs.
pub fn reformatted(
    path: &RepoPath,
    before: &Content,
    after: &Content,
    leeway: Leeway,
) -> Vec<Hunk> {
    /// A formatter may move words past a few lines that stay as they are.
    const MOST_JOINED: usize = 16;
    if before.text().and(after.text()).is_none() || !before.exists() || !after.exists() {
        return Vec::new();
    }
    let is_all_layout = is_reformatted(path, before, after, leeway);
    let (old, new) = (before.lines(), after.lines());
    let all = hunks(&old, &new);
    let is_layout = |hunk: &Hunk| {
        let (from, to) = (old[hunk.before.clone()].concat(), new[hunk.after.clone()].concat());
        let leeway = if is_all_layout { Leeway::Formatter } else { leeway };
        let [mut had, mut has] = [&from, &to].map(|text| spelt(text, leeway));
        if is_all_layout {
            had.sort_unstable();
            has.sort_unstable();
        }
        had == has
            && balance(&from, b"({", b")}") == balance(&to, b"({", b")}")
            && (is_all_layout || !(had.is_empty() || is_reindented(&from, &to)))
    };
    let (mut found, mut first) = (Vec::new(), 0);
    while let Some(start) = all.get(first) {
        let joined = |last: &Hunk| Hunk {
            before: start.before.start..last.before.end,
            after: start.after.start..last.after.end,
        };
        let reach = if is_all_layout { MOST_JOINED } else { 1 };
        let mut stretches = all[first..].iter().take(reach).map(joined).enumerate();
        match stretches.find(|(_, hunk)| is_layout(hunk)) {
            Some((more, hunk)) => {
                let pairs = hunk.before.clone().zip(hunk.after.clone());
                let single = pairs.map(|(a, b)| Hunk { before: a..a + 1, after: b..b + 1 });
                match hunk.before.len() == hunk.after.len()
                    && single.clone().all(|it| is_layout(&it))
                {
                    true => found.extend(single),
                    false => found.push(hunk),
                }
                first += more;
            }
            // Words that went far stay with all that they passed, so that none is half moved.
            None if is_all_layout => {
                found.extend(all.last().map(joined));
                break;
            }
            None => {}
        }
        first += 1;
    }
    found
}

/// Beside other changes, new indentation mostly comes from a new block around the lines.
fn is_reindented(before: &[u8], after: &[u8]) -> bool {
    let indent = |text: &[u8]| text.iter().take_while(|byte| b" \t".contains(byte)).count();
    indent(before) != indent(after)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_layout(before: &str, after: &str, leeway: Leeway) -> bool {
        is_reformatted(&"f.py".parse().unwrap(), &before.into(), &after.into(), leeway)
    }

    #[test]
    fn what_formatters_do_is_layout_whoever_did_it() {
        for (before, after) in [
            ("let x={a:'b'}\n", "let x = {\n  a: \"b\",\n};\n"),
            (
                "import sys\nimport os\ndef f():\n  return (1)\n",
                "import os\nimport sys\n\n\ndef f():\n    return 1\n",
            ),
            (
                "use a::{y, x};\nif(x) f(1,2)\n",
                "use a::{\n    x, y,\n};\nif (x) f(\n    1,\n    2,\n)\n",
            ),
        ] {
            assert!(is_layout(before, after, Leeway::Anyone), "{after}");
        }
    }

    #[test]
    fn brackets_quotes_and_indentation_that_change_the_meaning_are_work() {
        for (before, after) in [
            ("x = a + b * c\n", "x = (a + b) * c\n"),
            ("for x in xs:\n    f(x)\n    save()\n", "for x in xs:\n    f(x)\nsave()\n"),
            ("rm -rf $DIR/build\n", "rm -rf \"$DIR/build\"\n"),
            ("if (a) {\nb\n}\nc\n", "if (a) {\nb\nc\n}\n"),
            ("run\n", "run()\n"),
            ("t = (4,)\n", "t = (4)\n"),
            ("a\nb\n", "b\na\n"),
        ] {
            assert!(!is_layout(before, after, Leeway::Anyone), "{after}");
        }
    }

    #[test]
    fn a_known_formatter_may_respell_but_not_reword() {
        assert!(is_layout("x = a && b || 0XAB\n", "x = (a && b) || 0xab\n", Leeway::Formatter));
        assert!(is_layout("x = u'a' 'c', .5, 1.50\n", "x = \"ac\", 0.5, 1.5\n", Leeway::Formatter));
        assert!(!is_layout("x = 10\n", "x = 100\n", Leeway::Formatter));
        assert!(!is_layout("x = (1 + 2) * 3\n", "x = 1 + 2 * 3\n", Leeway::Formatter));
        assert!(!is_layout("x = a + b\n", "x = a - b\n", Leeway::Formatter));
        assert!(!is_layout("import os\nx\n", "x\n", Leeway::Formatter));
        assert!(is_layout("import os\nx\n", "x\n", Leeway::ImportFixer));
    }
}
