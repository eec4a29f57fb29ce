//! Requests for approval, and the grants that outlast one.

use mflow_agent::new_id;
use mflow_agent::permissions::Action;
use mflow_platform::os;
use mflow_platform::stored::Codec;
use mflow_protocol::{Code, Error, Result, Timestamp, named, text};
use serde::{Deserialize, Serialize};

use super::store::Db;
use super::{Records, Session, Store};

named! {
    pub enum Lasting("scope") {
        Once = "once",
        Session = "session",
        Project = "project",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Allow(Lasting),
    /// With a reason for the model.
    Deny(Option<String>),
}

#[derive(Clone, Debug, Serialize)]
pub struct Approval {
    pub id: String,
    pub session: String,
    /// An `Action` in its one spelling, without secrets. A grant covers exactly this.
    pub action: String,
    pub preview: String,
    pub time: Timestamp,
    pub answer: Option<Answer>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Grant {
    pub id: String,
    /// Absent for the project's.
    pub session: Option<String>,
    pub action: String,
    pub time: Timestamp,
}

impl Db<'_> {
    fn save_approval(&self, approval: &Approval) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO approvals VALUES (?, ?, ?)";
        self.run(sql, (&approval.id, &approval.session, Records::write(approval))).map(drop)
    }

    fn approvals(&self) -> Result<Vec<Approval>> {
        self.rows("SELECT json FROM approvals ORDER BY json ->> 'time'", [], |row| {
            Records::read_column(row, 0)
        })
    }

    pub fn has_unanswered(&self, session: &str) -> Result<bool> {
        Ok(self
            .approvals()?
            .iter()
            .any(|approval| approval.session == session && approval.answer.is_none()))
    }

    pub fn grant(&self, session: Option<&str>, action: &str) -> Result<Grant> {
        let grant = Grant {
            id: new_id("gra"),
            session: session.map(str::to_owned),
            action: action.to_owned(),
            time: os::now(),
        };
        self.run("DELETE FROM grants WHERE session IS ? AND action = ?", (session, action))?;
        self.run(
            "INSERT INTO grants VALUES (?, ?, ?, ?)",
            (&grant.id, session, action, grant.time.0),
        )?;
        Ok(grant)
    }
}

impl Store {
    /// The session's request for this action, which it may have made in an earlier turn.
    pub fn ask(&self, session: &str, action: String, preview: String) -> Result<Approval> {
        let mut earlier = self.read(|db| db.approvals())?.into_iter();
        if let Some(same) = earlier.find(|it| it.session == session && it.action == action) {
            return Ok(same);
        }
        let approval = Approval {
            id: new_id("apr"),
            session: session.to_owned(),
            action,
            preview,
            time: os::now(),
            answer: None,
        };
        self.write(|db| db.save_approval(&approval)).map(|()| approval)
    }

    /// Those that a running session waits for, the oldest first.
    pub fn pending(&self) -> Result<Vec<Approval>> {
        self.busy()?;
        Ok(self
            .read(|db| db.approvals())?
            .into_iter()
            .filter(|approval| approval.answer.is_none())
            .collect())
    }

    /// `name` starts the id of a request or of its session. Without it, there must be only one.
    pub fn answer(&self, name: Option<&str>, answer: Answer) -> Result<(Approval, Session)> {
        self.busy()?;
        self.write(|db| {
            let mut found = Vec::new();
            for approval in db.approvals()?.into_iter().filter(|approval| approval.answer.is_none())
            {
                let session = db.find(&approval.session)?;
                let ids = [&approval.id, &session.id, session.top_id()];
                if name.is_none_or(|name| ids.iter().any(|id| id.starts_with(name))) {
                    found.push((approval, session));
                }
            }
            if found.len() > 1 {
                let each = found
                    .iter()
                    .map(|(it, _)| format!("{} ({})", it.id, text::one_line(&it.action)));
                return Err(Error::usage(format!(
                    "several requests are waiting: {}",
                    text::some_of(each)
                ))
                .hint("name one by its id"));
            }
            let (mut approval, session) = found.pop().ok_or_else(|| {
                Error::new(Code::Incomplete, "no such request is waiting for approval")
                    .hint("`mflow permissions` lists those that are")
            })?;
            match answer {
                Answer::Allow(Lasting::Session) => {
                    drop(db.grant(Some(session.top_id()), &approval.action)?)
                }
                Answer::Allow(Lasting::Project) => drop(db.grant(None, &approval.action)?),
                _ => {}
            }
            approval.answer = Some(answer);
            db.wake_loop_of(session.top_id())?;
            db.save_approval(&approval).map(|()| (approval, session))
        })
    }

    /// Closes the request if it has been answered.
    pub fn take_answer(&self, id: &str) -> Result<Option<Answer>> {
        let sql =
            "DELETE FROM approvals WHERE id = ? AND json ->> 'answer' IS NOT NULL RETURNING json";
        let taken: Vec<Approval> =
            self.write(|db| db.rows(sql, [id], |row| Records::read_column(row, 0)))?;
        Ok(taken.into_iter().find_map(|approval| approval.answer))
    }

    pub fn is_granted(&self, session: &Session, action: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM grants WHERE action = ? AND (session IS NULL OR session = ?)";
        Ok(!self.read(|db| db.rows(sql, (action, session.top_id()), |_| Ok(())))?.is_empty())
    }

    pub fn grants(&self) -> Result<Vec<Grant>> {
        self.read(|db| {
            db.rows("SELECT * FROM grants ORDER BY time", [], |row| {
                Ok(Grant {
                    id: row.get(0)?,
                    session: row.get(1)?,
                    action: row.get(2)?,
                    time: Timestamp(row.get(3)?),
                })
            })
        })
    }

    /// The grant with that id or action, or all of them.
    pub fn revoke(&self, name: Option<&str>) -> Result<Vec<Grant>> {
        let mut revoked = self.grants()?;
        let spelled = name.and_then(|name| Some(name.parse::<Action>().ok()?.to_string()));
        revoked.retain(|grant| {
            name.is_none_or(|name| name == grant.id || name == grant.action)
                || spelled.as_ref() == Some(&grant.action)
        });
        if let (Some(name), []) = (name, &revoked[..]) {
            return Err(Error::usage(format!("there is no grant `{}`", text::one_line(name)))
                .hint("`mflow permissions` lists them"));
        }
        self.write(|db| {
            revoked
                .iter()
                .try_for_each(|it| db.run("DELETE FROM grants WHERE id = ?", [&it.id]).map(drop))
        })?;
        Ok(revoked)
    }
}
