//! Holds a write against other checkouts' unmerged changes to the same file.

use mflow_protocol::{AgentId, EditFacts, Excerpt, Intent, Result, Timestamp, UnmergedChange};

use super::stale::Write;
use crate::room::{Elsewhere, Standing, Unmerged};
use crate::sources::Sources;
use crate::store::{Known, Store, Warned};
use crate::wording;

/// A worktree's unmerged change to a file, whose versions the journal has.
pub struct Difference {
    pub from: Known,
    pub to: Known,
    pub agent: Option<AgentId>,
    pub branch: Option<String>,
    pub time: Timestamp,
}

impl Difference {
    pub fn describe(&self, store: &Store) -> Result<Unmerged> {
        let (before, after) = (store.content(self.from.version)?, store.content(self.to.version)?);
        Ok(Unmerged::new(&before, &after, self.agent.clone(), self.branch.clone(), self.time))
    }
}

pub enum OtherChange {
    InRoom(Elsewhere),
    InWorktree { name: String, difference: Difference },
}

impl OtherChange {
    pub fn describe(&self, store: &Store) -> Result<Elsewhere> {
        let (checkout, change) = match self {
            Self::InRoom(Elsewhere { checkout, change }) => (checkout, change.clone()),
            Self::InWorktree { name, difference } => (name, difference.describe(store)?),
        };
        Ok(Elsewhere { checkout: checkout.clone(), change })
    }
}

fn as_shown(Elsewhere { checkout, change }: &Elsewhere) -> UnmergedChange {
    UnmergedChange {
        checkout: checkout.clone(),
        branch: change.branch.clone(),
        agent: change.agent.clone(),
        diff: change.diff().map_or(Excerpt::Unavailable, |diff| Excerpt::of(&diff)),
    }
}

#[derive(Default)]
pub struct Warnings {
    /// The changes for which the write is refused.
    pub conflicts: Vec<UnmergedChange>,
    pub notes: Vec<String>,
    pub events: Vec<EditFacts>,
}

/// Tells an agent of each change once, and refuses a write that would conflict with it once.
pub fn warn(
    sources: &Sources<'_>,
    write: &Write<'_>,
    elsewhere: &[OtherChange],
    warned: &mut Vec<Warned>,
) -> Result<Warnings> {
    let Write { writer, file, intent, current, expected } = *write;
    let (earlier, mut warnings) = (std::mem::take(warned), Warnings::default());
    for other in elsewhere {
        let other = other.describe(sources.store)?;
        let before = other.change.standing(current);
        let conflicts = match expected.map(|expected| other.change.standing(expected)) {
            _ if before == Standing::Contains => continue,
            Some(after) => after == Standing::Conflicts,
            None => before == Standing::Conflicts || *intent != Intent::Amend,
        };
        let known = earlier
            .iter()
            .find(|known| known.checkout == other.checkout && known.result == other.change.result);
        let was_refused = known.is_some_and(|known| known.was_refused);
        let reason = if conflicts && !was_refused {
            warnings.conflicts.push(as_shown(&other));
            Some("refused once, since it would conflict")
        } else if known.is_none() {
            warnings.notes.push(wording::overlap(&file.path, &as_shown(&other)));
            Some("no conflict")
        } else {
            conflicts.then_some("it conflicts, and went ahead")
        };
        if let Some(reason) = reason {
            let (paths, others) =
                (vec![file.path.as_str().to_owned()], other.change.agent.iter().cloned().collect());
            let data = EditFacts {
                agent: Some(writer.id.clone()),
                paths,
                others,
                peer: Some(other.checkout.clone()),
                reason: Some(reason.into()),
                ..EditFacts::default()
            };
            warnings.events.push(data);
        }
        warned.push(Warned {
            checkout: other.checkout,
            result: other.change.result,
            was_refused: was_refused || conflicts,
        });
    }
    Ok(warnings)
}
