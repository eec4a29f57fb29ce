//! Listing, reading, searching, forking and deleting sessions.

use mflow_agent::budget::Usage;
use mflow_platform::os;
use mflow_platform::stored::Codec;
use mflow_protocol::{Error, Result, Timestamp};
use serde::Serialize;

use super::store::Db;
use super::{Driver, Entry, Record, Records, Session, Store};

#[derive(Debug, Serialize)]
pub struct Hit {
    /// The session's.
    pub id: String,
    pub title: Option<String>,
    pub event: String,
    pub time: Timestamp,
    /// With each match in «».
    pub snippet: String,
}

/// The session `?1` and its subagents.
const FAMILY: &str =
    "SELECT id FROM sessions WHERE agent = ?1 OR (agent > ?1 || '/' AND agent < ?1 || '0')";

fn record(row: &rusqlite::Row<'_>) -> rusqlite::Result<Record> {
    Ok(Record {
        position: row.get(0)?,
        session: row.get(1)?,
        time: Timestamp(row.get(2)?),
        entry: Records::read_column(row, 3)?,
    })
}

impl Db<'_> {
    /// With its subagents.
    pub fn delete_session(&self, id: &str) -> Result<()> {
        let session = self.find(id)?;
        session.check_not_busy()?;
        self.run(&format!("DELETE FROM sessions WHERE id IN ({FAMILY})"), [session.agent.as_str()])
            .map(drop)
    }

    pub fn records(&self, session: &str, after: u64, before: Option<u64>) -> Result<Vec<Record>> {
        let sql = "SELECT * FROM entries WHERE session = ? AND position > ? AND position < ? ORDER BY position";
        self.rows(sql, (session, after, before.unwrap_or(i64::MAX as u64)), record)
    }
}

impl Store {
    /// Sessions that are nobody's subagent, the latest first.
    pub fn list(&self, archived: bool, most: usize) -> Result<Vec<Session>> {
        let sql = "SELECT json FROM sessions WHERE is_top = 1 AND is_archived = ? ORDER BY updated DESC LIMIT ?";
        self.sessions(sql, (archived, i64::try_from(most).unwrap_or(i64::MAX)))
    }

    /// Those with a turn under way, subagents too.
    pub fn busy(&self) -> Result<Vec<Session>> {
        let mut busy = self.sessions("SELECT json FROM sessions WHERE is_busy", [])?;
        busy.retain(|session| session.turn.is_some());
        busy.sort_by(|a, b| a.agent.cmp(&b.agent));
        Ok(busy)
    }

    /// At any depth, each after its parent.
    pub fn subagents(&self, session: &Session) -> Result<Vec<Session>> {
        self.subagents_unchecked(session)?
            .into_iter()
            .map(|subagent| self.checked(subagent))
            .collect()
    }

    pub(super) fn subagents_unchecked(&self, session: &Session) -> Result<Vec<Session>> {
        let sql = format!(
            "SELECT json FROM sessions WHERE id IN ({FAMILY}) AND agent != ?1 ORDER BY agent"
        );
        self.read(|db| db.rows(&sql, [session.agent.as_str()], |row| Records::read_column(row, 0)))
    }

    fn sessions(&self, sql: &str, params: impl rusqlite::Params) -> Result<Vec<Session>> {
        let found = self.read(|db| db.rows(sql, params, |row| Records::read_column(row, 0)))?;
        found.into_iter().map(|session| self.checked(session)).collect()
    }

    pub fn records(&self, session: &str, after: u64) -> Result<Vec<Record>> {
        self.read(|db| db.records(session, after, None))
    }

    /// With those of its subagents.
    pub fn family_records(&self, session: &Session, after: u64) -> Result<Vec<Record>> {
        let sql = format!(
            "SELECT * FROM entries WHERE session IN ({FAMILY}) AND position > ?2 ORDER BY position"
        );
        self.read(|db| db.rows(&sql, (session.agent.as_str(), after), record))
    }

    /// The best entries that have all of the query's words. No character in it is an operator.
    pub fn search(&self, query: &str, most: usize) -> Result<Vec<Hit>> {
        let words = query
            .split(|c: char| c.is_whitespace() || c.is_control())
            .filter(|word| !word.is_empty());
        let quoted: Vec<_> =
            words.map(|word| format!("\"{}\"", word.replace('"', "\"\""))).collect();
        if quoted.is_empty() {
            return Err(
                Error::usage("there is nothing to search for").hint("give one or more words")
            );
        }
        let sql = "SELECT session, sessions.json ->> 'title', position, time, snippet FROM
            (SELECT rowid, rank, snippet(words, 0, '«', '»', '…', 16) AS snippet
            FROM words WHERE words MATCH ? ORDER BY rank LIMIT ?) AS hits
            JOIN entries ON position = hits.rowid JOIN sessions ON id = session ORDER BY hits.rank";
        self.read(|db| {
            db.rows(sql, (quoted.join(" "), i64::try_from(most).unwrap_or(i64::MAX)), |row| {
                let (event, time) =
                    (format!("evt_s{}", row.get::<_, u64>(2)?), Timestamp(row.get(3)?));
                Ok(Hit { id: row.get(0)?, title: row.get(1)?, event, time, snippet: row.get(4)? })
            })
        })
    }

    /// A new session with the conversation so far, or up to the message at `before`.
    pub fn fork(
        &self,
        origin: &Session,
        before: Option<u64>,
        title: Option<String>,
    ) -> Result<Session> {
        if origin.driver() != Driver::Mflow && origin.native.is_some() {
            return Err(Error::usage(format!(
                "{} keeps this conversation itself, so mflow can't fork it",
                origin.driver()
            ))
            .hint("start a new session; `mflow session export` prints this one"));
        }
        let mut fork = Session::new(
            origin.worktree.clone(),
            origin.folder.clone(),
            origin.settings.clone(),
            os::now(),
        );
        fork.title = title.or_else(|| origin.title.as_ref().map(|title| format!("{title} (fork)")));
        self.write(|db| {
            if let Some(position) = before {
                let chosen = db.records(
                    &origin.id,
                    position.saturating_sub(1),
                    Some(position.saturating_add(1)),
                )?;
                if !matches!(
                    chosen[..],
                    [Record { entry: Entry::Message { .. } | Entry::Reply { .. }, .. }]
                ) {
                    return Err(Error::usage(format!(
                        "evt_s{position} is not a message of {}",
                        origin.id
                    ))
                    .hint(format!("`mflow session inspect {}` lists them", origin.id)));
                }
            }
            db.save(&fork)?;
            for Record { entry, time, .. } in db.records(&origin.id, 0, before)? {
                let entry = match entry {
                    // What it cost stays with the session that spent it.
                    Entry::Reply { parts, model, .. } => {
                        Entry::Reply { parts, model, usage: Usage::default() }
                    }
                    Entry::Message { .. }
                    | Entry::ToolStarted { .. }
                    | Entry::ToolFinished { .. }
                    | Entry::Compacted { .. } => entry,
                    _ => continue,
                };
                db.append_at(&mut fork, entry, time)?;
            }
            db.close_calls(&mut fork)?;
            db.save(&fork)
        })?;
        Ok(fork)
    }
}
