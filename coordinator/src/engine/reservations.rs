//! Reservations, by which no agent is refused for ever.

use mflow_protocol::{AgentId, Ask, EventKind, LeaseKind, Result, limits};

use super::Engine;
use super::leases::{Lease, Purpose};
use super::trees::file_region;
use crate::store::File;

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
            .table
            .held_in(&ask.regions)
            .iter()
            .any(|held| held.ask.kind == LeaseKind::Reservation);
        let may = self.agents.contains_key(agent) && !has_one && self.blockers(&ask).is_empty();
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
        let asks: Vec<_> = match file {
            Some(file) => {
                self.table.held_in(&[file_region(file)]).into_iter().map(|held| &held.ask).collect()
            }
            None => self.reservations.iter().map(|id| &self.leases[id].ask).collect(),
        };
        let own = asks
            .into_iter()
            .filter(|ask| ask.kind == LeaseKind::Reservation && ask.holder == *agent);
        let own: Vec<_> = own.map(|ask| ask.id).collect();
        own.into_iter().try_for_each(|id| self.end_lease(id, EventKind::LockReleased, None))
    }
}
