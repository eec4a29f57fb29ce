//! Follows a file's lines through its changes, to tell which change wrote each.

use std::collections::{HashMap, HashSet};

use mflow_protocol::{AgentId, Change, ChangeId, ChangeKind, Result, Version};
use mflow_text::{Content, Hunk, hunks};

use super::Load;
use super::steps::layout_of;

/// `None` for a line that is older than the changes followed, or whose change can't be told.
type Owner = Option<ChangeId>;

pub struct Blame {
    content: Content,
    pub owners: Vec<Owner>,
    /// The lines that went, by their text, in case they come back.
    removed: HashMap<Vec<u8>, Vec<Owner>>,
    /// The versions that a later change returns to, once they have been passed.
    returns: HashMap<Version, Option<Vec<Owner>>>,
    /// Set while the bytes of the versions are gone: the one who made all of those changes, if one did.
    gap: Option<Option<AgentId>>,
}

impl Blame {
    /// The state before the first of `changes`, which are then to be followed.
    pub fn before(changes: &[Change], load: Load<'_>) -> Result<Self> {
        let content = changes.first().map_or(Ok(Content::ABSENT), |first| load(first.before))?;
        let returns =
            changes.iter().filter(|it| brings_back(it)).map(|it| (it.after, None)).collect();
        Ok(Self {
            owners: vec![None; content.lines().len()],
            gap: content.bytes().is_none().then_some(None),
            content,
            removed: HashMap::new(),
            returns,
        })
    }

    /// The state after all of `changes`.
    pub fn after(changes: &[Change], load: Load<'_>) -> Result<Self> {
        let mut blame = Self::before(changes, load)?;
        changes.iter().try_for_each(|change| blame.follow(change, load))?;
        Ok(blame)
    }

    pub fn follow(&mut self, change: &Change, load: Load<'_>) -> Result<()> {
        if let Some(passed) = self.returns.get_mut(&self.content.version()) {
            *passed = Some(self.owners.clone());
        }
        let after = load(change.after)?;
        let is_one_authors = self
            .gap
            .take()
            .is_none_or(|author| author.is_some() && author.as_ref() == change.worker());
        if after.bytes().is_none() {
            self.gap = Some(change.worker().filter(|_| is_one_authors).cloned());
            return Ok(());
        }
        let mut owners = self.owners_in(change, &after);
        for owner in owners.iter_mut().filter(|_| !is_one_authors) {
            owner.take_if(|id| *id == change.id);
        }
        let earlier = self.returns.get(&change.after).cloned().flatten();
        self.owners = earlier.filter(|_| brings_back(change)).unwrap_or(owners);
        self.content = after;
        Ok(())
    }

    fn owners_in(&mut self, change: &Change, after: &Content) -> Vec<Owner> {
        let (old, new) = (self.content.lines(), after.lines());
        let mut stretches = layout_of(change, &self.content, after);
        let is_within = |hunk: &Hunk, outer: &Hunk| {
            hunk.before.start <= outer.before.end
                && outer.before.start <= hunk.before.end
                && hunk.after.start <= outer.after.end
                && outer.after.start <= hunk.after.end
        };
        let mut others = hunks(&old, &new);
        others.retain(|hunk| {
            let next = stretches.partition_point(|it| it.before.end < hunk.before.start);
            !stretches.get(next).is_some_and(|outer| is_within(hunk, outer))
        });
        let layout: HashSet<_> =
            stretches.iter().map(|it| (it.before.clone(), it.after.clone())).collect();
        for line in others.iter().flat_map(|hunk| hunk.before.clone()).rev() {
            self.removed.entry(old[line].to_vec()).or_default().push(self.owners[line]);
        }
        stretches.extend(others);
        stretches.sort_by_key(|hunk| (hunk.before.start, hunk.after.start));

        let (mut owners, mut at) = (Vec::with_capacity(new.len()), 0);
        for Hunk { before, after } in stretches {
            owners.extend(&self.owners[at..before.start]);
            at = before.end;
            let is_layout = layout.contains(&(before.clone(), after.clone()));
            for (offset, line) in new[after.clone()].iter().enumerate() {
                owners.push(if is_layout {
                    // Formatting leaves a line with whoever wrote its words.
                    let same = before.clone().find(|at| old[*at] == *line);
                    let from = same.unwrap_or(before.start + offset * before.len() / after.len());
                    self.owners.get(from).or(self.owners.last()).copied().flatten()
                } else {
                    let earlier = self.removed.get_mut(*line).filter(|_| brings_back(change));
                    earlier.and_then(Vec::pop).unwrap_or(Some(change.id))
                });
            }
        }
        owners.extend(&self.owners[at..]);
        owners
    }
}

/// Whether the lines that it adds were written earlier.
fn brings_back(change: &Change) -> bool {
    !change.reversal.is_empty()
        || matches!(change.kind, ChangeKind::Git | ChangeKind::Repair | ChangeKind::Restore)
}
