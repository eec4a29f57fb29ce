//! Reservations, by which no agent is refused for ever.

use mflow_protocol::{AgentId, Ask, LeaseKind, LockEvent, Result, limits};

use super::Engine;
use crate::leases::{Lease, Purpose};
use crate::store::File;
use crate::trees::file_region;

impl Engine {
    /// Keeps the file for an agent that others keep getting ahead of. Called under its edit lease.
    pub(super) fn reserve(&mut self, agent: &AgentId, file: &File) -> Result<bool> {
        let ask = Ask::new(
            self.new_lease_id(),
            agent.clone(),
            LeaseKind::Reservation,
            vec![file_region(file)],
        );
        let has_one = self
            .leases
            .held_in(&ask.regions)
            .iter()
            .any(|held| held.ask.kind == LeaseKind::Reservation);
        let may = self.agents.is_live(agent) && !has_one && self.blockers(&ask).is_empty();
        if may {
            self.request_lease(Lease::new(
                ask,
                Purpose::Reservation,
                limits::RESERVATION,
                self.now,
                self.now + limits::RESERVATION,
            ))?;
        }
        Ok(may)
    }

    /// On `file`, or on every file.
    pub(super) fn end_reservations(&mut self, agent: &AgentId, file: Option<&File>) -> Result<()> {
        let is_on_file = |lease: &&Lease| {
            file.is_none_or(|file| {
                lease.ask.regions.iter().any(|it| it.overlaps(&file_region(file)))
            })
        };
        let own = self.leases.reservations_of(agent).filter(is_on_file);
        let own: Vec<_> = own.map(|lease| lease.ask.id).collect();
        own.into_iter().try_for_each(|id| self.end_lease(id, LockEvent::Released, None))
    }
}
