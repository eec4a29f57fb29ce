//! Finds the deletion and the creation that together renamed a file.

use mflow_protocol::{Change, ChangeKind, Move, Result, Reversal, Timestamp};
use mflow_text::{Content, is_similar};
use rusqlite::params;

use super::changes::{COLUMNS, KEPT, read_change};
use super::{File, Store, to_blob};

impl Store {
    /// Whether another file has appeared with this content in the last minute, and still has it.
    pub fn has_just_arrived(&self, file: &File, content: &Content, now: Timestamp) -> Result<bool> {
        let sql = "SELECT 1 FROM changes JOIN heads USING (tree, path)
            WHERE before IS NULL AND after = ?2 AND +tree = ?1 AND time > ?3 - 60000 AND version = after AND +path != ?4";
        Ok(self.number(
            sql,
            params![file.tree, to_blob(content.version()), now.0, file.path.as_str()],
        )? == 1)
    }

    /// A new file that is renamed looks at first like one that was thrown away. If `half` completes
    /// such a move, this makes the deletion a change of its own again.
    pub fn recognise_move(&self, tree: u32, half: &mut Change) -> Result<()> {
        let sql = "SELECT 1 FROM changes WHERE id BETWEEN ?1 - 64 AND ?1
            AND +after IS NULL AND +kind IN ('external', 'git') AND reversal IS NOT NULL";
        if (half.before.is_none() || half.after.is_none())
            && self.number(sql, [half.id.0])? == 1
            && let Some(Move { from, to }) = self.move_of(tree, half)?
            && (from.is_unsure()
                || (from.kind == ChangeKind::Git && to.is_unsure() && from.before == to.after))
            && !from.reversal.is_empty()
            && to.reversal.is_empty()
            && self.head(&File { tree, path: to.path })?.is_some_and(|it| it.version == to.after)
        {
            self.apply_reversal(&from.inverse())?;
            self.write("UPDATE changes SET reversal = NULL WHERE id = ?1", [from.id.0])?;
            half.reversal = Reversal::default();
        }
        Ok(())
    }

    /// The move that `change` is one half of.
    pub fn move_of(&self, tree: u32, change: &Change) -> Result<Option<Move>> {
        let Some(other) = self.likeliest_half(tree, change)? else { return Ok(None) };
        let is_mutual = self.likeliest_half(tree, &other)?.is_some_and(|it| it.id == change.id);
        Ok(is_mutual.then(|| match change.after {
            None => Move { from: change.clone(), to: other },
            Some(_) => Move { from: other, to: change.clone() },
        }))
    }

    fn likeliest_half(&self, tree: u32, change: &Change) -> Result<Option<Change>> {
        let (version, missing, present) = match (change.before, change.after) {
            (None, Some(version)) => (version, "after", "before"),
            (Some(version), None) => (version, "before", "after"),
            _ => return Ok(None),
        };
        if version == blake3::hash(&[]) {
            return Ok(None);
        }
        let (id, path) = (change.id.0, change.path.as_str());
        let other_half = format!(
            "SELECT {COLUMNS} FROM changes WHERE {missing} IS NULL AND +tree = ?1 AND NOT {KEPT}
             AND +path != ?2 AND abs(time - ?3) < 60000"
        );
        // Of several copies, one of the same call is likeliest, then one that kept its name. An
        // arrival is journaled before the deletion that goes with it.
        let order = if change.after.is_none() { "id" } else { "-id" };
        let same = format!(
            "{other_half} AND {present} = ?5
             ORDER BY call IS NOT ?7, substr(path, -length(?6)) != ?6, abs(id - ?4), {order} LIMIT 1"
        );
        let name = path.rsplit('/').next();
        let values =
            params![tree, path, change.time.0, id, to_blob(Some(version)), name, change.call];
        let mut other = self.row(&same, values, read_change)?;
        if other.is_none() {
            let nearby = format!(
                "{other_half} AND id BETWEEN ?4 - 64 AND ?4 + 64 AND coalesce(agent = ?5, 1) ORDER BY abs(id - ?4) LIMIT 16"
            );
            let agent = change.agent.as_ref().map(|agent| agent.as_str());
            let nearby =
                self.rows(&nearby, params![tree, path, change.time.0, id, agent], read_change)?;
            for half in nearby {
                if is_similar(
                    &self.content(Some(version))?,
                    &self.content(half.before.or(half.after))?,
                ) {
                    other = Some(half);
                    break;
                }
            }
        }
        Ok(other)
    }
}
