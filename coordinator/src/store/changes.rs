//! The journal's rows.

use mflow_protocol::{AgentId, Change, ChangeId, ChangeKind, RepoPath, Result, Timestamp};
use rusqlite::types::Value;
use rusqlite::{Row, params, params_from_iter};
use serde::{Deserialize, Serialize};

use super::{File, Store, below, named_at, to_blob, version_at};
use crate::text::Content;

const COLUMNS: &str =
    "id, time, path, kind, agent, call, tool, before, after, settled_by IS NOT NULL";
const KEPT: &str = "kind IN ('refused', 'buried')";

/// Who made a change, and how.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Author {
    pub kind: ChangeKind,
    pub agent: Option<AgentId>,
    pub call: Option<String>,
    pub tool: Option<String>,
}

impl Author {
    pub const UNKNOWN: Self =
        Self { kind: ChangeKind::External, agent: None, call: None, tool: None };
}

pub struct NewChange<'a> {
    pub time: Timestamp,
    pub file: &'a File,
    pub author: Author,
    pub turn: ChangeId,
    pub before: &'a Content,
    pub after: &'a Content,
    pub mode: Option<u32>,
}

/// Conditions on changes; all of them apply.
#[derive(Clone, Default)]
pub struct Filter {
    pub tree: u32,
    pub file: Option<RepoPath>,
    /// Files or folders.
    pub within: Vec<RepoPath>,
    pub agents: Vec<AgentId>,
    /// Lines that were put back count as nobody's own.
    pub not_by: Option<AgentId>,
    pub by_an_agent: bool,
    pub ids: Vec<ChangeId>,
    pub turn: Option<ChangeId>,
    pub after: ChangeId,
    pub before: Option<ChangeId>,
    /// Only refused and buried versions, or none of them.
    pub kept: Option<bool>,
    pub limit: Option<usize>,
}

impl Filter {
    /// What happened to `file` since `after`.
    pub fn applied(file: &File, after: ChangeId) -> Self {
        Self {
            tree: file.tree,
            file: Some(file.path.clone()),
            after,
            kept: Some(false),
            ..Self::default()
        }
    }

    /// `by_id` has the rows walked in their order, whatever the paths.
    fn to_sql(&self, by_id: bool) -> (String, Vec<Value>) {
        let number = |id: ChangeId| Value::Integer(i64::try_from(id.0).unwrap_or(i64::MAX));
        let text = |text: &str| Value::Text(text.to_owned());
        let any = |each: &str, count| format!("({})", vec![each; count].join(" OR "));
        // `+` stops SQLite from walking a whole worktree's index when the id is the better guide.
        let by_path = self.file.is_some() || !(self.within.is_empty() || by_id);
        let mut conditions = vec![
            if by_path { "tree = ?" } else { "+tree = ?" }.to_owned(),
            "id > ? AND id < ?".into(),
        ];
        let before = self.before.unwrap_or(ChangeId(u64::MAX));
        let mut values = vec![self.tree.into(), number(self.after), number(before)];
        if let Some(file) = &self.file {
            conditions.push("path = ?".into());
            values.push(text(file.as_str()));
        }
        if !self.within.is_empty() {
            conditions.push(any("path = ? OR (path > ? AND path < ?)", self.within.len()));
            for path in &self.within {
                let (from, to) = below(path.as_str());
                values.extend([text(path.as_str()), from.into(), to.into()]);
            }
        }
        if !self.agents.is_empty() {
            let agent = if self.file.is_some() { "+agent" } else { "agent" };
            conditions.push(format!("{agent} IN (SELECT value FROM json_each(?))"));
            values.push(super::to_json(&self.agents).into());
        }
        if let Some(agent) = &self.not_by {
            conditions.push("(agent IS NOT ? OR kind IN ('repair', 'restore'))".into());
            values.push(text(agent.as_str()));
        }
        conditions.extend(self.by_an_agent.then(|| "+agent IS NOT NULL".into()));
        if !self.ids.is_empty() {
            conditions.push("id IN (SELECT value FROM json_each(?))".into());
            values.push(super::to_json(&self.ids).into());
        }
        if let Some(turn) = self.turn {
            conditions.push("turn = ?".into());
            values.push(number(turn));
        }
        conditions
            .extend(self.kept.map(|kept| if kept { KEPT.into() } else { format!("NOT {KEPT}") }));
        (conditions.join(" AND "), values)
    }
}

fn read_change(row: &Row<'_>) -> rusqlite::Result<Change> {
    Ok(Change {
        id: ChangeId(row.get(0)?),
        time: Timestamp(row.get(1)?),
        path: named_at(row, 2)?,
        kind: named_at(row, 3)?,
        agent: named_at(row, 4)?,
        call: row.get(5)?,
        tool: row.get(6)?,
        before: version_at(row, 7)?,
        after: version_at(row, 8)?,
        settled: row.get(9)?,
    })
}

impl Store {
    pub fn last_change(&self) -> ChangeId {
        self.last_change
    }

    pub fn add_change(&mut self, new: NewChange<'_>, now: Timestamp) -> Result<Change> {
        let NewChange { time, file, author, turn, before, after, mode } = new;
        self.keep(before, now)?;
        self.keep(after, now)?;
        let id = ChangeId(self.last_change.0 + 1);
        self.write(
            "INSERT INTO changes VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, NULL)",
            params![
                id.0,
                time.0,
                file.tree,
                file.path.as_str(),
                author.kind.name(),
                author.agent.as_ref().map(AgentId::as_str),
                author.call,
                author.tool,
                turn.0,
                to_blob(before.version()),
                to_blob(after.version()),
                mode,
            ],
        )?;
        self.last_change = id;
        if let Some(agent) = &author.agent {
            self.write(
                "INSERT OR IGNORE INTO authors VALUES (?1, ?2)",
                [agent.as_str(), &agent.short()],
            )?;
        }
        let Author { kind, agent, call, tool } = author;
        let (path, before, after) = (file.path.clone(), before.version(), after.version());
        Ok(Change { id, time, path, kind, agent, call, tool, before, after, settled: false })
    }

    /// Newest first.
    pub fn changes(&self, filter: &Filter) -> Result<Vec<Change>> {
        let (conditions, mut values) = filter.to_sql(self.is_crowded(filter)?);
        values.push(filter.limit.and_then(|limit| i64::try_from(limit).ok()).unwrap_or(-1).into());
        let sql =
            format!("SELECT {COLUMNS} FROM changes WHERE {conditions} ORDER BY id DESC LIMIT ?");
        self.rows(&sql, params_from_iter(values), read_change)
    }

    /// Whether its folders hold so many changes that sorting them costs more than a walk by id.
    fn is_crowded(&self, filter: &Filter) -> Result<bool> {
        const MANY: u64 = 1024;
        if filter.within.is_empty() {
            return Ok(false);
        }
        let within =
            Filter { tree: filter.tree, within: filter.within.clone(), ..Filter::default() };
        let (conditions, values) = within.to_sql(false);
        let sql = format!(
            "SELECT count(*) FROM (SELECT 1 FROM changes INDEXED BY changes_by_file WHERE {conditions} LIMIT {MANY})"
        );
        Ok(self.number(&sql, params_from_iter(values))? == MANY)
    }

    pub fn changed_paths(&self, filter: &Filter) -> Result<Vec<RepoPath>> {
        let (conditions, values) = filter.to_sql(false);
        let sql = format!("SELECT DISTINCT path FROM changes WHERE {conditions} ORDER BY +path");
        self.rows(&sql, params_from_iter(values), |row| named_at(row, 0))
    }

    pub fn change(&self, id: ChangeId) -> Result<Option<Located>> {
        let sql = format!("SELECT {COLUMNS}, tree, turn, mode FROM changes WHERE id = ?1");
        self.row(&sql, [i64::try_from(id.0).unwrap_or(0)], |row| {
            let change = read_change(row)?;
            let file = File { tree: row.get(10)?, path: change.path.clone() };
            Ok(Located { change, file, turn: ChangeId(row.get(11)?), mode: row.get(12)? })
        })
    }

    /// For a file that appeared, the nearby deletion of the same content, and the other way round.
    pub fn other_end_of_move(&self, tree: u32, change: &Change) -> Result<Option<Change>> {
        const NEARBY: u64 = 2048;
        if change.before.is_some() == change.after.is_some() {
            return Ok(None);
        }
        let sql = format!(
            "SELECT {COLUMNS} FROM changes WHERE id BETWEEN ?1 AND ?2 AND +tree = ?3 AND NOT {KEPT} AND path != ?4
             AND before IS ?5 AND after IS ?6 AND abs(time - ?7) < 60000 ORDER BY abs(id - ?8) LIMIT 1"
        );
        let (id, path) = (change.id.0, change.path.as_str());
        let values = params![
            id.saturating_sub(NEARBY),
            id + NEARBY,
            tree,
            path,
            to_blob(change.after),
            to_blob(change.before),
            change.time.0,
            id
        ];
        self.row(&sql, values, read_change)
    }

    /// Corrects a guess at who made a change.
    pub fn reattribute(&self, id: ChangeId, author: &Author) -> Result<()> {
        let agent = author.agent.as_ref().map(AgentId::as_str);
        let sql = "UPDATE changes SET kind = ?2, agent = ?3, call = ?4, tool = ?5 WHERE id = ?1";
        self.write(sql, params![id.0, author.kind.name(), agent, author.call, author.tool])
            .map(drop)
    }

    /// Marks a change as undone or restored by `call`, and whatever it had settled as open again.
    pub fn settle(&self, id: ChangeId, call: &str) -> Result<()> {
        self.write(
            "UPDATE changes SET settled_by = NULL WHERE (tree, path, settled_by) IN
             (SELECT tree, path, call FROM changes WHERE id = ?1 AND kind IN ('undo', 'restore'))",
            [id.0],
        )?;
        self.write("UPDATE changes SET settled_by = ?2 WHERE id = ?1", params![id.0, call])
            .map(drop)
    }

    pub fn unresolved_losses(&self) -> Result<u64> {
        self.number(&format!("SELECT count(*) FROM changes WHERE {KEPT} AND kind = 'buried' AND settled_by IS NULL"), [])
    }

    /// The latest few unresolved losses in `file` since `since`.
    pub fn recent_losses(&self, file: &File, since: Timestamp) -> Result<Vec<Change>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM (
                 SELECT * FROM changes WHERE {KEPT} AND kind = 'buried' ORDER BY id DESC LIMIT 64
             ) WHERE tree = ?1 AND path = ?2 AND time >= ?3 AND settled_by IS NULL LIMIT 4"
        );
        self.rows(&sql, params![file.tree, file.path.as_str(), since.0], read_change)
    }

    /// The authors whose id or short name starts with `prefix`.
    pub fn authors(&self, prefix: &str) -> Result<Vec<AgentId>> {
        let sql =
            "SELECT id FROM authors WHERE (id >= ?1 AND id < ?2) OR (short >= ?1 AND short < ?2)";
        self.rows(sql, [prefix, &format!("{prefix}{}", char::MAX)], |row| named_at(row, 0))
    }
}

/// A change, with what only the coordinator needs to know of it.
pub struct Located {
    pub change: Change,
    pub file: File,
    pub turn: ChangeId,
    pub mode: Option<u32>,
}
