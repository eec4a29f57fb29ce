//! Traces the lines by which two versions differ back to the changes that made them.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use mflow_protocol::{Change, ChangeId, ChangeKind, Result};

use super::Engine;
use crate::store::{File, Filter};
use crate::text::{Content, Hunk, hunks, lines, skeleton};

type Owner = Option<Rc<Change>>;
/// Lines that were added together.
type Block = Rc<Vec<Vec<u8>>>;

/// How the current version of a file differs from another, and through whose changes.
pub struct Difference {
    other: Content,
    current: Content,
    hunks: Vec<Hunk>,
    /// By line of the current version.
    pub added: BTreeMap<usize, Owner>,
    /// By line of the other version.
    removed: BTreeMap<usize, Owner>,
    /// The changes since the other version, where the difference is not one of lines.
    whole: Vec<Change>,
}

/// Where the search for one line's origin stands, going back in time.
enum Search {
    At(usize),
    /// It may have come back rather than been written: it is line `offset` of `block`, and an
    /// earlier removal of that block is looked for in the next `patience` changes.
    Returned {
        block: Block,
        offset: usize,
        patience: usize,
    },
}

impl Engine {
    /// `current` must be the journal's last version of `file`.
    pub(super) fn attribute(
        &self,
        file: &File,
        other: &Content,
        current: &Content,
        depth: usize,
    ) -> Result<Difference> {
        let texts =
            other.text().zip(current.text()).map(|(other, current)| (lines(other), lines(current)));
        let (other_lines, current_lines) = texts.unwrap_or_default();
        let hunks = hunks(&other_lines, &current_lines);
        let mut difference = Difference {
            other: other.clone(),
            current: current.clone(),
            added: hunks
                .iter()
                .flat_map(|hunk| hunk.after.clone())
                .map(|line| (line, None))
                .collect(),
            removed: hunks
                .iter()
                .flat_map(|hunk| hunk.before.clone())
                .map(|line| (line, None))
                .collect(),
            hunks,
            whole: Vec::new(),
        };
        let mut searches: Vec<_> =
            difference.added.keys().map(|line| (*line, Search::At(*line))).collect();
        let mut gone: HashMap<&[u8], Vec<usize>> = HashMap::new();
        for line in difference.removed.keys() {
            gone.entry(other_lines[*line]).or_default().push(*line);
        }
        let mut replaced = Vec::new();

        let mut after = current.clone();
        for change in self.history(file).take(depth) {
            let change = Rc::new(change?);
            if after == *other || change.after != after.version() {
                break;
            }
            let before = self.store.content(change.before)?;
            if difference.hunks.is_empty() {
                difference.whole.push((*change).clone());
            } else if let (Some(old), Some(new)) = (before.text(), after.text()) {
                let step = Step::new(&change, old, new);
                searches.retain_mut(|(line, search)| {
                    step.follow(search, difference.added.entry(*line).or_default())
                });
                for (text, was_replaced) in step.removals().filter(|_| change.agent.is_some()) {
                    if let Some(line) = gone.get_mut(text).and_then(Vec::pop) {
                        difference.removed.insert(line, Some(change.clone()));
                        replaced.extend(was_replaced.then_some(line));
                    }
                }
                if searches.is_empty() && gone.values().all(Vec::is_empty) {
                    break;
                }
            } else {
                // Nothing earlier can be read, so whatever is left is put down to this change.
                for (line, _) in
                    searches.iter().filter(|(_, search)| matches!(search, Search::At(_)))
                {
                    difference.added.entry(*line).or_default().get_or_insert(change.clone());
                }
                break;
            }
            after = before;
        }
        difference.pass_on_replacements(replaced);
        Ok(difference)
    }

    /// The changes to `file`, newest first, read a page at a time.
    fn history(&self, file: &File) -> impl Iterator<Item = Result<Change>> {
        const PAGE: usize = 32;
        let mut filter = Filter { limit: Some(PAGE), ..Filter::applied(file, ChangeId(0)) };
        let mut page = Vec::new().into_iter();
        std::iter::from_fn(move || {
            if page.len() == 0 {
                page = match self.store.changes(&filter) {
                    Ok(changes) => changes.into_iter(),
                    Err(error) => return Some(Err(error)),
                };
            }
            let change = page.next()?;
            filter.before = Some(change.id);
            Some(Ok(change))
        })
    }
}

/// One change, as lines.
struct Step<'a> {
    change: &'a Rc<Change>,
    before: Vec<&'a [u8]>,
    after: Vec<&'a [u8]>,
    /// With whether each only changed layout, and the lines that it added.
    hunks: Vec<(Hunk, bool, Block)>,
}

impl<'a> Step<'a> {
    fn new(change: &'a Rc<Change>, before: &'a [u8], after: &'a [u8]) -> Self {
        let (before, after) = (lines(before), lines(after));
        let describe = |hunk: Hunk| {
            let (old, new) = (&before[hunk.before.clone()], &after[hunk.after.clone()]);
            if change.kind == ChangeKind::Edit {
                return (hunk, false, Rc::default());
            }
            let is_layout = !old.is_empty() && skeleton(&old.concat()) == skeleton(&new.concat());
            (hunk, is_layout, Rc::new(new.iter().map(|line| line.to_vec()).collect()))
        };
        let hunks = hunks(&before, &after).into_iter().map(describe).collect();
        Self { change, before, after, hunks }
    }

    /// Takes a search one change back, and says whether it goes on.
    fn follow(&self, search: &mut Search, owner: &mut Owner) -> bool {
        const PATIENCE: usize = 64;
        match search {
            Search::At(line) => {
                let index = self.hunks.partition_point(|(hunk, ..)| hunk.after.start <= *line);
                let Some((hunk, is_layout, block)) = self.hunks[..index].last() else {
                    return true;
                };
                if *line >= hunk.after.end {
                    *line = *line - hunk.after.end + hunk.before.end;
                    return true;
                }
                let offset = *line - hunk.after.start;
                *owner = Some(self.change.clone());
                *search = match self.change.kind {
                    ChangeKind::Edit => return false,
                    // Formatting leaves a line with whoever wrote its words.
                    _ if *is_layout => Search::At(
                        hunk.before.start + offset * hunk.before.len() / hunk.after.len(),
                    ),
                    ChangeKind::Shell | ChangeKind::External => {
                        Search::Returned { block: block.clone(), offset, patience: PATIENCE }
                    }
                    _ => Search::Returned {
                        block: Rc::new(vec![self.after[*line].to_vec()]),
                        offset: 0,
                        patience: PATIENCE,
                    },
                };
                true
            }
            Search::Returned { block, offset, patience } => {
                let found = self.hunks.iter().find_map(|(hunk, ..)| {
                    let removed = &self.before[hunk.before.clone()];
                    let start =
                        removed.windows(block.len()).position(|window| window == &block[..])?;
                    Some(hunk.before.start + start + *offset)
                });
                *patience -= 1;
                let goes_on = found.is_some() || *patience > 0;
                if let Some(line) = found {
                    (*search, *owner) = (Search::At(line), None);
                }
                goes_on
            }
        }
    }

    /// Each removed line, and whether other lines took its place.
    fn removals(&self) -> impl Iterator<Item = (&'a [u8], bool)> {
        self.hunks.iter().flat_map(|(hunk, ..)| {
            self.before[hunk.before.clone()].iter().map(|line| (*line, !hunk.after.is_empty()))
        })
    }
}

impl Difference {
    /// Where a line's replacement was itself replaced by someone else, its removal is theirs now.
    fn pass_on_replacements(&mut self, replaced: Vec<usize>) {
        let agent = |owner: &Owner| owner.as_ref().and_then(|change| change.agent.clone());
        for line in replaced {
            let hunk = &self.hunks[self.hunks.partition_point(|hunk| hunk.before.end <= line)];
            let mut successors = self.added.range(hunk.after.clone()).map(|(_, owner)| owner);
            let remover = agent(&self.removed[&line]);
            if let Some(first) = successors
                .clone()
                .next()
                .filter(|_| successors.all(|owner| agent(owner) != remover))
            {
                self.removed.insert(line, first.clone());
            }
        }
    }

    /// Every change that has a part in the difference, newest first.
    pub fn changes(&self) -> Vec<Change> {
        self.collect(self.added.values().chain(self.removed.values()))
    }

    /// Those that added to the file.
    pub fn additions(&self) -> Vec<Change> {
        self.collect(self.added.values())
    }

    pub fn additions_where(&self, keep: impl Fn(&[u8]) -> bool) -> Vec<Change> {
        let current = self.current.lines();
        self.collect(
            self.added.iter().filter(|(line, _)| keep(current[**line])).map(|(_, owner)| owner),
        )
    }

    fn collect<'a>(&'a self, owners: impl Iterator<Item = &'a Owner>) -> Vec<Change> {
        let by_id: BTreeMap<_, &Change> = owners
            .flatten()
            .map(Rc::as_ref)
            .chain(&self.whole)
            .map(|change| (change.id, change))
            .collect();
        by_id.into_values().rev().cloned().collect()
    }

    /// The other version with only the chosen changes' part of the difference.
    pub fn only(&self, is_chosen: impl Fn(&Change) -> bool) -> Content {
        let chosen = |owner: &Owner| owner.as_deref().is_some_and(&is_chosen);
        if self.hunks.is_empty() {
            return if self.whole.first().is_some_and(&is_chosen) {
                &self.current
            } else {
                &self.other
            }
            .clone();
        }
        if self.added.values().chain(self.removed.values()).all(chosen) {
            return self.current.clone();
        }
        if !self.added.values().chain(self.removed.values()).any(chosen) {
            return self.other.clone();
        }
        let (other, current) = (self.other.lines(), self.current.lines());
        let (mut out, mut at): (Vec<&[u8]>, _) = (Vec::new(), 0);
        for hunk in &self.hunks {
            out.extend(&other[at..hunk.before.start]);
            at = hunk.before.end;
            let removed: Vec<_> = hunk
                .before
                .clone()
                .map(|line| (chosen(&self.removed[&line]), other[line]))
                .collect();
            let added: Vec<_> = hunk
                .after
                .clone()
                .map(|line| (chosen(&self.added[&line]), current[line]))
                .collect();
            interleave(&removed, &added, &mut out);
        }
        out.extend(&other[at..]);
        // A last line without its line end may no longer be last.
        let mut bytes = Vec::new();
        for line in out {
            if bytes.last().is_some_and(|last| *last != b'\n') {
                bytes.push(b'\n');
            }
            bytes.extend_from_slice(line);
        }
        Content::new(bytes)
    }
}

/// Keeps the removed lines that are not chosen and the added lines that are, pairing runs of
/// removals with the runs of additions that replaced them.
fn interleave<'a>(
    removed: &[(bool, &'a [u8])],
    added: &[(bool, &'a [u8])],
    out: &mut Vec<&'a [u8]>,
) {
    let mut removed: std::collections::VecDeque<_> = removed.chunk_by(|a, b| a.0 == b.0).collect();
    let keep = |run: &[(bool, &'a [u8])], out: &mut Vec<_>| {
        out.extend(run.iter().filter(|(chosen, _)| !chosen).map(|(_, line)| *line))
    };
    for run in added.chunk_by(|a, b| a.0 == b.0) {
        let is_chosen = run[0].0;
        if let Some(partner) = removed.iter().take(2).position(|other| other[0].0 == is_chosen) {
            removed.drain(..=partner).for_each(|run| keep(run, out));
        }
        out.extend(run.iter().filter(|_| is_chosen).map(|(_, line)| *line));
    }
    removed.into_iter().for_each(|run| keep(run, out));
}
