//! Keeps the journal within its size and age.
//!
//! A file that changes all the time pays for its own room first. Then committed history goes, from
//! the oldest. Uncommitted work never goes for another file's sake.

use std::collections::BTreeMap;
use std::time::Duration;

use mflow_platform::sqlite::to_json;
use mflow_protocol::{AgentId, Change, ChangeId, ChangeKind, Result, Timestamp, Version, limits};
use rusqlite::params;

use super::{File, Store, named_at, to_blob};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub bytes: u64,
    pub age: Duration,
}

impl Retention {
    pub fn new(mebibytes: u64, days: u32) -> Self {
        Self {
            bytes: mebibytes.saturating_mul(1 << 20),
            age: Duration::from_secs(u64::from(days) * 86_400),
        }
    }

    /// Pruning begins here. The rest is for what comes in meanwhile, and for SQLite's log.
    pub fn high(self) -> u64 {
        self.bytes / 4 * 3
    }

    /// Going well below that keeps pruning rare.
    fn low(self) -> u64 {
        self.bytes / 2
    }

    pub fn full(self) -> u64 {
        self.bytes / 8 * 7
    }

    pub fn too_old(self, now: Timestamp) -> Timestamp {
        Timestamp(now.0.saturating_sub(u64::try_from(self.age.as_millis()).unwrap_or(u64::MAX)))
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self::new(limits::JOURNAL_MIB, limits::JOURNAL_DAYS)
    }
}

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

/// An unresolved loss stays, and so does the newest row, so that no id is ever used twice.
const PRUNABLE: &str = "NOT (kind = 'buried' AND settled_by IS NULL) AND id < (SELECT max(id) FROM changes)
    AND NOT EXISTS (SELECT 1 FROM temp.spared WHERE tree = changes.tree AND path = changes.path AND first <= changes.id)";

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

    pub fn prune(&self, pruning: &Pruning) -> Result<()> {
        let Pruning { retention, now, busy_since, .. } = *pruning;
        let columns = "tree, path, first, PRIMARY KEY (tree, path)";
        self.write(
            &format!("CREATE TEMP TABLE IF NOT EXISTS spared ({columns}) WITHOUT ROWID"),
            [],
        )?;
        self.write("DELETE FROM temp.spared", [])?;
        for (file, first) in &pruning.uncommitted {
            self.write(
                "INSERT INTO temp.spared VALUES (?1, ?2, ?3)",
                params![file.tree, file.path.as_str(), first.0],
            )?;
        }
        let too_old = retention.too_old(now);
        let is_large = self.size()? > retention.high();
        if is_large {
            self.thin_busy_files(pruning)?;
            /// About what an event takes.
            const EVENT_BYTES: u64 = 256;
            let most = retention.bytes / 8 / EVENT_BYTES;
            self.write(
                "DELETE FROM events WHERE id <= ?1",
                [self.last_event.0.saturating_sub(most)],
            )?;
        }
        let (size, mut cutoff) = (self.size()?, too_old);
        if is_large && size > retention.low() {
            let rows = self.number("SELECT count(*) FROM changes", [])?;
            let kept = u128::from(rows) * u128::from(retention.low()) / u128::from(size);
            let sql = "SELECT time FROM changes ORDER BY id DESC LIMIT 1 OFFSET ?1";
            cutoff = cutoff.max(Timestamp(self.number(sql, [u64::try_from(kept).unwrap_or(0)])?));
        }
        self.drop_history(cutoff.min(busy_since), pruning, true)?;
        // The rest of what is committed goes next, and then the copies of files that git has too.
        for keeps_last_versions in [true, false] {
            if is_large && self.size()? > retention.high() {
                self.drop_history(busy_since, pruning, keeps_last_versions)?;
            }
        }
        let live = to_json(&pruning.live);
        let views =
            "DELETE FROM views WHERE time < ?1 AND agent NOT IN (SELECT value FROM json_each(?2))";
        self.write(views, params![too_old.0, live])?;
        self.write("DELETE FROM heads WHERE version IS NULL AND seen < ?1", [too_old.0])?;
        for unused in [
            "concerns WHERE change NOT IN (SELECT id FROM changes)",
            "receipts WHERE NOT EXISTS (SELECT 1 FROM changes WHERE tree = receipts.tree AND path = receipts.path)",
            "authors WHERE NOT EXISTS (SELECT 1 FROM changes WHERE agent = authors.id)
             AND NOT EXISTS (SELECT 1 FROM concerns WHERE agent = authors.id)",
        ] {
            self.write(&format!("DELETE FROM {unused}"), [])?;
        }
        Ok(())
    }

    fn drop_history(
        &self,
        cutoff: Timestamp,
        pruning: &Pruning,
        keeps_last_versions: bool,
    ) -> Result<()> {
        self.write(&format!("DELETE FROM changes WHERE time < ?1 AND {PRUNABLE}"), [cutoff.0])?;
        let unused = "used < ?1 AND hash NOT IN (SELECT hash FROM (
            SELECT version AS hash FROM heads WHERE ?3
            UNION ALL SELECT base FROM views WHERE agent IN (SELECT value FROM json_each(?2))
            UNION ALL SELECT before FROM changes WHERE time < ?1
            UNION ALL SELECT after FROM changes WHERE time < ?1
        ) WHERE hash IS NOT NULL)";
        self.drop_versions(unused, params![cutoff.0, to_json(&pruning.live), keeps_last_versions])
    }

    fn drop_versions(&self, condition: &str, values: impl rusqlite::Params) -> Result<()> {
        let sql = format!("DELETE FROM versions WHERE {condition} RETURNING blob");
        let blobs = self.rows(&sql, values, |row| row.get::<_, i64>(0))?;
        blobs
            .into_iter()
            .try_for_each(|id| self.write("DELETE FROM blobs WHERE id = ?1", [id]).map(drop))
    }

    /// Of a run of changes to such a file by one author, only the whole run is kept. If that is not
    /// enough, the file loses the bytes of its older versions.
    fn thin_busy_files(&self, pruning: &Pruning) -> Result<()> {
        const MANY_CHANGES: u32 = 256;
        let limit = pruning.retention.bytes;
        let sql = "SELECT tree, path, sum(length(data)) AS bytes FROM changes
            JOIN versions ON hash = after JOIN blobs ON blobs.id = blob
            GROUP BY tree, path HAVING bytes > ?1 OR sum(kind = 'external') >= ?2";
        let busy = self.rows(sql, params![limit / 16, MANY_CHANGES], |row| {
            Ok((File { tree: row.get(0)?, path: named_at(row, 1)? }, row.get::<_, u64>(2)?))
        })?;
        for (file, bytes) in busy {
            let history = self.history(&file, ChangeId(0), usize::MAX)?;
            let committed = history.receipts.last().map_or(ChangeId(0), |receipt| receipt.at);
            let may_join = |it: &Change| {
                let is_plain = it.id > committed && it.reversal.is_empty() && !it.settled;
                is_plain
                    && (it.is_unsure()
                        || (bytes > limit / 4
                            && matches!(it.kind, ChangeKind::Edit | ChangeKind::Shell)))
            };
            let is_run = |a: &Change, b: &Change| {
                may_join(a)
                    && may_join(b)
                    && (a.kind, &a.agent, &a.candidates, &a.head)
                        == (b.kind, &b.agent, &b.candidates, &b.head)
            };
            let (mut dropped, mut kept) = (Vec::new(), Vec::new());
            for run in history.changes.chunk_by(is_run) {
                let (first, Some((last, inner))) = (&run[0], run.split_last()) else { continue };
                for change in inner {
                    self.write("DELETE FROM changes WHERE id = ?1", [change.id.0])?;
                    dropped.push(change.after);
                }
                let sql = "UPDATE changes SET before = ?2, mode_before = ?3 WHERE id = ?1";
                self.write(sql, params![last.id.0, to_blob(first.before), first.mode_before])?;
                kept.push(last.after);
            }
            let mut room = limit / 4;
            for (age, version) in kept.into_iter().rev().enumerate() {
                let size = self.size_of(version)?;
                dropped.extend((age > 0 && size > room).then_some(version));
                room = room.saturating_sub(size);
            }
            self.drop_versions_of(&file, &dropped)?;
        }
        Ok(())
    }

    fn size_of(&self, version: Version) -> Result<u64> {
        self.number(
            "SELECT length(data) FROM versions JOIN blobs ON id = blob WHERE hash = ?1",
            [to_blob(version)],
        )
    }

    /// Spares those that another file, a loss or a base needs too.
    fn drop_versions_of(&self, file: &File, versions: &[Version]) -> Result<()> {
        let hashes: Vec<_> = versions.iter().flatten().map(|hash| hash.to_string()).collect();
        let unused =
            "hash IN (SELECT unhex(value) FROM json_each(?3)) AND hash NOT IN (SELECT hash FROM (
            SELECT version AS hash FROM heads UNION ALL SELECT base FROM views
            UNION ALL SELECT before FROM changes WHERE tree != ?1 OR path != ?2 OR kind = 'buried'
            UNION ALL SELECT after FROM changes WHERE tree != ?1 OR path != ?2 OR kind = 'buried'
        ) WHERE hash IS NOT NULL)";
        match hashes.is_empty() {
            true => Ok(()),
            false => {
                self.drop_versions(unused, params![file.tree, file.path.as_str(), to_json(&hashes)])
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::store::{Author, Known, NewChange, View};
    use mflow_text::Content;

    fn file(name: &str) -> File {
        File { tree: 1, path: name.parse().unwrap() }
    }

    /// 200 changes of 20 KB of noise, a second apart, each to the file that `name` gives.
    fn filled(
        name: impl Fn(u64) -> String,
        kind: impl Fn(u64) -> ChangeKind,
    ) -> (Store, Vec<Content>) {
        let (mut store, mut rng) = (Store::in_memory().unwrap(), ChaCha8Rng::seed_from_u64(1));
        let versions: Vec<_> = (0..=200)
            .map(|_| Content::new((0..20_000).map(|_| rng.random()).collect::<Vec<u8>>()))
            .collect();
        for (number, pair) in (1..).zip(versions.windows(2)) {
            let (time, author) = (Timestamp(number * 1000), Author::new(kind(number), None));
            pair.iter().for_each(|version| store.keep(version, time).unwrap());
            let (file, turn, before, after) =
                (&file(&name(number)), ChangeId(0), &pair[0], &pair[1]);
            let reversal = mflow_protocol::Reversal::default();
            store
                .add_change(NewChange {
                    time,
                    file,
                    author,
                    turn,
                    before,
                    after,
                    modes: [None; 2],
                    head: None,
                    reversal,
                })
                .unwrap();
        }
        (store, versions)
    }

    fn pruning(retention: Retention, now: Timestamp) -> Pruning {
        Pruning { retention, now, busy_since: now, live: Vec::new(), uncommitted: BTreeMap::new() }
    }

    fn has(store: &Store, content: &Content) -> bool {
        store.content(content.version()).unwrap().bytes().is_some()
    }

    #[test]
    fn pruning_by_size_keeps_uncommitted_work_live_bases_and_unresolved_losses() {
        let kind = |number| if number == 2 { ChangeKind::Buried } else { ChangeKind::Edit };
        let (store, versions) = filled(|number| number.to_string(), kind);
        let agent: AgentId = "reader".parse().unwrap();
        let view =
            View { base: Some(Known { version: versions[10].version() }), ..View::default() };
        store.set_view(&agent, &file("10"), &view, Timestamp(1)).unwrap();
        let uncommitted = [(file("20"), ChangeId(20))].into();
        store
            .prune(&Pruning {
                live: vec![agent],
                uncommitted,
                ..pruning(Retention::new(1, 30), Timestamp(201_000))
            })
            .unwrap();

        assert!(store.size().unwrap() <= 1 << 20);
        assert_eq!(
            [2, 10, 19, 20, 200, 11].map(|at| has(&store, &versions[at])),
            [true, true, true, true, true, false]
        );
    }

    #[test]
    fn a_busy_file_pays_for_its_own_room_and_keeps_its_net_change() {
        let name = |number: u64| if number <= 3 { number.to_string() } else { "busy".into() };
        let (store, versions) = filled(name, |_| ChangeKind::External);
        let uncommitted = [(file("busy"), ChangeId(4))].into();
        store
            .prune(&Pruning { uncommitted, ..pruning(Retention::new(1, 30), Timestamp(201_000)) })
            .unwrap();

        assert!(store.size().unwrap() <= 1 << 20 && store.change(ChangeId(1)).unwrap().is_some());
        let [net] = &store.history(&file("busy"), ChangeId(0), 200).unwrap().changes[..] else {
            panic!()
        };
        assert_eq!((net.before, net.after), (versions[3].version(), versions[200].version()));
        assert!(has(&store, &versions[3]) && has(&store, &versions[200]));
    }

    #[test]
    fn pruning_by_age_drops_only_what_is_older_and_committed() {
        let (store, _) = filled(|number| (number % 2).to_string(), |_| ChangeKind::Edit);
        let now = Timestamp(151_000) + Retention::default().age;
        store
            .prune(&Pruning {
                uncommitted: [(file("1"), ChangeId(1))].into(),
                ..pruning(Retention::default(), now)
            })
            .unwrap();
        let left = |name| store.history(&file(name), ChangeId(0), 200).unwrap().changes.len();
        assert_eq!((left("0"), left("1")), (25, 100));
    }
}
