//! Works out what an undo or a restore writes. That only reads, so a worker can do it.

use std::collections::BTreeMap;

use mflow_protocol::{AgentId, Change, ChangeId, Error, Result, Revert, limits};
use mflow_text::merge;

use super::lanes::Findings;
use super::write::{Write, keeps_changing};
use crate::journal::{Transition, comeback, return_to_earlier};
use crate::sources::Sources;
use crate::store::{File, Located};

/// The files as they will be, while a rewrite is worked out.
#[derive(Default)]
pub struct Draft {
    pub writes: BTreeMap<File, Write>,
    pub settles: Vec<ChangeId>,
    /// Whose work a restore brings back.
    pub owner: Option<AgentId>,
    /// From the guard, for a caller that has no hooks to hear them through.
    pub notes: Vec<String>,
}

impl Draft {
    pub fn of(&mut self, file: &File) -> &mut Write {
        self.writes.get_mut(file).expect("the guard rules on every file of a patch")
    }

    fn add(&mut self, sources: &mut Sources<'_>, write: Write) -> Result<()> {
        sources.expect_to_keep(&write.after)?;
        self.writes.insert(write.file.clone(), write);
        Ok(())
    }
}

pub fn undo(
    sources: &mut Sources<'_>,
    found: &Findings,
    tree: u32,
    reverts: &[Revert],
) -> Result<Draft> {
    let (store, mut draft) = (sources.store, Draft::default());
    for revert in reverts {
        let file = File { tree, path: revert.path.clone() };
        if store.latest_change(&file)?.is_none_or(|last| last.id != revert.at) {
            return Err(keeps_changing(&file.path));
        }
        let undone = revert.changes.iter().map(|id| Ok(store.located(*id)?.change));
        let undone = undone.collect::<Result<Vec<_>>>()?;
        if undone.iter().any(|it| it.settled) {
            return Err(keeps_changing(&file.path));
        }
        let after = match &revert.content {
            Some(text) => store.spend(text.len()).map(|()| text.as_str().into())?,
            None => sources.content(revert.version)?,
        };
        let current = sources.as_journaled(&file, &found[&file])?.content;
        let reversal = undone.iter().map(Change::inverse).collect();
        draft.add(
            sources,
            Write { mode: revert.mode, reversal, ..Write::new(file, current, after) },
        )?;
        draft.settles.extend(&revert.changes);
    }
    Ok(draft)
}

pub fn restore(
    sources: &mut Sources<'_>,
    found: &Findings,
    id: ChangeId,
    force: bool,
) -> Result<Draft> {
    const FORCE: &str = "with --force it wins where they overlap, and `mflow undo` takes that back";
    let Located { change, file, .. } = sources.store.located(id)?;
    let (before, after) = (sources.content(change.before)?, sources.content(change.after)?);
    let found = sources.as_journaled(&file, &found[&file])?;
    sources.expect_to_keep(&found.content)?;
    let merged = merge(&before, &after, &found.content);
    if !merged.conflicts.is_empty() && !force {
        return Err(Error::refused(format!("change {id} overlaps what {} holds now", file.path))
            .hint(format!("`mflow show {id}` prints it; {FORCE}")));
    }
    if change.kind.is_applied()
        && merged.content == found.content
        && let Some(loss) = sources.store.open_losses(&file)?.iter().rfind(|loss| loss.id > id)
    {
        return Err(Error::usage(format!("{} has change {id} already", file.path))
            .hint(format!("`mflow restore {}` brings back what was lost since", loss.id)));
    }
    let mode = change.mode_after.filter(|_| !found.content.exists() && merged.content.exists());
    let modes = [found.mode, mode.or(found.mode)];
    let step = Transition { before: found.content, after: merged.content, modes };
    let history = sources.store.history(&file, ChangeId(0), limits::CHANGES_CHECKED_FOR_LOSS)?;
    let comeback = comeback(sources, &history, &step)?.map(Change::inverse);
    let reversal = return_to_earlier(&history.changes, &step).or(comeback).unwrap_or_default();
    let mut draft = Draft { owner: change.worker().cloned(), ..Draft::default() };
    draft.settles.extend((!change.kind.is_applied()).then_some(id));
    draft.add(sources, Write { mode, reversal, ..Write::new(file, step.before, step.after) })?;
    Ok(draft)
}
