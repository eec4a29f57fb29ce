//! Keeps the journal within its size and age.
//!
//! A file that changes all the time pays for its own room first. Then committed history goes, from
//! the oldest. Uncommitted work never goes for another file's sake.

use std::collections::{BTreeMap, HashSet};

use mflow_platform::sqlite::to_json;
use mflow_protocol::{AgentId, ChangeId, Result, Timestamp, Version};
use rusqlite::{Row, params};

use super::deletions::{Deletion, ROWS, are_alike};
use super::{File, Retention, Store, named_at, to_blob};

pub struct Pruning {
    pub retention: Retention,
    pub now: Timestamp,
    /// Open calls may still need what has happened since.
    pub busy_since: Timestamp,
    /// Their bases stay.
    pub live: Vec<AgentId>,
    /// Each file's first uncommitted change. That stays, and all that came after it.
    pub uncommitted: BTreeMap<File, ChangeId>,
}

impl Store {
    pub fn has_changes_before(&self, time: Timestamp) -> Result<bool> {
        Ok((1..time.0).contains(&self.number("SELECT time FROM changes ORDER BY id LIMIT 1", [])?))
    }

    /// Each file's first change that an agent made on top of `head`. With no commit, that one of `live` made.
    pub fn first_changes_by_agents(
        &self,
        tree: u32,
        head: Option<&str>,
        live: &[AgentId],
    ) -> Result<Vec<(File, ChangeId)>> {
        let sql = "SELECT path, min(id) FROM changes WHERE +tree = ?1 AND kind IN ('edit', 'shell') AND CASE
            WHEN ?2 IS NULL THEN agent IN (SELECT value FROM json_each(?3)) ELSE head = ?2 END GROUP BY path";
        self.rows(sql, params![tree, head, to_json(&live)], |row| {
            Ok((File { tree, path: named_at(row, 0)? }, ChangeId(row.get(1)?)))
        })
    }

    /// Deletes what is left of a worktree, unless the journal still has changes to it. Says whether it did.
    pub fn forget_tree(&self, tree: u32) -> Result<bool> {
        if self.number("SELECT 1 FROM changes WHERE tree = ?1 LIMIT 1", [tree])? == 1 {
            return Ok(false);
        }
        for table in ["heads", "views", "receipts"] {
            self.write(&format!("DELETE FROM {table} WHERE tree = ?1"), [tree])?;
        }
        Ok(true)
    }
}

/// Each stage looks at what the one before it has left.
#[derive(Clone, Copy)]
enum Stage {
    BusyFiles,
    Events,
    OldChanges,
    /// If the store is still too large.
    CommittedChanges,
    /// Those that only the changes of the stage before needed. Git has a file's last version too.
    Versions {
        keeps_last: bool,
    },
    Leftovers,
    Authors,
}

const STAGES: [Stage; 10] = [
    Stage::BusyFiles,
    Stage::Events,
    Stage::OldChanges,
    Stage::Versions { keeps_last: true },
    Stage::CommittedChanges,
    Stage::Versions { keeps_last: true },
    Stage::CommittedChanges,
    Stage::Versions { keeps_last: false },
    Stage::Leftovers,
    Stage::Authors,
];

/// Finds what is to go. It only reads, so a worker can run it.
pub struct Pruner {
    plan: Pruning,
    stages_done: usize,
    pub was_large: bool,
    /// Of the last stage that took changes, unless that was not needed.
    cutoff: Option<Timestamp>,
}

impl Pruner {
    pub fn new(store: &Store, plan: Pruning) -> Result<Self> {
        let was_large = store.size()? > plan.retention.high();
        Ok(Self { plan, stages_done: 0, was_large, cutoff: None })
    }

    /// To be carried out before it is called again. Empty once the pruning is through.
    pub fn next_deletions(&mut self, store: &Store) -> Result<Vec<Deletion>> {
        while let Some(stage) = STAGES.get(self.stages_done) {
            self.stages_done += 1;
            let deletions = self.deletions_of(store, *stage)?;
            if !deletions.is_empty() {
                return Ok(deletions);
            }
        }
        Ok(Vec::new())
    }

    fn deletions_of(&mut self, store: &Store, stage: Stage) -> Result<Vec<Deletion>> {
        let Pruning { retention, now, busy_since, .. } = self.plan;
        match stage {
            Stage::BusyFiles | Stage::Events if !self.was_large => Ok(Vec::new()),
            Stage::BusyFiles => self.thin_busy_files(store),
            Stage::Events => {
                /// About what an event takes.
                const EVENT_BYTES: u64 = 256;
                let most = retention.bytes / 8 / EVENT_BYTES;
                let is_old = format!("id <= (SELECT max(id) FROM events) - {most}");
                rows_where(store, "events", &["id"], &is_old, |_| Ok(true))
            }
            Stage::OldChanges => {
                let cutoff = retention.too_old(now).max(self.cutoff_by_size(store)?);
                self.changes_before(store, Some(cutoff.min(busy_since)))
            }
            Stage::CommittedChanges => {
                let is_large = self.was_large && store.size()? > retention.high();
                self.changes_before(store, is_large.then_some(busy_since))
            }
            Stage::Versions { keeps_last } => self.unused_versions(store, keeps_last),
            Stage::Leftovers => self.leftovers(store),
            Stage::Authors => {
                const UNUSED: &str = "NOT EXISTS (SELECT 1 FROM changes WHERE agent = authors.id)
                    AND NOT EXISTS (SELECT 1 FROM concerns WHERE agent = authors.id)";
                rows_where(store, "authors", &["id"], UNUSED, |_| Ok(true))
            }
        }
    }

    /// Takes every change to need the same room.
    fn cutoff_by_size(&self, store: &Store) -> Result<Timestamp> {
        let (size, wanted) = (store.size()?, self.plan.retention.low());
        if !self.was_large || size <= wanted {
            return Ok(Timestamp(0));
        }
        let rows = store.number("SELECT count(*) FROM changes", [])?;
        let kept = u128::from(rows) * u128::from(wanted) / u128::from(size);
        let sql = "SELECT time FROM changes ORDER BY id DESC LIMIT 1 OFFSET ?1";
        store.number(sql, [u64::try_from(kept).unwrap_or(0)]).map(Timestamp)
    }

    fn changes_before(
        &mut self,
        store: &Store,
        cutoff: Option<Timestamp>,
    ) -> Result<Vec<Deletion>> {
        self.cutoff = cutoff;
        let Some(Timestamp(cutoff)) = cutoff else { return Ok(Vec::new()) };
        // An unresolved loss stays, and so does the newest row, so that no id is ever used twice.
        let is_old = format!(
            "time < {cutoff} AND NOT (kind = 'buried' AND settled_by IS NULL) \
                AND id < (SELECT max(id) FROM changes)"
        );
        rows_where(store, "changes", &["id"], &is_old, |row| {
            let file = File {
                tree: row.get("tree")?,
                path: named_at(row, row.as_ref().column_index("path")?)?,
            };
            let id = ChangeId(row.get("id")?);
            // What never got into the file is no part of its uncommitted work.
            let is_kept = matches!(row.get_ref("kind")?.as_str()?, "refused" | "buried");
            Ok(is_kept || self.plan.uncommitted.get(&file).is_none_or(|first| id < *first))
        })
    }

    fn unused_versions(&self, store: &Store, keeps_last: bool) -> Result<Vec<Deletion>> {
        let Some(cutoff) = self.cutoff else { return Ok(Vec::new()) };
        let unused = "hash NOT IN (SELECT hash FROM (
            SELECT version AS hash FROM heads WHERE ?3
            UNION ALL SELECT base FROM views WHERE agent IN (SELECT value FROM json_each(?2))
            UNION ALL SELECT before FROM changes WHERE time < ?1
            UNION ALL SELECT after FROM changes WHERE time < ?1
        ) WHERE hash IS NOT NULL)";
        versions_where(
            store,
            cutoff,
            unused,
            params![cutoff.0, to_json(&self.plan.live), keeps_last],
        )
    }

    fn leftovers(&self, store: &Store) -> Result<Vec<Deletion>> {
        let Timestamp(too_old) = self.plan.retention.too_old(self.plan.now);
        let is_over = |row: &Row<'_>| {
            let agent: String = row.get("agent")?;
            Ok(self.plan.live.iter().all(|live| live.as_str() != agent))
        };
        let views = ["agent", "tree", "path"];
        let mut all = rows_where(store, "views", &views, &format!("time < {too_old}"), is_over)?;
        let has_no_changes = "NOT EXISTS (SELECT 1 FROM changes WHERE tree = receipts.tree AND path = receipts.path)";
        for (table, key, condition) in [
            ("heads", &["tree", "path"][..], &*format!("version IS NULL AND seen < {too_old}")),
            ("concerns", &["agent", "change"], "change NOT IN (SELECT id FROM changes)"),
            ("receipts", &["id"], has_no_changes),
        ] {
            all.extend(rows_where(store, table, key, condition, |_| Ok(true))?);
        }
        Ok(all)
    }

    fn thin_busy_files(&self, store: &Store) -> Result<Vec<Deletion>> {
        const MANY_CHANGES: u32 = 256;
        let sql = "SELECT tree, path FROM changes
            JOIN versions ON hash = after JOIN blobs ON blobs.id = blob
            GROUP BY tree, path HAVING sum(length(data)) > ?1 OR sum(kind = 'external') >= ?2";
        let busy =
            store.rows(sql, params![self.plan.retention.bytes / 16, MANY_CHANGES], |row| {
                Ok(File { tree: row.get(0)?, path: named_at(row, 1)? })
            })?;
        let mut deletions = Vec::new();
        for file in busy {
            deletions.extend(self.thin(store, &file)?);
        }
        Ok(deletions)
    }

    /// A run of unsure changes becomes one. Then the file loses the bytes of the versions that don't
    /// fit its share: first those within one author's runs, and of each kind the oldest.
    fn thin(&self, store: &Store, file: &File) -> Result<Vec<Deletion>> {
        let committed = store.committed_through(file)?;
        let (mut deletions, mut dropped) = (Vec::new(), Vec::new());
        let (mut within, mut ends) = (Vec::new(), Vec::new());
        let changes = store.history(file, ChangeId(0), usize::MAX)?.changes;
        for run in changes.chunk_by(|a, b| are_alike(a, b, committed)) {
            let Some((last, inner)) = run.split_last() else { continue };
            ends.push(last.after);
            // An agent's changes stay apart, since `--turn` and `--last` count them.
            if !last.is_unsure() {
                within.extend(inner.iter().map(|change| change.after));
                continue;
            }
            // Each piece starts with the change that stands for the pieces before it.
            for start in (0..inner.len()).step_by(ROWS) {
                let ids = run[start..].iter().take(ROWS + 1).map(|change| change.id).collect();
                deletions.push(Deletion::Run(file.clone(), ids));
            }
            dropped.extend(inner.iter().map(|change| change.after));
        }
        let (mut room, mut kept) = (self.plan.retention.bytes / 4, HashSet::new());
        for (age, version) in within.into_iter().chain(ends).rev().enumerate() {
            let sql = "SELECT length(data) FROM versions JOIN blobs ON id = blob WHERE hash = ?1";
            let size = store.number(sql, [to_blob(version)])?;
            match age > 0 && size > room {
                true => dropped.push(version),
                false => drop(kept.insert(version)),
            }
            room = room.saturating_sub(size);
        }
        kept.extend(changes.first().map(|first| first.before));
        dropped.retain(|version| !kept.contains(version));
        deletions.extend(self.unshared_versions(store, file, &dropped)?);
        Ok(deletions)
    }

    /// Spares those that another file, a loss or a base needs too.
    fn unshared_versions(
        &self,
        store: &Store,
        file: &File,
        versions: &[Version],
    ) -> Result<Vec<Deletion>> {
        let hashes: Vec<_> = versions.iter().flatten().map(|hash| hash.to_string()).collect();
        if hashes.is_empty() {
            return Ok(Vec::new());
        }
        let unshared =
            "hash IN (SELECT unhex(value) FROM json_each(?4)) AND hash NOT IN (SELECT hash FROM (
            SELECT version AS hash FROM heads UNION ALL SELECT base FROM views
            UNION ALL SELECT before FROM changes WHERE tree != ?2 OR path != ?3 OR kind = 'buried'
            UNION ALL SELECT after FROM changes WHERE tree != ?2 OR path != ?3 OR kind = 'buried'
        ) WHERE hash IS NOT NULL)";
        let now = self.plan.now;
        versions_where(
            store,
            now,
            unshared,
            params![now.0, file.tree, file.path.as_str(), to_json(&hashes)],
        )
    }
}

/// The first of `values` is `unused_since`.
fn versions_where(
    store: &Store,
    unused_since: Timestamp,
    condition: &str,
    values: impl rusqlite::Params,
) -> Result<Vec<Deletion>> {
    let sql = format!(
        "SELECT hash, length(data) FROM versions JOIN blobs ON id = blob WHERE used < ?1 AND {condition}"
    );
    store.rows(&sql, values, |row| {
        Ok(Deletion::Version { hash: row.get(0)?, bytes: row.get(1)?, unused_since })
    })
}

/// Those that `may_go` picks too. `key` names the columns of the table's primary key.
fn rows_where(
    store: &Store,
    table: &str,
    key: &[&str],
    condition: &str,
    may_go: impl Fn(&Row<'_>) -> rusqlite::Result<bool>,
) -> Result<Vec<Deletion>> {
    let columns = key.join(", ");
    let find = format!("SELECT json_array({columns}), * FROM {table} WHERE {condition}");
    let found =
        store.rows(&find, [], |row| may_go(row)?.then(|| row.get::<_, String>(0)).transpose())?;
    let found: Vec<_> = found.into_iter().flatten().collect();
    let parts: Vec<_> = (0..key.len()).map(|at| format!("value ->> {at}")).collect();
    let listed = format!("SELECT {} FROM json_each(?1)", parts.join(", "));
    let sql = format!("DELETE FROM {table} WHERE ({columns}) IN ({listed}) AND {condition}");
    let step = |keys: &[String]| Deletion::Rows {
        sql: sql.clone(),
        keys: format!("[{}]", keys.join(",")),
    };
    Ok(found.chunks(ROWS).map(step).collect())
}

#[cfg(test)]
mod tests;
