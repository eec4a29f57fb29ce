//! The sessions' database, which any number of processes use at once.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use mflow_agent::conversation::{Ending, Part};
use mflow_client::open_lock;
use mflow_client::worktree::StateDir;
use mflow_platform::os;
use mflow_platform::sqlite::{Formats, failure};
use mflow_platform::stored::Codec;
use mflow_protocol::text::{self, headline};
use mflow_protocol::{Code, Error, Result, Timestamp, limits};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, Params, Row, TransactionBehavior};

use super::{Entry, Record, Records, Session, Settings, State, Turn};
use crate::runners::Runners;

const FILE: &str = "sessions.sqlite";
const FORMATS: Formats =
    Formats { name: "the store of sessions", steps: &[include_str!("formats/1.sql")], failure };

pub struct Store {
    db: Mutex<Connection>,
    /// For reading while `db` is taken, perhaps by a thread that waits for another process's write.
    spare: Mutex<Option<Connection>>,
    /// Absent for one in memory.
    path: Option<PathBuf>,
    pub(crate) runners: Runners,
}

/// The database, inside one transaction or for one query.
pub struct Db<'a>(&'a Connection);

fn connect(path: Option<&Path>) -> Result<Connection> {
    let db = path.map_or_else(Connection::open_in_memory, Connection::open).map_err(failure)?;
    db.busy_timeout(limits::PATIENCE).map_err(failure)?;
    db.set_prepared_statement_cache_capacity(32);
    // A checkpoint waits for the disk, and every command would pay for one.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(failure)?;
    Ok(db)
}

impl Store {
    /// With no state folder there are no sessions, and none is made.
    pub fn open(state: &StateDir) -> Result<Self> {
        let path = state.path().is_dir().then(|| state.file(FILE));
        let db = connect(path.as_deref())?;
        if !FORMATS.missing(&db)?.is_empty() {
            // SQLite doesn't wait for a rival while it changes the journal's mode.
            let mut lock = path.as_ref().map(|_| open_lock(state, "sessions.lock")).transpose()?;
            let _turn = lock.as_mut().map(fd_lock::RwLock::write);
            FORMATS.upgrade(&db, "PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL")?;
        }
        let pragmas = "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = 8388608";
        db.execute_batch(pragmas).map_err(failure)?;
        Ok(Self { db: db.into(), spare: Mutex::default(), path, runners: Runners::new(state) })
    }

    pub fn exists(state: &StateDir) -> bool {
        state.file(FILE).exists()
    }

    /// It never waits for a writer.
    pub fn read<T>(&self, work: impl FnOnce(&Db<'_>) -> Result<T>) -> Result<T> {
        let path = match (self.db.try_lock(), &self.path) {
            (Ok(db), _) => return work(&Db(&db)),
            (Err(_), Some(path)) => path,
            (Err(_), None) => return self.write(work),
        };
        let mut spare = self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let db = spare.take().map_or_else(|| connect(Some(path)), Ok)?;
        work(&Db(spare.insert(db)))
    }

    /// All of `work` or none of it, with no other writer meanwhile.
    pub fn write<T>(&self, work: impl FnOnce(&Db<'_>) -> Result<T>) -> Result<T> {
        let mut db = self.db.lock().unwrap_or_else(PoisonError::into_inner);
        let transaction =
            db.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failure)?;
        let done = work(&Db(&transaction))?;
        transaction.commit().map(|()| done).map_err(failure)
    }

    pub fn create(&self, session: &Session) -> Result<()> {
        self.write(|db| db.save(session))
    }

    /// By its id or an unambiguous start of it. One whose runner has died is closed first.
    pub fn session(&self, name: &str) -> Result<Session> {
        self.read(|db| db.find(name)).and_then(|session| self.checked(session))
    }

    pub(super) fn checked(&self, session: Session) -> Result<Session> {
        let is_abandoned = |session: &Session| {
            session.turn.as_ref().is_some_and(|turn| !self.runners.is_alive(turn.runner))
        };
        if !is_abandoned(&session) {
            return Ok(session);
        }
        for subagent in self.subagents_unchecked(&session)?.iter().chain([&session]) {
            subagent
                .turn
                .iter()
                .filter(|_| is_abandoned(subagent))
                .flat_map(|turn| &turn.keepers)
                .for_each(|keeper| os::reap(*keeper));
        }
        self.update(&session.id, |db, session| {
            let error = Error::new(Code::Incomplete, "the turn was interrupted: its process ended")
                .hint(format!("`mflow session send {} continue` resumes it", session.id));
            if is_abandoned(session) {
                db.close_turn(session, Some(error))?;
            }
            Ok(session.clone())
        })
    }

    pub fn update<T>(
        &self,
        id: &str,
        change: impl FnOnce(&Db<'_>, &mut Session) -> Result<T>,
    ) -> Result<T> {
        self.write(|db| {
            let mut session = db.find(id)?;
            let done = change(db, &mut session)?;
            db.save(&session).map(|()| done)
        })
    }

    /// Makes this process the session's runner, unless it has one. `message` is the turn's first.
    pub fn open_turn(
        &self,
        id: &str,
        settings: Settings,
        may_ask: bool,
        message: Option<Entry>,
    ) -> Result<Session> {
        let runner = self.runners.enlist()?;
        self.update(&self.session(id)?.id, |db, session| {
            session.check_not_busy()?;
            (session.settings.harness, session.archived) = (settings.harness, false);
            session.settings.model.clone_from(&settings.model);
            session.turn = Some(Turn {
                runner,
                settings,
                may_ask,
                is_cancelling: false,
                environment: None,
                keepers: Vec::new(),
            });
            session.turn_start = db.last_position()?;
            db.append(session, Entry::State { state: State::Queued, detail: None, error: None })?;
            if let Some(message) = message {
                db.close_calls(session)?;
                db.append(session, message)?;
            }
            Ok(session.clone())
        })
    }
}

impl Session {
    pub fn check_not_busy(&self) -> Result<()> {
        let Self { id, state, .. } = self;
        match self.turn {
            None => Ok(()),
            Some(_) => Err(Error::new(Code::Held, format!("{id} is {state}")).hint(format!(
                "run `mflow session wait {id}` or `mflow session cancel {id}` first"
            ))),
        }
    }
}

impl Db<'_> {
    pub fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.0
            .prepare_cached(sql)
            .and_then(|mut statement| statement.execute(params))
            .map_err(failure)
    }

    pub fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let mut statement = self.0.prepare_cached(sql).map_err(failure)?;
        statement.query_map(params, read).and_then(Iterator::collect).map_err(failure)
    }

    pub fn find(&self, name: &str) -> Result<Session> {
        let start =
            format!("ses_{}", name.trim().trim_start_matches("mflow:").trim_start_matches("ses_"))
                .to_lowercase();
        let sql = "SELECT json FROM sessions WHERE id >= ?1 AND id < ?1 || '~' LIMIT 2";
        let mut found = self.rows(sql, [&start], |row| Records::read_column(row, 0))?;
        let problem = match found.pop() {
            Some(session) if found.is_empty() && start != "ses_" => return Ok(session),
            Some(_) => "more than one session starts with",
            None => "there is no session",
        };
        Err(Error::usage(format!("{problem} `{}`", text::one_line(name)))
            .hint("`mflow session list` shows them"))
    }

    pub fn save(&self, session: &Session) -> Result<()> {
        let Session { id, agent, parent, archived, turn, updated, .. } = session;
        let sql = "INSERT INTO sessions VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
            ON CONFLICT (id) DO UPDATE SET is_archived = ?4, is_busy = ?5, updated = ?6, json = ?7";
        self.run(
            sql,
            (
                id,
                agent.as_str(),
                parent.is_none(),
                archived,
                turn.is_some(),
                updated.0,
                Records::write(session),
            ),
        )
        .map(drop)
    }

    fn last_position(&self) -> Result<u64> {
        let sql = "SELECT coalesce(max(position), 0) FROM entries";
        Ok(self.rows(sql, [], |row| row.get(0))?.pop().unwrap_or(0))
    }

    /// Adds to the log, and brings `session` up to date with it. The caller saves that.
    pub fn append(&self, session: &mut Session, entry: Entry) -> Result<Record> {
        self.append_at(session, entry, os::now())
    }

    pub(super) fn append_at(
        &self,
        session: &mut Session,
        entry: Entry,
        time: Timestamp,
    ) -> Result<Record> {
        let sql = "INSERT INTO entries (session, time, json) VALUES (?, ?, ?)";
        self.run(sql, (&session.id, time.0, Records::write(&entry)))?;
        let position = self.0.last_insert_rowid().cast_unsigned();
        if let Some(text) = entry.searchable() {
            self.run("INSERT INTO words (rowid, text) VALUES (?, ?)", (position, text))?;
        }
        session.updated = session.updated.max(time);
        session.usage += entry.usage().unwrap_or_default();
        match &entry {
            Entry::Message { text } => drop(session.title.get_or_insert_with(|| headline(text))),
            Entry::State { state, detail, error } => {
                (session.state, session.detail, session.error) =
                    (*state, detail.clone(), error.clone());
            }
            _ => {}
        }
        Ok(Record { position, session: session.id.clone(), time, entry })
    }

    /// Answers the calls that have no result, since a provider takes no conversation that has any.
    pub fn close_calls(&self, session: &mut Session) -> Result<Vec<Record>> {
        const OUTPUT: &str = "This call was interrupted. It may or may not have taken effect; check before you repeat it.";
        let mut open: Vec<(String, String)> = Vec::new();
        let sql = "SELECT position - 1 FROM entries WHERE session = ?
            AND json ->> 'event' = 'message.assistant' ORDER BY position DESC LIMIT 1";
        let last_reply: Option<u64> = self.rows(sql, [&session.id], |row| row.get(0))?.pop();
        for record in
            self.records(&session.id, last_reply.unwrap_or(u64::MAX).min(session.turn_start), None)?
        {
            match record.entry {
                Entry::Reply { parts, .. } => {
                    open.extend(
                        Part::calls_of(&parts).map(|call| (call.id.clone(), call.tool.clone())),
                    );
                }
                Entry::ToolStarted { call, tool, .. } if open.iter().all(|(id, _)| *id != call) => {
                    open.push((call, tool))
                }
                Entry::ToolFinished { call, .. } => open.retain(|(id, _)| *id != call),
                _ => {}
            }
        }
        let finished = |(call, tool)| Entry::ToolFinished {
            call,
            tool,
            ending: Ending::Interrupted,
            output: OUTPUT.into(),
        };
        open.into_iter().map(|call| self.append(session, finished(call))).collect()
    }

    pub fn close_turn(&self, session: &mut Session, error: Option<Error>) -> Result<Vec<Record>> {
        let state = match error.as_ref().map(|error| error.code) {
            None => State::Completed,
            Some(Code::Unanswered) if session.parent.is_none() => State::WaitingForInput,
            Some(Code::Cancelled | Code::Unanswered) => State::Cancelled,
            Some(_) => State::Failed,
        };
        // One that has left to ask keeps its request and its calls, which the next turn takes up.
        let is_over = state != State::WaitingForInput;
        let mut records =
            if is_over && error.is_some() { self.close_calls(session)? } else { Vec::new() };
        records.push(self.append(session, Entry::State { state, detail: None, error })?);
        session.turn = None;
        self.run("DELETE FROM approvals WHERE session = ? AND ?", (&session.id, is_over))
            .map(|_| records)
    }
}
