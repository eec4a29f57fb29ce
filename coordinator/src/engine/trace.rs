//! Traces the lines by which two versions differ back to the changes that made them.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use mflow_protocol::{Change, ChangeId, ChangeKind, Result};

use super::Engine;
use crate::store::{File, Filter, Store};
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

        let mut history = History::of(file, None);
        let mut after = current.clone();
        for _ in 0..depth {
            let Some(change) =
                history.next(&self.store)?.filter(|change| change.after == after.version())
            else {
                break;
            };
            let change = Rc::new(change);
            if after == *other {
                // Only what went away and came back can have been written before this.
                searches.retain(|(_, search)| matches!(search, Search::Returned { .. }));
                if difference.whole.iter().any(|change| change.kind == ChangeKind::Edit)
                    || current == other
                {
                    break;
                }
            }
            let before = self.store.content(change.before)?;
            let source = if after.exists() {
                self.store.other_end_of_move(history.tree(), &change)?
            } else {
                None
            };
            if difference.hunks.is_empty() {
                difference.whole.push((*change).clone());
            } else if let (Some(old), Some(new), None) = (before.text(), after.text(), &source) {
                let mut step = Step::new(&change, old, new);
                searches.retain_mut(|(line, search)| {
                    step.follow(search, difference.added.entry(*line).or_default())
                });
                difference.note_removals(&step, &mut gone);
            } else {
                // Until an earlier author is found, whatever is left is put down to this change.
                for (line, _) in
                    searches.iter().filter(|(_, search)| matches!(search, Search::At(_)))
                {
                    difference.added.entry(*line).or_default().get_or_insert(change.clone());
                }
                let Some(source) = source else { break };
                history =
                    History::of(&File { tree: file.tree, path: source.path }, Some(source.id));
                continue;
            }
            if !difference.hunks.is_empty()
                && searches.is_empty()
                && gone.values().all(Vec::is_empty)
            {
                break;
            }
            after = before;
        }
        Ok(difference)
    }
}

/// The changes to one file, newest first, read a page at a time.
struct History {
    filter: Filter,
    page: std::vec::IntoIter<Change>,
}

impl History {
    fn of(file: &File, before: Option<ChangeId>) -> Self {
        const PAGE: usize = 32;
        Self {
            filter: Filter { limit: Some(PAGE), before, ..Filter::applied(file, ChangeId(0)) },
            page: Vec::new().into_iter(),
        }
    }

    fn tree(&self) -> u32 {
        self.filter.tree
    }

    fn next(&mut self, store: &Store) -> Result<Option<Change>> {
        if self.page.len() == 0 {
            self.page = store.changes(&self.filter)?.into_iter();
        }
        Ok(self.page.next().inspect(|change| self.filter.before = Some(change.id)))
    }
}

/// One change, as lines.
struct Step<'a> {
    change: &'a Rc<Change>,
    before: Vec<&'a [u8]>,
    after: Vec<&'a [u8]>,
    /// With whether each only changed layout, and the lines that it added.
    hunks: Vec<(Hunk, bool, Block)>,
    /// Where it removed each block that has been looked for, so that a block's lines share the search.
    /// The block is held so that no other can take its address.
    removals: HashMap<*const Vec<Vec<u8>>, (Block, Option<usize>)>,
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
        Self { change, before, after, hunks, removals: HashMap::new() }
    }

    /// Takes a search one change back, and says whether it goes on.
    fn follow(&mut self, search: &mut Search, owner: &mut Owner) -> bool {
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
                let (_, start) = self.removals.entry(Rc::as_ptr(block)).or_insert_with(|| {
                    let start = self.hunks.iter().find_map(|(hunk, ..)| {
                        let mut windows = self.before[hunk.before.clone()].windows(block.len());
                        Some(hunk.before.start + windows.position(|window| window == &block[..])?)
                    });
                    (block.clone(), start)
                });
                let found = start.map(|start| start + *offset);
                *patience -= 1;
                let goes_on = found.is_some() || *patience > 0;
                if let Some(line) = found {
                    (*search, *owner) = (Search::At(line), None);
                }
                goes_on
            }
        }
    }
}

impl Difference {
    /// `gone` has the lines of the other version whose remover is still sought, by their text.
    fn note_removals(&mut self, step: &Step<'_>, gone: &mut HashMap<&[u8], Vec<usize>>) {
        // Taking a line out again, as a restore may, leaves its removal with whoever first made it.
        let is_first_hand = matches!(step.change.kind, ChangeKind::Edit | ChangeKind::Shell);
        let removed = step.hunks.iter().flat_map(|(hunk, ..)| &step.before[hunk.before.clone()]);
        for text in removed.filter(|_| step.change.agent.is_some()) {
            let Some(lines) = gone.get_mut(*text) else { continue };
            let is_open = |line: &&usize| self.removed[*line].is_none();
            let line =
                if is_first_hand { lines.pop() } else { lines.iter().rfind(is_open).copied() };
            self.removed.extend(line.map(|line| (line, Some(step.change.clone()))));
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

    pub fn additions_where(&self, mut keep: impl FnMut(&Change, &[u8]) -> bool) -> Vec<Change> {
        let current = self.current.lines();
        let is_kept = |(line, owner): &(&usize, &Owner)| {
            owner.as_ref().is_some_and(|change| keep(change, current[**line]))
        };
        self.collect(self.added.iter().filter(is_kept).map(|(_, owner)| owner))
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
