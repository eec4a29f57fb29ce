//! The kept events.

use mflow_platform::sqlite::{json_at, to_json};
use mflow_protocol::{Event, EventData, EventId, EventKind, Result, Timestamp, limits};
use rusqlite::params;

use super::{Store, named_at};

impl Store {
    pub fn last_event(&self) -> EventId {
        self.last_event
    }

    pub fn add_event(&mut self, time: Timestamp, kind: EventKind, data: &EventData) -> Result<()> {
        const TRIM_EVERY: u64 = 256;
        let id = self.last_event.0 + 1;
        self.write(
            "INSERT INTO events VALUES (?1, ?2, ?3, ?4)",
            params![id, time.0, kind.name(), to_json(data)],
        )?;
        self.last_event = EventId(id);
        if id > limits::KEPT_EVENTS && id.is_multiple_of(TRIM_EVERY) {
            self.write("DELETE FROM events WHERE id <= ?1", [id - limits::KEPT_EVENTS])?;
        }
        Ok(())
    }

    /// A page of them. One that this mflow can't read is skipped.
    pub fn events(&self, mut after: EventId) -> Result<Vec<Event>> {
        let sql = "SELECT id, time, kind, data FROM events WHERE id > ?1 ORDER BY id LIMIT ?2";
        loop {
            let rows = self.rows(sql, params![after.0, limits::PAGE], |row| {
                let (id, time) = (EventId(row.get(0)?), Timestamp(row.get(1)?));
                let known = named_at(row, 2).ok().zip(json_at(row, 3).ok());
                Ok((id, known.map(|(kind, data)| Event { id, time, kind, data })))
            })?;
            let Some((last, _)) = rows.last() else { return Ok(Vec::new()) };
            after = *last;
            let events: Vec<_> = rows.into_iter().filter_map(|(_, event)| event).collect();
            if !events.is_empty() {
                return Ok(events);
            }
        }
    }
}
