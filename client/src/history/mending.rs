//! Builds the two versions whose difference puts lost lines back into a file.

use std::collections::HashMap;
use std::ops::Range;

use mflow_text::{Content, Hunk};

type Line<'a> = &'a [u8];

pub struct Mending<'a> {
    /// The file before and after the write that lost them.
    old: &'a [Line<'a>],
    new: &'a [Line<'a>],
    /// What the lost work took out, by the lines that it put there.
    replaced: &'a HashMap<Vec<u8>, Content>,
    /// False for a line that the lost work had taken out, and the write brought back.
    stays: &'a dyn Fn(Line<'_>) -> bool,
    from: Vec<Line<'a>>,
    to: Vec<Line<'a>>,
    /// How much of `new` they cover.
    at: usize,
}

impl<'a> Mending<'a> {
    pub fn new(
        old: &'a [Line<'a>],
        new: &'a [Line<'a>],
        replaced: &'a HashMap<Vec<u8>, Content>,
        stays: &'a dyn Fn(Line<'_>) -> bool,
    ) -> Self {
        Self { old, new, replaced, stays, from: Vec::new(), to: Vec::new(), at: 0 }
    }

    /// Takes the write's hunks in order, each with the numbers of its lost lines.
    pub fn add(&mut self, Hunk { before, after }: &Hunk, lost: &[usize]) {
        self.copy_up_to(after.start, &|_| true);
        let runs = || lost.chunk_by(|line, next| line + 1 == *next);
        for run in runs() {
            let run = run[0]..run[0] + run.len();
            // It goes back about as far into the hunk as it was.
            let place = after.start + (run.start - before.start) * after.len() / before.len();
            let (taken, put) = match before.len() == after.len() {
                true => (run.clone(), place..place + run.len()),
                false if runs().nth(1).is_none() => (before.clone(), after.clone()),
                // Nothing says which of the new lines stand for this run.
                false => (run.clone(), place..place),
            };
            let Some(original) = self.rewritten_by_both(&run, &put) else {
                self.copy_up_to(place, self.stays);
                self.to.extend(&self.old[run]);
                continue;
            };
            // Going from what both sides rewrote makes putting the work back a conflict.
            self.copy_up_to(put.start, self.stays);
            self.from.extend(&self.old[taken.start..run.start]);
            self.from.extend(original.lines());
            self.from.extend(&self.old[run.end..taken.end]);
            self.to.extend(&self.old[taken]);
            self.at = put.end;
        }
        self.copy_up_to(after.end, self.stays);
    }

    /// The lines that both `run` of the old file and `put` of the new one took the place of.
    fn rewritten_by_both(&self, run: &Range<usize>, put: &Range<usize>) -> Option<&'a Content> {
        let original = self.replaced.get(&self.old[run.clone()].concat())?;
        let lines = &self.new[put.clone()];
        let is_new = !lines.is_empty() && lines.iter().all(|line| (self.stays)(line));
        is_new.then_some(original)
    }

    fn copy_up_to(&mut self, end: usize, stays: &dyn Fn(Line<'_>) -> bool) {
        let lines = &self.new[self.at..end];
        self.from.extend(lines);
        self.to.extend(lines.iter().filter(|line| stays(line)));
        self.at = end;
    }

    pub fn finish(mut self) -> [Content; 2] {
        self.copy_up_to(self.new.len(), &|_| true);
        [self.from, self.to].map(|lines| {
            let mut bytes = Vec::new();
            for line in lines {
                // A last line without its line end may no longer be last.
                bytes.extend(bytes.last().is_some_and(|last| *last != b'\n').then_some(b'\n'));
                bytes.extend(line);
            }
            Content::new(bytes)
        })
    }
}
