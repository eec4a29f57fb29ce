//! Keeps the journal within its size and age.

use std::time::Duration;

use mflow_protocol::{AgentId, Result, Timestamp, limits};
use rusqlite::params;

use super::{Store, to_json};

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
}

impl Default for Retention {
    fn default() -> Self {
        Self::new(limits::JOURNAL_MIB, limits::JOURNAL_DAYS)
    }
}

/// An unresolved loss stays, and so does the newest row, so that no id is ever used twice.
const PRUNABLE: &str =
    "NOT (kind = 'buried' AND settled_by IS NULL) AND id < (SELECT max(id) FROM changes)";

/// What no pruning can free doesn't count against the limit.
const LAST_VERSIONS_SIZE: &str = "SELECT sum(length(data)) FROM blobs
    WHERE id IN (SELECT blob FROM versions WHERE hash IN (SELECT version FROM heads))";

/// The latest rows of each file since a live agent first changed it in this way. `commit`, `undo`
/// and the git guard trace its lines through them.
fn traced(kind: &str, most: usize) -> String {
    format!(
        "SELECT later.id FROM (
             SELECT tree, path, min(id) AS first FROM changes
             WHERE kind = '{kind}' AND agent IN (SELECT value FROM json_each(?2)) GROUP BY tree, path
         ) AS own JOIN changes AS later ON later.id IN (
             SELECT id FROM changes WHERE tree = own.tree AND path = own.path AND id >= own.first
             ORDER BY id DESC LIMIT {most}
         )"
    )
}

impl Store {
    /// Drops the oldest changes, and the content that nothing needs any more. What happened since
    /// `busy_since` stays, and so do each file's last version, the bases of `live` agents, and the
    /// history of each file since one of them first changed it.
    pub fn prune(
        &self,
        retention: Retention,
        now: Timestamp,
        busy_since: Timestamp,
        live: &[&AgentId],
    ) -> Result<()> {
        let too_old =
            now.0.saturating_sub(u64::try_from(retention.age.as_millis()).unwrap_or(u64::MAX));
        let mut cutoff = too_old;
        let mut size = self.size()?;
        if size > retention.bytes {
            size = size.saturating_sub(self.number(LAST_VERSIONS_SIZE, [])?);
        }
        if size > retention.bytes {
            // Going well below the limit keeps pruning rare.
            let rows = self.number("SELECT count(*) FROM changes", [])?;
            let kept = u128::from(rows) * u128::from(retention.bytes) * 3 / 4 / u128::from(size);
            let sql = "SELECT time FROM changes ORDER BY id DESC LIMIT 1 OFFSET ?1";
            cutoff = cutoff.max(self.number(sql, [u64::try_from(kept).unwrap_or(0)])?);
        }
        let cutoff = cutoff.min(busy_since.0);
        let oldest = self.number(
            &format!("SELECT time FROM changes WHERE {PRUNABLE} ORDER BY id LIMIT 1"),
            [],
        )?;
        if oldest == 0 || oldest >= cutoff {
            return Ok(());
        }
        let live = to_json(&live);
        // A command's output may be large and rewritten often, so little of that is kept.
        let (edits, commands) = (traced("edit", limits::TRACED_CHANGES), traced("shell", 8));
        self.write(
            &format!("DELETE FROM changes WHERE time < ?1 AND {PRUNABLE} AND id NOT IN ({edits} UNION {commands})"),
            params![cutoff, live],
        )?;
        self.write(
            "DELETE FROM views WHERE time < ?1 AND agent NOT IN (SELECT value FROM json_each(?2))",
            params![too_old, live],
        )?;
        self.write("DELETE FROM heads WHERE version IS NULL AND seen < ?1", [too_old])?;
        self.write(
            "DELETE FROM authors WHERE NOT EXISTS (SELECT 1 FROM changes WHERE agent = authors.id)",
            [],
        )?;
        let unused = self.rows(
            "DELETE FROM versions WHERE used < ?1 AND hash NOT IN (SELECT hash FROM (
                 SELECT version AS hash FROM heads
                 UNION ALL SELECT base FROM views WHERE agent IN (SELECT value FROM json_each(?2))
                 UNION ALL SELECT before FROM changes WHERE time < ?1
                 UNION ALL SELECT after FROM changes WHERE time < ?1
             ) WHERE hash IS NOT NULL) RETURNING blob",
            params![cutoff, live],
            |row| row.get::<_, i64>(0),
        )?;
        unused
            .into_iter()
            .try_for_each(|blob| self.write("DELETE FROM blobs WHERE id = ?1", [blob]).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use mflow_protocol::{ChangeId, ChangeKind};
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::store::{Author, File, Filter, Known, NewChange, View};
    use crate::text::Content;

    /// 200 versions of 20 KB of noise, a second apart; the third was buried.
    fn filled() -> (Store, File, Vec<Content>) {
        let mut store = Store::in_memory().unwrap();
        let file = File { tree: 1, path: "f".parse().unwrap() };
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let versions: Vec<_> =
            (0..200).map(|_| Content::new((0..20_000).map(|_| rng.random()).collect())).collect();
        for (second, pair) in (1..).zip(versions.windows(2)) {
            let kind = if second == 2 { ChangeKind::Buried } else { ChangeKind::Edit };
            let time = Timestamp(second * 1000);
            let author = Author { kind, ..Author::UNKNOWN };
            let new = NewChange {
                time,
                file: &file,
                author,
                turn: ChangeId(0),
                before: &pair[0],
                after: &pair[1],
                mode: None,
            };
            store.add_change(new, time).unwrap();
        }
        (store, file, versions)
    }

    #[test]
    fn pruning_by_size_keeps_live_bases_and_unresolved_losses() {
        let (store, file, versions) = filled();
        let agent: AgentId = "reader".parse().unwrap();
        let view =
            View { base: Some(Known { version: versions[10].version() }), ..View::default() };
        store.set_view(&agent, &file, &view, Timestamp(1)).unwrap();

        let now = Timestamp(200_000);
        store.prune(Retention::new(1, 30), now, now, &[&agent]).unwrap();

        assert!(store.size().unwrap() <= 1 << 20);
        let is_kept =
            |index: usize| store.content(versions[index].version()).unwrap().bytes().is_some();
        assert!(is_kept(2) && is_kept(10) && is_kept(199) && !is_kept(11));
        for change in store.changes(&Filter { tree: 1, ..Filter::default() }).unwrap() {
            assert!(store.content(change.before).unwrap().bytes().is_some(), "{change:?}");
        }
    }

    #[test]
    fn a_live_agents_edit_and_what_followed_it_outlast_the_size_limit() {
        let (store, file, _) = filled();
        let agent: AgentId = "writer".parse().unwrap();
        let author =
            Author { kind: ChangeKind::Edit, agent: Some(agent.clone()), ..Author::UNKNOWN };
        store.reattribute(ChangeId(50), &author).unwrap();

        let now = Timestamp(200_000);
        store.prune(Retention::new(1, 30), now, now, &[&agent]).unwrap();

        let kept = store.changes(&Filter::applied(&file, ChangeId(0))).unwrap();
        assert_eq!((kept.len(), kept[149].id), (150, ChangeId(50)));
        assert!(store.content(kept[149].before).unwrap().bytes().is_some());
    }

    #[test]
    fn a_file_that_a_live_agents_command_changed_keeps_its_last_few_changes() {
        let (store, file, _) = filled();
        let agent: AgentId = "writer".parse().unwrap();
        let author =
            Author { kind: ChangeKind::Shell, agent: Some(agent.clone()), ..Author::UNKNOWN };
        store.reattribute(ChangeId(50), &author).unwrap();
        let now = Timestamp(900_000);
        store.prune(Retention::new(1, 0), now, now, &[&agent]).unwrap();
        assert_eq!(store.changes(&Filter::applied(&file, ChangeId(0))).unwrap().len(), 8);
    }

    #[test]
    fn pruning_by_age_drops_only_what_is_older() {
        let (store, file, _) = filled();
        let now = Timestamp(150_000) + Retention::default().age;
        store.prune(Retention::default(), now, now, &[]).unwrap();
        assert_eq!(store.changes(&Filter::applied(&file, ChangeId(0))).unwrap().len(), 50);
    }
}
