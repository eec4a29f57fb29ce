//! Puts back what a late write overwrote, or what overwrote it.
//!
//! A call outlives its lease while a person sits on a permission prompt. Others may then write
//! between its check and its end, and whichever write comes second can drop the first. From that
//! moment the file has a [`PendingRepair`]: the content that it would have if every write had been
//! made on top of the last. Later changes are merged into that until a lease lets it be written.

use std::collections::BTreeSet;
use std::time::Duration;

use mflow_client::history::Loss;
use mflow_protocol::{
    AgentId, Ask, Change, ChangeKind, Code, Error, Intent, LeaseId, LeaseKind, LockEvent, Reply,
    Result, Verdict, limits,
};
use mflow_text::{Content, merge};

use super::jobs::then;
use super::write::Write;
use super::{Engine, Parked};
use crate::calls::{CallFile, CallKey, Landing, OpenCall};
use crate::journal::Late;
use crate::leases::{Lease, Purpose};
use crate::store::{Author, File, Filter, Known, Saved, Store, is_fatal};
use crate::trees::file_region;
use crate::wording;

#[derive(Clone, Debug)]
pub(super) struct PendingRepair {
    pub(super) intended: Known,
    pub(super) parties: Parties,
    pub(super) lease: LeaseId,
}

pub struct Repairs(Saved<File, PendingRepair>);

impl Repairs {
    pub fn load(store: &Store) -> Result<Self> {
        Saved::load(store, "debt").map(Self)
    }

    pub fn save(&mut self, store: &Store) -> Result<()> {
        self.0.save(store)
    }

    pub fn has(&self, file: &File) -> bool {
        self.0.contains_key(file)
    }

    pub fn leases(&self) -> impl Iterator<Item = LeaseId> {
        self.0.values().map(|repair| repair.lease)
    }
}

/// Whose lines went missing, and who wrote over them. `None` is an unknown writer.
#[derive(Clone, Debug, Default)]
pub(super) struct Parties {
    pub(super) victims: BTreeSet<Option<AgentId>>,
    /// Whose the unsure ones among those lines may be.
    pub(super) candidates: BTreeSet<AgentId>,
    pub(super) writer: Option<AgentId>,
}

impl Parties {
    fn add_victims(&mut self, missed: &[Change]) {
        self.victims.extend(missed.iter().map(|change| change.agent.clone()));
        self.candidates.extend(missed.iter().flat_map(|change| change.candidates.clone()));
    }

    fn known(&self) -> impl Iterator<Item = &AgentId> {
        self.victims.iter().chain([&self.writer]).flatten()
    }
}

impl Engine {
    fn intended(&self, file: &File) -> Result<Option<Content>> {
        self.repairs
            .0
            .get(file)
            .map(|repair| self.store.content(repair.intended.version))
            .transpose()
    }

    /// Accounts for a change that has just been journaled.
    pub(super) fn update_repair(
        &mut self,
        file: &File,
        before: &Content,
        after: &Content,
        writer: Option<&AgentId>,
        late: Option<Late>,
    ) -> Result<()> {
        // A writer caught between truncating and writing made no change to put back.
        let is_torn = |late: &Late| {
            before.exists()
                && before.bytes() == Some(&[])
                && late.missed.first().is_some_and(|last| last.agent.is_none())
        };
        let late = late.filter(|late| !is_torn(late));
        let Some(wanted) = self.intended(file)?.or(late.is_some().then(|| before.clone())) else {
            return Ok(());
        };
        let Late { from, missed } =
            late.unwrap_or_else(|| Late { from: before.clone(), missed: Vec::new() });
        let mut parties =
            self.repairs.0.get(file).map(|repair| repair.parties.clone()).unwrap_or_default();
        if !missed.is_empty() {
            parties.add_victims(&missed);
            parties.writer = writer.cloned();
        }
        self.plan_repair(file, parties, from, after, wanted)
    }

    /// Looks for damage to one file of a call that has closed, where its write was not seen to land.
    pub(super) fn check_for_late_write(
        &mut self,
        key: &CallKey,
        open: &OpenCall,
        target: &CallFile,
        ran: bool,
    ) -> Result<()> {
        if open.refused || target.landing != Landing::NotSeen {
            return Ok(());
        }
        let file = &target.file;
        let changes = self.store.changes(&Filter::applied(file, open.checked_at))?;
        let is_own = |change: &Change| {
            change.agent.as_ref() == Some(&key.agent) && change.call.as_ref() == Some(&key.id)
        };
        let landing = changes.iter().rposition(is_own);
        let missed = &changes[landing.map_or(0, |landing| landing + 1)..];
        let Some(last_missed) = missed.first() else {
            // A late write can make a file that a late `rm` takes away before anyone has looked.
            let has_vanished = ran
                && !open.is_shell
                && changes.is_empty()
                && target.checked.version.is_none()
                && self.now.since(open.began) >= limits::EDIT_LEASE;
            let Some(made) = target.expected.filter(|it| has_vanished && it.version.is_some())
            else {
                return Ok(());
            };
            let parties =
                Parties { victims: [Some(key.agent.clone())].into(), ..Parties::default() };
            return self.report_unrepaired(
                file,
                &parties,
                Content::ABSENT,
                self.store.content(made.version)?,
            );
        };
        let checked = self.store.content(target.checked.version)?;
        let mut parties =
            self.repairs.0.get(file).map(|repair| repair.parties.clone()).unwrap_or_default();
        let dropped = match (landing, target.expected) {
            (Some(_), _) if matches!(target.intent, Intent::Amend | Intent::MoveAway) => {
                return Ok(());
            }
            (Some(_), _) => {
                parties.add_victims(missed);
                parties.writer = Some(key.agent.clone());
                last_missed.after
            }
            (None, Some(expected)) if ran => {
                parties.victims.insert(Some(key.agent.clone()));
                parties.writer.clone_from(&last_missed.agent);
                expected.version
            }
            (None, _) => return Ok(()),
        };
        let current =
            self.intended(file)?.map_or_else(|| self.store.content(changes[0].after), Ok)?;
        self.plan_repair(file, parties, checked, &current, self.store.content(dropped)?)
    }

    /// The file should hold `current` plus the change from `from` to `to`.
    fn plan_repair(
        &mut self,
        file: &File,
        parties: Parties,
        from: Content,
        current: &Content,
        to: Content,
    ) -> Result<()> {
        let merged = merge(&from, current, &to);
        if !merged.conflicts.is_empty() {
            self.report_unrepaired(file, &parties, from, to)?;
        }
        let lease = match self.repairs.0.get(file) {
            Some(repair) => repair.lease,
            None if merged.content == *current => return Ok(()),
            None => self.request_repair(file, &parties)?,
        };
        self.store.keep(&merged.content, self.now)?;
        self.repairs.0.insert(
            file.clone(),
            PendingRepair { intended: (&merged.content).into(), parties, lease },
        );
        Ok(())
    }

    fn request_repair(&mut self, file: &File, parties: &Parties) -> Result<LeaseId> {
        const LONGEST_WAIT: Duration = Duration::from_secs(3600);
        let id = self.new_lease_id();
        let ask = |holder: &AgentId| Ask {
            priority: 9,
            ..Ask::new(id, holder.clone(), LeaseKind::Edit, vec![file_region(file)])
        };
        // A party's own claim is no obstacle to it. In mflow's name, it can't be part of a deadlock.
        let neutral: AgentId = "mflow".parse()?;
        let is_admitted =
            |ask: &Ask| self.blockers(ask).iter().all(|lease| lease.ask.kind == LeaseKind::Edit);
        let ask = [&neutral]
            .into_iter()
            .chain(parties.known())
            .map(ask)
            .find(is_admitted)
            .unwrap_or_else(|| ask(&neutral));
        let lease = Lease::new(
            ask,
            Purpose::Repair(file.clone()),
            limits::EDIT_LEASE,
            self.now,
            self.now + LONGEST_WAIT,
        );
        self.request_lease(Lease { reason: Some("repair of a late write".into()), ..lease })
            .map(|()| id)
    }

    /// Asks again for the leases that went with an earlier coordinator.
    pub(super) fn resume_repairs(&mut self) -> Result<()> {
        self.repairs
            .0
            .clone()
            .into_iter()
            .try_for_each(|(file, repair)| self.ask_again(file, repair))
    }

    fn ask_again(&mut self, file: File, repair: PendingRepair) -> Result<()> {
        let lease = self.request_repair(&file, &repair.parties)?;
        self.repairs.0.insert(file, PendingRepair { lease, ..repair });
        Ok(())
    }

    pub(super) fn give_up_repair(&mut self, file: &File, why: &Error) -> Result<()> {
        if let Some(repair) = self.repairs.0.get(file).filter(|_| why.code == Code::Deadlock) {
            return self.ask_again(file.clone(), repair.clone());
        }
        tracing::warn!(file = %file.path, %why, "a repair got no lease");
        let current = self.observe(file)?.content;
        match self.intended(file)?.zip(self.repairs.0.remove(file)) {
            Some((intended, repair)) if intended != current => {
                self.report_unrepaired(file, &repair.parties, current, intended)
            }
            _ => Ok(()),
        }
    }

    /// Keeps in the journal what can't go back into the file.
    fn report_unrepaired(
        &mut self,
        file: &File,
        parties: &Parties,
        from: Content,
        to: Content,
    ) -> Result<()> {
        let loss = Loss {
            victims: parties.victims.clone(),
            candidates: parties.candidates.clone(),
            from,
            to,
        };
        self.report_unwritten(file, parties.writer.as_ref(), &loss)
    }

    pub(super) fn repair_granted(&mut self, id: LeaseId, file: File) -> Result<()> {
        self.once_journaled(
            vec![file.clone()],
            None,
            then(move |engine, _| match engine.repairs.0.get(&file) {
                Some(repair) if !engine.leases.has(id) => engine.ask_again(file, repair.clone()),
                _ => engine.repair(id, &file),
            }),
        )
    }

    fn repair(&mut self, id: LeaseId, file: &File) -> Result<()> {
        let current = self.observe(file)?.content;
        let wanted = self.intended(file)?.zip(self.repairs.0.remove(file));
        if let Some((intended, PendingRepair { parties, .. })) =
            wanted.filter(|(intended, _)| *intended != current)
        {
            let note = wording::repaired(
                &file.path,
                &parties.victims,
                parties.writer.as_ref(),
                &current,
                &intended,
            );
            let notes = parties.known().map(|party| (party.clone(), note.clone())).collect();
            let agent =
                parties.victims.first().filter(|_| parties.victims.len() == 1).cloned().flatten();
            let author = Author::new(ChangeKind::Repair, agent);
            let write = Write::new(file.clone(), current.clone(), intended.clone());
            match self.write_all(id, author, vec![write], notes) {
                Err(error) if is_fatal(&error) => return Err(error),
                Err(error) => {
                    tracing::warn!(file = %file.path, %error, "a late write could not be repaired");
                    self.report_unrepaired(file, &parties, current, intended)?;
                }
                Ok(_) => {}
            }
        }
        self.end_lease(id, LockEvent::Released, None)
    }

    /// Answers the after-hooks that have no repair left to wait for.
    pub(super) fn answer_repaired(&mut self) {
        let is_party = |agent: &AgentId| {
            self.repairs.0.values().any(|it| it.parties.known().any(|party| party == agent))
        };
        let is_ready = |parked: &Parked| match parked {
            Parked::Repairs { agent, until } => *until <= self.now || !is_party(agent),
            _ => false,
        };
        for (client, parked) in self.clients.take(is_ready) {
            if let Parked::Repairs { agent, .. } = parked {
                let notes = self.take_notes(&agent);
                self.clients.reply(client, Reply::Verdict(Verdict { refusal: None, notes }));
            }
        }
    }
}
