//! The journal's rows.

use std::collections::HashSet;

use mflow_platform::sqlite::{json_at, to_json};
use mflow_platform::stored::Codec;
use mflow_protocol::{
    AgentId, Change, ChangeId, ChangeKind, Error, RepoPath, Result, Reversal, Timestamp,
};
use mflow_text::Content;
use rusqlite::types::Value;
use rusqlite::{Row, params, params_from_iter};

use super::carried::CARRIED;
use super::{File, Records, Store, below, named_at, to_blob, version_at};

pub(super) const COLUMNS: &str = "id, time, path, kind, agent, call, tool, before, after, settled_by IS NOT NULL, \
    coalesce(candidates, '[]'), owner, mode_before, mode, head, reversal";
pub(super) const KEPT: &str = "kind IN ('refused', 'buried')";

/// Who made a change, and how.
#[derive(Clone, Debug)]
pub struct Author {
    pub kind: ChangeKind,
    pub agent: Option<AgentId>,
    pub call: Option<String>,
    pub tool: Option<String>,
    pub candidates: Vec<AgentId>,
    pub owner: Option<AgentId>,
}

impl Author {
    pub fn new(kind: ChangeKind, agent: Option<AgentId>) -> Self {
        Self { kind, agent, call: None, tool: None, candidates: Vec::new(), owner: None }
    }

    pub fn unsure(candidates: Vec<AgentId>) -> Self {
        Self { candidates, ..Self::new(ChangeKind::External, None) }
    }

    #[must_use]
    pub fn in_call(self, call: &str, tool: &str) -> Self {
        Self { call: Some(call.to_owned()), tool: Some(tool.to_owned()), ..self }
    }

    pub fn is_unsure(&self) -> bool {
        self.kind == ChangeKind::External && self.agent.is_none()
    }
}

pub struct NewChange<'a> {
    pub time: Timestamp,
    pub file: &'a File,
    pub author: Author,
    pub turn: ChangeId,
    pub before: &'a Content,
    pub after: &'a Content,
    /// Before and after.
    pub modes: [Option<u32>; 2],
    pub head: Option<String>,
    pub reversal: Reversal,
}

/// Conditions on changes; all of them apply.
#[derive(Clone, Default)]
pub struct Filter {
    pub tree: u32,
    pub file: Option<RepoPath>,
    /// Files or folders.
    pub within: Vec<RepoPath>,
    pub agents: Vec<AgentId>,
    /// Also the changes that have one of `agents` as a candidate or an owner.
    pub or_concerning: bool,
    /// Not what git only moved about.
    pub without_git: bool,
    /// Not the copies of work that git carried into a renamed file.
    pub without_copies: bool,
    /// Lines that were put back or assigned count as nobody's own.
    pub not_by: Option<AgentId>,
    pub by_an_agent: bool,
    /// Only creations and deletions.
    pub ends_only: bool,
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
        if !self.agents.is_empty() && self.or_concerning {
            conditions.push(
                "id IN (SELECT id FROM changes WHERE agent IN (SELECT value FROM json_each(?)) AND id > ?
                 UNION ALL SELECT change FROM concerns WHERE agent IN (SELECT value FROM json_each(?)))"
                    .into(),
            );
            values.extend([
                to_json(&self.agents).into(),
                number(self.after),
                to_json(&self.agents).into(),
            ]);
        } else if !self.agents.is_empty() {
            let agent = if self.file.is_some() { "+agent" } else { "agent" };
            conditions.push(format!("{agent} IN (SELECT value FROM json_each(?))"));
            values.push(to_json(&self.agents).into());
        }
        if let Some(agent) = &self.not_by {
            conditions.push("(agent IS NOT ? OR kind IN ('repair', 'restore', 'external'))".into());
            values.push(text(agent.as_str()));
        }
        conditions
            .extend(self.by_an_agent.then(|| "coalesce(+agent, candidates) IS NOT NULL".into()));
        conditions.extend(self.ends_only.then(|| "(+before IS NULL OR +after IS NULL)".into()));
        conditions.extend(self.without_git.then(|| "kind != 'git'".into()));
        conditions.extend(self.without_copies.then(|| format!("tool IS NOT '{CARRIED}'")));
        if !self.ids.is_empty() {
            conditions.push("id IN (SELECT value FROM json_each(?))".into());
            values.push(to_json(&self.ids).into());
        }
        if let Some(turn) = self.turn {
            conditions.push("(turn = ? OR candidates IS NOT NULL)".into());
            values.push(number(turn));
        }
        conditions
            .extend(self.kept.map(|kept| if kept { KEPT.into() } else { format!("NOT {KEPT}") }));
        (conditions.join(" AND "), values)
    }
}

pub(super) fn read_change(row: &Row<'_>) -> rusqlite::Result<Change> {
    Ok(Change {
        id: ChangeId(row.get(0)?),
        time: Timestamp(row.get(1)?),
        path: named_at(row, 2)?,
        // A later mflow may know more kinds, and the file's chain of changes must stay whole.
        kind: named_at(row, 3).unwrap_or(ChangeKind::External),
        agent: named_at(row, 4)?,
        call: row.get(5)?,
        tool: row.get(6)?,
        before: version_at(row, 7)?,
        after: version_at(row, 8)?,
        settled: row.get(9)?,
        candidates: json_at(row, 10)?,
        owner: named_at(row, 11)?,
        mode_before: row.get(12)?,
        mode_after: row.get(13)?,
        head: row.get(14)?,
        reversal: if row.get_ref(15)?.as_str_or_null()?.is_some() {
            Records::read_column(row, 15)?
        } else {
            Reversal::default()
        },
    })
}

impl Store {
    pub fn last_change(&self) -> ChangeId {
        self.last_change
    }

    /// Only the hashes of its versions are stored. [`Store::keep`] stores their bytes.
    pub fn add_change(&mut self, new: NewChange<'_>) -> Result<Change> {
        let NewChange { time, file, author, turn, before, after, modes, head, reversal } = new;
        let (id, [mode_before, mode_after]) = (ChangeId(self.last_change.0 + 1), modes);
        self.write(
            "INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, ?, ?, ?, ?, ?)",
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
                mode_after,
                (!author.candidates.is_empty()).then(|| to_json(&author.candidates)),
                author.owner.as_ref().map(AgentId::as_str),
                mode_before,
                head,
                (!reversal.is_empty()).then(|| Records::write(&reversal)),
            ],
        )?;
        self.last_change = id;
        self.index_author(id, &author)?;
        self.apply_reversal(&reversal)?;
        let Author { kind, agent, call, tool, candidates, owner } = author;
        Ok(Change {
            id,
            time,
            path: file.path.clone(),
            kind,
            agent,
            candidates,
            owner,
            call,
            tool,
            before: before.version(),
            after: after.version(),
            mode_before,
            mode_after,
            head,
            reversal,
            settled: false,
        })
    }

    fn index_author(&self, id: ChangeId, author: &Author) -> Result<()> {
        author.agent.iter().try_for_each(|agent| self.add_author(agent))?;
        let mut concerned = author.candidates.iter().chain(&author.owner);
        concerned.try_for_each(|agent| self.add_concern(agent, id))
    }

    fn add_author(&self, agent: &AgentId) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO authors VALUES (?1, ?2)";
        self.write(sql, [agent.as_str(), &agent.short()]).map(drop)
    }

    /// Lets [`Filter::or_concerning`] find the change for an agent that is not its author.
    pub fn add_concern(&self, agent: &AgentId, id: ChangeId) -> Result<()> {
        self.add_author(agent)?;
        let sql = "INSERT OR IGNORE INTO concerns VALUES (?1, ?2)";
        self.write(sql, params![agent.as_str(), id.0]).map(drop)
    }

    /// What it undid counts as in the file again.
    pub fn remove_change(&self, change: &Change) -> Result<()> {
        let Reversal { undoes, redoes } = change.reversal.clone();
        self.apply_reversal(&Reversal { undoes: redoes, redoes: undoes })?;
        self.write("DELETE FROM changes WHERE id = ?1", [change.id.0]).map(drop)
    }

    /// Marks the changes that it undoes as undone, and those that it redoes as not.
    pub fn apply_reversal(&self, reversal: &Reversal) -> Result<()> {
        reversal.undoes.iter().try_for_each(|id| self.settle(*id, ""))?;
        let sql = "UPDATE changes SET settled_by = NULL WHERE id = ?1";
        reversal.redoes.iter().try_for_each(|id| self.write(sql, [id.0]).map(drop))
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

    /// Whether a change was applied to any of `files` after `position`.
    pub fn has_changed_since<'a>(
        &self,
        position: ChangeId,
        files: impl IntoIterator<Item = &'a File>,
    ) -> Result<bool> {
        if position == self.last_change {
            return Ok(false);
        }
        let sql = format!("SELECT DISTINCT +tree, +path FROM changes WHERE id > ?1 AND NOT {KEPT}");
        let read = |row: &Row<'_>| Ok(File { tree: row.get(0)?, path: named_at(row, 1)? });
        let changed: HashSet<_> = self.rows(&sql, [position.0], read)?.into_iter().collect();
        Ok(files.into_iter().any(|file| changed.contains(file)))
    }

    /// Of those that were applied to the file.
    pub fn latest_change(&self, file: &File) -> Result<Option<Change>> {
        Ok(self.changes(&Filter { limit: Some(1), ..Filter::applied(file, ChangeId(0)) })?.pop())
    }

    /// The change that a user has named.
    pub fn located(&self, id: ChangeId) -> Result<Located> {
        let missing = || {
            Error::usage(format!("the journal has no change {id}"))
                .hint("`mflow log` and `mflow log --kept` list them")
        };
        self.change(id)?.ok_or_else(missing)
    }

    /// `top` and those of its subagents that are in the journal.
    pub fn family(&self, top: AgentId) -> Result<Vec<AgentId>> {
        let mut family = self.authors(&format!("{}/", top.as_str()))?;
        family.retain(|id| top.covers(id));
        family.push(top);
        Ok(family)
    }

    pub fn change(&self, id: ChangeId) -> Result<Option<Located>> {
        let sql = format!("SELECT {COLUMNS}, tree, turn FROM changes WHERE id = ?1");
        self.row(&sql, [i64::try_from(id.0).unwrap_or(0)], |row| {
            let change = read_change(row)?;
            let file = File { tree: row.get(16)?, path: change.path.clone() };
            Ok(Located { change, file, turn: ChangeId(row.get(17)?) })
        })
    }

    /// Says anew who made a change.
    pub fn reattribute(&self, change: &Change, author: &Author) -> Result<()> {
        let id = change.id.0;
        for agent in change.candidates.iter().chain(&change.owner) {
            self.write(
                "DELETE FROM concerns WHERE agent = ?1 AND change = ?2",
                params![agent.as_str(), id],
            )?;
        }
        self.write(
            "UPDATE changes SET kind = ?, agent = ?, call = ?, tool = ?, candidates = ?, owner = ? WHERE id = ?",
            params![
                author.kind.name(),
                author.agent.as_ref().map(AgentId::as_str),
                author.call,
                author.tool,
                (!author.candidates.is_empty()).then(|| to_json(&author.candidates)),
                author.owner.as_ref().map(AgentId::as_str),
                id,
            ],
        )?;
        self.index_author(change.id, author)
    }

    /// Marks a change as undone or restored by `call`. If it is a restore, its loss is open again.
    pub fn settle(&self, id: ChangeId, call: &str) -> Result<()> {
        self.write(
            "UPDATE changes SET settled_by = NULL WHERE (tree, path, settled_by) IN
             (SELECT tree, path, call FROM changes WHERE id = ?1 AND kind = 'restore')",
            [id.0],
        )?;
        self.write("UPDATE changes SET settled_by = ?2 WHERE id = ?1", params![id.0, call])
            .map(drop)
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
}
