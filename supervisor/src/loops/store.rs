//! Loops and their runs in the sessions' database.

use mflow_platform::stored::Codec;
use mflow_protocol::{Code, Error, Result, Timestamp, limits, text};
use serde::Serialize;

use super::{Loop, Phase, RunResult};
use crate::session::{Db, Records, Store, Summary};

#[derive(Clone, Debug, Serialize)]
pub struct Run {
    pub number: u64,
    pub session: String,
    pub began: Timestamp,
    pub ended: Timestamp,
    pub result: RunResult,
    pub error: Option<Error>,
    #[serde(flatten)]
    pub summary: Summary,
    /// What its checks printed, or its auditor said.
    pub checks: String,
    pub diff: String,
}

fn runs_kind(id: &str) -> String {
    format!("{id} run")
}

impl Db<'_> {
    /// One whose record is corrupt is an error of its own, and hides no other.
    fn loops_where(
        &self,
        condition: &str,
        params: impl rusqlite::Params,
    ) -> Result<Vec<Result<Loop>>> {
        self.rows(&format!("SELECT id, name, json FROM loops WHERE {condition}"), params, |row| {
            let (id, name): (String, String) = (row.get(0)?, row.get(1)?);
            Ok(Records::read(row.get_ref(2)?.as_str().unwrap_or_default()).map_err(|error| {
                Error::new(
                    Code::Corrupt,
                    format!("the record of the loop {} is corrupt: {error}", text::one_line(&name)),
                )
                .hint(format!("run `mflow loops delete {id}`, and draft it again"))
            }))
        })
    }

    /// By its name, or the start of its id.
    fn loop_id(&self, name: &str) -> Result<String> {
        let ids = |sql| self.rows(sql, [name.trim()], |row| row.get::<_, String>(0));
        let mut found = ids("SELECT id FROM loops WHERE name = ?")?;
        if found.is_empty() {
            found = ids(
                "SELECT id FROM loops WHERE length(?1) > 4 AND id >= ?1 AND id < ?1 || '~' LIMIT 2",
            )?;
        }
        found.pop().filter(|_| found.is_empty()).ok_or_else(|| {
            Error::usage(format!("there is no loop `{}`", text::one_line(name)))
                .hint("`mflow loops list` shows them")
        })
    }

    pub fn find_loop(&self, name: &str) -> Result<Loop> {
        self.loops_where("id = ?", [self.loop_id(name)?])?.remove(0)
    }

    pub fn save_loop(&self, it: &Loop) -> Result<()> {
        let sql = "INSERT INTO loops VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
            ON CONFLICT (id) DO UPDATE SET state = ?3, wake = ?4, scheduled = ?5, session = ?6, json = ?7";
        let (scheduled, session) = (
            it.scheduled.map(|(_, then)| then.0),
            it.running.as_ref().map(|running| &running.session),
        );
        self.run(
            sql,
            (
                &it.id,
                &it.name,
                it.state.name(),
                it.wake().map(|wake| wake.0),
                scheduled,
                session,
                Records::write(it),
            ),
        )
        .map(drop)
    }

    /// Keeps the latest runs, and deletes the sessions of the rest.
    pub fn add_run(&self, id: &str, run: &Run) -> Result<()> {
        let (kind, key) = (runs_kind(id), |number: u64| format!("{number:020}"));
        self.put(&kind, &key(run.number), run)?;
        let oldest = key(run.number.saturating_sub(limits::KEPT_RUNS));
        if let Ok(Some(old)) = self.document::<Run>(&kind, &oldest) {
            self.delete_session(&old.session).or_else(keep_if_in_use)?;
        }
        self.forget(&kind, Some(&oldest))
    }

    /// The loop whose run this session is goes on, now that it has its answer.
    pub fn wake_loop_of(&self, session: &str) -> Result<()> {
        for mut it in self.loops_where("session = ?", [session])?.into_iter().flatten() {
            it.answered();
            self.save_loop(&it)?;
        }
        Ok(())
    }
}

/// A person may have deleted a run's session, or be talking to it.
fn keep_if_in_use(error: Error) -> Result<()> {
    if matches!(error.code, Code::Usage | Code::Held) { Ok(()) } else { Err(error) }
}

impl Store {
    pub fn add_loop(&self, it: &Loop) -> Result<()> {
        limits::NAME_BYTES.check(it.name.len())?;
        if it.name.trim().is_empty() || it.name.trim() != it.name {
            return Err(Error::usage("--name is empty, or starts or ends with a space"));
        }
        self.write(|db| {
            limits::LOOPS
                .check(db.rows("SELECT count(*) + 1 FROM loops", [], |row| row.get(0))?[0])?;
            match db.loops_where("name = ?", [&it.name])?.is_empty() {
                true => db.save_loop(it),
                false => {
                    Err(Error::usage(format!("there is a loop called {} already", it.label()))
                        .hint("choose another --name, or delete that one"))
                }
            }
        })
    }

    pub fn update_loop<T>(
        &self,
        name: &str,
        change: impl FnOnce(&Db<'_>, &mut Loop) -> Result<T>,
    ) -> Result<(Loop, T)> {
        self.write(|db| {
            let mut it = db.find_loop(name)?;
            let done = change(db, &mut it)?;
            db.save_loop(&it).map(|()| (it, done))
        })
    }

    pub fn loops(&self) -> Result<Vec<Result<Loop>>> {
        self.read(|db| db.loops_where("1 ORDER BY name", []))
    }

    /// Those that may be due, that the clock has gone back on, or whose runner may have died.
    pub fn restless_loops(&self, now: Timestamp) -> Result<Vec<Result<Loop>>> {
        self.read(|db| {
            db.loops_where("wake <= ?1 OR scheduled > ?1 OR session IS NOT NULL", [now.0])
        })
    }

    pub fn next_wake(&self, after: Timestamp) -> Result<Option<Timestamp>> {
        let sql = "SELECT min(wake) FROM loops WHERE wake > ?";
        Ok(self.read(|db| db.rows(sql, [after.0], |row| row.get::<_, Option<u64>>(0)))?[0]
            .map(Timestamp))
    }

    pub fn active_loop_ids(&self) -> Result<Vec<String>> {
        let active = [Phase::Sleeping, Phase::Working, Phase::NeedsInput].map(Phase::name);
        self.read(|db| {
            db.rows("SELECT id FROM loops WHERE state IN (?, ?, ?)", active, |row| row.get(0))
        })
    }

    /// The kept ones, the oldest first.
    pub fn runs(&self, id: &str) -> Result<Vec<Run>> {
        Ok(self
            .read(|db| db.documents(&runs_kind(id)))?
            .into_iter()
            .filter_map(|(_, run)| run.ok())
            .collect())
    }

    /// With its runs and their sessions. Returns its id.
    pub fn delete_loop(&self, name: &str) -> Result<String> {
        self.write(|db| {
            let id = db.loop_id(name)?;
            if let Some(it) = db
                .find_loop(&id)
                .ok()
                .filter(|it| it.running.as_ref().is_some_and(|running| running.runner.is_some()))
            {
                return Err(Error::new(Code::Held, format!("{} has a run under way", it.label()))
                    .hint(format!("run `mflow loops stop {id}` first")));
            }
            for run in
                db.documents::<Run>(&runs_kind(&id))?.into_iter().filter_map(|(_, run)| run.ok())
            {
                db.delete_session(&run.session).or_else(keep_if_in_use)?;
            }
            db.forget(&runs_kind(&id), None)?;
            db.run("DELETE FROM loops WHERE id = ?", [&id]).map(|_| id)
        })
    }
}
