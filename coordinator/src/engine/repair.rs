//! Puts back what a late write overwrote, or what overwrote it.
//!
//! A call outlives its lease while a person sits on a permission prompt. Others may then write
//! between its check and its end, and whichever write comes second can drop the first.

use std::time::Duration;

use mflow_protocol::{
    AgentId, Ask, Change, ChangeKind, Error, EventKind, Intent, LeaseId, LeaseKind, Reply, Result,
    Verdict,
};
use serde::{Deserialize, Serialize};

use super::calls::{CallFile, CallKey, OpenCall};
use super::guard::predict;
use super::leases::{Lease, Purpose};
use super::loss::Loss;
use super::trees::file_region;
use super::write::Write;
use super::{Engine, Parked, is_fatal, wording};
use crate::store::{Author, File, Filter, Known};
use crate::text::{Content, merge};

/// The change from `from` to `to` belongs in the file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Repair {
    file: File,
    from: Known,
    to: Known,
    /// Whose lines went missing, and who wrote over them. `None` is an unknown writer.
    victims: Vec<Option<AgentId>>,
    writer: Option<AgentId>,
    /// The agent whose call gave rise to it.
    late: AgentId,
}

impl Engine {
    /// Looks for damage to one file of a call that has closed.
    pub(super) fn mend(
        &mut self,
        key: &CallKey,
        open: &OpenCall,
        target: &CallFile,
        ran: bool,
    ) -> Result<()> {
        let file = &target.file;
        let mut changes = self.store.changes(&Filter::applied(file, open.checked_at))?;
        changes.reverse();
        let is_own = |change: &Change| {
            change.agent.as_ref() == Some(&key.agent) && change.call.as_ref() == Some(&key.id)
        };
        let foreign: Vec<_> =
            changes.iter().take_while(|change| !is_own(change)).cloned().collect();
        let Some(last_foreign) = foreign.last().filter(|_| !open.refused) else { return Ok(()) };
        let checked = self.store.content(target.checked.version)?;
        let theirs = self.store.content(last_foreign.after)?;
        let own = Some(key.agent.clone());

        let (result, dropped, victims, writer) = match (changes.get(foreign.len()), target.expected)
        {
            (Some(landing), _) => {
                let result = self.store.content(landing.after)?;
                let builds_on_theirs = match target.intent {
                    Intent::Edit(_) | Intent::Patch(_) => {
                        predict(&target.intent, &theirs).as_ref() == Some(&result)
                    }
                    _ => matches!(target.intent, Intent::Amend | Intent::MoveAway),
                };
                // A writer caught between truncating and writing is not a change to put back.
                let is_torn =
                    last_foreign.agent.is_none() && theirs.bytes() == Some(&[]) && theirs.exists();
                if builds_on_theirs || is_torn {
                    return Ok(());
                }
                (
                    result,
                    theirs,
                    wording::authors(&foreign)
                        .into_iter()
                        .map(Option::<&AgentId>::cloned)
                        .collect(),
                    own,
                )
            }
            (None, Some(expected)) if ran => (
                theirs,
                self.store.content(expected.version)?,
                vec![own],
                last_foreign.agent.clone(),
            ),
            (None, _) => return Ok(()),
        };
        let merged = merge(&checked, &result, &dropped);
        let repair = Repair {
            file: file.clone(),
            from: (&result).into(),
            to: (&merged.content).into(),
            victims,
            writer,
            late: key.agent.clone(),
        };
        if !merged.conflicts.is_empty() {
            self.bury(&repair, checked, dropped)?;
        }
        if merged.content != result {
            self.store.keep(&merged.content, self.now)?;
            self.request_repair(repair)?;
        }
        Ok(())
    }

    pub(super) fn request_repair(&mut self, repair: Repair) -> Result<()> {
        const LONGEST_WAIT: Duration = Duration::from_secs(3600);
        let id = self.new_lease_id();
        let ask = |holder: &AgentId| Ask {
            priority: 9,
            ..Ask::new(id, holder.clone(), LeaseKind::Edit, vec![file_region(&repair.file)])
        };
        // It is made in the name of a party to it, and of one whose claim is no obstacle if any is.
        let parties: Vec<_> = [&repair.late]
            .into_iter()
            .chain(repair.victims.iter().flatten())
            .chain(&repair.writer)
            .collect();
        let admitted = parties.into_iter().find(|party| {
            self.blockers(&ask(party)).iter().all(|lease| lease.ask.kind == LeaseKind::Edit)
        });
        let ask = ask(admitted.unwrap_or(&repair.late));
        self.repairs.insert(id, repair.late.clone());
        let lease = Lease::new(
            ask,
            Purpose::Repair(repair.into()),
            mflow_protocol::limits::EDIT_LEASE,
            self.now,
            self.now + LONGEST_WAIT,
        );
        self.request_lease(Lease { reason: Some("repair of a late write".into()), ..lease })
    }

    pub(super) fn repair_granted(&mut self, id: LeaseId, repair: &Repair) -> Result<()> {
        let current = self.observe(&repair.file)?.content;
        let (from, to) =
            (self.store.content(repair.from.version)?, self.store.content(repair.to.version)?);
        let merged = merge(&from, &current, &to);
        if !merged.conflicts.is_empty() {
            self.bury(repair, from, to)?;
        }
        if merged.content != current {
            let note = wording::repaired(
                &repair.file.path,
                &repair.victims,
                repair.writer.as_ref(),
                &current,
                &merged.content,
            );
            let parties = repair.victims.iter().chain([&repair.writer]).flatten();
            let notes = parties.map(|party| (party.clone(), note.clone())).collect();
            let agent = if let [only] = &repair.victims[..] { only.clone() } else { None };
            let author = Author { kind: ChangeKind::Repair, agent, call: None, tool: None };
            let write = Write {
                file: repair.file.clone(),
                before: current,
                after: merged.content,
                executable: None,
            };
            match self.write_all(id, author, vec![write], Vec::new(), notes) {
                Err(error) if is_fatal(&error) => return Err(error),
                Err(error) => self.give_up_repair(repair, &error)?,
                Ok(_) => {}
            }
        }
        self.end_lease(id, EventKind::LockReleased, None)
    }

    pub(super) fn give_up_repair(&mut self, repair: &Repair, why: &Error) -> Result<()> {
        tracing::warn!(file = %repair.file.path, %why, "a late write could not be repaired");
        self.bury(
            repair,
            self.store.content(repair.from.version)?,
            self.store.content(repair.to.version)?,
        )
    }

    /// Keeps in the journal what can't go back into the file.
    fn bury(&mut self, repair: &Repair, from: Content, to: Content) -> Result<()> {
        let loss = Loss { victims: repair.victims.clone(), from, to };
        self.report_loss(&repair.file, repair.writer.as_ref(), &loss)
    }

    /// Answers the after-hooks that have no repair left to wait for.
    pub(super) fn answer_repaired(&mut self) {
        self.repairs.retain(|id, _| self.leases.contains_key(id));
        let is_ready = |parked: &Parked| matches!(parked, Parked::Repairs { agent, until } if *until <= self.now || !self.repairs.values().any(|late| late == agent));
        let ready: Vec<_> = self
            .parked
            .iter()
            .filter(|(_, parked)| is_ready(parked))
            .map(|(client, _)| *client)
            .collect();
        for client in ready {
            if let Some(Parked::Repairs { agent, .. }) = self.parked.remove(&client) {
                let notes = self.take_notes(&agent);
                self.reply(client, Reply::Verdict(Verdict { refusal: None, notes }));
            }
        }
    }
}
