//! Which changes a command takes, and what it says where it can't tell or can't go on.

use std::collections::{BTreeMap, BTreeSet};

use mflow_protocol::{
    Change, ChangeKind, Error, RepoPath, Result, Selected, Selection, Unsure, text,
};
use mflow_text::merge_neighbours;

use crate::history::{Load, Pending, Step, is_only_layout};

#[derive(Clone)]
pub struct Choice {
    pub selection: Selection,
    /// Without it, an unsure change that may be the agent's is an error.
    pub unsure: Option<Unsure>,
    /// The next step, if there are unsure changes and no word on them.
    pub how_to_decide: &'static str,
}

#[derive(PartialEq)]
enum Ruling {
    Take,
    Leave,
    Undecided,
}

impl Choice {
    pub fn new(selection: Selection, unsure: Option<Unsure>) -> Self {
        let how_to_decide = "nothing was done; look with `mflow diff N`, then add `--unsure take` or \
            `--unsure leave`, or say whose each is with `mflow assign N --to AGENT`";
        Self { selection, unsure, how_to_decide }
    }

    fn ruling(&self, selected: &Selected, change: &Change) -> Ruling {
        let Selection { changes, paths, .. } = &self.selection;
        let is_anyones = selected.agents.is_empty();
        let is_taken = match change.kind {
            _ if !selected.changes.contains(&change.id) => false,
            _ if changes.contains(&change.id) => true,
            ChangeKind::Git => false,
            _ if change.is_unsure() => match self.unsure {
                Some(decision) if !change.candidates.is_empty() => decision == Unsure::Take,
                None if !is_anyones && !paths.contains(&change.path) => return Ruling::Undecided,
                _ => true,
            },
            _ if self.selection.is_by_position() => {
                is_anyones || change.agent.as_ref().is_some_and(|it| selected.agents.contains(it))
            }
            _ => {
                is_anyones || change.worker().is_some_and(|worker| selected.agents.contains(worker))
            }
        };
        if is_taken { Ruling::Take } else { Ruling::Leave }
    }

    pub(super) fn takes(&self, selected: &Selected, change: &Change) -> bool {
        self.ruling(selected, change) == Ruling::Take
    }

    /// Formatting needs no decision, since it goes with whichever lines it formats.
    pub(super) fn check_decided<'a>(
        &self,
        selected: &Selected,
        pending: impl Iterator<Item = &'a Pending>,
        load: Load<'_>,
    ) -> Result<()> {
        const MOST_LISTED: usize = 100;
        let mut files = BTreeMap::<_, BTreeSet<_>>::new();
        for Pending { change, .. } in
            pending.filter(|it| self.ruling(selected, &it.change) == Ruling::Undecided)
        {
            if self.selection.is_by_position() || !is_only_layout(change, load)? {
                files.entry(&change.path).or_default().insert(change.id);
            }
        }
        let Some(agent) = selected.agents.last().filter(|_| !files.is_empty()) else {
            return Ok(());
        };
        let line =
            |(path, ids): (&&RepoPath, &BTreeSet<_>)| format!("\n  {path} ({})", numbers(ids));
        let mut listed: String = files.iter().take(MOST_LISTED).map(line).collect();
        if files.len() > MOST_LISTED {
            listed += &format!("\n  and {}", text::count(files.len() - MOST_LISTED, "more file"));
        }
        Err(Error::refused(format!(
            "these files changed while a command of {agent} ran, and someone else may \
            have changed them:{listed}"
        ))
        .hint(self.how_to_decide))
    }
}

/// The next step, if the last that happened to a file is that git took selected work out of it.
pub(super) fn if_taken_by_git(selected: &Selected) -> Option<&'static str> {
    let takes_work = |it: &Change| {
        it.kind == ChangeKind::Git
            && it.reversal.undoes.iter().any(|id| selected.changes.contains(id))
    };
    let is_taken = selected.files.iter().filter_map(|file| file.changes.last()).any(takes_work);
    is_taken.then_some(
        "git has taken that work out of the files; if it is stashed, run `git stash pop` first",
    )
}

/// "change 3", "changes 3, 4".
pub(super) fn numbers<T: ToString>(ids: impl IntoIterator<Item = T>) -> String {
    let ids: Vec<_> = ids.into_iter().collect();
    format!("change{} {}", if ids.len() == 1 { "" } else { "s" }, text::some_of(ids))
}

/// Of the changes that were left out, those that are in the way of `step`. If no one is alone, all.
pub(super) fn in_the_way<'a>(
    step: &Step,
    others: impl Iterator<Item = &'a Change>,
    load: Load<'_>,
) -> Result<Vec<Change>> {
    const MOST_EXAMINED: usize = 200;
    let mut others: Vec<_> = others.cloned().collect();
    others.sort_by_key(|other| other.id.0.abs_diff(step.change.id.0));
    let ((before, after), mut found) = (step.versions(load)?, Vec::new());
    for other in others.iter().take(MOST_EXAMINED) {
        let (old, new) = (load(other.before)?, load(other.after)?);
        // Seen from the step, an earlier change is taken out, and a later one put in.
        let (from, to, near, far) = if other.id < step.change.id {
            (&new, &old, &before, &after)
        } else {
            (&old, &new, &after, &before)
        };
        let applies = |version| merge_neighbours(from, version, to, &[]).is_some();
        found.extend((applies(near) && !applies(far)).then(|| other.clone()));
    }
    let mut found = if found.is_empty() { others } else { found };
    found.sort_by_key(|change| change.id);
    found.dedup_by_key(|change| change.id);
    Ok(found)
}

pub(super) fn paths_of<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Option<String> {
    let paths: BTreeSet<_> = changes.into_iter().map(|change| &change.path).collect();
    (!paths.is_empty()).then(|| text::some_of(paths))
}
