//! Globs that can be compared with each other.
//!
//! Matching libraries can't say whether two globs share a path, and replicas of a lease table must
//! agree on that exactly, whatever their libraries' versions.

use std::str::Chars;

use serde::{Deserialize, Serialize};

use crate::path::fold;
use crate::{Error, Key, Result, limits, text};

/// `*`, `?`, `[a-z]`, `[!a]`, `{a,b}`, `**` as a whole name, and `\` to escape. Case is folded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Glob {
    pattern: String,
    alternatives: Vec<Vec<Segment>>,
}

/// One step of a sequence: any run of things, or one thing of a given kind.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Step<T> {
    AnyRun,
    One(T),
}

type Segment = Step<Vec<Step<Letter>>>;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Letter {
    Exactly(char),
    Class { negated: bool, ranges: Vec<(char, char)> },
}

impl Glob {
    pub fn new(pattern: &str) -> Result<Self> {
        limits::GLOB_CHARS.check(pattern.chars().count())?;
        let pattern = fold(pattern);
        let invalid = |why: &str| {
            Error::usage(format!("invalid glob `{}`: {why}", text::one_line(&pattern)))
                .hint("put `\\` before a character that is meant literally")
        };
        let pieces = scan(&mut pattern.chars()).map_err(invalid)?;
        let mut rest = pieces.as_slice();
        let expanded = expand(&mut rest, 0, &invalid)?;
        let alternatives = expanded.iter().map(|pieces| segments(pieces)).collect();
        Ok(Self { pattern, alternatives })
    }

    /// Makes `literal` match only itself.
    pub fn escape(literal: &str) -> String {
        literal.chars().flat_map(|c| is_special(c).then_some('\\').into_iter().chain([c])).collect()
    }

    pub fn is_literal(pattern: &str) -> bool {
        !pattern.contains(is_special)
    }

    /// The leading names that every match has.
    pub fn anchor(&self) -> impl Iterator<Item = &str> {
        self.pattern.split('/').take_while(|name| Self::is_literal(name))
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        other.alternatives.iter().any(|segments| self.meets(segments))
    }

    pub(crate) fn overlaps_path(&self, key: &Key, and_below: bool) -> bool {
        let name =
            |name: &str| Step::One(name.chars().map(Letter::Exactly).map(Step::One).collect());
        let segments: Vec<_> =
            key.names().map(name).chain(and_below.then_some(Step::AnyRun)).collect();
        self.meets(&segments)
    }

    fn meets(&self, segments: &[Segment]) -> bool {
        self.alternatives
            .iter()
            .any(|ours| sequences_meet(ours, segments, |a, b| sequences_meet(a, b, Letter::meets)))
    }
}

impl TryFrom<String> for Glob {
    type Error = Error;

    fn try_from(pattern: String) -> Result<Self> {
        Self::new(&pattern)
    }
}

impl From<Glob> for String {
    fn from(glob: Glob) -> Self {
        glob.pattern
    }
}

fn is_special(c: char) -> bool {
    matches!(c, '*' | '?' | '[' | ']' | '{' | '}' | '\\')
}

/// Whether some sequence matches both patterns. `reached[j]` says that a prefix matches the steps
/// of `a` so far and the first `j` of `b`.
fn sequences_meet<T>(a: &[Step<T>], b: &[Step<T>], meet: impl Fn(&T, &T) -> bool) -> bool {
    let is_run = |step: Option<&Step<T>>| matches!(step, Some(Step::AnyRun));
    let mut reached = vec![false; b.len() + 1];
    reached[0] = true;
    for i in 0..a.len() + 1 {
        let mut next = vec![false; b.len() + 1];
        for j in 0..=b.len() {
            match (a.get(i), b.get(j)) {
                _ if !reached[j] => {}
                (Some(Step::One(x)), Some(Step::One(y))) => next[j + 1] |= meet(x, y),
                (x, y) if is_run(x) || is_run(y) => {
                    next[j] = true;
                    reached[(j + 1).min(b.len())] = true;
                }
                _ => {}
            }
        }
        if i < a.len() {
            reached = next;
        }
    }
    reached[b.len()]
}

impl Letter {
    fn admits(&self, c: char) -> bool {
        match self {
            Self::Exactly(own) => *own == c,
            Self::Class { negated, ranges } => {
                ranges.iter().any(|(first, last)| (*first..=*last).contains(&c)) != *negated
            }
        }
    }

    fn meets(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Exactly(c), letter) | (letter, Self::Exactly(c)) => letter.admits(*c),
            (Self::Class { ranges: ours, .. }, Self::Class { ranges: theirs, .. }) => {
                // The least shared character starts a range, follows one, or is the first of all.
                let edges = ours.iter().chain(theirs).flat_map(|(first, last)| {
                    [*first, (*last..=char::MAX).nth(1).unwrap_or(*last)]
                });
                edges.chain(['\u{1}']).any(|c| self.admits(c) && other.admits(c))
            }
        }
    }
}

#[derive(Clone, PartialEq)]
enum Piece {
    Step(Step<Letter>),
    Open,
    Comma,
    Close,
}

fn literal(c: char) -> Step<Letter> {
    Step::One(Letter::Exactly(c))
}

fn scan(chars: &mut Chars<'_>) -> Result<Vec<Piece>, &'static str> {
    let mut pieces = Vec::new();
    while let Some(c) = chars.next() {
        pieces.push(match c {
            '{' => Piece::Open,
            ',' => Piece::Comma,
            '}' => Piece::Close,
            '*' => Piece::Step(Step::AnyRun),
            '?' => Piece::Step(Step::One(Letter::Class { negated: true, ranges: Vec::new() })),
            '[' => Piece::Step(Step::One(scan_class(chars)?)),
            '\\' => Piece::Step(literal(chars.next().ok_or("it ends with `\\`")?)),
            c => Piece::Step(literal(c)),
        });
    }
    Ok(pieces)
}

fn scan_class(chars: &mut Chars<'_>) -> Result<Letter, &'static str> {
    let negated = chars.as_str().starts_with(['!', '^']);
    if negated {
        chars.next();
    }
    let mut ranges = Vec::new();
    loop {
        let first = chars.next().ok_or("`[` is never closed")?;
        if first == ']' && !ranges.is_empty() {
            return Ok(Letter::Class { negated, ranges });
        }
        let is_range = chars.as_str().starts_with('-') && !chars.as_str().starts_with("-]");
        let last = if is_range { chars.nth(1).ok_or("`[` is never closed")? } else { first };
        if last < first {
            return Err("a range runs backwards");
        }
        ranges.push((first, last));
    }
}

type Steps = Vec<Step<Letter>>;

/// Expands braces, up to the end of the pattern or, inside braces, of one alternative.
fn expand(
    rest: &mut &[Piece],
    depth: usize,
    invalid: &impl Fn(&str) -> Error,
) -> Result<Vec<Steps>> {
    const DEEPEST: usize = 16;
    let size = |all: &[Steps]| all.iter().map(|steps| steps.len() + 1).sum::<usize>();
    let mut all = vec![Steps::new()];
    while let Some(piece) = rest.first() {
        if depth > 0 && matches!(piece, Piece::Comma | Piece::Close) {
            break;
        }
        *rest = &rest[1..];
        match piece {
            Piece::Step(step) => all.iter_mut().for_each(|steps| steps.push(step.clone())),
            Piece::Comma => all.iter_mut().for_each(|steps| steps.push(literal(','))),
            Piece::Close => return Err(invalid("`}` closes nothing")),
            Piece::Open if depth == DEEPEST => return Err(invalid("braces nest too deeply")),
            Piece::Open => {
                let mut product = Vec::new();
                loop {
                    for tail in expand(rest, depth + 1, invalid)? {
                        product.extend(all.iter().map(|head| [&head[..], &tail].concat()));
                        limits::GLOB_CHARS.check(size(&product))?;
                    }
                    match rest.split_off_first() {
                        Some(Piece::Comma) => {}
                        Some(_) => break,
                        None => return Err(invalid("`{` is never closed")),
                    }
                }
                all = product;
            }
        }
        limits::GLOB_CHARS.check(size(&all) - 1)?;
    }
    Ok(all)
}

fn segments(steps: &[Step<Letter>]) -> Vec<Segment> {
    let names = steps.split(|step| *step == literal('/')).filter(|name| !name.is_empty());
    let mut segments: Vec<Segment> = names
        .map(|name| match name {
            [Step::AnyRun, Step::AnyRun] => Step::AnyRun,
            name => Step::One(name.to_vec()),
        })
        .collect();
    // `src/**` is what lies inside `src`, so it needs at least one more name.
    if segments.last() == Some(&Step::AnyRun) {
        segments.push(Step::One(vec![Step::AnyRun]));
    }
    segments
}
