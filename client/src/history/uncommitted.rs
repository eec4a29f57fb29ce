//! Which of a file's changes a commit lacks.

use std::collections::{BTreeMap, BTreeSet};

use mflow_platform::git::{Committed, Reader};
use mflow_protocol::{Change, ChangeId, ChangeKind, FileHistory, Move, Result, Reversal, Version};
use mflow_text::{Content, Hunk, hunks, merge, words};

use super::Load;
use super::anchor::{Anchor, Search};
use super::rewritten::{Formatted, dropped, follows_git, reopened};
use super::steps::splice;

/// A change that is in the file and not in the commit.
#[derive(Clone, Debug)]
pub struct Pending {
    pub change: Change,
    /// Set where it takes this committed change out again.
    pub reverses: Option<ChangeId>,
    /// Where the commit has some of its hunks, what the others alone make of its `before`.
    pub rest: Option<Content>,
}

impl Pending {
    pub fn plain(change: &Change) -> Self {
        Self { change: change.clone(), reverses: None, rest: None }
    }

    /// What committing it adds to the commit's changes.
    pub fn effect(&self) -> Reversal {
        match self.reverses {
            Some(id) => Reversal { undoes: vec![id], redoes: Vec::new() },
            None => Reversal { undoes: Vec::new(), redoes: vec![self.change.id] },
        }
    }
}

pub struct Uncommitted<'a> {
    pub history: &'a FileHistory,
    /// Oldest first. What was undone, stashed or thrown away is not among them.
    pub pending: Vec<Pending>,
    /// The committed file as it once was on disk, if it ever was.
    pub base: Option<Version>,
    /// Where it never was, the committed file, with LF for line ends.
    pub mixed: Option<Content>,
    anchor: Anchor,
    /// How much more often this file's own changes put each change in than take it out.
    counts: BTreeMap<ChangeId, i64>,
}

impl<'a> Uncommitted<'a> {
    /// For a folder with no repository.
    pub fn all(history: &'a FileHistory) -> Self {
        Self::after(history, Anchor::default())
    }

    /// `commit` is `None` before the first.
    pub fn find(
        history: &'a FileHistory,
        commit: Option<&str>,
        git: &mut Reader,
        load: Load<'_>,
    ) -> Result<Self> {
        if history.changes.is_empty() {
            return Ok(Self::all(history));
        }
        let committed = git.committed(commit, &history.path)?;
        let mut search = Search { history, git, load };
        let positions = search.positions_of(&committed)?;
        let found = match search.exact(commit, &committed, &positions)? {
            None => Self::by_content(history, &mut search, &committed)?,
            Some(anchor) => {
                let position = history.changes.partition_point(|it| it.id <= anchor.through);
                let is_exact = anchor.except.is_empty() && positions.contains(&position);
                Self {
                    base: is_exact.then(|| search.state(position).0),
                    ..Self::after(history, anchor)
                }
            }
        };
        let mixed = found.base.is_none().then(|| committed.content.with_lf());
        Self { mixed, ..found }.reconciled(&committed.content, load)
    }

    /// Corrects the order of the journal by the lines, where git's history has been rewritten.
    fn reconciled(mut self, committed: &Content, load: Load<'_>) -> Result<Self> {
        let is_rewrite = |it: &Change| it.kind == ChangeKind::Git && it.id > self.anchor.through;
        if self.base.is_some()
            && !self.history.changes.iter().any(is_rewrite)
            && !self.pending.iter().any(|it| follows_git(self.history, it))
        {
            return Ok(self);
        }
        let formatted = Formatted::of(self.history, load);
        let gone = dropped(self.history, &self.pending, &formatted, load)?;
        self.pending.retain(|it| !gone.contains(&it.change.id));
        // Without the file, the commit says nothing of its lines.
        if !committed.exists() {
            return Ok(self);
        }
        for change in reopened(self.history, &self.pending, committed, &formatted, load)? {
            self.anchor.except = [self.anchor.except, change.inverse()].into_iter().collect();
            *self.counts.entry(change.id).or_default() += 1;
            self.pending.push(Pending::plain(change));
        }
        self.pending.sort_by_key(|it| it.change.id);
        Ok(self)
    }

    /// The blob is one that the file has never been, as after `git add -p` or a pull. This starts
    /// from the last commit that can be placed, and looks for each later change in the blob.
    fn by_content(
        history: &'a FileHistory,
        search: &mut Search<'_>,
        committed: &Committed,
    ) -> Result<Self> {
        const EARLIER_COMMITS: usize = 8;
        let (blob, mut earlier, mut arrived) =
            (Committed::name(committed.entry.as_ref()), Vec::new(), None);
        for run in history.changes.chunk_by(|a, b| a.head == b.head) {
            let then = search.blob_in(run[0].head.as_deref())?;
            if then == blob && run[0].head.is_some() {
                arrived = Some(run[0].id);
                break;
            }
            earlier.push((then, run[0].head.as_deref()));
        }
        let is_earlier = |id: ChangeId| arrived.is_none_or(|arrived| id < arrived);
        earlier.dedup_by(|a, b| a.0 == b.0);
        let receipt = history.receipts.iter().rfind(|receipt| is_earlier(receipt.at));
        let mut anchor =
            receipt.map_or(Anchor { through: search.id_at(0), ..Anchor::default() }, Anchor::from);
        for (_, head) in earlier.into_iter().rev().take(EARLIER_COMMITS) {
            let then = search.git.committed(head, &history.path)?;
            let positions = search.positions_of(&then)?;
            if let Some(found) =
                search.exact(head, &then, &positions)?.filter(|it| is_earlier(it.through))
            {
                anchor = if found.through > anchor.through { found } else { anchor };
                break;
            }
        }

        let comparable = |content: Content| match committed.conversion.is_of_line_ends() {
            true => content.with_lf(),
            false => content,
        };
        let mut rest = comparable(committed.content.clone());
        let (mut found, mut parts) = (vec![anchor.except.clone()], BTreeMap::new());
        for pending in Self::after(history, anchor.clone()).pending.iter().rev() {
            let Change { id, before, after, .. } = pending.change;
            let (before, after) =
                (comparable((search.load)(before)?), comparable((search.load)(after)?));
            if is_earlier(id) && before != after && merge(&before, &rest, &after).equals(&rest) {
                rest = merge(&after, &rest, &before).content;
                found.push(pending.effect());
            } else if is_earlier(id) {
                let versions = [pending.change.before, pending.change.after].map(search.load);
                let is_committed =
                    |part: &Content| merge(&before, &rest, &comparable(part.clone())).equals(&rest);
                let [old, new] = versions;
                if let Some(part) = without_committed(&old?, &new?, is_committed) {
                    // The earlier changes are looked for as they were before this one, as it may be formatting.
                    rest = merge(&after, &rest, &comparable(part.clone())).clean().unwrap_or(rest);
                    parts.insert(id, part);
                }
            }
        }
        let mut all =
            Self::after(history, Anchor { except: found.into_iter().collect(), ..anchor });
        all.pending.iter_mut().for_each(|it| it.rest = parts.remove(&it.change.id));
        Ok(all)
    }

    fn after(history: &'a FileHistory, anchor: Anchor) -> Self {
        let changes = &history.changes;
        let (mut reversed_by, mut effects) = (BTreeMap::new(), Vec::new());
        for change in changes.iter().filter(|change| change.id > anchor.through) {
            reversed_by.extend(change.reversal.undoes.iter().map(|id| (*id, change)));
            effects.push(effect(changes, change));
        }
        let Reversal { undoes, redoes } = anchor.except.clone();
        effects.push(Reversal { undoes: redoes, redoes: undoes });
        let counts = Reversal::count(effects.iter().cloned());
        let net: Reversal = effects.into_iter().collect();

        let present = net.redoes.iter().filter_map(|id| find(changes, *id));
        // One that was undone under the file's later name has only its mark to show for it.
        let mut pending: Vec<_> = present.filter(|it| !it.settled).map(Pending::plain).collect();
        for undone in net.undoes.iter().rev().filter_map(|id| find(changes, *id)) {
            let Some(by) = reversed_by.get(&undone.id) else { continue };
            let change = Change {
                before: undone.after,
                after: undone.before,
                mode_before: undone.mode_after,
                mode_after: undone.mode_before,
                ..(*by).clone()
            };
            pending.push(Pending { change, reverses: Some(undone.id), rest: None });
        }
        pending.sort_by_key(|it| it.change.id);
        Self { history, pending, base: None, mixed: None, anchor, counts }
    }

    pub fn is_pending(&self, id: ChangeId) -> bool {
        self.pending.iter().any(|it| it.change.id == id && it.reverses.is_none())
    }

    /// A name that a file only passed through is missing from the commit both before and after.
    /// If the commit still has the file under its earlier name, it is before.
    pub fn follow_moves(files: &mut [Self], moves: &[Move]) {
        for Move { from, to } in moves.iter().filter(|it| !it.to.settled) {
            let place = |path| files.binary_search_by(|it| it.history.path.cmp(path)).ok();
            if let Some((source, target)) = place(&from.path).zip(place(&to.path))
                && files[source].is_pending(from.id)
                && files[target].base == Some(None)
                && files[target].anchor.through >= to.id
                && to.kind != ChangeKind::Git
            {
                let before = Anchor { through: ChangeId(to.id.0 - 1), ..Anchor::default() };
                files[target] =
                    Self { base: Some(None), ..Self::after(files[target].history, before) };
            }
        }
    }

    /// A change can be undone or redone under a later name of its file. This counts those too.
    pub fn follow_renames(files: &mut [Self]) {
        let mut abroad = BTreeMap::<ChangeId, Vec<(usize, ChangeId, i64)>>::new();
        for (index, file) in files.iter().enumerate() {
            for Pending { change, .. } in file.pending.iter().filter(|it| it.reverses.is_none()) {
                for (id, sign) in Reversal::count([change.reversal.clone()]) {
                    abroad.entry(id).or_default().push((index, change.id, sign));
                }
            }
        }
        let (mut spent, mut needed) = (BTreeSet::new(), BTreeSet::new());
        for (id, reversals) in abroad {
            let home =
                files.iter_mut().find_map(|file| Some((find(&file.history.changes, id)?, file)));
            let Some((original, home)) = home else { continue };
            let own = home.counts.get(&id).copied().unwrap_or(0);
            let net = own + reversals.iter().map(|(.., sign)| sign).sum::<i64>();
            home.pending.retain(|it| it.change.id != id && (net < 0 || it.reverses != Some(id)));
            if net > 0 {
                home.pending.push(Pending::plain(original));
                home.pending.sort_by_key(|it| it.change.id);
            }
            spent.extend(reversals.iter().map(|(index, id, _)| (*index, *id)));
            needed.extend(
                reversals
                    .last()
                    .filter(|_| net < 0 && own >= 0)
                    .map(|(index, id, _)| (*index, *id)),
            );
        }
        for (index, id) in spent.difference(&needed) {
            files[*index].pending.retain(|it| it.change.id != *id);
        }
    }

    /// The latest change after which the file had the commit's changes and `taken`, and no others.
    fn last_with(&self, taken: &Reversal) -> Option<&'a Change> {
        let wanted: Reversal = [self.anchor.except.clone(), taken.clone()].into_iter().collect();
        let mut differing: BTreeSet<_> =
            wanted.undoes.iter().chain(&wanted.redoes).copied().collect();
        let (changes, mut found) = (&self.history.changes, None);
        for change in changes.iter().filter(|change| change.id > self.anchor.through) {
            let Reversal { undoes, redoes } = effect(changes, change);
            // A file that comes back from another name may bring changes that aren't counted here.
            let mut undone = undoes.iter().filter_map(|id| find(changes, *id));
            let mut redone = redoes.iter().filter_map(|id| find(changes, *id));
            if change.before.is_none()
                && (undone.any(|it| it.after.is_none() && it.before != change.after)
                    || redone.any(|it| it.before.is_none() && it.after != change.after))
            {
                break;
            }
            for id in undoes.into_iter().chain(redoes) {
                if !differing.remove(&id) {
                    differing.insert(id);
                }
            }
            found = if differing.is_empty() { Some(change) } else { found };
        }
        found
    }

    /// The change that left the file just as committing `taken` would, if there is one.
    pub fn left_by(&self, taken: &Reversal) -> Option<&'a Change> {
        // A stash also carries what the file held before the journal began.
        let is_gits = |it: &Change| it.id > self.anchor.through && it.kind == ChangeKind::Git;
        self.last_with(taken)
            .filter(|_| self.base.is_some() && !self.history.changes.iter().any(is_gits))
    }

    /// The file's versions since the commit, for as long as they hold nobody's work but the chosen.
    pub fn versions_of(&self, is_chosen: impl Fn(&Change) -> bool) -> Vec<Version> {
        let pending: BTreeSet<_> = self.pending.iter().map(|it| it.change.id).collect();
        let is_pending = |change: &Change| pending.contains(&change.id);
        let is_others = |change: &Change| {
            !is_chosen(change)
                && (is_pending(change) || (change.settled && change.reversal.is_empty()))
        };
        let since =
            self.history.changes.iter().filter(|it| it.id > self.anchor.through || is_pending(it));
        since.take_while(|change| !is_others(change)).map(|change| change.after).collect()
    }

    /// Whether the change from `before` to `after` adds a line that earlier uncommitted work had for a while,
    /// like a changelog's heading. Committed ahead of that work, it would be taken for that work's own line.
    pub fn had_lines_added_by(
        &self,
        before: &Content,
        after: &Content,
        load: Load<'_>,
    ) -> Result<bool> {
        const REACH: usize = 32;
        let had = before.line_set();
        let mut added = after.lines();
        added.retain(|line| !had.contains(line) && words(line).next().is_some());
        let at = self.pending.iter().rposition(|it| it.change.before == before.version());
        for earlier in self.pending[..at.unwrap_or(0)].iter().rev().take(REACH) {
            let version = load(earlier.change.after)?;
            let lines = version.line_set();
            if added.iter().any(|line| lines.contains(line)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// For a [`mflow_protocol::Receipt`]: where the commit stands once it has `taken` too.
    pub fn anchor_with(&self, taken: &Reversal) -> (ChangeId, Reversal) {
        match self.last_with(taken) {
            Some(change) => (change.id, Reversal::default()),
            None => (
                self.anchor.through,
                [self.anchor.except.clone(), taken.clone()].into_iter().collect(),
            ),
        }
    }
}

/// `before` with only the uncommitted hunks of a change. `None` if that is all of them.
fn without_committed(
    before: &Content,
    after: &Content,
    is_committed: impl Fn(&Content) -> bool,
) -> Option<Content> {
    /// Each costs a merge, and `git add -p` is done by hand.
    const MOST_HUNKS: usize = 200;
    let with =
        |hunks: &[Hunk]| splice(before, after, hunks.iter().map(|it| (&it.before, &it.after)));
    let all = hunks(&before.lines(), &after.lines());
    let is_divisible = (2..=MOST_HUNKS).contains(&all.len());
    let mut rest = all.clone();
    rest.retain(|hunk| !is_divisible || !is_committed(&with(std::slice::from_ref(hunk))));
    (rest.len() < all.len()).then(|| with(&rest))
}

pub(super) fn find(changes: &[Change], id: ChangeId) -> Option<&Change> {
    changes.binary_search_by_key(&id, |change| change.id).ok().map(|at| &changes[at])
}

/// What a change does to the set of changes that are in its file. One that reverses another
/// file's changes, or pruned ones, stands for itself.
fn effect(changes: &[Change], change: &Change) -> Reversal {
    let Reversal { undoes, redoes } = &change.reversal;
    let is_known = undoes.iter().chain(redoes).all(|id| find(changes, *id).is_some());
    match is_known && !change.reversal.is_empty() {
        true => change.reversal.clone(),
        false => Pending::plain(change).effect(),
    }
}
