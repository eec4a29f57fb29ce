//! Foretells what `sed -i` or `perl -pi` makes of a file, for the scripts that agents write.
//!
//! The result is only ever compared with the real one, so a mistake here makes an author unsure.

use mflow_protocol::Dialect;
use regex::bytes::{Captures, Regex, RegexBuilder};

enum Address {
    Line(usize),
    Last,
    Match(Regex),
}

enum Action {
    /// Replaces the `nth` match, counted from 1, and with `all` the later ones too.
    Substitute {
        pattern: Regex,
        with: String,
        nth: usize,
        all: bool,
    },
    Delete,
    Append(String),
    Insert(String),
    Change(String),
}

struct Command {
    from: Option<Address>,
    to: Option<Address>,
    is_negated: bool,
    action: Action,
    is_in_range: bool,
}

/// `None` for a script that uses more than addresses and `s`, `d`, `a`, `i` and `c`.
pub fn run(script: &str, dialect: Dialect, text: &[u8]) -> Option<Vec<u8>> {
    let mut commands = Parser { rest: script, dialect }.commands()?;
    let (lines, mut out) = (super::lines(text), Vec::new());
    for (index, line) in lines.iter().enumerate() {
        let body = line.strip_suffix(b"\n").unwrap_or(line);
        let (mut space, mut appended) = (Some(body.to_vec()), Vec::new());
        for command in &mut commands {
            let Some(current) = &space else { break };
            if !command.selects(index + 1, lines.len(), current) {
                continue;
            }
            match &command.action {
                Action::Substitute { pattern, with, nth, all } => {
                    let mut count = 0;
                    let replace = |found: &Captures<'_>| {
                        count += 1;
                        match count == *nth || (*all && count > *nth) {
                            true => replacement(with, found, dialect),
                            false => found[0].to_vec(),
                        }
                    };
                    space = Some(pattern.replace_all(current, replace).into_owned());
                }
                Action::Delete => space = None,
                Action::Append(text) => appended.extend(text.bytes()),
                Action::Insert(text) => out.extend(text.bytes()),
                Action::Change(text) => {
                    out.extend(text.bytes().filter(|_| !command.is_in_range));
                    space = None;
                }
            }
        }
        if let Some(space) = space {
            out.extend(space);
            out.extend((body.len() < line.len() || !appended.is_empty()).then_some(b'\n'));
        }
        out.extend(appended);
        if out.len() > mflow_protocol::limits::KEPT_FILE_BYTES {
            return None;
        }
    }
    Some(out)
}

impl Command {
    fn selects(&mut self, number: usize, last: usize, line: &[u8]) -> bool {
        let is_at = |address: &Address| match address {
            Address::Line(wanted) => number == *wanted,
            Address::Last => number == last,
            Address::Match(pattern) => pattern.is_match(line),
        };
        let was_in_range = self.is_in_range;
        let is_selected = was_in_range || self.from.as_ref().is_none_or(is_at);
        self.is_in_range = is_selected
            && match &self.to {
                None => false,
                Some(Address::Line(end)) => number < *end,
                Some(end) => !(was_in_range && is_at(end)) && number < last,
            };
        is_selected != self.is_negated
    }
}

fn replacement(template: &str, found: &Captures<'_>, dialect: Dialect) -> Vec<u8> {
    let group = |digit: char| {
        let index = digit.to_digit(10)? as usize;
        Some(found.get(index).map_or(&[][..], |group| group.as_bytes()))
    };
    let (mut out, mut chars) = (Vec::new(), template.chars().peekable());
    while let Some(c) = chars.next() {
        match (c, chars.peek().copied()) {
            ('\\', Some(next)) | ('$', Some(next @ '1'..='9'))
                if c == '\\' || dialect == Dialect::Perl =>
            {
                chars.next();
                match group(next) {
                    Some(text) => out.extend(text),
                    None => bstr::ByteVec::push_char(&mut out, unescaped(next)),
                }
            }
            ('&', _) if dialect != Dialect::Perl => out.extend(&found[0]),
            _ => bstr::ByteVec::push_char(&mut out, c),
        }
    }
    out
}

fn unescaped(c: char) -> char {
    match c {
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        other => other,
    }
}

struct Parser<'a> {
    rest: &'a str,
    dialect: Dialect,
}

impl Parser<'_> {
    fn commands(mut self) -> Option<Vec<Command>> {
        const MOST: usize = 256;
        let mut commands = Vec::new();
        loop {
            self.rest = self.rest.trim_start_matches([';', '\n', ' ']);
            if self.rest.is_empty() {
                return Some(commands);
            } else if commands.len() == MOST {
                return None;
            }
            let from = self.address()?;
            let to = if self.eat(',') { self.address()? } else { None };
            // `0,/x/` is in its range from the start, so that the first line can end it.
            let (is_negated, is_in_range) = (self.eat('!'), matches!(from, Some(Address::Line(0))));
            commands.push(Command { from, to, is_negated, action: self.action()?, is_in_range });
        }
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.rest
            .trim_start_matches(' ')
            .strip_prefix(wanted)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn number(&mut self) -> Option<usize> {
        let rest = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let number = self.rest[..self.rest.len() - rest.len()].parse().ok()?;
        self.rest = rest;
        Some(number)
    }

    /// The outer `None` is an address that can't be read.
    fn address(&mut self) -> Option<Option<Address>> {
        Some(if self.eat('$') {
            Some(Address::Last)
        } else if self.eat('/') {
            let pattern = self.until('/')?;
            Some(Address::Match(compile(&pattern, self.dialect, false)?))
        } else {
            self.number().map(Address::Line)
        })
    }

    /// The text up to `end`, which a backslash makes plain.
    fn until(&mut self, end: char) -> Option<String> {
        let mut text = String::new();
        loop {
            match self.next()? {
                c if c == end => return Some(text),
                '\\' => match self.next()? {
                    c if c == end => text.push(c),
                    c => text.extend(['\\', c]),
                },
                c => text.push(c),
            }
        }
    }

    fn action(&mut self) -> Option<Action> {
        self.rest = self.rest.trim_start_matches(' ');
        Some(match self.next()? {
            's' => {
                let end = self.next()?;
                let (pattern, with) = (self.until(end)?, self.until(end)?);
                let (mut nth, mut all, mut ignores_case) = (1, false, false);
                loop {
                    if let Some(number) = self.number() {
                        nth = number;
                    } else if self.eat('g') {
                        all = true;
                    } else if self.eat('i') || self.eat('I') {
                        ignores_case = true;
                    } else {
                        break;
                    }
                }
                let pattern = compile(&pattern, self.dialect, ignores_case)?;
                Action::Substitute { pattern, with, nth, all }
            }
            'd' => Action::Delete,
            'a' => Action::Append(self.text()),
            'i' => Action::Insert(self.text()),
            'c' => Action::Change(self.text()),
            _ => return None,
        })
    }

    /// The lines that `a`, `i` or `c` puts in.
    fn text(&mut self) -> String {
        self.rest = self.rest.trim_start_matches(' ');
        if let Some(rest) = self.rest.strip_prefix('\\') {
            self.rest = rest.strip_prefix('\n').unwrap_or(rest);
        }
        let mut text = String::new();
        while let Some(c) = self.next().filter(|c| *c != '\n') {
            text.extend(if c == '\\' { self.next().map(unescaped) } else { Some(c) });
        }
        text + "\n"
    }
}

fn compile(pattern: &str, dialect: Dialect, ignores_case: bool) -> Option<Regex> {
    const LARGEST: usize = 1 << 20;
    let (mut translated, mut chars) = (String::new(), pattern.chars().peekable());
    // In a basic expression, these are special only after a backslash.
    let is_swapped = |c: char| dialect == Dialect::Basic && "(){}+?|".contains(c);
    while let Some(c) = chars.next() {
        match c {
            '\\' => match chars.next()? {
                c if is_swapped(c) => translated.push(c),
                c => translated.extend(['\\', c]),
            },
            '[' if dialect != Dialect::Perl => translated += &bracket_expression(&mut chars)?,
            '$' if dialect == Dialect::Basic && chars.peek().is_some_and(|c| *c != '\\') => {
                translated += r"\$";
            }
            c if is_swapped(c) => translated.extend(['\\', c]),
            c => translated.push(c),
        }
    }
    RegexBuilder::new(&translated).case_insensitive(ignores_case).size_limit(LARGEST).build().ok()
}

/// What follows a `[`, up to its `]`. Only a class such as `[:space:]` nests there.
fn bracket_expression(chars: &mut std::iter::Peekable<std::str::Chars<'_>>) -> Option<String> {
    let mut class = String::from("[");
    class.extend(chars.next_if_eq(&'^'));
    class.extend(chars.next_if_eq(&']').map(|_| r"\]"));
    loop {
        match chars.next()? {
            ']' => return Some(class + "]"),
            '[' if chars.peek() == Some(&':') => {
                class.push('[');
                class.extend(chars.by_ref().take_while(|c| *c != ']').chain([']']));
            }
            '\\' if chars.peek().is_some_and(|c| "nrt".contains(*c)) => class.push('\\'),
            c @ ('[' | '\\' | '&' | '~') => class.extend(['\\', c]),
            c => class.push(c),
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use bstr::ByteSlice;

    use super::*;

    #[test]
    fn common_scripts_give_what_sed_gives() {
        const TEXT: &str = "fn one(a) {\n\tlet x = a + 1;  \n}\n\nfn two(b) { b/2 }\nend";
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("f");
        for (flag, script) in [
            ("-e", "s/fn/def/; s/(\\(.\\))/[\\1]/g"),
            ("-e", "s|b/2|& + $y|;$d"),
            ("-e", "s/[[:space:]]*$//\n/^$/d"),
            ("-e", "2,3s/a + 1/2\\n/;/two/,$!s/^/#/"),
            ("-e", "0,/fn/s/fn/pub fn/"),
            ("-e", "/one/a\\    added\\nmore"),
            ("-e", "1i use x;"),
            ("-e", "/one/,/^}/c\\\ngone"),
            ("-e", "$a last"),
            ("-e", "s/\\bB\\b/c/2I"),
            ("-E", "s/fn ([a-z]+)\\((a|b)\\)/\\2.\\1()/"),
        ] {
            std::fs::write(&file, TEXT).unwrap();
            let real = std::process::Command::new("sed").args([flag, script]).arg(&file).output();
            let dialect = if flag == "-E" { Dialect::Extended } else { Dialect::Basic };
            let ours = run(script, dialect, TEXT.as_bytes()).unwrap();
            assert_eq!(ours.as_bstr(), real.unwrap().stdout.as_bstr(), "{script}");
        }
        assert!(run("N;P", Dialect::Basic, b"x\n").is_none());
    }
}
