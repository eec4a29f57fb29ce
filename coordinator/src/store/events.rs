//! The kept events.

use mflow_platform::sqlite::to_json;
use mflow_protocol::{Event, EventId, Happening, Result, Timestamp, limits};
use rusqlite::params;

use super::Store;

impl Store {
    pub fn last_event(&self) -> EventId {
        self.last_event
    }

    pub fn add_event(&mut self, time: Timestamp, what: &Happening) -> Result<()> {
        const TRIM_EVERY: u64 = 256;
        let id = self.last_event.0 + 1;
        self.write(
            "INSERT INTO events VALUES (?1, ?2, ?3, ?4)",
            params![id, time.0, what.name(), to_json(&what.facts())],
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
                let mut facts = serde_json::Deserializer::from_str(row.get_ref(3)?.as_str()?);
                let known = Happening::read(row.get_ref(2)?.as_str()?, &mut facts);
                Ok((id, known.map(|what| Event { id, time, what })))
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
