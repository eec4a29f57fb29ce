//! Notices when a write takes away uncommitted work that its writer had not seen.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use mflow_protocol::{AgentId, Change, ChangeId, ChangeKind, FileHistory, Result};
use mflow_text::layout::{Leeway, reformatted};
use mflow_text::{Content, Hunk, hunks, merge, words};

use super::mending::Mending;
use super::{Blame, Load, Pending};

/// Going from `from` to `to` would bring back what the victims lost.
#[derive(Clone)]
pub struct Loss {
    /// `None` is a person, or an unsure author.
    pub victims: BTreeSet<Option<AgentId>>,
    /// The agents that the unsure changes among the lost ones may be from.
    pub candidates: BTreeSet<AgentId>,
    pub from: Content,
    pub to: Content,
}

/// A change that is about to be journaled.
pub struct Write<'a> {
    /// Absent where it is unsure.
    pub writer: Option<&'a AgentId>,
    pub candidates: &'a [AgentId],
    pub kind: ChangeKind,
    /// The file as its writer knew it.
    pub seen: &'a Content,
    pub before: &'a Content,
    pub after: &'a Content,
    /// A command that was taken for the last change's author has turned out not to be the only writer.
    pub is_contested: bool,
}

/// How much of a change must go for that to be a loss.
#[derive(Clone, Copy, PartialEq)]
enum Risk {
    /// The two are the same author's, as far as anyone can tell.
    None,
    /// They may be, so only a return to the state before it is suspect.
    Reverted,
    /// They may be, and a codemod that keeps most of its words is no stale copy.
    Replaced,
    AnyLine,
}

impl Write<'_> {
    fn risk_to(&self, change: &Change) -> Risk {
        let worker = change.worker().filter(|worker| !worker.is_person());
        match (worker, self.writer) {
            _ if change.kind == ChangeKind::Git => Risk::None,
            (Some(worker), Some(writer)) if worker == writer => Risk::None,
            (Some(worker), None) if self.candidates.contains(worker) => Risk::Replaced,
            (Some(_), _) => Risk::AnyLine,
            (None, Some(_)) => Risk::Replaced,
            (None, None)
                if self.candidates != change.candidates
                    || self.candidates.len() > 1
                    || self.is_contested =>
            {
                Risk::Replaced
            }
            (None, None) if self.candidates.is_empty() => Risk::None,
            (None, None) => Risk::Reverted,
        }
    }

    /// Whether anything of `change` could count as lost by this write.
    pub fn threatens(&self, change: &Change) -> bool {
        self.risk_to(change) != Risk::None
    }
}

pub fn find_loss(
    write: &Write<'_>,
    history: &FileHistory,
    pending: &[Pending],
    load: Load<'_>,
) -> Result<Option<Loss>> {
    let at_risk: Vec<_> =
        pending.iter().map(|it| &it.change).filter(|it| write.threatens(it)).collect();
    let Some(oldest) = at_risk.first() else { return Ok(None) };
    let changes = &history.changes[history.changes.partition_point(|it| it.id < oldest.id)..];
    let is_text = |content: &Content| content.exists() && content.text().is_some();
    let (lost, [from, to]) = match is_text(write.before) && is_text(write.after) {
        true => lost_lines(write, &at_risk, &Blame::after(changes, load)?, load)?,
        false => (
            lost_whole(write, &at_risk, changes, load)?,
            [write.after.clone(), write.before.clone()],
        ),
    };
    Ok((!lost.is_empty()).then(|| Loss {
        victims: lost.iter().map(|it| it.worker().filter(|it| !it.is_person()).cloned()).collect(),
        candidates: lost.iter().flat_map(|it| it.candidates.clone()).collect(),
        from,
        to,
    }))
}

/// For a file that was deleted, or can't be compared by lines.
fn lost_whole<'a>(
    write: &Write<'_>,
    at_risk: &[&'a Change],
    changes: &[Change],
    load: Load<'_>,
) -> Result<Vec<&'a Change>> {
    let is_text = write.before.text().is_some();
    let present: HashSet<_> = match is_text {
        true => {
            let (owners, seen) = (Blame::after(changes, load)?.owners, write.seen.line_set());
            let unseen =
                write.before.lines().into_iter().zip(owners).filter(|it| !seen.contains(it.0));
            unseen.filter_map(|(_, owner)| owner).collect()
        }
        false => {
            at_risk.iter().filter(|it| it.after == write.before.version()).map(|it| it.id).collect()
        }
    };
    // Programs rewrite their databases, and remove their temporary files, all day.
    let counts = |change: &&Change| match write.risk_to(change) {
        Risk::Reverted => false,
        Risk::Replaced => is_text || change.worker().or(write.writer).is_some(),
        _ => true,
    };
    Ok(at_risk.iter().copied().filter(|it| present.contains(&it.id)).filter(counts).collect())
}

/// One change that is at risk, as lines.
struct Work<'a> {
    change: &'a Change,
    before: Content,
    after: Content,
}

impl Work<'_> {
    /// The lines that it took out of the file.
    fn removed(&self) -> HashSet<&[u8]> {
        let has = self.after.line_counts();
        let had = self.before.line_counts().into_iter();
        had.filter(|(line, count)| has.get(line) < Some(count)).map(|(line, _)| line).collect()
    }

    /// What it took out for each run of lines that it put in another's place.
    fn replacements(&self) -> Vec<(Vec<u8>, Content)> {
        let (old, new) = (self.before.lines(), self.after.lines());
        let replacing = hunks(&old, &new).into_iter().filter(|it| !it.before.is_empty());
        replacing
            .map(|it| (new[it.after].concat(), Content::new(old[it.before].concat())))
            .collect()
    }

    /// The words that it brought into these `lines` of its own.
    fn fresh_words<'l>(&self, lines: &[&'l [u8]]) -> Vec<&'l [u8]> {
        let old: HashSet<_> = self.removed().into_iter().flat_map(words).collect();
        lines.iter().copied().flat_map(words).filter(|word| !old.contains(word)).collect()
    }

    /// Whether `new`, in place of these `lines` of its own, has most of the words that it brought.
    fn survives(&self, lines: &[&[u8]], new: &[&[u8]]) -> bool {
        let new: HashSet<_> = new.iter().copied().flat_map(words).collect();
        let mut brought = self.fresh_words(lines);
        if brought.is_empty() {
            brought = lines.iter().copied().flat_map(words).collect();
        }
        2 * brought.iter().filter(|word| new.contains(*word)).count() >= brought.len().max(1)
    }

    /// Whether it brought any, and `new` has every one.
    fn is_whole_in(&self, lines: &[&[u8]], new: &[&[u8]]) -> bool {
        let new: HashSet<_> = new.iter().copied().flat_map(words).collect();
        let brought = self.fresh_words(lines);
        !brought.is_empty() && brought.iter().all(|word| new.contains(word))
    }
}

/// The changes that lose lines, and two versions whose difference puts those back.
fn lost_lines<'a>(
    write: &Write<'_>,
    at_risk: &[&'a Change],
    blame: &Blame,
    load: Load<'_>,
) -> Result<(Vec<&'a Change>, [Content; 2])> {
    /// Among how many changes a deleted line that is back is looked for.
    const DELETIONS: usize = 32;
    let (old, new) = (write.before.lines(), write.after.lines());
    let (had, has, seen) =
        (write.before.line_counts(), write.after.line_counts(), write.seen.line_counts());
    let is_gone = |line: &[u8]| {
        !line.trim_ascii().is_empty() && has.get(line).max(seen.get(line)) < had.get(line)
    };
    let is_back = |line: &[u8]| has.get(line) > had.get(line);
    let leeway = if write.kind == ChangeKind::Shell { Leeway::ImportFixer } else { Leeway::Anyone };
    let layout = reformatted(&at_risk[0].path, write.before, write.after, leeway);
    let is_formatted = |line: usize| {
        layout
            .get(layout.partition_point(|it| it.before.end <= line))
            .is_some_and(|it| it.before.contains(&line))
    };
    let all = hunks(&old, &new);

    let mut touched = BTreeMap::<ChangeId, Vec<(&Hunk, Vec<usize>)>>::new();
    for hunk in &all {
        let mut by_owner = HashMap::<_, Vec<_>>::new();
        for line in hunk.before.clone().filter(|line| is_gone(old[*line])) {
            by_owner.entry(blame.owners.get(line).copied().flatten()).or_default().push(line);
        }
        for (owner, lines) in by_owner {
            owner
                .into_iter()
                .for_each(|id| touched.entry(id).or_default().push((hunk, lines.clone())));
        }
    }
    let (mut lost, mut stale, mut replaced) = (Vec::new(), HashSet::new(), HashMap::new());
    for (age, change) in at_risk.iter().copied().rev().enumerate() {
        let dropped = touched.get(&change.id).map_or(&[][..], Vec::as_slice);
        if dropped.is_empty() && age >= DELETIONS {
            continue;
        }
        let work = Work { change, before: load(change.before)?, after: load(change.after)? };
        let (risk, removed) = (write.risk_to(work.change), work.removed());
        let returns =
            |line: &&[u8]| removed.contains(*line) && is_back(line) && words(line).next().is_some();
        let drops = |(hunk, lines): &(&Hunk, Vec<usize>)| {
            let put = &new[hunk.after.clone()];
            let taken: Vec<_> =
                lines.iter().filter(|at| !is_formatted(**at)).map(|at| old[*at]).collect();
            // As `sed` does, a command may have changed each line where it stands.
            let is_edited_in_place = || {
                let in_their_place = lines.iter().map(|at| put[at - hunk.before.start]);
                write.writer.is_some() && put.len() == hunk.before.len() && {
                    let new: Vec<_> = in_their_place.collect();
                    !new.iter().any(returns) && work.is_whole_in(&taken, &new)
                }
            };
            let is_kept = taken.is_empty()
                || (risk == Risk::Replaced && work.survives(&taken, put))
                || is_edited_in_place();
            !is_kept || (put.iter().any(returns) && write.kind != ChangeKind::Shell)
        };
        let brings_back = || {
            let is_unseen =
                |line: &&[u8]| write.writer.is_none() || seen.get(*line) > had.get(*line);
            let (before, after) = (work.before.lines(), work.after.lines());
            let deleted = hunks(&before, &after).into_iter().filter(|it| it.after.is_empty());
            deleted.map(|it| &before[it.before]).any(|block| {
                let is_in = |hunk: &Hunk| {
                    new[hunk.after.clone()].windows(block.len()).any(|it| it == block)
                };
                block.iter().any(|line| returns(line) && is_unseen(line)) && all.iter().any(is_in)
            })
        };
        let is_reverted = || {
            let distance = |from: &Content| -> usize {
                hunks(&from.lines(), &new).iter().map(|it| it.before.len() + it.after.len()).sum()
            };
            merge(&work.after, write.after, &work.before).equals(write.after)
                || (!work.before.lines().is_empty()
                    && distance(&work.before) < distance(&work.after))
        };
        if (dropped.iter().any(drops) || brings_back()) && (risk != Risk::Reverted || is_reverted())
        {
            stale.extend(removed.iter().map(|line| line.to_vec()));
            replaced.extend(work.replacements());
            lost.push(change);
        }
    }

    let is_lost =
        |line: &usize| lost.iter().any(|it| blame.owners.get(*line) == Some(&Some(it.id)));
    let stays = |line: &[u8]| !(stale.contains(line) && is_back(line));
    let mut mending = Mending::new(&old, &new, &replaced, &stays);
    for hunk in &all {
        mending.add(hunk, &hunk.before.clone().filter(is_lost).collect::<Vec<_>>());
    }
    Ok((lost, mending.finish()))
}
